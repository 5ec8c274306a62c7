"""Re-ID's part of the report: the worst queries with their nearest gallery images."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ...report.sections import SHOWN_IMAGES, Picture, Section, picture
from .crops import Crop, Splits
from .matches import is_not_scored, nearest
from .ranking import QueryScores

_NEAREST, _SIDE = 8, 128


def _row(splits: Splits, query: Crop, ranked: list[tuple[Crop, float]], ap: float) -> list[Picture]:
    first = next(n for n, (crop, _) in enumerate(ranked) if crop.identity == query.identity)
    row = [picture(splits.read(query.name), _SIDE, f"{Path(query.name).name} AP {ap:.2f}")]
    for place in sorted({*range(min(_NEAREST, len(ranked))), first}):
        crop = ranked[place][0]
        caption = (
            f"{place + 1}. {'right' if (right := crop.identity == query.identity) else 'wrong'}"
        )
        row.append(picture(splits.read(crop.name), _SIDE, caption, is_right=right))
    return row


def sections(
    splits: Splits, scores: QueryScores, chunks: Callable[[], Iterator[np.ndarray]]
) -> list[Section]:
    """Return the section. ``chunks`` gives the queries' distances to the gallery anew."""
    aps = dict(zip(scores.queries.tolist(), scores.values["mAP"].tolist(), strict=True))
    worst = sorted(aps, key=aps.__getitem__)[:SHOWN_IMAGES]
    rows = {
        n: row[None].copy()
        for n, row in enumerate(r for chunk in chunks() for r in chunk)
        if n in worst
    }
    queries, gallery = [splits.query[n] for n in worst], splits.gallery
    ranked = nearest((rows[n] for n in worst), queries, gallery, len(gallery), is_not_scored)
    pictures = [_row(splits, *pair, aps[n]) for n, pair in zip(worst, ranked, strict=True)]
    text = (
        "The queries with the lowest AP, each followed by its nearest gallery images with their "
        "ranks. If none of those shows the person, the first that does ends the row."
    )
    return [Section("Worst queries", text, pictures=pictures)]
