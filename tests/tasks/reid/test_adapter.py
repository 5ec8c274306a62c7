import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchreid
import torchvision

from acshift_mm.backbones.family import PRESETS
from acshift_mm.checkpoint.known_weights import CAFFE, RGB
from acshift_mm.checkpoint.read import META_KEY
from acshift_mm.compat.torchreid_layouts import reid_module
from acshift_mm.errors import InputError
from acshift_mm.tasks.reid.model import ReidModel
from tests.helpers import ROOT, as_if_trained, cli, opened, relative_error


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_builds_for_both_losses(name, monkeypatch):
    monkeypatch.setitem(PRESETS[name], "base_channels", 4)
    x = torch.randn(2, 3, 64, 32)
    softmax, triplet = (
        torchreid.models.build_model(name, 7, loss, False) for loss in ("softmax", "triplet")
    )
    assert softmax(x).shape == (2, 7) and softmax.eval()(x).shape == (2, softmax.feature_dim)
    assert [y.shape for y in triplet(x)] == [(2, 7), (2, softmax.feature_dim)]


def test_weights_come_to_one_scale_with_the_same_features(tmp_path):
    resnet = torchvision.models.resnet50()
    for parameter in resnet.parameters():
        parameter.data *= 10 if parameter.dim() == 4 else 1
    torch.save(as_if_trained(resnet).state_dict(), tmp_path / "large.pth")
    model = torchreid.models.build_model("acnet_r50", 7, pretrained=tmp_path / "large.pth").eval()
    resnet.fc, x = torch.nn.Identity(), torch.randn(2, 3, 64, 32)
    assert relative_error([model(x)], [resnet(x)]) < 1e-4
    layer = model.backbone.layer3[0].conv2
    assert layer.weight.flatten(1).norm(dim=1).mean().item() == pytest.approx(1, abs=0.01)
    assert layer.gain.mean().item() == pytest.approx(1, abs=0.01)


def test_the_complexity_is_that_of_torchreids_own_resnet():
    count, size = torchreid.utils.compute_model_complexity, (1, 3, 64, 32)
    theirs, acnet = (
        torchreid.models.build_model(name, 7, pretrained=False)
        for name in ("resnet18", "acnet_r18")
    )
    plain = ReidModel(dict(type="ResNet", depth=18), "none", 7)
    assert count(plain, size) == count(theirs, size) and plain.training
    # Ours has no pooling layer to count.
    assert count(plain, size, False, False) == pytest.approx(
        count(theirs, size, False, False), 0.01
    )
    layers = [each for each in acnet.backbone.modules() if isinstance(each, torch.nn.Linear)]
    assert count(acnet, size)[1] == count(theirs, size)[1] + sum(x.weight.numel() for x in layers)
    assert count(acnet, size)[0] == sum(each.numel() for each in acnet.backbone.parameters())


@pytest.mark.parametrize("names", ["classifier", ["layer4", "classifier"], ["backbone"]])
def test_named_layers_are_opened(names):
    model = ReidModel(dict(type="ACNetResNet", depth=18, base_channels=4), "none", 7)
    torchreid.engine.Engine.two_stepped_transfer_learning(None, 0, 1, names, model)
    wanted = {names} if isinstance(names, str) else set(names)
    for name, parameter in model.named_parameters():
        assert parameter.requires_grad == bool(wanted & set(name.split(".")))
    assert model.backbone.layer3[0].bn1.training == ("backbone" in wanted)
    with pytest.raises(AssertionError, match="layer5"):
        torchreid.utils.open_specified_layers(model, "layer5")


def test_featuremaps_pool_to_the_features():
    model = as_if_trained(ReidModel(dict(type="ResNet", depth=18, base_channels=4), "none")).eval()
    x = torch.randn(2, 3, 64, 32)
    torch.testing.assert_close(model.featuremaps(x).mean((2, 3)), model(x))


def test_caffe_weights_get_their_own_input():
    model = ReidModel(dict(type="ResNet", base_channels=4), data_preprocessor=CAFFE)
    seen, pixel = [], torch.tensor([200.0, 100, 0])
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    x = (pixel - torch.tensor(RGB["mean"])) / torch.tensor(RGB["std"])
    model.eval()(x.view(1, 3, 1, 1))
    torch.testing.assert_close(seen[0].flatten(), pixel.flip(0) - torch.tensor(CAFFE["mean"]))


def test_the_extractor_gives_our_embeddings(trinet, people, tmp_path):
    path, image = str(trinet / "iter_6.pth"), str(people / "query/0017_c1_0.png")
    extractor = reid_module("utils").FeatureExtractor
    assert cli("infer", path, image, "--out-dir", tmp_path) == 0
    features = extractor("acnet_r50", path, image_size=(64, 32), device="cpu")(image)
    np.testing.assert_allclose(
        features, np.load(tmp_path / "embeddings.npz")["embeddings"], atol=1e-5
    )
    with pytest.raises(InputError, match=r"image_size=\(64, 32\)"):
        extractor(model_path=path, device="cpu")(image)
    with pytest.raises(InputError, match="needs ACNetResNet"):
        extractor("resnet50", path, device="cpu")


