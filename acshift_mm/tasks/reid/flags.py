"""``--epochs``, ``--size`` and ``--batch-size`` for a re-ID config, and a batch that fits."""

import math
from collections.abc import Sequence

from mmengine.dist import get_world_size

from ...config.loading import section
from ...config.plan import Plan
from ...errors import InputError
from ...messages import say
from .crops import Crop
from .settings import Data, Schedule


def _set(plan: Plan, part: str, **values: object) -> None:
    for key, value in values.items():
        if f"{part}.{key}" not in plan.job.cfg_options:
            plan.cfg.merge_from_dict({f"{part}.{key}": value})
            say(f"{part}.{key} = {value}")


def apply_flags(plan: Plan, train: Sequence[Crop]) -> Data:
    """Return the data's settings. An epoch is as many images as the training set has."""
    job, data = plan.job, section(Data, plan.cfg, "data")
    most = len({crop.identity for crop in train}) // get_world_size()
    if job.training and not job.batch_size and 2 <= most < data.identities:
        _set(plan, "data", identities=most)
        data = section(Data, plan.cfg, "data")
    if job.size:
        sides = tuple(round(side * job.size / max(data.size)) for side in data.size)
        _set(plan, "data", size=sides)
    if job.batch_size and not job.training:
        raise InputError("--batch-size does not apply to a re-ID test.")
    if job.epochs or job.batch_size:
        schedule, before = section(Schedule, plan.cfg, "schedule"), data.identities * data.images
        if (batch := job.batch_size or before) % data.images:
            raise InputError(
                f"--batch-size must be a multiple of data.images, {data.images} for each identity."
            )
        seen = job.epochs * len(train) / get_world_size() if job.epochs else schedule.steps * before
        steps = math.ceil(seen / batch)
        _set(plan, "data", identities=batch // data.images)
        _set(plan, "schedule", steps=steps, warm_up=min(schedule.warm_up, steps // 10))
        if batch != before:
            rates = dict(lr=schedule.lr, muon_lr=schedule.muon_lr)
            _set(plan, "schedule", **{key: rate * batch / before for key, rate in rates.items()})
    return section(Data, plan.cfg, "data")
