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


def load_library() -> ctypes.CDLL:
    """Raises ``OSError`` with the reason where the kernels cannot be had."""
    if not hasattr(torch.library, "register_autograd"):
        raise OSError("they need PyTorch 2.4 or later")
    flags = f"{_FLAGS} {_VECTORS.get(torch.backends.cpu.get_cpu_capability(), '')}"
    key = f"{flags} {platform.machine()} {platform.libc_ver()}".encode()
    key += b"".join(source.read_bytes() for source in _SOURCES)
    cache = Path(torch.hub.get_dir()).with_name("acshift_mm")
    path = cache / f"cpu_{hashlib.sha256(key).hexdigest()[:16]}.so"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            built, compiler = Path(folder, path.name), os.environ.get("CXX", "c++")
            command = [
                *shlex.split(compiler),
                *flags.split(),
                *map(str, _SOURCES),
                "-o",
                str(built),
            ]
            try:
                subprocess.run(command, check=True, capture_output=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise OSError(
                    f"they need a C++17 compiler with OpenMP, such as g++, and {compiler!r} failed"
                ) from error
            built.replace(path)
    return ctypes.CDLL(str(path))
