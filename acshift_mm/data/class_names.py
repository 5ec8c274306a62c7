"""Class names, as people type them."""

import unicodedata


def name_key(name: str) -> str:
    """Class names that differ only in case or spacing are one class."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
