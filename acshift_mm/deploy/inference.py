"""The arguments of ``infer``, and its files for a model that reports on each image alone."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image

from ..data.given_images import Picture
from ..data.image_check import check_images
from ..data.video import Video, is_video
from ..files import growing_list, save_picture
from ..messages import progress, say
from ..output import Output, named_by
from ..tree import Settings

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


def _write_video(path: Path, entry: Settings, report: Reporter) -> str:
    """Write frame by frame, so that a long video needs no memory, and a stop keeps its part."""
    video, results = Video(path), Path(entry["results"])
    with (
        results.open("w", encoding="utf-8", buffering=1) as lines,
        video.drawn_copy(Path(entry["drawn"])) as add,
    ):
        for seconds, pixels in progress(video.frames(), path.name, video.count):
            found, picture, _ = report(pixels)
            add(picture)
            print(json.dumps(dict(frame=entry["frames"], seconds=seconds, **found)), file=lines)
            entry["frames"] += 1
    summary = f"{entry['frames']} frames"
    if entry["frames"] < video.count:
        summary += f". Warning: its header counts {video.count}, so it may be cut short or damaged"
    return summary


def write_reports(request: Inference, raw: bool, make_reporter: Callable[[], Reporter]) -> None:
    """Check the inputs, claim the results, and then write each input's as soon as it is done."""
    folder, inputs = request.out_dir, request.images
    check_images([path for path in inputs if not is_video(path)], decode=True, raw=raw)
    for path in filter(is_video, inputs):
        Video(path)
    names = [_names(number, path) for number, path in enumerate(inputs, 1)]
    earlier = (path.name for path in named_by(folder / PREDICTIONS, "picture", "drawn", "results"))
    with Output(folder, [PREDICTIONS, *chain(*names), *earlier], inputs) as output:
        report = make_reporter()
        output.start_writing()
        with growing_list(folder / PREDICTIONS) as append:
            for number, (path, (drawn, *lines)) in enumerate(zip(inputs, names, strict=True), 1):
                if lines:
                    files = dict(drawn=str(folder / drawn), results=str(folder / lines[0]))
                    entry = dict(video=str(path), **files, frames=0)
                    try:
                        summary = _write_video(path, entry, report)
                    finally:
                        append(entry)
                else:
                    results, picture, summary = report(path)
                    save_picture(folder / drawn, picture)
                    append(dict(image=str(path), picture=str(folder / drawn), **results))
                say(f"[{number}/{len(inputs)}] {path}: {summary}")
    say(f"Pictures and {PREDICTIONS} are in {folder}")
