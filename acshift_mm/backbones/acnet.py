"""ACNet (Wang, Wang, Lin, CVPR 2019): a ResNet whose 3×3 convolutions are adaptively connected."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import nn

from ..errors import InputError
from ..layers.adaptive import Spatial, convolution_of
from ..layers.branches import BRANCHES
from ..layers.same_padding import SameConv2d, SameMaxPool2d
from ..tree import Settings
from .adapt import FORM_ARGS, AdaptiveBackbone, Form
from .family import Family, register_family
from .skeleton import ResNetSkeleton


class ACNetResNet(ResNetSkeleton):
    """ACNet. A ResNet checkpoint of the same depth gives the same feature maps, if it has 3×3s.

    Args:
        depth: 18, 34, 50, 60, 101 or 152, or 32 and 44 for CIFAR's three stages.
        connection: What the importance degrees depend on. ``"dataset"``: nothing. ``"position"``:
            the place in the map. ``"pixel"``: the features there. ``"generalized"``: the same,
            with 1×1 weights only.
        branches: Of ``"self"``, ``"local"`` and ``"global"``, those that exist.
        fixed_degrees: Every degree is 1.
        position_encoding: For ``"generalized"``. ``False`` makes its sums averages.
        image_size: For ``"position"``, the size of the training images.
        same_padding: For ``"position"`` and ``"pixel"``: pad as TensorFlow does, which the
            authors' weights need.
        **resnet: The arguments of mmdet's and mmpretrain's ``ResNet``, and ``cifar_stem``.

    Example:
        >>> backbone = ACNetResNet(depth=18, out_indices=(2, 3))
        >>> [tuple(maps.shape) for maps in backbone(torch.randn(2, 3, 64, 64))]
        [(2, 256, 4, 4), (2, 512, 2, 2)]
    """

    def __init__(
        self,
        depth: int = 50,
        connection: str = "dataset",
        *,
        branches: Sequence[str] = BRANCHES,
        fixed_degrees: bool = False,
        position_encoding: bool = True,
        image_size: int | Sequence[int] = 224,
        same_padding: bool = False,
        **resnet: Any,
    ) -> None:
        form = Form(connection, branches, fixed_degrees, position_encoding, image_size)
        super().__init__(depth, **resnet)
        form.adapt_stages(self)
        self.same_padding = same_padding
        if same_padding and connection not in ("position", "pixel"):
            raise InputError(f"connection={connection!r} cannot apply same_padding=True.")
        if same_padding:
            self._pad_as_tensorflow()

    def _pad_as_tensorflow(self) -> None:
        for conv in (convolution_of(each) for each in self.modules() if isinstance(each, Spatial)):
            if type(conv) is nn.Conv2d and conv.stride[0] > 1 and conv.kernel_size[0] > 1:
                conv.__class__ = SameConv2d
        if "maxpool" in self.stem_layers:
            self.maxpool = SameMaxPool2d()


def _block_kind(settings: Settings) -> Hashable:
    connection, branches = settings["connection"], sorted(settings["branches"])
    has_3x3 = connection != "generalized" and "local" in branches
    return None if has_3x3 else (connection, *branches)


_ABLATIONS: dict[str, Settings] = {
    "no_global": dict(connection="dataset", branches=("self", "local")),
    "no_local": dict(connection="dataset", branches=("self", "global")),
    "fixed": dict(connection="dataset", fixed_degrees=True),
    "no_encoding": dict(connection="generalized", position_encoding=False),
}

register_family(
    Family(
        ACNetResNet,
        presets={
            **{f"acnet_r{n}": dict(depth=n, connection="dataset") for n in (18, 34, 50, 101)},
            **{
                f"acnet_{connection}_r{depth}": dict(depth=depth, connection=connection)
                for connection in ("position", "pixel", "generalized")
                for depth in (50, 101)
            },
            **{f"acnet_{name}_r50": dict(depth=50, **args) for name, args in _ABLATIONS.items()},
        },
        arch_args=FORM_ARGS,
        weight_args=("same_padding",),
        block_kind=_block_kind,
        wrapper=AdaptiveBackbone,
    )
)
