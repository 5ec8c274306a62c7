"""An array or a Pillow image gives a model the pixels of the file that it came from."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import acshift_mm
from acshift_mm.data.given_images import given_images
from acshift_mm.data.image_loader import LoadImageFromFile
from tests.helpers import cli

FOUR_CHANNELS = """
load["color_type"] = "unchanged"
model["backbone"]["in_channels"] = 4
model["data_preprocessor"] = dict(mean=None, std=None, bgr_to_rgb=False)
train_cfg["max_epochs"] = 1
"""


def loaded(loader, given, order="BGR"):
    (pixels,), _ = given_images(given, order, loader.reading)
    return loader.from_array(dict(img=pixels))["img"]


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("color_type", ["color", "grayscale", "unchanged"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_an_array_is_read_as_its_file_is(color_type, dtype, channels, tmp_path):
    pixels = np.random.randint(20, np.iinfo(dtype).max // 2, (9, 12, *channels), dtype)
    cv2.imwrite(path := str(tmp_path / "a.png"), pixels)
    loader = LoadImageFromFile(color_type=color_type)
    expected = loader(dict(img_path=path))["img"]
    assert_same(loaded(loader, pixels), expected)
    rgb = np.dstack([pixels[..., 2::-1], pixels[..., 3:]]) if channels else pixels[..., None]
    assert_same(loaded(loader, rgb, "RGB"), expected)
    if dtype == np.uint8 or not channels:  # Pillow cuts colour to 8 bits.
        assert_same(loaded(loader, Image.open(path)), expected)


def test_raw_floats_are_taken_as_they_are():
    pixels = np.random.randn(9, 12, 6).astype("f")
    assert_same(loaded(LoadImageFromFile(color_type="unchanged"), pixels), pixels)


def test_tifffile_gives_the_stored_order():
    loader = LoadImageFromFile(imdecode_backend="tifffile")
    rgba = np.random.randint(0, 999, (9, 12, 4), np.uint16)
    assert_same(loaded(loader, rgba, "RGB"), rgba)
    assert_same(loaded(loader, cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA)), rgba)


@pytest.mark.parametrize("color_type", ["color", "color_ignore_orientation", "unchanged"])
def test_a_pillow_image_is_turned_as_its_file_is(color_type, tmp_path):
    (exif := Image.Exif())[274] = 6
    image = Image.fromarray(np.random.randint(0, 255, (9, 12, 3), np.uint8))
    image.save(path := str(tmp_path / "a.png"), exif=exif)
    loader = LoadImageFromFile(color_type=color_type)
    assert_same(loaded(loader, Image.open(path)), loader(dict(img_path=path))["img"])


def test_a_detector_of_four_channels_takes_an_array(tiny_config, shapes, tmp_path):
    shutil.copytree(shapes, root := tmp_path / "data")
    for path in root.rglob("*.png"):
        pixels = cv2.imread(str(path))
        cv2.imwrite(str(path), pixels := np.dstack([pixels, 255 - pixels[..., 0]]))
    (config := tmp_path / "config.py").write_text(tiny_config.read_text() + FOUR_CHANNELS)
    assert cli("train", config, "--data-root", root, "--work-dir", tmp_path / "work") == 0
    model = acshift_mm.load(tmp_path / "work/epoch_1.pth", score_thr=0)
    assert_same(model(pixels).scores, model(path).scores)
