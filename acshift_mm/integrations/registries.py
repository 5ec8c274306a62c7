"""Put each family's classes into a ``MODELS`` registry."""

import sys
from functools import partialmethod

from mmengine.registry import Registry

from ..backbones.family import LIBRARY_DEFAULTS, Family, for_each_family


def _with_defaults(network: type, library: str, module: str) -> type:
    """A subclass of the same name, put into ``module`` so that it can be imported and pickled."""
    defaults = LIBRARY_DEFAULTS[library]
    members = dict(
        __init__=partialmethod(network.__init__, **defaults),  # type: ignore[misc]
        __doc__=f"With {library}'s defaults, {defaults}.\n\n{network.__doc__}",
        __module__=module,
    )
    subclass = type(network.__name__, (network,), members)
    setattr(sys.modules[module], network.__name__, subclass)
    return subclass


def register_backbones(models: Registry, module: str) -> None:
    def register(family: Family) -> None:
        network: type = family.network
        if models.scope in LIBRARY_DEFAULTS:
            network = _with_defaults(network, models.scope, module)
        for kind in filter(None, (network, family.wrapper)):
            models.register_module(module=kind)

    for_each_family(register)
