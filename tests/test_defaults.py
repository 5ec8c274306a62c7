"""What would give a wrong result or a leak is put right, or stops the command."""

import copy
import os
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import acshift_mm
from acshift_mm import PlainResNet, ShiftResNet, swap_backbone
from acshift_mm.backbones.shrunk import set_changed_layers
from acshift_mm.checkpoint.read import read_checkpoint
from acshift_mm.checkpoint.rescale import to_scale
from acshift_mm.config.loading import load_config
from acshift_mm.engine.metrics import Outcome
from acshift_mm.errors import InputError
from acshift_mm.output import Output
from acshift_mm.saved.model import SCORING, SavedModel
from acshift_mm.study.compare.comparison import FILES, Comparison
from tests.helpers import ROOT, as_if_trained, cli, opened, read_json, run_python

RELEASED = ROOT / "tests/format1/files"
ONE_EPOCH = ["--cfg-options", "train_cfg.max_epochs=1"]


@pytest.mark.parametrize("chosen, expected", [("", "1"), ("os.environ[name] = '0'", "0")])
def test_telemetry_is_off_unless_the_user_has_chosen(chosen, expected):
    code = f"import os\nname = 'ORT_DISABLE_TELEMETRY'\ndel os.environ[name]\n{chosen}\n"
    assert run_python(f"{code}import acshift_mm\nprint(os.environ[name])").strip() == expected


def test_an_int8_file_that_loses_its_score_is_not_written(patterns, tmp_path, monkeypatch, capsys):
    int8 = pytest.importorskip("acshift_mm.deploy.int8")
    model = pytest.importorskip("onnx").load(RELEASED / "exports/classification.onnx")
    monkeypatch.setattr("acshift_mm.deploy.ship.checked_graph", lambda _: (model, 0.0))
    monkeypatch.setattr(int8, "quantize", lambda before, after, *_: shutil.copy(before, after))
    scored = [
        Outcome({"accuracy/top1": score}, {}, "") for score in (0.9, 0.87, 0.9, 0.87, 0.9, 0.88)
    ]
    monkeypatch.setattr(int8, "_test", lambda *_: scored.pop(0))
    export = [
        "export",
        RELEASED / "exports/classification_shared",
        "--int8",
        "--data-root",
        patterns,
    ]
    assert cli(*export, "--out", tmp_path / "a.onnx") == 1
    assert "top-1 falls by 0.030" in capsys.readouterr().err
    assert cli(*export, "--out", tmp_path / "b.onnx", "--max-loss", 0.05) == 0
    assert cli(*export, "--out", tmp_path / "c.onnx") == 0
    assert sorted(os.listdir(tmp_path)) == ["b.onnx", "c.onnx"]


@pytest.mark.parametrize("name", ["exports/detection_shared", "exports/detection.onnx"])
def test_a_lower_threshold_than_the_models_own_is_honoured(name, shapes, tmp_path):
    image, path = shapes / "val/val_001.png", tmp_path / Path(name).name
    if path.suffix:
        onnx = pytest.importorskip("onnx")
        model = onnx.load(RELEASED / name)
        (limit,) = (each for each in model.graph.initializer if each.name == "score_thr")
        limit.CopyFrom(onnx.numpy_helper.from_array(np.array(0.999, "f"), limit.name))
        for entry in model.metadata_props:
            entry.value = entry.value.replace('"score_thr": 0.0', '"score_thr": 0.999')
        onnx.save(model, path)
    else:
        stored = read_checkpoint(RELEASED / name)
        stored.record["config"]["model"]["test_cfg"]["rcnn"]["score_thr"] = 0.999
        torch.save(dict(state_dict=stored.state_dict, meta=stored.meta), path)
    expected = acshift_mm.load(RELEASED / name, score_thr=0.01)(image).scores
    assert len(acshift_mm.load(path)(image)) == 0 < len(expected)
    np.testing.assert_array_equal(acshift_mm.load(path, score_thr=0.01)(image).scores, expected)


@pytest.mark.parametrize("name", ["detection/epoch_20.pth", "exports/shrunk/epoch_2.pth"])
def test_mmdets_interface_refuses_the_config_from_before_the_swap(name):
    from mmdet.apis import DetInferencer, init_detector

    cfg = SavedModel.read(RELEASED / name).config(*SCORING, "visualizer")
    cfg.model.backbone.type = "ResNet"
    set_changed_layers(cfg.model, {})
    for build in (init_detector, DetInferencer):
        with pytest.raises(InputError, match="saved in the work directory"):
            build(copy.deepcopy(cfg), str(RELEASED / name), device="cpu")


@pytest.mark.parametrize("other", [PlainResNet, partial(ShiftResNet, neighborhood="8c")])
def test_mmengines_loader_refuses_shift_weights_for_another_network(other):
    from mmengine.runner.checkpoint import _load_checkpoint_to_model as load

    small = dict(depth=50, base_channels=2, num_stages=1)
    load(ShiftResNet(**small), dict(state_dict=(state := ShiftResNet(**small).state_dict())))
    pytest.raises(InputError, load, other(**small), dict(state_dict=state))


