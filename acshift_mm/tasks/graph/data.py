"""A folder of Planetoid files (Yang et al. 2016), or a drawn graph for ``--demo``."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.io import read_planetoid_data

from ...errors import InputError, format_list

_PICKLES = ("x", "tx", "allx", "y", "ty", "ally", "graph")
_ALLOWED = {
    "numpy": ("ndarray", "dtype", "_reconstruct"),
    "scipy": ("csr_matrix",),
    "collections": ("defaultdict",),
    "_codecs": ("encode",),
    **dict.fromkeys(("builtins", "__builtin__"), ("list", "object")),
    **dict.fromkeys(("copyreg", "copy_reg"), ("_reconstructor",)),
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module.partition(".")[0], ()):
            raise pickle.UnpicklingError(f"it holds {module}.{name}, which could run code")
        return super().find_class(module, name)


def read_planetoid(root: Path) -> Data:
    found = sorted(root.rglob("ind.*.graph"))
    if len(found) != 1:
        raise InputError(
            f"{root} should hold one set of Planetoid files, such as ind.cora.graph, and has "
            f"{format_list(found) or 'none'}. Name their folder with --data-root, or try --demo."
        )
    # PyG's reader unpickles anything, so each file first passes one that does not.
    for path in (found[0].with_suffix(f".{name}") for name in _PICKLES):
        try:
            with path.open("rb") as file:
                _ArraysOnly(file, encoding="latin1").load()
        except Exception as error:  # A damaged file can fail at any depth of the reader.
            raise InputError(f"{path} is not a whole Planetoid file: {error}") from error
    try:
        return read_planetoid_data(str(found[0].parent), found[0].name.split(".", 1)[1][:-6])
    except (IndexError, RuntimeError, ValueError) as error:
        raise InputError(f"The Planetoid files in {root} do not fit together: {error}") from error


def drawn_graph(nodes: int = 600, classes: int = 4, words: int = 80) -> Data:
    """Generate the demo's graph, in which each class favours some words and its own nodes."""
    random = torch.Generator().manual_seed(0)
    order = torch.arange(nodes)
    y = order % classes
    favoured = torch.arange(words) % classes == y[:, None]
    x = torch.rand(nodes, words, generator=random) < 0.05 + 0.07 * favoured
    chance = torch.where(y[:, None] == y, 12 / nodes, 1 / nodes)
    links = torch.rand(nodes, nodes, generator=random).triu(1) > 1 - chance
    train, test = order < nodes // 10, order >= nodes // 2
    masks = dict(train_mask=train, val_mask=~train & ~test, test_mask=test)
    return Data(x.float(), (links | links.T).nonzero().T, y=y, **masks)
