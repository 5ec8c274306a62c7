import shlex

import pytest
import torch
import torchvision

from acshift_mm import ACNetResNet, ShiftResNet
from acshift_mm.backbones.resnet import PlainResNet
from acshift_mm.compress.distill import descent
from acshift_mm.compress.distill.model import Distiller
from acshift_mm.compress.distill.settings import Distillation
from acshift_mm.errors import InputError
from tests.engine.test_ranks import torchrun
from tests.helpers import ROOT, cli, read_json, relative_error


@pytest.fixture(scope="module")
def flags(teacher_file, shapes):
    small = ["--size", 64, "--batch-size", 8, "--steps", 12, "--lr", 0.003]
    return ["--backbone", "shift4c_r50", "--teacher", teacher_file, "--data-root", shapes, *small]


@pytest.fixture(scope="module", autouse=True)
def short_rounds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(descent, "_ROUND", 6)
        yield


@pytest.fixture(scope="module")
def weights(flags, short_rounds, tmp_path_factory):
    work = tmp_path_factory.mktemp("distilled")
    assert cli("distill", *flags, "--work-dir", work) == 0
    return work / "backbone.pth"


def opened(path):
    checkpoint = torch.load(path, weights_only=True)
    return checkpoint["state_dict"], checkpoint["meta"]["acshift_mm"]


def started_from(path, family=ShiftResNet, **arguments):
    start = dict(type="Pretrained", checkpoint=str(path))
    backbone = family(base_channels=4, init_cfg=start, **arguments)
    backbone.init_weights()
    return backbone


def test_the_file_records_how_it_was_made(weights, teacher_file):
    record = opened(weights)[1]
    made = record["distillation"]
    assert record["backbone"]["type"] == "ShiftResNet" and record["preprocessing"]["bgr_to_rgb"]
    assert (made["teacher"], made["images"], made["steps"]) == (str(teacher_file), 12, 12)
    assert [point["step"] for point in made["progress"]] == [0, 6, 12]


@torch.no_grad()
def test_the_weights_follow_the_teacher_with_norms_frozen_or_not(weights, teacher, crops):
    student = started_from(weights, depth=50)
    assert max(Distiller(student, teacher).errors([crops.stacked(range(256))])) < 1
    images = crops.resized(112).stacked(range(256))  # The size that the norms are measured on.
    frozen = student.eval()(images)
    student.frozen_stages = 0
    assert relative_error(student.train()(images), frozen) < 0.15


def test_a_longer_run_follows_it_on_larger_crops_too(flags, teacher, crops, tmp_path, monkeypatch):
    monkeypatch.setattr(descent, "_ROUND", 60)
    assert cli("distill", *flags, "--steps", 60, "--work-dir", tmp_path) == 0
    assert opened(tmp_path / "backbone.pth")[1]["distillation"]["last_size"] == 112
    student = started_from(tmp_path / "backbone.pth", depth=50)
    assert max(Distiller(student, teacher).errors([crops.resized(112).stacked(range(128))])) < 1


def test_a_detector_trains_on_them_with_frozen_norms(weights, tiny_config, shapes, tmp_path):
    swap = ["--backbone", "shift4c_r50", "--backbone-weights", weights, "--data-root", shapes]
    frozen = ["model.backbone.norm_eval=True", "train_cfg.max_epochs=1"]
    assert cli("train", tiny_config, *swap, "--work-dir", tmp_path, "--cfg-options", *frozen) == 0
    key, trained = "layer3.1.bn2.running_var", opened(tmp_path / "epoch_1.pth")[0]
    assert trained[f"backbone.{key}"].equal(opened(weights)[0][key])
    assert read_json(tmp_path / "metrics.json")["starting_weights"] == str(weights)


@pytest.mark.parametrize("other", [dict(neighborhood="8c"), dict(multi_shift=False)])
def test_other_shifts_refuse_them(weights, other):
    with pytest.raises(InputError, match=f"was trained with {next(iter(other))}"):
        started_from(weights, depth=50, **other)


def test_they_are_not_taken_for_a_trained_model(weights, tiny_config, shapes, tmp_path, capsys):
    for command in (
        ["infer", weights, shapes, "--out-dir", tmp_path],
        ["test", tiny_config, weights, "--data-root", shapes, "--work-dir", tmp_path],
    ):
        assert cli(*command) == 1
        assert "starting weights, not a trained model" in capsys.readouterr().err


def test_a_resumed_run_ends_with_the_same_weights(weights, flags, tmp_path, monkeypatch, capsys):
    def stop_in_round_two(sampler, epoch):
        if epoch:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(descent._FreshCrops, "set_epoch", stop_in_round_two)
        assert cli("distill", *flags, "--work-dir", tmp_path) == 130
    assert cli("distill", *flags, "--work-dir", tmp_path, "--resume", "--lr", 0.1) == 1
    assert "made with lr=0.003" in capsys.readouterr().err
    assert cli("distill", *flags, "--work-dir", tmp_path, "--resume") == 0
    printed = capsys.readouterr().out
    assert "Fitting" not in printed and "after step 12, at 112 px" in printed
    (state, record), (whole, _) = opened(tmp_path / "backbone.pth"), opened(weights)
    assert [point["step"] for point in record["distillation"]["progress"]] == [0, 6, 12]
    assert all(torch.allclose(state[key], whole[key], rtol=1e-4, atol=1e-6) for key in whole)


