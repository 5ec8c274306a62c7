"""ACNet (Wang, Wang, Lin, CVPR 2019): a ResNet whose 3×3 convolutions are adaptively connected."""

from typing import Any

from .adapt import Form
from .skeleton import ResNetSkeleton


class ACNetResNet(ResNetSkeleton):
    """ACNet. A ResNet checkpoint of the same depth gives the same maps in it, if it has 3×3s.

    Args:
        depth: 50, 60, 101 or 152, or 32 for CIFAR's three stages of basic blocks.
        connection: What the importance degrees depend on. ``"dataset"``: nothing. ``"position"``:
            the place in the map. ``"pixel"``: the features there. ``"generalized"``: the same,
            with 1×1 weights only.
        **arguments: Those of mmdet's and mmpretrain's ``ResNet``, and these:

            - ``branches``: of ``"self"``, ``"local"`` and ``"global"``, those that exist.
            - ``fixed_degrees``: every degree is 1.
            - ``position_encoding``: for ``"generalized"``; ``False`` makes its sums averages.
            - ``image_size``: for ``"position"``, the training size; 224 by default.
    """

    def __init__(self, depth: int = 50, connection: str = "dataset", **arguments: Any) -> None:
        form = Form.take(connection, arguments)
        super().__init__(depth, **arguments)
        form.adapt_stages(self)
