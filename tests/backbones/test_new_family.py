from tests.helpers import assert_same_weights, opened, read_json, run_python

# In a process of its own, because a family stays registered.
COMMANDS = """
import tests.backbones.toy_family
from tests.helpers import cli, interrupted

train = ["train", {config!r}, "--data-root", {data!r}, "--seed", 0, "--work-dir"]
assert cli(*train, {work!r} + "/whole", "--backbone", "toy5_r50") == 0
with interrupted(lambda runner: runner.epoch == 1):
    assert cli(*train, {work!r} + "/parts", "--backbone", "toy5_r50") == 130
assert cli(*train, {work!r} + "/parts", "--resume") == 0
flags = ["--out-dir", {work!r}, "--score-thr", 0]
assert cli("infer", {work!r} + "/parts/epoch_2.pth", {data!r} + "/val", *flags) == 0
"""


def test_a_family_in_one_file_swaps_trains_resumes_and_infers(tiny_config, shapes, tmp_path):
    said = run_python(
        COMMANDS.format(config=str(tiny_config), data=str(shapes), work=str(tmp_path))
    )
    assert "-> ToyNet(depth=50, kernel=5)" in said and "ToyNet starts from random weights" in said
    assert_same_weights(tmp_path / "parts/epoch_2.pth", tmp_path / "whole/epoch_2.pth")
    state = opened(tmp_path / "parts/epoch_2.pth")["state_dict"]
    assert state["backbone.layer1.0.conv2.weight"].shape == (4, 1, 5, 5)
    found = [o["score"] for o in read_json(tmp_path / "predictions.json")[0]["objects"]]
    scored = [d["score"] for d in read_json(tmp_path / "whole/detections.bbox.json")]
    assert found and abs(found[0] - scored[0]) < 1e-5
