"""The file that ``config`` writes gives the swapped config, whatever it replaces in its base."""

from itertools import product

import pytest
from mmengine.config import Config

from acshift_mm.config.swap_config import _old_style, _python_style
from tests.helpers import cli

VALUES = [None, False, "name", [dict(a=1)], {}, dict(a=None), dict(a=dict(b=1)), dict(c=2)]


@pytest.mark.parametrize("style", [_old_style, _python_style])
def test_any_value_may_replace_any_other(style, tmp_path):
    pairs = {f"key{n}": pair for n, pair in enumerate(product(VALUES, VALUES))}
    old, new = ({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))
    old, new = (dict(top, model=dict(top, backbone=dict(type="ResNet"))) for top in (old, new))
    (base := tmp_path / "base.py").write_text("\n".join(f"{k} = {v!r}" for k, v in old.items()))
    (path := tmp_path / "new.py").write_text(style(base, path, old, new))
    assert Config.fromfile(path).to_dict() == new


def test_a_vit_without_a_neck_gets_one(tmp_path):
    flags = ["--backbone", "acnet_r18", "-o", path := tmp_path / "swapped.py"]
    assert cli("config", "vit-base-p16_32xb128-mae_in1k.py", *flags) == 0
    assert Config.fromfile(path).model.neck.type == "GlobalAveragePooling"
