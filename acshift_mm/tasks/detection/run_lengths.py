"""Run-length masks. pycocotools trusts them, and hangs on one that does not fill its image."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from .findings import Entry, Findings, as_id

# COCO's text has five bits a character, from "0" on, and a sixth that says that more follow.
_MORE, _SIGN, _LONGEST = 0x20, 0x10, 6
_TEXT = re.compile("[0-o]*[0-O]")
# A mask's shortest run, and the sum of its runs.
Measure = tuple[int, int]


def measure_texts(texts: Sequence[str]) -> dict[str, Measure]:
    """Return each valid compressed RLE's shortest run and sum. NumPy pays only for many at once."""
    if not (texts := list(filter(_TEXT.fullmatch, texts))):
        return {}
    codes = np.frombuffer("".join(texts).encode(), np.uint8) - np.uint8(ord("0"))
    ends = (codes < _MORE).nonzero()[0]
    # A number's last character holds its sign and its highest bits.
    counts = (codes[ends] ^ _SIGN).astype(np.int64) - _SIGN
    longer = (codes[ends - 1] >= _MORE).nonzero()[0]
    for back in range(1, _LONGEST):
        counts[longer] = counts[longer] * _MORE + (codes[ends[longer] - back] - _MORE)
        longer = longer[codes[ends[longer] - back - 1] >= _MORE]
    counts[longer] = -(2**40)  # Longer than any image needs.
    firsts = ends.searchsorted(np.cumsum([0, *map(len, texts[:-1])]))
    # From a text's fourth number on, each is the difference from the one two places before.
    is_whole = np.zeros(len(counts) + 2, bool)
    is_whole[firsts] = is_whole[firsts + 1] = is_whole[firsts + 2] = True
    for chain, whole in ((counts[n::2], is_whole[:-2][n::2].nonzero()[0]) for n in (0, 1)):
        if len(chain):
            chain[whole[1:]] -= np.add.reduceat(chain, whole)[:-1]
            chain[:] = chain.cumsum()
    shortest, sums = np.minimum.reduceat(counts, firsts), np.add.reduceat(counts, firsts)
    return dict(zip(texts, zip(shortest.tolist(), sums.tolist(), strict=True), strict=True))


def measure_ahead(annotations: list[Entry], found: Findings) -> None:
    masks = (annotation.get("segmentation") for annotation in annotations)
    counts = (mask.get("counts") for mask in masks if type(mask) is dict)
    found.measured = measure_texts([text for text in counts if type(text) is str])


def _lengths(mask: Entry, annotation: Entry, found: Findings) -> Measure | None:
    counts = mask.get("counts")
    if isinstance(counts, str) and counts.startswith(("b'", 'b"')):
        with suppress(ValueError, SyntaxError, AttributeError):
            mask["counts"] = counts = ast.literal_eval(counts).decode("ascii")
            found.repair(annotation, "run-length counts taken out of Python's b'…'")
    if isinstance(counts, str):
        return found.measured.get(counts) or measure_texts([counts]).get(counts)
    if not isinstance(counts, list) or not counts:
        return None
    if set(map(type, counts)) != {int}:
        mask["counts"] = counts = [as_id(count) for count in counts]
        if set(map(type, counts)) != {int}:
            return None
        found.repair(annotation, "run-length counts read as whole numbers")
    return min(counts), sum(counts)


def check_run_lengths(annotation: Entry, image: Entry, found: Findings) -> None:
    mask, size = annotation["segmentation"], [image["height"], image["width"]]
    stated = mask.get("size")
    if not isinstance(stated, list) or [as_id(side) for side in stated] != size:
        raise found.error(
            annotation,
            f"has a run-length mask of the size {stated!r:.40}, and its image's height and width "
            f"are {size}.",
        )
    if set(map(type, stated)) != {int}:
        mask["size"] = size
        found.repair(annotation, "run-length size read as whole numbers")
    if (lengths := _lengths(mask, annotation, found)) is None:
        raise found.error(
            annotation,
            f"has the run-length counts {mask.get('counts')!r:.40}, which are neither whole "
            "numbers nor pycocotools' text. Encode the mask again.",
        )
    if lengths[0] < 0 or lengths[1] != size[0] * size[1]:
        fault = "are negative" if lengths[0] < 0 else f"sum to {lengths[1]!s:.20}"
        raise found.error(
            annotation,
            f"has run-length counts that {fault}, and its image has {size[0] * size[1]} pixels. "
            "Encode the mask again.",
        )
