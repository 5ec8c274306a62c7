"""A preset as a timm model: timm's ``ResNet``, with our stages."""

import inspect
from collections.abc import Callable
from functools import partial

import torch
from timm.layers import get_act_layer, get_norm_layer, is_scriptable
from timm.models import ResNet, build_model_with_cfg, resolve_pretrained_cfg
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from ..checkpoint.known_weights import RGB
from ..checkpoint.read import Checkpoint, State, read_checkpoint
from ..errors import InputError
from ..layers.adaptive import AdaptiveConv2d
from ..messages import say
from ..tree import Settings
from .arguments import choice
from .family import depth_of
from .presets import build_backbone, preset
from .skeleton import BASIC_DEPTHS
from .weights import load_backbone

# By timm's output_stride.
_GEOMETRIES: dict[int, Settings] = {
    32: {},
    16: dict(strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2), contract_dilation=True),
    8: dict(strides=(1, 2, 1, 1), dilations=(1, 1, 2, 4), contract_dilation=True),
}


def _refuse_changes(name: str, others: Settings) -> None:
    """Refuse each argument that we cannot apply, unless it has the default of timm's ResNet."""
    defaults = {key: each.default for key, each in inspect.signature(ResNet).parameters.items()}
    for key, given in others.items():
        value = get_act_layer(given) if key == "act_layer" else given
        value = tuple(value) if isinstance(value, list) else None if value == {} else value
        if key not in defaults or value != defaults[key]:
            raise InputError(f"{name} cannot apply {key}={given!r}. Remove that argument.")


def _replace_norms(model: nn.Module, make: Callable[[int], nn.Module]) -> None:
    made: dict[nn.Module | None, nn.Module] = {}
    for name, norm in list(model.named_modules()):
        if isinstance(norm, nn.BatchNorm2d):
            parent, _, child = name.rpartition(".")
            made[norm] = new = make(norm.num_features)
            model.get_submodule(parent).add_module(child, new)
            # A block's last norm may start at zero.
            if not norm.weight.any() and isinstance(scale := getattr(new, "weight", None), Tensor):
                nn.init.zeros_(scale)
    for layer in model.modules():
        if isinstance(layer, AdaptiveConv2d):
            layer.set_input_norm(made.get(layer.input_norm))


class TimmResNet(ResNet):
    """timm's ``ResNet`` with the stages of ``preset_name``. The other arguments are timm's."""

    def __init__(
        self,
        preset_name: str,
        num_classes: int = 1000,
        in_chans: int = 3,
        output_stride: int = 32,
        global_pool: str = "avg",
        drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
        zero_init_last: bool = True,
        norm_layer: str | Callable[[int], nn.Module] | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **others: object,
    ) -> None:
        _refuse_changes(preset_name, others)
        settings = preset(preset_name) | dict(drop_path_rate=drop_path_rate)
        settings |= _GEOMETRIES[choice("output_stride", output_stride, _GEOMETRIES)]
        super().__init__(
            BasicBlock if depth_of(settings) in BASIC_DEPTHS else Bottleneck,  # type: ignore[arg-type]
            layers=(1, 1, 1, 1),
            num_classes=num_classes,
            in_chans=in_chans,
            output_stride=output_stride,
            global_pool=global_pool,
            drop_rate=drop_rate,
        )
        backbone = build_backbone(settings | dict(zero_init_residual=zero_init_last))
        backbone.init_weights()
        for name in backbone.res_layers:
            setattr(self, name, getattr(backbone, name))
        if norm_layer:
            _replace_norms(self, get_norm_layer(norm_layer))
        self.to(device=device, dtype=dtype)


def _complete(name: str, state: State, model: nn.Module) -> State:
    """Check the weights as our loader does, and add ACNet's branches at their start."""
    cfg: Settings = vars(model)["pretrained_cfg"]
    source = cfg.get("file") or cfg.get("hf_hub_id") or cfg.get("url") or "state_dict"
    checkpoint = read_checkpoint(source) if cfg.get("file") else Checkpoint(source, state)
    if (pixels := checkpoint.record.get("preprocessing") or RGB) != RGB:
        raise InputError(f"{source} was trained with {pixels}, and timm's models take {RGB}.")
    backbone = build_backbone(preset(name) | dict(in_channels=cfg["input_size"][0]))
    load_backbone(backbone, checkpoint)
    own = {key: value for key, value in model.state_dict().items() if key.startswith("fc.")}
    given = {key.removeprefix("head."): value for key, value in checkpoint.state_dict.items()}
    fits = all(key in given and given[key].shape == value.shape for key, value in own.items())
    if not fits and len(own["fc.weight"]) == cfg["num_classes"]:
        say(f"Note: {source} has no classifier of {cfg['num_classes']} classes: fc is random.")
    return dict(backbone.state_dict()) | ({key: given[key] for key in own} if fits else own)


def create(name: str, pretrained: bool, **arguments: object) -> nn.Module:
    switches = dict(scriptable=is_scriptable(), pruned=arguments.get("pruned"))
    _refuse_changes(name, {key: on for key, on in switches.items() if on})
    given = (arguments.get(key) for key in ("pretrained_cfg", "pretrained_cfg_overlay"))
    cfg = resolve_pretrained_cfg(name, *given)  # type: ignore[arg-type]
    if pretrained and not (cfg.has_weights or cfg.state_dict):
        raise InputError(
            f"{name} has no published weights. Make some with `acshift-mm distill --backbone "
            f"{name} --data-root IMAGES`, and add pretrained_cfg_overlay=dict(file=BACKBONE_PTH)."
        )
    return build_model_with_cfg(
        partial(TimmResNet, name),
        name,
        pretrained,
        pretrained_filter_fn=partial(_complete, name),
        **arguments,  # type: ignore[arg-type]
    )
