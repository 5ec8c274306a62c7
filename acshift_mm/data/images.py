"""Image files, as users name them and keep them."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image, ImageOps

from ..errors import InputError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
_HIDDEN = (".", "__MACOSX")


def read_image(name: str | Path) -> Image.Image:
    try:
        with Image.open(name) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read as an image: {error}") from error


def visible_children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(_HIDDEN))


def images_in(folder: Path) -> list[Path]:
    """At any depth, without the hidden files that archives and file managers add."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and path.is_file()
        and not any(part.startswith(_HIDDEN) for part in path.relative_to(folder).parts)
    )


def list_images(paths: Iterable[Path]) -> list[Path]:
    """The files among ``paths``, and the images in the folders."""
    images = []
    for path in paths:
        if not (found := [path] if path.is_file() else images_in(path)):
            raise InputError(f"There is no image at {path}.")
        images += found
    return list(dict.fromkeys(images))
