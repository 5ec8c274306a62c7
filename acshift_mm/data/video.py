"""Read a video's frames and write drawn ones, with OpenCV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL.Image import Image

from ..errors import InputError
from .images import to_bgr

_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv"),
    *(".ts", ".mts", ".m2ts", ".3gp"),
)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.is_dir()


class Video:
    """A file whose first frame can be read. ``count`` is the number that its header gives."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"There is no video at {path}.")
        self.path, capture = path, self._open(path)
        found, first = capture.read()
        self.fps = capture.get(cv2.CAP_PROP_FPS)
        self.count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        capture.release()
        if not found:
            raise InputError(
                f"{path} cannot be read as a video: it is damaged, or OpenCV lacks its codec."
            )
        self.size = (first.shape[1], first.shape[0])

    @staticmethod
    def _open(path: Path) -> cv2.VideoCapture:
        capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # Phones store upright videos on their side.
        return capture

    def frames(self) -> Iterator[tuple[float, np.ndarray]]:
        """Yield each frame's time in seconds, and its pixels in BGR."""
        capture = self._open(self.path)
        try:
            while (read := capture.read())[0]:
                yield round(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3), read[1]
        finally:
            capture.release()

    @contextmanager
    def drawn_copy(self, path: Path) -> Iterator[Callable[[Image], object]]:
        """Yield a function that adds a frame to an MP4, which plays however the block ends."""
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(path.absolute()), codec, self.fps, self.size)
        if not writer.isOpened():
            raise InputError(f"OpenCV cannot write {path}, as MPEG-4 at {self.fps:g} frames/s.")
        try:
            yield lambda picture: writer.write(to_bgr(picture.resize(self.size)))
        finally:
            writer.release()
