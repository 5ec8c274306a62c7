"""One attempt: prune to a budget, fine-tune in a folder of its own, and judge the result."""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mmdet.models import BaseDetector
from mmdet.registry import DATASETS
from mmengine.config import Config

from ...backbones.shrunk import set_changed_layers
from ...compat.seeded_batches import seed_generators
from ...config.plan import Plan, make_plan
from ...deploy.detection.predictor import trained_detector
from ...engine.device import current_device
from ...engine.metrics import Outcome
from ...engine.ranks import on_first_rank
from ...engine.work_dir import WorkDir
from ...errors import InputError
from ...messages import say
from ...saved.model import SavedModel
from ...tasks.detection import task
from ...tasks.detection.datasets import datasets_of
from ...tree import Settings, paths_in
from .budgets import Tried
from .images import as_tested, batches_of
from .judging import Judge, Judged
from .parts import is_in
from .prune import Pruner
from .teacher import TeacherHook

# Training images for the layers' moments, and test-sized images for their costs and their norms.
_WEIGHED, _COSTED = 64, 16


@dataclass
class Attempt(Tried):
    """A shrunk detector, with the run that fine-tuned it."""

    plan: Plan
    outcome: Outcome
    judged: Judged


def _lighten(model: Settings, keep: list[str]) -> None:
    """Let all that is pruned learn, and take one sample for each of a RoI's bins."""
    if "frozen_stages" in model["backbone"] and not any(is_in("backbone", k) for k in keep):
        model["backbone"]["frozen_stages"] = -1
    for path, part in paths_in(model):
        if "sampling_ratio" in part and not any(is_in(path, each) for each in keep):
            part["sampling_ratio"] = 1


def _check_resumed(saved: SavedModel, settings: Settings) -> Settings:
    """Return the ``shrink`` settings of a checkpoint to resume, if they are this run's."""
    if not (before := saved.record.config.get("shrink")):
        raise InputError(f"{saved.source} is not from shrink. Choose another --work-dir.")
    for key, name in dict(original="CHECKPOINT", keep="--keep").items():
        if before[key] != settings[key]:
            raise InputError(
                f"{saved.source} was made with another {name}. Resume with the same, or leave out "
                "--resume."
            )
    return before


@dataclass
class Shrinker:
    """A maker of attempts.

    Args:
        plan: The original's, fitted to the data.
        data: The data's facts.
        teacher: The original.
        judge: Of the original.
        keep: The names of the modules that stay as they are.
        trained_on: Takes the place of the first training file, if images are held out of it.
        resume: Whether an attempt goes on from the checkpoint in its folder.
    """

    plan: Plan
    data: Settings
    teacher: BaseDetector
    judge: Judge
    keep: list[str]
    trained_on: str | None
    resume: bool

    def _use_training_file(self, cfg: Config) -> None:
        if self.trained_on:
            datasets_of(cfg, "train")[0].ann_file = self.trained_on

    @cached_property
    def _pruner(self) -> Pruner:
        self._use_training_file(cfg := deepcopy(self.plan.cfg))
        seed_generators("fit", cfg.get("randomness", {}).get("seed"))
        training = batches_of(DATASETS.build(cfg.train_dataloader.dataset), _WEIGHED)
        say(f"Ranking the channels, on {len(training)} training images.")
        return Pruner(self.teacher, training, as_tested(cfg, _COSTED), self.keep)

    def _start(self, plan: Plan, budget: float) -> None:
        """Give the plan the pruned model, and its weights in the place of the original's."""
        pruner = self._pruner  # On every rank, as some losses wait for them all.
        pruned = on_first_rank(lambda: pruner.prune(budget))
        set_changed_layers(plan.cfg.model, dict(layers=pruned.layers))
        _lighten(plan.cfg.model, plan.cfg.shrink.keep)
        plan.cfg.shrink.update(budget=budget, share=round(pruned.share, 4))
        if pruned.share > budget:
            say(f"Note: the layers cannot be narrower than {pruned.share:.2f} of their time.")
        plan.saved = copy(plan.saved)
        assert plan.saved
        plan.saved.checkpoint = replace(plan.saved.checkpoint, state_dict=pruned.weights)

    def _plan(self, folder: WorkDir, budget: float) -> Plan:
        (cfg := deepcopy(self.plan.cfg)).work_dir = str(folder.path)
        plan = replace(self.plan, cfg=cfg)
        if self.resume and (last := folder.last_checkpoint()):
            resumed = make_plan(replace(plan.job, resume="auto"), cfg, last, None)
            assert resumed.saved
            cfg.shrink = _check_resumed(resumed.saved, cfg.shrink)
            plan = replace(resumed, classes=plan.classes, split=plan.split)
        else:
            self._start(plan, budget)
        self._use_training_file(cfg)
        return replace(plan, hooks=[TeacherHook(self.teacher)])

    def __call__(self, budget: float) -> Attempt:
        assert self.plan.checkpoint
        path = Path(self.plan.cfg.work_dir, f"budget_{budget:g}")
        say(f"\nPruning to {budget:g} of the layers' time, in {path}")
        with WorkDir(path, [self.plan.checkpoint.path]) as folder:
            plan = self._plan(folder, budget)
            outcome = task.run_checked(plan, folder, deepcopy(self.data))
        saved = on_first_rank(lambda: SavedModel.read(str(outcome.checkpoint)))
        judged = self.judge(
            trained_detector(deepcopy(plan.cfg), saved, current_device()), outcome.metrics
        )
        loss = max(self.judge.losses(judged).values())
        held = self.judge.held_out_loss(judged)
        other = "" if held in (None, loss) else f", and by {-(held or 0):+.3f} on held-out images"
        say(f"At worst, its AP changes by {-loss:+.3f} on the validation data{other}.")
        return Attempt(budget, loss, held, plan.cfg.shrink.share > budget, plan, outcome, judged)
