"""A saved model is data: it runs nothing, and what is published of it holds no secret."""

import math
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config

import acshift_mm
from acshift_mm.config.auto import open_slots
from acshift_mm.config.loading import SHIPPED, load_config, task_name
from acshift_mm.errors import InputError
from acshift_mm.saved.config_text import TextConfig
from acshift_mm.saved.differences import differences
from acshift_mm.saved.model import RECIPE, SCORING, TRAINING
from acshift_mm.saved.vetting import Vetting
from acshift_mm.urls import without_secrets
from tests.helpers import ROOT, cli, opened


def test_no_change_to_a_record_runs_imports_opens_or_fetches_anything(tmp_path):
    for library in ("onnxruntime", "torchreid"):
        pytest.importorskip(library)
    command = [sys.executable, "-m", "tests.saved.mutate_records", tmp_path, "270"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    # In each format, some records were refused and some were built.
    assert result.stdout.endswith("6 outcomes\n"), result.stderr[-3000:]


MMDETS = [
    "faster-rcnn_r50_fpn_1x_coco",
    "cascade-mask-rcnn_r50_fpn_1x_coco",
    "atss_r50_fpn_1x_coco",
]
MMDETS += [
    "retinanet_r50_fpn_1x_coco",
    "fcos_r50-caffe_fpn_gn-head_1x_coco",
    "detr_r50_8xb2-150e_coco",
]
MMDETS += ["rtmdet_tiny_8xb32-300e_coco", "mask-rcnn_swin-t-p4-w7_fpn_1x_coco"]


@pytest.mark.parametrize(
    "name", [*sorted(SHIPPED.rglob("*.py")), *MMDETS], ids=lambda n: Path(n).stem
)
def test_our_configs_and_the_usual_detectors_are_on_the_list(name):
    cfg = load_config(name)
    for slot in open_slots(cfg):
        slot.holder[slot.key] = "CpuAmpOptimWrapper" if slot.rule == "precision" else 1
    sections = (
        "model",
        "data_preprocessor",
        "data",
        "evaluation",
        *SCORING[:-1],
        *TRAINING,
        *RECIPE,
    )
    stored = {key: value for key, value in cfg.to_dict().items() if key in sections}
    changes = differences(stored, Vetting(task_name(cfg), "file").part(stored))
    assert [c for c in changes if not re.search("init_cfg|download", c.key)] == []


@pytest.mark.parametrize(
    "part, expected",
    [
        (dict(type="mmdet.models.necks.fpn.FPN"), dict(type="mmdet.FPN")),
        (dict(type="torch.nn.modules.batchnorm.BatchNorm2d"), dict(type="BN")),
        (dict(type="acshift_mm.__main__.ACNetResNet"), dict(type="acshift_mm.ACNetResNet")),
        (
            dict(type="ResNet", pretrained="a.pth", init_cfg=dict(checkpoint="b")),
            dict(type="ResNet"),
        ),
        (dict(type="FPN", _scope_="other"), None),
        (dict(type="FPN", teacher_config="a.py"), None),
        (dict(type="AdaptiveCNN", base="os.system"), None),
        (dict(type="LoadImageFromFile"), None),
        (dict(type="FPN", out_channels=torch.ones(1)), None),
    ],
)
def test_a_part_is_built_under_its_registrys_name_or_refused(part, expected):
    vet = partial(Vetting("detection", "file").part, dict(model=dict(neck=part)))
    if expected:
        assert vet() == dict(model=dict(neck=expected))
    else:
        pytest.raises(InputError, vet).match("--config")


def test_a_users_own_part_needs_their_config(
    classifier, tiny_classifier, patterns, tmp_path, capsys
):
    from mmpretrain.models import GlobalAveragePooling
    from mmpretrain.registry import MODELS

    MODELS.register_module("MyNeck", force=True, module=type("MyNeck", (GlobalAveragePooling,), {}))
    content, image = opened(classifier), patterns / "val/rings/000.png"
    content["meta"]["acshift_mm"]["config"]["model"]["neck"]["type"] = "MyNeck"
    torch.save(content, path := tmp_path / "own.pth")
    commands = [["infer", path, image, "--out-dir"], ["test", path, "--work-dir"]]
    commands += [["export", path, "--out"]] * bool(find_spec("onnxscript"))
    for command in commands:
        assert cli(*command, tmp_path / "out.onnx") == 1
        assert re.fullmatch(
            "error: .*model.neck.type='MyNeck'.*--config.\n", capsys.readouterr().err
        )
    (own := tmp_path / "own.py").write_text(
        f"{tiny_classifier.read_text()}\nmodel['neck'] = dict(type='MyNeck')"
    )
    for config, neck in ((own, "MyNeck"), (tiny_classifier, "GlobalAveragePooling")):
        model = acshift_mm.load(path, config)
        assert type(model.model.neck).__name__ == neck
        assert (model(image).scores == acshift_mm.load(classifier)(image).scores).all()


TRICKS = [
    "{{$HOME:x}}",
    "{{ fileDirname }}",
    "{{_base_.a}}",
    "{{{$A:'+1+'}}}",
    "a': 1, 'b",
    "lambda",
    "ª",
]
texts = st.text() | st.sampled_from(TRICKS)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts,
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(texts | st.integers(), inner)
    ),
    max_leaves=8,
)


