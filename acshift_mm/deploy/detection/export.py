"""Which detectors can be exported whole, and the check of such a file against mmdet."""

from collections.abc import Callable, Iterator

import torch
from mmdet.models import BaseDetector, CSPDarknet
from mmdet.structures import DetDataSample
from mmengine.config import Config, ConfigDict
from mmengine.model import stack_batch
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...backbones.family import family_of, type_name
from ...backbones.shrunk import base_type
from ...errors import InputError
from ...saved.model import SavedModel
from ...tree import Settings, paths_in
from ..exportable import Exportable, Run
from ..metadata import config_to_run, input_notes
from .graph import DetectorGraph, size_divisor
from .graph_ops import TRANSLATIONS
from .onnx_detector import mask_threshold, to_instances
from .predictor import names_and_colours, trained_detector

_DETECTORS = ("FasterRCNN", "MaskRCNN", "CascadeRCNN", "RetinaNet", "FCOS", "RTMDet", "YOLOX")
# The parts whose test-time code the graph repeats, by their keys in a config. Any backbone and
# neck are traced as they are.
_PARTS = {
    "data_preprocessor": ("DetDataPreprocessor",),
    "rpn_head": ("RPNHead",),
    "roi_head": ("StandardRoIHead", "CascadeRoIHead"),
    "shared_head": (),
    "bbox_head": (
        *("Shared2FCBBoxHead", "Shared4Conv1FCBBoxHead", "ConvFCBBoxHead", "VotingBBoxHead"),
        *("RetinaHead", "RetinaSepBNHead", "FCOSHead", "RTMDetHead", "RTMDetSepBNHead"),
        "YOLOXHead",
    ),
    "mask_head": ("FCNMaskHead",),
    "bbox_roi_extractor": ("SingleRoIExtractor",),
    "mask_roi_extractor": ("SingleRoIExtractor",),
    "roi_layer": ("RoIAlign",),
    "bbox_coder": ("DeltaXYWHBBoxCoder", "DistancePointBBoxCoder"),
    "nms": ("nms",),
}
# The last layers of the heads stay in float32: they are cheap, and ranks and corners rest on them.
_QUANTIZED = (
    *("backbone", "neck", "rpn_conv", "shared_convs", "shared_fcs"),
    *("cls_convs", "reg_convs", "multi_level_cls_convs", "multi_level_reg_convs", "convs"),
)
# Scores this close may rank either way in two runtimes.
_TIED = 2e-6


def _unknown_parts(model: ConfigDict) -> Iterator[str]:
    for path, part in paths_in(model, skip=("backbone", "neck", "train_cfg")):
        key = next((name for name in path.split(".")[::-1] if name and not name.isdecimal()), "")
        kind = type_name(part)
        if (key in _PARTS and kind and kind not in _PARTS[key]) or kind in ("SeesawLoss", "carafe"):
            yield f"model.{path}type={kind}"
        if part.get("pool_mode", "avg") != "avg":
            yield f"model.{path}pool_mode={part.pool_mode}"
        if part.get("mask_thr_binary", 0) < 0:
            yield f"model.{path}mask_thr_binary={part.mask_thr_binary}"
        if key == "nms":
            others = part.keys() - {"type", "iou_threshold", "class_agnostic", "split_thr"}
            yield from (f"model.{path}{name}={part[name]}" for name in sorted(others))
    for path, part in paths_in(dict(model=model)):
        if part.get("dcn") or part.get("dcn_on_last_conv"):
            yield f"deformable convolutions in {path.rstrip('.')}"
    # mmdet measures it in the photo's pixels, of which the file knows nothing.
    if (least := model.test_cfg.get("min_bbox_size", 0)) > 0:
        yield f"model.test_cfg.min_bbox_size={least}"


