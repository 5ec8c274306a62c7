"""Train and test a graph config, over several seeds."""

import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.device import get_device
from torch import nn
from torch_geometric.data import Data

from ...config.job import Job
from ...config.loading import section
from ...config.plan import Plan
from ...data.class_names import numbered
from ...engine.device import current_device, refuse_mps
from ...engine.metrics import Outcome
from ...engine.work_dir import WorkDir
from ...errors import InputError
from ...messages import say
from ...saved.model import SavedModel
from ...tree import Settings
from .data import drawn_graph, read_planetoid
from .model import NodeClassifier
from .training import Schedule, accuracies, fit

HEADLINE = {"graph/accuracy": "accuracy"}
FLAGS = ("epochs",)


def choose_data(cfg: Config, job: Job) -> None:
    if job.demo:
        cfg.merge_from_dict({"data_root": None, "schedule.seeds": 2, "schedule.epochs": 100})
    elif job.data_root:
        cfg.data_root = str(job.data_root)
    if job.epochs:
        cfg.merge_from_dict({"schedule.epochs": job.epochs})


def _build(settings: Settings, graph: Data) -> NodeClassifier:
    return NodeClassifier(graph.num_features, int(graph.y.max()) + 1, **settings).to(get_device())


def _load(cfg: Config, saved: SavedModel, graph: Data) -> nn.Module:
    return saved.network(lambda: _build(cfg.model, graph), cfg, current_device())


def _finished_seeds(plan: Plan, paths: Iterable[Path]) -> dict[Path, SavedModel]:
    """Return the seeds' models that ``--resume`` keeps. Refuse any with other settings."""
    finished = {path: SavedModel.read(path) for path in paths if plan.job.resume and path.exists()}
    for path, saved in finished.items():
        for change in plan.changed_settings(saved):
            if change.is_under("model", "schedule", "data_root") and change.key != "schedule.seeds":
                raise InputError(
                    f"{path} was trained with other settings: {change}. Leave out --resume."
                )
    return finished


def _train(plan: Plan, work_dir: WorkDir, graph: Data, first: int) -> Iterator[nn.Module]:
    """Yield a model for each seed: trained now, or loaded if ``--resume`` keeps it."""
    schedule = section(Schedule, plan.cfg, "schedule")
    paths = {n: work_dir.path / f"seed_{n}.pth" for n in range(first, first + schedule.seeds)}
    finished = _finished_seeds(plan, paths.values())
    classes = _build(plan.cfg.model, graph).head.out_channels  # Bad settings are refused here.
    work_dir.continues, plan.classes = bool(finished), numbered(classes)
    work_dir.start(plan)
    for number, (seed, path) in enumerate(paths.items(), 1):
        if path in finished:
            model = _load(plan.cfg, finished[path], graph)
        else:
            torch.manual_seed(seed)
            fit(model := _build(plan.cfg.model, graph), graph, schedule)
            work_dir.save_checkpoint(path, model.state_dict(), dict(seed=seed))
        say(f"[{number}/{schedule.seeds}] seed {seed}: val {accuracies(model, graph)['val']:.3f}")
        yield model


def run(plan: Plan, work_dir: WorkDir) -> Outcome:
    cfg, job = plan.cfg, plan.job
    refuse_mps("The graph task, which needs sparse tensors and float64,")
    if job.training and plan.checkpoint:
        raise InputError(
            "A graph model trains in seconds, from no checkpoint. Use a bare --resume."
        )
    graph = read_planetoid(Path(cfg.data_root).expanduser()) if cfg.data_root else drawn_graph()
    counts = {split: int(graph[f"{split}_mask"].sum()) for split in ("train", "val", "test")}
    say(f"{graph.num_nodes} nodes, {graph.num_edges // 2} edges; labelled: {counts}")
    graph.x = F.normalize(graph.x, p=1, dim=1).to_sparse()
    graph, start = graph.to(get_device()), time.perf_counter()
    first = cfg.get("randomness", {}).get("seed", 0)
    if plan.saved:
        models = [_load(cfg, plan.saved, graph)]
        work_dir.start(plan)
    else:
        models = list(_train(plan, work_dir, graph, first))
    results = [accuracies(model, graph) for model in models]
    tests = [result["test"] for result in results]
    metrics = {"graph/accuracy": statistics.mean(tests)}
    metrics["graph/val_accuracy"] = statistics.mean(result["val"] for result in results)
    summary = "Validation accuracy {1:.4f}\nTest accuracy {0:.4f}".format(*metrics.values())
    if len(tests) > 1:
        metrics["graph/accuracy_sd"] = statistics.stdev(tests)
        summary += f" ± {statistics.stdev(tests):.4f}, the standard deviation of {len(tests)} seeds"
    facts: Settings = dict(data=dict(counts, root=cfg.data_root), accuracies=tests)
    facts["parameters"] = sum(parameter.numel() for parameter in models[0].parameters())
    if job.training:
        facts.update(seed=first, train_seconds=round(time.perf_counter() - start, 1))
    return Outcome(metrics, facts, summary)
