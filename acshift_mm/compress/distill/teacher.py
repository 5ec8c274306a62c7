"""The trained ResNet whose maps a student learns to give."""

import re
from dataclasses import dataclass
from typing import Any

from ...backbones.resnet import PlainResNet
from ...backbones.skeleton import BASIC_DEPTHS, DEPTHS
from ...backbones.weights import load_backbone
from ...checkpoint.fetch import DownloadError
from ...checkpoint.known_weights import (
    CAFFE,
    RGB,
    Preprocessing,
    known_weights,
    wants_raw_pixels,
)
from ...checkpoint.match import backbone_state
from ...checkpoint.read import read_checkpoint
from ...errors import InputError
from ...saved.record import Record


@dataclass
class Teacher:
    net: Any
    preprocessing: Preprocessing

    @property
    def base_channels(self) -> int:
        return self.net.layer1[0].conv1.out_channels


def load_teacher(source: str) -> Teacher:
    try:
        checkpoint = read_checkpoint(source)
    except DownloadError as error:
        raise DownloadError(error.failure, "pass --teacher PATH") from None
    state = backbone_state(checkpoint)
    blocks = tuple(
        sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv3\.weight", key)) for key in state)
        for stage in (1, 2, 3, 4)
    )
    depth = next(
        (n for n, counts in DEPTHS.items() if counts == blocks and n not in BASIC_DEPTHS), None
    )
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
    known = known_weights(source)
    stated = known.preprocessing if known else Record.of(checkpoint).preprocessing
    preprocessing, style = stated or RGB, known.style if known else checkpoint.backbone.get("style")
    raw_pixels = wants_raw_pixels(state)
    caffe = style == "caffe" or (preprocessing["std"] == CAFFE["std"] if stated else raw_pixels)
    if raw_pixels is None or caffe:
        raise InputError(
            f"{source} cannot teach: it is untrained or in the Caffe style, which strides "
            "elsewhere. Try --teacher hf://timm/resnet50.a1_in1k"
        )
    load_backbone(net, checkpoint)
    return Teacher(net.eval().requires_grad_(False), preprocessing)
