"""Put ``ShiftConv2d`` in the place of a network's 3×3 convolutions."""

from collections.abc import Mapping

from mmengine.registry import MODELS
from torch import nn

from ..errors import InputError
from ..layers.adaptive import Spatial, convolution_of, is_plain
from ..layers.shift_conv import ShiftConv2d
from ..tree import Settings
from .family import type_name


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


def replace_layers(model: nn.Module, new: Mapping[Spatial, ShiftConv2d]) -> None:
    """Replace layers in place. A layer that several heads share is replaced in each."""
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if isinstance(layer, Spatial) and layer in new:
            parent, _, child = name.rpartition(".")
            new[layer].train(layer.training).requires_grad_(layer.weight.requires_grad)
            setattr(model.get_submodule(parent), child, new[layer])


def use_shifts(model: nn.Module, widths: Mapping[str, int]) -> None:
    """Put untrained shift layers in the parts that ``widths`` names. The longest name wins."""
    layers = replaceable(model)
    new: dict[Spatial, ShiftConv2d] = {}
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


def widths_of(model: Settings) -> dict[str, int]:
    """Return the shift widths in a config's ``model``: empty unless it is a ``ShiftDetector``."""
    return dict(model["widths"]) if type_name(model) == ShiftDetector.__name__ else {}


def base_type(model: Settings) -> str:
    return model["base"] if type_name(model) == ShiftDetector.__name__ else model.get("type", "")


def set_widths(model: Settings, widths: Mapping[str, int]) -> None:
    model.update(base=base_type(model), type=ShiftDetector.__name__)
    model["widths"] = dict(widths)


def without_shifts(model: Settings) -> Settings:
    """Undo ``set_widths`` in place, and return ``model``."""
    if widths_of(model):
        model["type"] = model.pop("base")
        del model["widths"]
    return model
