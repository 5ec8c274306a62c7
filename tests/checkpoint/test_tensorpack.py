import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.registry import DefaultScope
from mmengine.runner import load_checkpoint
from mmpretrain.registry import MODELS
from PIL import Image

import acshift_mm
from acshift_mm import ACNetResNet, swap_backbone
from acshift_mm.checkpoint.read import read_checkpoint
from acshift_mm.config.loading import load_config
from acshift_mm.errors import InputError
from acshift_mm.layers.same_padding import SameConv2d
from tests.checkpoint.authors_network import AuthorsNetwork
from tests.helpers import ROOT, assert_same_weights, cli, interrupted, opened, run_onnx

FORMS = ["position", "pixel"]
CLASSIFIER = f"""
_base_ = {str(ROOT / "configs/classification/resnet50_in1k.py")!r}
model = dict(backbone=dict(base_channels=4, stem_channels=4), head=dict(in_channels=128))
steps = [dict(type="LoadImageFromFile"), dict(type="PackInputs")]
train_dataloader = dict(batch_size=12, num_workers=0, dataset=dict(pipeline=steps))
val_dataloader = dict(num_workers=0, dataset=dict(pipeline=steps))
test_dataloader = val_dataloader
train_cfg = dict(max_epochs=2, val_interval=100)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
"""


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "classifier.py").write_text(CLASSIFIER)
    return path


def pixels(size):
    return np.random.default_rng(1).integers(0, 256, (2, *size, 3), np.uint8)


def written(form, folder, size=(32, 32), **arguments):
    network = AuthorsNetwork(form, **arguments)
    network(pixels(size))
    return network, str(network.save(folder / "authors.npz"))


def built(cfg):
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        return MODELS.build(dict(cfg.model, data_preprocessor=cfg.data_preprocessor))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


