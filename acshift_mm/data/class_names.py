"""Class names, as people type them."""

import unicodedata
from collections.abc import Collection, Iterable


def name_key(name: str) -> str:
    """Class names that differ only in case or spacing are one class."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def lacking(names: Iterable[str], known: Iterable[str]) -> list[str]:
    keys = set(map(name_key, known))
    return [name for name in names if name_key(name) not in keys]


def same_classes(names: Collection[str], others: Collection[str]) -> bool:
    """In any order."""
    return set(map(name_key, names)) == set(map(name_key, others))


def numbered(count: int) -> list[str]:
    """The names of classes that have none."""
    return list(map(str, range(count)))


def union(lists: Iterable[Iterable[str]]) -> list[str]:
    """Each class once, in the order and the spelling of its first mention."""
    first: dict[str, str] = {}
    for names in lists:
        for name in names:
            first.setdefault(name_key(name), name)
    return list(first.values())
