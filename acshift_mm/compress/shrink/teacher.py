"""The original detector beside the shrunk one: its scores, and the losses that it adds."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from mmdet.models import BaseDetector
from mmengine.hooks import Hook
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only
from torch.utils.hooks import RemovableHandle

from ...engine.runner import SafeRunner
from ...messages import say
from ...tree import Settings

_TINY = 1e-8


def _tensors(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(nested)[0] if isinstance(leaf, Tensor)]


def _parts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield the backbone, the neck, the RoI extractors and the heads, with their names."""
    for name, child in module.named_children():
        if name == "roi_head" or isinstance(child, nn.ModuleList):
            yield from _parts(child, f"{prefix}{name}.")
        elif name.endswith(("backbone", "neck", "_head", "_extractor")) or name.isdecimal():
            yield prefix + name, child


def _error(ours: Tensor, theirs: Tensor) -> Tensor:
    """Return the squared error over the variance of ``theirs``: 0 is exact, a constant gets 1."""
    theirs = theirs.float()
    return F.mse_loss(ours.float(), theirs) / (theirs.var() + _TINY)


class Follower:
    """Hooks that repeat each call of a student's part in the teacher, on the teacher's own maps.

    The RoIs are the student's, so the outputs of both correspond one to one. The neck and each
    head add the mean error of their outputs to the loss.
    """

    def __init__(self, student: BaseDetector, teacher: BaseDetector) -> None:
        self.pairs = [(name, part, teacher.get_submodule(name)) for name, part in _parts(student)]
        # For each tensor that the student has computed, the teacher's.
        self.twins: dict[Tensor, Tensor] = {}
        self.errors: dict[str, list[Tensor]] = {}
        self.handles: list[RemovableHandle] = []
        student.register_forward_pre_hook(self._before, with_kwargs=True)
        student.register_forward_hook(self._after)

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

    def _before(self, student: nn.Module, args: tuple, kwargs: Settings) -> None:
        self._stop()
        self.errors, self.twins = {}, {}
        for name, ours, theirs in self.pairs if kwargs.get("mode") == "loss" else ():
            follow = partial(self._follow, name, theirs)
            self.handles.append(ours.register_forward_hook(follow, with_kwargs=True))

    def _stop(self) -> None:
        while self.handles:
            self.handles.pop().remove()

    def _after(self, student: nn.Module, args: tuple, losses: object) -> object:
        if not (self.handles and isinstance(losses, dict)):
            return losses
        self._stop()
        errors, self.errors, self.twins = self.errors, {}, {}
        means = (torch.stack(part).mean() for part in errors.values() if part)
        return dict(losses, loss_teacher=sum(means, next(student.parameters()).new_zeros(())))


class TeacherHook(Hook):
    """A hook that scores the teacher and adds its loss, keeping it out of the saved model."""

    def __init__(self, teacher: BaseDetector) -> None:
        self.teacher = teacher
        self.metrics: dict[str, float] = {}

    @torch.no_grad()
    def before_train(self, runner: SafeRunner) -> None:
        say("Scoring the original detector.")
        for batch in runner.val_dataloader:
            runner.val_evaluator.process(self.teacher.val_step(batch), batch)
        self.metrics = runner.val_evaluator.evaluate(len(runner.val_dataloader.dataset))
        Follower(runner.bare_model, self.teacher)
