from importlib.util import find_spec

import pytest

from tests.helpers import ROOT, cli

collect_ignore_glob = [] if find_spec("torchreid") else ["test_*.py"]

TINY = f"""
_base_ = {str(ROOT / "configs/reid/trinet_acnet_r50_cuhk03.py")!r}
model = dict(backbone=dict(base_channels=4, init_cfg=None))
data = dict(size=(64, 32), identities=4, images=3, erasing=0.1, workers=0)
loss = dict(mining="weighted")
schedule = dict(steps=6, lr=2e-3, final_factor=0.1, save_every=3)
"""


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """16 identities to train on and 8 to test on, each with 6 images. Tests only read it."""
    from acshift_mm.tasks.reid.demo import draw_dataset

    root = tmp_path_factory.mktemp("people")
    draw_dataset(root, 16, 8)
    return root


@pytest.fixture(scope="session")
def tiny_reid(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "tiny_reid.py"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="session")
def trinet(tiny_reid, people, tmp_path_factory):
    """The work directory of a tiny TriNet, with its checkpoint iter_6.pth."""
    work = tmp_path_factory.mktemp("trinet")
    assert cli("train", tiny_reid, "--data-root", people, "--work-dir", work, "--seed", 0) == 0
    return work
