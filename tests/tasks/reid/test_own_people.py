"""Folders of people, MSMT17 and VeRi, and several roots together."""

import shutil

import numpy as np
import pytest
import torchreid
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import acshift_mm
from acshift_mm.errors import InputError
from acshift_mm.tasks.reid.crops import Crop, Splits
from acshift_mm.tasks.reid.folders import read_splits
from acshift_mm.tasks.reid.splitting import at_share, hold_out, trained_with
from tests.helpers import cli, read_json, scores

SHORT = ["--cfg-options", "schedule.steps=1", "model.backbone.depth=18"]


def photos(root, *patterns, people=range(4)):
    """Save an image of noise for each pattern and person."""
    for name in (pattern.format(person) for pattern in patterns for person in people):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.randint(0, 256, (16, 8, 3), np.uint8)).save(root / name)
    return root


def read(root):
    splits = read_splits(root, "detected", True)
    splits = splits if splits.query else at_share(splits, 1)
    splits.check(True)
    return splits


def identities(crops):
    return {crop.identity for crop in crops}


@pytest.mark.parametrize(
    "patterns, has_cameras",
    [
        (["Person {}/IMG_1.png", "Person {}/IMG_2.png"], False),
        (["zip/people/{}/a.png", "zip/people/{}/b.png"], False),
        (["p{}/photos/a.png", "p{}/photos/b.png"], False),
        (["p{}/cam1_a.png", "p{}/b.png"], False),
        (["p{}/door/a.png", "p{}/Yard/a.png"], True),
        (["p{}/Cam1_a.png", "p{}/a-c2.png"], True),
        (["{}_c1_0.png", "{}_c2_0.png"], True),
        (["door/{}_c1_0.png", "yard/{}_c2_0.png"], True),
    ],
)
def test_layouts_without_a_split(patterns, has_cameras, tmp_path):
    (photos(tmp_path, *patterns) / "notes.txt").write_text("")
    splits = read(tmp_path)
    assert len(identities(splits.query)) == 4 and len(splits.query) == 8
    assert splits.unmatched() == 0 and splits.facts()["across_cameras"] == has_cameras


@pytest.mark.parametrize(
    "train, query, gallery",
    [
        ("train/a{}/1.png", "Query/b{}/1.png", "gallery/B{}/2.png"),
        ("Train/a{}/1.png", "val/b{}/1.png", "val/b{}/2.png"),
        ("train/{}/1.png", "test/{}/1.png", "test/{}/2.png"),
        ("bounding_box_train/{}_c1.png", "query/{}_c1.png", "bounding_box_test/{}_c2.png"),
        ("V/image_train/01{}_c001.png", "V/image_query/{}_c001.png", "V/image_test/{}_c020.png"),
    ],
)
def test_layouts_with_a_split(train, query, gallery, tmp_path):
    splits = read(photos(tmp_path, train, query, gallery))
    assert len(identities(splits.train)) == len(identities(splits.query)) == 4
    assert identities(splits.train).isdisjoint(identities(splits.gallery))
    assert splits.unmatched() == 0


