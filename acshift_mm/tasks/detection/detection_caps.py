"""Raise the limits on detections where an image has more objects than they let through."""

from collections import Counter

from ...config.loading import path_of
from ...config.plan import Plan
from ...messages import say
from ...tree import dicts_in
from .coco_file import CocoFile
from .datasets import metrics_of
from .metric import detection_cap


def fit_caps(plan: Plan, loop: str, files: list[CocoFile]) -> list[str]:
    """Raise low limits to twice an image's most objects. Return a warning for each that stays.

    A limit stays where the user has chosen it, or where it belongs to the model that is tested.
    """
    cfg, warnings = plan.cfg, []
    if not (metrics := metrics_of(cfg, loop)):
        return []
    per_class = Counter(
        (file.path, annotation["image_id"], annotation["category_id"])
        for file in files
        for annotation in file.content["annotations"]
        if not annotation["iscrowd"]
    )
    most = max(Counter(key[:2] for key in per_class.elements()).values())
    for metric in metrics:
        option = f"{path_of(cfg, metric)}proposal_nums"
        cap = detection_cap(metric.get("proposal_nums"))
        if (crowd := max(per_class.values())) > cap and metric.get("proposal_nums"):
            warnings.append(
                f"AP counts {cap} detections per image and class, and an image has "
                f"{crowd}, so the score is too low. Add --cfg-options {option}=1,10,{2 * most}"
            )
        elif crowd > cap:
            metric.proposal_nums = (1, 10, 2 * most)
            say(f"{option} = {metric.proposal_nums} (an image has {crowd} objects of one class)")
    for node in dicts_in(cfg.model.get("test_cfg")):
        for key in (k for k in ("max_per_img", "max_per_image") if 0 < node.get(k, 0) < most):
            if (option := path_of(cfg, node) + key) in plan.job.cfg_options or loop == "test":
                warnings.append(
                    f"The model reports {node[key]} objects per image, and an image has "
                    f"{most}. Add --cfg-options {option}={2 * most}"
                )
            else:
                node[key] = 2 * most
                say(f"{option} = {2 * most} (an image has {most} objects)")
    return warnings
