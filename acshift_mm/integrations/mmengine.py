"""Our backbones in mmengine's root registry, where any OpenMMLab library finds them."""

from mmengine.registry import MODELS

from .registries import register_backbones

register_backbones(MODELS, __name__)