def test_finished_weights_are_never_overwritten(weights, flags, trained, capsys):
    before = weights.read_bytes()
    assert cli("distill", *flags, "--work-dir", weights.parent) == 1
    assert cli("distill", *flags, "--work-dir", weights.parent, "--resume") == 0
    assert weights.read_bytes() == before
    assert cli("distill", *flags, "--work-dir", trained, "--resume") == 1
    assert "is not from a distillation" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("preset", "family", "arguments"),
    [
        ("shift4c_flat35", ShiftResNet, dict(flatten=True)),
        ("acnet_generalized_r50", ACNetResNet, dict(connection="generalized")),
    ],
)
def test_descent_serves_other_shapes(
    flags, tmp_path, monkeypatch, capsys, preset, family, arguments
):
    monkeypatch.setattr(descent, "_ROUND", 24)
    more = ["--backbone", preset, "--steps", 72, "--lr", 0.02, "--work-dir", tmp_path]
    assert cli("distill", *flags, *more) == 0
    assert "needs a GPU's budget" in capsys.readouterr().out
    progress = opened(tmp_path / "backbone.pth")[1]["distillation"]["progress"]
    assert all(map(float.__lt__, progress[-1]["errors"], progress[0]["errors"]))
    backbone = started_from(tmp_path / "backbone.pth", family, **arguments).eval()
    assert backbone(torch.randn(1, 3, 97, 65))[-1].isfinite().all()


def test_the_printed_flags_train_a_classifier(flags, tmp_path, capsys):
    form = ["--steps", 0, "--cfg-options", "model.backbone.multi_shift=False"]
    assert cli("distill", *flags, *form, "--work-dir", tmp_path / "my weights") == 0
    printed = shlex.split(capsys.readouterr().out.partition("Train from it with ")[2])
    small = [
        "model.backbone.base_channels=4",
        "model.head.in_channels=128",
        "train_cfg.max_epochs=1",
    ]
    config = ROOT / "configs/classification/acnet_r50_in1k.py"
    assert cli("train", config, "--demo", "--work-dir", tmp_path, *printed, *small) == 0
    assert read_json(tmp_path / "metrics.json")["starting_weights"] == printed[3]


def test_two_ranks_write_one_file(flags, tmp_path):
    torchrun(*flags, "--steps", 3, "--work-dir", tmp_path, tool="distill")
    made = opened(tmp_path / "backbone.pth")[1]["distillation"]
    assert made["ranks"] == 2 and [point["step"] for point in made["progress"]] == [0, 3]


@pytest.mark.parametrize(
    ("size", "batch", "last"),
    [(128, 16, (5, 224)), (64, 2, (2, 112)), (192, 16, (12, 224)), (320, 16, (16, 320))],
)
def test_no_crop_is_drawn_twice_and_the_last_third_is_larger(monkeypatch, size, batch, last):
    settings = Distillation("shift4c_r50", ROOT, steps=12, batch_size=batch, size=size)
    drawn, sampler = [[], []], descent._FreshCrops(3, settings)
    for epoch in range(4):
        for rank in range(2):
            monkeypatch.setattr(descent, "get_dist_info", lambda rank=rank: (rank, 2))
            sampler.set_epoch(epoch)
            drawn[rank] += sampler
    numbers = [number for steps in drawn for step, _ in steps for number in step]
    assert len(numbers) == len(set(numbers))
    for steps in drawn:
        assert [(len(step), side) for step, side in steps] == [(batch, size)] * 8 + [last] * 4


def test_a_batch_has_the_size_that_its_step_names(crops):
    batch = descent._Batches(crops)[range(3, 5), 112]["inputs"]
    assert batch.shape == (2, 3, 112, 112) and crops[3].shape == (3, 64, 64)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--backbone", "acnet_r50"], "needs no distillation"),
        (["--backbone", "shift4c_flat35", "--steps", 0], "no fit in closed form"),
        (["--cfg-options", "model.backbone.style=caffe"], "has no setting"),
        (["--cfg-options", "model.backbone.neighborhood=5c"], "neighborhood"),
        (["--data-root", "nowhere"], "is not a folder"),
        (["--teacher", "resnet18.pth"], "not a plain ResNet-50"),
        (["--teacher", "deep.pth"], "not a plain ResNet-50"),
        (["--teacher", "untrained.pth"], "untrained"),
    ],
)
def test_refusals(flags, tmp_path, monkeypatch, capsys, more, message):
    teachers = {
        "resnet18.pth": torchvision.models.resnet18,
        "deep.pth": lambda: PlainResNet(50, base_channels=4, deep_stem=True),
        "untrained.pth": lambda: PlainResNet(50, base_channels=4),
    }
    monkeypatch.chdir(tmp_path)
    if more[1] in teachers:
        torch.save(teachers[more[1]]().state_dict(), more[1])
    assert cli("distill", *flags, *more) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "work_dirs").exists()


def test_a_random_start_points_to_distill(tiny_config, teacher_file, shapes, tmp_path, capsys):
    assert cli("config", tiny_config, "--backbone", "shift4c_r50", "-o", tmp_path / "a.py") == 0
    assert "acshift-mm distill" in capsys.readouterr().out
    short = ["--work-dir", tmp_path, "--cfg-options", "train_cfg.max_epochs=1"]
    assert cli("train", tmp_path / "a.py", "--data-root", shapes, *short) == 0
    assert "acshift-mm distill" in capsys.readouterr().out
    with pytest.raises(InputError, match="acshift-mm distill"):
        started_from(teacher_file, depth=50)
