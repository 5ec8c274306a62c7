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

from ...config import batch
from ...config.editor import ConfigEditor
from ...config.job import Job
from ...config.loading import load_config, task_name
from ...config.plan import choose_backbone
from ...config.starting_weights import check_start
from ...engine.device import choose_device
from ...errors import InputError, format_list
from ...files import write_json
from ...messages import hide_library_warnings, say
from ...output import Output
from ...parent import exit_with_parent
from ...saved.differences import differences
from ...saved.record import IMAGE_TASKS
from ...tasks import get_task
from ...tasks.run import planned, report
from ...tree import Settings, map_texts
from ...urls import without_secrets
from .comparison import FILES, Comparison
from .contenders import Contender, check_options
from .items import ItemsHook, reid_facts


def _hold(folder: Path, settings: Settings, earlier: Settings) -> None:
    """Save the settings. Refuse any that differ from those on file, or else from ``earlier``."""
    path = folder / "settings.json"
    before = json.loads(path.read_bytes()) if path.exists() else earlier
    if differing := [change.key for change in differences(before, settings)]:
        raise InputError(
            f"{folder} holds a comparison with another {format_list(differing)}. Use the same "
            "settings to go on with it, or another --work-dir or contender's name."
        )
    write_json(path, map_texts(settings, without_secrets))


def _hold_shared(folder: Path, job: Job, cfg: Config) -> None:
    """Save the shared settings and refuse a change: all runs need the same data and schedule."""
    flags = {k: v.resolve() if isinstance(v, Path) else v for k, v in asdict(job).items() if v}
    settings = {name: repr(value) for name, value in flags.items() if name != "work_dir"}
    # Each run has one rank, so how ranks would share the batch is no setting of it.
    text = repr({key: value for key, value in cfg.to_dict().items() if key != batch.KEY})
    settings["config"] = hashlib.sha256(text.encode()).hexdigest()
    _hold(folder, settings, settings)


def _hold_own(folder: Path, contender: Contender) -> None:
    """Save a contender's settings and refuse a change. Runs with none on file are a preset's."""
    chosen = dict(backbone=contender.backbone, weights=contender.weights)
    settings = {key: value for key, value in chosen.items() if value}
    settings |= {key: repr(value) for key, value in contender.options.items()}
    has_runs = any(folder.glob("seed*/*.pth")) or any(folder.glob("seed*/metrics.json"))
    if not has_runs:  # A mistake that stopped its first run can be mended.
        (folder / "settings.json").unlink(missing_ok=True)
    _hold(folder, settings, dict(backbone=contender.name) if has_runs else settings)


def _check(cfg: Config, job: Job) -> None:
    """Refuse an unusable backbone or unusable weights before the first run."""
    editor = ConfigEditor(copy.deepcopy(cfg), job.cfg_options)
    choose_backbone(editor, job)
    if not editor.cfg.get("load_from"):
        check_start(editor)


def _run(job: Job) -> None:
    hide_library_warnings()
    with planned(job) as (plan, work_dir):
        plan.hooks.append(items := ItemsHook())
        outcome = get_task(plan.task).run(plan, work_dir)
        if outcome.metrics:
            outcome.facts |= items.facts() if items.runner else reid_facts(plan, outcome)
        report(plan, work_dir, outcome)


def _train(job: Job) -> None:
    """Train in a fresh process, so that peak memory and random state are this run's alone."""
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
    with Output(folder, FILES) as output:
        _hold_shared(folder, job, cfg)
        for contender in contenders:
            _hold_own(folder / contender.name, contender)
        comparison = Comparison(_train_all(jobs, seeds, folder), get_task(task).HEADLINE)
        comparison.write(output)
    say(f"\n{comparison}\nSaved as comparison.md, .csv and .png in {folder}")
