import copy
import shutil

import pytest
import torch

from acshift_mm.engine.speed import compile_backbone
from tests.backbones.test_fast_paths import build, step
from tests.helpers import cli, needs_compile, read_json, relative_error


@needs_compile
@pytest.mark.skipif(not shutil.which("c++"), reason="Inductor needs a compiler")
def test_inductor_gives_the_maps_and_gradients_of_a_shift_network():
    model = build("multi", strides=(2, 1), out_indices=(0,)).train()
    del model.layer1[1:], model.layer2[:]
    twin, x = copy.deepcopy(model), torch.randn(2, 3, 35, 41)
    torch.compiler.reset()
    compile_backbone(model, fullgraph=True)
    assert list(model.state_dict()) == list(twin.state_dict())
    assert relative_error(step(model, x), step(twin, x)) < 1e-3


@needs_compile
def test_the_flag_compiles_all_steps_but_those_that_measure_shares(
    tiny_config, shapes, tmp_path, monkeypatch
):
    modes = []

    def compile(function):
        return lambda backbone, x: modes.append(backbone.training) or function(backbone, x)

    monkeypatch.setattr(torch, "compile", compile)
    flags = ["--data-root", shapes, "--work-dir", tmp_path, "--compile"]
    assert cli("train", tiny_config, *flags, "--cfg-options", "train_cfg.max_epochs=1") == 0
    metrics = read_json(tmp_path / "metrics.json")
    assert modes.count(True) == metrics["steps"] // 2 and modes.count(False) == 4
    assert sum(metrics["branch_shares"].values()) == pytest.approx(1)
