"""One record per backbone family, and what follows from it for a backbone's settings.

"Settings" are a config's ``backbone`` dict: a ``type`` and its arguments.
"""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

from torch import nn

from ..tree import Settings
from .arguments import choice

# Where the libraries' own ResNets have other defaults than our classes.
LIBRARY_DEFAULTS: dict[str, Settings] = {
    "mmdet": dict(norm_eval=True),
    "mmpretrain": dict(out_indices=(-1,)),
    "mmpose": dict(out_indices=(-1,)),
}


@dataclass(frozen=True)
class Family:
    """All that the rest of the package knows about a kind of backbone.

    Args:
        network: The class. Its name is the ``type`` in configs.
        presets: For each name that ``--backbone`` takes, the arguments.
        arch_args: The arguments, beside ``depth``, that say which network it is. A swap replaces
            these and keeps the others.
        weight_args: Arguments that change what weights mean and not their shapes. A backbone
            keeps each as an attribute, and refuses weights that were trained with another value.
        block_kind: From the settings with their defaults: None where a ResNet's weights fit, or
            else a value that is equal for networks whose weights fit one another.
        default_depth: For a class whose signature does not give it.
        aliases: Other types that name these networks.
        wrapper: A factory that builds the family over a library's own ResNet or ResNeXt.
    """

    network: type[nn.Module]
    presets: Mapping[str, Settings]
    arch_args: tuple[str, ...] = ()
    weight_args: tuple[str, ...] = ()
    block_kind: Callable[[Settings], Hashable] = lambda settings: None
    default_depth: Callable[[Settings], int] | None = None
    aliases: tuple[str, ...] = ()
    wrapper: Callable[..., nn.Module] | None = None

    @property
    def name(self) -> str:
        return self.network.__name__

    @cached_property
    def defaults(self) -> Settings:
        """Return the default arguments in the signatures of the class and of its bases."""
        constructors = (vars(base).get("__init__") for base in reversed(self.network.__mro__))
        return {
            name: parameter.default
            for constructor in filter(inspect.isfunction, constructors)
            for name, parameter in inspect.signature(constructor).parameters.items()
            if parameter.default is not parameter.empty
        }

    def with_defaults(self, settings: Settings) -> Settings:
        full = self.defaults | dict(settings)
        if not full.get("depth") and self.default_depth:
            full["depth"] = self.default_depth(full)
        return full


FAMILIES: dict[str, Family] = {}
PRESETS: dict[str, Settings] = {}
_listeners: list[Callable[[Family], None]] = []


def register_family(family: Family) -> Family:
    FAMILIES[family.name] = family
    PRESETS.update({name: dict(type=family.name) | args for name, args in family.presets.items()})
    for listener in _listeners:
        listener(family)
    return family


def for_each_family(listener: Callable[[Family], None]) -> None:
    """Call ``listener`` with each family: those known now, and those registered later."""
    _listeners.append(listener)
    for family in list(FAMILIES.values()):
        listener(family)


def qualified_type(component: Settings) -> str:
    """Return a config's ``type`` as text, whether it is a string or a class."""
    kind = component.get("type", "")
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"


def type_name(component: Settings) -> str:
    """Return a config's ``type`` without scope or module."""
    return qualified_type(component).rpartition(".")[2]


def _types() -> dict[str, Family]:
    wrapped = {f.wrapper.__name__: f for f in FAMILIES.values() if f.wrapper}
    return wrapped | {name: f for f in FAMILIES.values() for name in (f.name, *f.aliases)}


def family_of(settings: Settings) -> Family | None:
    return _types().get(type_name(settings))


def family_of_module(backbone: nn.Module) -> Family | None:
    by_class: dict[type, Family] = {family.network: family for family in FAMILIES.values()}
    return next((by_class[base] for base in type(backbone).__mro__ if base in by_class), None)


def is_ours(settings: Settings) -> bool:
    """Tell whether ``type`` names a class of this package, and not a library's own ResNet."""
    family = family_of(settings)
    return family is not None and type_name(settings) not in family.aliases


def is_wrapper(settings: Settings) -> bool:
    return is_ours(settings) and type_name(settings) not in FAMILIES


def depth_of(settings: Settings) -> int:
    family = family_of(settings)
    return (family.with_defaults(settings) if family else settings).get("depth") or 50


def architecture(settings: Settings) -> Settings:
    """Return the type, depth and non-default choices, equal for all spellings of a network."""

    def comparable(value: object) -> object:
        if not isinstance(value, list | tuple):
            return value
        # Names are a set, such as ACNet's branches. Numbers have an order.
        return tuple(sorted(value) if all(isinstance(item, str) for item in value) else value)

    family = family_of(settings)
    if family is None or not is_ours(settings):
        return dict(type=type_name(settings), depth=depth_of(settings))
    given = {key: comparable(settings[key]) for key in family.arch_args if key in settings}
    chosen = {k: v for k, v in given.items() if v != comparable(family.defaults[k])}
    return dict(chosen, type=family.name, depth=depth_of(settings))


def describe(settings: Settings) -> str:
    family = family_of(settings)
    names = ("base", "depth", *(family.arch_args if family else ()))
    arguments = ", ".join(f"{name}={settings[name]!r}" for name in names if name in settings)
    return f"{type_name(settings)}({arguments})" if arguments else type_name(settings)


def block_kind(settings: Settings) -> Hashable:
    """Return a key that is equal for blocks with interchangeable weights, or None for ResNet's."""
    family = family_of(settings)
    kind = family and family.block_kind(family.with_defaults(settings))
    return (family.name, kind) if family and kind else None


def weights_fit(old: Settings, new: Settings) -> bool:
    return (depth_of(old), block_kind(old)) == (depth_of(new), block_kind(new))


def constructor_of(settings: Settings) -> Callable[..., nn.Module]:
    family = _types()[choice("model.backbone.type", type_name(settings), _types())]
    return family.wrapper if family.wrapper and is_wrapper(settings) else family.network
