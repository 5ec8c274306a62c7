"""Each task's model on fake CUDA tensors, which have no values and refuse to mix with a CPU's.

They go as far as a forward pass that reads no value: recording gradients needs a driver.
"""

import sys

import pytest
import torch
from mmengine.registry import MODELS, init_default_scope
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from acshift_mm import eager
from acshift_mm.backbones.presets import build_backbone, preset
from acshift_mm.checkpoint.write import to_builtin_types
from acshift_mm.config.loading import load_config
from acshift_mm.engine.health import BranchShares
from acshift_mm.layers import fused_adaptive, shift

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.4" or not torch.backends.cuda.is_built(),
    reason="needs PyTorch 2.4, built for CUDA",
)
BACKBONES = [
    *("acnet_r18", "acnet_pixel_r50", "acnet_position_r50", "acnet_generalized_r50"),
    *("acnet_fixed_r50", "shift4c_r50"),
]


class Cuda(FakeTensorMode):
    def tensor(self, real):
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            meta = real.detach().to("meta")
        return FakeTensor(self, meta, torch.device("cuda", 0))

    def place(self, model):
        for module in model.modules():
            for tensors in (module._parameters, module._buffers):
                tensors.update({k: self.tensor(v) for k, v in tensors.items() if v is not None})
        return model

    def images(self, count=2):
        return torch.empty(count, 3, 64, 64, device="cuda")


@pytest.fixture
def cuda(monkeypatch):
    """Our layers would take fake tensors for a tracer's, and leave the path of real ones."""
    is_eager = eager.is_eager
    monkeypatch.setattr("acshift_mm.backbones.skeleton.DEPTHS", {18: (1,) * 4, 50: (1,) * 4})
    for name, module in list(sys.modules.items()):
        if name.startswith("acshift_mm.") and vars(module).get("is_eager") is is_eager:
            monkeypatch.setattr(module, "is_eager", lambda x: True)
    yield Cuda(shape_env=ShapeEnv())
    shift._one_hot_kernel.cache_clear()
    fused_adaptive._zero.cache_clear()


def narrow(name):
    return dict(preset(name), base_channels=8, init_cfg=None)


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_under_cuda_autocast(cuda, name, monkeypatch):
    model = build_backbone(narrow(name))
    (shares := BranchShares(model)).arm()
    cuda.place(model)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        autocast = torch.autocast("cuda")
    with cuda, autocast, torch.backends.cudnn.flags(enabled=False):
        maps = model(cuda.images())
    assert all(each.is_cuda and each.dtype == torch.float16 for each in maps)
    assert all(each.is_cuda for each in shares.latest.values())


def test_a_detector_up_to_its_proposals_and_from_its_rois(cuda, tiny_config):
    init_default_scope("mmdet")
    model = cuda.place(MODELS.build(load_config(str(tiny_config)).model))
    with cuda:
        maps, head = model.extract_feat(cuda.images()), model.roi_head
        scores, rois = model.rpn_head(maps)[0], torch.empty(5, 5, device="cuda")
        boxes = head.bbox_head(head.bbox_roi_extractor.roi_layers[0](maps[0], rois))[1]
        masks = head.mask_head(head.mask_roi_extractor.roi_layers[0](maps[0], rois))
    assert all(each.is_cuda for each in (*scores, boxes, masks)) and len(masks) == 5


def test_a_classifiers_loss(cuda, tiny_classifier):
    from mmpretrain.structures import DataSample

    init_default_scope("mmpretrain")
    settings = load_config(str(tiny_classifier)).model
    settings.backbone.depth, settings.head.in_channels = 50, 64
    model = cuda.place(MODELS.build(settings))
    with cuda:
        label = torch.empty(1, dtype=torch.long, device="cuda")
        loss = model.loss(cuda.images(), [DataSample(gt_label=label)] * 2)["loss"]
    assert loss.is_cuda and loss.shape == ()


def test_the_triplet_loss_of_a_reid_model(cuda):
    from acshift_mm.checkpoint.known_weights import CAFFE
    from acshift_mm.tasks.reid.model import ReidModel
    from acshift_mm.tasks.reid.settings import Loss
    from acshift_mm.tasks.reid.triplet import triplet_loss

    model = cuda.place(ReidModel(narrow("acnet_r50"), num_classes=3, data_preprocessor=CAFFE))
    with cuda:
        scores, features = model(cuda.images(4))
        loss, _ = triplet_loss(features, torch.empty(4, dtype=torch.long, device="cuda"), Loss())
    assert scores.is_cuda and loss.is_cuda and loss.shape == ()


def test_the_distillation_loss(cuda):
    from acshift_mm.compress.distill.model import Distiller
    from acshift_mm.compress.distill.teacher import Teacher

    student, teacher = (cuda.place(build_backbone(narrow(n))) for n in ("shift4c_r50", "resnet50"))
    model = Distiller(student, Teacher(teacher, {}))
    with cuda:
        losses = model(cuda.images())
    assert len(losses) == 5 and all(loss.is_cuda for loss in losses.values())


def test_the_graph_layers_encodings_and_gate(cuda):
    """PyTorch Geometric's sums read the number of nodes from the data."""
    pytest.importorskip("torch_geometric")
    from acshift_mm import ACNetConv

    layer = cuda.place(ACNetConv(4, 6))
    with cuda:
        nodes = torch.arange(5, device="cuda")
        output = layer.encoding(0, nodes, nodes) * torch.empty(5, 6, device="cuda")
        degrees = layer.degrees(dict.fromkeys(layer.branches, output))
    assert all(degree.is_cuda and degree.shape == (5, 1) for degree in degrees.values())


def test_an_optimisers_state_is_saved_from_the_cpu(cuda):
    with cuda:
        saved = to_builtin_types(dict(state={0: dict(exp_avg=cuda.images())}))
    assert saved["state"][0]["exp_avg"].device.type == "cpu"
