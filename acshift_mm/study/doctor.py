"""What is installed, and which known conflicts it has. Works where imports fail."""

import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib import metadata

from packaging.version import Version

from ..compat.missing_libraries import HEADLESS_OPENCV
from ..version import __version__

# Distributions that install the same files. The first of each is the one that we test with.
RIVALS = (
    ("mmengine", "mmengine-lite", "onedl-mmengine"),
    ("mmcv-lite", "mmcv", "mmcv-full", "onedl-mmcv"),
    ("mmdet", "onedl-mmdetection"),
    ("mmpretrain", "onedl-mmpretrain"),
)
_OTHERS = ("torch", "torchvision", "numpy", "opencv-python", "opencv-python-headless", "setuptools")

_PROBE = """
import acshift_mm
from acshift_mm.compat import missing_libraries, mmcv_ops
try:
    import torch, mmcv.ops, mmdet.models, mmengine.utils
    mmengine.utils.get_installed_path("mmdet")
    mmcv.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
except ImportError as error:
    raise SystemExit(missing_libraries.remedy(error) or str(error))
print("the bridge, on torchvision's kernels" if mmcv_ops.in_use() else "compiled mmcv")
print(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU")
"""


def installed() -> dict[str, str]:
    names = [*_OTHERS, *(name for group in RIVALS for name in group), "torchreid"]
    found = {(d.name or "").lower().replace("_", "-"): d.version for d in metadata.distributions()}
    return {name: found[name] for name in names if name in found}


def conflicts(versions: Mapping[str, str]) -> Iterator[str]:
    def at_least(name: str, version: str) -> bool:
        return name in versions and Version(versions[name]) >= Version(version)

    for group in RIVALS:
        if len(present := [name for name in group if name in versions]) > 1:
            # The forks require one another.
            forked = "onedl-mmdetection" in versions and present[-1].startswith("onedl")
            kept = present[-1 if forked else 0]
            yield (
                f"{' and '.join(present)} overwrite one another's files. Run: pip uninstall -y "
                f'{" ".join(present)} && pip install "{kept}=={versions[kept]}"'
            )
    for mmcv in RIVALS[1]:
        fits = at_least(mmcv, "2.0.0rc4") and not at_least(mmcv, "2.2")
        if "mmdet" in versions and mmcv in versions and not fits:
            yield (
                f"mmdet {versions['mmdet']} refuses {mmcv} {versions[mmcv]}. Run: pip uninstall "
                f'-y {mmcv} && pip install "mmcv-lite==2.1.0"'
            )
    if "mmengine" in versions and at_least("setuptools", "82"):
        yield (
            'Outside our commands, mmengine needs pkg_resources to read an "mmdet::" base. Run: '
            'pip install "setuptools<81"'
        )
    if "torch" in versions and at_least("numpy", "2") and not at_least("torch", "2.3"):
        yield f'torch {versions["torch"]} cannot use NumPy 2. Run: pip install "numpy<2"'


def _explain(failure: str) -> str:
    if "undefined symbol" in failure or "DLL load failed" in failure:
        return (
            "mmcv was compiled for another PyTorch. Run: pip uninstall -y mmcv && pip install "
            '"mmcv-lite==2.1.0"'
        )
    if "cv2" in failure:
        return f"OpenCV is damaged ({failure}). Run: {HEADLESS_OPENCV}"
    return failure


def examine() -> tuple[dict[str, str], list[str]]:
    """Return facts and problems. Imports are tried in a subprocess, where a crash is harmless."""
    versions = installed()
    facts = {"acshift-mm": __version__, "python": platform.python_version(), **versions}
    problems = list(conflicts(versions))
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True)
    if probe.returncode == 0:
        facts["ops"], facts["device"] = probe.stdout.splitlines()[-2:]
    elif not problems:
        problems.append(_explain(probe.stderr.strip().rpartition("\n")[2] or "An import crashed."))
    return facts, problems
