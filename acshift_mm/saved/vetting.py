"""Hold the settings in a record to the list of safe types and arguments."""

import re

from ..backbones.family import FAMILIES, family_of, type_name
from ..errors import InputError
from ..tree import NAME_KEYS, Settings, dicts_in
from .record import TASK_LIBRARIES
from .safe_list import DROPPED_ARGUMENTS, RULES, TYPE_ARGUMENTS, Rule

# The only weights that a record may name: those of the libraries' own model zoos.
_ZOO = re.compile(r"(torchvision|open-mmlab|mmcls)://[\w./-]+|hf://timm/[\w.-]+")
_REMOTE = re.compile(r".*://|[\\/]{2}", re.S)
_CLASS_PATH = re.compile(r"(mmdet|mmpretrain|mmcv|mmengine|torch|acshift_mm)\.(.*\.)?(\w+)")
_TORCH_NAMES = dict(BatchNorm2d="BN", SyncBatchNorm="SyncBN", GroupNorm="GN", LayerNorm="LN")


class UnlistedError(InputError):
    """A record holds a type or an argument that is not on the safe list."""


def _registry_name(path: str) -> str:
    """Return a registry's name for a class that a pure-Python config gave by its module.

    mmengine would import that module, whichever it is.
    """
    if not (match := _CLASS_PATH.fullmatch(path.replace("acshift_mm.integrations.", ""))):
        return path
    package, modules, name = match.groups()
    if package in ("mmdet", "mmpretrain", "acshift_mm"):
        return f"{package}.{name}"
    # The libraries have transforms of their own under mmcv's names.
    return f"mmengine.{name}" if "transforms" in (modules or "") else _TORCH_NAMES.get(name, name)


def _is_dropped(key: str, value: object, where: str) -> bool:
    if key == "init_cfg":
        named = (part["checkpoint"] for part in dicts_in(value) if "checkpoint" in part)
        return not all(_ZOO.fullmatch(str(source)) for source in named)
    # mmengine reads such text as the name of a file.
    names_file = isinstance(value, str) and (key == "classes" or where.endswith("metainfo"))
    return names_file or key in DROPPED_ARGUMENTS


class Vetting:
    """A copier of a record's settings that raises ``UnlistedError`` at the first unsafe one.

    Args:
        task: Whose list counts.
        source: The file, for the message.
        trusted: The user's own config. A type or an argument that stands there too is safe.
    """

    def __init__(self, task: str, source: str, trusted: Settings | None = None) -> None:
        self.rules, self.library, self.source = RULES[task], TASK_LIBRARIES[task], source
        self.trusted = list(dicts_in(trusted))

    def _unlisted(self, where: str, value: object) -> UnlistedError:
        return UnlistedError(
            f"{self.source} has {where[:100]}={value!r:.60}, which is not on the list of what is "
            "safe to build from a file. If you trust it, name its config with --config."
        )

    def _names(self, node: Settings) -> set[str]:
        kinds = (str(node[key]) for key in TYPE_ARGUMENTS if key in node)
        return {kind.removeprefix(f"{self.library}.") for kind in kinds}

    def _listed_type(self, kind: object, rule: Rule) -> str | None:
        name = _registry_name(kind) if isinstance(kind, str) else ""
        own = re.sub(rf"^({self.library or 'mmengine'}|mmengine|acshift_mm)\.", "", name)
        listed = {*rule.types.split(), *(FAMILIES if "ResNet" in rule.types else ())}
        return name if {name, own} & listed else None

    def part(self, node: Settings, where: str = "") -> Settings:
        rule = next((r for r in self.rules if re.fullmatch(r.where, where, re.S)), Rule("", ""))
        names, kept = self._names(node), {}
        twins = [n for n in self.trusted if self._names(n) & names or not (names or self._names(n))]
        types = {key: self._listed_type(node[key], rule) for key in TYPE_ARGUMENTS if key in node}
        takes_text = rule.text_arguments.split() if all(types.values()) else []
        if takes_text and (family := family_of(node)):
            takes_text += family.arch_args
        for key, value in node.items():
            place = f"{where}.{key}".removeprefix(".")
            if _is_dropped(key, value, where):
                continue
            if key in types:
                is_own = any(self._names({key: value}) <= self._names(n) for n in twins)
                if not (types[key] or is_own):
                    raise self._unlisted(place, value)
                kept[key] = types[key] or value
            elif key == "_scope_" and value == self.library:
                kept[key] = value
            elif not isinstance(key, str | int):
                raise self._unlisted(where, key)
            else:
                is_own = any(repr(each.get(key)) == repr(value) for each in twins)
                kept[key] = value if is_own else self._value(value, place, key in takes_text)
        if type_name(kept).startswith("CIFAR") and not twins:
            kept["download"] = False
        return kept

    def _value(self, value: object, where: str, takes_text: bool) -> object:
        if isinstance(value, dict):
            return self.part(value, where)
        if isinstance(value, list | tuple):
            items = (self._value(item, where, takes_text) for item in value)
            return list(items) if isinstance(value, list) else tuple(items)
        if isinstance(value, str):
            if takes_text and (where.endswith(NAME_KEYS) or not _REMOTE.match(value)):
                return value
            if where.endswith("init_cfg.checkpoint") and _ZOO.fullmatch(value):
                return value
        elif value is None or isinstance(value, int | float):
            return value
        raise self._unlisted(where, value)