def refuse_others(model: ConfigDict) -> None:
    exports_alone = family_of(model.get("backbone", {}))
    remedy = " Without --whole-model, its backbone is exported." if exports_alone else ""
    if (kind := type_name(dict(type=base_type(model)))) not in _DETECTORS:
        raise InputError(
            f"{kind} cannot be exported whole: only Faster, Mask and Cascade R-CNN, RetinaNet, "
            f"FCOS, RTMDet and YOLOX can.{remedy}"
        )
    if part := next(_unknown_parts(model), None):
        raise InputError(f"This {kind} cannot be exported whole, as it has {part}.{remedy}")


class StableSorts(TorchFunctionMode):
    """A mode that makes sorts stable, as in ONNX. mmdet leaves ties to the device."""

    def __torch_function__(
        self, func: Callable, types: object, args: tuple = (), kwargs: Settings | None = None
    ) -> object:
        stable = dict(stable=True) if func is Tensor.sort else {}
        return func(*args, **(kwargs or {}) | stable)


def _differences(found: InstanceData, others: InstanceData, side: int) -> Tensor:
    """Return how far the likest of ``others`` is from each of ``found``.

    Those that share their score with another are left out, unless that leaves none.
    """
    untied = ((found.scores[:, None] - found.scores).abs() <= _TIED).sum(1) == 1
    found = found[untied] if untied.any() else found
    if not (len(found) and len(others)):
        return torch.ones(len(found))
    distances = torch.cdist(found.bboxes, others.bboxes, torch.inf) / side
    distances += (found.scores[:, None] - others.scores).abs()
    distances += found.labels[:, None] != others.labels
    least, likest = distances.min(1)
    if "masks" in found:
        least += (found.masks != others.masks[likest]).flatten(1).float().mean(1)
    return least


class WholeDetector(Exportable):
    model: BaseDetector

    @classmethod
    def of(cls, model: BaseDetector, notes: Settings, config: Settings) -> "WholeDetector":
        """Build the exportable. The score threshold moves from ``model`` into the file."""
        limits = (model.roi_head if hasattr(model, "roi_head") else model.bbox_head).test_cfg
        score_thr, limits.score_thr = float(limits.get("score_thr", 0)), 0.0
        return cls(
            model,
            ["boxes", "scores", "labels", *(["masks"] if model.with_mask else [])],
            notes | dict(score_threshold=score_thr),
            config,
            _QUANTIZED,
            batched=False,
            constants=dict(score_thr=torch.tensor(score_thr)),
            translations=TRANSLATIONS,
        )

    @property
    def channels(self) -> int:
        # CSPDarknet's stem stacks each 2×2 pixels before its first convolution.
        return super().channels // (4 if isinstance(self.model.backbone, CSPDarknet) else 1)

    def traced(self) -> nn.Module:
        return DetectorGraph(super().traced()).eval()

    def error(self, run: Run, images: Tensor) -> float | None:
        """Return the 90th percentile of the boxes' errors against mmdet, or None without boxes.
        Noise holds no object, so all scores count. At NMS's threshold, rounding picks the box.
        """
        shape = tuple(images.shape[2:])
        sizes = dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0))
        sample = DetDataSample(metainfo=sizes)
        outputs = run(images, dict(score_thr=torch.tensor(0.0)))
        actual = to_instances(outputs, sample, self.notes.get("mask_threshold", 0))
        fill = self.model.data_preprocessor.pad_value
        padded = stack_batch(list(images), size_divisor(self.model), fill)
        with StableSorts():
            expected = self.model.predict(padded, [sample])[0].pred_instances.cpu()
        pairs = ((actual, expected), (expected, actual))
        errors = torch.cat([_differences(*pair, max(shape)) for pair in pairs])
        return float(errors.quantile(0.9, interpolation="lower")) if len(errors) else None


def whole_detector(cfg: Config, saved: SavedModel) -> WholeDetector:
    refuse_others(cfg.model)
    model = trained_detector(cfg, saved, "cpu")
    notes = input_notes(cfg) | dict(classes=names_and_colours(cfg, saved)["classes"])
    if model.with_mask:
        notes["mask_threshold"] = mask_threshold(cfg.model)
    return WholeDetector.of(model, notes, config_to_run(cfg))
