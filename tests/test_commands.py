import subprocess
import sys

import pytest
import torch

from acshift_mm.study.doctor import conflicts
from tests.helpers import cli, read_json


def test_infer_repeats_the_evaluations_detections(trained, shapes, tmp_path):
    flags = [shapes / "val", "--out-dir", tmp_path, "--score-thr", 0]
    assert cli("infer", trained / "epoch_12.pth", *flags) == 0
    found = read_json(tmp_path / "predictions.json")[0]["objects"]
    expected = [d for d in read_json(trained / "detections.bbox.json") if d["image_id"] == 1]
    assert [o["score"] for o in found] == pytest.approx([d["score"] for d in expected], abs=1e-5)
    assert found[0]["bbox"] == pytest.approx(expected[0]["bbox"], abs=0.01)
    assert found[0]["class"] == ["circle", "square", "triangle"][expected[0]["category_id"] - 1]
    assert len(list(tmp_path.glob("*.jpg"))) == 4


def test_infer_refuses_bad_images_and_code_in_a_checkpoint(trained, shapes, tmp_path, capsys):
    (tmp_path / "broken.jpg").write_text("no image")
    assert cli("infer", trained / "epoch_12.pth", tmp_path / "broken.jpg") == 1
    assert "broken.jpg cannot be read" in capsys.readouterr().err
    checkpoint = torch.load(trained / "epoch_12.pth", weights_only=True)
    neck = dict(type="os.mkdir", path=str(tmp_path / "ran"))
    checkpoint["meta"]["acshift_mm"]["config"]["model"]["neck"] = neck
    torch.save(checkpoint, tmp_path / "bad.pth")
    assert cli("infer", tmp_path / "bad.pth", shapes / "val") == 1
    assert "os.mkdir" in capsys.readouterr().err and not (tmp_path / "ran").exists()


def test_doctor_here(capsys):
    assert cli("doctor") == 0
    said = capsys.readouterr().out
    assert "No problems" in said and torch.__version__.partition("+")[0] in said


@pytest.mark.parametrize(
    "versions, fix",
    [
        ({"mmcv": "2.1.0", "mmcv-lite": "2.1.0"}, "pip uninstall -y mmcv-lite mmcv"),
        (
            {"mmengine": "0.10.7", "onedl-mmengine": "0.10.12", "onedl-mmdetection": "3.5.1"},
            'install "onedl-mmengine==0.10.12"',
        ),
        ({"mmcv": "2.2.0", "mmdet": "3.3.0"}, "mmcv-lite==2.1.0"),
        ({"mmengine": "0.10.7", "setuptools": "82.0"}, "setuptools<81"),
        ({"torch": "2.1.2", "numpy": "2.0"}, "numpy<2"),
    ],
)
def test_each_conflict_has_its_fix(versions, fix):
    (problem,) = conflicts(versions)
    assert fix in problem


def test_configs_load_without_pkg_resources():
    code = (
        "import sys; sys.modules['pkg_resources'] = None;"
        "from acshift_mm.config.loading import load_config;"
        "print(load_config('mask_rcnn_acnet_r50_fpn.py').model.type)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "MaskRCNN"


def test_run_gives_a_script_the_ops_its_arguments_and_its_exit_code(tmp_path):
    script = tmp_path / "theirs.py"
    script.write_text("import sys, mmcv.ops\nprint(sys.argv[1:])\nsys.exit(3)")
    command = [sys.executable, "-m", "acshift_mm", "run", script, "--help", "a b"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (3, "['--help', 'a b']")
