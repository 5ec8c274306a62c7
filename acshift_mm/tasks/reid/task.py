"""Train and test a re-ID config."""

from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import sync_random_seed
from mmengine.runner import set_random_seed

from ...errors import InputError
from ...runs.checkpoints import load_model, make_record
from ...runs.configs import section
from ...runs.job import Job, Outcome
from ...runs.messages import is_first_rank, say, table
from ...runs.ranks import join_ranks
from ...runs.speed import compile_backbone
from ...weights.read import read_checkpoint, record_of
from .adapter import load
from .crops import Crop, Splits
from .demo import draw_dataset, use_demo_recipe
from .engine import TriNetEngine
from .folders import read_splits
from .infer import infer as infer
from .loaders import TripletDataManager
from .matches import PICTURE_ROWS, draw, embed, final_rows, nearest
from .model import ReidModel
from .ranking import distance_rows, evaluate
from .settings import Data, Evaluation, Loss, Schedule

NORM_EVAL_DEFAULT = False
HEADLINE = {"reid/rank1": "rank-1", "reid/mAP": "mAP"}
FLAGS = (
    "backbone",
    "backbone_weights",
    "amp",
    "compile",
    "launcher",
    "show_dir",
    "gallery",
    "top_k",
)


def choose_data(cfg: Config, job: Job) -> None:
    if job.demo:
        job.data_root = Path(cfg.work_dir, "demo_data")
        job.show_dir = job.show_dir or Path(cfg.work_dir, "predictions")
        draw_dataset(job.data_root)
        use_demo_recipe(cfg)
    if job.data_root:
        cfg.merge_from_dict({"data.root": str(job.data_root)})


def whole_model(cfg: Config, checkpoint: dict[str, Any], source: str) -> ReidModel:
    return load(cfg.model, checkpoint, source)


def _place(model: ReidModel, job: Job) -> None:
    model.to(get_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    if job.compile:
        compile_backbone(model.backbone)


def _train(cfg: Config, job: Job, splits: Splits, data: Data) -> tuple[ReidModel, dict[str, Any]]:
    loss, schedule = section(Loss, cfg, "loss"), section(Schedule, cfg, "schedule")
    checkpoint = read_checkpoint(cfg.load_from) if cfg.get("load_from") else {}
    if cfg.resume and "scaler" not in checkpoint:
        raise InputError(
            f"{cfg.load_from} holds no re-ID run to resume. To start from its weights, use "
            f"--cfg-options load_from={cfg.load_from} without --resume."
        )
    seed = checkpoint["meta"]["seed"] if cfg.resume else cfg.get("randomness", {}).get("seed")
    seed = set_random_seed(sync_random_seed() if seed is None else seed)
    manager = TripletDataManager(splits, data, seed)
    identities = list(map(str, manager.identities))
    if cfg.resume and identities != record_of(checkpoint)["classes"]:
        raise InputError(
            f"{cfg.load_from} was trained on other identities than {splits.source} has. Resume "
            "with the same data, or start anew in another --work-dir."
        )
    model = ReidModel(**cfg.model, num_classes=len(identities) if loss.cross_entropy else 0)
    if checkpoint:
        say(load_model(model, model.backbone, checkpoint, cfg.load_from, whole=cfg.resume))
    else:
        model.init_weights()
    _place(model, job)
    engine = TriNetEngine(manager, model, loss, schedule, job.amp, Path(cfg.work_dir))
    if cfg.resume:
        engine.resume(checkpoint)
    engine.fit(make_record(cfg, "reid", identities, cfg.starting_weights))
    facts = dict(seed=seed, steps=engine.step, train_seconds=round(engine.seconds, 1))
    return model, facts | ({"branch_shares": s} if (s := engine.shares.mean()) else {})


def _same_view(a: Crop, b: Crop) -> bool:
    return (a.identity, a.camera) == (b.identity, b.camera)


def _score(
    model: ReidModel, job: Job, splits: Splits, data: Data, settings: Evaluation
) -> tuple[dict[str, float], str]:
    query, gallery = splits.query, splits.gallery
    say(f"Ranking {len(gallery)} gallery images for {len(query)} queries")
    asked, held = (embed(model, crops, splits.read, data, job.amp) for crops in (query, gallery))
    rows = {"plain": evaluate(distance_rows(asked, held), query, gallery)}
    metrics = {f"reid/{name}": value for name, value in rows["plain"].items()}
    if settings.rerank:
        rows["re-ranked"] = evaluate(final_rows(asked, held, settings), query, gallery)
        metrics = {f"reid/{name}": value for name, value in rows["re-ranked"].items()} | {
            f"{name}_plain": value for name, value in metrics.items()
        }
    lines = [[name, *(f"{value:.3f}" for value in row.values())] for name, row in rows.items()]
    summary = table([["", "rank-1", "rank-5", "rank-10", "mAP"], *lines])
    if job.show_dir:
        chunks = final_rows(asked, held, settings)
        matches = nearest(chunks, query[:PICTURE_ROWS], gallery, 10, _same_view)
        draw(matches, splits.read, job.show_dir / "matches.jpg", labelled=True)
        summary += f"\nPicture: {job.show_dir / 'matches.jpg'}"
    return metrics, summary


def run(cfg: Config, job: Job, loaded: dict[str, Any] | None) -> Outcome:
    data, settings = section(Data, cfg, "data"), section(Evaluation, cfg, "evaluation")
    trained = record_of(loaded).get("config", {}) if loaded and not job.training else {}
    if "data" in trained:  # What shapes the embedding comes from the checkpoint.
        cfg.model.head = trained["model"].get("head", "trinet")
        if "data.size" not in job.cfg_options and data.size != tuple(trained["data"]["size"]):
            data.size = tuple(trained["data"]["size"])
            say(f"data.size = {data.size}, as in {cfg.load_from}")
    cfg.data = vars(data)
    splits = read_splits(Path(data.root).expanduser(), data.variant, job.training)
    splits = splits.hold_out(data.held_out) if data.held_out else splits
    splits.check(job.training)
    say(str(splits))
    join_ranks(job.launcher, dict(backend="nccl"))
    if job.training:
        model, facts = _train(cfg, job, splits, data)
    else:
        model, facts = load(cfg.model, read_checkpoint(cfg.load_from), cfg.load_from), {}
        _place(model, job)
    if not is_first_rank():
        return Outcome({}, {}, "")
    metrics, summary = _score(model, job, splits, data, settings)
    counts = splits.facts() | dict(held_out=data.held_out)
    if counts["subset"]:
        summary += (
            "\nScored on a subset, or on data of your own: the counts are not those of CUHK03's "
            "767/700 protocol, so this does not compare with published figures."
        )
    parameters = sum(parameter.numel() for parameter in model.parameters())
    facts |= dict(data=counts, reranked=settings.rerank, parameters=parameters)
    return Outcome(metrics, facts, summary)
