"""Check the images of a data set whose annotations only its own library can read."""

from mmengine.runner import Runner

from ..config.pipelines import loader_in, loading_steps, loops_of
from ..config.plan import Plan
from ..data.image_check import check_images, sample_of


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
