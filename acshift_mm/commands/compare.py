"""Train one config with several backbones and seeds, each run in a process of its own."""

import copy
import hashlib
import json
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, replace
from multiprocessing import get_context
from pathlib import Path

from ..backbones.presets import preset, preset_name
from ..config import batch
from ..config.editor import ConfigEditor
from ..config.job import Job
from ..config.loading import load_config
from ..config.swap import swap
from ..engine.device import choose_device
from ..engine.work_dir import WorkDir
from ..errors import InputError, format_list
from ..files import write_json
from ..messages import say
from ..parent import exit_with_parent
from ..tasks import get_task, task_name
from .comparison import Comparison
from .run import run


def _hold_settings(folder: Path, job: Job, config_text: str) -> None:
    """Runs that are compared must have had the same data and schedule."""
    flags = {k: v.resolve() if isinstance(v, Path) else v for k, v in asdict(job).items() if v}
    settings = {name: repr(value) for name, value in flags.items() if name != "work_dir"}
    settings["config"] = hashlib.sha256(config_text.encode()).hexdigest()
    path = folder / "settings.json"
    before = json.loads(path.read_bytes()) if path.exists() else settings
    if differing := [key for key in {**before, **settings} if before.get(key) != settings.get(key)]:
        raise InputError(
            f"{folder} holds a comparison with another {format_list(differing)}. Use the same "
            "settings to go on with it, or another --work-dir."
        )
    write_json(path, settings)


def _train(job: Job) -> None:
    """A fresh process, so that peak memory and random state are this run's alone."""
    with ProcessPoolExecutor(1, get_context("spawn"), exit_with_parent) as pool:
        try:
            pool.submit(run, job).result()
        except BrokenProcessPool as error:
            raise InputError(
                f"The run in {job.work_dir} was killed, perhaps for memory. The same command "
                "resumes it."
            ) from error


def _train_all(job: Job, backbones: list[str], seeds: int, folder: Path) -> dict[str, list[dict]]:
    results: dict[str, list[dict]] = {name: [] for name in backbones}
    for seed in range(seeds):
        for name in backbones:
            work_dir = folder / name / f"seed{seed}"
            done = (work_dir / "metrics.json").exists()
            say(f"== {name}, seed {seed}" + (": done before" if done else ""))
            if not done:
                _train(replace(job, backbone=name, seed=seed, work_dir=work_dir, resume="auto"))
            results[name].append(json.loads((work_dir / "metrics.json").read_bytes()))
    return results


def compare(job: Job, backbones: list[str], seeds: int) -> None:
    backbones = list(dict.fromkeys(map(preset_name, backbones)))
    choose_device(job.device)
    cfg = load_config(job.config)
    for name in backbones:  # A backbone that cannot be used is refused before the first run.
        swap(ConfigEditor(copy.deepcopy(cfg), job.cfg_options), preset(name), job.backbone_weights)
    folder = job.work_dir or Path("work_dirs", f"{Path(cfg.filename).stem}_compare")
    with WorkDir(folder).lock():
        # Each run has one rank, so how ranks would share the batch is no setting of it.
        settings = {key: value for key, value in cfg.to_dict().items() if key != batch.KEY}
        _hold_settings(folder, job, repr(settings))
        results = _train_all(job, backbones, seeds, folder)
        comparison = Comparison(results, get_task(task_name(cfg)).HEADLINE)
        comparison.write(folder)
    say(f"\n{comparison}\nSaved as comparison.md, .csv and .png in {folder}")
