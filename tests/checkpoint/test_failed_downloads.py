"""What a failed download says."""

import pytest

from acshift_mm.data.image_files import images_in
from acshift_mm.errors import first_line
from tests.helpers import cli

CAUSE = "The hub is out of reach, " + "and yet another clause follows, " * 20


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def fail(*name):
        raise ConnectionError(CAUSE)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)


@pytest.mark.parametrize("flag", [None, "--resume", "--backbone-weights"])
def test_the_advice_fits_what_was_fetched(flag, tiny_config, shapes, tmp_path, capsys):
    infer = ["infer", "hf://a/b", images_in(shapes)[0], "--out-dir"]
    train = ["train", tiny_config, flag, "hf://a/b", "--data-root", shapes, "--work-dir"]
    assert cli(*(train if flag else infer), tmp_path) == 1
    message = capsys.readouterr().err
    assert "Could not download hf://a/b: The hub is out of reach" in message
    starts = flag == "--backbone-weights"
    assert ("--backbone-weights" in message) == ("--backbone-weights none" in message) == starts
    assert ("give its path" in message) != starts


@pytest.mark.parametrize("shift", range(1, 8))
def test_a_long_cause_ends_after_a_whole_word(shift):
    text = f"{'x' * shift} {CAUSE}"
    *words, mark = first_line(ValueError(text)).split()
    assert words == text.split()[: len(words)] and mark == "…" and len(words) > 20
