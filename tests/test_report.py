"""report.html of each task: its figures, its size, and what it must not hold or cost."""

import base64
import io
import json
import re
import shutil
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import acshift_mm
from acshift_mm.engine.curves import LossCurve
from acshift_mm.report.charts import Line
from acshift_mm.report.classes import by_class, confusion_matrix
from acshift_mm.report.page import render
from acshift_mm.report.sections import picture
from acshift_mm.tasks.classification.report import _precisions
from tests.helpers import cli, interrupted, opened, read_json, scores

NAME = '<b>&"x'


class Page(HTMLParser):
    """The page as a browser parses it: its tags and links, and by section its rows and captions."""

    def __init__(self, work):
        super().__init__()
        self.text = (work / "report.html").read_text(encoding="utf-8")
        self.tags, self.links, self.rows, self.captions = Counter(), [], {}, {}
        self.title, self.open = "", None
        self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for key, value in attributes if key in ("src", "href")]
        self.open = tag
        if tag == "tr":
            self.rows.setdefault(self.title, []).append([])

    def handle_endtag(self, tag):
        self.open = None

    def handle_data(self, data):
        if self.open == "h2":
            self.title = data
        elif self.open in ("th", "td"):
            self.rows[self.title][-1].append(data)
        elif self.open in ("figcaption", "text"):
            self.captions.setdefault(self.title, []).append(data)


def test_a_detectors_figures_are_those_of_its_metrics(trained):
    page, aps = Page(trained), read_json(trained / "metrics.json")["class_aps"]
    head, *rows = page.rows["Classes"]
    for kind, column in (("bbox", "box AP"), ("segm", "mask AP")):
        assert {row[0]: float(row[head.index(column)]) for row in rows} == aps[kind]
    ap50 = np.mean([float(row[head.index("box AP50")]) for row in rows])
    assert ap50 == pytest.approx(scores(trained)["coco/bbox_mAP_50"], abs=1e-3)
    _, (least, precision, *_) = page.rows["Best threshold"]
    matrix = np.array([row[1:] for row in page.rows["Confusion matrix"][1:]], int)
    kept = sum(d["score"] >= float(least) for d in read_json(trained / "detections.bbox.json"))
    assert matrix[:, :3].sum() == kept and matrix.trace() / kept == pytest.approx(
        float(precision), abs=1e-3
    )
    assert matrix[:3].sum() == sum(int(row[1]) for row in rows)
    assert "<h2>Training" in page.text and page.tags["image"] == page.tags["use"] > 0


def test_a_file_that_is_listed_twice_counts_twice(trained, shapes, tmp_path):
    content = read_json(shapes / "annotations/instances_val.json")
    content["images"].append(content["images"][0] | dict(id=99))
    again = [a for a in content["annotations"] if a["image_id"] == content["images"][0]["id"]]
    content["annotations"] += [a | dict(id=100 + a["id"], image_id=99) for a in again]
    (labels := tmp_path / "val.json").write_text(json.dumps(content))
    flags = ["--val-ann", labels, "--val-images", shapes / "val", "--work-dir", tmp_path / "test"]
    assert cli("test", trained / "epoch_12.pth", *flags) == 0
    rows = Page(tmp_path / "test").rows["Classes"][1:]
    assert sum(int(row[1]) for row in rows) == len(content["annotations"])


def test_names_stay_text_and_the_page_stands_alone(real_reports, shapes, tiny_config, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "private")
    for path in root.glob("annotations/*.json"):
        content = read_json(path)
        content["categories"][0]["name"] = NAME
        for image in content["images"] if "val" in path.name else ():
            old, image["file_name"] = image["file_name"], f"&lt;i {image['file_name']}"
            (root / "val" / old).rename(root / "val" / image["file_name"])
        path.write_text(json.dumps(content))
    assert (
        cli("train", tiny_config, "--data-root", root, "--epochs", 1, "--work-dir", tmp_path) == 0
    )
    page = Page(tmp_path)
    assert NAME in page.rows["Confusion matrix"][0] and NAME in page.captions["Worst images"]
    assert any(text.startswith("&lt;i val_") for text in page.captions["Worst images"])
    assert not {"b", "script", "link"} & page.tags.keys() and tmp_path.name not in page.text
    assert all(link.startswith(("data:image/", "#")) for link in page.links)
    charts = [link.partition(",")[2] for link in page.links if "svg" in link[:20]]
    assert len(charts) == 4 and all(b"<path" in base64.b64decode(chart) for chart in charts)


