"""Start a re-ID model from a trained one, whose stages, head and identities may be others."""

import re
from dataclasses import replace
from inspect import signature

from ...backbones.arguments import pretrained_entry
from ...backbones.weights import load_model
from ...checkpoint.read import State
from ...config.plan import Plan
from ...messages import say
from ...saved.model import SavedModel
from ...tree import Settings
from .model import ReidModel

_STAGE = re.compile(r"backbone\.layer\d\.")
# What the head's inputs and weights mean.
_HEAD = ("head", "pooling", "stripes")


def _stages(state: State) -> set[str]:
    return {match[0] for key in state if (match := _STAGE.match(key))}


def _head_of(model: Settings) -> Settings:
    arguments = signature(ReidModel).parameters
    return {key: model.get(key, arguments[key].default) for key in _HEAD}


def _named(stages: tuple[str, ...]) -> str:
    return ", ".join(sorted(stage.split(".")[1] for stage in stages))


def start_from_model(model: ReidModel, saved: SavedModel, plan: Plan) -> None:
    """Take each part of ``saved`` that means the same in ``model``, and say which."""
    state, trained = saved.checkpoint.state_dict, saved.record.config.get("model")
    own, theirs = _stages(model.state_dict()), _stages(state)
    if not (trained and theirs):
        say(load_model(model, saved.checkpoint, whole=False))
        return
    has_head = saved.record.task == "reid" and own == theirs
    has_head = has_head and _head_of(trained) == _head_of(plan.cfg.model)
    is_taken = dict(backbone=True, head=has_head)
    if model.classifier:
        same_people = saved.classes == plan.classes
        is_taken["classifier"] = has_head and same_people and "classifier.weight" in state
    parts = tuple(f"{part}." for part in is_taken if is_taken[part])
    unused, added = tuple(theirs - own), tuple(own - theirs)
    state = {k: v for k, v in state.items() if k.startswith(parts) and not k.startswith(unused)}
    if added:
        model.init_weights()
        state |= {key: value for key, value in model.state_dict().items() if key.startswith(added)}
    load_model(model, replace(saved.checkpoint, state_dict=state), whole=False)

    start = "the config's" if pretrained_entry(model.backbone.init_cfg) else "random"
    old, new = ([part for part in is_taken if is_taken[part] == side] for side in (True, False))
    say(
        f"Taken from {saved.source}: {', '.join(old)}."
        + (f" Not needed: {_named(unused)}." if unused else "")
        + (f" From {start} starting weights: {_named(added)}." if added else "")
        + (f" New: {', '.join(new)}." if new else "")
    )
