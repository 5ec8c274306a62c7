"""Several processes that train one model."""

import os
from typing import Any

from mmengine.device import get_device
from mmengine.dist import init_dist, is_distributed

from ..compat import cpu_training
from ..errors import InputError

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
    else:
        init_dist(launcher, **settings)
