"""The original detector beside the shrunk one: its scores, and the losses that it adds."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from mmdet.models import BaseDetector
from mmdet.structures import SampleList
from mmengine.hooks import Hook
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only

from ...engine.runner import SafeRunner
from ...messages import say

_TINY = 1e-8


def _tensors(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(nested)[0] if isinstance(leaf, Tensor)]


def _parts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The backbone, the neck, RoI extractors and heads."""
    for name, child in module.named_children():
        if name == "roi_head" or isinstance(child, nn.ModuleList):
            yield from _parts(child, f"{prefix}{name}.")
        elif name.endswith(("backbone", "neck", "_head", "_extractor")) or name.isdecimal():
            yield prefix + name, child


def _error(ours: Tensor, theirs: Tensor) -> Tensor:
    """0 is exact, and 1 no better than a constant."""
    theirs = theirs.float()
    return F.mse_loss(ours.float(), theirs) / (theirs.var() + _TINY)


class Follower:
    """Repeats each call of a student's part in the teacher, on the teacher's own feature maps.

    The RoIs are the student's, so the outputs of both correspond one to one. The neck and each
    head add the mean error of their outputs to the loss.
    """

    def __init__(self, student: BaseDetector, teacher: BaseDetector) -> None:
        self.pairs = [(name, part, teacher.get_submodule(name)) for name, part in _parts(student)]
        # For each tensor that the student has computed, the teacher's.
        self.twins: dict[Tensor, Tensor] = {}
        self.errors: dict[str, list[Tensor]] = {}

    def _follow(
        self, name: str, theirs: nn.Module, _: nn.Module, args: tuple, kwargs: dict, output: object
    ) -> None:
        if any(x.requires_grad and x not in self.twins for x in _tensors((args, kwargs))):
            return  # It reads what no part gave, as the head after a transformer does.
        args, kwargs = tree_map_only(Tensor, lambda x: self.twins.get(x, x), (args, kwargs))
        with torch.no_grad():
            wanted = _tensors(theirs(*args, **kwargs))
        given = _tensors(output)
        # Some heads give other outputs in training than in a test.
        if [x.shape for x in given] == [x.shape for x in wanted]:
            self.twins.update(zip(given, wanted, strict=True))
            if name != "backbone" and "_extractor" not in name:
                pairs = zip(given, wanted, strict=True)
                errors = [_error(x, y) for x, y in pairs if x.requires_grad and x.numel() > 1]
                self.errors.setdefault(name, []).extend(errors)

    def loss(
        self, own_loss: Callable[..., dict[str, Tensor]], images: Tensor, samples: SampleList
    ) -> dict[str, Tensor]:
        handles = [
            ours.register_forward_hook(partial(self._follow, name, theirs), with_kwargs=True)
            for name, ours, theirs in self.pairs
        ]
        try:
            losses = own_loss(images, samples)
        finally:
            for handle in handles:
                handle.remove()
        errors, self.errors, self.twins = self.errors, {}, {}
        means = (torch.stack(part).mean() for part in errors.values() if part)
        return dict(losses, loss_teacher=sum(means, images.new_zeros(())))


class TeacherHook(Hook):
    """The teacher is no submodule, so checkpoints and optimisers hold the student alone."""

    def __init__(self, teacher: BaseDetector) -> None:
        self.teacher = teacher
        self.metrics: dict[str, float] = {}

    @torch.no_grad()
    def before_train(self, runner: SafeRunner) -> None:
        say("Scoring the original detector.")
        for batch in runner.val_dataloader:
            runner.val_evaluator.process(self.teacher.val_step(batch), batch)
        self.metrics = runner.val_evaluator.evaluate(len(runner.val_dataloader.dataset))
        student: BaseDetector = runner.bare_model
        vars(student)["loss"] = partial(Follower(student, self.teacher).loss, student.loss)
