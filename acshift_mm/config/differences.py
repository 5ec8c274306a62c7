"""Where two configs differ, by the names that ``--cfg-options`` takes."""

from collections.abc import Iterator
from typing import NamedTuple

from ..checkpoint.read import Settings
from ..checkpoint.write import to_builtin_types


class Difference(NamedTuple):
    key: str
    before: object
    now: object

    def is_under(self, *keys: str) -> bool:
        return any(f"{self.key}.".startswith(f"{key}.") for key in keys)

    def __str__(self) -> str:
        return f"{self.key}={self.before!r}, and this run has {self.now!r}"


def _leaves(node: object, path: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(node, list | tuple) and any(isinstance(item, dict) for item in node):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for key, value in node.items():
            if key != "_scope_":
                yield from _leaves(value, f"{path}{key}.")
    else:
        yield path[:-1], node


def _as_lists(value: object) -> object:
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value


def differences(before: Settings, now: Settings) -> list[Difference]:
    """An absent setting counts as None, and a tuple as its list."""
    old, new = (dict(_leaves(to_builtin_types(settings))) for settings in (before, now))
    found = (Difference(key, old.get(key), new.get(key)) for key in old | new)
    return [each for each in found if _as_lists(each.before) != _as_lists(each.now)]
