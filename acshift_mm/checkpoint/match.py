"""Find a ResNet-shaped backbone among a checkpoint's keys, whichever library named them."""

import re

from ..errors import InputError, format_list
from .networks import WRAPPERS, tensors_in
from .read import Checkpoint, State

_FIRST_BLOCK = re.compile(r"(.*)layer1\.0\.conv1\.\w+")
_BACKBONE_PART = re.compile(r"(conv1|bn1|gn1|stem|layer\d)\.")
_RESNET_KEY = re.compile(
    r"(layer\d\.\d+\.)?((conv|bn|gn)\d|stem\.\d|downsample\.\d)\.(weight|bias|running_(mean|var))$"
)


def is_resnet_key(key: str) -> bool:
    """Tell whether a plain ResNet has this tensor too. The others may start fresh."""
    return bool(_RESNET_KEY.match(key))


def backbone_prefixes(state: State) -> list[str]:
    return list(dict.fromkeys(match[1] for key in state if (match := _FIRST_BLOCK.fullmatch(key))))


def other_backbones(checkpoint: Checkpoint) -> list[str]:
    """Return the prefixes of backbones beside the main network, such as its moving average."""
    return backbone_prefixes(tensors_in(checkpoint.extras))


def _words(prefix: str) -> list[str]:
    return [word for word in prefix.split(".") if word and word not in WRAPPERS]


def _named_by(prefix: str, main: list[str], others: list[str], key: str | None) -> list[str]:
    """Return the prefixes that equal ``prefix``, or else start with it. It may omit ``key``."""
    names = [(_words(each), each) for each in main + others]
    names += [(_words(f"{key}.{each}"), each) for each in main if key]
    wanted = _words(prefix)
    exact = [each for words, each in names if words == wanted]
    begun = [each for words, each in names if words[: len(wanted)] == wanted]
    return list(dict.fromkeys(exact or begun))


def backbone_state(checkpoint: Checkpoint, prefix: str | None = None) -> State:
    """Return the backbone's tensors without their prefix, and without any neck or head."""
    state, source = tensors_in(checkpoint.extras) | checkpoint.state_dict, checkpoint.source
    main, others = backbone_prefixes(checkpoint.state_dict), other_backbones(checkpoint)
    if not (main or others):
        raise InputError(
            f"{source} holds no ResNet: no key has layer1.0.conv1. Its keys are "
            f"{format_list(checkpoint.state_dict)}."
        )
    found = _named_by(prefix, main, others, checkpoint.key) if prefix else main or others
    names = [each.rstrip(".") or checkpoint.key or "module" for each in main + others]
    listed = format_list(map(repr, names), 12)
    if prefix and not found:
        raise InputError(
            f"No backbone in {source} has the prefix {prefix.rstrip('.') + '.'!r}. It has "
            f"{listed}: set init_cfg.prefix to one of those."
        )
    if len(found) > 1:
        raise InputError(
            f"{source} holds {len(names)} backbones, under {listed}. Choose one with "
            f"init_cfg.prefix: --cfg-options model.backbone.init_cfg.prefix={names[0]}"
        )
    inside = {key.removeprefix(found[0]): v for key, v in state.items() if key.startswith(found[0])}
    return {key: value for key, value in inside.items() if _BACKBONE_PART.match(key)}


def _shortcut_starts(keys: State) -> dict[str, int]:
    """Map shortcuts that start with a pool, as in some libraries, to their convolution's index."""
    pattern = re.compile(r"(.*downsample\.)2\.weight")
    return {match[1]: 1 for key in keys if (match := pattern.fullmatch(key))}


def translate_keys(state: State, own: State) -> State:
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
    """Return the keys that both state dicts have, in different shapes."""
    return [key for key in own if key in state and state[key].shape != own[key].shape]


def describe_misfits(keys: list[str], state: State, own: State) -> str:
    shapes = (f"{k} is {tuple(state[k].shape)}, not {tuple(own[k].shape)}" for k in keys)
    return format_list(shapes, 2)
