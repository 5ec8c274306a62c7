"""Load a ResNet-shaped checkpoint into a backbone, or say why it does not fit."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from torch import Tensor, nn

from ..errors import InputError, some
from .read import read_checkpoint, record_of

State = dict[str, Tensor]

_FIRST_BLOCK = re.compile(r"(.*)layer1\.0\.conv1\.(weight|self_weight|maps)")
_BACKBONE_PART = re.compile(r"(conv1|bn1|gn1|stem|layer\d)\.")
_RESNET_KEY = re.compile(
    r"(layer\d\.\d+\.)?((conv|bn|gn)\d|stem\.\d|downsample\.\d)\.(weight|bias|running_(mean|var))$"
)
# A shift network's arguments that change what weights mean and not their shapes, with defaults.
_MEANING = dict(neighborhood="4c", multi_shift=True)


def is_resnet_key(key: str) -> bool:
    """Whether a plain ResNet has this tensor too. The others may start fresh."""
    return bool(_RESNET_KEY.match(key))


def backbone_state(state: State, prefix: str | None, source: str | Path) -> State:
    """The backbone's tensors without their prefix, and without any neck or head."""
    found = list(dict.fromkeys(match[1] for key in state if (match := _FIRST_BLOCK.fullmatch(key))))
    if not found:
        raise InputError(
            f"{source} holds no ResNet: no key has layer1.0.conv1. Its keys are {some(state)}."
        )
    if prefix:
        prefix = (prefix.rstrip(".") + ".").removeprefix("module.")
        if prefix not in found:
            raise InputError(
                f"No backbone in {source} has the prefix {prefix!r}. It has one under "
                f"{some(map(repr, found))}: set init_cfg.prefix to that, or leave it out."
            )
    elif len(found) > 1:
        raise InputError(
            f"{source} holds {len(found)} backbones, under {some(map(repr, found))}. "
            "Choose one with init_cfg.prefix."
        )
    else:
        prefix = found[0]
    inside = {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}
    return {key: value for key, value in inside.items() if _BACKBONE_PART.match(key)}


def _shortcut_starts(keys: Mapping[str, Any]) -> dict[str, int]:
    """Where each shortcut's convolution stands: libraries differ in whether a pool precedes it."""
    pattern = re.compile(r"(.*downsample\.)2\.weight")
    return {match[1]: 1 for key in keys if (match := pattern.fullmatch(key))}


def _rename(state: State, own: State) -> State:
    """Translate timm's and mmpretrain's names into the backbone's own."""
    timm_stem = "conv1.0.weight" in state
    group_norm = not any("running_" in key for key in (*state, *own))
    theirs, ours = _shortcut_starts(state), _shortcut_starts(own)
    renamed = {}
    for key, value in state.items():
        if timm_stem:
            key = re.sub(r"^bn1\.", "stem.7.", re.sub(r"^conv1\.", "stem.", key))
        if match := re.match(r"stem\.(\d)\.(conv|bn|gn)\.(.*)", key):
            key = f"stem.{3 * int(match[1]) + (match[2] != 'conv')}.{match[3]}"
        # At stride 1 that pool does nothing. Further on, it makes another network.
        if match := re.match(r"(layer1\.0\.downsample\.)(\d)(.*)", key):
            index = int(match[2]) - theirs.get(match[1], 0) + ours.get(match[1], 0)
            key = f"{match[1]}{index}{match[3]}"
        if group_norm and key not in own:
            key = re.sub(r"\bbn(\d)", r"gn\1", key)
        renamed[key] = value
    return renamed


def misfits(state: State, own: State) -> list[str]:
    """The keys that both have, in different shapes."""
    return [key for key in own if key in state and state[key].shape != own[key].shape]


def describe_misfits(keys: list[str], state: State, own: State) -> str:
    return some((f"{k} is {tuple(state[k].shape)}, not {tuple(own[k].shape)}" for k in keys), 2)


def check_meaning(backbone: nn.Module, checkpoint: dict[str, Any], source: str | Path) -> None:
    recorded = record_of(checkpoint).get("backbone", {})
    if str(recorded.get("type")).endswith("ShiftResNet"):
        recorded = _MEANING | recorded
    for name in _MEANING:
        value = getattr(backbone, name, None)
        if value is not None and recorded.get(name, value) != value:
            raise InputError(
                f"{source} was trained with {name}={recorded[name]!r}, and this backbone has "
                f"{name}={value!r}. Use the same value."
            )


def load_backbone(backbone: nn.Module, source: str | Path, prefix: str | None = None) -> None:
    """Load all that a ResNet has, and report the rest. Nothing is loaded if anything misfits."""
    checkpoint = read_checkpoint(source)
    check_meaning(backbone, checkpoint, source)
    own = backbone.state_dict()
    state = _rename(backbone_state(checkpoint["state_dict"], prefix, source), own)
    stages = {key.partition(".")[0] for key in own}
    unused = [key for key in state if key.startswith("layer") and key[:6] not in stages]
    # The Caffe ResNets have a stem bias that Detectron2 and mmdet both leave out.
    unused += [key for key in state if key == "conv1.bias" and key not in own]
    for key in unused:
        del state[key]

    problems = []
    if wrong := misfits(state, own):
        problems.append(describe_misfits(wrong, state, own))
    if missing := [key for key in own if key not in state and is_resnet_key(key)]:
        problems.append(f"it lacks {some(missing, 2)}")
    if extra := [key for key in state if key not in own]:
        problems.append(f"the backbone has no {some(extra, 2)}")
    if problems:
        shifts = hasattr(backbone, "neighborhood")
        raise InputError(
            f"{source} holds another network than this {type(backbone).__name__}: "
            f"{'; '.join(problems)}. Give weights of the same family, depth, stem and norms."
            + (" `acshift-mm distill` makes them from a ResNet." if shifts else "")
        )

    new = [key for key in own if key not in state and not key.endswith("num_batches_tracked")]
    backbone.load_state_dict(state, strict=False)
    kinds = sorted({re.sub(r"^layer\d\.\d+\.|\.(weight|bias)$", "", key) for key in new})
    print_log(
        f"Loaded {len(state)} backbone tensors from {source}. "
        + (f"New: {len(new)} ({some(kinds, 8)})." if new else "None is new.")
        + (f" Not needed: {some(unused, 2)}." if unused else ""),
        logger="current",
    )
