"""Pictures of what an ACNet has learned, and of how far each kind of network sees."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from mmengine.device import get_device
from PIL import Image
from torch import Tensor, nn

from ..backbones.family import is_ours
from ..backbones.shift import ShiftResNet
from ..backbones.skeleton import ResNetSkeleton
from ..checkpoint.known_weights import RGB
from ..data.image_check import check_images
from ..data.images import read_image
from ..engine.device import choose_device
from ..errors import InputError
from ..layers.branches import AdaptiveLayer
from ..messages import say
from ..output import Output
from ..saved.model import SavedModel
from ..saved.record import IMAGE_TASKS

_SYMBOLS = {"self": "α, self", "local": "β, local", "global": "γ, global"}
_PANELS = 12


def _input_size(image: Image.Image, saved: SavedModel, size: int | None) -> list[int]:
    if saved.record.task == "reid" and not size:
        return list(saved.config().data.size)[::-1]
    scale = (size or (32 if saved.record.backbone.get("cifar_stem") else 384)) / min(image.size)
    return [round(side * scale) for side in image.size]


def _prepare(image: Image.Image, saved: SavedModel, size: int | None) -> Tensor:
    pixels = torch.tensor(np.array(image.resize(_input_size(image, saved, size))))
    wanted = RGB | saved.record.preprocessing
    pixels = pixels if wanted["bgr_to_rgb"] else pixels.flip(2)
    return ((pixels - torch.tensor(wanted["mean"])) / torch.tensor(wanted["std"])).permute(2, 0, 1)


@torch.no_grad()
def measure(backbone: nn.Module, x: Tensor) -> dict[str, dict[str, Tensor]]:
    """Run a ``(C, H, W)`` image, and return for each adaptive layer each branch's mean degree and
    share, and at each pixel γ and the global branch's share.
    """
    found: dict[str, dict[str, Tensor]] = {}

    def watch(name: str, layer: AdaptiveLayer) -> torch.utils.hooks.RemovableHandle:
        def hook(module: nn.Module, inputs: tuple[Tensor], y: Tensor) -> None:
            weights, nothing = layer.degrees(outputs := layer.outputs(*inputs)), y.new_zeros(())
            sizes = {b: (weights[b] * outputs[b]).expand_as(y)[0].norm(dim=0) for b in outputs}
            far = sizes.get("global", nothing) / sum(sizes.values(), nothing).clamp(min=1e-30)
            gamma = weights.get("global", nothing).expand_as(y)[0].mean(0)
            shares, degrees = layer.measure(*inputs)
            values = dict(share=shares, degree=degrees, gamma=gamma, global_share=far)
            found[name] = {key: value.cpu() for key, value in values.items()}

        return layer.register_forward_hook(hook)

    handles = [watch(n, m) for n, m in backbone.named_modules() if isinstance(m, AdaptiveLayer)]
    backbone(x[None])
    for handle in handles:
        handle.remove()
    return found


def maps_to_paint(layers: dict[str, dict[str, Tensor]]) -> tuple[str, dict[str, Tensor]]:
    """Return a title, and a map for each layer whose global branch is not zero."""
    used = {name: layer for name, layer in layers.items() if layer["global_share"].any()}
    if not used:
        return "No layer's global branch adds anything: it is absent, frozen or untrained", {}
    if any(layer["gamma"].max() - layer["gamma"].min() > 1e-6 for layer in used.values()):
        title = "γ, the degree of global inference, per pixel"
        return title, {name: layer["gamma"] for name, layer in used.items()}
    title = "The global branch's share of the output, per pixel (γ is one number per layer)"
    return title, {
        f"{name}\nγ = {layer['gamma'].mean():.2f}": layer["global_share"]
        for name, layer in used.items()
    }


def _map_figure(layers: dict[str, dict[str, Tensor]], image: Image.Image) -> Figure:
    title, maps = maps_to_paint(layers)
    places = np.linspace(0, len(maps) - 1, min(len(maps), _PANELS)).round().astype(int)
    columns = 6 if image.height > 1.5 * image.width else 4
    rows, height = (
        -(-len(places) // columns),
        0.4 + min(9.6 / columns * image.height / image.width, 5),
    )
    figure = Figure((12, 0.6 + rows * height), layout="constrained")
    figure.suptitle(title)
    grey, extent = image.convert("L"), (0, image.width, image.height, 0)
    for number, place in enumerate(places, 1):
        (name, values), panel = list(maps.items())[place], figure.add_subplot(rows, columns, number)
        panel.axis("off")
        panel.imshow(grey, cmap="gray", extent=extent)
        paint = panel.imshow(values, "inferno", alpha=0.7, extent=extent, interpolation="bilinear")
        figure.colorbar(paint, shrink=0.8).ax.tick_params(labelsize=7)
        panel.set_title(name, fontsize=9)
    return figure


def _depth_figure(layers: dict[str, dict[str, Tensor]]) -> Figure:
    figure = Figure((10, 3.5), layout="constrained")
    titles = {"degree": "Mean importance degree", "share": "Share of the output"}
    for panel, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        values = torch.stack([layer[key] for layer in layers.values()])
        panel.plot(range(1, len(layers) + 1), values, "o-", label=list(_SYMBOLS.values()))
        panel.set(title=title, xlabel="adaptive layer")
        panel.xaxis.get_major_locator().set_params(integer=True)
    panel.legend()
    return figure


def receptive_field(network: nn.Module, side: int = 23) -> Tensor:
    """Return how strongly each input position of the first stage moves its output's centre."""
    x = torch.randn(16, 64, side, side, requires_grad=True)
    y = network.eval().get_submodule("layer1")(x)
    return torch.autograd.grad(y[:, :, side // 2, side // 2].sum(), x)[0].abs().mean((0, 1))


def _field_figure() -> Figure:
    torch.manual_seed(0)
    networks = {
        "multi-4C": ShiftResNet(50, "4c", num_stages=1),
        "multi-8C": ShiftResNet(50, "8c", num_stages=1),
        "3×3": ResNetSkeleton(50, num_stages=1),
    }
    figure = Figure((9, 3.2), layout="constrained")
    figure.suptitle("Receptive field of three blocks, measured by gradients at random weights")
    for panel, (name, network) in zip(figure.subplots(1, 3), networks.items(), strict=True):
        field = receptive_field(network)
        painted = panel.imshow(field / field.max(), norm="log", vmin=1e-5, vmax=1)
        panel.set(title=f"{name}: {int((field > 0).sum())} positions", xticks=[], yticks=[])
    figure.colorbar(painted, label="relative gradient")
    return figure


def visualize(
    source: str, image_path: Path, out_dir: Path, size: int | None, device: str | None = None
) -> None:
    choose_device(device)
    check_images([image_path], decode=False)
    image, saved = read_image(image_path), SavedModel.read(source)
    if not (saved.record.distillation or saved.record.task in IMAGE_TASKS):
        raise InputError(f"{source} is not an image model that acshift-mm has trained.")
    names = [f"{name}.png" for name in ("receptive_fields", "gamma", "degrees")]
    with Output(out_dir, names, [image_path]) as output:
        figures, layers = [_field_figure()], {}
        if is_ours(saved.record.backbone):
            backbone = saved.trained_backbone(saved.backbone()).to(get_device())
            layers = measure(backbone, _prepare(image, saved, size).to(get_device()))
        if layers:
            figures += [_map_figure(layers, image), _depth_figure(layers)]
        else:
            say(f"{source} holds no ACNet, so it has no degrees to draw.")
        for name, figure in zip(names, figures, strict=False):
            output.write_figure(name, figure)
            say(f"Wrote {out_dir / name}")
