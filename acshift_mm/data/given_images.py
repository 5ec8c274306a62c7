"""Images as a Python caller holds them: paths, arrays, Pillow's images, and lists of those."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..errors import InputError
from .image_files import list_images
from .images import read_image, to_8_bits, to_bgr
from .limits import MAX_PIXELS

Given = str | PathLike[str] | np.ndarray | Image.Image
# A file, or H×W×3 pixels of uint8 in BGR.
Picture = Path | np.ndarray


def to_rgb_image(picture: Picture, ignore_exif: bool = False) -> Image.Image:
    if isinstance(picture, Path):
        return read_image(picture, ignore_exif)
    return Image.fromarray(picture[..., ::-1])


def _from_array(pixels: np.ndarray, channel_order: str) -> np.ndarray:
    shape = (*pixels.shape, 1) if pixels.ndim == 2 else pixels.shape
    if pixels.dtype != np.uint8 or len(shape) != 3 or shape[2] not in (1, 3, 4) or not pixels.size:
        raise InputError(
            f"An array must be H×W×3 or H×W, of uint8 from 0 to 255, and this one is "
            f"{'×'.join(map(str, pixels.shape))}, of {pixels.dtype}. Pass the pixels as they were "
            "read: the model resizes and normalises them."
        )
    if shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(f"An array may have {MAX_PIXELS // 10**6} megapixels. Shrink this one.")
    channels = [0, 0, 0] if shape[2] == 1 else [0, 1, 2] if channel_order == "BGR" else [2, 1, 0]
    return pixels.reshape(shape).take(channels, axis=2)


def _pictures(given: object, channel_order: str) -> Sequence[Picture]:
    if isinstance(given, str | PathLike):
        return list_images([Path(given).expanduser()])
    if isinstance(given, Image.Image):
        upright = ImageOps.exif_transpose(given)
        if upright.mode[0] in "IF":
            upright = Image.fromarray(to_8_bits(np.asarray(upright)))
        return [to_bgr(upright.convert("RGB"))]
    if isinstance(given, np.ndarray) and given.ndim != 4:
        return [_from_array(given, channel_order)]
    if isinstance(given, list | tuple | np.ndarray):
        return [picture for each in given for picture in _pictures(each, channel_order)]
    raise InputError(
        f"An image is a path, a NumPy array of H×W×3 or a Pillow image, and this is a "
        f"{type(given).__name__}. Several go in a list, or in an array of N×H×W×3."
    )


def given_images(given: Given | Sequence[Given], channel_order: str) -> tuple[list[Picture], bool]:
    """Return the pictures, and whether ``given`` is a collection, even if only of one."""
    if (order := channel_order.upper()) not in ("BGR", "RGB"):
        raise InputError(f"channel_order={channel_order!r} is not 'BGR' or 'RGB'.")
    pictures = list(_pictures(given, order))
    if isinstance(given, str | PathLike):
        return pictures, Path(given).expanduser().is_dir()
    return pictures, isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 4
