"""CUHK03 (Li et al. 2014) as ``cuhk-03.mat``, under the 767/700 split of Zhong et al. (2017)."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
from PIL import Image
from scipy.io import loadmat

from ...errors import InputError
from .crops import Crop, Splits

MAT_NAME = "cuhk-03.mat"


@lru_cache(maxsize=2)
def _opened(path: Path, process: int) -> Any:
    """Open the file once per process, because a handle does not survive a fork."""
    return h5py.File(path, "r", locking=False)


@dataclass(frozen=True)
class _Images:
    """A reader of the .mat file's images, by the name PAIR_PERSON_CAMERA_SHOT.png (from 1)."""

    path: Path
    variant: str

    def __call__(self, name: str) -> Image.Image:
        try:
            mat = _opened(self.path, os.getpid())
            pair, person, _, shot = (int(part) - 1 for part in Path(name).stem.split("_"))
            # MATLAB stores each array transposed.
            cells = mat[mat[self.variant][0, pair]]
            pixels = mat[cells[shot, person]][()].T
            if pixels.ndim != 3:
                raise ValueError("its cell is empty")
            return Image.fromarray(pixels)
        except (OSError, KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read the {self.variant} image {name} from {self.path}: {error}"
            ) from error


def read_mat(path: Path, variant: str) -> Splits:
    name, home = f"cuhk03_new_protocol_config_{variant}.mat", path.absolute().parent
    file = next((f / name for f in (home, home.parent) if (f / name).is_file()), None)
    if file is None:
        raise InputError(
            f"{path} needs the 767/700 split beside it or one folder up. Get {name} from "
            "https://github.com/zhunzhong07/person-re-ranking"
        )
    try:
        protocol = loadmat(file, squeeze_me=True)
        columns = (protocol[key] for key in ("filelist", "labels", "camId"))
        crops = [Crop(str(n), int(i), int(c)) for n, i, c in zip(*columns, strict=True)]
        train, query, gallery = (
            [crops[int(number) - 1] for number in protocol[f"{split}_idx"]]
            for split in ("train", "query", "gallery")
        )
    except Exception as error:  # A damaged file can fail at any depth of the reader.
        raise InputError(f"{file} is not a whole split file: {error!r}") from error
    return Splits(path, train, query, gallery, _Images(path, variant))
