"""mmengine's loader lists the weights that do not fit in a warning, and goes on without them.

``init_detector`` and the inferencers have no switch for that. Delete this when they load strictly.
"""

from collections.abc import Callable
from functools import wraps

from mmengine.runner import checkpoint
from torch import Tensor, nn


def check_before_loading(check: Callable[[nn.Module, dict[str, Tensor]], None]) -> None:
    original = checkpoint.load_state_dict

    @wraps(original)
    def load(module: nn.Module, state_dict: dict, *args: object, **kwargs: object) -> None:
        inner = "module" if checkpoint.is_model_wrapper(module) else ""
        check(module.get_submodule(inner), state_dict)
        original(module, state_dict, *args, **kwargs)

    checkpoint.load_state_dict = load
