"""Time the training step of ResNet-32 and of ACNet-32 under mixed precision, loading included.

python benchmarks/cifar_steps.py CIFAR

The two take turns in one process, without data workers, over images that have been read before.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from mmengine.device import get_device
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from mmpretrain.registry import MODELS

from acshift_mm.compat.glibc_memory import keep_freed_memory
from acshift_mm.config.job import Job
from acshift_mm.config.loading import load_config
from acshift_mm.engine.costs import in_rounds, warm
from acshift_mm.engine.precision import use_amp
from acshift_mm.tasks.classification.configured import point_at_data
from acshift_mm.tasks.classification.dataset import read_dataset

CONFIGS = ("resnet32_cifar10_short.py", "acnet_r32_cifar10_short.py")
ROUNDS = 40


def steps_of(name: str, root: Path) -> tuple[Callable[[], object], Callable[[], object], int]:
    """Return a call that loads a batch, one that loads and trains, and the batch's size."""
    point_at_data(cfg := load_config(name), Job(name, data_root=root))
    loading = cfg.train_dataloader
    loading.dataset.update(classes=read_dataset(**loading.dataset).classes)
    loading.dataset.indices = loading.batch_size
    loading.update(num_workers=0, collate_fn=dict(type="default_collate"))
    loader = Runner.build_dataloader(loading, seed=0)
    model = MODELS.build(dict(cfg.model, data_preprocessor=cfg.data_preprocessor))
    model.init_weights()
    model.to(get_device()).backbone.to(memory_format=torch.channels_last)
    use_amp(cfg.optim_wrapper)
    optimizer = build_optim_wrapper(model, cfg.optim_wrapper)

    def load() -> object:
        return next(iter(loader))

    return warm(load), warm(lambda: model.train_step(load(), optimizer)), loading.batch_size


def main() -> None:
    keep_freed_memory()
    init_default_scope("mmpretrain")
    contenders = [steps_of(name, Path(sys.argv[1])) for name in CONFIGS]
    times = in_rounds([step for *steps, _ in contenders for step in steps], ROUNDS)
    for name, (load, step, size) in zip(CONFIGS, contenders, strict=True):
        whole, loading = median(times[step]), median(times[load])
        print(f"{name}: {size / whole:.0f} images a second, {loading / whole:.0%} in loading")
    (load, first, _), (_, second, _) = contenders
    for label, less in ("with", 0.0), ("without", median(times[load])):
        pairs = zip(times[first], times[second], strict=True)
        print(f"Ratio {label} loading: {median((b - less) / (a - less) for a, b in pairs):.2f}")


if __name__ == "__main__":
    main()
