"""``load_from`` a re-ID model with other stages, another head or other people."""

import shutil

import pytest
import torch

from tests.helpers import cli, scores
from tests.tasks.reid.test_runs import weights

THREE = "model.backbone.num_stages=3"


@pytest.fixture
def train(tiny_reid, people, tmp_path):
    def train(name, *options, root=people, config=tiny_reid):
        """Return the checkpoint of a run whose one step hardly moves a parameter."""
        place = ["--data-root", root, "--work-dir", tmp_path / name]
        still = ["schedule.steps=1", "schedule.lr=1e-12"]
        assert cli("train", config, *place, "--cfg-options", *still, *options) == 0
        assert scores(tmp_path / name)
        return tmp_path / name / "iter_1.pth"

    return train


def _close(first, second):
    return first.shape == second.shape and first.allclose(second)


def taken(first, second):
    """Return the parts of two checkpoints that have the same filters or matrices."""
    first, second = weights(first), weights(second)
    keys = (k for k in first if k in second and k.endswith(".weight") and first[k].ndim > 1)
    same = (k for k in keys if first[k].std() > 1e-6 and _close(first[k], second[k]))
    return {key.removeprefix("backbone.").split(".")[0] for key in same}


def test_fewer_stages_and_then_more(train, trinet, tiny_reid, tmp_path, capsys):
    source, shared = trinet / "iter_6.pth", {"conv1", "layer1", "layer2", "layer3"}
    three = train("three", THREE, f"load_from={source}")
    assert taken(source, three) == shared
    assert "Not needed: layer4. New: head." in capsys.readouterr().out

    plain = train("plain")
    start = dict(init_cfg=dict(type="Pretrained", checkpoint=str(plain), _delete_=True))
    config = tmp_path / "config.py"
    config.write_text(f"_base_ = {str(tiny_reid)!r}\nmodel = dict(backbone={start})")
    four = train("four", f"load_from={three}", config=config)
    assert taken(three, four) == shared
    assert "From the config's starting weights: layer4." in capsys.readouterr().out
    before, after = (weights(each)["backbone.layer4.0.conv1.weight"] for each in (plain, four))
    assert torch.cosine_similarity(before.flatten(1), after.flatten(1)).min() > 0.999


def test_the_head_and_classifier_are_kept_only_where_they_mean_the_same(train, people, tmp_path):
    first = train("first", "loss.cross_entropy=1")
    options = ["loss.cross_entropy=1", f"load_from={first}"]
    assert {"head", "classifier"} <= taken(first, train("same", *options))
    assert not {"head", "classifier"} & taken(first, train("max", *options, "model.pooling=max"))
    others = shutil.copytree(people, tmp_path / "people")
    for file in list(others.rglob("*_c*.*")):
        file.rename(file.with_name(f"9{file.name}"))
    kept = taken(first, train("others", *options, root=others))
    assert "head" in kept and "classifier" not in kept