def test_a_failure_costs_nothing(real_reports, classifier, tmp_path, monkeypatch, capsys):
    assert cli("test", classifier, "--work-dir", tmp_path) == 0
    monkeypatch.setattr("acshift_mm.engine.report_file.render", lambda *_: 1 / 0)
    assert cli("test", classifier, "--work-dir", tmp_path) == 0
    assert "report.html was not written: ZeroDivisionError" in capsys.readouterr().out
    assert scores(tmp_path) == scores(classifier.parent)
    assert list(tmp_path.rglob("report.html")) == [tmp_path / "earlier_1/report.html"]


def test_a_classifiers_matrix_is_a_count_of_its_answers(classifier, patterns):
    model, page = acshift_mm.load(classifier), Page(classifier.parent)
    answers = {path: model.classes[model(path).label] for path in patterns.glob("val/*/*")}
    counts = Counter((path.parent.name, given) for path, given in answers.items())
    (_, *names), *rows = page.rows["Confusion matrix"]
    assert rows == [[true, *(str(counts[true, given]) for given in names)] for true in names]
    assert len(page.captions["Worst images"]) == sum(n for (a, b), n in counts.items() if a != b)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=12), st.integers(0, 2))
def test_a_class_has_its_best_precision_at_each_recall(ranked, unranked):
    count = sum(is_true for is_true, _ in ranked) + unranked or 1
    kept = ([is_true for is_true, s in ranked if s >= least] for _, least in ranked)
    points = [(sum(each) / count, np.mean(each)) for each in kept]
    expected = [max([p for r, p in points if r >= n / 100], default=0) for n in range(101)]
    is_true, given_scores = np.reshape(ranked, (-1, 2)).T
    assert _precisions(is_true, given_scores.astype(float), count) == pytest.approx(expected)


def test_reids_worst_queries(people, tiny_reid, tmp_path):
    assert cli("train", tiny_reid, "--data-root", people, "--work-dir", tmp_path) == 0
    page = Page(tmp_path)
    rows = re.split(r"\S+png AP ", "|".join(page.captions["Worst queries"]).replace("|", " | "))[1:]
    aps = [float(row[:4]) for row in rows]
    assert len(aps) == 12 and aps == sorted(aps) and np.mean(aps) <= scores(tmp_path)["reid/mAP"]
    for ap, row in zip(aps, rows, strict=True):  # Each query has two matches in the other camera.
        first, *second = map(int, re.findall(r"(\d+)\. right", row))
        assert (
            1 / first / 2 - 0.006 < ap <= (1 / first + 2 / (second or [first + 1])[0]) / 2 + 0.006
        )
    assert "<h2>Training" in page.text


def test_the_loss_curve_goes_on_through_a_resume(classifier, tiny_classifier, patterns, tmp_path):
    flags = ["train", tiny_classifier, "--data-root", patterns, "--work-dir", tmp_path, "--seed", 0]
    with interrupted(lambda runner: runner.iter == 4):
        assert cli(*flags) == 130
    assert cli(*flags, "--resume") == 0
    resumed, whole = (
        opened(path)["meta"]["losses"] for path in (tmp_path / "epoch_2.pth", classifier)
    )
    assert resumed == whole and [point[0] for point in whole] == [1, 2, 3, 4, 5, 6]


def test_a_large_run_makes_a_small_page():
    curve, classes = LossCurve(), [f"class {number}" for number in range(5000)]
    for step in range(1, 10_001):
        curve.add(step, step, 10_000)
    assert len(curve.points) == 200 and curve.points[0] == [50, pytest.approx(25.5), 50]
    counts = Counter({(n, (n * n) % 5000): n for n in range(5000)})
    matrix = confusion_matrix("", counts, classes, True)
    assert sum(int(cell) for row in matrix.tables[0].rows for cell in row[1:]) == counts.total()
    listed = by_class("", ["class"], [[n] for n in classes], [Line(n, [0], [0]) for n in classes])
    assert len(listed.charts) == 4 and len(render("\udcff", [], [matrix, listed]).encode()) < 40_000


def test_a_picture_is_small_and_has_no_metadata():
    (photo := Image.new("RGB", (4000, 3000))).info.update(comment=b"at home", exif=b"Exif\0\0GPS")
    content = base64.b64decode(picture(photo, 500, "").source.partition(",")[2])
    assert Image.open(io.BytesIO(content)).size == (500, 375) and not re.search(
        b"home|GPS", content
    )
