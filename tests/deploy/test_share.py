import shutil

import pytest
import safetensors.torch
import torch
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st

import acshift_mm
from acshift_mm.checkpoint.header import from_header, to_header
from acshift_mm.checkpoint.read import read_checkpoint
from acshift_mm.saved.model import SavedModel
from tests.helpers import ROOT, cli, opened, scores

RELEASED = ROOT / "tests/format1/files"


def share(checkpoint, folder, *flags):
    return cli("export", checkpoint, "--out", folder, "--format", "safetensors", *flags)


def assert_same_model(path, original):
    actual, expected = (SavedModel.read(each) for each in (path, original))
    for key in ("task", "classes", "preprocessing"):
        assert getattr(actual.record, key) == getattr(expected.record, key)
    assert actual.backbone() == expected.backbone()
    if expected.record.task:
        assert actual.config().to_dict() == expected.config().to_dict()


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    assert share(trained / "epoch_12.pth", path := tmp_path_factory.mktemp("shared")) == 0
    return path


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.dictionaries(st.text() | st.integers() | st.tuples(st.integers()), inner)
        ),
        max_leaves=10,
    )
)
def test_a_header_keeps_tuples_and_keys(value):
    assert repr(from_header(to_header(dict(value=value)))) == repr(dict(value=value))


def test_the_folder_holds_the_weights_and_the_record(folder, trained):
    original = opened(trained / "epoch_12.pth")
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    torch.testing.assert_close(tensors, dict(original["state_dict"]), rtol=0, atol=0)
    assert_same_model(folder, trained / "epoch_12.pth")
    card = ModelCard.load(folder / "README.md")
    assert card.data.pipeline_tag == "object-detection" and "ACNetResNet" in card.text
    assert f"box AP, on its run's held-out data: {scores(trained)['coco/bbox_mAP']}" in card.text


def test_the_folder_serves_as_a_checkpoint(folder, trained, tiny_config, shapes, tmp_path, capsys):
    flags = ["--data-root", shapes, "--work-dir", tmp_path]
    assert cli("test", folder / "config.py", folder, *flags) == 0
    assert scores(tmp_path) == scores(trained)
    short = ["--cfg-options", "train_cfg.max_epochs=1"]
    assert cli("train", tiny_config, *flags, "--backbone-weights", folder, *short) == 0
    assert f"backbone tensors from {folder}. None is new" in capsys.readouterr().out
    assert cli("train", tiny_config, *flags, "--resume", folder) == 1
    assert "no optimiser state" in capsys.readouterr().err


def test_its_copy_on_the_hub_serves_too(folder, trained, shapes, tmp_path, monkeypatch):
    """The hub's own client reads it from a cache, as it does after a download."""
    repository, commit = tmp_path / "models--someone--shapes", "0" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    sources = ("hf://someone/shapes", trained / "epoch_12.pth")
    actual, expected = (acshift_mm.load(each, score_thr=0)(shapes)[0] for each in sources)
    assert len(expected) and (actual.boxes == expected.boxes).all()


def test_an_edited_card_is_not_overwritten(trained, tmp_path, capsys):
    (tmp_path / "README.md").write_text("mine")
    assert share(trained / "epoch_12.pth", tmp_path) == 1
    assert "exists" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "name",
    ["distill/backbone.pth", "classification/epoch_3.pth", "reid/iter_4.pth", "graph/seed_0.pth"],
)
def test_each_kind_of_checkpoint_is_shared_whole(name, tmp_path):
    pytest.importorskip(dict(r="torchreid", g="torch_geometric").get(name[0], "mmpretrain"))
    assert share(RELEASED / name, tmp_path) == 0
    actual, expected = read_checkpoint(tmp_path), read_checkpoint(RELEASED / name)
    torch.testing.assert_close(actual.state_dict, expected.state_dict, rtol=0, atol=0)
    assert_same_model(tmp_path, RELEASED / name)
    if "epoch_3" in name:  # Its folder's scores are those of epoch 4.
        assert "held-out" not in (tmp_path / "README.md").read_text(encoding="utf-8")


def test_another_programs_checkpoint_gets_a_record(classifier, tiny_classifier, patterns, tmp_path):
    names = ["```", "<b>x</b>\n# y", "ü"]
    content = dict(state_dict=opened(classifier)["state_dict"], meta=dict(CLASSES=names))
    torch.save(content, tmp_path / "theirs.pth")
    assert share(tmp_path / "theirs.pth", tmp_path / "out", "--config", tiny_classifier) == 0
    model, image = acshift_mm.load(tmp_path / "out"), patterns / "val/rings/000.png"
    assert model.classes == names
    assert (model(image).scores == acshift_mm.load(classifier)(image).scores).all()
    card = (tmp_path / "out/README.md").read_text(encoding="utf-8")
    assert '\n    Classes: ["```", "<b>x</b>\\n# y", "ü"]\n' in card
