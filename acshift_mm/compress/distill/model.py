"""A student beside its teacher: the loss, the remaining error and the final norm statistics."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from torch import Tensor
from torch.optim.swa_utils import update_bn

from .teacher import Teacher

_TINY = 1e-8


def mixed(images: Tensor) -> Tensor:
    """Apply mixup: blend half of the crops with up to half of another."""
    shares = (torch.rand_like(images[:, :1, :1, :1]) - 0.5).clamp(min=0)
    return images.lerp(images.roll(1, 0), shares)


class Distiller(BaseModel):
    """A student in training. Its teacher is no submodule, so checkpoints and optimisers omit it."""

    def __init__(self, student: Any, teacher: Teacher) -> None:
        super().__init__()
        self.backbone, self.teacher = student, teacher

    def init_weights(self) -> None:
        """Do nothing: the student is initialised already."""

    def _pairs(self, images: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield both networks' maps per stage. Stages are detached, as each then learns faster."""
        images = images.contiguous(memory_format=torch.channels_last)
        ours = self.backbone.run_stem(images)
        for name, theirs in zip(self.backbone.res_layers, self.teacher.net(images), strict=True):
            ours = getattr(self.backbone, name)(ours.detach())
            yield ours, theirs

    def forward(self, inputs: Tensor, mode: str = "loss") -> dict[str, Tensor]:
        losses = {}
        for stage, (ours, theirs) in enumerate(self._pairs(mixed(inputs)), 1):
            ours, theirs = ours.float(), theirs.float()
            spread = theirs.square().mean() - theirs.mean((0, 2, 3)).square().mean()
            losses[f"loss_stage{stage}"] = F.mse_loss(ours, theirs) / (spread + _TINY)
        # What a classifier reads.
        ours, theirs = ours.mean((2, 3)), theirs.mean((2, 3))
        return dict(losses, loss_pooled=F.mse_loss(ours, theirs) / (theirs.var() + _TINY))

    @torch.no_grad()
    def errors(self, batches: Iterable[Tensor]) -> list[float]:
        """Return each stage's squared error over the teacher's variance. A constant scores 1."""
        training, moments = self.training, []
        self.eval()
        for images in batches:
            maps = (torch.stack([(a - b).square(), b.square(), b]) for a, b in self._pairs(images))
            moments.append([each.mean((1, 3, 4)) for each in maps])
        self.train(training)
        stages = (torch.stack(stage).mean(0) for stage in zip(*moments, strict=True))
        return [
            float(error.mean() / ((square - mean.square()).mean() + _TINY))
            for error, square, mean in stages
        ]

    def settle_norms(self, batches: Iterable[Tensor]) -> None:
        """Replace the running statistics, which trail the weights, by those of ``batches``."""
        student = self.backbone
        stages = torch.nn.Sequential(*(getattr(student, name) for name in student.res_layers))
        update_bn((student.run_stem(images) for images in batches), stages)
