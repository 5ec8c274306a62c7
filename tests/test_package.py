import configparser
import doctest
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image

import acshift_mm
from tests.helpers import ROOT, cli, run_python


def test_the_wheel_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {path.parent.relative_to(ROOT) for path in ROOT.glob("acshift_mm/**/*.py")}
    folders |= {"acshift_mm" / p.parent.relative_to(ROOT) for p in ROOT.glob("configs/**/*.py")}
    assert set(setup["options"]["packages"].split()) == {".".join(f.parts) for f in folders}


def test_the_backbones_need_no_task_library():
    code = (
        "import sys; from acshift_mm import ACNetResNet, ShiftResNet;"
        "print({'mmdet', 'mmpretrain', 'torchreid'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_importing_loads_neither_pytorch_nor_openmmlab():
    code = (
        "import sys, acshift_mm.cli.main; print({'torch', 'mmengine', 'unittest'} & {*sys.modules})"
    )
    assert run_python(code) == "set()\n"


def test_the_help_lists_the_presets(capsys):
    with pytest.raises(SystemExit):
        cli("train", "--help")
    assert "acnet_r18" in capsys.readouterr().out


@pytest.mark.parametrize("name", sorted(acshift_mm._HOMES))
def test_each_public_name_has_its_arguments_and_a_working_example(
    name, request, tmp_path, monkeypatch
):
    if name == "ACNetConv":
        pytest.importorskip("torch_geometric")
    public = getattr(acshift_mm, name)
    names = {name: public, "torch": torch}
    if name == "load":
        monkeypatch.chdir(tmp_path)
        shutil.copy(request.getfixturevalue("trained") / "epoch_12.pth", "detector.pth")
        Image.new("RGB", (64, 48)).save("street.jpg")
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert "Args:" in public.__doc__ and tried and not failed
