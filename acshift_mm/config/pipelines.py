"""How an OpenMMLab config reads its images, and what it calls its classes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import Registry

from ..backbones.family import type_name
from ..data import image_loader
from ..data.class_names import name_key, numbered, same_classes
from ..data.image_loader import LoadImageFromFile, is_loading_step, loader_for
from ..errors import InputError, first_line, format_list
from ..files import read_text
from ..messages import say
from ..saved.model import SavedModel
from ..tree import Settings, dicts_in
from .job import Job


def loops_of(cfg: Config, job: Job) -> list[str]:
    loops = ["train", "val"] if job.training else ["test"]
    return [loop for loop in loops if cfg.get(f"{loop}_dataloader")]


def loading_steps(node: object) -> list[Settings]:
    """Return the image loading steps in a whole config, or at or below any part of one."""
    nodes = dicts_in(dict(node.items()) if isinstance(node, Config) else node)
    return list(filter(is_loading_step, nodes))


def read_with_our_loader(cfg: Config) -> None:
    image_loader.install()
    for step in loading_steps(cfg):
        if "." in step["type"]:  # A pure-Python config's dotted name goes past the registry.
            step["type"] = LoadImageFromFile.__name__


def loader_in(node: object) -> LoadImageFromFile:
    """Build the first loading step at or below ``node``, or else the default one."""
    return loader_for(next(iter(loading_steps(node)), {}))


def with_our_loader(steps: Sequence[Settings], arrays: bool) -> list[Settings | Callable]:
    """Return ``steps`` with our loader: of ``img_path``, or with ``arrays`` of a BGR ``img``."""
    if arrays:
        return [loader_in(steps).from_array, *(s for s in steps if not is_loading_step(s))]
    return [loader_for(step) if is_loading_step(step) else step for step in steps]


def listed_classes(dataset: Settings, required: bool = True) -> list[str] | None:
    """Return the classes that the config lists for a data set, itself or in a text file.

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
    """Return the ``count`` classes that a config lists or else its data set has built in, and their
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


def classes_of_dataset(settings: Settings, datasets: Registry, lazily: bool) -> list[str]:
    """Return the classes of a data set that only its own library reads, in its labels' order."""
    try:
        dataset = datasets.build({**settings, "lazy_init": True} if lazily else settings)
    except (AssertionError, RuntimeError) as error:  # What the libraries raise for missing data.
        raise InputError(
            f"The {type_name(settings)} cannot be read: {first_line(error)}."
        ) from error
    classes = list(map(str, getattr(dataset, "metainfo", {}).get("classes") or ()))
    # mmpretrain numbers the sorted folders, in whatever order the config lists their names.
    if same_classes(folders := list(getattr(dataset, "folder_to_idx", None) or ()), classes):
        spelt = {name_key(name): name for name in classes}
        classes = [spelt[name_key(folder)] for folder in folders]
    return classes or (classes_of_dataset(settings, datasets, False) if lazily else [])


def classes_for_inference(saved: SavedModel, configured: Settings, count: int) -> list[str]:
    """Name a head's ``count`` rows. The model's own names are those that its weights learned."""
    trained, named = saved.classes, configured["classes"]
    if not trained or (trained == numbered(len(trained)) and configured["listed"]):
        trained = named or []
    elif configured["listed"] and list(map(name_key, named)) != list(map(name_key, trained)):
        say(
            f"Note: the config lists {format_list(named)}, and {saved.source} was trained on "
            f"{format_list(trained)}. The checkpoint's names are used."
        )
    return trained + numbered(count)[len(trained) :]  # A head may have spare rows.
