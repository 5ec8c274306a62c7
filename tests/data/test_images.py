"""Each kind of image file gives the right pixels, or an error that names it."""

import struct
import zlib

import cv2
import mmcv
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from acshift_mm.data import image_check
from acshift_mm.data.image_check import check_images
from acshift_mm.data.image_files import images_in, list_images
from acshift_mm.data.image_formats import pillow_formats
from acshift_mm.data.image_loader import LoadImageFromFile
from acshift_mm.data.images import Header, read_header, read_image, read_reduced, to_8_bits
from acshift_mm.errors import ImageError, InputError

RGB = np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8)
RGB[0, 0], RGB[0, 1] = 0, 255
HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(200)
without_heic = pytest.mark.skipif("HEIF" in pillow_formats(), reason="the plugin is installed")


def load(path, **options):
    return LoadImageFromFile(**options)(dict(img_path=str(path)))["img"]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    "suffix, dtype, gain, offset",
    [
        ("png", "uint16", 257, 0),
        ("png", "uint16", 4, 0),
        ("tif", "uint16", 2, 29000),
        ("tif", "int16", 8, -1024),
        ("tif", "float32", 1 / 255, 0),
        ("tif", "float64", 0.01, -1),
    ],
)
def test_deep_images_keep_their_contrast(tmp_path, suffix, dtype, gain, offset, channels, capsys):
    stored = RGB[..., {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 0]}[channels]].astype(float)
    # Some releases of OpenCV write float colour lossily by default.
    exact = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == "tif" else []
    cv2.imwrite(
        str(path := tmp_path / f"a.{suffix}"), (stored * gain + offset).astype(dtype), exact
    )
    expected = RGB if channels > 1 else RGB[..., [0, 0, 0]]
    np.testing.assert_array_equal(read_image(path), expected)
    np.testing.assert_array_equal(load(path), expected[..., ::-1])
    assert check_images([path], decode=False)[0].upright == (64, 40)
    assert "16-bit or float" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["a.ppm", "a.pfm"])
def test_deep_netpbm(tmp_path, name):
    dtype = "uint16" if name == "a.ppm" else "float32"
    cv2.imwrite(str(tmp_path / name), RGB[..., ::-1].astype(dtype) * 4)
    assert images_in(tmp_path) == [tmp_path / name]
    np.testing.assert_array_equal(read_image(tmp_path / name), RGB)


def test_hot_and_missing_pixels_do_not_darken_the_rest():
    expected = np.tile(np.arange(256), (50, 1))
    values = expected.astype(np.float32)
    values[0, 5:9], expected[0, 5:9] = (65535, np.nan, -3.4e38, np.inf), (255, 0, 0, 0)
    np.testing.assert_array_equal(to_8_bits(values), expected)
    assert not to_8_bits(np.full((3, 3), 7, np.uint16)).any()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["png", "tiff", "webp", "16-bit tiff"])
def test_the_header_and_the_pixels_agree_on_an_exif_turn(tmp_path, kind, orientation):
    stored = RGB[..., [0, 0, 0]] if kind == "16-bit tiff" else RGB
    image = Image.fromarray(stored)
    (exif := image.getexif())[274] = orientation
    upright = ImageOps.exif_transpose(image)
    image = Image.fromarray(RGB[..., 0].astype(np.uint16) * 4) if kind == "16-bit tiff" else image
    image.save(path := tmp_path / "a", kind.split()[-1], exif=exif, lossless=True)
    header = read_header(path)
    assert (header.stored, header.upright) == ((64, 40), upright.size)
    np.testing.assert_array_equal(read_image(path), upright)
    np.testing.assert_array_equal(read_image(path, ignore_exif=True), stored)


@pytest.mark.parametrize(
    "name, mode",
    [("a.jpg", "RGB"), ("a.jpg", "L"), ("a.jpg", "CMYK"), ("a.png", "RGBA"), ("a.png", "P")]
    + [("a.png", "1"), ("a.png", "LA"), ("a.bmp", "RGB"), ("a.tif", "L"), ("a.webp", "RGB")],
)
def test_ordinary_files_give_mmcvs_pixels(tmp_path, name, mode):
    Image.fromarray(RGB).convert(mode).save(path := tmp_path / name)
    tolerance = 2 if mode == "CMYK" else 0
    np.testing.assert_allclose(load(path).astype(int), mmcv.imread(str(path)), atol=tolerance)