@given(st.sampled_from([3, 7]), st.integers(1, 2), st.integers(1, 12), st.integers(1, 12))
def test_same_padding_is_tensorflows(size, dilation, height, width):
    conv = SameConv2d(1, 1, size, 2, dilation * (size // 2), dilation, bias=False)
    x, network = torch.randn(1, 1, height, width), AuthorsNetwork("pixel")
    reach = dilation * (size - 1) + 1
    network.arrays["conv/W"] = np.zeros((reach, reach, 1, 1))
    network.arrays["conv/W"][::dilation, ::dilation, 0, 0] = conv.weight.detach()[0, 0]
    expected = network.conv("conv", x.permute(0, 2, 3, 1).numpy(), 1, reach, 2)
    assert_close(conv(x).detach()[:, 0], expected[..., 0])


@pytest.mark.parametrize("size", [(224, 224), (65, 97), (70, 51)])
@pytest.mark.parametrize("form", FORMS)
@torch.no_grad()
def test_a_swapped_classifier_computes_what_the_authors_does(form, size, config, tmp_path):
    network, path = written(form, tmp_path, size)
    cfg = swap_backbone(config, f"acnet_{form}_r50", weights=path)
    cfg.model.backbone.out_indices = (0, 1, 2, 3)
    (model := built(cfg).eval()).init_weights()
    maps, logits = network(bgr := pixels(size))
    x = model.data_preprocessor(dict(inputs=torch.from_numpy(bgr).permute(0, 3, 1, 2)))["inputs"]
    for actual, expected in zip(model.backbone(x), maps, strict=True):
        assert expected.std() > 0.1
        assert_close(actual, expected)
    model.backbone.switch_to_deploy()
    assert_close(model(x), logits)


@pytest.mark.parametrize("form", FORMS)
def test_the_file_is_a_classifiers_checkpoint_and_exports(form, config, tmp_path):
    pytest.importorskip("onnx")
    network, path = written(form, tmp_path, (64, 48))
    assert cli("export", path, "--config", config, "--out", out := tmp_path / "model.onnx") == 0
    models = acshift_mm.load(path, config=config), acshift_mm.load(out)
    for size in [(64, 48), (61, 47), (62, 46)]:  # Their maps have one size, as position needs.
        Image.fromarray((bgr := pixels(size))[0, ..., ::-1]).save(image := tmp_path / "image.png")
        expected = torch.from_numpy(network(bgr)[1][:1])
        assert_close(run_onnx(out, models[0].network_input(image))[0], expected)
        for model in models:
            np.testing.assert_allclose(model(image).scores, expected[0].softmax(0), rtol=1e-3)


def test_training_keeps_the_padding_through_a_resume(config, patterns, tmp_path):
    network, path = written("position", tmp_path, classes=3)
    command = ["train", config, "--data-root", patterns, "--seed", 0, "--cfg-options"]
    command += ["model.head.num_classes=3", "--backbone", "acnet_position_r50"]
    command += ["--backbone-weights", path, "--work-dir"]
    assert cli(*command, tmp_path / "whole") == 0
    with interrupted(lambda runner: runner.epoch == 1):
        assert cli(*command, tmp_path / "parts") != 0
    (tmp_path / "authors.npz").unlink()
    assert cli(*command, tmp_path / "parts", "--resume") == 0
    assert_same_weights(tmp_path / "parts/epoch_2.pth", trained := tmp_path / "whole/epoch_2.pth")
    head = opened(trained)["state_dict"]["head.fc.weight"]
    assert np.allclose(head.T, network.arrays["linear/W"], atol=0.05)
    assert isinstance(acshift_mm.load(trained).model.backbone.conv1, SameConv2d)
    cfg = swap_backbone(config, "acnet_position_r50", weights=str(trained))
    assert cfg.model.backbone.same_padding and not cfg.data_preprocessor.to_rgb


def test_other_classes_get_a_new_head(config, patterns, tmp_path, capsys):
    flags = ["--backbone", "acnet_pixel_r50", "--backbone-weights", written("pixel", tmp_path)[1]]
    assert cli("train", config, "--data-root", patterns, "--work-dir", tmp_path / "w", *flags) == 0
    assert "mismatch" not in capsys.readouterr().out
    assert opened(tmp_path / "w/epoch_2.pth")["state_dict"]["head.fc.weight"].std() < 0.02


def test_the_file_starts_a_detector(tiny_config, shapes, tmp_path):
    network, path = written("position", tmp_path, (224, 224))
    flags = ["--backbone", "acnet_position_r50", "--backbone-weights", path, "--epochs", 1]
    flags += ["--cfg-options", "model.backbone.frozen_stages=4"]
    assert (
        cli("train", tiny_config, "--data-root", shapes, "--work-dir", tmp_path / "w", *flags) == 0
    )
    model = acshift_mm.load(tmp_path / "w/epoch_1.pth").model
    maps, _ = network(bgr := pixels((224, 224)))
    x = model.data_preprocessor(dict(inputs=torch.from_numpy(bgr).permute(0, 3, 1, 2)))["inputs"]
    assert_close(model.backbone(x)[-1].detach(), maps[-1])


def test_the_file_starts_a_re_id_model(tiny_reid, people, tmp_path):
    flags = ["--backbone", "acnet_pixel_r50", "--backbone-weights", written("pixel", tmp_path)[1]]
    assert cli("train", tiny_reid, "--data-root", people, "--work-dir", tmp_path / "w", *flags) == 0
    model = acshift_mm.load(tmp_path / "w/iter_6.pth").model
    assert model.backbone.same_padding and not model.wanted_input["bgr_to_rgb"]


def test_fine_tuning_strides_as_the_saved_model_did(config, patterns, tmp_path):
    command = ["train", config, "--data-root", patterns, "--epochs", 1, "--work-dir"]
    assert cli(*command, tmp_path / "a", "--cfg-options", "model.backbone.style=caffe") == 0
    assert (
        cli(*command, tmp_path / "b", "--cfg-options", f"load_from={tmp_path}/a/epoch_1.pth") == 0
    )
    assert acshift_mm.load(tmp_path / "b/epoch_1.pth").model.backbone.layer2[0].conv1.stride == (
        2,
        2,
    )


def test_logits_follow_another_stride(tmp_path):
    start = dict(type="Pretrained", checkpoint=written("position", tmp_path, (224, 224))[1])
    arguments = dict(base_channels=4, strides=(1, 2, 2, 1), same_padding=True, init_cfg=start)
    (backbone := ACNetResNet(50, "position", **arguments)).init_weights()
    logits = read_checkpoint(start["checkpoint"]).state_dict["backbone.layer4.0.conv2.logits"]
    assert_close(backbone.layer4[0].conv2.logits.detach()[:, ::13, ::13], logits[:, ::6, ::6])


def test_other_weights_take_their_own_padding_and_head(config, tmp_path):
    cfg = swap_backbone(config, "acnet_pixel_r50", weights=written("pixel", tmp_path)[1])
    assert "same_padding" not in swap_backbone(cfg, "resnet50", weights="none").model.backbone
    model = swap_backbone(cfg, "acnet_pixel_r50", weights="torchvision://resnet50").model
    assert not model.backbone.same_padding and "init_cfg" not in model.head


def test_no_loader_takes_the_weights_with_pytorchs_padding(config, tmp_path):
    path = written("pixel", tmp_path)[1]
    start = dict(type="Pretrained", checkpoint=path)
    with pytest.raises(InputError, match=r"model\.backbone\.same_padding=True"):
        ACNetResNet(50, "pixel", base_channels=4, init_cfg=start).init_weights()
    with pytest.raises(InputError, match="same_padding=True"):
        load_checkpoint(built(swap_backbone(config, "acnet_pixel_r50")), path)
    dcn = load_config("dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py")
    for cfg, name in (config, "acnet_r50"), (config, "resnet50"), (dcn, "acnet_pixel_r50"):
        with pytest.raises(InputError, match="Use --backbone acnet_pixel_r50, in a config without"):
            swap_backbone(cfg, name, weights=path)


@pytest.mark.parametrize("form", FORMS)
def test_a_missing_or_misshapen_array_is_named(form, tmp_path):
    network, path = written(form, tmp_path)
    whole = dict(network.arrays)
    for name in (n for n in whole if n.startswith(("conv0", "group0/block0", "linear"))):
        for fault in ({}, {name: whole[name][..., :-1]}, {name: whole[name][0]}):
            network.arrays = {key: whole[key] for key in whole if key != name} | fault
            with pytest.raises(InputError, match=f"{name} is "):
                read_checkpoint(network.save(path))


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    np.savez(tmp_path / "a.npz", **{"conv0/W:0": np.array([Trap()])})
    with pytest.raises(InputError, match="conv0/W:0 is not an array of numbers"):
        read_checkpoint(tmp_path / "a.npz")
    assert not (tmp_path / "sprung").exists()


def test_other_archives_are_refused(tmp_path):
    np.savez(path := tmp_path / "a.npz", **{"group0/block0/conv2/W:0": np.zeros((3, 3, 4, 4))})
    with pytest.raises(InputError, match="not one of the ACNet authors' Tensorpack files"):
        read_checkpoint(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="download or copy it again"):
        read_checkpoint(path)


@pytest.mark.parametrize(
    "name", ["", "checkpoint", "model-10", "model-10.index", "model-10.data-00000-of-00001"]
)
def test_a_tensorflow_checkpoint_gets_its_conversion(name, config, tmp_path, capsys):
    (folder := tmp_path / "train log").mkdir()
    parts = ("model-9.index", "model-10.index", "model-10.data-00000-of-00001")
    for part in ("checkpoint", "graph-1.meta", *parts):
        (folder / part).touch()
    flags = ["--backbone", "acnet_pixel_r50", "--backbone-weights", folder / name]
    assert cli("train", config, "--demo", "--work-dir", tmp_path / "w", *flags) == 1
    command = f"dump-model-params.py --meta '{folder}/graph-1.meta' '{folder}/model-10' weights.npz"
    assert command in capsys.readouterr().err
