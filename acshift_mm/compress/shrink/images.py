"""Single images of a data set, as batches."""

from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.dataset import BaseDataset, pseudo_collate

from ...data.image_check import spread
from ...engine.dataset_images import images_of
from ...saved.pipeline import pipeline_holders, pipeline_of
from ...tree import Settings


def batches_of(dataset: BaseDataset, count: int) -> list[Settings]:
    """Return up to ``count`` batches of one image, spread over the data set."""
    return [pseudo_collate([dataset[index]]) for index in spread(range(len(dataset)), count)]


def as_tested(cfg: Config, count: int) -> list[Settings]:
    """Return batches of the training images that ``export --int8`` takes, prepared for a test."""
    whole = dict(pipeline=pipeline_of(cfg), filter_cfg=None, test_mode=True)
    parts = [DATASETS.build(dict(each, **whole)) for each in pipeline_holders(cfg.train_dataloader)]
    named = [(str(path), part, n) for part in parts for n, path in enumerate(images_of(part))]
    chosen = spread(sorted(named, key=lambda each: each[0]), count)
    return [pseudo_collate([part[index]]) for _, part, index in chosen]
