"""The baseline that the other families are compared with."""

from .family import Family, register_family
from .skeleton import ResNetSkeleton


class PlainResNet(ResNetSkeleton):
    """ResNet, also at the depths that the libraries lack: 60, and CIFAR's 32 and 44.

    Args:
        depth: 18, 32, 34, 44, 50, 60, 101 or 152.
        **resnet: The arguments of mmdet's and mmpretrain's ``ResNet``, and ``cifar_stem``.

    Example:
        >>> backbone = PlainResNet(32, base_channels=16, cifar_stem=True)
        >>> backbone(torch.randn(2, 3, 32, 32))[-1].shape
        torch.Size([2, 64, 8, 8])
    """


RESNET = register_family(
    Family(
        PlainResNet,
        presets={
            # In mmdet and mmpretrain, the baseline is the library's own class.
            **{f"resnet{depth}": dict(type="ResNet", depth=depth) for depth in (18, 34, 50, 101)},
            "resnet60": dict(depth=60),
        },
        aliases=("ResNet",),
    )
)
