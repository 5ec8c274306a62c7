"""mmengine scores in half precision either wholly or not at all.

In the heads it rounds boxes to whole pixels and ties scores, and mmcv's NMS does not take it.
Delete this when ``TestLoop`` can leave the heads in float32.
"""

from collections.abc import Callable
from functools import partial

from torch import nn


def around_feature_extraction(model: nn.Module, run: Callable[..., object]) -> None:
    """Replace each ``extract_feat(...)`` in ``model`` by ``run(extract_feat, ...)``."""
    for module in model.modules():
        if extract := getattr(module, "extract_feat", None):
            vars(module)["extract_feat"] = partial(run, extract)
