"""Compare backbones' time and memory within one run, under equal treatment."""

import gc
import json
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ...checkpoint.write import to_builtin_types
from ...compat.glibc_memory import keep_freed_memory
from ...compat.openvino_import import import_openvino
from ...engine.costs import Timed, warm
from ...engine.device import choose_device, device_name, on_cuda, refuse_mps
from ...errors import InputError
from ...messages import say
from ...output import Output
from ...tree import Settings
from .contenders import Contender, choose
from .measure import in_layouts, measure
from .report import as_table, plot, summarize
from .steps import Step

FORMAT_VERSION = 1


@dataclass
class Benchmark:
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
    runtime: str = "pytorch"


def _machine() -> Settings:
    cpu = f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}"
    device = device_name() if on_cuda() else cpu
    threads, version = torch.get_num_threads(), str(torch.__version__)
    return dict(device=device, threads=threads, torch=version)


def _forms(
    contender: Contender, shape: tuple[int, ...], training: bool, settings: Benchmark, files: Path
) -> dict[str, Timed]:
    """Return a contender's warmed-up steps by memory layout. A runtime chooses its own layout."""
    if settings.runtime == "pytorch" or "pytorch" in contender.variants:
        treatment = (training, settings.mask_rcnn, settings.amp, settings.compile)
        return in_layouts(partial(Step, contender, shape, *treatment))
    from .runtimes import runtime_step, write_file  # They need the onnx extra.

    path = write_file(contender, settings.mask_rcnn, files)
    return {"": warm(runtime_step(settings.runtime, path, shape, settings.mask_rcnn))}


def _case(
    contenders: list[Contender],
    size: tuple[int, int],
    training: bool,
    settings: Benchmark,
    files: Path,
) -> Settings:
    in_pytorch = settings.runtime == "pytorch"
    batch = settings.batch or (8 if in_pytorch and size[0] * size[1] <= 512**2 else 1)
    mode = "training" if training else "inference"
    model = "Mask R-CNN" if settings.mask_rcnn else "Backbone"
    title = (
        f"{model}, {mode if in_pytorch else settings.runtime}, batch {batch} at {size[0]}×{size[1]}"
    )
    say(f"\n{title}")
    forms = [_forms(each, (batch, 3, *size), training, settings, files) for each in contenders]
    rows = summarize(contenders, measure(forms, settings.rounds))
    say(as_table(rows))
    return dict(title=title, mode=mode, batch=batch, size=size, rows=rows)


def _runtime_version(settings: Benchmark) -> dict[str, str]:
    """Return the runtime's version by its name. Refuse the flags that it cannot honour."""
    if settings.amp or settings.compile:
        raise InputError(f"--amp and --compile apply to PyTorch, not to {settings.runtime}.")
    if settings.runtime == "openvino" and on_cuda():
        raise InputError("OpenVINO is timed on the CPU only. Leave out --device.")
    library = import_openvino() if settings.runtime == "openvino" else import_module("onnxruntime")
    return {settings.runtime: library.__version__}


def benchmark(settings: Benchmark) -> None:
    in_pytorch = settings.runtime == "pytorch"
    choose_device(settings.device or (None if in_pytorch else "cpu"))
    refuse_mps("benchmark, which needs the peak of memory,")
    contenders, folder = choose(settings.backbones, settings.runtime), settings.out_dir
    machine = _machine() | ({} if in_pytorch else _runtime_version(settings))
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    say(", ".join(f"{name}: {value}" for name, value in machine.items()))
    cases: list[Settings] = []
    content = dict(format_version=FORMAT_VERSION, **machine, settings=asdict(settings), cases=cases)
    modes = (True, False) if in_pytorch else (False,)
    with (
        Output(folder, ["benchmark.json", "benchmark.png"]) as output,
        TemporaryDirectory() as files,
    ):
        for size, training in product(dict.fromkeys(settings.sizes), modes):
            gc.collect()
            if settings.compile:
                # Contenders share their code, and past the limit they would silently run eagerly.
                torch.compiler.reset()
                torch._dynamo.config.cache_size_limit = 8 * len(contenders)
            cases.append(_case(contenders, size, training, settings, Path(files)))
            output.write_text("benchmark.json", json.dumps(to_builtin_types(content), indent=2))
        output.write_figure("benchmark.png", plot(cases))
    say(f"\nSaved as benchmark.json and benchmark.png in {folder}")