@pytest.mark.parametrize(
    "options", [dict(color_type="grayscale"), dict(to_float32=True), dict(color_type="unchanged")]
)
def test_the_loaders_options_are_mmcvs(tmp_path, options):
    deep = options.get("color_type") == "unchanged"
    cv2.imwrite(str(path := tmp_path / "a.png"), RGB.astype("uint16") * 4 if deep else RGB)
    expected = mmcv.LoadImageFromFile(**options)(dict(img_path=str(path)))["img"]
    assert (actual := load(path, **options)).dtype == expected.dtype
    np.testing.assert_allclose(actual.astype(float), expected, atol=1)


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "bmp", "webp", "gif"])
@given(kept=st.floats(0, 0.9))
def test_a_truncated_file_is_named(tmp_path, kind, kept):
    Image.fromarray(RGB).save(path := tmp_path / f"cut.{kind}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    readers = [read_image, load, lambda path: read_header(path, decode=kind not in ("jpeg", "png"))]
    for read in readers:
        with pytest.raises(ImageError, match=f"cut.{kind} cannot be read as an image: ."):
            read(path)
    assert LoadImageFromFile(ignore_empty=True)(dict(img_path=str(path))) is None


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_by_the_header(tmp_path, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">2I", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(ImageError, match="huge.png.*the limit is 250 megapixels"):
        read_image(path)


def test_images_are_found_by_content_and_the_rest_is_counted(tmp_path, capsys):
    (tmp_path / "a").mkdir()
    kinds = {"1.jfif": "jpeg", "2.GIF": "gif", "3": "png", "4.tga": "tga", "a/5.download": "jpeg"}
    for name, kind in kinds.items():
        Image.fromarray(RGB).save(tmp_path / name, kind)
    Image.fromarray(RGB).save(tmp_path / "thumbnail.NEF", "tiff")
    for name in ("notes.txt", "scan.hdr", "._1.jpg"):
        (tmp_path / name).write_text("ENVI")
    (tmp_path / "a/circle").symlink_to(tmp_path)
    assert images_in(tmp_path) == [tmp_path / name for name in kinds]
    said = capsys.readouterr().out
    assert "Skipped 2 files" in said and "thumbnail.NEF): a camera's raw" in said


@without_heic
def test_heic_names_its_plugin(tmp_path, capsys):
    (tmp_path / "a.heic").write_bytes(HEIC)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        list_images([tmp_path])
    (tmp_path / "b.jpg").write_bytes(HEIC)
    assert list_images([tmp_path]) == [tmp_path / "b.jpg"]
    assert "a.heic): HEIC needs a plugin" in capsys.readouterr().out
    with pytest.raises(ImageError, match="b.jpg.*pip install pillow-heif"):
        read_image(tmp_path / "b.jpg")


def test_many_images_are_checked_in_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(image_check, "_IN_PROCESSES_FROM", 1)
    Image.fromarray(RGB).save(tmp_path / "a.png")
    (tmp_path / "b.png").touch()
    assert check_images(images_in(tmp_path), True, skip_damaged=True) == [Header((64, 40)), None]
    with pytest.raises(ImageError, match="b.png cannot be read as an image: it is empty"):
        check_images(images_in(tmp_path), True)


def test_further_pages_and_alpha_get_a_note(tmp_path, capsys):
    image = Image.fromarray(RGB).convert("RGBA")
    image.save(path := tmp_path / "a.tif", save_all=True, append_images=[image.rotate(180)])
    check_images([path], decode=True)
    said = capsys.readouterr().out
    assert "the first is read" in said and "alpha" in said
    np.testing.assert_array_equal(read_image(path), RGB)


@pytest.mark.parametrize("size, reduced", [((900, 1), (300, 1)), ((2, 900), (1, 300))])
def test_a_reduced_strip_keeps_a_pixel(tmp_path, size, reduced):
    Image.new("RGB", size).save(path := tmp_path / "strip.png")
    assert read_reduced(path, 300).size == reduced


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_reduced_photo_is_the_whole_one_shrunk(tmp_path, suffix, orientation):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8))
    (exif := Image.Exif())[274] = orientation
    photo.resize((1800, 1200), Image.BICUBIC).save(path := tmp_path / f"photo.{suffix}", exif=exif)
    (expected := read_image(path)).thumbnail((300, 300))
    actual = read_reduced(path, 300)
    assert actual.size == expected.size == ((300, 200) if orientation == 1 else (200, 300))
    assert np.abs(np.asarray(actual, float) - np.asarray(expected)).mean() < 2
