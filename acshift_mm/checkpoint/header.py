"""A checkpoint's ``meta`` as JSON, for the headers of safetensors and ONNX files.

JSON has no tuples and only text as keys. A config needs both: mmcv refuses a list as a scale.
"""

import json
from typing import Any

_TUPLE, _ITEMS = "__tuple__", "__items__"


def _tagged(value: object) -> object:
    if isinstance(value, list | tuple):
        items = list(map(_tagged, value))
        return items if isinstance(value, list) else {_TUPLE: items}
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) for key in value):
        return {key: _tagged(item) for key, item in value.items()}
    return {_ITEMS: _tagged(list(value.items()))}


def _untagged(node: dict[str, Any]) -> object:
    if _TUPLE in node:
        return tuple(node[_TUPLE])
    return dict(node[_ITEMS]) if _ITEMS in node else node


def to_header(meta: dict[str, Any]) -> str:
    return json.dumps(_tagged(meta))


def from_header(text: str) -> dict[str, Any]:
    return dict(json.loads(text, object_hook=_untagged))
