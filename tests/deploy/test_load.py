"""``acshift_mm.load``."""

import cv2
import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope, init_default_scope
from PIL import Image

import acshift_mm
from acshift_mm.data.image_files import images_in
from acshift_mm.errors import InputError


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
