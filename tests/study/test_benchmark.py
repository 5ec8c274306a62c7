import sys
from importlib.util import find_spec

import pytest
import torch

from acshift_mm.backbones.deploy import fold
from acshift_mm.study.benchmark.contenders import Contender
from acshift_mm.study.benchmark.measure import peak_bytes
from acshift_mm.study.benchmark.report import summarize
from acshift_mm.study.benchmark.steps import Step
from tests.helpers import as_if_trained, awake, cli, read_json, relative_error


def test_ratios_are_taken_round_by_round_against_the_fastest_peer():
    times = {
        "torchvision:resnet101": [20, 40, 60],
        "mmdet:resnet101": [10, 20, 40],
        "torchvision:resnet50": [1, 1, 1],
        "shift4c_r101+plain+unshifted": [5, 10, 5],
        "Shift4C_r101+plain": [6, 14, 20],
    }
    measured = [dict(seconds=seconds, memory_mb=seconds[0]) for seconds in times.values()]
    row = summarize(list(map(Contender.parse, times)), measured)[-1]
    expected = dict(of="mmdet:resnet101", low=0.55, median=0.6, high=0.65, memory=0.6)
    assert row["to_resnet"] == pytest.approx(expected)
    assert row["to_unshifted"]["median"] == pytest.approx(1.4)


def test_peak_memory_is_the_most_at_one_time():
    class Allocating:
        device = "cpu"

        def resident(self):
            return [torch.empty(10)]

        def __call__(self):
            torch.empty(1500)
            return torch.empty(1000), torch.empty(1000)

    assert peak_bytes(Allocating()) == 4 * 2010


@pytest.mark.parametrize(
    "names",
    [
        ("resnet50", "torchvision:resnet50"),
        ("resnet50", "mmdet:resnet50"),
        ("acnet_r50", "acnet_r50+literal"),
        ("shift4c_r50", "shift4c_r50+literal"),
    ],
)
def test_peers_compute_the_same_maps_when_folded(names):
    ours, peer = (Contender.parse(name).build() for name in names)
    peer.load_state_dict(as_if_trained(awake(ours)).state_dict())
    peer.eval()
    fold(peer)
    x = torch.randn(1, 3, 64, 64)
    assert relative_error(peer(x), ours(x)) < 1e-4


@pytest.mark.parametrize("name", ["shift4c_r50", "mmdet:resnet18"])
def test_inside_mask_rcnn_the_stages_that_train_and_the_heads_get_gradients(name):
    settings = dict(mask_rcnn=True, amp=False, compiled=False, layout=torch.channels_last)
    step = Step(Contender.parse(name), (1, 3, 64, 64), training=True, **settings)
    step()
    state = step.optimizer.state
    moved = {n: state[p]["momentum_buffer"] for n, p in step.model.named_parameters() if p in state}
    assert not any(key.startswith("backbone.layer1") for key in moved)
    for key in ("backbone.layer2.0.conv1.weight", "roi_head.mask_head.conv_logits.weight"):
        assert 0 < moved[key].norm() < torch.inf


def test_a_run_leaves_json_and_a_plot(tmp_path):
    names = ["torchvision:resnet50", "shift4c_r50"]
    flags = ["--sizes", "64x80", "--batch", 1, "--rounds", 2, "--out-dir", tmp_path]
    assert cli("benchmark", "--backbones", *names, *flags) == 0
    training, inference = (case["rows"] for case in read_json(tmp_path / "benchmark.json")["cases"])
    assert [(row["name"], len(row["seconds"])) for row in training] == [(n, 2) for n in names]
    weights_mb = 23.5e6 * 4 / 2**20
    assert weights_mb < inference[0]["memory_mb"] < 3 * weights_mb < training[0]["memory_mb"]
    assert (tmp_path / "benchmark.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "name, message",
    [
        ("acnet_r50+unshifted", "no shifts"),
        ("keras:resnet50", "keras"),
        ("resnet50+fast", "fast"),
        ("resnet50+int8", "needs --runtime"),
        ("timm:resnet50+plain", "only +int8"),
    ],
)
def test_a_wrong_name_is_refused(name, message, tmp_path, capsys):
    assert cli("benchmark", "--backbones", name, "--out-dir", tmp_path) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_runtime_times_one_image_beside_its_twins(runtime, tmp_path):
    pytest.importorskip("onnxscript")
    if not find_spec(runtime):
        pytest.skip(f"needs {runtime}")
    names = [f"torchvision:resnet18{variant}" for variant in ("", "+int8", "+pytorch")]
    flags = ["--runtime", runtime, "--sizes", 64, "--rounds", 2, "--out-dir", tmp_path]
    assert cli("benchmark", "--backbones", *names, *flags) == 0
    (case,) = read_json(tmp_path / "benchmark.json")["cases"]
    exact, rounded, _ = case["rows"]
    assert case["batch"] == 1 and "openvino_telemetry" not in sys.modules
    assert (exact["to_pytorch"]["of"], rounded["to_float32"]["of"]) == (names[2], names[0])
    assert rounded["to_resnet"]["of"] == names[1]
