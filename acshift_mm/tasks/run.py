"""One run of ``train`` or ``test``, from the flags to metrics.json and report.html."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mmengine.config import Config

from ..compat.glibc_memory import keep_freed_memory
from ..config.job import Job
from ..config.loading import task_name
from ..config.plan import Plan, make_plan, place_run
from ..engine.device import choose_device
from ..engine.metrics import Outcome, flattered, metrics_content
from ..engine.ranks import check_launcher, join_ranks
from ..engine.report_file import write_report
from ..engine.work_dir import WorkDir
from ..errors import InputError
from ..messages import is_first_rank, say
from ..saved.model import SCORING, SavedModel
from . import get_task, refuse_flags


@contextmanager
def planned(
    job: Job,
    cfg: Config | None = None,
    tested: SavedModel | None = None,
    inputs: Sequence[Path] = (),
) -> Iterator[tuple[Plan, WorkDir]]:
    """Give the job's plan and its claimed folder.

    Args:
        job: The flags.
        cfg: Stands for the file ``job.config``.
        tested: The model at ``job.checkpoint``, if the caller has opened it.
        inputs: Checkpoints that the run must leave in their places.
    """
    if job.demo and (job.data_root or job.train_ann or job.val_ann):
        raise InputError("--demo draws its own data. Leave it out to use yours.")
    choose_device(job.device or (tested.device if tested else None), job.launcher, job.amp)
    check_launcher(job.launcher)
    keep_freed_memory()
    cfg = place_run(job, tested.config(*SCORING) if tested and not (cfg or job.config) else cfg)
    task = get_task(name := task_name(cfg))
    refuse_flags(name, job.task_flags, task.FLAGS)
    join_ranks(job.launcher, cfg.get("env_cfg", {}).get("dist_cfg", {}))
    with WorkDir(Path(cfg.work_dir), inputs) as work_dir:
        task.choose_data(cfg, job)
        plan = make_plan(job, cfg, work_dir.last_checkpoint(), tested)
        for change in plan.changes:
            say(change)
        yield plan, work_dir


def report(plan: Plan, work_dir: WorkDir, outcome: Outcome) -> None:
    path = work_dir.save_metrics(metrics_content(plan, outcome))
    outcome.warnings += [flattered(len(plan.trained_on))] * bool(plan.trained_on)
    marks = "".join(f"\nWarning: {warning}" for warning in outcome.warnings)
    saved = f"\nCheckpoint: {outcome.checkpoint}" if outcome.checkpoint else ""
    say(f"\n{outcome.summary}{marks}{saved}\nMetrics: {path}")
    if is_first_rank():
        write_report(work_dir.path / "report.html", plan, outcome, get_task(plan.task).HEADLINE)


def run(job: Job, cfg: Config | None = None, tested: SavedModel | None = None) -> Outcome:
    with planned(job, cfg, tested) as (plan, work_dir):
        outcome = get_task(plan.task).run(plan, work_dir)
        report(plan, work_dir, outcome)
    return outcome
