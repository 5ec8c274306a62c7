"""``infer`` on videos. OpenCV reads back what PyAV wrote."""

import json
import os
import signal
import sys
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import acshift_mm
from acshift_mm.data.given_images import to_rgb_image
from acshift_mm.data.image_files import images_in
from acshift_mm.deploy.inference import Inference, Report, write_reports
from acshift_mm.errors import InputError
from tests.helpers import cli, read_json

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and limits on file size")


@pytest.fixture
def video(shapes, tmp_path):
    writer = cv2.VideoWriter(
        str(path := tmp_path / "clip.AVI"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (160, 120)
    )
    for image in images_in(shapes)[:4]:
        writer.write(cv2.resize(cv2.imread(str(image)), (160, 120)))
    writer.release()
    return path


@pytest.fixture
def photo(shapes):
    return images_in(shapes)[0]


def record(path, codec="mpeg4", times=range(20), tick="1/25", size=(64, 48), turn=0, **options):
    """Write a video of blurred noise, with a frame at each of ``times`` ticks."""
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, 1 / Fraction(tick))
        stream.width, stream.height = size
        for time in times:
            pixels = cv2.resize(np.random.randint(0, 255, (3, 4, 3), np.uint8), size)
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            frame.pts, frame.time_base = time, Fraction(tick)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if turn:  # The track's matrix, as a phone writes it.
        content, (sin, cos) = bytearray(path.read_bytes()), np.sin(np.radians([turn, turn + 90]))
        start, matrix = content.index(b"tkhd") + 44, np.array([cos, sin, 0, -sin, cos]).round()
        content[start : start + 20] = (matrix * 2**16).astype(">i4").tobytes()
        path.write_bytes(content)
    return path


def played(path):
    """Return the frames, their times in seconds, and the header's rate."""
    capture, frames, times = cv2.VideoCapture(str(path)), [], []
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    while (read := capture.read())[0]:
        frames.append(read[1])
        times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    return frames, times, capture.get(cv2.CAP_PROP_FPS)


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def copy(*inputs, before=lambda number: None, results=None):
    """Run ``infer``'s writing with a model that draws nothing, and return the entries."""
    numbers, folder = count(), inputs[0].parent / "out"

    def report(picture):
        before(next(numbers))
        return Report(results or {}, to_rgb_image(picture), "")

    write_reports(Inference("", list(inputs), folder), False, lambda: report)
    return read_json(folder / "predictions.json")


def test_a_video_is_drawn_with_results_per_frame(trained, video, photo, tmp_path):
    flags = ["--score-thr", 0.1, "--out-dir", tmp_path]
    assert cli("infer", trained / "epoch_12.pth", video, photo, *flags) == 0
    first, second = read_json(tmp_path / "predictions.json")
    assert (first["video"], first["frames"], second["image"]) == (str(video), 4, str(photo))
    drawn, _, rate = played(first["drawn"])
    assert rate == 5 and [frame.shape for frame in drawn] == [(120, 160, 3)] * 4
    lines = lines_of(tmp_path / "1_clip.jsonl")
    assert [(line["frame"], line["seconds"]) for line in lines] == [(n, n / 5) for n in range(4)]
    detector = acshift_mm.load(trained / "epoch_12.pth", score_thr=0.1)
    for line, found in zip(lines, detector(played(video)[0]), strict=True):
        assert [each["score"] for each in line["objects"]] == found.scores.tolist()


@pytest.mark.parametrize(
    "name, codec, times, tick",
    [
        ("fast.mp4", "libx264", range(9), "500/105611"),
        ("faster.mov", "libx264", range(9), "1/10000"),
        ("time_lapse.mp4", "libx264", range(4), "60"),
        ("uneven.webm", "libvpx", [0, 31, 70, 95, 1500, 1533], "1/1000"),
        ("reordered.avi", "libx264", range(9), "1/25"),
        ("late_start.ts", "libx264", range(500, 509), "1001/30000"),
        ("single.mkv", "mpeg4", [0], "1/25"),
    ],
)
def test_the_copy_and_the_results_keep_each_frames_time(name, codec, times, tick, tmp_path):
    (entry,) = copy(record(tmp_path / name, codec, times, tick))
    expected = pytest.approx([float((t - times[0]) * Fraction(tick)) for t in times], abs=1e-6)
    assert [line["seconds"] for line in lines_of(entry["results"])] == expected
    assert played(entry["drawn"])[1] == expected and entry["complete"]


@pytest.mark.parametrize(
    "size, turn", [((65, 47), 0), ((64, 48), 90), ((65, 48), 270), ((64, 48), 180)]
)
def test_the_copy_is_upright_and_of_the_same_size(size, turn, tmp_path):
    source = record(tmp_path / "phone.mp4", times=range(3), size=size, turn=turn)
    given, drawn = (np.array(played(path)[0], int) for path in (source, copy(source)[0]["drawn"]))
    assert drawn.shape == given.shape == (3, *(size if turn % 180 else size[::-1]), 3)
    assert np.abs(drawn - given).mean() < 8


