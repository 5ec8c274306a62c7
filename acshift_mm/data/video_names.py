"""Which inputs are videos. Telling them from images needs no PyAV."""

from pathlib import Path

_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv"),
    *(".ts", ".mts", ".m2ts", ".3gp"),
)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.is_dir()
