import warnings

import pytest
import torch
from torchvision.models.feature_extraction import create_feature_extractor

from acshift_mm import ACNetResNet, ShiftResNet
from acshift_mm.backbones.presets import build_backbone, preset
from tests.helpers import as_if_trained, awake, needs_compile, relative_error

NAMES = ["acnet_r18", "acnet_pixel_r50", "acnet_position_r50", "acnet_generalized_r50"]


def narrow(name, **arguments):
    settings = preset(name) | dict(base_channels=8, num_stages=2) | arguments
    return as_if_trained(awake(build_backbone(settings)))


@pytest.mark.parametrize("name", [*NAMES, "shift4c_r50"])
def test_torchvision_extracts_features(name):
    rate = 0.1 if torch.__version__ >= "2.2" else 0  # PyTorch 2.1 cannot trace mmcv's DropPath.
    backbone, x = narrow(name, with_cp=True, drop_path_rate=rate), torch.randn(2, 3, 40, 24)
    extractor = create_feature_extractor(backbone, ["layer1", "layer2", "layer2.0.conv2"])
    found = extractor(x)
    assert relative_error([found["layer1"], found["layer2"]], backbone(x)) < 1e-4
    extractor.train()(x)["layer2.0.conv2"].square().sum().backward()
    assert backbone.conv1.weight.grad.any()


@needs_compile
@pytest.mark.parametrize("name", ["acnet_r18", "shift4c_r50"])
def test_torch_export(name):
    backbone, x = narrow(name), torch.randn(2, 3, 40, 24)
    exported = torch.export.export(backbone, (torch.randn_like(x),)).module()
    assert relative_error(exported(x), backbone(x)) < 1e-4


@pytest.mark.parametrize("kind", [ACNetResNet, ShiftResNet])
def test_weights_that_were_named_and_not_loaded_are_reported(kind, tmp_path):
    small, x = dict(depth=50, base_channels=4, num_stages=1), torch.randn(2, 3, 32, 32)
    torch.save(state := kind(**small).state_dict(), path := tmp_path / "start.pth")
    forgotten, started, loaded = (kind(**small, pretrained=str(path)) for _ in range(3))
    with pytest.warns(RuntimeWarning, match=r"random weights.*start.pth.*init_weights"):
        forgotten(x)
    started.init_weights()
    loaded.load_state_dict(state)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        for backbone in (started, loaded, kind(**small)):
            backbone(x)
