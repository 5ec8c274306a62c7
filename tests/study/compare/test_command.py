import csv
import shutil

import numpy as np
import pytest
import torch

import acshift_mm
from acshift_mm.study import compare
from acshift_mm.study.compare.contenders import Contender, contenders_from
from tests.helpers import ROOT, cli, opened, read_json, scores


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(compare, "_train", compare._run)


def table(folder):
    return list(csv.DictReader((folder / "comparison.csv").read_text().splitlines()))


def test_compare_resumes_and_holds_its_settings(tiny_config, shapes, tmp_path, capfd):
    flags = ["compare", tiny_config, "--data-root", shapes, "--work-dir", tmp_path, "--seeds", 1]
    assert cli(*flags, "--backbones", "resnet50") == 0
    assert "UserWarning" not in capfd.readouterr().err
    first = (tmp_path / "resnet50/seed0/metrics.json").read_bytes()
    assert cli(*flags, "--backbones", "resnet50", "acnet_r50") == 0
    assert (tmp_path / "resnet50/seed0/metrics.json").read_bytes() == first
    rows, run = table(tmp_path), read_json(tmp_path / "acnet_r50/seed0/metrics.json")
    assert float(rows[1]["box AP"]) == run["metrics"]["coco/bbox_mAP"]
    assert float(rows[1]["parameters (M)"]) > float(rows[0]["parameters (M)"])
    assert float(rows[1]["inference (ms)"]) > 0 and float(rows[1]["multiply-adds (G)"]) > 0
    assert {key: len(aps) for key, aps in run["jackknife"]["scores"].items()} == {
        "coco/bbox_mAP": 4,
        "coco/segm_mAP": 4,
    }
    assert (tmp_path / "comparison.png").stat().st_size
    assert cli(*flags, "--backbones", "resnet50", "--amp") == 1
    assert "another amp" in capfd.readouterr().err
    assert cli(*flags, "--contender", "resnet50", "backbone=resnet18") == 1
    assert "another backbone" in capfd.readouterr().err


def test_contenders_have_their_own_weights_and_options(
    in_process, tiny_reid, people, teacher_file, tmp_path, capsys
):
    flags = ["compare", tiny_reid, "--data-root", people, "--work-dir", tmp_path, "--seeds", 2]
    flags += [
        "--cfg-options",
        "schedule.steps=2",
        "--backbones",
        "acnet_r50",
        "--contender",
        "same",
    ]
    warm = ["--contender", "warm", "backbone=resnet50", f"weights={teacher_file}"]
    assert cli(*flags, *warm, "schedule.steps=3") == 0
    same = table(tmp_path)[1]
    assert float(same["mAP gain low"]) < float(same["mAP gain"]) == 0 < float(same["mAP gain high"])
    assert "same against acnet_r50: mAP +0.000, 95% interval" in capsys.readouterr().out
    run = read_json(tmp_path / "warm/seed1/metrics.json")
    assert (run["steps"], run["seed"], run["starting_weights"]) == (3, 1, str(teacher_file))
    # Each of the 8 test identities has two queries.
    assert np.mean(run["jackknife"]["scores"]["reid/mAP"]) == pytest.approx(
        run["metrics"]["reid/mAP"]
    )
    row = table(tmp_path)[2]
    assert float(row["mAP gain low"]) < float(row["mAP gain"]) < float(row["mAP gain high"])
    assert cli(*flags, *warm, "schedule.steps=4") == 1
    assert "another schedule.steps" in capsys.readouterr().err


def test_a_classifiers_costs_and_left_out_scores(in_process, tiny_classifier, patterns, tmp_path):
    flags = ["--data-root", patterns, "--work-dir", tmp_path, "--seeds", 1]
    assert cli("compare", tiny_classifier, *flags, "--contender", "own") == 0
    run = read_json(tmp_path / "own/seed0/metrics.json")
    model, paths = acshift_mm.load(run["checkpoint"]), sorted(patterns.glob("val/*/*.png"))
    hits = [model.classes[model(path).label] == path.parent.name for path in paths]
    expected = [(sum(hits) - hit) / (len(hits) - 1) for hit in hits]
    assert run["jackknife"]["scores"]["accuracy/top1"] == pytest.approx(expected)
    counted = []
    for layer in model.model.modules():
        if getattr(layer, "weight", torch.zeros(1)).ndim == 4:
            layer.register_forward_hook(
                lambda m, x, y: counted.append(m.weight.numel() * y[0, 0].numel())
            )
    model(paths[0])
    # Each 3×3's gate adds two 1×1 convolutions, which is 2/9 more.
    assert 1.15 < run["multiply_adds"] / sum(counted) < 1.25


