"""One run of ``train`` or ``test``, from the flags to metrics.json."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from ..config.job import TASK_FLAGS, Job
from ..config.plan import Plan, make_plan, place_run
from ..engine.device import choose_device, device_for
from ..engine.metrics import Outcome, metrics_content
from ..engine.ranks import check_launcher, join_ranks
from ..engine.speed import keep_freed_memory
from ..engine.work_dir import WorkDir
from ..errors import InputError
from ..messages import say
from ..tasks import get_task, refuse_flags, task_name


@contextmanager
def planned(job: Job, cfg: Config | None = None) -> Iterator[tuple[Plan, WorkDir]]:
    """The job's plan, and its locked folder. ``cfg`` stands for the file ``job.config``."""
    job = replace(job, device=device_for(job.checkpoint, job.device))
    if job.demo and (job.data_root or job.train_ann or job.val_ann):
        raise InputError("--demo draws its own data. Leave it out to use yours.")
    choose_device(job.device, job.launcher, job.amp)
    check_launcher(job.launcher)
    keep_freed_memory()
    cfg = place_run(job, cfg)
    task = get_task(name := task_name(cfg))
    refuse_flags(name, job, TASK_FLAGS)
    join_ranks(job.launcher, cfg.get("env_cfg", {}).get("dist_cfg", {}))
    with WorkDir(Path(cfg.work_dir)).lock() as work_dir:
        task.choose_data(cfg, job)
        plan = make_plan(name, job, cfg, work_dir.last_checkpoint())
        for change in plan.changes:
            say(change)
        yield plan, work_dir


def report(plan: Plan, work_dir: WorkDir, outcome: Outcome) -> None:
    path = work_dir.save_metrics(metrics_content(plan, outcome))
    saved = f"\nCheckpoint: {outcome.checkpoint}" if outcome.checkpoint else ""
    say(f"\n{outcome.summary}{saved}\nMetrics: {path}")


def run(job: Job, cfg: Config | None = None) -> Outcome:
    with planned(job, cfg) as (plan, work_dir):
        outcome = get_task(plan.task).run(plan, work_dir)
        report(plan, work_dir, outcome)
    return outcome
