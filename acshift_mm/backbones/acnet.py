"""ACNet (Wang, Wang, Lin, CVPR 2019): a ResNet whose 3×3 convolutions are adaptively connected."""

from typing import Any

from .adapt import Connection
from .skeleton import ResNetSkeleton


class ACNetResNet(ResNetSkeleton):
    """ACNet. Any ResNet checkpoint of the same depth loads into it and gives the same maps.

    Args:
        depth: 50, 101 or 152.
        connection: ``"dataset"``, three learned importance degrees per layer.
        **resnet: The arguments of mmdet's and mmpretrain's ``ResNet``.
    """

    def __init__(self, depth: int = 50, connection: str = "dataset", **resnet: Any) -> None:
        form = Connection(connection)
        super().__init__(depth, **resnet)
        form.adapt_stages(self)
