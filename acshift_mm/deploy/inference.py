"""The arguments of ``infer``, and its files for a model that reports on each image alone."""

import errno
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL.Image import Image

from ..data.given_images import Picture
from ..data.image_check import check_images
from ..data.video_names import is_video
from ..errors import InputError, format_list
from ..files import growing_list, save_picture
from ..messages import progress, say
from ..output import Output, named_by
from ..tree import Settings

if TYPE_CHECKING:
    from ..data.video import Video

PREDICTIONS = "predictions.json"


@dataclass
class Inference:
    """The arguments of ``infer``. ``images`` may name videos too."""

    checkpoint: str
    images: list[Path]
    out_dir: Path
    config: str | None = None
    cfg_options: Settings = field(default_factory=dict)
    score_thr: float | None = None
    gallery: list[Path] = field(default_factory=list)
    top_k: int = 10
    device: str | None = None
    reid: str | None = None
    max_distance: float | None = None
    reid_classes: list[str] = field(default_factory=list)


class Naming(NamedTuple):
    """How a detector's people are to be named."""

    reid: str | Path
    gallery: list[Path]
    max_distance: float | None
    classes: Sequence[str]


def naming_from(
    reid: str | Path | None, gallery: list[Path], max_distance: float | None, classes: Sequence[str]
) -> Naming | None:
    if not (reid or gallery or classes or max_distance is not None):
        return None
    if not (reid and gallery):
        raise InputError("To name people, a detector needs both --reid MODEL and --gallery FOLDER.")
    if max_distance is not None and not max_distance > 0:
        raise InputError(f"--max-distance must be above 0, and is {max_distance}.")
    return Naming(reid, gallery, max_distance, [classes] if isinstance(classes, str) else classes)


class Report(NamedTuple):
    results: Settings
    picture: Image
    summary: str


Reporter = Callable[[Picture], Report]


def _names(number: int, path: Path) -> list[str]:
    return [
        f"{number}_{path.stem}{end}"
        for end in ((".mp4", ".jsonl") if is_video(path) else (".jpg",))
    ]


def _open_video(path: Path) -> "Video":
    from ..data.video import Video  # Only videos need PyAV.

    return Video(path)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does, so that the open files are finished."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _json_lines(path: str) -> Iterator[Callable[[Settings], None]]:
    """Give a function that appends a line of JSON. A line that does not fit is taken back."""

    def append(entry: Settings) -> None:
        line, end = f"{json.dumps(entry)}\n".encode(), file.tell()
        if file.write(line) < len(line):
            file.truncate(end)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    with open(path, "wb", buffering=0) as file:
        yield append


def _write_video(video: "Video", entry: Settings, report: Reporter) -> str:
    """Write frame by frame, so that a long video needs no memory, and a stop keeps its part."""
    from ..data.video_copy import drawn_copy

    with (
        _exit_on_sigterm(),
        _json_lines(entry["results"]) as append,
        drawn_copy(video, Path(entry["drawn"])) as add,
        closing(video.frames()) as frames,
    ):
        for frame in progress(frames, video.path.name, video.count):
            found, picture, _ = report(frame.pixels)
            add(picture, frame)
            seconds = round(float(frame.time * video.time_base), 6)
            append(dict(frame=entry["frames"], seconds=seconds, **found))
            entry["frames"] += 1
    entry["complete"] = not video.damaged
    return f"{entry['frames']} frames{', cut short or damaged' * video.damaged}"


def write_reports(request: Inference, raw: bool, make_reporter: Callable[[], Reporter]) -> None:
    """Check the inputs, claim the results, and then write each input's as soon as it is done."""
    folder, inputs = request.out_dir, request.images
    check_images([path for path in inputs if not is_video(path)], decode=True, raw=raw)
    videos = {path: _open_video(path) for path in filter(is_video, inputs)}
    names = [_names(number, path) for number, path in enumerate(inputs, 1)]
    earlier = (path.name for path in named_by(folder / PREDICTIONS, "picture", "drawn", "results"))
    with Output(folder, [PREDICTIONS, *chain(*names), *earlier], inputs) as output:
        report = make_reporter()
        output.start_writing()
        with growing_list(folder / PREDICTIONS) as append:
            for number, (path, (drawn, *lines)) in enumerate(zip(inputs, names, strict=True), 1):
                if path in videos:
                    files = dict(drawn=str(folder / drawn), results=str(folder / lines[0]))
                    entry = dict(video=str(path), **files, frames=0, complete=False)
                    try:
                        summary = _write_video(videos[path], entry, report)
                    finally:
                        append(entry)
                else:
                    results, picture, summary = report(path)
                    save_picture(folder / drawn, picture)
                    append(dict(image=str(path), picture=str(folder / drawn), **results))
                say(f"[{number}/{len(inputs)}] {path}: {summary}")
    say(f"Pictures and {PREDICTIONS} are in {folder}")
    if damaged := [path for path, video in videos.items() if video.damaged]:
        raise InputError(
            f"Cut short or damaged: {format_list(damaged)}. The frames that could be read have "
            "their results. For the rest, copy or download the video again."
        )
