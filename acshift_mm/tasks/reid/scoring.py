"""Score a trained model on a data set's queries, and on another data set's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from mmengine.device import get_device
from torch import Tensor, nn

from ...config.plan import Plan
from ...engine.metrics import Outcome
from ...messages import say, table
from ...report.sections import Section
from . import report
from .crops import Splits
from .matches import PICTURE, PICTURE_ROWS, draw, embed, final_rows, is_not_scored, nearest
from .ranking import QueryScores, distance_rows, score_queries
from .settings import Data, Evaluation
from .strangers import max_distances


@dataclass
class Ranked(Outcome):
    """A re-ID run's outcome, with the model and what it gave for each query."""

    model: nn.Module | None = None
    sets: Sequence[Splits] = ()
    # By the pattern of their keys in metrics.json.
    queries: dict[str, QueryScores] = field(default_factory=dict)


def _embeddings(model: nn.Module, splits: Splits, data: Data, amp: bool) -> list[Tensor]:
    say(f"Ranking {len(splits.gallery)} gallery images for {len(splits.query)} queries")
    embedded = partial(embed, model, read=splits.read, data=data, amp=amp, device=get_device())
    asked = embedded(splits.query)
    return [asked, asked if splits.gallery == splits.query else embedded(splits.gallery)]


def score(
    model: nn.Module, plan: Plan, sets: list[Splits], data: Data, settings: Evaluation
) -> Ranked:
    """Score the model on ``sets``: the run's own data, then any of ``data.cross_root``."""
    job, rows, pictured = plan.job, [], ""
    scores: dict[str, QueryScores] = {}
    facts: dict[str, list[float]] = {}
    sections: list[Callable[[], list[Section]]] = []
    for splits, prefix in zip(sets, ("", "cross_"), strict=False):
        query, gallery = splits.query, splits.gallery
        asked, held = _embeddings(model, splits, data, job.amp)
        kinds = {"plain": distance_rows(asked, held)}
        if settings.rerank:
            kinds["re-ranked"] = final_rows(asked, held, settings)
        for kind, distances in kinds.items():
            suffix = "_plain" if settings.rerank and kind == "plain" else ""
            found = scores[f"reid/{prefix}{{}}{suffix}"] = score_queries(distances, query, gallery)
            label = f"{kind}, other data set" if prefix else kind
            rows.append([label, *(f"{value:.3f}" for value in found.means().values())])
        if not prefix:
            identities = ([crop.identity for crop in crops] for crops in (query, gallery))
            facts["max_distances"] = max_distances(asked, held, *identities)
            ranking = partial(final_rows, asked, held, settings)
            sections.append(partial(report.sections, splits, found, ranking))
        if job.show_dir and not prefix:
            matches = nearest(ranking(), query[:PICTURE_ROWS], gallery, 10, is_not_scored)
            draw(matches, splits.read, job.show_dir / PICTURE, labelled=True)
            pictured = f"\nPicture: {job.show_dir / PICTURE}"
    metrics = {k.format(m): value for k, s in scores.items() for m, value in s.means().items()}
    summary = table([["", "rank-1", "rank-5", "rank-10", "mAP"], *rows]) + pictured
    return Ranked(
        metrics, facts, summary, sections=sections, model=model, sets=sets, queries=scores
    )
