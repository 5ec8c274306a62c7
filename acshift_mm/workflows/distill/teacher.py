"""The trained ResNet whose maps a student learns to give."""

import re
from dataclasses import dataclass
from typing import Any

from ...backbones.skeleton import DEPTHS, PlainResNet
from ...errors import InputError
from ...runs.preprocessing import CAFFE, RGB
from ...runs.start import wanted_input
from ...weights.match import backbone_state, load_backbone
from ...weights.read import read_checkpoint, record_of


@dataclass
class Teacher:
    net: Any
    preprocessing: dict[str, Any]

    @property
    def base_channels(self) -> int:
        return self.net.layer1[0].conv1.out_channels


def load_teacher(source: str) -> Teacher:
    checkpoint = read_checkpoint(source)
    state = backbone_state(checkpoint["state_dict"], None, source)
    blocks = tuple(
        sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv3\.weight", key)) for key in state)
        for stage in (1, 2, 3, 4)
    )
    depth = next((depth for depth, counts in DEPTHS.items() if counts == blocks), None)
    if depth is not None and "bn1.running_var" in state and "layer1.0.conv1.weight" in state:
        net = PlainResNet(depth, base_channels=len(state["layer1.0.conv1.weight"]))
        shapes = {key: value.shape for key, value in net.state_dict().items() if value.ndim}
    else:
        shapes = {}
    if not shapes or shapes != {key: value.shape for key, value in state.items() if value.ndim}:
        raise InputError(
            f"{source} cannot teach: it is not a plain ResNet-50, -101 or -152 with four stages "
            "and batch norms. Try --teacher hf://timm/resnet50.a1_in1k"
        )
    preprocessing = wanted_input(source, RGB) or RGB
    folded = bool((state["bn1.running_var"].float() - 1).abs().max() < 1e-3)
    style = record_of(checkpoint).get("backbone", {}).get("style")
    if folded or style == "caffe" or preprocessing["std"] == CAFFE["std"]:
        raise InputError(
            f"{source} cannot teach: it is untrained or in the Caffe style, which strides "
            "elsewhere. Try --teacher hf://timm/resnet50.a1_in1k"
        )
    load_backbone(net, source)
    return Teacher(net.eval().requires_grad_(False), preprocessing)
