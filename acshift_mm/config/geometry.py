"""Where a backbone strides and how it pads. Both change what its weights compute."""

from ..backbones.acnet import ACNetResNet
from ..backbones.adapt import Form
from ..backbones.family import depth_of, type_name
from ..backbones.weights import padding_error
from ..saved.model import SavedModel
from ..tree import Settings
from .editor import ConfigEditor

_DEFAULTS: Settings = dict(style="pytorch", same_padding=False)


def geometry_of(saved: SavedModel) -> Settings:
    """Return the arguments of a saved backbone that ``follow_geometry`` reads."""
    recorded, names = saved.record.backbone, (*_DEFAULTS, "depth", "connection", "image_size")
    chosen = {name: recorded[name] for name in names if name in recorded}
    return saved.vetted(dict(model=dict(backbone=chosen)))["model"]["backbone"]


def follow_geometry(editor: ConfigEditor, source: str, trained: Settings) -> None:
    """Make the config's backbone stride and pad as ``trained``, the backbone in ``source``."""
    backbone, defaults = editor.backbone, dict(_DEFAULTS)
    network = (type_name(backbone), backbone.get("connection"), depth_of(backbone))
    alike = network == (ACNetResNet.__name__, trained.get("connection"), depth_of(trained))
    if trained.get("same_padding") and not alike:
        raise padding_error(source, dict(trained, type=ACNetResNet.__name__))
    if alike and trained.get("connection") == "position":
        defaults["image_size"] = Form.image_size
    for name, default in defaults.items():
        if backbone.get(name, default) != (value := trained.get(name, default)):
            editor.set(backbone, name, value, "as the weights were trained")
