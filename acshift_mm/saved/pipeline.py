"""The steps with which an OpenMMLab config prepares a test image."""

from mmengine.config import Config, ConfigDict

from ..backbones.family import type_name
from ..errors import InputError
from ..tree import Settings, dicts_in


def pipeline_holders(loader: object) -> list[ConfigDict]:
    """Return the data sets below a loader that have a pipeline. A wrapper's is not among them."""
    nodes = dicts_in(loader, skip=("pipeline",))
    return [n for n in nodes if "pipeline" in n and not {"dataset", "datasets"} & n.keys()]


def steps_of(loader: object) -> list[ConfigDict]:
    return next((list(holder["pipeline"] or ()) for holder in pipeline_holders(loader)), [])


def is_image_step(step: Settings) -> bool:
    """Tell the steps that decide the network's input from those that load labels or pack."""
    return not (type_name(step).endswith("Annotations") or type_name(step).startswith("Pack"))


def pipeline_of(cfg: Config | Settings) -> list[ConfigDict]:
    """Return the steps for a test image that has no labels."""
    if not (steps := steps_of(cfg.get("test_dataloader") or cfg.get("val_dataloader"))):
        raise InputError(
            "The config has no pipeline in test_dataloader or val_dataloader, so it does not say "
            "how to prepare an image. Name one that does with --config."
        )
    return [step for step in steps if not type_name(step).endswith("Annotations")]
