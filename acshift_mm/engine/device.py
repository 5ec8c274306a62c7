"""The device that a command computes on, and the most memory that it has used there."""

import os
import sys
from importlib import import_module

import torch
from mmengine.device import get_device

from ..compat import device_choice
from ..errors import InputError

_gpu_peak = 0


def available_device(name: str | None) -> str:
    """Return the checked ``--device``, or the default. That is never MPS, which lacks too much."""
    name = name or ("cpu" if device_choice.FOUND == "mps" else device_choice.FOUND)
    kind, _, number = name.partition(":")
    if kind == "cuda" and int(number or 0) >= (count := torch.cuda.device_count()):
        found = f"{count}, numbered from 0" if count else "none"
        raise InputError(
            f"--device {name} needs a CUDA GPU, and PyTorch {torch.__version__} finds {found}. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or leave the flag out."
        )
    if kind == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps needs Apple silicon, which PyTorch does not find here.")
    return name


def choose_device(name: str | None, launcher: str = "none", amp: bool = False) -> None:
    global _gpu_peak
    kind, _, number = available_device(name).partition(":")
    if number and launcher != "none":
        raise InputError(
            f"--device {name} would put every rank on one GPU. Choose GPUs with "
            "CUDA_VISIBLE_DEVICES."
        )
    device_choice.set_device(kind)
    if launcher != "none":
        refuse_mps("--launcher")
    if amp:
        refuse_mps("--amp")
    if number:
        torch.cuda.set_device(int(number))
    _gpu_peak = 0


def refuse_mps(what: str) -> None:
    if get_device() == "mps":
        raise InputError(f"{what} does not work on MPS. Use --device cpu.")


def on_cuda() -> bool:
    return get_device() == "cuda"


def current_device() -> str:
    return f"cuda:{torch.cuda.current_device()}" if on_cuda() else get_device()


def device_name() -> str:
    return torch.cuda.get_device_name() if on_cuda() else get_device()


def spare_cores() -> int:
    """Return each rank's cores for data workers: 0 on a CPU, where the network needs them."""
    if get_device() == "cpu":
        return 0
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1, 1)


def peak_memory_mb() -> int | None:
    """Return the peak of a CUDA GPU's tensors, or else of the process (None on Windows).

    A GPU's peak is remembered from call to call, so call this before its counter is reset.
    """
    global _gpu_peak
    if on_cuda():
        _gpu_peak = max(_gpu_peak, torch.cuda.max_memory_allocated())
        return round(_gpu_peak / 2**20)
    if sys.platform == "win32":
        return None
    resource = import_module("resource")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (2**20 if sys.platform == "darwin" else 2**10))
