"""Gradient descent on the maps of all stages, in rounds that each end in a checkpoint."""

import math
from collections.abc import Callable, Iterator

import torch
from mmengine.dist import get_dist_info
from mmengine.hooks import Hook
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from ...config.plan import OUR_HOOKS
from ...data.crops import Crops
from ...engine.device import on_cuda, spare_cores
from ...engine.precision import use_amp
from ...engine.runner import SafeRunner
from ...engine.work_dir import WorkDir
from ...saved.model import SavedModel
from ...tree import Settings
from .model import Distiller
from .settings import Distillation

_ROUND, _WARM_UP, _DECAY_FROM, _NORM_RATE = 250, 0.03, 0.3, 5
_MOST_WORKERS = 8  # Each keeps its own copy of a small set of images.


class _FreshCrops(Sampler[tuple[range, int]]):
    """A sampler of the crops' numbers and size for each step of a round.

    No other round or rank has these numbers, so a resumed run draws what it would have.
    """

    def __init__(self, steps: int, settings: Distillation) -> None:
        self.steps, self.settings, self.round = steps, settings, 0

    def set_epoch(self, epoch: int) -> None:
        self.round = epoch

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[tuple[range, int]]:
        (rank, ranks), asked = get_dist_info(), self.settings
        for step in range(self.steps):
            start = ((self.round * ranks + rank) * self.steps + step) * asked.batch_size
            now = self.round * self.steps + step + 1
            yield range(start, start + asked.count_at(now, asked.batch_size)), asked.size_at(now)


class _Batches(Dataset[dict[str, Tensor]]):
    def __init__(self, crops: Crops) -> None:
        self.crops = crops
        self.metainfo: dict[str, str] = {}  # What mmengine asks of a data set.

    def __getitem__(self, key: tuple[range, int]) -> dict[str, Tensor]:
        numbers, size = key
        return dict(inputs=self.crops.resized(size).stacked(numbers))


class _AfterRound(Hook):
    def __init__(self, call: Callable[[int], None]) -> None:
        self.call = call

    def after_train_epoch(self, runner: SafeRunner) -> None:
        self.call(runner.iter)


def _optimizer(model: Distiller, rate: float) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups: list[Settings] = [
        dict(params=[p for p in trained if p.ndim > 1]),
        dict(params=[p for p in trained if p.ndim <= 1], lr=_NORM_RATE * rate),
    ]
    # Before PyTorch 2.4, the fused step needs a GPU.
    return torch.optim.Adam(groups, rate, betas=(0.9, 0.95), fused=torch.__version__ >= "2.4")


def _schedule(steps: int) -> list[Settings]:
    warm = max(round(_WARM_UP * steps), 2)
    decay = max(round(_DECAY_FROM * steps), warm)
    phases = [
        dict(begin=0, end=warm, start_factor=0.1),
        dict(begin=decay, end=max(steps, decay + 2), start_factor=1, end_factor=0.01),
    ]
    return [dict(phase, type="LinearLR", by_epoch=False) for phase in phases]


def runner_for(
    model: Distiller,
    crops: Crops,
    settings: Distillation,
    after_round: Callable[[int], None],
    work_dir: WorkDir,
    last: SavedModel | None,
) -> SafeRunner:
    rounds = math.ceil(settings.steps / _ROUND)
    length = math.ceil(settings.steps / rounds)
    workers = min(spare_cores(), _MOST_WORKERS) if settings.workers is None else settings.workers
    loader = DataLoader(
        _Batches(crops),
        batch_size=None,
        sampler=_FreshCrops(length, settings),
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=on_cuda(),
    )
    optimizer = dict(optimizer=_optimizer(model, settings.lr))
    if settings.amp:
        use_amp(optimizer)
    return SafeRunner(
        model,
        str(settings.folder()),
        train_dataloader=loader,
        train_cfg=dict(by_epoch=True, max_epochs=rounds),
        optim_wrapper=optimizer,
        param_scheduler=_schedule(rounds * length),
        default_hooks=dict(
            checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=1),
            logger=dict(type="LoggerHook", interval=50, interval_exp_name=10**9),
            **{name: dict(type=kind) for name, kind in OUR_HOOKS.items()},
        ),
        custom_hooks=[_AfterRound(after_round)],
        log_processor=dict(window_size=50),
        launcher=settings.launcher,
        env_cfg=dict(cudnn_benchmark=True),
        randomness=dict(seed=settings.seed),
        directory=work_dir,
        saved=last,
    )
