"""Say where an image has more objects than the model may report, or than AP counts."""

from collections import Counter

from mmengine.config import Config

from ...config.loading import dicts_in, path_of
from .coco_file import CocoFile
from .datasets import metrics_of
from .metric import detection_cap


def _model_caps(cfg: Config) -> dict[str, int]:
    """By their names in ``--cfg-options``."""
    return {
        path_of(cfg, node) + key: node[key]
        for node in dicts_in(cfg.model.get("test_cfg"))
        for key in ("max_per_img", "max_per_image")
        if node.get(key, 0) > 0
    }


def cap_warnings(cfg: Config, loop: str, files: list[CocoFile]) -> list[str]:
    if not (metrics := metrics_of(cfg, loop)):
        return []
    per_class = Counter(
        (file.path, annotation["image_id"], annotation["category_id"])
        for file in files
        for annotation in file.content["annotations"]
        if not annotation["iscrowd"]
    )
    per_image = Counter(key[:2] for key in per_class.elements())
    warnings, most = [], max(per_image.values())
    cap = min(detection_cap(metric.get("proposal_nums")) for metric in metrics)
    if over := {key[:2] for key, count in per_class.items() if count > cap}:
        options = " ".join(f"{path_of(cfg, m)}proposal_nums=1,10,{2 * most}" for m in metrics)
        warnings.append(
            f"Warning: AP counts {cap} detections per image and class, and {len(over)} images have "
            f"more objects (up to {max(per_class.values())}), so even perfect detections score "
            f"low. Add --cfg-options {options}"
        )
    if low := {key: value for key, value in _model_caps(cfg).items() if value < most}:
        options = " ".join(f"{key}={2 * most}" for key in low)
        warnings.append(
            f"Warning: the model reports {min(low.values())} objects per image, and an image has "
            f"{most}. Add --cfg-options {options}"
        )
    return warnings
