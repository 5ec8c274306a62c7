"""Pillow refuses large photos by a global limit. Delete this when ``Image.open`` takes one."""

from PIL import Image


def allow_pixels(count: int) -> None:
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, count)
