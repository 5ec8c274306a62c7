import argparse
import functools
import http.server
import os
import pickle
import struct
import tarfile
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

from acshift_mm import ACNetResNet, ShiftResNet
from acshift_mm.checkpoint.read import read_checkpoint
from acshift_mm.compat import safe_pickle
from acshift_mm.errors import InputError
from tests.helpers import as_if_trained, relative_error


def started(source, family=ACNetResNet, prefix=None, **arguments):
    init_cfg = dict(type="Pretrained", checkpoint=str(source), prefix=prefix)
    model = family(**{"depth": 50, "base_channels": 4, **arguments}, init_cfg=init_cfg)
    model.init_weights()
    return model.eval()


@pytest.fixture
def resnet():
    from mmdet.models import ResNet

    return as_if_trained(ResNet(50, base_channels=4))


@pytest.fixture
def saved(resnet, tmp_path):
    torch.save(resnet.state_dict(), tmp_path / "resnet.pth")
    return tmp_path / "resnet.pth"


def assert_same_maps(ours, theirs):
    x = torch.randn(1, 3, 64, 64)
    assert relative_error(ours(x), theirs(x)) < 1e-4


def test_torchvision(tmp_path):
    theirs = as_if_trained(torchvision.models.resnet50())
    torch.save(theirs.state_dict(), tmp_path / "tv.pth")
    body = torch.nn.Sequential(*list(theirs.children())[:-2])
    ours = started(tmp_path / "tv.pth", base_channels=64, out_indices=(3,))
    assert_same_maps(ours, lambda x: [body(x)])


@pytest.mark.parametrize("name, deep", [("resnet50", False), ("resnet50d", True)])
def test_timm_safetensors(tmp_path, name, deep):
    timm = pytest.importorskip("timm")
    theirs = as_if_trained(timm.create_model(name))
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    settings = dict(base_channels=64, out_indices=(3,), deep_stem=deep, avg_down=deep)
    ours = started(tmp_path / "model.safetensors", **settings)
    assert_same_maps(ours, lambda x: [theirs.forward_features(x)])


@pytest.mark.parametrize("deep", [False, True])
def test_mmpretrain_classifier(tmp_path, deep):
    from mmpretrain.models.backbones import ResNet

    settings = dict(deep_stem=deep, avg_down=deep, stem_channels=4, out_indices=(0, 3))
    theirs = as_if_trained(ResNet(50, base_channels=4, **settings))
    state = {f"backbone.{key}": value for key, value in theirs.state_dict().items()}
    torch.save(dict(state_dict={**state, "head.fc.bias": torch.ones(3)}), tmp_path / "c.pth")
    assert_same_maps(started(tmp_path / "c.pth", **settings), theirs)


def test_a_checkpoint_that_mmengine_saved(resnet, tmp_path):
    from mmengine.logging import HistoryBuffer

    state = {f"module.backbone.{key}": value for key, value in resnet.state_dict().items()}
    hub = dict(log_scalars=dict(loss=HistoryBuffer([1.0], [1])))
    torch.save(dict(state_dict=state, message_hub=hub), tmp_path / "det.pth")
    assert_same_maps(started(tmp_path / "det.pth", prefix="backbone"), resnet)


def test_url(resnet, saved, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        model = started(f"http://127.0.0.1:{server.server_port}/{saved.name}")
        server.shutdown()
    assert_same_maps(model, resnet)


def test_hub_and_its_report(resnet, saved, monkeypatch):
    files, lines = {("me/net", "model.safetensors"): saved}, []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: files[name])
    monkeypatch.setattr("acshift_mm.backbones.weights.print_log", lambda s, logger: lines.append(s))
    assert_same_maps(started("hf://me/net"), resnet)
    assert "Loaded 318 backbone tensors" in lines[0] and "conv2.global_in" in lines[0]


def test_offline_says_how_to_go_on():
    with pytest.raises(InputError, match="elsewhere, and give its path"):
        started("hf://acshift-mm/not-cached")


