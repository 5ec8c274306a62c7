import pytest

from tests.helpers import ROOT, cli

TINY = f"""
_base_ = {str(ROOT / "configs/classification/acnet_r32_cifar10.py")!r}
model = dict(backbone=dict(base_channels=4, connection="pixel"), head=dict(in_channels=16))
train_dataloader = dict(batch_size=12, num_workers=0)
val_dataloader = dict(num_workers=0)
test_dataloader = val_dataloader
train_cfg = dict(max_epochs=2, val_interval=100)
"""


@pytest.fixture(scope="session")
def patterns(tmp_path_factory):
    """Three class folders, with 12 training and 5 validation images each. Tests only read it."""
    from acshift_mm.tasks.classification.demo import draw_dataset

    root = tmp_path_factory.mktemp("patterns")
    draw_dataset(root, {"train": 12, "val": 5})
    return root


@pytest.fixture(scope="session")
def tiny_classifier(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "tiny_classifier.py"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="session")
def classifier(tiny_classifier, patterns, tmp_path_factory):
    work = tmp_path_factory.mktemp("classifier")
    assert (
        cli("train", tiny_classifier, "--data-root", patterns, "--work-dir", work, "--seed", 0) == 0
    )
    return work / "epoch_2.pth"
