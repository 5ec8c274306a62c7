"""Compile the C++ kernels on first use, and keep the result beside PyTorch's own caches.

They include no PyTorch header, so they compile in seconds and fit any version.
"""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch

_SOURCES = [Path(__file__).with_name(name) for name in ("norm_relu.cpp", "shift_conv.cpp")]
_FLAGS = "-O3 -std=c++17 -fPIC -shared -fopenmp -fno-trapping-math -ffp-contract=fast"
# Not -march=native: the machines of a cluster may share one cache.
_VECTORS = {
    "AVX512": "-mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma",
    "AVX2": "-mavx2 -mfma",
}


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _is_intact(library: Path) -> bool:
    """Loading a truncated library kills the process with SIGBUS, so it is checked first."""
    checksum = library.with_suffix(".sha256")
    return library.exists() and checksum.exists() and checksum.read_bytes() == _digest(library)


def _compile(flags: str, library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        built, compiler = Path(folder, library.name), os.environ.get("CXX", "c++")
        command = [*shlex.split(compiler), *flags.split(), *map(str, _SOURCES), "-o", str(built)]
        try:
            subprocess.run(command, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise OSError(
                f"they need a C++17 compiler with OpenMP, such as g++, and {compiler!r} failed"
            ) from error
        built.with_suffix(".sha256").write_bytes(_digest(built))
        for suffix in (".so", ".sha256"):
            built.with_suffix(suffix).replace(library.with_suffix(suffix))


def load_library() -> ctypes.CDLL:
    """Raises ``OSError`` with the reason where the kernels cannot be had."""
    if not hasattr(torch.library, "register_autograd"):
        raise OSError("they need PyTorch 2.4 or later")
    flags = f"{_FLAGS} {_VECTORS.get(torch.backends.cpu.get_cpu_capability(), '')}"
    key = f"{flags} {platform.machine()} {platform.libc_ver()}".encode()
    key += b"".join(source.read_bytes() for source in _SOURCES)
    cache = Path(torch.hub.get_dir()).with_name("acshift_mm")
    library = cache / f"cpu_{hashlib.sha256(key).hexdigest()[:16]}.so"
    if not _is_intact(library):
        _compile(flags, library)
    return ctypes.CDLL(str(library))
