"""Train and test a graph config, over several seeds."""

import statistics
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.device import get_device
from torch_geometric.data import Data

from ...errors import InputError
from ...runs.checkpoints import load_model, make_record, plain
from ...runs.configs import section
from ...runs.files import atomic
from ...runs.inference import Inference
from ...runs.job import Job, Outcome
from ...runs.messages import say
from ...weights.read import META_KEY, read_checkpoint, record_of
from .data import drawn_graph, read_planetoid
from .model import NodeClassifier
from .training import Schedule, accuracies, fit

NORM_EVAL_DEFAULT = False
HEADLINE = {"graph/accuracy": "accuracy"}
FLAGS = ()


def choose_data(cfg: Config, job: Job) -> None:
    if job.demo:
        cfg.merge_from_dict({"data_root": None, "schedule.seeds": 2, "schedule.epochs": 100})
    elif job.data_root:
        cfg.data_root = str(job.data_root)


def _build(settings: dict[str, Any], graph: Data) -> NodeClassifier:
    return NodeClassifier(graph.num_features, int(graph.y.max()) + 1, **settings).to(get_device())


def _load(path: str, graph: Data) -> NodeClassifier:
    checkpoint = read_checkpoint(path)
    if record_of(checkpoint).get("task") != "graph":
        raise InputError(f"{path} is not a checkpoint of the graph task.")
    model = _build(record_of(checkpoint)["config"]["model"], graph)
    load_model(model, model.backbone, checkpoint, path, whole=True)
    return model


def _train(cfg: Config, job: Job, graph: Data, seed: int, schedule: Schedule) -> NodeClassifier:
    """``--resume`` keeps the seeds that are done."""
    path = Path(cfg.work_dir, f"seed_{seed}.pth")
    if job.resume and path.exists():
        before, now = record_of(read_checkpoint(path))["config"], plain(cfg.to_dict())
        before["schedule"]["seeds"] = now["schedule"].setdefault("seeds", schedule.seeds)
        if any(before[key] != now[key] for key in ("model", "schedule", "data_root")):
            raise InputError(f"{path} was trained with other settings. Leave out --resume.")
        return _load(str(path), graph)
    torch.manual_seed(seed)
    model = _build(cfg.model, graph)
    fit(model, graph, schedule)
    record = make_record(cfg, "graph", list(map(str, range(model.head.out_channels))), None)
    with atomic(path) as partial:
        torch.save(
            dict(state_dict=model.state_dict(), meta={META_KEY: record, "seed": seed}), partial
        )
    return model


def run(cfg: Config, job: Job, loaded: dict[str, Any] | None) -> Outcome:
    if job.training and loaded:
        raise InputError(
            "A graph model trains in seconds, from no checkpoint. Use a bare --resume."
        )
    graph = read_planetoid(Path(cfg.data_root).expanduser()) if cfg.data_root else drawn_graph()
    counts = {split: int(graph[f"{split}_mask"].sum()) for split in ("train", "val", "test")}
    say(f"{graph.num_nodes} nodes, {graph.num_edges // 2} edges; labelled: {counts}")
    graph.x = F.normalize(graph.x, p=1, dim=1).to_sparse()
    graph, start, results = graph.to(get_device()), time.perf_counter(), []
    schedule, first = section(Schedule, cfg, "schedule"), cfg.get("randomness", {}).get("seed", 0)
    for seed in range(first, first + schedule.seeds) if job.training else [None]:
        model = (
            _load(cfg.load_from, graph) if seed is None else _train(cfg, job, graph, seed, schedule)
        )
        results.append(accuracies(model, graph))
        if seed is not None:
            say(f"[{len(results)}/{schedule.seeds}] seed {seed}: val {results[-1]['val']:.3f}")
    tests = [result["test"] for result in results]
    metrics = {"graph/accuracy": statistics.mean(tests)}
    metrics["graph/val_accuracy"] = statistics.mean(result["val"] for result in results)
    summary = "Validation accuracy {1:.4f}\nTest accuracy {0:.4f}".format(*metrics.values())
    if len(tests) > 1:
        metrics["graph/accuracy_sd"] = statistics.stdev(tests)
        summary += f" ± {statistics.stdev(tests):.4f}, the standard deviation of {len(tests)} seeds"
    facts: dict[str, Any] = dict(data=dict(counts, root=cfg.data_root), accuracies=tests)
    facts["parameters"] = sum(parameter.numel() for parameter in model.parameters())
    if job.training:
        facts.update(seed=first, train_seconds=round(time.perf_counter() - start, 1))
    return Outcome(metrics, facts, summary)


def infer(cfg: Config, checkpoint: dict[str, Any], request: Inference) -> None:
    raise InputError(f"{request.checkpoint} classifies nodes, not images. Score it with `test`.")


def whole_model(cfg: Config, checkpoint: dict[str, Any], source: str) -> None:
    raise InputError(f"{source} classifies nodes, and only models of images are exported.")
