"""Where two configs differ, by the names that ``--cfg-options`` takes."""

from collections.abc import Iterator
from typing import NamedTuple

from ..checkpoint.write import to_builtin_types
from ..tree import Settings, map_texts
from ..urls import without_secrets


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
    """List the differing settings. Absent equals None, tuples equal lists, URLs lose secrets."""
    plain = (map_texts(to_builtin_types(each), without_secrets) for each in (before, now))
    old, new = (dict(_leaves(settings)) for settings in plain)
    found = (Difference(key, old.get(key), new.get(key)) for key in old | new)
    return [each for each in found if _as_lists(each.before) != _as_lists(each.now)]
