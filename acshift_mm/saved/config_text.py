"""Write a config as Python in which keys and values stay data, whatever text they hold."""

import math
from keyword import iskeyword

from mmengine.config import Config

from ..checkpoint.write import to_builtin_types

_WIDTH = 60


def _is_name(key: object) -> bool:
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not iskeyword(key)


def literal(value: object, indent: str = "") -> str:
    """Return Python source for a value of builtin types."""
    inner = f"{indent}    "
    if isinstance(value, dict) and all(map(_is_name, value)):
        ends, items = ("dict(", ")"), [f"{k}={literal(v, inner)}" for k, v in value.items()]
    elif isinstance(value, dict):
        ends, items = ("{", "}"), [f"{literal(k)}: {literal(v, inner)}" for k, v in value.items()]
    elif isinstance(value, list | tuple):
        ends = ("[", "]") if isinstance(value, list) else ("(", ")")
        items = [literal(item, inner) for item in value]
    elif isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    else:  # Before it runs a config, mmengine replaces {{...}} in its text, also within quotes.
        return repr(value).replace("{{", r"{\x7b")
    if len(line := ", ".join(items)) > _WIDTH or "\n" in line:
        line = "".join(f"\n{inner}{item}," for item in items) + f"\n{indent}"
    elif isinstance(value, tuple) and len(items) == 1:
        line += ","
    return line.join(ends)


class TextConfig(Config):
    """A ``Config`` that is safe to write: mmengine's own text leaves keys unescaped."""

    @property
    def pretty_text(self) -> str:
        entries = sorted(to_builtin_types(self.to_dict()).items(), key=lambda item: str(item[0]))
        return "".join(f"{key} = {literal(value)}\n" for key, value in entries if _is_name(key))