@given(values)
def test_keys_and_values_stay_data_in_a_written_config(tmp_path, value):
    stored = dict(value=value, tricks={trick: trick for trick in TRICKS}, far=math.inf)
    (path := tmp_path / "config.py").write_text(TextConfig(stored).pretty_text, encoding="utf-8")
    assert Config.fromfile(path).to_dict() == stored


@pytest.mark.parametrize(
    "text, expected",
    [
        ("at https://h.org/a.pth?X-Sig=1&b=2: no", "at https://h.org/a.pth: no"),
        ("'https://me:p/w@h.org:80/a.pth'", "'https://h.org:80/a.pth'"),
        ("https://me:p#w?=@h.org/a.pth", "https://h.org/a.pth"),
        ("https:/token@h.org/a.pth#key=1", "https:/h.org/a.pth"),
        ("hf://me/model@v1/a.pth, C:/a@b/c, https://h.org:80/@me/a#cat. Why?", None),
    ],
)
def test_urls_lose_their_secrets_and_nothing_else(text, expected):
    assert without_secrets(text) == (expected or text)


def test_a_token_reaches_only_the_config_in_the_work_directory(
    classifier, tiny_classifier, patterns, tmp_path, monkeypatch, capfd, request
):
    pytest.importorskip("onnxscript")
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=classifier.parent)
    )
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    request.addfinalizer(server.shutdown)
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path / "hub"))
    host, work, out = f"127.0.0.1:{server.server_port}", tmp_path / "work", tmp_path / "out"
    train = ["train", tiny_classifier, "--data-root", patterns, "--work-dir", work]
    train += ["--cfg-options", "train_cfg.max_epochs=1", "model.backbone.num_stages=3"]
    for url in (
        f"http://{host}/none.pth?t=HUSH",
        f"http://{host}/a b.pth?t=HUSH",
        f"ftp://a:HUSH@{host}/a",
    ):
        assert cli(*train, "--backbone-weights", url) == 1
    assert cli(*train, "--backbone-weights", f"http://{host}/{classifier.name}?t=HUSH") == 0
    assert cli("export", work / "epoch_1.pth", "--format", "safetensors", "--out", out) == 0
    assert cli("export", work / "epoch_1.pth", "--out", out / "model.onnx") == 0
    assert "HUSH" not in "".join(capfd.readouterr())
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if b"HUSH" in path.read_bytes()] == [work / tiny_classifier.name]
    assert f"http://{host}/{classifier.name}" in (out / "README.md").read_text(encoding="utf-8")
    assert not any(str(tmp_path.parent).encode() in path.read_bytes() for path in out.iterdir())


def test_an_onnx_file_names_no_other_file(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(ROOT / "tests/format1/files/exports/classification.onnx")
    onnx.save(model, path := tmp_path / "a.onnx", save_as_external_data=True, size_threshold=0)
    pytest.raises(InputError, acshift_mm.load, path).match("was not written by")
