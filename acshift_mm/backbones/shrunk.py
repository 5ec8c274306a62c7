"""Detectors whose layers differ from those of mmdet's type: with shifts, or pruned."""

from collections.abc import Mapping

from mmengine.registry import MODELS
from torch import nn

from ..errors import InputError
from ..layers.adaptive import Spatial, convolution_of, is_plain
from ..layers.shift_conv import ShiftConv2d
from ..tree import Settings
from .family import type_name
from .pruned import Sizes, replace_layers, use_sizes


def is_within(name: str, part: str) -> bool:
    """Tell whether the module ``name`` is the module ``part``, or inside it."""
    return f"{name}.".startswith(f"{part}.")


def _has_shift_form(conv: nn.Module) -> bool:
    return (
        isinstance(conv, nn.Conv2d)
        and is_plain(conv)
        and (conv.kernel_size, conv.groups, conv.padding_mode) == ((3, 3), 1, "zeros")
        and conv.padding == conv.dilation == conv.dilation[::-1]
        and conv.stride == conv.stride[::-1]
    )


def replaceable(model: nn.Module) -> dict[str, Spatial]:
    """Return, by name, the dense, size-keeping 3×3 convolutions and ACNet's layers around such."""
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, Spatial)
        and _has_shift_form(convolution_of(layer))
        and not name.endswith("conv_offset")
    }


def shift_form(layer: Spatial, width: int | None, bias: bool = True) -> ShiftConv2d:
    conv = convolution_of(layer)
    shape = (conv.in_channels, conv.out_channels, conv.stride[0], conv.dilation[0])
    return ShiftConv2d(*shape, bias, width)


def use_shifts(model: nn.Module, widths: Mapping[str, int]) -> None:
    """Put untrained shift layers in the parts that ``widths`` names. The longest name wins."""
    layers = replaceable(model)
    new: dict[nn.Module, nn.Module] = {}
    for part in sorted(widths, key=len):
        if not (within := [layer for name, layer in layers.items() if is_within(name, part)]):
            raise InputError(
                f"model.widths names {part}, and the model has no 3×3 convolution there. Use the "
                "backbone and the heads that those widths were made for."
            )
        new |= {layer: shift_form(layer, widths[part]) for layer in within}
    replace_layers(model, new)


def shift_or_conv(*args: object, width: int | None = None, **kwargs: object) -> nn.Module:
    """Build the layer for ``conv_cfg=dict(type="ShiftConv2d")`` from ``nn.Conv2d``'s arguments.

    A ``conv_cfg`` covers all of a part's convolutions. Those without a shift form stay plain.
    """
    conv = nn.Conv2d(*args, **kwargs)  # type: ignore[arg-type]
    return shift_form(conv, width, conv.bias is not None) if _has_shift_form(conv) else conv


def ShiftDetector(base: str, widths: Mapping[str, int], **arguments: object) -> nn.Module:
    """Build an mmdet detector with shifts in the parts that ``widths`` names.

    The result is an instance of ``base``, so that mmdet treats it as its own.

    Args:
        base: The detector's type, such as ``"MaskRCNN"``.
        widths: For a module's name, such as ``"rpn_head"`` or ``"neck.fpn_convs.0"``, the
            ``width`` of each ``ShiftConv2d`` that replaces a 3×3 convolution there.
        **arguments: Those of ``base``.
    """
    detector = MODELS.build(dict(arguments, type=base, _scope_="mmdet"))
    use_shifts(detector, widths)
    return detector


def PrunedDetector(base: str, layers: Sizes, **arguments: object) -> nn.Module:
    """Build an mmdet detector with the layers that ``shrink`` left it, as an instance of ``base``.

    Args:
        base: The detector's type, such as ``"MaskRCNN"``.
        layers: For a layer's name, its numbers of inputs and outputs, where 0 keeps ``base``'s.
            Each of these layers has a bias, and one of ACNet's becomes a convolution. None stands
            for a norm that was folded into the layer before it.
        **arguments: Those of ``base``.
    """
    detector = MODELS.build(dict(arguments, type=base, _scope_="mmdet"))
    use_sizes(detector, layers)
    return detector


# The types that change the layers of a detector `base`, each with its argument that says how.
_CHANGES = {ShiftDetector.__name__: "widths", PrunedDetector.__name__: "layers"}


def changed_layers(model: Settings) -> Settings:
    """Return the ``widths`` or the ``layers`` of a config's ``model`` under that key, or {}."""
    key = _CHANGES.get(type_name(model))
    return {key: dict(model[key])} if key else {}


def base_type(model: Settings) -> str:
    return model["base"] if type_name(model) in _CHANGES else model.get("type", "")


def set_changed_layers(model: Settings, changed: Settings) -> None:
    """Make ``model`` a ``ShiftDetector``, a ``PrunedDetector`` or, with {}, its ``base`` again."""
    for key in changed_layers(model):
        model["type"] = model.pop("base")
        del model[key]
    for kind, key in _CHANGES.items():
        if key in changed:
            model.update(base=model["type"], type=kind, **changed)


def change_backbone(backbone: nn.Module, changed: Settings) -> None:
    """Apply the part of a detector's ``changed_layers`` that is within its backbone."""
    for key, by_name in changed.items():
        within = {name: value for name, value in by_name.items() if is_within(name, "backbone")}
        (use_shifts if key == "widths" else use_sizes)(
            nn.ModuleDict(dict(backbone=backbone)), within
        )
