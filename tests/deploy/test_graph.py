import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.deploy import exportable
from acshift_mm.deploy.exportable import Exportable
from acshift_mm.layers.shift import NEIGHBORHOODS, DepthwiseShift, Shift
from tests.backbones.test_fast_paths import build
from tests.helpers import cli, relative_error, run_onnx

onnx = pytest.importorskip("onnx")
graph = pytest.importorskip("acshift_mm.deploy.graph")


def shortened(name, **options):
    model = build(name, **options)
    del model.layer1[1:], model.layer2[1:]
    return model


@pytest.mark.parametrize("name", ["acnet", "position", "generalized", "multi", "single"])
def test_standard_operators_at_any_size(name, tmp_path):
    model, path = shortened(name), tmp_path / "model.onnx"
    onnx.save(graph.checked_graph(Exportable.of_backbone(model, {}))[0], path)
    nodes = onnx.load(path).graph.node
    assert {node.domain for node in nodes} == {""}
    assert name != "acnet" or "GlobalAveragePool" in {node.op_type for node in nodes}
    if name in ("multi", "single"):  # These would break up a runtime's blocks of channels.
        assert not {"Slice", "Pad", "Concat"} & {node.op_type for node in nodes}
    for x in (torch.randn(5, 3, 51, 38), torch.randn(1, 3, 7, 9)):
        assert relative_error(run_onnx(path, x), model(x)) < 1e-4


@given(
    st.sampled_from([name for name in NEIGHBORHOODS if name != "none"]),
    st.integers(1, 3),
    st.tuples(st.integers(1, 21), st.integers(1, 7), st.integers(1, 7)),
)
def test_the_exported_shift_is_the_shift(neighborhood, dilation, shape):
    x = torch.randn(2, *shape)
    assert DepthwiseShift(neighborhood, dilation)(x).equal(Shift(neighborhood, dilation)(x))


def test_a_file_that_differs_replaces_nothing(classifier, tmp_path, monkeypatch, capsys):
    def spoil(model):
        model.backbone.conv1.weight.mul_(1.5)

    monkeypatch.setattr(exportable, "fold_for_runtimes", spoil)
    (path := tmp_path / "model.onnx").write_text("earlier")
    assert cli("export", classifier, "--out", path) == 1
    assert "differs from PyTorch" in capsys.readouterr().err
    assert [p.read_text() for p in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--out", "a.pth"], "must end in .onnx"),
        (["--int8"], "go together"),
        (["--data-root", "."], "go together"),
        (["--format", "safetensors", "--out", "a.onnx"], "must name a folder"),
        (["--format", "safetensors", "--int8"], "only to --format onnx"),
    ],
)
def test_flags_that_do_not_fit_are_refused_at_once(flags, message, capsys):
    assert cli("export", "not read.pth", *flags) == 1
    assert message in capsys.readouterr().err


def test_a_detector_gives_its_backbone(trained, tmp_path, capsys):
    checkpoint = trained / "epoch_12.pth"
    assert cli("export", checkpoint, "--out", tmp_path / "a.onnx") == 0
    model = onnx.load(tmp_path / "a.onnx")
    assert [output.name for output in model.graph.output] == [f"stage{i}" for i in (1, 2, 3, 4)]
    notes = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert notes["channel_order"] == "RGB" and notes["mean"][0] == 123.675
    assert cli("infer", tmp_path / "a.onnx", trained / "shown", "--out-dir", tmp_path) == 1
    assert "backbone alone" in capsys.readouterr().err
