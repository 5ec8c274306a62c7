import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from torch import nn

from acshift_mm.cli.main import main

ROOT = Path(__file__).parents[1]

needs_compile = pytest.mark.skipif(torch.__version__ < "2.4", reason="needs PyTorch 2.4")

TINY_DETECTOR = f"""
_base_ = {str(ROOT / "configs/mask_rcnn_acnet_r50_fpn_quick.py")!r}
w = 16
model = dict(
    backbone=dict(base_channels=4, init_cfg=None, norm_eval=False, frozen_stages=-1),
    neck=dict(in_channels=[16, 32, 64, 128], out_channels=w, norm_cfg=dict(num_groups=2)),
    rpn_head=dict(in_channels=w, feat_channels=w),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=w),
        bbox_head=dict(in_channels=w, fc_out_channels=32),
        mask_roi_extractor=dict(out_channels=w),
        mask_head=dict(
            in_channels=w, conv_out_channels=w, num_convs=1, norm_cfg=dict(num_groups=2)
        ),
    ),
    train_cfg=dict(rpn_proposal=dict(max_per_img=30), rcnn=dict(sampler=dict(num=16))),
    test_cfg=dict(rpn=dict(max_per_img=30), rcnn=dict(max_per_img=10, score_thr=0.0)),
)
load = dict(type="LoadImageFromFile")
resize = dict(type="Resize", scale=(128, 128), keep_ratio=True)
pack = dict(type="PackDetInputs")
labels = dict(type="LoadAnnotations", with_bbox=True, with_mask=True)
train_dataloader = dict(dataset=dict(pipeline=[load, labels, resize, pack]))
val_dataloader = dict(dataset=dict(pipeline=[load, resize, pack]))
test_dataloader = val_dataloader
train_cfg = dict(max_epochs=2, val_interval=100)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
param_scheduler = [dict(type="MultiStepLR", milestones=[1], gamma=0.9)]
default_hooks = dict(logger=dict(interval=2))
"""
FINETUNE = ROOT / "configs/mask_rcnn_acnet_r50_fpn_finetune.py"
# Wide enough for Muon.
TINY_FINETUNE = f"""
_base_ = {str(FINETUNE)!r}
w = 32
model = dict(
    backbone=dict(base_channels=4, init_cfg=None, norm_eval=False, frozen_stages=-1),
    neck=dict(in_channels=[16, 32, 64, 128], out_channels=w),
    rpn_head=dict(in_channels=w, feat_channels=w),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=w),
        bbox_head=dict(in_channels=w, fc_out_channels=32),
        mask_roi_extractor=dict(out_channels=w),
        mask_head=dict(in_channels=w, conv_out_channels=w, num_convs=1),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=16))),
    test_cfg=dict(rpn=dict(max_per_img=30)),
)
train_dataloader = dict(num_workers=0)
val_dataloader = dict(num_workers=0)
test_dataloader = val_dataloader
"""
TINY_CLASSIFIER = f"""
_base_ = {str(ROOT / "configs/classification/acnet_r32_cifar10.py")!r}
model = dict(backbone=dict(base_channels=4, connection="pixel"), head=dict(in_channels=16))
sgd = dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=1e-4)
optim_wrapper = dict(_delete_=True, optimizer=sgd)
train_dataloader = dict(batch_size=12, num_workers=0)
val_dataloader = dict(num_workers=0)
test_dataloader = val_dataloader
train_cfg = dict(max_epochs=2, val_interval=100)
"""
TINY_REID = f"""
_base_ = {str(ROOT / "configs/reid/trinet_acnet_r50_cuhk03.py")!r}
model = dict(backbone=dict(base_channels=4, init_cfg=None))
data = dict(size=(64, 32), identities=4, images=3, erasing=0.1, workers=0)
loss = dict(mining="weighted")
schedule = dict(steps=6, lr=2e-3, final_factor=0.1, save_every=3)
"""


def cli(*arguments):
    return main([str(argument) for argument in arguments])


def read_json(path):
    return json.loads(Path(path).read_bytes())


def scores(work_dir):
    return read_json(Path(work_dir, "metrics.json"))["metrics"]


def relative_error(actual, expected):
    pairs = zip(actual, expected, strict=True)
    return max(float((a - e).detach().norm() / e.detach().norm()) for a, e in pairs)


@torch.no_grad()
def as_if_trained(model, in_channels=3):
    """Give every norm weights and statistics of its own, so that no branch is silent."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.GroupNorm):
            module.weight.uniform_(0.3, 0.8)
            module.bias.normal_(std=0.2)
            module.momentum = 1.0
    nn.Module.train(model)
    model(torch.randn(4, in_channels, 64, 64))
    model.eval()
    return model


def pycocotools_ap(annotations, detections, kind):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(str(annotations))
    evaluation = COCOeval(truth, truth.loadRes(str(detections)), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


@torch.no_grad()
def awake(model):
    """Switch on ACNet's new branches, which start at zero."""
    for name, parameter in model.named_parameters():
        if any(part in name for part in ("self_weight", "logits", "global_out", "gate_out")):
            parameter.normal_(std=0.2)
    return model


def run_onnx(path, x):
    from onnxruntime import InferenceSession

    return [torch.from_numpy(y) for y in InferenceSession(path).run(None, {"images": x.numpy()})]


def onnx_example():
    """The docs' code that runs an exported detector without this package."""
    page = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(import json\n.*?)```", page, re.S)
    return code


def onnx_notes(path):
    from onnxruntime import InferenceSession

    texts = InferenceSession(path).get_modelmeta().custom_metadata_map
    return {key: json.loads(text) for key, text in texts.items()}


def opened(path):
    return torch.load(path, weights_only=True)


def assert_same_weights(path, other):
    actual, expected = (dict(opened(each)["state_dict"]) for each in (path, other))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@contextmanager
def interrupted(when, hook="before_train_iter"):
    """Ctrl-C in an mmengine run, at the first such hook for which ``when(runner)`` holds."""
    from mmengine.hooks import RuntimeInfoHook

    original = getattr(RuntimeInfoHook, hook)

    def stop(self, runner, **arguments):
        if when(runner):
            raise KeyboardInterrupt
        original(self, runner, **arguments)

    with patch.object(RuntimeInfoHook, hook, stop):
        yield


def run_python(code, **variables):
    command, environment = [sys.executable, "-c", code], os.environ | variables
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
