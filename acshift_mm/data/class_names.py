"""Class names, as people type them."""

import unicodedata
from collections.abc import Collection, Iterable


def tidy(name: str) -> str:
    """Return a name with single plain spaces, and its accents in Unicode's usual form."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def name_key(name: str) -> str:
    """Return a key that is equal for class names that differ only in case or spacing."""
    return tidy(name).casefold()


def lacking(names: Iterable[str], known: Iterable[str]) -> list[str]:
    keys = set(map(name_key, known))
    return [name for name in names if name_key(name) not in keys]


def same_classes(names: Collection[str], others: Collection[str]) -> bool:
    """Tell whether both hold the same classes, in any order, case or spacing."""
    return set(map(name_key, names)) == set(map(name_key, others))


def numbered(count: int) -> list[str]:
    """Return "0", "1" and so on, as names for classes that have none."""
    return list(map(str, range(count)))


def union(lists: Iterable[Iterable[str]]) -> list[str]:
    """Return each class once, in the order and the spelling of its first mention."""
    first: dict[str, str] = {}
    for names in lists:
        for name in names:
            first.setdefault(name_key(name), name)
    return list(first.values())
