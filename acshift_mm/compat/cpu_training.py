"""mmengine's mixed precision and launchers assume a GPU. Delete this when they serve the CPU."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from mmengine.registry import MODEL_WRAPPERS, OPTIM_WRAPPERS


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions. Without them, float32 is faster."""
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


@OPTIM_WRAPPERS.register_module()
class CpuAmpOptimWrapper(OptimWrapper):
    """An optimiser wrapper with bfloat16 autocast on the CPU, which needs no loss scaling."""

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


def join_group(launcher: str) -> None:
    """Join the other ranks over gloo. mmengine then finds the group and leaves it alone."""
    if launcher != "pytorch":
        slurm = ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID")
        mpi = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK")
        theirs = slurm if launcher == "slurm" else mpi
        for name, source in zip(("RANK", "WORLD_SIZE", "LOCAL_RANK"), theirs, strict=True):
            os.environ[name] = os.environ[source]
        os.environ.setdefault("MASTER_PORT", "29500")
        if launcher == "slurm" and "MASTER_ADDR" not in os.environ:
            command = ["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]]
            os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    torch.distributed.init_process_group("gloo")


def wrap(model: torch.nn.Module, wrapper: dict[str, Any] | None, find_unused: bool) -> Any:
    """Wrap a model for DDP on CPUs. SyncBN needs a GPU, so each rank keeps its own statistics."""
    defaults = dict(broadcast_buffers=False, find_unused_parameters=find_unused)
    settings = {"type": "MMDistributedDataParallel", **(wrapper or defaults)}
    return MODEL_WRAPPERS.build(settings, default_args=dict(module=revert_sync_batchnorm(model)))