@pytest.mark.parametrize(
    "patterns, message",
    [
        (["p{}/a.png", "p{}/b.png", "cover.png"], "cover.png is not named"),
        (["p{}/1_c1.png", "p{}/1_c2.png"], "have one name"),
        (["p{}/a.png"], "a match from another photo"),
        (["train/Ann{}/a.png", "val/ann{}/a.png"], "Identity [aA]nn0, .* in both"),
        (["train/1{}_c1.png", "query/1{}_c1.png", "gallery/1{}_c2.png"], "in both"),
        (["train/a{}/1.png", "probes/b{}/1.png", "gallery/b{}/2.png"], "probes is beside"),
        (["train/a{}/1.png", "val/b/{}.png"], "one identity to score"),
        ([], "no re-ID data"),
    ],
)
def test_what_is_ambiguous_is_named(patterns, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(photos(tmp_path, *patterns))


def test_a_copy_is_no_match_and_shows_that_numbers_are_shared(tmp_path):
    photos(tmp_path, "train/{}/1.png", "test/{}/1.png", "test/{}/2.png")
    shutil.copy(tmp_path / "test/0/1.png", tmp_path / "test/0/2.png")
    assert read(tmp_path).unmatched() == 2
    shutil.copy(tmp_path / "test/1/1.png", tmp_path / "train/1/1.png")
    with pytest.raises(InputError, match="is the same image"):
        read(tmp_path)


@pytest.mark.parametrize("version, folder", [("V1", "{}"), ("V2", "mask_{}_v2")])
def test_msmt17_as_torchreid_reads_it(version, folder, tmp_path):
    home = tmp_path / f"msmt17/MSMT17_{version}"
    for shot, part in enumerate(("train", "val", "query", "gallery")):
        name = f"000{{0}}/000{{0}}_00{shot}_1{shot}_0303noon_0001_0.jpg"
        photos(home / folder.format("train" if shot < 2 else "test"), name)
        lines = "".join(f"{name.format(person)} {person}\n" for person in range(4))
        (home / f"list_{part}.txt").write_text(lines)
    theirs = torchreid.data.datasets.image.MSMT17(str(tmp_path), verbose=False)
    splits = read(tmp_path)
    assert [(n, i, c - 1) for n, i, c in splits.train[:4]] == [each[:3] for each in theirs.train]
    assert [(n, i - 4, c - 1) for n, i, c in splits.query] == [each[:3] for each in theirs.query]
    assert len(splits.train) == 8
    file = home / "list_gallery.txt"
    file.write_text("\n" + lines.replace(" ", "\t").replace("/", "\\"), "utf-8-sig")
    assert read(tmp_path) == splits
    file.write_text(f"{lines}the end")
    with pytest.raises(InputError, match="Line 5 of"):
        read(tmp_path)


@given(st.sets(st.text("ab. é1", min_size=1), min_size=2), st.floats(0.1, 0.9))
def test_adding_a_person_moves_nobody(names, share):
    people = dict(enumerate(sorted(names)))
    crops = [Crop(name, identity, shot) for identity, name in people.items() for shot in (1, 2)]
    fewer, more = (
        at_share(Splits("", some, [], [], people=people), share) for some in (crops[2:], crops)
    )
    assert identities(fewer.query) == identities(more.query) - {0}
    assert identities(more.train) == people.keys() - identities(more.query)


def test_held_out_people_without_cameras(tmp_path):
    photos(tmp_path, "p{}/a.png", "p{}/b.png")
    splits = hold_out(read_splits(tmp_path, "detected", True), 2)
    assert (len(splits.train), len(splits.query), splits.unmatched()) == (4, 4, 0)


def test_across_roots_a_name_is_one_person_and_a_number_is_not(people, tmp_path):
    named = read(photos(tmp_path / "named", "train/a{}/1.png", "val/b{}/1.png", "val/b{}/2.png"))
    numbered = read(people)
    assert len(identities(trained_with(named, [numbered, numbered]).train)) == 4 + 16 + 16
    again = read_splits(photos(tmp_path / "again", "b{}/3.png"), "detected", True)
    with pytest.raises(InputError, match="in both train and test"):
        trained_with(named, [again]).check(True)
    with pytest.raises(InputError, match="is the same image"):
        trained_with(hold_out(numbered, 4), [numbered])


def test_a_run_on_folders_and_its_test_score_the_same_people(tiny_reid, tmp_path, capsys):
    own = photos(tmp_path / "own", *(f"Dr. {{}}/{n}.png" for n in "abc"), people=range(10))
    more = photos(tmp_path / "more", "{}/a.png", "{}/b.png")
    work, flags = tmp_path / "work", ["--data-root", f"{own},{more}", "--split", 0.5]
    options = [*SHORT, "loss.cross_entropy=1"]
    config = tmp_path / "config.py"
    config.write_text(f"_base_ = {str(tiny_reid)!r}\ndata = dict(identities=18)")
    assert cli("train", config, *flags, "--work-dir", work, *options) == 0
    assert "not across cameras" in capsys.readouterr().out
    sides, data = read_json(work / "split.json"), read_json(work / "metrics.json")["data"]
    assert (data["train"], data["query"]) == (3 * len(sides["train"]) + 8, 3 * len(sides["val"]))
    assert b"Dr_ " not in (checkpoint := work / "iter_1.pth").read_bytes()

    held = [file for name in sides["val"] for file in (own / name.replace("_", ".")).iterdir()]
    embeddings = np.array(acshift_mm.load(checkpoint)(held))
    distances = np.linalg.norm(embeddings[:, None] - embeddings, axis=2)
    np.fill_diagonal(distances, np.inf)
    right = [
        held[near].parent == file.parent
        for file, near in zip(held, distances.argmin(1), strict=True)
    ]
    assert scores(work)["reid/rank1"] == pytest.approx(np.mean(right))

    assert cli("test", checkpoint, "--work-dir", tmp_path / "same") == 0
    assert scores(tmp_path / "same") == scores(work)
    assert cli("test", checkpoint, "--data-root", more, "--work-dir", tmp_path / "new") == 0
    assert read_json(tmp_path / "new/metrics.json")["data"]["query"] == 8
    assert read_json(tmp_path / "new/metrics.json")["trained_on"] == 8
    assert "8 of the scored images were also trained on" in capsys.readouterr().out
    namesakes = photos(tmp_path / "namesakes", "Dr. {}/a.png", "Dr. {}/b.png", people=range(10))
    assert cli("test", checkpoint, "--data-root", namesakes, "--work-dir", tmp_path / "all") == 0
    metrics = read_json(tmp_path / "all/metrics.json")
    assert metrics["data"]["query"] == 20 and "trained_on" not in metrics
    assert cli("test", checkpoint, *flags, "--work-dir", tmp_path / "both") == 1
    assert "one --data-root" in capsys.readouterr().err


def test_one_name_cannot_be_looked_up_in_a_checkpoint(tmp_path):
    team, other = (
        read_splits(photos(tmp_path / n, "{}/a.png", people=["Ann", n, 7]), "detected", True)
        for n in ("Bo", "Cy")
    )
    kept = [set(each.anonymous(identities(each.train))) for each in (team, other)]
    assert len(kept[0]) == 3 and kept[0] & kept[1] == {"7"}


def test_too_few_people(tiny_reid, tmp_path, capsys):
    root = photos(tmp_path / "few, for now", "p{}/a.png", "p{}/b.png", people=range(3))
    assert cli("train", tiny_reid, "--data-root", root, "--work-dir", tmp_path / "work") == 1
    assert "Each side needs 2" in capsys.readouterr().err


def test_cross_scores_are_not_of_people_trained_on(tiny_reid, tmp_path, capsys):
    root = photos(tmp_path / "own", "p{}/a.png", "p{}/b.png", people=range(8))
    flags = ["--data-root", root, "--work-dir", tmp_path / "work"]
    assert cli("train", tiny_reid, *flags, "--cfg-options", f"data.cross_root={root}") == 1
    assert "is the same image" in capsys.readouterr().err
