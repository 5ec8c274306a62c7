"""Checks of a backbone's arguments. One that cannot apply is refused by name."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from ..errors import InputError

T = TypeVar("T")

# ResNet arguments that we lack, and the values with which they change nothing. As in mmdet,
# stage_with_dcn means nothing without dcn.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "conv_cfg": (None, {"type": "Conv2d"}, {"type": "Conv"}),
    "dcn": (None,),
    "plugins": (None, []),
    "expansion": (None, 4),
}


def choice(name: str, value: T, allowed: Collection[T]) -> T:
    if value not in allowed:
        raise InputError(f"{name}={value!r} is not one of {', '.join(map(repr, allowed))}.")
    return value


def unsupported(others: Mapping[str, Any]) -> list[str]:
    """Return the names of the arguments that we lack and that would change the network."""
    changed = (name for name, value in others.items() if value not in _NEUTRAL.get(name, ()))
    return [name for name in changed if name != "stage_with_dcn"]


def refuse_others(backbone: str, others: Mapping[str, Any]) -> None:
    for name in unsupported(others):
        raise InputError(f"{backbone} cannot apply {name}={others[name]!r}. Remove that argument.")


def pretrained_entry(init_cfg: Any) -> dict[str, Any] | None:
    """Return the entry of ``init_cfg`` that names a checkpoint, or None."""
    entries = init_cfg if isinstance(init_cfg, list | tuple) else [init_cfg or {}]
    return next((entry for entry in entries if "checkpoint" in entry), None)


def refuse_frozen_random(frozen_stages: int, norm_eval: bool, norm_cfg: Mapping[str, Any]) -> None:
    """Refuse frozen stages or norms in a backbone that is about to train from random weights."""
    frozen = [f"frozen_stages={frozen_stages}"] if frozen_stages >= 0 else []
    if norm_eval and "BN" in str(norm_cfg.get("type")).replace("BatchNorm", "BN"):
        frozen.append("norm_eval=True")
    if frozen:
        raise InputError(
            f"The backbone has {' and '.join(frozen)} but no starting weights. Frozen norms have "
            "no statistics for random weights, so the loss would turn NaN or not fall. Set "
            "norm_eval=False and frozen_stages=-1, or give weights with --backbone-weights."
        )
