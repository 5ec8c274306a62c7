"""Walk through the nested dicts and lists of a config, a record or a JSON file."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from mmengine.config import ConfigDict

T = TypeVar("T")
# A part of a config or of a checkpoint: its values are whatever the user's file holds.
Settings = dict[str, Any]
# Under these keys stand class names, which may look like paths or URLs and are neither.
NAME_KEYS = ("classes", "CLASSES", "aliases", "class_aps")


def paths_in(node: object, skip: tuple[str, ...] = ()) -> Iterator[tuple[str, "ConfigDict"]]:
    """Yield each dict at or below ``node`` with its dotted prefix, except below ``skip``."""
    children: Iterable[tuple[object, object]] = ()
    if isinstance(node, dict):
        yield "", node
        children = [(key, value) for key, value in node.items() if key not in skip]
    elif isinstance(node, list | tuple):
        children = enumerate(node)
    for key, child in children:
        yield from ((f"{key}.{path}", found) for path, found in paths_in(child, skip))


def dicts_in(node: object, skip: tuple[str, ...] = ()) -> Iterator["ConfigDict"]:
    return (found for _, found in paths_in(node, skip))


def map_texts(node: T, change: Callable[[str], str], skip: tuple[str, ...] = NAME_KEYS) -> T:
    """Return a copy with ``change`` applied to each text value, except below ``skip``."""
    if isinstance(node, dict):
        return cast(T, {k: v if k in skip else map_texts(v, change, skip) for k, v in node.items()})
    if isinstance(node, list | tuple):
        return cast(T, type(node)(map_texts(item, change, skip) for item in node))
    return cast(T, change(node)) if isinstance(node, str) else node


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and not math.isnan(value)


def is_numbers(value: object) -> bool:
    """Return whether ``value`` is a number, or lists with nothing else in them."""
    return all(map(is_numbers, value)) if isinstance(value, list | tuple) else is_number(value)
