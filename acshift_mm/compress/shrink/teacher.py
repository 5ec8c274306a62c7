"""The original detector as the shrunk one's teacher: the losses that it adds."""

from copy import deepcopy
from functools import partial

import torch
import torch.nn.functional as F
from mmdet.models import BaseDetector
from mmengine.hooks import Hook
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.hooks import RemovableHandle

from ...backbones.deploy import fold
from ...engine.runner import SafeRunner
from ...tree import Settings
from .groups import tensors_in
from .parts import parts_of
from .plain import pixels_of

_TINY, _RIDGE = 1e-8, 1e-3


def _but_channels(tensors: list[Tensor]) -> list[tuple[int, ...]]:
    return [(*x.shape[:1], *x.shape[2:]) for x in tensors]


def _widened(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best linear prediction of the teacher's channels from the student's, and them.

    Both are centred rows of pixels. The prediction is solved anew each time, so nothing is stored.
    """
    ours, theirs = (rows - rows.mean(0) for rows in map(pixels_of, (ours, theirs)))
    with torch.no_grad():
        gram = ours.T @ ours
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + _TINY)
        weights = torch.linalg.solve_ex(gram, ours.T @ theirs)[0]
    return ours @ weights, theirs


def _error(ours: Tensor, theirs: Tensor) -> Tensor:
    """Return the squared error over the variance of ``theirs``: 0 is exact, a constant gets 1."""
    ours, theirs = ours.float(), theirs.float()
    if ours.shape != theirs.shape:
        with torch.autocast(ours.device.type, enabled=False):
            ours, theirs = _widened(ours, theirs)
    return F.mse_loss(ours, theirs) / (theirs.var() + _TINY)


class Follower:
    """Hooks that repeat each call of a student's part in the teacher, on the teacher's own maps.

    The RoIs are the student's, so the outputs of both correspond one to one. The neck and each
    head add the mean error of their outputs to the loss.
    """

    def __init__(self, student: BaseDetector, teacher: BaseDetector) -> None:
        self.pairs = [(name, part, teacher.get_submodule(name)) for name, part in parts_of(student)]
        # For each tensor that the student has computed, the teacher's.
        self.twins: dict[Tensor, Tensor] = {}
        self.errors: dict[str, list[Tensor]] = {}
        self.handles: list[RemovableHandle] = []
        student.register_forward_pre_hook(self._before, with_kwargs=True)
        student.register_forward_hook(self._after)

    def _follow(
        self, name: str, theirs: nn.Module, _: nn.Module, args: tuple, kwargs: dict, output: object
    ) -> None:
        if any(x.requires_grad and x not in self.twins for x in tensors_in((args, kwargs))):
            return  # It reads what no part gave, as the head after a transformer does.
        args, kwargs = tree_map_only(Tensor, lambda x: self.twins.get(x, x), (args, kwargs))
        with torch.no_grad():
            wanted = tensors_in(theirs(*args, **kwargs))
        given = tensors_in(output)
        # Some heads give other outputs in training than in a test.
        if _but_channels(given) == _but_channels(wanted):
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
    """A hook that adds the teacher's loss, and keeps the teacher out of the saved model."""

    def __init__(self, teacher: BaseDetector) -> None:
        self.teacher = deepcopy(teacher)
        fold(self.teacher.backbone)

    def before_train(self, runner: SafeRunner) -> None:
        Follower(runner.bare_model, self.teacher)
