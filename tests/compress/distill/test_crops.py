import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from acshift_mm.checkpoint.known_weights import RGB
from acshift_mm.data.crops import Crops, split_images
from acshift_mm.errors import InputError


def test_a_crop_depends_on_its_number_and_seed_alone(crops):
    state = torch.get_rng_state()
    forwards = [crops[index] for index in range(4)]
    again = Crops(crops.paths, 64, 0, RGB)
    assert all(again[index].equal(forwards[index]) for index in (3, 1, 0, 2))
    assert not forwards[0].equal(forwards[1])
    assert not forwards[0].equal(Crops(crops.paths, 64, 1, RGB)[0])
    assert torch.get_rng_state().equal(state)


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from(["RGB", "L", "RGBA", "P", "1"]))
def test_any_image_gives_a_square_crop(tmp_path, width, height, mode):
    Image.new(mode, (width, height)).save(tmp_path / "a.png")
    assert Crops([tmp_path / "a.png"], 64, 0, RGB)[0].shape == (3, 64, 64)


@pytest.mark.parametrize("rgb", [True, False])
def test_channels_come_in_the_teachers_order(tmp_path, rgb):
    Image.new("RGB", (80, 80), (200, 0, 0)).save(tmp_path / "red.png")
    settings = dict(mean=[0, 0, 0], std=[255, 255, 255], bgr_to_rgb=rgb)
    means = Crops([tmp_path / "red.png"], 64, 0, settings)[0].mean((1, 2))
    assert means.argmax() == (0 if rgb else 2) and 0.3 < means.max() <= 1


def test_damaged_files_are_skipped_and_never_held_out(tmp_path, capsys):
    for number in range(8):
        (tmp_path / f"bad{number}.jpg").write_text("no image")
    Image.new("RGB", (70, 70)).save(tmp_path / "a.PNG")
    with pytest.raises(InputError, match="holds 1 readable"):
        split_images(tmp_path)
    Image.new("RGB", (70, 70)).save(tmp_path / "b.jpg")
    learned, held_out = split_images(tmp_path)
    assert len(learned) == 9 and held_out[0].stem in "ab" and held_out[0] not in learned
    capsys.readouterr()
    assert len(next(Crops(learned, 64, 0, RGB).batches(32, "cpu", 32))) == 32
    assert capsys.readouterr().out.count("Skipped") == 8


def test_a_large_folder_is_not_kept_in_memory(crops, monkeypatch):
    kept = np.stack([crops[index] for index in range(6)])
    monkeypatch.setattr("acshift_mm.data.crops._KEPT", len(crops.paths) - 1)
    streamed = Crops(crops.paths, 64, 0, RGB)
    assert np.array_equal(np.stack([streamed[index] for index in range(6)]), kept)
    assert crops._kept and not streamed._kept
