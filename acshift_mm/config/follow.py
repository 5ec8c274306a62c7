"""Make a config give the outputs of a saved model."""

import re
from copy import deepcopy
from pathlib import Path

from mmengine.config import Config

from ..backbones.adapt import AdaptiveCNN
from ..backbones.family import architecture, describe, family_of, type_name, weights_fit
from ..backbones.resnet import RESNET
from ..backbones.shrunk import base_type, changed_layers, set_changed_layers
from ..errors import InputError, format_list
from ..messages import say
from ..saved.differences import differences
from ..saved.model import SavedModel
from ..saved.pipeline import is_image_step, pipeline_holders, steps_of
from ..saved.vetting import UnlistedError
from ..tree import Settings
from .auto import ANCHORS, inherit, refuse_open_outputs
from .editor import ConfigEditor
from .geometry import follow_geometry, geometry_of
from .loading import apply_options, load_config, path_of, task_name
from .preprocessing import set_preprocessing
from .swap import carries_over, drop_groups, replace_backbone
from .values import check_values

# What a resumed run still takes from its config: none of it changes the network.
_OF_TRAINING = re.compile(r"train_cfg|test_cfg|loss.*|batch_augments|init_cfg")
_OF_SCORING = re.compile(r"train_cfg|init_cfg")


def _keeping(configured: object, saved: object, kept: re.Pattern[str]) -> object:
    """Return ``saved``, with the config's own values under the keys that ``kept`` matches."""
    if isinstance(configured, list) and isinstance(saved, list) and len(configured) == len(saved):
        return [_keeping(*pair, kept) for pair in zip(configured, saved, strict=True)]
    if not (isinstance(configured, dict) and isinstance(saved, dict)):
        return saved
    merged = {key: _keeping(configured.get(key), value, kept) for key, value in saved.items()}
    # Another kind of detector has no use for them.
    alike = "backbone" not in saved or base_type(configured) == base_type(saved)
    return merged | {k: v for k, v in configured.items() if alike and kept.fullmatch(str(k))}


def _safe_parts(editor: ConfigEditor, saved: SavedModel, name: str, stored: Settings) -> Settings:
    """Return the section ``name``. A part that nothing vouches for is the config's own."""
    trusted = editor.cfg.to_dict()
    own = trusted.get(name) or {}
    plain = {key: value for key, value in stored.items() if not isinstance(value, dict | list)}
    parts: Settings = {}
    for part in (plain, *({key: stored[key]} for key in stored if key not in plain)):
        try:
            parts |= saved.vetted({name: part}, trusted)[name]
        except UnlistedError as error:
            editor.note(f"{str(error).partition(' If you')[0]} The config's own is used.")
            parts |= {key: own[key] for key in part if key in own}
    return parts


def _follow_pipeline(editor: ConfigEditor, saved: SavedModel, stored: Settings) -> None:
    """Take the saved image steps. Keep the config's label and packing steps for its evaluator."""
    cfg = editor.cfg
    steps = steps_of(_safe_parts(editor, saved, "test_dataloader", stored))
    if not (holders := pipeline_holders(cfg.get("test_dataloader") or cfg.get("val_dataloader"))):
        cfg.merge_from_dict({"test_dataloader": dict(dataset=dict(pipeline=steps))})
    steps = list(filter(is_image_step, steps))
    for holder in holders:
        own = list(filter(is_image_step, holder.pipeline))
        is_typed = editor.is_typed_under(f"{path_of(cfg, holder)}pipeline")
        if not is_typed and differences(dict(steps=own), dict(steps=steps)):
            others = [step for step in holder.pipeline if not is_image_step(step)]
            editor.set(holder, "pipeline", steps + others, f"as in {saved.source}")


def _refuse_typed_backbone(editor: ConfigEditor, saved: SavedModel, trained: Settings) -> None:
    for typed in differences(architecture(trained), architecture(editor.backbone)):
        if editor.is_typed(editor.backbone, typed.key):
            raise InputError(
                f"{saved.source} needs {describe(trained)}. Leave model.backbone.{typed.key} out "
                "of --cfg-options."
            )