def test_build_model_gives_a_checkpoints_model(tiny_reid, people, tmp_path):
    options = ["model.backbone.num_stages=3", "model.head=norm", "model.stripes=2"]
    flags = ["--data-root", people, "--work-dir", tmp_path, "--cfg-options", *options]
    assert cli("train", tiny_reid, *flags, "loss.cross_entropy=1") == 0
    path, x = tmp_path / "iter_6.pth", torch.randn(2, 3, 64, 32)
    same, other = (torchreid.models.build_model("acnet_r50", n, pretrained=path) for n in (16, 5))
    torch.testing.assert_close(dict(same.state_dict()), dict(opened(path)["state_dict"]))
    torch.testing.assert_close(other.eval()(x), same.eval()(x))
    loss = torchreid.losses.CrossEntropyLoss(5, use_gpu=False)
    assert torchreid.losses.DeepSupervision(loss, other.train()(x), torch.tensor([0, 4])) > 0


def test_a_checkpoint_names_no_code(trinet, tmp_path):
    saved = opened(trinet / "iter_6.pth")
    model = saved["meta"][META_KEY]["config"]["model"]
    model["backbone"]["norm_cfg"] = dict(type="os.makedirs", name=str(tmp_path / "made"))
    torch.save(saved, path := str(tmp_path / "edited.pth"))
    with pytest.raises(InputError, match=r"type='os\.makedirs'"):
        torchreid.models.build_model("acnet_r50", 16, pretrained=path)
    with pytest.raises(InputError, match=r"type='os\.makedirs'"):
        reid_module("utils").FeatureExtractor(model_path=path, device="cpu")


def upstream_layout(folder):
    """The installed code, with ``torchreid.reid`` moved up to ``torchreid``."""
    source = Path(reid_module("models").__file__).parents[1]
    for path in source.rglob("*.py"):
        copy = folder / "torchreid" / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(path.read_text().replace("torchreid.reid", "torchreid"))
    top = "from torchreid import data, engine, losses, metrics, models, optim, utils"
    (folder / "torchreid/__init__.py").write_text(f"{top}\n__version__ = '1.4.0'")


@pytest.mark.parametrize("upstream, engine", [(False, "Triplet"), (True, "Softmax")])
def test_the_lines_in_the_docs(upstream, engine, tmp_path):
    """With mmdet out of reach, and a narrow network from random weights on drawn people."""
    from acshift_mm.tasks.reid.demo import draw_dataset

    draw_dataset(root := tmp_path / "data/market1501/Market-1501-v15.09.15", 8, 16)
    for path in root.rglob("*.png"):
        path.rename(path.with_suffix(".jpg"))
    if upstream:
        upstream_layout(tmp_path)
    (lines,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reid.md").read_text(), re.DOTALL)
    lines = lines.replace("Triplet", engine).replace("triplet", engine.lower())
    lines = lines.replace("pretrained=True", "pretrained=False").replace("60", "1")
    before = (
        "import sys; sys.modules['mmdet'] = None\n"
        "from acshift_mm.backbones.family import PRESETS\n"
        "PRESETS['acnet_r50']['base_channels'] = 4\n"
    )
    (root / "query/0009_c1_0.jpg").replace(tmp_path / "person.jpg")
    after = "\nprint(torchreid.__version__, tuple(features.shape))"
    env = dict(os.environ, PYTHONPATH=os.pathsep.join([str(tmp_path), str(ROOT)]))
    command = [sys.executable, "-c", before + lines + after]
    output = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    version = "1.4.0" if upstream else torchreid.__version__
    assert output.endswith(f"{version} (1, 128)\n") and "New:" not in output


def test_torchreid_opens_what_its_engine_saved(tmp_path):
    def parts():
        model = torch.nn.Linear(3, 2)
        optimizer = torch.optim.Adam(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [1])

    model, optimizer, scheduler = parts()
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    scheduler.step()
    engine = torchreid.engine.Engine(SimpleNamespace(train_loader=None, test_loader=None))
    engine.register_model("model", model, optimizer, scheduler)
    engine.save_model(4, np.float32(0.75), str(tmp_path))
    path, resumed, started = str(tmp_path / "model/model.pth.tar-5"), parts(), parts()[0]
    assert torchreid.utils.resume_from_checkpoint(path, *resumed) == 5
    torchreid.utils.load_pretrained_weights(started, path)
    assert resumed[0].weight.equal(model.weight) and started.weight.equal(model.weight)
    assert resumed[2].state_dict() == scheduler.state_dict()
    torch.testing.assert_close(resumed[1].state_dict()["state"], optimizer.state_dict()["state"])
    assert torchreid.utils.load_checkpoint(path)["rank1"] == 0.75
