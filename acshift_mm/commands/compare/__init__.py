"""Train one config with several contenders and seeds, each run in a process of its own."""

import copy
import hashlib
import json
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, replace
from multiprocessing import get_context
from pathlib import Path

from mmengine.config import Config

from ...checkpoint.read import Settings
from ...config import batch
from ...config.differences import differences
from ...config.editor import ConfigEditor
from ...config.job import Job
from ...config.loading import load_config
from ...config.plan import choose_backbone
from ...config.starting_weights import check_start
from ...engine.device import choose_device
from ...engine.work_dir import WorkDir
from ...errors import InputError, format_list
from ...files import write_json
from ...messages import hide_library_warnings, say
from ...parent import exit_with_parent
from ...tasks import IMAGE_TASKS, get_task, task_name
from ..benchmark.measure import milliseconds, multiply_adds
from ..run import planned, report
from .comparison import Comparison
from .contenders import Contender, check_options


def _hold(folder: Path, settings: Settings, earlier: Settings) -> None:
    """``earlier`` stands for the folder's settings where it has none on file."""
    path = folder / "settings.json"
    before = json.loads(path.read_bytes()) if path.exists() else earlier
    if differing := [change.key for change in differences(before, settings)]:
        raise InputError(
            f"{folder} holds a comparison with another {format_list(differing)}. Use the same "
            "settings to go on with it, or another --work-dir or contender's name."
        )
    write_json(path, settings)


def _hold_shared(folder: Path, job: Job, cfg: Config) -> None:
    """Runs that are compared must have had the same data and schedule."""
    flags = {k: v.resolve() if isinstance(v, Path) else v for k, v in asdict(job).items() if v}
    settings = {name: repr(value) for name, value in flags.items() if name != "work_dir"}
    # Each run has one rank, so how ranks would share the batch is no setting of it.
    text = repr({key: value for key, value in cfg.to_dict().items() if key != batch.KEY})
    settings["config"] = hashlib.sha256(text.encode()).hexdigest()
    _hold(folder, settings, settings)


def _hold_own(folder: Path, contender: Contender) -> None:
    """A contender's folder that has runs and no settings is that of a preset."""
    chosen = dict(backbone=contender.backbone, weights=contender.weights)
    settings = {key: value for key, value in chosen.items() if value}
    settings |= {key: repr(value) for key, value in contender.options.items()}
    has_runs = any(folder.glob("seed*/*.pth")) or any(folder.glob("seed*/metrics.json"))
    if not has_runs:  # A mistake that stopped its first run can be mended.
        (folder / "settings.json").unlink(missing_ok=True)
    _hold(folder, settings, dict(backbone=contender.name) if has_runs else settings)


def _check(cfg: Config, job: Job) -> None:
    """A backbone or weights that cannot be used are refused before the first run."""
    editor = ConfigEditor(copy.deepcopy(cfg), job.cfg_options)
    choose_backbone(editor, job)
    if not editor.cfg.get("load_from"):
        check_start(editor.cfg)


def _run(job: Job) -> None:
    hide_library_warnings()
    with planned(job) as (plan, work_dir):
        plan.compared = True
        outcome = get_task(plan.task).run(plan, work_dir)
        if probe := outcome.probe:
            (spent,) = milliseconds([(probe.predict, probe.batches)])
            outcome.facts["inference_ms"] = spent * len(probe.batches) / probe.images
            outcome.facts["multiply_adds"] = (
                multiply_adds(probe.predict, probe.batches) / probe.images
            )
        report(plan, work_dir, outcome)


def _train(job: Job) -> None:
    """A fresh process, so that peak memory and random state are this run's alone."""
    with ProcessPoolExecutor(1, get_context("spawn"), exit_with_parent) as pool:
        try:
            pool.submit(_run, job).result()
        except BrokenProcessPool as error:
            raise InputError(
                f"The run in {job.work_dir} was killed, perhaps for memory. The same command "
                "resumes it."
            ) from error


def _train_all(jobs: dict[str, Job], seeds: int, folder: Path) -> dict[str, list[Settings]]:
    results: dict[str, list[Settings]] = {name: [] for name in jobs}
    for seed in range(seeds):
        for name, job in jobs.items():
            work_dir = folder / name / f"seed{seed}"
            done = (work_dir / "metrics.json").exists()
            say(f"== {name}, seed {seed}" + (": done before" if done else ""))
            if not done:
                _train(replace(job, seed=seed, work_dir=work_dir, resume="auto"))
            results[name].append(json.loads((work_dir / "metrics.json").read_bytes()))
    return results


def compare(job: Job, contenders: list[Contender], seeds: int) -> None:
    choose_device(job.device)
    cfg = load_config(job.config)
    if (task := task_name(cfg)) not in IMAGE_TASKS:
        raise InputError(f"compare does not apply to {task}, whose `train` runs several seeds.")
    jobs = {contender.name: contender.job(job) for contender in contenders}
    for contender in contenders:
        check_options(contender, job, list(cfg.keys()))
        _check(cfg, jobs[contender.name])
    folder = job.work_dir or Path("work_dirs", f"{Path(cfg.filename).stem}_compare")
    with WorkDir(folder).lock():
        _hold_shared(folder, job, cfg)
        for contender in contenders:
            _hold_own(folder / contender.name, contender)
        comparison = Comparison(_train_all(jobs, seeds, folder), get_task(task).HEADLINE)
        comparison.write(folder)
    say(f"\n{comparison}\nSaved as comparison.md, .csv and .png in {folder}")
