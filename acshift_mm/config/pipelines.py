"""How an OpenMMLab config reads its images, and what it calls its classes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import Registry

from ..backbones.family import type_name
from ..checkpoint.read import Settings
from ..data import image_loader
from ..data.class_names import name_key, numbered
from ..data.image_loader import LoadImageFromFile, is_loading_step, loader_for
from ..errors import InputError, format_list
from ..files import read_text
from ..messages import say
from .job import Job
from .loading import dicts_in


def loops_of(cfg: Config, job: Job) -> list[str]:
    loops = ["train", "val"] if job.training else ["test"]
    return [loop for loop in loops if cfg.get(f"{loop}_dataloader")]


def loading_steps(node: object) -> list[Settings]:
    """In a whole config, or at or below any part of one."""
    nodes = dicts_in(dict(node.items()) if isinstance(node, Config) else node)
    return list(filter(is_loading_step, nodes))


def read_with_our_loader(cfg: Config) -> None:
    image_loader.install()
    for step in loading_steps(cfg):
        if "." in step["type"]:  # A pure-Python config's dotted name goes past the registry.
            step["type"] = LoadImageFromFile.__name__


def loader_in(node: object) -> LoadImageFromFile:
    """The first loading step at or below ``node``, or else the default one."""
    return loader_for(next(iter(loading_steps(node)), {}))


def with_our_loader(steps: Sequence[Settings], arrays: bool) -> list[Settings | Callable]:
    """For an item that has ``img_path``, or with ``arrays`` an ``img`` in BGR."""
    if arrays:
        return [loader_in(steps).from_array, *(s for s in steps if not is_loading_step(s))]
    return [loader_for(step) if is_loading_step(step) else step for step in steps]


def listed_classes(dataset: Settings, required: bool = True) -> list[str] | None:
    """What the config lists for a data set, itself or in a text file.

    A checkpoint's config may name a file on another machine, which is then not ``required``.
    """
    classes = (dataset.get("metainfo") or {}).get("classes") or dataset.get("classes")
    if isinstance(classes, str):
        if not (path := Path(classes).expanduser()).is_file():
            if path.suffix.lower() != ".txt":
                return [classes]  # ("cat") without its comma.
            if required:
                raise InputError(f"The config takes its classes from {path}, which is missing.")
            return None
        classes = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    return list(map(str, classes)) if classes else None


def metainfo_of(cfg: Config, count: int, datasets: Registry) -> Settings:
    """The ``count`` classes that a config lists or else its data set has built in, and their
    palette. Either may be None. ``listed`` says that the config itself lists them.
    """
    loaders = [cfg.get(f"{loop}_dataloader") for loop in ("test", "val", "train")]
    nodes = [node for node in dicts_in(loaders) if "pipeline" in node and "type" in node]
    listed = [
        {**(n.get("metainfo") or {}), "classes": listed_classes(n, required=False)} for n in nodes
    ]
    known = [datasets.get(type_name(node)) for node in nodes]
    built_in = [getattr(kind, "METAINFO", None) or {} for kind in known]
    sized = (meta for meta in listed + built_in if len(meta.get("classes") or ()) == count)
    fitting: Settings = next(sized, {})
    return dict(
        classes=list(fitting.get("classes", ())) or None,
        palette=next((m["palette"] for m in [*listed, fitting] if m.get("palette")), None),
        listed=fitting in listed,
    )


def classes_for_inference(
    trained: list[str] | None, source: str, configured: Settings, count: int
) -> list[str]:
    """A checkpoint's names are the ones that its weights learned, so they come first."""
    named, numbers = configured["classes"], numbered(count)
    if not trained or (trained == numbers and configured["listed"]):
        return named or numbers
    if configured["listed"] and list(map(name_key, named)) != list(map(name_key, trained)):
        say(
            f"Note: the config lists {format_list(named)}, and {source} was trained on "
            f"{format_list(trained)}. The checkpoint's names are used."
        )
    return trained