def test_a_folder_of_the_first_release_goes_on(in_process, tiny_reid, people, tmp_path, capsys):
    for name in ("acnet_r50/seed0", "acnet_r50/seed1"):
        (tmp_path / name).mkdir(parents=True)
        shutil.copy(ROOT / "tests/format1/files/reid/metrics.json", tmp_path / name)
    flags = ["compare", tiny_reid, "--data-root", people, "--work-dir", tmp_path, "--seeds", 2]
    assert cli(*flags, "--contender", "acnet_r50", "schedule.steps=1") == 1
    assert cli(*flags, "--backbones", "acnet_r50", "--contender", "b", "schedule.steps=1") == 0
    assert "over seeds alone" in capsys.readouterr().out
    expected = scores(tmp_path / "acnet_r50/seed0")["reid/mAP"]
    assert float(table(tmp_path)[0]["mAP"]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "config, data, options, heads",
    [
        (
            "tiny_config",
            "shapes",
            ["optim_wrapper.optimizer.lr=0", "train_cfg.max_epochs=1"],
            ("neck", "rpn_head", "roi_head"),
        ),
        (
            "tiny_reid",
            "people",
            ["schedule.lr=0", "schedule.steps=2", "loss.cross_entropy=1"],
            ("head", "classifier"),
        ),
    ],
)
def test_a_seed_gives_all_backbones_the_same_heads_and_batches(
    config, data, options, heads, request, tmp_path
):
    config, data = map(request.getfixturevalue, (config, data))

    def start(backbone, seed):
        batches, folder = [], tmp_path / f"{backbone}{seed}"

        def watch(module, inputs):
            if getattr(module, "in_channels", None) == 3 and module.training:
                batches.append(float(inputs[0].double().sum()))

        flags = ["--backbone", backbone, "--seed", seed, "--data-root", data, "--work-dir", folder]
        with torch.nn.modules.module.register_module_forward_pre_hook(watch):
            assert cli("train", config, *flags, "--cfg-options", *options) == 0
        state = opened(read_json(folder / "metrics.json")["checkpoint"])["state_dict"]
        drawn = [v.flatten() for k, v in state.items() if k.startswith(heads) and v.ndim > 1]
        return torch.cat(drawn), batches

    plain, adaptive, other = start("resnet50", 0), start("acnet_r50", 0), start("acnet_r50", 1)
    assert plain[0].equal(adaptive[0]) and plain[1] == pytest.approx(adaptive[1])
    assert not other[0].equal(adaptive[0]) and other[1] != adaptive[1]


def test_a_contender_as_users_type_it():
    words = ["Fast-2", "a.b=(1,2)", "Weights=hf://a/b=c.pth", "Backbone=ACNet-R18", "a.c=1e-3"]
    assert contenders_from(["ResNet50", "resnet50"], [words]) == [
        Contender("resnet50", "resnet50"),
        Contender("Fast-2", "acnet_r18", "hf://a/b=c.pth", {"a.b": (1, 2), "a.c": 0.001}),
    ]


@pytest.mark.parametrize(
    "flags, message",
    [
        ("", "Name what to compare"),
        ("--contender backbone=acnet_r50", "starts with a name"),
        ("--contender ../up", "starts with a name"),
        ("--contender a acnet_r50", "takes KEY=VALUE"),
        ("--contender a backbone=acnet", "no backbone 'acnet'"),
        ("--contender a weights=a.pth weights=b.pth", "twice"),
        ("--contender a weight=a.pth", "the config has no weight"),
        ("--contender a work_dir=b", "compare sets work_dir"),
        ("--backbones resnet50 --contender ResNet50", "Two contenders"),
        ("--backbones resnet50 --contender a weights=absent.pth", "absent.pth"),
    ],
)
def test_mistakes_are_refused_before_any_run(flags, message, tiny_config, tmp_path, capsys):
    assert cli("compare", tiny_config, "--demo", "--work-dir", tmp_path, *flags.split()) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
