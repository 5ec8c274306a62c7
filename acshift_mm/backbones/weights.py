"""Load a checkpoint into a backbone or a whole model, or say why it does not fit."""

import re

from mmengine.logging import print_log
from torch import nn

from ..checkpoint.match import (
    backbone_prefixes,
    backbone_state,
    describe_misfits,
    is_resnet_key,
    misfits,
    other_backbones,
    translate_keys,
)
from ..checkpoint.read import Checkpoint, State
from ..errors import InputError, format_list
from ..layers.adaptive import AdaptiveConv2d
from ..layers.local_degrees import PositionConv2d, resized
from ..tree import Settings
from ..urls import without_secrets
from .family import PRESETS, block_kind, depth_of, describe, family_of, family_of_module


def backbone_in(model: nn.Module) -> nn.Module:
    return next(part for name, part in model.named_modules() if name.split(".")[-1] == "backbone")


def padding_error(source: str, trained: Settings) -> InputError:
    """Return the error for weights that need TensorFlow's padding, in any other network."""
    name = f"acnet_{trained.get('connection', 'position')}_r{depth_of(trained)}"
    advice = f"Use --backbone {name}" if name in PRESETS else "Use that backbone"
    return InputError(
        f"{source} fits only {describe(trained)}, with TensorFlow's padding. {advice}, in a config "
        "without groups, DCN or plugins."
    )


def _check_weight_args(backbone: nn.Module, checkpoint: Checkpoint) -> None:
    family = family_of_module(backbone)
    if family is None or family is not family_of(checkpoint.backbone):
        if checkpoint.backbone.get("same_padding"):
            raise padding_error(checkpoint.source, checkpoint.backbone)
        return
    trained = family.with_defaults(checkpoint.backbone)
    for name in family.weight_args:
        if trained[name] != (value := getattr(backbone, name)):
            raise InputError(
                f"{checkpoint.source} was trained with {name}={trained[name]!r}, and this backbone "
                f"has {name}={value!r}. Use the same value: --cfg-options "
                f"model.backbone.{name}={trained[name]}"
            )


def _needs_distillation(backbone: nn.Module) -> bool:
    if (family := family_of_module(backbone)) is None:
        return False
    known = {name: getattr(backbone, name) for name in family.arch_args if hasattr(backbone, name)}
    return bool(block_kind(dict(known, type=family.name)))


def _resize_logits(backbone: nn.Module, state: State) -> None:
    """Fit the position form's logits to maps of another size, as after another stride."""
    for name, layer in backbone.named_modules():
        logits = state.get(f"{name}.logits")
        if isinstance(layer, PositionConv2d) and logits is not None and logits.ndim == 3:
            state[f"{name}.logits"] = resized(logits, layer.logits.shape[1:])


def load_backbone(backbone: nn.Module, checkpoint: Checkpoint, prefix: str | None = None) -> None:
    """Load all that a ResNet has, and report the rest. Nothing is loaded if anything misfits."""
    _check_weight_args(backbone, checkpoint)
    own = backbone.state_dict()
    state = translate_keys(backbone_state(checkpoint, prefix), own)
    stages = {key.partition(".")[0] for key in own}
    unused = [key for key in state if key.startswith("layer") and key[:6] not in stages]
    # The Caffe ResNets have a stem bias that Detectron2 and mmdet both leave out.
    unused += [key for key in state if key == "conv1.bias" and key not in own]
    for key in unused:
        del state[key]
    _resize_logits(backbone, state)

    problems = []
    if wrong := misfits(state, own):
        problems.append(describe_misfits(wrong, state, own))
    if missing := [key for key in own if key not in state and is_resnet_key(key)]:
        problems.append(f"it lacks {format_list(missing, 2)}")
    if extra := [key for key in state if key not in own]:
        problems.append(f"the backbone has no {format_list(extra, 2)}")
    if problems:
        hint = " `acshift-mm distill` makes them from a ResNet."
        raise InputError(
            f"{checkpoint.source} holds another network than this {type(backbone).__name__}: "
            f"{'; '.join(problems)}. Give weights of the same family, depth, stem and norms."
            + (hint if _needs_distillation(backbone) else "")
        )

    new = [key for key in own if key not in state and not key.endswith("num_batches_tracked")]
    backbone.load_state_dict(state, strict=False)
    kinds = sorted({re.sub(r"^layer\d\.\d+\.|\.(weight|bias)$", "", key) for key in new})
    others = [] if prefix else [repr(each.rstrip(".")) for each in other_backbones(checkpoint)]
    print_log(
        f"Loaded {len(state)} backbone tensors from {without_secrets(checkpoint.source)}. "
        + (f"New: {len(new)} ({format_list(kinds, 8)})." if new else "None is new.")
        + (f" Not needed: {format_list(unused, 2)}." if unused else "")
        + (f" It also holds {format_list(others)}, for init_cfg.prefix." if others else ""),
        logger="current",
    )