def test_a_stopped_run_keeps_its_frames(classifier, video, tmp_path, monkeypatch):
    from acshift_mm.deploy import classification as task

    draw, calls = task._draw, iter(range(9))

    def stop_at_the_third(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return draw(*arguments)

    monkeypatch.setattr(task, "_draw", stop_at_the_third)
    assert cli("infer", classifier, video, "--out-dir", tmp_path) == 130
    assert [len(line["classes"]) for line in lines_of(tmp_path / "1_clip.jsonl")] == [3, 3]
    assert len(played(tmp_path / "1_clip.mp4")[0]) == 2


@posix
def test_the_copy_plays_after_a_kill_or_a_termination(tmp_path):
    def stop(number):
        if number == 9:
            # SIGKILL would leave the bytes that are on the disk now.
            (tmp_path / "killed.mp4").write_bytes((tmp_path / "out/1_a.mp4").read_bytes())
            signal.raise_signal(signal.SIGTERM)

    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        copy(record(tmp_path / "a.mp4"), before=stop)
    (entry,) = read_json(tmp_path / "out/predictions.json")
    assert entry["frames"] == len(played(entry["drawn"])[0]) == 9 and not entry["complete"]
    assert len(played(tmp_path / "killed.mp4")[0]) >= 8
    assert signal.getsignal(signal.SIGTERM) == handler


@posix
@pytest.mark.parametrize("results, name", [({}, "1_a.mp4"), (dict(a="a" * 3000), "1_a.jsonl")])
def test_a_failed_write_names_its_file_and_keeps_what_was_done(results, name, tmp_path):
    import resource

    source = record(tmp_path / "a.mp4", times=range(60))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match=name):
            copy(source, results=results)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (entry,) = read_json(tmp_path / "out/predictions.json")
    assert len(lines_of(entry["results"])) == entry["frames"] > 2
    assert len(played(entry["drawn"])[0]) >= entry["frames"] - 1


def test_a_damaged_video_is_an_error_that_loses_no_results(
    classifier, video, photo, tmp_path, capsys
):
    content = video.read_bytes()
    video.write_bytes(content[: content.index(b"\xff\xd8", len(content) * 2 // 3) - 8])
    assert cli("infer", classifier, video, photo, "--out-dir", tmp_path) == 1
    assert f"Cut short or damaged: {video}" in capsys.readouterr().err
    first, second = read_json(tmp_path / "predictions.json")
    readable = len(played(video)[0])
    assert len(lines_of(first["results"])) == len(played(first["drawn"])[0]) == readable > 0
    assert not first["complete"] and second["classes"]
    video.write_bytes(content[:100])
    assert cli("infer", classifier, photo, video, "--out-dir", tmp_path / "out") == 1
    assert "cannot be read as a video" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize("harm", ["cut in a frame", "cut between frames", "hole"])
def test_damage_is_found_in_each_container(suffix, harm, tmp_path):
    options = dict(movflags="faststart") if suffix == "mp4" else {}
    content = (path := record(tmp_path / f"a.{suffix}", **options)).read_bytes()
    with av.open(str(path)) as container:
        start = list(container.demux())[10].pos
    hole = bytes(1000) + content[start + 1000 :]
    path.write_bytes(content[: start + 50 * (harm == "cut in a frame")] + hole * (harm == "hole"))
    with pytest.raises(InputError, match="Cut short or damaged"):
        copy(path)
    assert len(lines_of(tmp_path / "out/1_a.jsonl")) >= 10


def test_a_trimmed_video_is_not_taken_for_a_cut_one(tmp_path):
    """A phone trims a video by an edit list, and the header still counts every frame."""
    (entry,) = copy(record(tmp_path / "a.mp4", times=range(-30, 10)))
    assert entry["frames"] == 10


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
        "",
    ],
)
def test_a_playlist_opens_no_other_file(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(tmp_path / "other.ts", "libx264")
    (path := tmp_path / "list.mp4").write_text(text)
    if "concat" in text:
        with av.open(str(path)) as unguarded:
            assert next(unguarded.decode())
    with pytest.raises(InputError, match="cannot be read as a video"):
        copy(path)


def test_a_title_in_another_encoding_is_no_damage(tmp_path):
    content = record(path := tmp_path / "a.avi").read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", "Café".encode("latin-1")))
    assert copy(path)[0]["frames"] == 20


def test_an_unknown_codec_is_refused(video):
    video.write_bytes(video.read_bytes().replace(b"MJPG", b"ABCD"))
    with pytest.raises(InputError, match="cannot be read as a video"):
        copy(video)


def test_only_videos_need_pyav(classifier, video, photo, tmp_path, monkeypatch, capsys):
    for name in [name for name in sys.modules if name.startswith("acshift_mm.data.video")]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("infer", "inference"):
        monkeypatch.delitem(sys.modules, f"acshift_mm.deploy.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "av", None)
    assert cli("infer", classifier, photo, "--out-dir", tmp_path) == 0
    assert cli("infer", classifier, video, "--out-dir", tmp_path) == 1
    assert capsys.readouterr().err.endswith("Run: pip install av\n")
