"""The device that a command computes on, and the most memory that it has used there."""

import os
import sys
from importlib import import_module

import torch
from mmengine.device import get_device

from ..compat import device_choice
from ..errors import InputError

_gpu_peak = 0


def choose_device(name: str | None, launcher: str = "none", amp: bool = False) -> None:
    """``name`` is ``--device``. MPS lacks too much to be the default, so a Mac's is its CPU."""
    global _gpu_peak
    default = "cpu" if device_choice.FOUND == "mps" else device_choice.FOUND
    kind, _, number = (name or default).partition(":")
    if kind == "cuda" and int(number or 0) >= (count := torch.cuda.device_count()):
        found = f"{count}, numbered from 0" if count else "none"
        raise InputError(
            f"--device {name} needs a CUDA GPU, and PyTorch {torch.__version__} finds {found}. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or leave the flag out."
        )
    if kind == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps needs Apple silicon, which PyTorch does not find here.")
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


def device_name() -> str:
    return torch.cuda.get_device_name() if on_cuda() else get_device()


def spare_cores() -> int:
    """Per rank, for data workers. On a CPU, workers would take cores from the network."""
    if get_device() == "cpu":
        return 0
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1, 1)


def peak_memory_mb() -> int | None:
    """Of tensors on a CUDA GPU, and else of the whole process, which Windows does not tell.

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
