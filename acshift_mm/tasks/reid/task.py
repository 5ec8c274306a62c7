"""Train and test a re-ID config."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import sync_random_seed
from mmengine.runner import set_random_seed
from torch import nn

from ...backbones.weights import backbone_in, load_model
from ...config.job import RECIPE_FLAGS, Job
from ...config.loading import section
from ...config.plan import Plan
from ...data.overlap import among, digest
from ...engine import resume
from ...engine.console import shorten_console
from ...engine.curves import training_curves
from ...engine.device import current_device
from ...engine.metrics import Outcome
from ...engine.pairing import paired_building
from ...engine.speed import compile_backbone
from ...engine.work_dir import WorkDir
from ...errors import InputError
from ...messages import is_first_rank, say
from ...output import Output
from .crops import Splits
from .demo import draw_dataset, use_demo_recipe
from .engine import TriNetEngine
from .flags import apply_flags
from .folders import read_splits
from .loaders import TripletDataManager
from .matches import PICTURE
from .model import ReidModel, trained_model
from .scoring import score
from .settings import Data, Evaluation, Loss, Schedule
from .splitting import at_share, hold_out, refuse_copies, settle_split, trained_with
from .start import start_from_model

HEADLINE = {
    "reid/rank1": "rank-1",
    "reid/mAP": "mAP",
    "reid/cross_rank1": "cross rank-1",
    "reid/cross_mAP": "cross mAP",
}
FLAGS = (
    *("backbone", "backbone_weights", "amp", "compile", "launcher", "show_dir"),
    *("split", *RECIPE_FLAGS),
)


def choose_data(cfg: Config, job: Job) -> None:
    if job.demo:
        job.data_root = Path(cfg.work_dir, "demo_data")
        job.show_dir = job.show_dir or Path(cfg.work_dir, "predictions")
        draw_dataset(job.data_root)
        use_demo_recipe(cfg)
    if job.data_root:
        given = str(job.data_root)
        root, *more = [given] if job.data_root.exists() else map(str.strip, given.split(","))
        cfg.merge_from_dict({"data.root": root})
        if more := list(filter(None, more)):
            if not job.training:
                raise InputError("A test scores one --data-root. Give another as data.cross_root.")
            cfg.data.more_roots = more


def _place(model: nn.Module, plan: Plan) -> None:
    # All images have one size, so cuDNN's search for kernels pays.
    torch.backends.cudnn.benchmark = plan.cfg.get("env_cfg", {}).get("cudnn_benchmark", True)
    model.to(get_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    if plan.job.compile:
        compile_backbone(backbone_in(model))


def _train(plan: Plan, work_dir: WorkDir, splits: Splits, data: Data) -> TriNetEngine:
    cfg, checkpoint = plan.cfg, plan.checkpoint
    loss, schedule = section(Loss, cfg, "loss"), section(Schedule, cfg, "schedule")
    seed = cfg.get("randomness", {}).get("seed")
    seed = set_random_seed(sync_random_seed() if seed is None else seed)
    manager = TripletDataManager(splits, data, seed)
    identities = plan.classes = splits.anonymous(manager.identities)
    if checkpoint and plan.resuming:
        resume.refuse_without(("optimizer", "scaler"), checkpoint)
        if identities != plan.trained_classes:
            raise InputError(
                f"{checkpoint.source} was trained on other identities than {splits.source} has. "
                "Resume with the same data, or start anew in another --work-dir."
            )
    with paired_building(seed):
        model = ReidModel(**cfg.model, num_classes=len(identities) if loss.cross_entropy else 0)
    if checkpoint and plan.resuming:
        say(load_model(model, checkpoint, whole=True))
    elif plan.saved:
        start_from_model(model, plan.saved, plan)
    elif plan.backbone_weights:
        model.start_from(weights := plan.backbone_weights(), plan.weights_prefix)
        weights.free_tensors()
    else:
        model.init_weights()
    _place(model, plan)
    engine = TriNetEngine(manager, model, loss, schedule, plan.job.amp, work_dir)
    if plan.saved:
        if plan.resuming:
            engine.resume(plan.saved.checkpoint, plan.changed_settings(plan.saved))
        plan.saved.checkpoint.free_tensors()
    work_dir.start(plan)
    engine.fit()
    return engine


def _training_outcome(engine: TriNetEngine) -> Outcome:
    seed = engine.datamanager.batches.seed
    facts = dict(seed=seed, steps=engine.step, train_seconds=round(engine.seconds, 1))
    shares = {"branch_shares": mean} if (mean := engine.shares.mean()) else {}
    curves = partial(training_curves, dict(losses=engine.curve.points), HEADLINE)
    return Outcome({}, facts | shares, "", engine.checkpoint, sections=[curves])


def _read(root: str, data: Data, training: bool) -> Splits:
    return read_splits(Path(root).expanduser(), data.variant, training or bool(data.held_out))


def _own_data(plan: Plan, data: Data) -> Splits:
    splits = _read(data.root, data, plan.job.training)
    splits = splits if splits.query else settle_split(splits, plan)
    splits = hold_out(splits, data.held_out) if data.held_out else splits
    if plan.job.training and data.more_roots:
        others = [_read(root, data, True) for root in data.more_roots]
        splits = trained_with(splits, others)
        plan.unsplit = [digest(c.name) for each in others if not each.query for c in each.train]
    splits.check(plan.job.training)
    say(str(splits))
    return splits


def _cross_data(root: str, data: Data) -> Splits:
    splits = _read(root, data, training=False)
    if data.held_out:
        splits = hold_out(splits, data.held_out)
    elif not splits.query:
        splits = at_share(splits, 1)
    splits.check(training=False)
    say(str(splits))
    return splits


def run(plan: Plan, work_dir: WorkDir) -> Outcome:
    cfg, job, tested = plan.cfg, plan.job, None if plan.job.training else plan.saved
    shorten_console()
    data, settings = section(Data, cfg, "data"), section(Evaluation, cfg, "evaluation")
    splits = _own_data(plan, data)
    cfg.data = vars(data := apply_flags(plan, splits.train))
    others = [_cross_data(data.cross_root, data)] if data.cross_root else []
    if others and job.training:
        refuse_copies(splits.train, others[0].query + others[0].gallery)
    if plan.saved:
        names = {crop.name for each in (splits, *others) for crop in each.query + each.gallery}
        plan.trained_on = among(sorted(names), set(plan.saved.record.unsplit))
    if job.show_dir:
        work_dir.claim_too(Output(job.show_dir, [PICTURE]))
    if tested:
        model, outcome = trained_model(cfg, tested, current_device()), Outcome({}, {}, "")
        outcome.sections.append(partial(training_curves, tested.checkpoint.meta, HEADLINE))
        _place(model, plan)
        work_dir.start(plan)
    else:
        engine = _train(plan, work_dir, splits, data)
        model, outcome = engine.bare_model, _training_outcome(engine)
    if not is_first_rank():
        return outcome
    scored = score(model, plan, [splits, *others], data, settings)
    if not tested:
        work_dir.record.max_distances = scored.facts["max_distances"]
        engine.save()
        outcome.checkpoint = engine.checkpoint
    counts = splits.facts() | dict(held_out=data.held_out)
    if counts["subset"]:
        scored.warnings.append(
            "Scored on a subset, or on data of your own: the counts are not those of a public "
            "protocol, so this does not compare with published figures."
        )
    scored.warnings += [
        f"{each.source} names no cameras, so its score is not across cameras. Photos from one "
        "camera are far easier to match."
        for each in (splits, *others)
        if not each.has_cameras
    ]
    if others:
        counts["cross"] = others[0].facts()
    parameters = sum(parameter.numel() for parameter in model.parameters())
    facts = outcome.facts | scored.facts
    facts |= dict(data=counts, reranked=settings.rerank, parameters=parameters)
    facts |= dict(trained_on=len(plan.trained_on)) if plan.trained_on else {}
    sections = outcome.sections + scored.sections
    return replace(scored, facts=facts, sections=sections, checkpoint=outcome.checkpoint)
