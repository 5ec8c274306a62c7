"""pycocotools gives its headline AP at 100 detections, or -1, whatever ``maxDets`` holds.

It gives the other five at the third entry of ``maxDets``. Here all six are taken at one limit.
Delete this when ``COCOeval.summarize`` follows ``maxDets``.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from pycocotools.cocoeval import COCOeval


def _at_limit(base: type[COCOeval], limit: int, notify: Callable[[COCOeval], None]) -> type:
    def summarize(self: COCOeval) -> None:
        notify(self)
        limits, precision = self.params.maxDets, self.eval["precision"]
        # The summary reads AP from the places of 100 and of the third limit.
        self.eval["precision"] = precision[..., [limits.index(limit)] * len(limits)]
        with redirect_stdout(io.StringIO()) as printed:
            base.summarize(self)
        overall = self.eval["precision"][..., 0, 0]
        self.stats[0] = overall[overall > -1].mean() if (overall > -1).any() else -1
        for number, line in enumerate(printed.getvalue().splitlines()):
            if number < 6 and "maxDets" in line:
                start = line.partition("maxDets")[0]
                line = f"{start}maxDets={limit:>3d} ] = {self.stats[number]:0.3f}"
            print(line)

    return type(base.__name__, (base,), dict(summarize=summarize))


@contextmanager
def ap_at(limit: int, notify: Callable[[COCOeval], None]) -> Iterator[None]:
    """Make mmdet's ``CocoMetric`` report every AP at ``limit`` detections, within the block.

    Its ``proposal_nums`` must hold ``limit`` and two more. ``notify`` gets each evaluation first.
    """
    from mmdet.evaluation.metrics import coco_metric

    names = vars(coco_metric)
    before = names["COCOeval"]
    names["COCOeval"] = _at_limit(before, limit, notify)
    try:
        yield
    finally:
        names["COCOeval"] = before
