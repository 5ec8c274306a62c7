"""A detector's people, named after a gallery."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmdet.visualization import DetLocalVisualizer
from mmengine.structures import InstanceData
from PIL import Image

import acshift_mm
from acshift_mm.deploy.detection.naming import _labels_to_name
from acshift_mm.deploy.detection.predictor import Detections, Detector
from acshift_mm.deploy.reid.gallery import Gallery, named_photos
from acshift_mm.errors import InputError
from tests.helpers import ROOT, cli, read_json

pytest.importorskip("torchreid")
FILES = ROOT / "tests/format1/files"
DETECTOR = FILES / "detection/epoch_20.pth"
# Ann, a stranger, Bo, and Ann's double of another class.
BOXES = [(0, 0, 32, 64), (40, 0, 72, 64), (80, 0, 112, 64), (120, 0, 152, 64)]


def noise(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 2, 3), np.uint8)
    return Image.fromarray(coarse).resize((32, 64))


def save(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


@pytest.fixture
def street(tmp_path, monkeypatch):
    """street.png and gallery/ in the current folder."""
    monkeypatch.chdir(tmp_path)
    photo = Image.new("RGB", (160, 64))
    for seed, box in zip((0, 1, 2, 0), BOXES, strict=True):
        photo.paste(noise(seed), box)
    photo.save("street.png")
    for seed, name in ((0, "Ann $x$/1.png"), (3, "Ann $x$/2.png"), (2, "Bo/cam1/1.png")):
        save(noise(seed), f"gallery/{name}")


@pytest.fixture
def boxes(monkeypatch):
    """The list of boxes that any detector finds. The fourth is of its second class."""

    def detect(self, picture):
        sample = DetDataSample(metainfo=dict(ori_shape=(64, 160)))
        sample.pred_instances = InstanceData(
            bboxes=torch.tensor(found).float().reshape(-1, 4),
            scores=torch.ones(len(found)),
            labels=(torch.arange(len(found)) == 3).long(),
        )
        return Detections(sample, (64, 160))

    found = list(BOXES)
    monkeypatch.setattr(Detector, "_detect", detect)
    return found


@pytest.fixture
def naming(trinet, street):
    first = acshift_mm.load(DETECTOR).classes[0]
    return dict(reid=trinet / "iter_6.pth", gallery="gallery", reid_classes=[first.upper()])


def flags(naming):
    named = ["--reid", naming["reid"], "--gallery", naming["gallery"]]
    return [*named, "--reid-classes", *naming["reid_classes"]]


def test_known_people_get_their_names_and_a_stranger_none(naming, boxes):
    reid = acshift_mm.load(naming["reid"])
    apart = min(np.linalg.norm(reid(noise(1)) - known) for known in reid("gallery"))
    model = acshift_mm.load(DETECTOR, **naming, max_distance=apart * 0.9)
    for found in model(["street.png", np.asarray(Image.open("street.png"))], channel_order="RGB"):
        assert found.names == ["Ann $x$", None, "Bo", None]
        np.testing.assert_allclose(found.distances, [0, apart, 0, np.nan], atol=apart / 100)
    lenient = acshift_mm.load(DETECTOR, **naming, max_distance=apart * 1.1)
    boxes[:] = BOXES[1], BOXES[0], BOXES[2]
    assert lenient("street.png").names == [None, "Ann $x$", "Bo"]
    del boxes[1:]
    assert lenient("street.png").names[0]
    boxes[:] = [(-9, -9, 500, 500), (160, 64, 170, 70), (5, 5, 5, 5)]
    assert np.isfinite(model("street.png").distances).all()
    boxes.clear()
    assert model("street.png").names == []


def test_infer_writes_and_draws_the_names_in_photos_and_videos(naming, boxes, monkeypatch):
    av = pytest.importorskip("av")
    with av.open("street.mkv", "w") as video:
        stream = video.add_stream("ffv1", 5, width=160, height=64, pix_fmt="bgr0")
        video.mux([*stream.encode(av.VideoFrame.from_image(Image.open("street.png")))])
        video.mux(stream.encode())
    texts = []
    monkeypatch.setattr(DetLocalVisualizer, "draw_texts", lambda _, t, *a, **k: texts.append(t))
    assert cli("infer", DETECTOR, "street.png", "street.mkv", *flags(naming)) == 0
    photo, video = read_json("outputs/predictions.json")
    assert json.loads(Path(video["results"]).read_text())["objects"] == photo["objects"]
    expected = acshift_mm.load(DETECTOR, **naming)("street.png")
    assert [each["name"] for each in photo["objects"][:3]] == expected.names[:3]
    assert [each["distance"] for each in photo["objects"][:3]] == expected.distances[:3].tolist()
    assert not {"name", "distance"} & photo["objects"][3].keys()
    assert texts[0].startswith("Ann $x$ (0.0") and texts[2].startswith("Bo (0.0")


def test_onnx_files_give_the_checkpoints_distances(trained, shipped, shapes, street):
    photo = next(shapes.rglob("*.jpg"), None) or next(shapes.rglob("*.png"))
    asked = dict(gallery="gallery", max_distance=1e9, score_thr=0.0)
    asked["reid_classes"] = acshift_mm.load(shipped).classes
    pairs = (trained / "epoch_12.pth", "reid_shared"), (shipped, "reid.onnx")
    ours, theirs = (
        acshift_mm.load(detector, reid=FILES / "exports" / reid, **asked)(photo)
        for detector, reid in pairs
    )
    assert any(ours.names) and ours.names == theirs.names
    np.testing.assert_allclose(ours.distances, theirs.distances, rtol=1e-3)


def test_a_wide_photo_in_the_gallery_is_cropped_to_its_person(naming, boxes):
    shutil.move("gallery/Ann $x$/1.png", "ann.png")
    shutil.copy("street.png", "gallery/Ann $x$")
    with pytest.raises(InputError, match="street.png shows several people. Crop it to Ann"):
        acshift_mm.load(DETECTOR, **naming)
    boxes[:] = [(80, 0, 90, 20), BOXES[0], (2, 2, 30, 60)]
    known = acshift_mm.load(DETECTOR, **naming).gallery.embeddings[1]
    np.testing.assert_allclose(known, acshift_mm.load(naming["reid"])("ann.png"), atol=1e-5)


def test_the_threshold_falls_where_the_gallerys_people_look_alike():
    points = [np.float32([x]) for x in (0, 1, 4)]
    assert Gallery(points, ["a", "a", "b"]).max_distance([9.0, 8.0, 7.0]) == pytest.approx(3)
    assert Gallery(points, ["a", "a", "b"]).max_distance([9.0, 8.0, 2.0, 1.0]) == 2
    assert Gallery(points, ["a", "a", "a"]).max_distance([9.0, 8.0]) == 8


def test_people_or_the_only_class_are_named():
    assert _labels_to_name(["car", "Person", "pedestrian"], []) == [1, 2]
    assert _labels_to_name(["worker"], []) == _labels_to_name(["car", "person"], ["Car"]) == [0]


def test_a_person_in_two_galleries_is_one(street):
    save(noise(9), "more/BO/9.png")
    save(noise(8), "more/.thumbnails/8.png")
    assert list(named_photos([Path("gallery"), Path("more")]).values())[2:] == ["Bo", "Bo"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a/1.png", "2.png"], "2.png is in no person's folder"),
        (["people/a/1.png", "people/b/2.png"], "holds only folders"),
        (["Train/a/1.png", "val/b/2.png"], "split, not a person"),
        (["a/1.png", "b/1.png"], "are the same image"),
        ([], "There is no image"),
    ],
)
def test_an_unclear_gallery_is_refused(files, message, tmp_path):
    for name in files:
        save(noise(int(Path(name).stem)), tmp_path / name)
    with pytest.raises(InputError, match=message):
        named_photos([tmp_path])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--reid", DETECTOR], "is not a re-ID model"),
        (["--reid", FILES / "reid/iter_4.pth"], "holds no threshold"),
        (["--reid-classes", "zebra"], "has no class zebra"),
        (["--max-distance", "nan"], "must be above 0"),
        (["--out-dir", "gallery/out"], "is in the gallery"),
    ],
)
def test_bad_flags_are_refused(more, message, naming, capsys):
    assert cli("infer", DETECTOR, "street.png", *flags(naming), *more) == 1
    assert message in capsys.readouterr().err
    assert not [*Path().rglob("*.json"), *Path().rglob("*.jpg")]


def test_naming_needs_a_detector_with_people_and_both_flags(naming):
    for model, given, message in (
        (DETECTOR, dict(gallery="gallery"), "needs both"),
        (DETECTOR, naming | dict(reid_classes=[]), "--reid-classes"),
        (naming["reid"], naming, "needs a detector"),
    ):
        with pytest.raises(InputError, match=message):
            acshift_mm.load(model, **given)
