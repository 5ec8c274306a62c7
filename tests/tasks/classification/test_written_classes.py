"""Data sets that a config describes give each image its own class."""

import shutil
from pathlib import Path

import pytest
import torch
from mmpretrain.registry import DATASETS

from acshift_mm.config.loading import load_config
from tests.helpers import cli, opened, read_json, scores

CLASSES = ["checks", "rings", "stripes"]
STEPS = [dict(type="LoadImageFromFile"), dict(type="PackInputs")]


@pytest.fixture
def root(patterns, tmp_path):
    return shutil.copytree(patterns, tmp_path / "data")


def custom(folder, **arguments):
    return dict(type="CustomDataset", data_root=str(folder), pipeline=STEPS) | arguments


@pytest.fixture
def write(tiny_classifier, tmp_path):
    def write(**datasets):
        lines = [
            f"{k}_dataloader['dataset'] = {dict(v, _delete_=True)}" for k, v in datasets.items()
        ]
        text = "\n".join([tiny_classifier.read_text(), *lines, "train_cfg['max_epochs'] = 1"])
        (tmp_path / "config.py").write_text(text)
        return tmp_path / "config.py"

    return write


@pytest.fixture
def train(write, tmp_path):
    """Returns the training set that the run used, and the names of its labels by folder."""

    def train(dataset, val, *flags):
        config = write(train=dataset, val=val)
        assert cli("train", config, "--work-dir", tmp_path / "w", *flags) == 0
        used = DATASETS.build(load_config(tmp_path / "w/config.py").train_dataloader.dataset)
        classes = read_json(tmp_path / "w/metrics.json")["classes"]
        infos = map(used.get_data_info, range(len(used)))
        return used, {(Path(i["img_path"]).parent.name, classes[i["gt_label"]]) for i in infos}

    return train


def test_classes_in_another_order_than_the_folders(root, train):
    for path in root.glob("*/rings/*.png"):
        path.rename(path.with_suffix(".jfif"))
    sets = (custom(root / split, classes=CLASSES[::-1]) for split in ("train", "val"))
    dataset, named = train(*sets)
    assert named == {(name, name) for name in CLASSES} and list(dataset.CLASSES) == CLASSES[::-1]


def test_other_names_than_the_folders_go_by_order(root, train, write, capsys):
    sets = custom(root / "train", metainfo=dict(classes=list("zyx"))), custom(root / "val")
    assert train(*sets)[1] == set(zip(CLASSES, "zyx", strict=True))
    assert "checks is z" in capsys.readouterr().out
    unclear = custom(root / "train", classes=["rings", "check", "stripes"])
    assert cli("train", write(train=unclear, val=unclear), "--work-dir", root / "w") == 1
    assert "Use the same names" in capsys.readouterr().err


def test_joined_lists_and_folders_with_their_own_classes(root, train):
    shutil.move(root / "train/stripes", root / "more/stripes")
    lines = [f"{p.parent.name}/{p.name} {'c' in p.parent.name:d}" for p in root.glob("train/*/*")]
    (root / "list.txt").write_text("\n".join(lines))
    listed = custom(root, ann_file="list.txt", data_prefix="train", classes=["rings", "checks"])
    joined = dict(type="ConcatDataset", datasets=[custom(root / "more"), listed])
    assert train(joined, custom(root / "val"))[1] == {(name, name) for name in CLASSES}


def test_data_root_keeps_wrappers_and_the_loaders_options(root, train):
    for path in sorted(root.glob("train/rings/*"))[3:]:
        path.unlink()
    steps = [dict(STEPS[0], to_float32=True), STEPS[1]]
    inner = custom("elsewhere", pipeline=steps)
    balanced = dict(type="ClassBalancedDataset", oversample_thr=0.4, dataset=inner)
    dataset, _ = train(balanced, inner, "--data-root", root)
    # Rings are 1/9 of the images, so each is repeated ceil(sqrt(0.4 * 9)) times.
    assert len(dataset) == 24 + 3 * 2 and dataset[0]["inputs"].dtype == torch.float32


def test_a_table_of_names_scores_as_the_folders(root, classifier, tiny_classifier, tmp_path):
    rows = [f'"{p.parent.name}/{p.name}";{p.parent.name.upper()}' for p in root.glob("val/*/*")]
    (root / "labels.csv").write_text("\n".join(["My labels", "", "File;Class", *rows]))
    (root / "val").rename(root / "images")
    shutil.rmtree(root / "train")
    flags = ["--data-root", root, "--work-dir", tmp_path / "w"]
    assert cli("test", tiny_classifier, classifier, *flags) == 0
    assert scores(tmp_path / "w") == scores(classifier.parent)


def names_by_label(weights, image, folder, *flags):
    assert cli("infer", weights, image, "--out-dir", folder, *flags) == 0
    best = read_json(folder / "predictions.json")[0]["classes"]
    return [found["class"] for found in sorted(best, key=lambda found: found["label"])]


def test_infer_takes_names_from_the_config(classifier, patterns, write, tmp_path):
    torch.save(opened(classifier)["state_dict"], bare := tmp_path / "bare.pth")
    config = write(test=custom("elsewhere", classes=list("zyx")))
    config.write_text(config.read_text() + "\nmodel['head']['num_classes'] = 3")
    arguments = (patterns / "val/rings/000.png", tmp_path, "--config", config)
    assert names_by_label(bare, *arguments) == list("zyx")
    assert names_by_label(classifier, *arguments) == CLASSES


def test_a_stored_config_may_name_a_class_file_that_is_gone(classifier, patterns, tmp_path):
    content = opened(classifier)
    for loop in ("train", "val", "test"):
        loader = content["meta"]["acshift_mm"]["config"][f"{loop}_dataloader"]
        loader["dataset"] = custom("elsewhere", classes="elsewhere/classes.txt")
    torch.save(content, path := tmp_path / "stored.pth")
    assert names_by_label(path, patterns / "val/rings/000.png", tmp_path) == CLASSES


def test_a_checkpoint_that_recorded_the_configs_order(classifier, patterns, tmp_path):
    content = opened(classifier)
    record = content["meta"]["acshift_mm"]
    record["classes"] = CLASSES[::-1]
    written = custom(patterns / "train", classes=CLASSES[::-1])
    record["config"]["train_dataloader"]["dataset"] = written
    torch.save(content, path := tmp_path / "stored.pth")
    assert names_by_label(path, patterns / "val/rings/000.png", tmp_path) == CLASSES
