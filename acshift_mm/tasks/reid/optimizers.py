"""The optimisers of a re-ID run, at the schedule's rates."""

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...engine.muon import Muon
from .model import ReidModel
from .settings import Schedule

# By their keys in a checkpoint.
Optimizers = dict[str, torch.optim.Optimizer]


def build_optimizers(model: ReidModel, schedule: Schedule) -> Optimizers:
    """Build Adam, whose first of two groups ``norm_lr_factor`` speeds up, and Muon if asked."""
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    filters: dict[nn.Parameter, None] = {}
    if schedule.muon_lr:
        faster = {p for name, p in trained.items() if name.startswith("backbone.")}
        filters = {p: None for p in trained.values() if p in faster and p.ndim in (2, 4)}
    else:
        layers = (m for m in model.backbone.modules() if isinstance(m, _BatchNorm | nn.GroupNorm))
        faster = {parameter for layer in layers for parameter in layer.parameters()}
    groups = [
        dict(params=[p for p in trained.values() if p not in filters and (p in faster) == is_fast])
        for is_fast in (True, False)
    ]
    adam: Optimizers = dict(optimizer=torch.optim.Adam(groups, schedule.lr))
    return adam | (dict(muon=Muon(filters)) if filters else {})


def set_rates(optimizers: Optimizers, schedule: Schedule, step: int) -> float:
    """Set the learning rates and weight decays for ``step``, and return Adam's base rate."""
    rate = schedule.lr * schedule.factor(step)
    faster, others = optimizers["optimizer"].param_groups
    faster.update(lr=rate * schedule.norm_lr_factor, weight_decay=schedule.weight_decay)
    others.update(lr=rate, weight_decay=schedule.weight_decay)
    if "muon" in optimizers:
        optimizers["muon"].param_groups[0].update(
            lr=schedule.muon_lr * schedule.factor(step), weight_decay=schedule.muon_weight_decay
        )
    return rate
