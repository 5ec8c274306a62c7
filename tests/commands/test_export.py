import json

import pytest
import torch

from acshift_mm.errors import InputError
from tests.backbones.test_fast_paths import build
from tests.helpers import cli, relative_error, run_onnx

onnx = pytest.importorskip("onnx")
export = pytest.importorskip("acshift_mm.commands.export")


def shortened(name, **options):
    model = build(name, **options)
    del model.layer1[1:], model.layer2[1:]
    return model


@pytest.mark.parametrize("name", ["acnet", "position", "generalized", "multi", "single"])
def test_standard_operators_at_any_size(name, tmp_path):
    model, path = shortened(name), tmp_path / "model.onnx"
    export.write_onnx(model, path, None, {})
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    for x in (torch.randn(5, 3, 51, 38), torch.randn(1, 3, 7, 9)):
        assert relative_error(run_onnx(path, x), model(x)) < 1e-4


def test_a_file_that_differs_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "fold", lambda backbone: backbone.conv1.weight.mul_(1.5))
    (path := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(InputError, match="differs from PyTorch"):
        export.write_onnx(shortened("multi"), path, None, {})
    assert [p.read_text() for p in tmp_path.iterdir()] == ["earlier"]


def test_a_detector_gives_its_backbone(trained, tmp_path, capsys):
    checkpoint = trained / "epoch_12.pth"
    assert cli("export", checkpoint, "--out", checkpoint) == 1
    assert "must end in .onnx" in capsys.readouterr().err
    assert cli("export", checkpoint, "--out", tmp_path / "a.onnx") == 0
    model = onnx.load(tmp_path / "a.onnx")
    assert [output.name for output in model.graph.output] == [f"stage{i}" for i in (1, 2, 3, 4)]
    notes = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert notes["channel_order"] == "RGB" and notes["mean"][0] == 123.675
