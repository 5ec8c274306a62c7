"""The images that judge a shrunk detector: the validation data, and held-out training images."""

from copy import deepcopy
from pathlib import Path

import torch
from mmdet.registry import EVALUATOR
from mmengine.config import Config, ConfigDict
from mmengine.evaluator import Evaluator
from mmengine.model import BaseModel
from mmengine.runner import Runner

from ...config.pipelines import loader_in
from ...config.plan import Plan
from ...data.image_check import spread
from ...files import read_json
from ...messages import progress, say, without_logging
from ...saved.pipeline import pipeline_of
from ...tasks.detection.coco_file import CocoFile, write_copy
from ...tasks.detection.datasets import datasets_of, metrics_of, paths_of, scores_masks
from ...tasks.detection.formats.coco import read_coco
from ...tasks.detection.metric import CheckedCocoMetric
from ...tree import Settings

Scores = dict[str, float]
# One training image in so many is held out, if that gives enough to judge by, and up to a most.
_ONE_IN, _FEWEST, _MOST = 10, 10, 200


class Scorer:
    """Labelled images that score a detector, or an ONNX file in its place, as ``test`` would."""

    def __init__(self, loader: Settings, evaluator: Settings | list[Settings]) -> None:
        self.loader = Runner.build_dataloader(dict(deepcopy(loader), persistent_workers=False))
        is_whole = isinstance(evaluator, dict) and "metrics" in evaluator
        settings = deepcopy(evaluator)
        self.evaluator = EVALUATOR.build(settings) if is_whole else Evaluator(settings)
        self.evaluator.dataset_meta = self.loader.dataset.metainfo

    @torch.no_grad()
    def __call__(self, model: BaseModel, what: str) -> Scores:
        for batch in progress(self.loader, f"Scoring {what}", len(self.loader)):
            self.evaluator.process(model.val_step(batch), batch)
        with without_logging():
            return self.evaluator.evaluate(len(self.loader.dataset))


def _part(content: Settings, images: list[Settings]) -> Settings:
    ids = {image["id"] for image in images}
    objects = [each for each in content["annotations"] if each["image_id"] in ids]
    return content | dict(images=images, annotations=objects)


def _scorer_of(cfg: Config, dataset: ConfigDict, path: Path, classes: list[str]) -> Scorer:
    masks, images = scores_masks(cfg, "val"), paths_of(dataset)[1]
    reading = dict(masks=masks, ignore_exif=loader_in(dataset).ignores_exif, scored=True)
    file = str(CocoFile(read_coco(path, images), **reading).for_model(classes, path.parent))
    scored = dict(type="CocoDataset", ann_file=file, test_mode=True, pipeline=pipeline_of(cfg))
    scored |= dict(data_prefix=dataset.data_prefix, metainfo=dataset.metainfo)
    metric: Settings = dict(type=f"mmdet.{CheckedCocoMetric.__name__}", ann_file=file)
    caps = next((each.get("proposal_nums") for each in metrics_of(cfg, "val")), None)
    metric |= dict(metric=["bbox", "segm"][: 1 + masks], proposal_nums=caps)
    return Scorer(dict(dataset=scored, sampler=dict(type="DefaultSampler", shuffle=False)), metric)


def hold_out(plan: Plan) -> tuple[str | None, Scorer | None]:
    """Split the first of the plan's checked training files.

    Returns:
        The file that is left to train on, and a scorer of the others. Of too few images, neither.
    """
    cfg, folder = plan.cfg, Path(plan.cfg.work_dir, "annotations")
    dataset = datasets_of(cfg, "train")[0]
    content = read_json(paths_of(dataset)[0])
    assert isinstance(content, dict)
    images = content["images"]
    if (count := min(len(images) // _ONE_IN, _MOST)) < _FEWEST or dataset.get("indices"):
        return None, None
    say(f"{count} training images are held out, to choose how far to prune.")
    held = set(spread(range(len(images)), count))
    sides = [[x for n, x in enumerate(images) if (n in held) == side] for side in (False, True)]
    left, path = (
        write_copy(_part(content, side), role, folder)
        for side, role in zip(sides, ("train", "held_out"), strict=True)
    )
    return str(left.absolute()), _scorer_of(cfg, dataset, path, plan.classes)
