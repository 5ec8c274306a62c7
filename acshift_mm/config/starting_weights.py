"""A backbone's starting weights, and the settings that have to follow them."""

from mmengine.config import Config

from ..backbones.arguments import pretrained_entry, refuse_frozen_random
from ..backbones.family import family_of, type_name
from ..checkpoint.fetch import DownloadError, fetch
from ..checkpoint.known_weights import CAFFE, RGB, Preprocessing, known_weights, wants_raw_pixels
from ..checkpoint.match import backbone_state
from ..checkpoint.read import Checkpoint
from ..checkpoint.tensorpack import is_tensorpack
from ..errors import InputError
from ..saved.model import SavedModel
from ..tree import Settings
from .editor import ConfigEditor
from .geometry import follow_geometry, geometry_of
from .library import library_defaults
from .loading import backbone_owner, path_of
from .preprocessing import preprocessing_of, preprocessing_options, set_preprocessing


def is_resnet(backbone: Settings) -> bool:
    """Tell whether our loader and our checks know this backbone's keys and arguments."""
    return bool(family_of(backbone)) or type_name(backbone) in ("ResNetV1d", "ResNeXt")


def weights_of(backbone: Settings) -> str | None:
    entry = pretrained_entry(backbone.get("init_cfg"))
    return entry["checkpoint"] if entry else backbone.get("pretrained")


def whole_model_weights(cfg: Config) -> str | None:
    """Return the setting with which the config starts the whole model from a file, if any."""
    owners = (cfg.model, backbone_owner(cfg))
    named = (owner for owner in owners if pretrained_entry(owner.get("init_cfg")))
    return next((f"{path_of(cfg, owner)}init_cfg" for owner in named), None)


def _read(editor: ConfigEditor, source: str) -> SavedModel:
    try:
        return editor.read(source)
    except DownloadError as error:
        advice = "pass --backbone-weights PATH. To start without it, pass --backbone-weights none"
        raise DownloadError(error.failure, advice) from None


def _trained_pixels(editor: ConfigEditor, source: str) -> Preprocessing | None:
    known = known_weights(source)
    return known.preprocessing if known else _read(editor, source).record.preprocessing


def _is_raw(preprocessing: Preprocessing) -> bool:
    return max(preprocessing.get("std") or [1]) < 2


def _refuse_other_pixels(editor: ConfigEditor, source: str) -> None:
    """Stop where the weights were trained on another scale or order of pixels than the config's."""
    own = preprocessing_of(editor.cfg, default=CAFFE)
    if editor.cfg.get("keep_preprocessing") or any("preprocessor" in key for key in editor.options):
        return
    if wanted := _trained_pixels(editor, source):
        reason = f"{source} was trained with {wanted}"
        fits = _is_raw(wanted) == _is_raw(own) and wanted.get("bgr_to_rgb") == own["bgr_to_rgb"]
    else:
        prefix = (pretrained_entry(editor.backbone.get("init_cfg")) or {}).get("prefix")
        raw = wants_raw_pixels(backbone_state(_read(editor, source).checkpoint, prefix))
        wanted, fits = CAFFE if raw else RGB, raw in (None, _is_raw(own))
        reason = (
            f"By its first norm, {source} was trained on pixels that are {'not ' if raw else ''}"
            "divided by their std"
        )
    if not fits:
        raise InputError(
            f"{reason}, unlike the config's. To follow the weights, add --cfg-options "
            f"{preprocessing_options(editor.cfg, wanted)}. If the config's are meant, set "
            "keep_preprocessing=True there or in the config."
        )


def read_weights(editor: ConfigEditor, source: str) -> Checkpoint:
    """Return the backbone's starting weights, if they suit the config's preprocessing."""
    _refuse_other_pixels(editor, source)
    return _read(editor, source).checkpoint


def _linear_head(cfg: Config) -> Settings:
    head = cfg.model.get("head")
    return head if isinstance(head, dict) and type_name(head) == "LinearClsHead" else {}


def _start_head(editor: ConfigEditor, saved: SavedModel) -> None:
    """Start a classifier's head from the ACNet authors' file too, if it has as many classes."""
    if not (is_tensorpack(saved.checkpoint.path) and (head := _linear_head(editor.cfg))):
        return
    shape = (head.get("num_classes"), head.get("in_channels"))
    if saved.checkpoint.state_dict["head.fc.weight"].shape == shape:
        start = dict(type="Pretrained", checkpoint=saved.source, prefix="head.")
        editor.set(head, "init_cfg", start)


def drop_authors_head(cfg: Config) -> None:
    """Undo ``_start_head``, for other weights or other classes."""
    if is_tensorpack(weights_of(head := _linear_head(cfg)) or ""):
        head.pop("init_cfg", None)


def set_weights(editor: ConfigEditor, source: str | None) -> None:
    """Start the backbone from ``source`` with its preprocessing, or unfrozen from nothing."""
    backbone = editor.backbone
    backbone.pop("pretrained", None)
    if setting := whole_model_weights(editor.cfg):
        raise InputError(
            f"{setting} would overwrite the backbone's starting weights. Leave those out, or add "
            f"--cfg-options {setting}=None"
        )
    drop_authors_head(editor.cfg)
    if source is None or source.lower() == "none":
        editor.set(backbone, "init_cfg", None)
        unfrozen: Settings = dict(frozen_stages=-1, norm_eval=False)
        if not (backbone.get("norm_cfg") or {}).get("requires_grad", True):
            unfrozen["norm_cfg"] = {**backbone["norm_cfg"], "requires_grad": True}
        for key, value in unfrozen.items():
            editor.set(backbone, key, value, "random weights cannot be frozen")
        return
    editor.set(backbone, "init_cfg", dict(type="Pretrained", checkpoint=source))
    if not is_resnet(backbone) and not preprocessing_of(editor.cfg):
        return
    if not (pixels := _trained_pixels(editor, source)):
        if is_resnet(backbone):
            _refuse_other_pixels(editor, source)
        return
    if not editor.cfg.get("keep_preprocessing"):
        set_preprocessing(editor, pixels)
    if known := known_weights(source):
        follow_geometry(editor, source, dict(style=known.style))
        return
    saved = _read(editor, source)
    follow_geometry(editor, source, geometry_of(saved))
    _start_head(editor, saved)


def check_start(editor: ConfigEditor) -> None:
    """Refuse missing weights, and frozen norms over random ones, before any data is read."""
    cfg, backbone = editor.cfg, editor.backbone
    if not is_resnet(backbone) or cfg.model.get("init_cfg"):
        return
    if source := weights_of(backbone):
        if "://" not in str(source):
            fetch(source)
        return
    settings = library_defaults(cfg, backbone) | dict(backbone)
    norm = settings.get("norm_cfg") or dict(type="BN")
    refuse_frozen_random(settings.get("frozen_stages", -1), settings.get("norm_eval", False), norm)
