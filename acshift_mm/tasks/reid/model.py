"""A backbone with a re-ID head, by torchreid's conventions for a model."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.config import Config
from torch import Tensor, nn

from ...backbones.arguments import choice, pretrained_entry
from ...backbones.presets import build_backbone
from ...backbones.weights import load_backbone
from ...checkpoint.known_weights import RGB, Preprocessing
from ...checkpoint.read import Checkpoint
from ...checkpoint.rescale import to_unit_scale
from ...errors import InputError
from ...saved.model import SavedModel
from ...tree import Settings


def _head(kind: str, channels: int) -> tuple[nn.Module, int]:
    if kind == "trinet":
        hidden = (nn.Linear(channels, 1024, bias=False), nn.BatchNorm1d(1024), nn.ReLU())
        return nn.Sequential(*hidden, nn.Linear(1024, 128)), 128
    if kind == "norm":
        norm = nn.BatchNorm1d(channels)
        norm.bias.requires_grad_(False)
        return norm, channels
    return nn.Identity(), channels


class ReidModel(nn.Module):
    """Takes RGB images with ImageNet's normalisation, and gives embeddings in evaluation.

    In training it gives class scores for ``loss="softmax"``, and those (None without classes) and
    the features to mine for ``"triplet"``.

    Args:
        head: ``"trinet"`` (Hermans et al. 2017); ``"norm"``, the norm neck of Luo et al. 2019,
            mined before the norm and compared by angle after it; or ``"none"``.
        data_preprocessor: The input that the backbone's weights want, where it is another.
        pooling: ``"average"`` or ``"max"``.
        stripes: Beside the whole map, pool this many horizontal stripes. Each of these parts has
            its own share of the embedding, and its own class scores, in a list.
        flip: In evaluation, pool the features of the image and of its mirror image.
    """

    def __init__(
        self,
        backbone: Settings,
        head: str = "trinet",
        num_classes: int = 0,
        loss: str = "triplet",
        data_preprocessor: Preprocessing = RGB,
        pooling: str = "average",
        stripes: int = 0,
        flip: bool = False,
    ) -> None:
        super().__init__()
        self.backbone = build_backbone(backbone)
        self.loss = choice("loss", loss, ("softmax", "triplet"))
        self.head_kind = choice("model.head", head, ("trinet", "norm", "none"))
        self.pooling, self.stripes = choice("model.pooling", pooling, ("average", "max")), stripes
        if type(stripes) is not int or stripes < 0 or (stripes and head != "norm"):
            raise InputError(f"model.stripes={stripes!r} must be 0, or a count with head='norm'.")
        self.head, self.feature_dim = _head(head, self.backbone.feat_dim * (stripes + 1))
        self.classifier = None
        if num_classes:
            self.classifier = nn.Linear(self.feature_dim, num_classes, bias=head != "norm")
            nn.init.normal_(self.classifier.weight, std=0.01)
        self.wanted_input, self.flip = data_preprocessor.copy(), flip

    def init_weights(self) -> None:
        self.backbone.init_weights()
        if pretrained_entry(self.backbone.init_cfg):
            to_unit_scale(self.backbone)

    def start_from(self, weights: Checkpoint, prefix: str | None) -> None:
        """Initialise as ``init_weights`` does, from backbone weights that are already read."""
        load_backbone(self.backbone, weights, prefix)
        to_unit_scale(self.backbone)

    def backbone_input(self, x: Tensor) -> Tensor:
        if self.wanted_input == RGB:
            return x

        def column(values: Sequence[float]) -> Tensor:
            return torch.tensor(values, device=x.device)[:, None, None]

        wanted, pixels = self.wanted_input, x * column(RGB["std"]) + column(RGB["mean"])
        pixels = pixels if wanted["bgr_to_rgb"] else pixels.flip(1)
        return (pixels - column(wanted["mean"])) / column(wanted["std"])

    def featuremaps(self, x: Tensor) -> Tensor:
        """Return the last stage's maps, as torchreid's models do."""
        return self.backbone(self.backbone_input(x))[-1]

    def _pooled(self, x: Tensor) -> Tensor:
        maps = self.featuremaps(x)
        # The rows of adaptive pooling, which ONNX lacks for maps of any height.
        rows, count = maps.shape[2], self.stripes
        edges = [(rows * n // count, (rows * (n + 1) + count - 1) // count) for n in range(count)]
        parts = [*(maps[:, :, top:bottom] for top, bottom in edges), maps]
        if self.pooling == "max":
            return torch.cat([part.amax((2, 3)).float() for part in parts], 1)
        return torch.cat([part.mean((2, 3), dtype=torch.float32) for part in parts], 1)

    def _class_scores(self, embedding: Tensor) -> Tensor | list[Tensor] | None:
        if not (self.classifier and self.stripes):
            return self.classifier(embedding) if self.classifier else None
        parts = (each.chunk(self.stripes + 1, 1) for each in (embedding, self.classifier.weight))
        return list(map(F.linear, *parts))

    def forward(self, x: Tensor) -> Any:
        pooled = self._pooled(x)
        if self.flip and not self.training:
            pooled = (pooled + self._pooled(x.flip(3))) / 2
        # Distances between embeddings are too fine for half precision.
        with torch.autocast(x.device.type, enabled=False):
            embedding = self.head(pooled)
            if not self.training:
                return F.normalize(embedding) if self.head_kind == "norm" else embedding
            scores = self._class_scores(embedding)
        if self.loss == "softmax":
            return scores
        return scores, pooled if self.head_kind == "norm" else embedding


def trained_model(cfg: Config, saved: SavedModel, device: str) -> nn.Module:
    """Return the model of ``cfg`` with every saved weight, those of its classifier included."""
    classes = len(saved.checkpoint.state_dict.get("classifier.weight", ()))
    return saved.network(lambda: ReidModel(**cfg.model, num_classes=classes), cfg, device)
