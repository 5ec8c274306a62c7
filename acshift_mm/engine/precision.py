"""Mixed precision: float16 with a gradient scaler on a GPU, and bfloat16 without one on a CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from mmengine.device import get_device
from torch import Tensor
from torch.cuda.amp import GradScaler
from torch.utils._pytree import tree_map_only

from ..checkpoint.write import all_finite
from ..compat.cpu_training import CpuAmpOptimWrapper
from ..config.plan import Plan
from ..errors import InputError
from ..tree import Settings
from .device import refuse_mps

_GPU_WRAPPER, _CPU_WRAPPER = "AmpOptimWrapper", CpuAmpOptimWrapper.__name__


def autocast(amp: bool) -> AbstractContextManager[object]:
    return torch.autocast(get_device()) if amp else nullcontext()


def _needs_scaler() -> bool:
    return torch.autocast(get_device()).fast_dtype == torch.float16


def grad_scaler(amp: bool) -> GradScaler:
    """Return a gradient scaler, which is disabled where none is needed."""
    general = getattr(torch.amp, "GradScaler", None)  # From PyTorch 2.3.
    make = partial(general, get_device()) if general else GradScaler
    return make(enabled=amp and _needs_scaler())


def asks_for_amp(plan: Plan) -> bool:
    """Return whether ``--amp`` or the config, even one for another device, asks for AMP."""
    kind = (plan.cfg.get("optim_wrapper") or {}).get("type")
    return plan.job.amp or getattr(kind, "__name__", kind) in (_GPU_WRAPPER, _CPU_WRAPPER)


def use_amp(optim_wrapper: Settings) -> None:
    """Switch a wrapper's config to AMP. On a GPU it keeps its ``loss_scale`` and ``dtype``."""
    refuse_mps("Mixed precision")
    if _needs_scaler():
        optim_wrapper["type"] = _GPU_WRAPPER
        optim_wrapper.setdefault("loss_scale", "dynamic")
    else:
        optim_wrapper["type"] = _CPU_WRAPPER
        for key in ("loss_scale", "dtype"):
            optim_wrapper.pop(key, None)


def _widen(maps: Tensor) -> Tensor:
    if not all_finite([maps]):
        raise InputError("The feature maps overflow in half precision. Score without --amp.")
    return maps.float() if maps.is_floating_point() else maps


def extract_in_half(extract: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Run a model's backbone and neck in half precision, and return their maps in float32."""
    with autocast(True):
        features = extract(*args, **kwargs)
    return tree_map_only(Tensor, _widen, features)