def test_whole_model_weights_do_not_overwrite_the_backbones():
    cfg = load_config("retinanet_r50_fpn_1x_coco")
    cfg.model.init_cfg = dict(type="Pretrained", checkpoint="whole.pth")
    with pytest.raises(InputError, match="model.init_cfg=None"):
        swap_backbone(cfg, "acnet_r50", "torchvision://resnet50")


@pytest.mark.parametrize("by_flag", [True, False])
def test_pixels_that_contradict_the_weights_stop_unless_meant(
    by_flag, tiny_config, shapes, tmp_path, capsys
):
    resnet = PlainResNet(50, base_channels=4, norm_cfg=dict(type="BN", momentum=1.0))
    resnet(57 * torch.randn(2, 3, 64, 64))
    torch.save(resnet.state_dict(), path := tmp_path / "caffe.pth")
    start = f"model['backbone']['init_cfg'] = dict(checkpoint={str(path)!r})" * (not by_flag)
    (config := tmp_path / "config.py").write_text(f"{tiny_config.read_text()}\n{start}")
    train = ["train", config, "--data-root", shapes, "--work-dir", tmp_path / "work"]
    train += ["--backbone-weights", path] * by_flag + ONE_EPOCH
    assert cli(*train) == 1
    remedy = re.search(r"--cfg-options (.*)\. If", capsys.readouterr().err)[1]
    assert "model.data_preprocessor.std=1.0,1.0,1.0" in remedy
    assert cli(*train, *(remedy.split() if by_flag else ["keep_preprocessing=True"])) == 0


def test_the_style_follows_the_weights():
    cfg = swap_backbone("retinanet_r50_fpn_1x_coco", "acnet_r50", "open-mmlab://resnet50_caffe")
    assert cfg.model.backbone.style == "caffe"


def test_large_filters_learn_under_a_classifiers_sgd(tiny_classifier, patterns, tmp_path):
    resnet = as_if_trained(PlainResNet(32, base_channels=4, cifar_stem=True))
    key, turns = "layer2.1.conv1.weight", []
    for length in (1, 10):
        to_scale(resnet, length)
        torch.save(state := resnet.state_dict(), path := tmp_path / f"{length}.pth")
        flags = ["--data-root", patterns, "--work-dir", tmp_path, "--backbone-weights", path]
        assert cli("train", tiny_classifier, *flags, "--seed", 0, *ONE_EPOCH) == 0
        turns.append(
            opened(tmp_path / "epoch_1.pth")["state_dict"][f"backbone.{key}"] - state[key] / length
        )
    assert 0.8 < turns[1].norm() / turns[0].norm() < 1.25


def test_a_score_on_trained_images_is_marked_wherever_it_is_shown(
    tiny_classifier, patterns, tmp_path, capsys
):
    data, work = shutil.copytree(patterns, tmp_path / "data"), tmp_path / "work"
    for number in range(2):
        shutil.copy(data / f"train/rings/00{number}.png", data / f"val/rings/copy{number}.png")
    assert cli("train", tiny_classifier, "--data-root", data, "--work-dir", work, *ONE_EPOCH) == 0
    assert (
        cli("export", work / "epoch_1.pth", "--format", "safetensors", "--out", tmp_path / "out")
        == 0
    )
    assert "2 images of which were also trained on" in (tmp_path / "out/README.md").read_text()
    assert "2 of the scored images were also trained on" in capsys.readouterr().out
    for root, count in ((data, 2), (patterns, None)):
        assert (
            cli("test", tmp_path / "out", "--data-root", root, "--work-dir", tmp_path / "test") == 0
        )
        assert read_json(tmp_path / "test/metrics.json").get("trained_on") == count
        assert ("also trained on" in capsys.readouterr().out) == bool(count)
    comparison = Comparison(dict(a=[read_json(work / "metrics.json")]), {"accuracy/top1": "top-1"})
    with Output(tmp_path, FILES) as output:
        comparison.write(output)
    assert all("trained on" in (tmp_path / name).read_text(encoding="utf-8") for name in FILES[:2])


@pytest.mark.parametrize(
    "baseline, verdict", [([0.5, 0.6, 0.4], "no difference"), ([0.5] * 3, "no interval")]
)
def test_equal_differences_give_no_interval_without_width(baseline, verdict):
    def runs(gain):
        return [dict(metrics=dict(ap=ap + gain), starting_weights=None) for ap in baseline]

    comparison = Comparison(dict(a=runs(0), b=runs(0.01)), dict(ap="AP"))
    assert verdict in comparison.verdicts()[-1]
    if (gain := comparison.gains["b"]["AP"]).low is not None:
        assert gain.high - gain.mean == pytest.approx(4.303 * 0.1 * (2 / 3) ** 0.5, rel=1e-3)


def test_only_compat_patches_other_libraries():
    patch = re.compile(
        r"vars\((?!self\)|ctx\)|flag\)|forward\))[\w.]+\)(\[.*\] =|\.update)|\.forward = M"
    )
    sources = [path for path in ROOT.glob("acshift_mm/**/*.py") if "compat" not in path.parts]
    assert len(sources) > 100
    assert [path for path in sources if patch.search(path.read_text(encoding="utf-8"))] == []
