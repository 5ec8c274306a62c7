"""ACNet (Wang, Wang, Lin, CVPR 2019): a ResNet whose 3×3 convolutions are adaptively connected."""

from typing import Any

from torch import Tensor, nn

from ..layers.adaptive import AdaptiveConv2d
from .arguments import choice
from .block import BlockSpec, Bottleneck
from .skeleton import ResNetSkeleton


class AdaptiveBottleneck(Bottleneck):
    conv2: AdaptiveConv2d

    def _spatial(self, width: int, stride: int, dilation: int) -> nn.Module:
        return AdaptiveConv2d(width, width, stride, dilation)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """A plain ResNet block's weights restart the new branches, whichever loader brings them."""
        kernel = state.get(f"{prefix}conv2.weight")
        plain = f"{prefix}conv2.logits" not in state
        if kernel is not None and plain and kernel.shape == self.conv2.weight.shape:
            # The norm before the layer sets the size of its input.
            affine = [state.get(f"{prefix}{self.norm_names[0]}.{p}") for p in ("weight", "bias")]
            power = sum(float(p.float().square().mean()) for p in affine if p is not None)
            self.conv2.restart(kernel, power**0.5 or 1.0)
        super()._load_from_state_dict(state, prefix, *rest)


class ACNetResNet(ResNetSkeleton):
    """ACNet. Any ResNet checkpoint of the same depth loads into it and gives the same maps.

    Args:
        depth: 50, 101 or 152.
        connection: ``"dataset"``, three learned importance degrees per layer.
        **resnet: The arguments of mmdet's and mmpretrain's ``ResNet``.
    """

    def __init__(self, depth: int = 50, connection: str = "dataset", **resnet: Any) -> None:
        self.connection = choice("connection", connection, ("dataset",))
        super().__init__(depth, **resnet)

    def _block(self, spec: BlockSpec) -> Bottleneck:
        return AdaptiveBottleneck(spec)