def test_trained_branches_survive_a_reload(tmp_path):
    model = as_if_trained(ACNetResNet(base_channels=4))
    model.layer3[0].conv2.self_weight.data.normal_()
    model.layer3[0].conv2.weight.data.mul_(2)
    torch.save(model.state_dict(), tmp_path / "acnet.pth")
    assert_same_maps(started(tmp_path / "acnet.pth"), model)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (dict(depth=101), "lacks layer3.6"),
        (dict(family=ShiftResNet), r"conv2.weight is \(4, 4, 3, 3\)"),
        (dict(deep_stem=True), "lacks stem"),
        (dict(prefix="encoder"), "prefix 'encoder.'"),
    ],
)
def test_weights_that_do_not_fit(saved, arguments, message):
    with pytest.raises(InputError, match=message):
        started(saved, **arguments)


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
@pytest.mark.parametrize("kept", [0, 0.001, 0.9])
def test_truncated_files(resnet, tmp_path, save, kept):
    path = tmp_path / "cut"
    save(resnet.state_dict(), path)
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(InputError, match="not a whole checkpoint"):
        started(path)


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_code_does_not_run(tmp_path, zipped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    content = dict(state_dict=dict(w=torch.ones(1)), meta=Payload())
    torch.save(content, tmp_path / "bad.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_is_refused(tmp_path):
    meta = dict(acshift_mm=dict(format_version=99))
    torch.save(dict(state_dict=dict(w=torch.ones(1)), meta=meta), tmp_path / "new.pth")
    with pytest.raises(InputError, match="Upgrade acshift-mm"):
        read_checkpoint(tmp_path / "new.pth")


@pytest.mark.parametrize(
    "other", [dict(avg_down=False), dict(neighborhood="8c"), dict(multi_shift=False)], ids=str
)
@pytest.mark.parametrize("recorded", [True, False])
def test_shift_weights_are_refused_where_they_would_mean_something_else(other, recorded, tmp_path):
    model, path = as_if_trained(ShiftResNet(50, base_channels=4, **other)), tmp_path / "shift.pth"
    record = dict(acshift_mm=dict(backbone=dict(type="ShiftResNet", depth=50, **other)))
    with_record = dict(state_dict=dict(model.state_dict()), meta=record)
    torch.save(with_record if recorded else model.state_dict(), path)
    with pytest.raises(InputError, match=f"was trained with {next(iter(other))}"):
        started(path, ShiftResNet)
    assert_same_maps(started(path, ShiftResNet, **other), model)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="safe_globals takes names from 2.6")
def test_pytorchs_own_safe_reader_opens_mmengines_bookkeeping(tmp_path, monkeypatch):
    from mmengine.logging import HistoryBuffer

    hub = dict(loss=HistoryBuffer([1.0], [1]), best=np.float64(0.5))
    torch.save(dict(state_dict=dict(w=torch.ones(1)), message_hub=hub), tmp_path / "det.pth")
    monkeypatch.delattr(safe_pickle, "Unpickler")
    allowed = set(torch.serialization.get_safe_globals())
    assert read_checkpoint(tmp_path / "det.pth").state_dict["w"] == 1
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_a_later_pickle_protocol(resnet, tmp_path):
    torch.save(resnet.state_dict(), tmp_path / "five.pth", pickle_protocol=5)
    assert_same_maps(started(tmp_path / "five.pth"), resnet)


@pytest.mark.parametrize(
    "revision, expected",
    [
        ("v1.2", ("model.safetensors", "v1.2")),
        ("0c4ef1/weights/a@b.pth", ("weights/a@b.pth", "0c4ef1")),
        ("refs/pr/3/best.pth", ("best.pth", "refs/pr/3")),
        ("fix%2Fnorms", ("model.safetensors", "fix/norms")),
    ],
)
def test_a_revision_on_the_hub(resnet, saved, monkeypatch, revision, expected):
    files = {("me/net", *expected): saved}
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *n, revision: files[(*n, revision)]
    )
    assert_same_maps(started(f"hf://me/net@{revision}"), resnet)


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "pack, first, second",
    [
        (lambda a, b: dict(student=a, teacher=b, epoch=3), "student", "teacher"),
        (lambda a, b: dict(nets=dict(q=under("module.", a), k=b)), "q", "nets.k"),
        (lambda a, b: dict(model=under("module.q.", a) | under("module.k.", b)), "q", "module.k."),
        (lambda a, b: dict(s=under("module.backbone.", a), t=under("backbone.", b)), "s", "t"),
        (lambda a, b: [a, b], "0", "1"),
    ],
)
def test_several_networks_are_listed_and_chosen_by_prefix(resnet, tmp_path, pack, first, second):
    other, path = as_if_trained(type(resnet)(50, base_channels=4)), tmp_path / "two.pth"
    torch.save(pack(resnet.state_dict(), other.state_dict()), path)
    with pytest.raises(InputError, match=f"holds 2 backbones, under '{first}.*init_cfg.prefix"):
        started(path)
    assert_same_maps(started(path, prefix=first), resnet)
    assert_same_maps(started(path, prefix=second), other)


def test_a_moving_average_beside_the_model(resnet, tmp_path, monkeypatch):
    average, path, lines = as_if_trained(type(resnet)(50, base_channels=4)), tmp_path / "a.pth", []
    monkeypatch.setattr("acshift_mm.backbones.weights.print_log", lambda s, logger: lines.append(s))
    torch.save(dict(model=resnet.state_dict(), ema=dict(module=average.state_dict())), path)
    assert_same_maps(started(path), resnet)
    assert "also holds 'ema'" in lines[0]
    assert_same_maps(started(path, prefix="ema"), average)
    assert_same_maps(started(path, prefix="model"), resnet)


def test_one_network_under_any_key(resnet, tmp_path):
    optimizer = dict(state={0: dict(step=torch.ones(()))}, param_groups=[])
    content = dict(net=under("_orig_mod.", resnet.state_dict()), best=torch.ones(()), opt=optimizer)
    torch.save(content, tmp_path / "net.pth")
    assert read_checkpoint(tmp_path / "net.pth").state_dict.keys() == resnet.state_dict().keys()


@pytest.mark.parametrize("own_unpickler", [False, True])
def test_python_2_strings_and_numpy_numbers(tmp_path, own_unpickler):
    content = dict(state_dict=dict(w=torch.ones(1)), rank1=np.float32(0.8), name="QQQQ")
    content["options"] = argparse.Namespace() if own_unpickler else None
    torch.save(content, path := tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"X\x04\0\0\0QQQQ", b"U\x04caf\xe9"))
    extras = read_checkpoint(path).extras
    assert (extras["name"], extras["rank1"]) == ("café", pytest.approx(0.8))


def test_the_tar_files_of_pytorch_0_1(tmp_path):
    def pickled(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    members = dict(
        storages=pickled(1, (7, "cuda:0", torch.FloatStorage))
        + struct.pack("<q3f", 3, 1, 2, 3)
        + pickled([]),
        tensors=pickled(1, (8, 7, torch.FloatTensor)) + struct.pack("<4q", 1, 3, 1, 0),
        pickle=b"\x80\x02}U\x01wU\x018Qs.",  # {"w": the tensor with the key 8}
    )
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        for name, content in members.items():
            (tmp_path / name).write_bytes(content)
            archive.add(tmp_path / name, name)
    assert read_checkpoint(tmp_path / "old.pth").state_dict["w"].tolist() == [1, 2, 3]
