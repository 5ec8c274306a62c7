import inspect
import pickle
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import mmdet
import mmpretrain
import pytest
from mmengine.config import Config

from acshift_mm import ACNetResNet
from tests.helpers import cli, run_python, scores


@pytest.mark.parametrize("library", ["mmengine", "mmdet", "mmpretrain"])
def test_the_registries_hold_classes_whose_instances_pickle(library):
    models = import_module(f"{library}.registry").MODELS
    for name in ("ACNetResNet", "ShiftResNet", "PlainResNet"):
        assert inspect.isclass(models.module_dict[name])
    backbone = pickle.loads(pickle.dumps(models.get("ACNetResNet")(18, base_channels=2)))
    assert isinstance(backbone, ACNetResNet) and type(backbone) is models.get("ACNetResNet")


@pytest.mark.parametrize(
    "module, frozen", [("acshift_mm", False), ("acshift_mm.integrations.mmdet", True)]
)
def test_pure_python_configs_choose_their_defaults(module, frozen, tmp_path):
    from mmdet.registry import MODELS

    text = f"from {module} import ACNetResNet\nbackbone = dict(type=ACNetResNet, base_channels=2)"
    (path := tmp_path / "pure.py").write_text(text)
    cfg = Config.fromfile(path, lazy_import=True)
    for settings in (cfg.backbone, cfg.to_dict()["backbone"]):
        assert MODELS.build(settings).norm_eval is frozen


FIRST_IMPORTS = """
import os, torch
from importlib import import_module

for first in NAMES:
    if not os.fork():
        import acshift_mm
        import_module(first)
        from mmengine.registry import MODELS
        print(MODELS.module_dict["ShiftResNet"].__name__, flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks to import PyTorch only once")
def test_whichever_module_is_imported_first():
    ours = ["backbones.weights", "checkpoint.known_weights", "config.plan", "integrations.mmdet"]
    names = ["mmengine.registry", "mmcv.cnn", *(f"acshift_mm.{name}" for name in ours)]
    names += ["timm"] if find_spec("timm") else []
    code = FIRST_IMPORTS.replace("NAMES", repr(names))
    assert run_python(code).split() == ["ShiftResNet"] * len(names)


def test_mmcv_still_describes_the_environment():
    from mmcv.utils import collect_env

    assert {"MMCV Compiler", "MMCV CUDA Compiler"} <= collect_env().keys()


def test_mmdets_own_tool_scores_the_saved_config(trained, tmp_path):
    tool = Path(mmdet.__file__).parent / ".mim/tools/test.py"
    words = [tool, trained / "tiny.py", trained / "epoch_12.pth", "--work-dir", tmp_path]
    written = (trained / "detections.bbox.json").stat().st_mtime_ns
    said = run_python(f"from acshift_mm.cli.main import main; main({['run', *map(str, words)]})")
    assert f"coco/bbox_mAP: {scores(trained)['coco/bbox_mAP']:.4f}" in said
    assert (trained / "detections.bbox.json").stat().st_mtime_ns == written


def test_mmpretrains_own_tool_scores_the_saved_config(classifier, tmp_path):
    tool = Path(mmpretrain.__file__).parent / ".mim/tools/test.py"
    config = classifier.with_name("tiny_classifier.py")
    words = ["run", *map(str, [tool, config, classifier, "--work-dir", tmp_path])]
    said = run_python(f"from acshift_mm.cli.main import main; main({words})")
    assert f"accuracy/top1: {100 * scores(classifier.parent)['accuracy/top1']:.4f}" in said
    assert "split" not in Config.fromfile(config).test_dataloader.dataset


def test_a_saved_config_writes_nothing_into_the_run_that_saved_it(trained, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in trained.iterdir()}
    assert cli("test", trained / "tiny.py", trained / "epoch_12.pth", "--work-dir", tmp_path) == 0
    assert scores(tmp_path) == scores(trained) and (tmp_path / "detections.bbox.json").exists()
    assert {path: path.stat().st_mtime_ns for path in trained.iterdir()} == before
