"""``acshift_mm.load``, and ``infer`` on videos."""

import json

import cv2
import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope, init_default_scope
from PIL import Image

import acshift_mm
from acshift_mm.data.image_files import images_in
from acshift_mm.errors import InputError
from tests.helpers import cli, read_json


@pytest.fixture(scope="module")
def detector(trained):
    return acshift_mm.load(trained / "epoch_12.pth", score_thr=0.1)


@pytest.fixture(scope="module")
def photo(shapes, tmp_path_factory):
    path = tmp_path_factory.mktemp("photo") / "photo.png"
    Image.open(images_in(shapes)[0]).resize((160, 120)).save(path)
    return path


def test_every_form_of_an_image_gives_the_same(detector, photo):
    bgr, expected = cv2.imread(str(photo)), detector(photo)
    assert len(expected) and expected.masks.shape == (len(expected), 120, 160)
    forms = [
        detector(str(photo)),
        detector(bgr),
        detector(bgr[..., ::-1], channel_order="rgb"),
        detector(cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)),
        detector(Image.open(photo)),
        *detector([photo, bgr]),
        *detector(np.stack([bgr, bgr])),
        *detector(photo.parent),
    ]
    assert len(forms) == 10 and detector([]) == []
    for found in forms:
        assert (found.boxes == expected.boxes).all() and (found.masks == expected.masks).all()


@pytest.mark.parametrize(
    "given, message",
    [
        (np.zeros((8, 8, 3), "f"), "of float32"),
        (np.zeros((3, 8, 8), np.uint8), "3×8×8"),
        (np.zeros((0, 8, 3), np.uint8), "0×8×3"),
        (torch.zeros(1, 3, 8, 8), "is a Tensor"),
        (None, "NoneType"),
        ("missing.jpg", "no image at"),
    ],
)
def test_what_could_be_misread_is_refused(detector, given, message):
    with pytest.raises(InputError, match=message):
        detector(given)


def test_models_of_two_libraries_share_a_process(classifier, detector, patterns, photo):
    init_default_scope("mmengine")
    model, images = acshift_mm.load(classifier), images_in(patterns / "train")
    assert DefaultScope.get_current_instance().scope_name == "mmengine"
    together = model(images)
    assert len(together) == 36 and len(detector(photo))
    for index in (0, 35):
        alone = model(cv2.imread(str(images[index])))
        np.testing.assert_allclose(together[index].scores, alone.scores, atol=1e-5)
        assert alone.score == alone.scores[alone.label] == alone.scores.max()


@pytest.fixture
def video(shapes, tmp_path):
    writer = cv2.VideoWriter(
        str(path := tmp_path / "clip.AVI"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (160, 120)
    )
    for image in images_in(shapes)[:4]:
        writer.write(cv2.resize(cv2.imread(str(image)), (160, 120)))
    writer.release()
    return path


def frames_of(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    while (read := capture.read())[0]:
        frames.append(read[1])
    return frames, capture.get(cv2.CAP_PROP_FPS)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_video_is_drawn_with_results_per_frame(trained, detector, video, photo, tmp_path):
    flags = ["--score-thr", 0.1, "--out-dir", tmp_path]
    assert cli("infer", trained / "epoch_12.pth", video, photo, *flags) == 0
    first, second = read_json(tmp_path / "predictions.json")
    assert (first["video"], first["frames"], second["image"]) == (str(video), 4, str(photo))
    (given, _), (drawn, rate) = frames_of(video), frames_of(first["drawn"])
    assert rate == 5 and [frame.shape for frame in drawn] == [(120, 160, 3)] * 4
    lines = lines_of(tmp_path / "1_clip.jsonl")
    assert [(line["frame"], line["seconds"]) for line in lines] == [(n, n / 5) for n in range(4)]
    for line, found in zip(lines, detector(given), strict=True):
        assert [each["score"] for each in line["objects"]] == found.scores.tolist()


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
    assert len(frames_of(tmp_path / "1_clip.mp4")[0]) == 2


def test_a_damaged_video_is_named(classifier, video, photo, tmp_path, capsys):
    content = video.read_bytes()
    video.write_bytes(content[: content.index(b"\xff\xd8", len(content) * 2 // 3) - 8])
    assert cli("infer", classifier, video, "--out-dir", tmp_path) == 0
    assert "its header counts 4" in capsys.readouterr().out
    video.write_bytes(content[:100])
    assert cli("infer", classifier, photo, video, "--out-dir", tmp_path / "out") == 1
    assert "cannot be read as a video" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
