import shutil

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from acshift_mm.errors import InputError
from acshift_mm.tasks.reid.folders import read_splits
from acshift_mm.tasks.reid.splitting import hold_out


@pytest.fixture
def root(people, tmp_path):
    return shutil.copytree(people, tmp_path / "cuhk03-np/detected")


def labels(splits):
    return [[crop[1:] for crop in part] for part in (splits.train, splits.query, splits.gallery)]


def test_stray_files_and_letter_case_change_nothing(root, people, tmp_path):
    (root / "query/Thumbs.db").write_text("")
    (root / "query/._0017_c1_0.png").write_text("")
    (root / "query/0017_c1_0.png").rename(root / "query/0017_C1s1_000151_01.PNG")
    shutil.copy(root / "query/0018_c1_0.png", root / "bounding_box_test/-1_c1s1_000401_03.jpg")
    (root / "bounding_box_test").rename(root / "Bounding_Box_Test")
    splits = read_splits(tmp_path, "detected", True)
    splits.check(True)
    assert labels(splits) == labels(read_splits(people, "detected", True))
    assert [splits.facts()[key] for key in ("train", "query", "gallery")] == [96, 16, 32]


def test_the_variant_picks_the_folder(root):
    with pytest.raises(InputError, match="data.variant=detected"):
        read_splits(root.parent, "labeled", True)
    shutil.copytree(root, root.parent / "labeled")
    assert read_splits(root.parent, "labeled", True).source.name == "labeled"


@pytest.mark.parametrize(
    "name, size, message",
    [
        ("query/0017_c1_9.png", 200, "0017_c1_9.png cannot be read"),
        ("query/anna.png", None, "anna.png is not named"),
        ("query/0003_c1_9.png", None, "Identity 3 is in both train and test"),
    ],
)
def test_faults_are_named(root, name, size, message):
    (root / name).write_bytes((root / "query/0017_c1_0.png").read_bytes()[:size])
    with pytest.raises(InputError, match=message):
        read_splits(root, "detected", True).check(True)


def test_queries_without_a_match_are_counted(root):
    for path in root.glob("bounding_box_test/0017_c2_*"):
        path.unlink()
    assert "\n1 queries have no match" in str(read_splits(root, "detected", True))


def test_held_out_identities_come_from_train(people):
    splits = hold_out(read_splits(people, "detected", True), 5)
    splits.check(True)
    assert list(map(len, labels(splits))) == [66, 10, 20]
    assert all("bounding_box_train" in crop.name for crop in splits.query + splits.gallery)


def test_cuhk03_mat(tmp_path):
    """MATLAB 7.3 stores cells as references, and every array transposed."""
    (tmp_path / "cuhk03_release").mkdir()
    random, pictures, rows = np.random.default_rng(0), {}, []
    with h5py.File(tmp_path / "cuhk03_release/cuhk-03.mat", "w") as mat:
        pairs = mat.create_dataset("labeled", (1, 2), h5py.ref_dtype)
        for pair in (1, 2):
            cells = mat.create_dataset(f"#refs#/{pair}", (10, 2), h5py.ref_dtype)
            pairs[0, pair - 1] = cells.ref
            for person in (1, 2):
                for camera, shot in ((1, 1), (1, 2), (2, 6), (2, 10)):
                    name = f"{pair}_{person:03}_{camera}_{shot:02}.png"
                    pictures[name] = random.integers(0, 256, (9, 4, 3), np.uint8)
                    stored = mat.create_dataset(f"#refs#/{name}", data=pictures[name].T)
                    cells[shot - 1, person - 1] = stored.ref
                    rows.append((name, 2 * pair + person, camera))
    with pytest.raises(InputError, match="cuhk03_new_protocol_config_labeled.mat"):
        read_splits(tmp_path, "labeled", True)
    names, identities, cameras = zip(*rows, strict=True)
    protocol = dict(filelist=np.array(names, object), labels=identities, camId=cameras)
    protocol.update(train_idx=range(1, 13), query_idx=[13, 16], gallery_idx=[14, 15])
    savemat(tmp_path / "cuhk03_new_protocol_config_labeled.mat", protocol, oned_as="column")
    before = sorted(tmp_path.rglob("*"))
    splits = read_splits(tmp_path, "labeled", True)
    splits.check(True)
    assert splits.query == [("2_002_1_01.png", 6, 1), ("2_002_2_10.png", 6, 2)]
    for crop in splits.train + splits.gallery:
        np.testing.assert_array_equal(splits.read(crop.name), pictures[crop.name])
    assert sorted(tmp_path.rglob("*")) == before
