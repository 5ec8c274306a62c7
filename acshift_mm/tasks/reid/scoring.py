"""Score a trained model on a data set's queries, and on another data set's."""

from pathlib import Path

from mmengine.device import get_device
from torch import Tensor, nn

from ...config.plan import Plan
from ...engine.jackknife import jackknife, left_out_means
from ...engine.metrics import Outcome, Probe
from ...messages import say, table
from .crops import Splits
from .loaders import plain_loader
from .matches import PICTURE_ROWS, draw, embed, final_rows, is_not_scored, nearest
from .ranking import QueryScores, distance_rows, score_queries
from .settings import Data, Evaluation


def _embeddings(model: nn.Module, splits: Splits, data: Data, amp: bool) -> list[Tensor]:
    say(f"Ranking {len(splits.gallery)} gallery images for {len(splits.query)} queries")
    sides = (splits.query, splits.gallery)
    return [embed(model, crops, splits.read, data, amp, get_device()) for crops in sides]


def _add_for_compare(outcome: Outcome, scores: dict[str, QueryScores], sets: list[Splits]) -> None:
    """One person's queries are hard or easy together, so they are left out together."""
    left_out = {
        key.format(metric): left_out_means(each.values[metric], each.identities)
        for key, each in scores.items()
        for metric in ("rank1", "mAP")
    }
    crops = (crop for splits in sets for crop in splits.query + splits.gallery)
    outcome.facts["jackknife"] = jackknife((Path(crop.name).name for crop in crops), left_out)


def score(
    model: nn.Module, plan: Plan, sets: list[Splits], data: Data, settings: Evaluation
) -> Outcome:
    """``sets`` holds the run's own data set, and then that of ``data.cross_root``, if any."""
    job, rows, pictured = plan.job, [], ""
    # By the pattern of their keys in metrics.json.
    scores: dict[str, QueryScores] = {}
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
        if job.show_dir and not prefix:
            chunks = final_rows(asked, held, settings)
            matches = nearest(chunks, query[:PICTURE_ROWS], gallery, 10, is_not_scored)
            draw(matches, splits.read, job.show_dir / "matches.jpg", labelled=True)
            pictured = f"\nPicture: {job.show_dir / 'matches.jpg'}"
    metrics = {k.format(m): value for k, s in scores.items() for m, value in s.means().items()}
    summary = table([["", "rank-1", "rank-5", "rank-10", "mAP"], *rows]) + pictured
    outcome = Outcome(metrics, {}, summary)
    if plan.compared:
        _add_for_compare(outcome, scores, sets)
        images = next(iter(plain_loader(sets[0].query, sets[0].read, data)))["img"]
        outcome.probe = Probe(model, [images.to(get_device())], len(images))
    return outcome
