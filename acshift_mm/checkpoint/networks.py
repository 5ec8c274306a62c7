"""Find the state dicts in a loaded file, under whatever keys its author chose."""

from collections.abc import Iterator

from torch import Tensor

# What DataParallel and torch.compile put into a network's keys.
WRAPPERS = ("module", "_orig_mod")
_USUAL_KEYS = ("state_dict", "model", "model_state_dict")
# A pickled dict can hold itself.
_DEPTH = 4


def without_wrappers(key: object) -> str:
    """Strip leading ``module`` and ``_orig_mod`` from a key. Further in, they are plain names."""
    parts = str(key).split(".")
    while parts and parts[0] in WRAPPERS:
        del parts[0]
    return ".".join(parts)


def state_dicts(node: object, depth: int = _DEPTH) -> Iterator[tuple[str, dict]]:
    """Yield the dotted prefix and each dict of tensors at or below ``node``, but no optimiser's."""
    if isinstance(node, list | tuple):
        node = {index: item for index, item in enumerate(node) if isinstance(item, dict)}
    if not isinstance(node, dict) or "param_groups" in node or depth < 0:
        return
    if any(isinstance(value, Tensor) for value in node.values()):
        yield "", node
    for key, child in node.items():
        name = without_wrappers(key)
        for prefix, found in state_dicts(child, depth - 1):
            yield f"{name}.{prefix}" if name else prefix, found


def tensors_in(node: object) -> dict[str, Tensor]:
    """Flatten the tensors below ``node`` into one state dict, keyed by their dotted paths."""
    return {
        prefix + without_wrappers(key): value
        for prefix, found in state_dicts(node)
        for key, value in found.items()
        if isinstance(value, Tensor)
    }


def main_key(loaded: dict) -> str | None:
    """Return the key of the file's network: a usual one, the only one with weights, or None."""
    if usual := next((key for key in _USUAL_KEYS if tensors_in(loaded.get(key))), None):
        return usual
    if any(isinstance(value, Tensor) and "." in str(key) for key, value in loaded.items()):
        return None
    holders = [key for key, value in loaded.items() if any("." in k for k in tensors_in(value))]
    return holders[0] if len(holders) == 1 and isinstance(holders[0], str) else None
