"""Several processes that train one model."""

import atexit
import gc
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from mmengine.device import get_device
from mmengine.dist import broadcast_object_list, init_dist, is_distributed

from ..compat import cpu_training
from ..errors import InputError
from ..messages import is_first_rank

T = TypeVar("T")
_STARTERS = {
    "pytorch": ("RANK", "torchrun or tools/dist_train.sh"),
    "slurm": ("SLURM_PROCID", "srun or tools/slurm_train.sh"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "mpirun"),
}


def check_launcher(launcher: str) -> None:
    if launcher == "none":
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError(
                "Several ranks were started, and each would train alone in one work directory. "
                "Add --launcher pytorch."
            )
    elif _STARTERS[launcher][0] not in os.environ:
        raise InputError(f"--launcher {launcher} needs to be started by {_STARTERS[launcher][1]}.")


def join_ranks(launcher: str, settings: dict[str, Any]) -> None:
    if launcher == "none" or is_distributed():
        return
    if get_device() == "cpu":
        cpu_training.join_group(launcher)
    elif get_device() == "cuda" and not torch.distributed.is_nccl_available():  # As on Windows.
        init_dist(launcher, **dict(settings, backend="gloo"))
    else:
        init_dist(launcher, **settings)
    if torch.distributed.get_backend() == "gloo":
        atexit.register(_leave_ranks)


def _leave_ranks() -> None:
    """Destroy the process group: a gloo thread that frees a tensor at shutdown aborts Python.

    The threads end with the group's last reference. The finished run's model, in a cycle, has one.
    """
    if is_distributed():
        gc.collect()
        torch.distributed.destroy_process_group()


def on_first_rank(action: Callable[[], T]) -> T:
    """Run ``action`` on the first rank, and give all ranks its result or its refusal."""
    shared: list[Any] = [None]
    if is_first_rank():
        try:
            shared = [action()]
        except (InputError, OSError) as error:
            shared = [error]
    broadcast_object_list(shared)
    if isinstance(shared[0], Exception):
        raise shared[0]
    return shared[0]
