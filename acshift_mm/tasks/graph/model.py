"""The two-layer GCN (Kipf and Welling 2017), whose first layer may be ACNet's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GCNConv

from ...backbones.arguments import choice
from ...errors import InputError
from ...layers.graph import ACNetConv
from ...tree import Settings

_LAYERS = {"ACNetConv": ACNetConv, "GCNConv": GCNConv}


class NodeClassifier(nn.Module):
    """A two-layer GCN on sparse features, which make dropout and the first product cheap."""

    def __init__(
        self, features: int, classes: int, backbone: Settings, hidden: int, dropout: float
    ) -> None:
        super().__init__()
        layer = _LAYERS[choice("model.backbone.type", backbone["type"], _LAYERS)]
        arguments = {key: value for key, value in backbone.items() if key != "type"}
        try:
            self.backbone = layer(features, hidden, **arguments)
        except (TypeError, ValueError) as error:
            raise InputError(f"model.backbone does not fit {backbone['type']}: {error}") from error
        self.head, self.dropout = GCNConv(hidden, classes, cached=True), dropout

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        values = F.dropout(x.values(), self.dropout, self.training)
        kept = values != 0
        x = torch.sparse_coo_tensor(
            x.indices()[:, kept], values[kept], x.shape, is_coalesced=True, check_invariants=False
        )
        x = self.backbone(x, edge_index).relu()
        return self.head(F.dropout(x, self.dropout, self.training), edge_index)
