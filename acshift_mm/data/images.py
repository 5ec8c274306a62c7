"""The one reader of images, for every task and command.

Pillow decodes. OpenCV takes what Pillow would cut to 8 bits or does not know: 16-bit and float
colour. The EXIF turn is applied here for both, because they disagree on it format by format.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from ..errors import ImageError
from .image_formats import is_camera_raw, pillow_formats, remedy
from .limits import MAX_PIXELS

_WIDTH, _HEIGHT, _BITS, _ORIENTATION = 256, 257, 258, 274
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UNDONE_BY = {6: 8, 8: 6}
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
# GIS programs mark missing pixels with the lowest float.
_NO_DATA = 1e30
_TOO_LARGE = f"the limit is {MAX_PIXELS // 10**6} megapixels. Shrink it, or cut it into tiles"


class Header(NamedTuple):
    """An image's header. ``stored`` is (width, height) before EXIF turns; ``deep``, over 8 bits."""

    stored: tuple[int, int]
    orientation: int = 1
    deep: bool = False
    has_frames: bool = False
    has_alpha: bool = False

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation >= 5 else self.stored


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Stretch values linearly from the darkest to the brightest into uint8, all channels alike.

    One value in 10,000 at each end is clipped, so that a hot pixel does not darken the rest.
    Missing values become black.
    """
    valid = np.abs(values) < _NO_DATA if values.dtype.kind == "f" else None
    known = values.flatten() if valid is None else values[valid]
    if not known.size:
        return np.zeros(values.shape, np.uint8)
    clipped = known.size // 10_000
    known.partition((clipped, -1 - clipped))
    low, high = float(known[clipped]), float(known[-1 - clipped])
    if low == high:
        low, high = float(known.min()), float(known.max())
    scaled = values.astype(np.promote_types(values.dtype, np.float32))
    if valid is not None:
        scaled[~valid] = low
    scaled -= low
    scaled *= 255 / ((high - low) or 1)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def _orientation(tag: object) -> int:
    return int(tag) if isinstance(tag, int) and tag in _TURNS else 1


class _ImageFile:
    """An open file, with its header read."""

    def __init__(self, name: str | Path, file: BinaryIO) -> None:
        self.file, self.image = file, None
        if not (start := file.read(132)):
            raise ValueError("it is empty")
        self.is_tiff = start.startswith(tuple(TiffImagePlugin.PREFIXES))
        if is_camera_raw(name):
            raise ValueError(remedy(name, start))
        with suppress(UnidentifiedImageError):
            self.image = Image.open(file, formats=pillow_formats())
        if self.is_tiff:
            self.header = self._tiff_header(start)
        elif self.image:
            self.header = self._pillow_header(self.image)
        elif (pixels := self._by_opencv()) is not None:
            self.header = Header((pixels.shape[1], pixels.shape[0]), deep=pixels.itemsize > 1)
        else:
            raise ValueError(remedy(name, start) or "it is damaged, or of no known format")
        width, height = self.header.stored
        if width * height > MAX_PIXELS:
            raise ValueError(f"it is {width}×{height}, and {_TOO_LARGE}")

    def _tiff_header(self, start: bytes) -> Header:
        """Read the header from the tags: only some Pillow releases turn ``size`` upright."""
        tags = TiffImagePlugin.ImageFileDirectory_v2(start[: 16 if start[2] == 43 else 8])
        self.file.seek(tags.next)
        tags.load(self.file)
        if _WIDTH not in tags or _HEIGHT not in tags:
            raise ValueError("it is truncated")
        orientation, deep = _orientation(tags.get(_ORIENTATION)), max(tags.get(_BITS, (1,))) > 8
        alpha = bool(self.image and self.image.mode.endswith("A"))
        return Header((tags[_WIDTH], tags[_HEIGHT]), orientation, deep, bool(tags.next), alpha)

    def _pillow_header(self, image: Image.Image) -> Header:
        orientation = 1
        if "exif" in image.info:
            with suppress(SyntaxError, ValueError, OSError, struct.error):  # As viewers do.
                (exif := Image.Exif()).load(image.info["exif"])
                orientation = _orientation(exif.get(_ORIENTATION))
        deep = image.mode[0] in "IF"
        if image.format == "PNG":
            self.file.seek(24)
            deep = self.file.read(1) == b"\x10"
        elif image.format in ("PPM", "JPEG2000") and not deep:  # Pillow does not tell.
            small_enough = image.width * image.height <= MAX_PIXELS
            pixels = self._by_opencv() if small_enough else None
            deep = pixels is not None and pixels.itemsize > 1
        # An MPO is a phone's JPEG with a preview.
        has_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        return Header(image.size, orientation, deep, has_frames, image.mode.endswith("A"))

    def _by_opencv(self) -> np.ndarray | None:
        self.file.seek(0)
        return cv2.imdecode(np.frombuffer(self.file.read(), np.uint8), cv2.IMREAD_UNCHANGED)

    def _decode(self) -> Image.Image:
        if self.image and self.image.mode[0] in "IF":
            return Image.fromarray(to_8_bits(np.asarray(self.image)))
        if self.image and not self.header.deep:
            self.image.load()
            self.image.info.pop("transparency", None)
            return self.image
        if (pixels := self._by_opencv()) is None:
            raise ValueError("it is damaged, or has other than 1, 3 or 4 channels")
        if pixels.ndim == 3:
            pixels = pixels[..., 2::-1] if pixels.shape[2] > 2 else pixels[..., 0]
        return Image.fromarray(to_8_bits(pixels) if self.header.deep else pixels)

    def rgb(self, ignore_exif: bool) -> Image.Image:
        image, turn = self._decode(), self.header.orientation
        image = image if image.mode == "RGB" else image.convert("RGB")
        if self.is_tiff:  # Both decoders have turned it.
            turn = _UNDONE_BY.get(turn, turn) if ignore_exif else 1
        elif ignore_exif:
            turn = 1
        return image.transpose(_TURNS[turn]) if turn in _TURNS else image

    def seems_cut_short(self) -> bool:
        if not self.image or not (ending := _ENDINGS.get(self.image.format or "")):
            return False
        self.file.seek(-len(ending), 2)
        return self.file.read() != ending

    def verify(self) -> None:
        if self.image and self.image.format in ("JPEG", "MPO"):
            self.image.draft(None, (1, 1))  # Reads every byte, in a third of the time.
        self._decode()


@contextmanager
def _opened(name: str | Path, file: BinaryIO | None = None) -> Iterator[_ImageFile]:
    try:
        with file or open(name, "rb") as source:
            yield _ImageFile(name, source)
    except Image.DecompressionBombError as error:
        raise ImageError(f"{name} cannot be read as an image: {_TOO_LARGE}.") from error
    except Exception as error:  # A damaged file can fail at any depth of a decoder.
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        reason = reason.partition("\n")[0].rstrip(".")
        raise ImageError(f"{name} cannot be read as an image: {reason}.") from error


def read_header(name: str | Path, decode: bool = False) -> Header:
    """Read the header. Test the pixels too with ``decode``, or if a JPEG or PNG lacks its end."""
    with _opened(name) as file:
        if decode or file.seems_cut_short():
            file.verify()
        return file.header


def read_image(
    name: str | Path, ignore_exif: bool = False, file: BinaryIO | None = None
) -> Image.Image:
    """Read 8-bit RGB, upright unless ``ignore_exif``, from ``file`` if given or else the disk."""
    with _opened(name, file) as opened:
        return opened.rgb(ignore_exif)


def _fitted(image: Image.Image, side: int) -> tuple[int, int]:
    """Return the size within a square. Pillow's ``thumbnail`` can round a side down to nothing."""
    scale = min(side / max(image.size), 1)
    return max(round(image.width * scale), 1), max(round(image.height * scale), 1)


def read_reduced(name: str | Path, side: int) -> Image.Image:
    """Read an image shrunk to fit a square. A large JPEG is decoded at a fraction of its size."""
    with _opened(name) as opened:
        if opened.image:
            opened.image.draft(None, _fitted(opened.image, side))
        image = opened.rgb(ignore_exif=False)
    return image.resize(_fitted(image, side), reducing_gap=2)


def to_bgr(image: Image.Image) -> np.ndarray:
    """Convert to OpenMMLab's BGR array, in strips, as Pillow would make two whole copies."""
    pixels, rows = np.empty((image.height, image.width, 3), np.uint8), 1024
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        cv2.cvtColor(np.asarray(strip), cv2.COLOR_RGB2BGR, pixels[top : top + rows])
    return pixels
