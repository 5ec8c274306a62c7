"""From ``split_thr`` candidates on, 10,000 by default, mmcv's NMS ignores ``class_agnostic``.

Delete this when ``batched_nms`` splits by class only where classes count.
"""

from collections.abc import Iterable


def keep_agnostic(parts: Iterable[dict[str, object]]) -> None:
    """Raise the limit in each ``nms`` among the parts of a detector's ``test_cfg``."""
    for part in parts:
        if isinstance(nms := part.get("nms"), dict) and nms.get("class_agnostic"):
            nms["split_thr"] = 2**31 - 1