def _branch_keys(model: nn.Module) -> set[str]:
    """Return the keys that adaptive layers add, whose initial values leave outputs unchanged."""
    return {
        f"{name}.{key}"
        for name, layer in model.named_modules()
        if isinstance(layer, AdaptiveConv2d)
        for key in layer.state_dict().keys() - layer.conv.state_dict().keys()
    }


def load_model(model: nn.Module, checkpoint: Checkpoint, whole: bool) -> str:
    """Load a model's checkpoint, and return a report.

    The backbone must fit, though a ResNet's weights fit an ACNet. The other parts must fit where
    ``whole`` is set, and otherwise start fresh, as a head for other classes has to.
    """
    _check_weight_args(backbone := backbone_in(model), checkpoint)
    state, own, source = dict(checkpoint.state_dict), model.state_dict(), checkpoint.source
    if "fc.weight" in state and "head.fc.weight" in own:  # torchvision's and timm's classifiers.
        state = {("head." if k.startswith("fc.") else "backbone.") + k: v for k, v in state.items()}
    prefix = next(f"{name}." for name, module in model.named_modules() if module is backbone)
    may_be_new = _branch_keys(model) | {key for key in own if key.endswith("num_batches_tracked")}

    def counts(key: str) -> bool:
        return whole or key.startswith(prefix)

    wrong = misfits(state, own)
    problems = [describe_misfits(bad, state, own)] if (bad := list(filter(counts, wrong))) else []
    before = {key: value.clone() for key, value in own.items() if key not in state}
    extra = [key for key in state if key not in own and not key.endswith("num_batches_tracked")]
    if not problems:
        model.load_state_dict({k: v for k, v in state.items() if k not in wrong}, strict=False)
        # Some of mmdet's modules rename older checkpoints' keys as they load.
        before = {key: value for key, value in before.items() if value.equal(own[key])}
    if missing := [key for key in before if counts(key) and key not in may_be_new]:
        problems.append(f"it lacks {format_list(missing, 2)}")
    if foreign := [key for key in extra if key.startswith(prefix)]:
        problems.append(f"the model has no {format_list(foreign, 2)}")
    if problems and len(networks := backbone_prefixes(state)) > max(len(backbone_prefixes(own)), 1):
        raise InputError(
            f"{source} holds {len(networks)} networks, under {format_list(map(repr, networks))}. "
            "Start from one with --backbone-weights and init_cfg.prefix, or save it alone."
        )
    if problems:
        raise InputError(
            f"{source} does not fit this model: {'; '.join(problems)}. Use the config and the "
            "classes that it was trained with. For a backbone's weights, use --backbone-weights."
        )
    fresh = [key for key in [*wrong, *before] if not key.endswith("num_batches_tracked")]
    return (
        f"Loaded {len(state) - len(wrong) - len(extra)} tensors from {source}."
        + (f" New: {format_list(fresh, 3)}." if fresh else "")
        + (f" Not needed: {format_list(extra, 3)}." if extra else "")
    )
