"""Our presets in torchreid's ``build_model``, and our models in its extractor and its tools."""

from functools import partial
from importlib import import_module

from ..backbones.family import Family, for_each_family
from ..compat import torchreid_checkpoints, torchreid_layouts


def _in_adapter(function: str, /, *args: object, **kwargs: object) -> object:
    """Call the re-ID adapter, importing it only now: it may itself be what imports torchreid."""
    return getattr(import_module("..tasks.reid.adapter", __package__), function)(*args, **kwargs)


def _add_presets(family: Family) -> None:
    for name in family.presets:
        torchreid_layouts.add_model(name, partial(_in_adapter, "build", name))


for_each_family(_add_presets)
torchreid_checkpoints.install()
torchreid_layouts.extend_extractor(partial(_in_adapter, "restore"))
for _name in ("open_specified_layers", "compute_model_complexity"):
    torchreid_layouts.extend_tool(_name, partial(_in_adapter, _name))
