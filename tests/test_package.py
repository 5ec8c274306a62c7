import configparser
import subprocess
import sys

from tests.helpers import ROOT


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
