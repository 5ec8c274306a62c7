"""Find the trained weights that a loader which is not strict would silently leave out."""

import re

from torch import nn

from ..errors import InputError, format_list
from .match import misfits
from .read import META_KEY, State

_ADDED = re.compile(r"(.+)\.(self_weight|inner_weight|global_in\.weight|gate_\w+\.weight)")
_MIDDLE = re.compile(r".*layer\d\.\d+\.conv2\.weight")


def refuse_dropped_weights(model: nn.Module, state: State) -> None:
    """Refuse to load ACNet's or a shift network's weights into other layers of the same name."""
    own, modules = model.state_dict(), dict(model.named_modules())
    added = (match for key in state if key not in own and (match := _ADDED.fullmatch(key)))
    lost = [match[0] for match in added if match[1] in modules]
    for key in filter(_MIDDLE.fullmatch, misfits(state, own)):
        lost += [key] * (state[key].shape[2:] == (1, 1) != own[key].shape[2:])
    for name, entry in getattr(state, "_metadata", {}).items():
        trained = entry.get(META_KEY, {}).items()
        module = modules.get(name)
        lost += [f"{k}={v!r}" for k, v in trained if k != "type" and getattr(module, k, v) != v]
    if lost:
        raise InputError(
            f"The checkpoint has {format_list(lost, 2)}, for which this model has no place. "
            "Give the config that `train` saved in the work directory, or use acshift_mm.load."
        )