def follow_outputs(editor: ConfigEditor, saved: SavedModel, resuming: bool = False) -> None:
    """Take all that the model's outputs depend on, except for what ``--cfg-options`` gives."""
    if not saved.record.config:
        follow_network(editor, saved)
        refuse_open_outputs(editor.cfg, saved.source)
        return
    inherit(editor.cfg, saved.record.config)
    cfg, before, configured = editor.cfg, editor.cfg.to_dict(), deepcopy(editor.backbone)
    stored, kept = saved.output_settings(), _OF_TRAINING if resuming else _OF_SCORING
    loader = stored.pop("test_dataloader", None)
    if "data_preprocessor" not in stored:
        cfg.pop("data_preprocessor", None)
    for name, part in stored.items():
        part = _safe_parts(editor, saved, name, part)
        part = (before.get(name, {}) if name == "data" else {}) | part
        editor.replace(cfg, name, _keeping(before.get(name), part, kept))
    changes = differences(before, cfg.to_dict())
    if architecture(configured) != architecture(editor.backbone):
        editor.note(f"{saved.source} needs {describe(editor.backbone)}: using that.")
        changes = [change for change in changes if ".backbone." not in change.key]
    # The heads are sized to the classes in any case.
    if changes := [c for c in changes if not re.search("num_classes$|init_cfg", c.key)]:
        listed = format_list((f"{change.key} = {change.now!r}" for change in changes), 8)
        editor.note(f"As in {saved.source}: {listed}")
    with saved.building():
        _refuse_typed_backbone(editor, saved, saved.record.backbone)
    if loader and not resuming:
        _follow_pipeline(editor, saved, loader)


def follow_network(editor: ConfigEditor, saved: SavedModel) -> None:
    """Take what fine-tuning needs: the kind of backbone, its layers, anchors and preprocessing."""
    source, current = saved.source, editor.backbone
    with saved.building():
        recorded = saved.record.backbone
        family, is_adaptive = family_of(recorded), type_name(recorded) == AdaptiveCNN.__name__
    # Only these arguments are taken, so a backbone's others need not be on the safe list.
    chosen = architecture(recorded) if family else {}
    trained = saved.vetted(dict(model=dict(backbone=chosen)))["model"]["backbone"]
    if family:
        # A ResNet's checkpoint also fits a config's ACNet.
        fits = family is RESNET and carries_over(current) and weights_fit(current, trained)
        if not fits and architecture(current) != trained:
            editor.note(f"{source} needs {describe(trained)}: using that.")
            replace_backbone(editor, trained)
            _refuse_typed_backbone(editor, saved, trained)
        if "groups" in editor.backbone and "groups" not in recorded:
            drop_groups(editor, f"{source} has none")
        follow_geometry(editor, source, geometry_of(saved))
    elif is_adaptive:
        connection = str(recorded.get("connection", "dataset"))
        replace_backbone(editor, dict(type=AdaptiveCNN.__name__, connection=connection))
    if (changed := saved.changed_layers()) and changed != changed_layers(editor.cfg.model):
        editor.note(f"{source} is shrunk: using its model.{next(iter(changed))}.")
        set_changed_layers(editor.cfg.model, changed)
    inherit(editor.cfg, saved.record.config, ANCHORS)
    set_preprocessing(editor, saved.record.preprocessing, f"as in {source}")


def config_for(
    saved: SavedModel, named: str | Path | None, *sections: str, options: Settings | None = None
) -> Config:
    """Return the config that runs ``saved``: its own, or the user's made to give its outputs.

    Args:
        saved: The model.
        named: The user's config, which vouches for what is not on the safe list.
        *sections: What is needed of the stored config beside the model and its test pipeline.
        options: As from ``--cfg-options``, the only way to change the outputs.
    """
    cfg = load_config(named) if named else saved.config(*sections)
    saved.restrict(cfg, [key for key in options or () if key.startswith("model")])
    if any(key.startswith(("model", "data.size")) for key in options or ()):
        saved.record.max_distances = []  # They were measured on other embeddings.
    if not named:
        apply_options(cfg, options or {})
        check_values(cfg)
        return cfg
    saved.refuse_other_task(task_name(cfg))
    follow_outputs(editor := ConfigEditor(cfg, options), saved)
    for change in editor.changes:
        say(change)
    return cfg
