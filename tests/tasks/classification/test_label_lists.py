"""Label lists as people type and export them."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.errors import InputError
from acshift_mm.tasks.classification.label_list import read_list
from acshift_mm.tasks.classification.sources import find_source, read_source

FILES = ["a.jpg", "my photos/b, 2.png", "c.jfif"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    (root / "val/my photos").mkdir(parents=True)
    for name in FILES:
        (root / "val" / name).touch()
    return root


def read(root, text):
    (root / "val.csv").write_text(text, encoding="utf-8")
    return pairs(root)


def pairs(root):
    found = read_list(root / "val.csv")
    labels = [found.classes[n] for n in found.labels] if found.classes else found.labels
    return list(zip([p.removeprefix(f"{root}/val/") for p in found.images], labels, strict=True))


@given(
    separator=st.sampled_from("\t,;| "),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    labels=st.sampled_from([[2, 0, 11], ["tench, Tinca", "Café au lait", 'a "b"']]),
    above=st.sampled_from([[], [["Image", "Class"]], [["Labels, 2024"], [], ["path", "label"]]]),
    order=st.sampled_from([1, -1]),
)
def test_whatever_the_csv_module_writes(root, separator, quoting, labels, above, order):
    rows = list(zip(FILES, labels, strict=True))
    with (root / "val.csv").open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerows(row[::order] for row in [*above, *rows, ["", ""]])
    assert pairs(root) == rows


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 3\nc.jfif\t0;\n",
        "a.jpg   3 \n\n c.jfif, 0",
        "sep=;\nDatei;Klasse\nA.JPG;3,0\nC:\\data\\val\\c.jfif;0,0",
        ",file,width,label\n0,a.jpg,640,3.0\n1,c.jfif,480,0.0",
        "0,a.jpg,3\n1,c.jfif,0",
        "id,label\na,3\nid,label\nc,0",
        "# made from x.jpg\npath label width\na.jpg 3 640\nc.jfif 0 480",
    ],
)
def test_as_people_type_them(root, text):
    assert read(root, text) == [("a.jpg", 3), ("c.jfif", 0)]


def test_names_are_one_class_in_any_case_and_win_over_their_indices(root):
    assert read(root, "a.jpg,Sea lion\nc.jfif,sea  LION") == [(f, "Sea lion") for f in FILES[::2]]
    text = "file,class_id,class_name\na.jpg,1,dog\nc.jfif,0,cat"
    assert read(root, text) == [("a.jpg", "dog"), ("c.jfif", "cat")]


def test_likely_slips_get_a_warning(root):
    (root / "val.csv").write_text("a.jpg,cat\nc.jfif,cat.\na.jpg,dog")
    notes = "\n".join(read_list(root / "val.csv").notes)
    assert "'cat' and 'cat.' as separate classes" in notes and "several labels" in notes


@pytest.mark.parametrize(
    "text, message",
    [
        ("a.jpg,\nc.jfif,1", "line 1: a.jpg has no label"),
        ("a.jpg,1\nc.jfif,N/A", "line 2: c.jfif has no label"),
        ("a.jpg,cat\nc.jfif,#REF!", "line 2: c.jfif has no label"),
        ("file,label,width\na.jpg,,640", "line 2: a.jpg has no label"),
        ("a.jpg,-1", "'-1' is no class index"),
        ("a.jpg;1.000", "'1.000' is no class index"),
        ("a.jpg 1000000000", "line 1 has the class index 1000000000, and the limit is 99,999"),
        ("a.jpg,1e9", "the limit is"),
        ("a.jpg,1\na.jpg,1\nc.jfif,l", "line 3: 'l' is a name"),
        ("a.jpg 1 2", "'1 2' is not one label"),
        ("file,cat,dog\na.jpg,1,0\nc.jfif,0,1", "2 columns that could hold the label"),
        ("file,label\na.jpg,tench, Tinca", "line 2: more cells"),
        ("file,label,split\na.jpg,0,train\nc.jfif,1,val", "mixes the splits"),
        ("a.jpg,1\nTotal,1", r"lacks: Total \(line 2\)"),
        ('a.jpg,"cat\nc.jfif,dog', "quote"),
        ("a.jpg\nc.jfif", "no line with an image and its label"),
    ],
)
def test_what_is_ambiguous_is_named(root, text, message):
    with pytest.raises(InputError, match=message):
        read(root, text)


@pytest.mark.parametrize("label, message", [(1e9, "the limit is"), (0.5, "whole numbers")])
def test_labels_in_an_archive(tmp_path, label, message):
    np.savez(tmp_path / "val.npz", images=np.zeros((1, 4, 4, 3), np.uint8), labels=[label])
    with pytest.raises(InputError, match=message):
        read_source(str(tmp_path / "val.npz"), "val")


@pytest.mark.parametrize("labels, source", [("010", "val.csv"), ("001", "val")])
def test_a_table_beside_folders_wins_unless_they_are_its_classes(tmp_path, labels, source):
    names = ["x/1.jpg", "x/2.jpg", "y/3.jpg"]
    for name in names:
        (tmp_path / "val" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "val" / name).touch()
    (tmp_path / "val.csv").write_text("\n".join(map(",".join, zip(names, labels, strict=True))))
    assert find_source(tmp_path, "val") == tmp_path / source
