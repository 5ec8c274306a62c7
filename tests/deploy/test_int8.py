import re

import pytest
import torch
from torch import nn

from acshift_mm.deploy.exportable import Exportable
from tests.helpers import ROOT, cli, onnx_notes, relative_error, run_onnx

onnx = pytest.importorskip("onnx")
graph = pytest.importorskip("acshift_mm.deploy.graph")
quantize = pytest.importorskip("acshift_mm.deploy.quantize").quantize


@torch.no_grad()
def test_rounding_moves_no_channels_mean(tmp_path):
    """One large weight makes a filter's others round to zero, and a dead filter has only a bias."""
    conv = nn.Conv2d(64, 4, 1)
    conv.weight.fill_(0.007)
    conv.weight[:, 0], conv.weight[3], conv.bias[3] = 1, 1e-20, 2
    model, paths = nn.Sequential(conv).eval(), (tmp_path / "a.onnx", tmp_path / "b.onnx")
    onnx.save(graph.trace(Exportable(model, ["y"], quantized=None)), paths[0])
    quantize(*paths, None, list(torch.rand(16, 1, 64, 8, 8)))
    x = torch.rand(4, 64, 8, 8)
    actual, expected = (y.mean((0, 2, 3)) for y in (run_onnx(paths[1], x)[0], model(x)))
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)  # Uncorrected, 0.22.


def test_distilled_weights_export_in_both_precisions(shapes, tmp_path, capsys):
    weights, paths = ROOT / "tests/format1/files/distill/backbone.pth", []
    for flags in ([], ["--int8", "--data-root", shapes]):
        paths.append(tmp_path / f"{len(flags)}.onnx")
        assert cli("export", weights, "--out", paths[-1], *flags) == 0
        assert onnx_notes(paths[-1])["channel_order"] == "RGB"
    errors = re.search(r"stage4\n(.*)\n", capsys.readouterr().out)[1].split()
    assert len(errors) == 4 and 0 < float(errors[0]) < 0.2
    x = torch.randn(1, 3, 64, 64) / 2
    assert 0 < relative_error(*(run_onnx(path, x)[:1] for path in paths)) < 0.5
    assert cli("export", weights, "--whole-model", "--out", paths[0]) == 1
    assert "not a trained model" in capsys.readouterr().err
