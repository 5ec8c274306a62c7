"""A backbone's starting weights, and the settings that have to follow them."""

from mmengine.config import Config

from ..backbones.arguments import pretrained_entry, refuse_frozen_random
from ..backbones.family import family_of, type_name
from ..checkpoint.fetch import fetch
from ..checkpoint.known_weights import (
    CAFFE,
    RGB,
    KnownWeights,
    known_weights,
    seems_trained_on_raw_pixels,
)
from ..checkpoint.match import backbone_state
from ..checkpoint.read import Settings
from .editor import ConfigEditor
from .library import library_defaults
from .loading import backbone_owner
from .preprocessing import preprocessing_of, preprocessing_options, set_preprocessing


def is_resnet(backbone: Settings) -> bool:
    """Whether our loader and our checks know this backbone's keys and arguments."""
    return bool(family_of(backbone)) or type_name(backbone) in ("ResNetV1d", "ResNeXt")


def weights_of(backbone: Settings) -> str | None:
    entry = pretrained_entry(backbone.get("init_cfg"))
    return entry["checkpoint"] if entry else backbone.get("pretrained")


def _facts_about(editor: ConfigEditor, source: str) -> KnownWeights | None:
    if known := known_weights(source):
        return known
    record = editor.read(source).record
    if not record.get("preprocessing"):
        return None
    return KnownWeights(record["preprocessing"], record["backbone"].get("style", "pytorch"))


def _warn_of_other_pixels(editor: ConfigEditor, source: str) -> None:
    prefix = (pretrained_entry(editor.backbone["init_cfg"]) or {}).get("prefix")
    raw = seems_trained_on_raw_pixels(backbone_state(editor.read(source), prefix))
    if raw == (max(preprocessing_of(editor.cfg).get("std") or [1]) < 2):
        return
    if raw is None:
        editor.note(
            f"Note: {source} does not say which mean, std and channel order it was trained with. "
            "The config's are kept. Caffe's are --cfg-options "
            + preprocessing_options(editor.cfg, CAFFE)
        )
        return
    editor.note(
        f"Warning: by its first norm, {source} was trained on pixels that are "
        f"{'not ' if raw else ''}divided by their std, unlike the config's. If that is so, add "
        f"--cfg-options {preprocessing_options(editor.cfg, CAFFE if raw else RGB)}"
    )


def set_weights(editor: ConfigEditor, source: str | None) -> None:
    """Start the backbone from ``source`` with its preprocessing, or unfrozen from nothing."""
    backbone = editor.backbone
    backbone.pop("pretrained", None)
    if source is None or source.lower() == "none":
        editor.set(backbone, "init_cfg", None)
        unfrozen: Settings = dict(frozen_stages=-1, norm_eval=False)
        if not (backbone.get("norm_cfg") or {}).get("requires_grad", True):
            unfrozen["norm_cfg"] = {**backbone["norm_cfg"], "requires_grad": True}
        for key, value in unfrozen.items():
            editor.set(backbone, key, value, "random weights cannot be frozen")
        return
    editor.set(backbone, "init_cfg", dict(type="Pretrained", checkpoint=source))
    if not preprocessing_of(editor.cfg):
        return
    if (facts := _facts_about(editor, source)) is None:
        _warn_of_other_pixels(editor, source)
        return
    set_preprocessing(editor, facts.preprocessing)
    if backbone.get("style", "pytorch") != facts.style:
        editor.note(
            f"Note: these weights have style={facts.style!r}, and the config's style is kept. "
            f"To change it, add --cfg-options model.backbone.style={facts.style}"
        )


def check_start(cfg: Config) -> None:
    """Refuse missing weights, and frozen norms over random ones, before any data is read."""
    backbone = backbone_owner(cfg).backbone
    if not is_resnet(backbone) or cfg.model.get("init_cfg"):
        return
    if source := weights_of(backbone):
        if "://" not in str(source):
            fetch(source)
        return
    settings = library_defaults(cfg, backbone) | dict(backbone)
    refuse_frozen_random(
        settings.get("frozen_stages", -1),
        settings.get("norm_eval", False),
        settings.get("norm_cfg") or dict(type="BN"),
    )
