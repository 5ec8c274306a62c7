"""Give a network's layers the sizes that pruning left them."""

from collections.abc import Mapping, Sequence

from torch import nn

from ..errors import InputError
from ..layers.adaptive import AdaptiveConv2d
from ..layers.strided import SAFE_CHANNELS, NarrowConv2d
from ..tree import Settings

Dense = nn.Conv2d | nn.ConvTranspose2d | nn.Linear
# A layer's inputs and outputs, with 0 for a number that stays. None stands for a folded norm.
Sizes = Mapping[str, Sequence[int] | None]
_GEOMETRY = ("kernel_size", "stride", "padding", "dilation", "padding_mode")


def is_depthwise(layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels == layer.out_channels > 1
    )


def resized(layer: Dense | AdaptiveConv2d, inputs: int = 0, outputs: int = 0) -> Dense:
    """Return an untrained layer of this shape with a bias. ACNet's becomes a convolution."""
    device = layer.weight.device
    if isinstance(layer, nn.Linear):
        return nn.Linear(inputs or layer.in_features, outputs or layer.out_features, device=device)
    conv = layer.conv if isinstance(layer, AdaptiveConv2d) else layer
    inputs, outputs = inputs or conv.in_channels, outputs or conv.out_channels
    shape: Settings = {key: getattr(conv, key) for key in _GEOMETRY}
    shape |= dict(groups=inputs if is_depthwise(conv) else conv.groups, device=device)
    if isinstance(conv, nn.ConvTranspose2d):
        shape["output_padding"] = conv.output_padding
        return nn.ConvTranspose2d(inputs, outputs, **shape)
    picks_pixels = max(conv.kernel_size) == 1 < max(conv.stride) and not any(conv.padding)
    kind = NarrowConv2d if picks_pixels and inputs < SAFE_CHANNELS else nn.Conv2d
    return kind(inputs, outputs, **shape)


def replace_layers(model: nn.Module, new: Mapping[nn.Module, nn.Module]) -> None:
    """Replace layers in place. A layer that several heads share is replaced in each."""
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if layer in new:
            parent, _, child = name.rpartition(".")
            learns = all(parameter.requires_grad for parameter in layer.parameters())
            new[layer].train(layer.training).requires_grad_(learns)
            setattr(model.get_submodule(parent), child, new[layer])


def use_sizes(model: nn.Module, layers: Sizes) -> None:
    """Put untrained layers of these sizes in ``model``, and take out the folded norms."""
    modules, new = dict(model.named_modules()), dict[nn.Module, nn.Module]()
    for name, sizes in layers.items():
        layer = modules.get(name)
        if layer is not None and sizes is None:
            new[layer] = nn.Identity()
        elif sizes and isinstance(layer, Dense | AdaptiveConv2d):
            new[layer] = resized(layer, *sizes)
        elif sizes and layer is not None and hasattr(layer, "roi_layers"):
            layer.out_channels = sizes[1]  # type: ignore[assignment]
        else:
            raise InputError(
                f"model.layers names {name}, and the model has no such layer. Use the backbone "
                "and the heads that those sizes were made for."
            )
    replace_layers(model, new)
