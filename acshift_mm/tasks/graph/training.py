"""Full-batch training of one seed, with the epoch chosen on the validation nodes."""

import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from ...checkpoint.write import all_finite
from ...engine.health import diverged
from ...errors import InputError
from .model import NodeClassifier


@dataclass
class Schedule:
    seeds: int = 10
    epochs: int = 200
    lr: float = 0.01
    weight_decay: float = 5e-4
    # The weight of agreeing with oneself, over all nodes, under two draws of dropout.
    consistency: float = 0.0

    def __post_init__(self) -> None:
        if min(self.seeds, self.epochs) < 1:
            raise InputError("schedule.seeds and schedule.epochs must be 1 or more.")


@torch.no_grad()
def accuracies(model: nn.Module, graph: Data) -> dict[str, float]:
    right = (model.eval()(graph.x, graph.edge_index).argmax(1) == graph.y).double()
    return {split: float(right[graph[f"{split}_mask"]].mean()) for split in ("val", "test")}


def _loss(model: NodeClassifier, graph: Data, consistency: float) -> Tensor:
    passes = [model.train()(graph.x, graph.edge_index) for _ in range(2 if consistency else 1)]
    scores, known = torch.stack(passes), graph.train_mask
    loss = F.cross_entropy(scores[:, known].flatten(0, 1), graph.y[known].repeat(len(passes)))
    if not consistency:
        return loss
    # As in GRAND (Feng et al. 2020): each pass moves towards the sharpened mean of both.
    chances = scores.softmax(2)
    target = F.normalize(chances.detach().mean(0).square(), p=1, dim=1)
    return loss + consistency * (chances - target).square().sum(2).mean()


def fit(model: NodeClassifier, graph: Data, schedule: Schedule) -> None:
    """Train ``model``, and leave it at the latest epoch with the best validation accuracy."""
    optimizer = torch.optim.Adam(
        model.parameters(), schedule.lr, weight_decay=schedule.weight_decay
    )
    best, state = 0.0, {}
    for epoch in range(schedule.epochs):
        loss = _loss(model, graph, schedule.consistency)
        if not all_finite([loss]):
            raise InputError(f"{diverged(epoch + 1, schedule.lr, False)} This seed was not saved.")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if (score := accuracies(model, graph)["val"]) >= best:
            best, state = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(state)
