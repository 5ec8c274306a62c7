import pytest
import torch
from torch.torch_version import TorchVersion

from tests.helpers import cli


def test_export_refuses_pytorch_2_6_in_one_line(classifier, tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.6.0+cpu"))
    assert cli("export", classifier, "--out", tmp_path / "a.onnx") == 1
    assert (
        capsys.readouterr().err == "error: This needs PyTorch 2.7 or later, and finds 2.6.0+cpu.\n"
    )
