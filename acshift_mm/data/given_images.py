"""Images as a Python caller holds them: paths, arrays, Pillow's images, and lists of those."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..errors import InputError
from .image_files import list_images
from .images import read_image, to_8_bits, to_bgr
from .limits import MAX_PIXELS

Given = str | PathLike[str] | np.ndarray | Image.Image
# A file, or H×W×3 pixels of uint8 in BGR. For a model that reads raw values, any array that a
# file could give it.
Picture = Path | np.ndarray


@dataclass(frozen=True)
class Reading:
    """How a model reads files. With ``raw`` it takes their channels and depth as they are."""

    raw: bool = False
    ignores_exif: bool = False


def to_rgb_image(picture: Picture, ignore_exif: bool = False) -> Image.Image:
    if isinstance(picture, Path):
        return read_image(picture, ignore_exif)
    return Image.fromarray(picture[..., ::-1])


def _from_array(pixels: np.ndarray, channel_order: str, raw: bool) -> np.ndarray:
    """Return what the model would read from a file with these pixels."""
    shape = (*pixels.shape, 1) if pixels.ndim == 2 else pixels.shape
    usual = pixels.dtype in (np.uint8, np.uint16) and shape[2:] in ((1,), (3,), (4,))
    if not pixels.size or not (usual or raw and len(shape) == 3 and pixels.dtype.kind in "uif"):
        raise InputError(
            f"An array must be H×W, H×W×3 or H×W×4, of uint8 or uint16, and this one is "
            f"{'×'.join(map(str, pixels.shape))}, of {pixels.dtype}. Pass the pixels as they were "
            "read: the model resizes and normalises them."
        )
    if shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(f"An array may have {MAX_PIXELS // 10**6} megapixels. Shrink this one.")
    channels = list(range(shape[2]))
    if channel_order == "RGB" and shape[2] in (3, 4):
        channels[:3] = 2, 1, 0
    if shape[2] == 1:
        pixels = pixels.reshape(shape[:2]).copy()
    else:
        pixels = pixels.take(channels if raw else channels[:3], axis=2)
    if raw:
        return pixels
    pixels = pixels if pixels.dtype == np.uint8 else to_8_bits(pixels)
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


def _from_pillow(image: Image.Image, reading: Reading) -> np.ndarray:
    image = image if reading.ignores_exif else ImageOps.exif_transpose(image)
    deep = image.mode[0] in "IF"
    if not reading.raw:
        image = Image.fromarray(to_8_bits(np.asarray(image))) if deep else image
        return to_bgr(image.convert("RGB"))
    if not deep and image.mode != "L":
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return _from_array(np.asarray(image), "RGB", raw=True)


def _pictures(given: object, channel_order: str, reading: Reading) -> Sequence[Picture]:
    if isinstance(given, str | PathLike):
        return list_images([Path(given).expanduser()])
    if isinstance(given, Image.Image):
        return [_from_pillow(given, reading)]
    if isinstance(given, np.ndarray) and given.ndim != 4:
        return [_from_array(given, channel_order, reading.raw)]
    if isinstance(given, list | tuple | np.ndarray):
        return [picture for each in given for picture in _pictures(each, channel_order, reading)]
    raise InputError(
        f"An image is a path, a NumPy array of H×W×3 or a Pillow image, and this is a "
        f"{type(given).__name__}. Several go in a list, or in an array of N×H×W×3."
    )


def given_images(
    given: Given | Sequence[Given], channel_order: str, reading: Reading
) -> tuple[list[Picture], bool]:
    """Return the pictures, and whether ``given`` is a collection, even if only of one."""
    if (order := channel_order.upper()) not in ("BGR", "RGB"):
        raise InputError(f"channel_order={channel_order!r} is not 'BGR' or 'RGB'.")
    pictures = list(_pictures(given, order, reading))
    if isinstance(given, str | PathLike):
        return pictures, Path(given).expanduser().is_dir()
    return pictures, isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 4
