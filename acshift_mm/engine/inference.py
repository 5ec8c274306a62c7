"""The arguments of ``infer``, and its files for a model that reports on each image alone."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image

from ..checkpoint.read import Settings
from ..data.given_images import Picture
from ..data.image_check import check_images
from ..data.video import Video, is_video
from ..files import save_picture, write_json
from ..messages import progress, say


@dataclass
class Inference:
    """The arguments of ``infer``. ``images`` may name videos too."""

    checkpoint: str
    images: list[Path]
    out_dir: Path
    config: str | None = None
    score_thr: float = 0.3
    gallery: list[Path] = field(default_factory=list)
    top_k: int = 10
    device: str | None = None


class Report(NamedTuple):
    results: Settings
    picture: Image
    summary: str


Reporter = Callable[[Picture], Report]


def check_inputs(request: Inference, raw: bool) -> None:
    """So that a bad file loses no work."""
    check_images([path for path in request.images if not is_video(path)], decode=True, raw=raw)
    for path in filter(is_video, request.images):
        Video(path)


def _write_image(path: Path, name: Path, report: Reporter) -> tuple[Settings, str]:
    results, picture, summary = report(path)
    save_picture(drawn := Path(f"{name}.jpg"), picture)
    return dict(image=str(path), picture=str(drawn), **results), summary


def _write_video(path: Path, name: Path, report: Reporter) -> tuple[Settings, str]:
    """Frame by frame, so that a long video needs no memory, and a stopped run keeps its part."""
    video, drawn, lines, count = Video(path), Path(f"{name}.mp4"), Path(f"{name}.jsonl"), 0
    with video.drawn_copy(drawn) as add, lines.open("w", encoding="utf-8", buffering=1) as file:
        for seconds, pixels in progress(video.frames(), path.name, video.count):
            results, picture, _ = report(pixels)
            add(picture)
            print(json.dumps(dict(frame=count, seconds=seconds, **results)), file=file)
            count += 1
    summary = f"{count} frames"
    if count < video.count:
        summary += f". Warning: its header counts {video.count}, so it may be cut short or damaged"
    return dict(video=str(path), drawn=str(drawn), results=str(lines), frames=count), summary


def write_reports(request: Inference, report: Reporter) -> None:
    entries = []
    request.out_dir.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(request.images, 1):
        write = _write_video if is_video(path) else _write_image
        entry, summary = write(path, request.out_dir / f"{number}_{path.stem}", report)
        entries.append(entry)
        say(f"[{number}/{len(request.images)}] {path}: {summary}")
    write_json(request.out_dir / "predictions.json", entries)
    say(f"Pictures and predictions.json are in {request.out_dir}")
