import gc
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

import acshift_mm  # noqa: F401 (puts the ops bridge in place before any test imports mmdet)

os.environ.update(HF_HUB_OFFLINE="1", ORT_DISABLE_TELEMETRY="1")
settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", help="for tests/device, which then compile with Inductor too")


@pytest.fixture(autouse=True, scope="module")
def _frozen_heap():
    """mmengine collects garbage for each data set, and would search all that was ever imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _reports():
    """Each run's report is built, and a fault in it fails the test. Only its slow plots are not."""
    from acshift_mm.engine import report_file
    from acshift_mm.report import charts

    def fail(error):
        raise AssertionError("The report was not written.") from error

    real = charts._draw, report_file.first_line
    charts._draw, report_file.first_line = lambda *_: b"", fail
    return real


@pytest.fixture
def real_reports(_reports, monkeypatch):
    monkeypatch.setattr("acshift_mm.report.charts._draw", _reports[0])
    monkeypatch.setattr("acshift_mm.engine.report_file.first_line", _reports[1])


@pytest.fixture
def gpu_path(monkeypatch):
    """CPU tensors go the way that a GPU's do."""
    monkeypatch.setattr("acshift_mm.eager._HOST", None)


@pytest.hookimpl(specname="pytest_runtest_call")
def pytest_seed_test():
    """A run without ``--seed`` draws its seed from NumPy's generator."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.hookimpl(specname="pytest_fixture_setup")
def pytest_seed_fixture():
    """A shared fixture is made after whichever test its worker ran last."""
    pytest_seed_test()


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A COCO folder of 8 training and 4 validation images. Tests only read it."""
    from acshift_mm.tasks.detection.demo import draw_dataset

    root = tmp_path_factory.mktemp("shapes")
    draw_dataset(root, {"train": 8, "val": 4})
    return root


def _config_file(tmp_path_factory, name, text):
    path = tmp_path_factory.mktemp("config") / name
    path.write_text(text)
    return path


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    from tests.helpers import TINY_DETECTOR

    return _config_file(tmp_path_factory, "tiny.py", TINY_DETECTOR)


@pytest.fixture(scope="session")
def trained(tiny_config, shapes, tmp_path_factory):
    """The work directory of a tiny ACNet Mask R-CNN that has learned a little."""
    from tests.helpers import cli

    work = tmp_path_factory.mktemp("trained")
    flags = ["--data-root", shapes, "--work-dir", work, "--seed", 0, "--show-dir", work / "shown"]
    assert cli("train", tiny_config, *flags, "--cfg-options", "train_cfg.max_epochs=12") == 0
    return work


@pytest.fixture(scope="session")
def shipped(trained, tmp_path_factory):
    """That detector, whole, as an ONNX file."""
    pytest.importorskip("onnxscript")
    from tests.helpers import cli

    # The workers of one run train the same detector, and share its file.
    base = tmp_path_factory.getbasetemp()
    path = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shipped/detector.onnx"
    with FileLock(path.parent.with_suffix(".lock")):
        if not path.exists():
            assert cli("export", trained / "epoch_12.pth", "--whole-model", "--out", path) == 0
    return Path(shutil.copy(path, tmp_path_factory.mktemp("shipped")))


@pytest.fixture(scope="session")
def patterns(tmp_path_factory):
    """Three class folders, with 12 training and 5 validation images each. Tests only read it."""
    from acshift_mm.tasks.classification.demo import draw_dataset

    root = tmp_path_factory.mktemp("patterns")
    draw_dataset(root, {"train": 12, "val": 5})
    return root


@pytest.fixture(scope="session")
def tiny_classifier(tmp_path_factory):
    from tests.helpers import TINY_CLASSIFIER

    return _config_file(tmp_path_factory, "tiny_classifier.py", TINY_CLASSIFIER)


@pytest.fixture(scope="session")
def classifier(tiny_classifier, patterns, tmp_path_factory):
    from tests.helpers import cli

    work = tmp_path_factory.mktemp("classifier")
    assert (
        cli("train", tiny_classifier, "--data-root", patterns, "--work-dir", work, "--seed", 0) == 0
    )
    return work / "epoch_2.pth"


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """16 identities to train on and 8 to test on, each with 6 images. Tests only read it."""
    pytest.importorskip("torchreid")
    from acshift_mm.tasks.reid.demo import draw_dataset

    root = tmp_path_factory.mktemp("people")
    draw_dataset(root, 16, 8)
    return root


@pytest.fixture(scope="session")
def tiny_reid(tmp_path_factory):
    from tests.helpers import TINY_REID

    return _config_file(tmp_path_factory, "tiny_reid.py", TINY_REID)


@pytest.fixture(scope="session")
def trinet(tiny_reid, people, tmp_path_factory):
    """The work directory of a tiny TriNet, with its checkpoint iter_6.pth."""
    from tests.helpers import cli

    work = tmp_path_factory.mktemp("trinet")
    assert cli("train", tiny_reid, "--data-root", people, "--work-dir", work, "--seed", 0) == 0
    return work


@pytest.fixture(scope="session")
def teacher_file(shapes, tmp_path_factory):
    """A narrow ResNet-50, with the norm statistics of the drawn images."""
    from acshift_mm.backbones.resnet import PlainResNet
    from acshift_mm.checkpoint.known_weights import RGB
    from acshift_mm.data.crops import Crops, split_images
    from tests.helpers import as_if_trained

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("teacher") / "resnet.pth"
    net = as_if_trained(PlainResNet(50, base_channels=4)).train()
    net(next(Crops(split_images(shapes)[0], 64, 0, RGB).batches(128, "cpu", 128)))
    torch.save(net.state_dict(), path)
    return path
