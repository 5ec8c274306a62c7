"""Put each family's classes into a ``MODELS`` registry."""

from mmengine.registry import Registry

from ..backbones.family import Family, for_each_family


def register_backbones(models: Registry) -> None:
    """Register the families, now and later, for which ``models`` has no class of its own."""

    def register(family: Family) -> None:
        for kind in (family.network, family.wrapper):
            if kind and kind.__name__ not in models.module_dict:
                models.register_module(module=kind)

    for_each_family(register)
