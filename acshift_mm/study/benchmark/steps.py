"""One contender's training or inference step, on drawn inputs."""

from typing import Any

import torch
from mmengine.device import get_device
from torch import Tensor, nn

from ...backbones.deploy import fold
from ...config.loading import load_config
from ...engine.precision import autocast
from ...engine.speed import compile_backbone
from ...messages import without_logging
from .contenders import Contender

_OBJECTS = 7  # COCO's mean per image.


@torch.no_grad()
def _settle(backbone: nn.Module) -> None:
    """Fit the norms, so that frozen or folded ones give maps that neither vanish nor overflow."""
    norms = [module for module in backbone.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    for name, parameter in backbone.named_parameters():
        if name.endswith("bn3.weight"):
            parameter.fill_(0.2)
        elif ".global_out." in name:  # An exporter may drop what is zero.
            parameter.normal_(std=0.01)
    backbone.train()
    backbone(torch.randn(2, 3, 128, 128))


def settled_backbone(contender: Contender) -> nn.Module:
    torch.manual_seed(0)
    _settle(backbone := contender.build())
    return backbone


def build_detector(backbone: nn.Module, training: bool) -> Any:
    """Build the baseline config's Mask R-CNN, with frozen norms, stem and first stage."""
    from mmdet.registry import MODELS
    from mmengine.registry import init_default_scope

    from ...tasks.detection.channels_last import guard_roi_layers

    init_default_scope("mmdet")
    settings = load_config("mask_rcnn_r50_fpn.py").model
    settings.backbone.init_cfg = None
    backbone.eval()  # mmdet's ResNet returns nothing from it.
    stages = backbone(torch.zeros(1, 3, 32, 32))
    settings.neck.in_channels = [maps.shape[1] for maps in stages]
    settings.test_cfg.rcnn.score_thr = 0.0  # Every contender then draws 100 masks.
    torch.manual_seed(0)
    detector = MODELS.build(settings)
    with without_logging():  # mmengine would describe every tensor.
        detector.init_weights()
    guard_roi_layers(detector.train(training))
    detector.backbone = backbone
    backbone.eval()
    for name, parameter in backbone.named_parameters():
        parameter.requires_grad_(name.startswith(("layer2", "layer3", "layer4")))
    return detector


def drawn_samples(images: Tensor) -> list[Any]:
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks
    from mmengine.structures import InstanceData

    height, width = size = tuple(images.shape[2:])
    corners = torch.rand(2, _OBJECTS, 2, generator=torch.Generator().manual_seed(0)) * 0.4 + 0.1
    boxes = torch.cat([corners[0], corners.sum(0)], 1) * torch.tensor([width, height] * 2)
    masks = BitmapMasks(torch.ones(_OBJECTS, *size, dtype=torch.uint8).numpy(), *size)
    objects = InstanceData(bboxes=boxes, labels=torch.arange(_OBJECTS), masks=masks)
    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), size)
    meta = dict(shapes, scale_factor=(1.0, 1.0))
    return [DetDataSample(metainfo=meta, gt_instances=objects.to(images.device)) for _ in images]


class Step:
    """A step to time: forward, backward and SGD with momentum, or inference with folded norms."""

    def __init__(
        self,
        contender: Contender,
        shape: tuple[int, ...],
        training: bool,
        mask_rcnn: bool,
        amp: bool,
        compiled: bool,
        layout: torch.memory_format,
    ) -> None:
        self.contender, self.training, self.amp = contender, training, amp
        self.device = get_device()
        backbone = settled_backbone(contender)
        if not training:
            backbone.eval()
            fold(backbone)
        self.model: Any = build_detector(backbone, training) if mask_rcnn else backbone
        if compiled:
            compile_backbone(backbone, dynamic=False)
        self.model.to(self.device).to(memory_format=layout)
        self.images = torch.randn(shape, device=self.device).contiguous(memory_format=layout)
        self.samples = drawn_samples(self.images) if mask_rcnn else None
        # With no learning rate, every round does the same work.
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.0, momentum=0.9)

    def resident(self) -> list[Tensor]:
        momenta = [t for state in self.optimizer.state.values() for t in state.values()]
        return [*self.model.state_dict().values(), *momenta, self.images]

    def _forward(self) -> Any:
        if self.samples is None:
            last = self.model(self.images)[-1]
            return last.mean() if self.training else last
        if not self.training:
            return self.model.predict(self.images, [s.clone() for s in self.samples])
        return self.model.parse_losses(self.model.loss(self.images, self.samples))[0]

    def __call__(self) -> None:
        with self.contender.path(), torch.set_grad_enabled(self.training):
            with autocast(self.amp):
                result = self._forward()
            if self.training:
                result.backward()
                self.optimizer.step()
                self.optimizer.zero_grad()
