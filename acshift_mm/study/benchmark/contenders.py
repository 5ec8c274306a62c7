"""The networks that a benchmark compares: ours, their slower forms, and the libraries' ResNets."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec

from torch import Tensor, nn
from torchvision.models import get_model

from ...backbones.arguments import choice
from ...backbones.family import family_of
from ...backbones.presets import build_backbone, preset, preset_name
from ...backbones.shift import FLAT_DEPTH
from ...errors import InputError
from ...layers.adaptive import AdaptiveConv2d
from ...layers.branches import AdaptiveLayer
from ...layers.shift import Shift, concatenate
from ...ops.reshift import plain

_LIBRARIES = ("torchvision", "timm", "mmdet")
_PEERS = {f"resnet{depth}": depth for depth in (18, 34, 50, 101)}
_VARIANTS = ("unshifted", "plain", "literal", "int8", "pytorch")
_IN_RUNTIMES = (
    *(f"torchvision:{name}" for name in _PEERS),
    *("acnet_r50", "shift4c_r50", "shift4c_r101", "shift4c_r101+unshifted"),
)
_OURS = {
    50: ("resnet50", "acnet_r50", "acnet_r50+literal", "acnet_pixel_r50"),
    101: ("shift4c_r101", "shift4c_r101+unshifted", "shift4c_r101+literal"),
}


class _ThreeBranches(AdaptiveConv2d):
    forward = AdaptiveLayer.forward


class _PaddedShift(Shift):
    def forward(self, x: Tensor) -> Tensor:
        return concatenate(x, *self.channel_moves(x)) if self.offsets else x


_LITERAL: dict[type, type] = {AdaptiveConv2d: _ThreeBranches, Shift: _PaddedShift}


class _Maps(nn.Module):
    """Gives torchvision's and timm's ResNets the outputs of mmdet's."""

    def __init__(self, resnet: nn.Module) -> None:
        super().__init__()
        for name, child in resnet.named_children():
            self.add_module(name, child)
            if name == "layer4":
                break

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = []
        for name, child in self.named_children():
            x = child(x)
            if name.startswith("layer"):
                maps.append(x)
        return tuple(maps)


@dataclass(frozen=True)
class Contender:
    library: str | None
    network: str
    variants: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Contender":
        library, _, name = text.lower().rpartition(":")
        name, *variants = name.split("+")
        chosen = {choice("variant", variant, _VARIANTS) for variant in variants}
        ordered = tuple(variant for variant in _VARIANTS if variant in chosen)
        if {"int8", "pytorch"} <= chosen:
            raise InputError(f"{text}: +int8 is a file for a runtime, and does not run in PyTorch.")
        if library:
            if chosen - {"int8", "pytorch"}:
                raise InputError(f"{text}: a library's ResNet takes only +int8 or +pytorch.")
            if not find_spec(choice("library", library, _LIBRARIES)):
                raise InputError(f"{text} needs {library}, which is not installed.")
            return cls(library, choice(f"{library}'s network", name, _PEERS), ordered)
        family = family_of(preset(name))
        if "unshifted" in chosen and not (family and "neighborhood" in family.arch_args):
            raise InputError(f"{name} has no shifts, so +unshifted does not apply.")
        return cls(None, preset_name(name), ordered)

    def __str__(self) -> str:
        prefix = f"{self.library}:" if self.library else ""
        return "+".join([prefix + self.network, *self.variants])

    @property
    def peer_depth(self) -> int:
        """Return the depth of the ResNet to compare with: 101 for the flattened network."""
        depth = preset(self.network)["depth"]
        return 101 if depth == FLAT_DEPTH else depth

    @property
    def league(self) -> tuple[int, bool, bool]:
        """Return what a peer must share with it: depth, precision and runtime."""
        return self.peer_depth, "int8" in self.variants, "pytorch" in self.variants

    def twin(self, variant: str) -> "Contender":
        return replace(self, variants=tuple(v for v in _VARIANTS if v in (*self.variants, variant)))

    def without(self, variant: str) -> "Contender":
        return replace(self, variants=tuple(v for v in self.variants if v != variant))

    def path(self) -> AbstractContextManager[None]:
        return plain() if {"plain", "literal"} & set(self.variants) else nullcontext()

    def build(self) -> nn.Module:
        """Build the backbone with random weights, and with four maps as its output."""
        if self.library == "torchvision":
            return _Maps(get_model(self.network))
        if self.library == "timm":
            return _Maps(import_module("timm").create_model(self.network, zero_init_last=False))
        if self.library == "mmdet":
            return import_module("mmdet.models").ResNet(self.peer_depth, norm_eval=False)
        unshifted = dict(neighborhood="none") if "unshifted" in self.variants else {}
        backbone = build_backbone(preset(self.network) | unshifted)
        for module in backbone.modules() if "literal" in self.variants else ():
            module.__class__ = _LITERAL.get(type(module), type(module))
        return backbone


def choose(names: Sequence[str], runtime: str = "pytorch") -> list[Contender]:
    """Parse the contenders. The default is both families and the installed libraries' ResNets.
    Those all export to the same file, so a runtime gets only torchvision's, at each depth.
    """
    libraries = [library for library in _LIBRARIES if find_spec(library)]
    in_pytorch: list[str] = []
    for depth, ours in _OURS.items():
        in_pytorch += [*(f"{library}:resnet{depth}" for library in libraries), *ours]
    names = names or (in_pytorch if runtime == "pytorch" else _IN_RUNTIMES)
    contenders = list(dict.fromkeys(map(Contender.parse, names)))
    for contender in contenders if runtime == "pytorch" else ():
        if {"int8", "pytorch"} & set(contender.variants):
            raise InputError(f"{contender} needs --runtime onnxruntime or openvino.")
    return contenders
