"""Compare backbones' time and memory within one run, under equal treatment."""

import gc
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

from ...checkpoint.write import to_builtin_types
from ...engine.device import choose_device, device_name, on_cuda, refuse_mps
from ...engine.speed import keep_freed_memory
from ...files import write_json
from ...messages import say
from ...ops import support
from .contenders import Contender, choose
from .measure import measure
from .report import as_table, plot, summarize
from .steps import Step

FORMAT_VERSION = 1


@dataclass
class Settings:
    """The flags of ``benchmark``."""

    out_dir: Path
    rounds: int
    backbones: Sequence[str] = ()
    sizes: Sequence[tuple[int, int]] = ((224, 224), (800, 1333))
    batch: int | None = None
    mask_rcnn: bool = False
    amp: bool = False
    compile: bool = False
    device: str | None = None


def _machine() -> dict[str, Any]:
    cpu = f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}"
    device = device_name() if on_cuda() else cpu
    threads, version = torch.get_num_threads(), str(torch.__version__)
    return dict(device=device, threads=threads, torch=version, cpu_kernels=support.describe())


def _case(
    contenders: list[Contender], size: tuple[int, int], training: bool, settings: Settings
) -> dict[str, Any]:
    batch = settings.batch or (8 if size[0] * size[1] <= 512**2 else 1)
    mode = "training" if training else "inference"
    model = "Mask R-CNN" if settings.mask_rcnn else "Backbone"
    title = f"{model}, {mode}, batch {batch} at {size[0]}×{size[1]}"
    say(f"\n{title}")
    treatment = (training, settings.mask_rcnn, settings.amp, settings.compile)
    makers = [partial(Step, contender, (batch, 3, *size), *treatment) for contender in contenders]
    rows = summarize(contenders, measure(makers, settings.rounds))
    say(as_table(rows))
    return dict(title=title, mode=mode, batch=batch, size=size, rows=rows)


def benchmark(settings: Settings) -> None:
    choose_device(settings.device)
    refuse_mps("benchmark, which needs the peak of memory,")
    contenders, folder = choose(settings.backbones), settings.out_dir
    folder.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    machine = _machine()
    say(", ".join(f"{name}: {value}" for name, value in machine.items()))
    cases: list[dict[str, Any]] = []
    content = dict(format_version=FORMAT_VERSION, **machine, settings=asdict(settings), cases=cases)
    for size, training in product(dict.fromkeys(settings.sizes), (True, False)):
        gc.collect()
        if settings.compile:
            # Contenders share their code, and past the limit they would silently run eagerly.
            torch.compiler.reset()
            torch._dynamo.config.cache_size_limit = 8 * len(contenders)
        cases.append(_case(contenders, size, training, settings))
        write_json(folder / "benchmark.json", to_builtin_types(content))
    plot(cases, folder / "benchmark.png")
    say(f"\nSaved as benchmark.json and benchmark.png in {folder}")
