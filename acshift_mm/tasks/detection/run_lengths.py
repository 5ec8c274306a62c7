"""Run-length masks. pycocotools trusts them, and hangs on one that does not fill its image."""

import ast
from contextlib import suppress

import numpy as np

from .findings import Entry, Findings, as_id

# COCO's text has five bits a character, from "0" on, and a sixth that says that more follow.
_MORE, _SIGN, _LONGEST = 0x20, 0x10, 6


def decode_counts(text: str) -> np.ndarray | None:
    """The lengths that COCO's compressed text stands for. None where it is not such text."""
    codes = np.frombuffer(text.encode(errors="replace"), np.uint8) - np.uint8(ord("0"))
    if not text.isascii() or not len(codes) or codes.max() >= 2 * _MORE or codes[-1] & _MORE:
        return None
    ends = (codes < _MORE).nonzero()[0]
    # A number's last character holds its sign and its highest bits.
    counts = (codes[ends] ^ _SIGN).astype(np.int64) - _SIGN
    longer = np.arange(len(ends))
    for back in range(1, _LONGEST + 1):
        earlier = codes[ends[longer] - back]
        continued = earlier >= _MORE
        if not len(longer := longer[continued]):
            # From the fourth on, each is the difference from the one two places before.
            counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
            return counts
        counts[longer] = counts[longer] * _MORE + (earlier[continued] - _MORE)
    return None


def _lengths(mask: Entry, annotation: Entry, found: Findings) -> tuple[int, int] | None:
    """Their smallest and their sum."""
    counts = mask.get("counts")
    if isinstance(counts, str) and counts.startswith(("b'", 'b"')):
        with suppress(ValueError, SyntaxError, AttributeError):
            mask["counts"] = counts = ast.literal_eval(counts).decode("ascii")
            found.repair(annotation, "run-length counts taken out of Python's b'…'")
    if isinstance(counts, str):
        lengths = decode_counts(counts)
        return None if lengths is None else (int(lengths.min()), int(lengths.sum()))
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
