"""Our presets in ``timm.create_model``. Those that timm has itself stay timm's."""

from dataclasses import replace

from timm.models import (
    PretrainedCfg,
    generate_default_cfgs,
    is_model,
    register_model,
    resolve_pretrained_cfg,
)
from torch import nn

from ..backbones.family import PRESETS, Family, depth_of, for_each_family
from ..backbones.presets import default_weights
from ..tree import Settings

# timm reads this from the module of each model that is registered.
default_cfgs: dict[str, object] = {}


def _pretrained_cfgs(name: str) -> dict[str, Settings | PretrainedCfg]:
    """Return timm's pretrained configs for a preset, with the default first."""
    if not default_weights(PRESETS[name]):
        return {name: PretrainedCfg(first_conv="conv1", classifier="fc", pool_size=(7, 7))}
    resnet = f"resnet{depth_of(PRESETS[name])}"
    # With the repository named, timm does not derive it from our model's name.
    return {
        f"{name}.{tag}": replace(
            resolve_pretrained_cfg(f"{resnet}.{tag}"), hf_hub_id=f"timm/{resnet}.{tag}"
        )
        for tag in ("a1_in1k", "tv_in1k")
    }


def _register(name: str) -> None:
    def entry_point(pretrained: bool = False, **arguments: object) -> nn.Module:
        from ..backbones.timm_model import create

        return create(name, pretrained, **arguments)

    entry_point.__name__ = name
    default_cfgs.update(generate_default_cfgs(_pretrained_cfgs(name)))
    register_model(entry_point)


def _add_presets(family: Family) -> None:
    for name in family.presets:
        if not is_model(name):
            _register(name)


for_each_family(_add_presets)
