"""Look at the images of the data sets that a runner has built."""

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.runner import Runner

from ..config.pipelines import loader_in, loading_steps, loops_of
from ..config.plan import Plan
from ..data.image_check import check_images, sample_of
from ..data.overlap import Source, among, trained_on


def check_dataset_images(runner: Runner, plan: Plan) -> None:
    for loop in loops_of(plan.cfg, plan.job):
        settings = plan.cfg[f"{loop}_dataloader"]
        loader, training = loader_in(settings), loop == "train"
        if loader.remote or loader.raw or not loading_steps(settings):
            continue
        dataset = getattr(runner, f"{loop}_dataloader").dataset
        if not hasattr(dataset, "get_data_info"):
            continue
        indices = sample_of(len(dataset)) if training else range(len(dataset))
        named = (dataset.get_data_info(index).get("img_path") for index in indices)
        paths = dict.fromkeys(p for p in named if isinstance(p, str) and "://" not in p)
        check_images(list(paths), not training, skip_damaged=training and loader.ignore_empty)


def images_of(dataset: BaseDataset) -> list[Source]:
    """Return the images of one of mmengine's data sets, as files or as pixels."""
    while not hasattr(dataset, "get_data_info") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    if not hasattr(dataset, "get_data_info"):
        return []
    infos = map(dataset.get_data_info, range(len(dataset)))
    found = (info.get("img_path", info.get("img")) for info in infos)
    return [image for image in found if isinstance(image, str | np.ndarray)]


def find_trained_on(runner: Runner, plan: Plan) -> list[str]:
    """Return the digests of the scored images that the model has seen in training."""
    known = set(plan.saved.record.trained_on if plan.saved else ())
    if not plan.job.training:
        return among(images_of(runner.test_dataloader.dataset), known) if known else []
    if runner.val_loop is None:
        return []
    scored = images_of(runner.val_dataloader.dataset)
    trained = images_of(runner.train_dataloader.dataset)
    return trained_on(scored, trained) or among(scored, known)
