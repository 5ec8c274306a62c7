"""TriNet's training step, in torchreid's engine."""

import sys
import time
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.device import get_device
from mmengine.dist import barrier, broadcast, is_distributed
from mmengine.runner import set_random_seed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.tensorboard import SummaryWriter

from ...checkpoint.read import Checkpoint
from ...compat.torchreid_layouts import reid_module
from ...engine.console import step_line
from ...engine.curves import LossCurve
from ...engine.device import on_cuda
from ...engine.health import BranchShares, diverged
from ...engine.overflow import OverflowWatch
from ...engine.precision import autocast, grad_scaler
from ...engine.resume import announce, fine_tune, load_optimizer
from ...engine.work_dir import WorkDir
from ...errors import InputError
from ...messages import is_first_rank, rank, say
from ...saved.differences import Difference
from ...tree import Settings
from .loaders import TripletDataManager
from .model import ReidModel
from .optimizers import build_optimizers, set_rates
from .settings import Loss, Schedule
from .triplet import CollapseWatch, triplet_loss

Engine: Any = reid_module("engine.engine").Engine
_PRINT_EVERY = 20


class TriNetEngine(Engine):
    """TriNet's trainer. An epoch is the ``schedule.save_every`` steps between two checkpoints."""

    def __init__(
        self,
        manager: TripletDataManager,
        model: ReidModel,
        loss: Loss,
        schedule: Schedule,
        amp: bool,
        work_dir: WorkDir,
    ) -> None:
        super().__init__(manager)
        self.bare_model, self.loss, self.schedule = model, loss, schedule
        self.amp, self.work_dir, self.device = amp, work_dir, get_device()
        self.model: Any = model
        if is_distributed():
            self.model = DistributedDataParallel(model, broadcast_buffers=False)
        self.optimizers = build_optimizers(model, schedule)
        self.register_model("model", self.model, self.optimizers["optimizer"])
        self.scaler, self.overflow = grad_scaler(amp), OverflowWatch(model)
        self.collapse, self.shares = CollapseWatch(loss), BranchShares(model)
        self.step, self.seconds = 0, 0.0
        self.checkpoint: Path | None = None
        self.curve = LossCurve()
        self._losses: list[float] = []
        self._reported = time.perf_counter()

    def two_stepped_transfer_learning(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: torchreid would unfreeze every layer here."""

    def forward_backward(self, data: dict[str, Any]) -> dict[str, float]:
        batch, pinned = self.parse_data_for_train(data), on_cuda()
        images, labels = (part.to(self.device, non_blocking=pinned) for part in batch)
        rate = set_rates(self.optimizers, self.schedule, self.step)
        if self.step % _PRINT_EVERY == 0 or self.step + 1 == self.schedule.steps:
            self.shares.arm()
        self.overflow.before_step(self.scaler)
        with autocast(self.amp):
            scores, features = self.model(images)
        loss, distance = triplet_loss(features, labels, self.loss)
        report = dict(triplet=loss.item(), distance=distance.item())
        if scores is not None:
            parts = scores if isinstance(scores, list) else [scores]
            targets, smoothing = labels.repeat(len(parts)), self.loss.label_smoothing
            entropy = F.cross_entropy(torch.cat(parts), targets, label_smoothing=smoothing)
            loss = loss + self.loss.cross_entropy * entropy
            report["cross_entropy"] = entropy.item()
        if not self.overflow.can_go_on(loss, self.step + 1):
            raise diverged(self.step + 1, rate, self.amp)
        if message := self.collapse.message(report["triplet"], report["distance"]):
            if scores is None:
                raise InputError(message)
            say(f"Warning: {message}")  # The classifier can still pull them apart.
        self.bare_model.zero_grad()
        self.scaler.scale(loss).backward()
        with autocast(self.amp):  # For Muon's matrix products. Weights and momenta stay in float32.
            for optimizer in self.optimizers.values():
                self.scaler.step(optimizer)
        self.scaler.update()
        self.step += 1
        self._report(loss.item(), rate)
        return report | {f"share_{name}": share for name, share in self.shares.mean().items()}

    def _report(self, loss: float, rate: float) -> None:
        """Print the means since the last line, when due. TensorBoard has the loss's terms."""
        self._losses.append(loss)
        self.curve.add(self.step, loss, self.schedule.steps)
        if self.step % _PRINT_EVERY and self.step < self.schedule.steps:
            return
        seconds = (time.perf_counter() - self._reported) / len(self._losses)
        left = str(timedelta(seconds=round(seconds * (self.schedule.steps - self.step))))
        place = f"step {self.step}/{self.schedule.steps}"
        say(step_line(place, fmean(self._losses), rate, seconds, left))
        self._losses, self._reported = [], time.perf_counter()

    def resume(self, checkpoint: Checkpoint, changes: list[Difference]) -> None:
        """Restore the momenta and the step from a checkpoint. Keep the schedule's settings."""
        if ("muon" in self.optimizers) != ("muon" in checkpoint.extras):
            raise InputError(
                f"schedule.muon_lr cannot switch Muon on or off in a run. {fine_tune(checkpoint)}"
            )
        for key, optimizer in self.optimizers.items():
            load_optimizer(optimizer, checkpoint, changes, key)
        if checkpoint.extras["scaler"]:
            self.scaler.load_state_dict(checkpoint.extras["scaler"])
        self.step, self.seconds = checkpoint.meta["iter"], checkpoint.meta["train_seconds"]
        self.checkpoint, self.curve = checkpoint.path, LossCurve(checkpoint.meta.get("losses", ()))
        announce(checkpoint, changes)

    def save(self) -> None:
        self.checkpoint = path = self.work_dir.path / f"iter_{self.step}.pth"
        meta: Settings = dict(iter=self.step, seed=self.datamanager.batches.seed)
        meta.update(train_seconds=self.seconds, losses=self.curve.points)
        extras = {key: optimizer.state_dict() for key, optimizer in self.optimizers.items()}
        extras["scaler"] = self.scaler.state_dict()
        self.work_dir.save_checkpoint(path, self.bare_model.state_dict(), meta, extras, last=True)
        self.work_dir.remove_after_next_save(path)

    def fit(self) -> None:
        """Train to the schedule's end. Of the checkpoints that it saves, the latest stays."""
        batches, every = self.datamanager.batches, self.schedule.save_every
        self.writer = SummaryWriter(self.work_dir.path) if is_first_rank() else None
        self.max_epoch = -(-self.schedule.steps // every)
        while self.step < self.schedule.steps:
            self.epoch, start = self.step // every, time.perf_counter()
            batches.steps = range(self.step, min((self.epoch + 1) * every, self.schedule.steps))
            set_random_seed(hash((batches.seed, self.step, rank())) % 2**32)
            self.train(print_freq=sys.maxsize)
            self.seconds += time.perf_counter() - start
            self.save()
            barrier()
        if self.writer:
            self.writer.close()
        # Each rank keeps norm statistics of its own. Score those that the checkpoint holds.
        for buffer in self.bare_model.buffers():
            broadcast(buffer)
