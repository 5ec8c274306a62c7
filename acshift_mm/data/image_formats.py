"""Which files are images, and what a format needs that the libraries cannot decode alone."""

from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import cv2
from PIL import Image

from ..compat.pillow_limit import allow_pixels
from .limits import MAX_PIXELS

# A file with such a name is meant as an image, so it is an error if it is none.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".jp2", ".pbm", ".pgm", ".ppm", ".pnm"),
}
# Pillow knows these by their headers, but they are no pictures, or it would start Ghostscript.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
# Most are TIFF files, of which Pillow would give the thumbnail.
_CAMERA_RAW = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"}
_HEIC = "HEIC needs a plugin: pip install pillow-heif"
_JPEG_XL = "JPEG XL needs a plugin: pip install pillow-jxl-plugin"
# The offset and the bytes by which a format is known, whatever the file is called.
_REMEDIES = {
    **{(4, b"ftyp" + brand): _HEIC for brand in (b"heic", b"heix", b"hevc", b"mif1", b"msf1")},
    (4, b"ftypavif"): "AVIF needs a whole file and Pillow 11.3: pip install -U pillow",
    (0, b"\xff\x0a"): _JPEG_XL,
    (4, b"JXL "): _JPEG_XL,
    (128, b"DICM"): "DICOM is not read: convert it to 16-bit PNG",
    (0, b"v/1\x01"): "OpenEXR is not read: convert it to float TIFF",
}


@cache
def pillow_formats() -> list[str]:
    """Return the formats for ``Image.open``, after loading plugins and setting the pixel limit."""
    Image.preinit()  # The usual formats are tried first.
    Image.init()
    with suppress(ImportError):
        import_module("pillow_heif").register_heif_opener()
    with suppress(ImportError):
        import_module("pillow_jxl")
    allow_pixels(MAX_PIXELS)
    return [name for name in Image.ID if name not in _NOT_PICTURES]


def is_camera_raw(path: str | Path) -> bool:
    return str(path)[-4:].lower() in _CAMERA_RAW


def remedy(path: str | Path, start: bytes) -> str | None:
    """Return advice for a picture that no decoder knows. ``start`` is its first 132 bytes."""
    if is_camera_raw(path):
        return "a camera's raw files are not read: export them as JPEG or TIFF"
    if str(path).lower().endswith((".heic", ".heif")) and "HEIF" not in pillow_formats():
        return _HEIC
    fitting = (text for (at, sign), text in _REMEDIES.items() if start.startswith(sign, at))
    return next(fitting, None)


def needs_plugin(path: Path) -> str | None:
    """Return the remedy for a picture that our decoders cannot read, or None for other files."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return remedy(path, file.read(132))


def is_image(path: Path) -> bool:
    """Tell whether a file is an image: by a usual suffix, and otherwise by its content."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if is_camera_raw(path) or not path.is_file():
        return False
    try:
        Image.open(path, formats=pillow_formats()).close()
    except Image.DecompressionBombError:
        pass
    except Exception:  # Each of Pillow's plugins fails in its own way.
        return path.suffix.lower() in (".hdr", ".pam", ".pfm") and cv2.haveImageReader(str(path))
    return True
