"""The batch-hard triplet loss (Hermans, Beyer, Leibe 2017), and the watch for its collapse."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .settings import Loss


def triplet_loss(features: Tensor, labels: Tensor, settings: Loss) -> tuple[Tensor, Tensor]:
    """Return the loss and the mean distance in the batch, both in full precision.

    ``mining="weighted"`` puts a softmax in place of the maximum (Ristani and Tomasi 2018).
    """
    features = features.to(torch.promote_types(features.dtype, torch.float32))
    with torch.autocast(features.device.type, enabled=False):
        # Differences, as the matrix product loses small distances between long vectors.
        distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
        same = labels[:, None] == labels
        itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)

        def hardest(values: Tensor, excluded: Tensor) -> Tensor:
            masked = values.masked_fill(excluded, -math.inf)
            if settings.mining == "hard":
                return masked.amax(1)
            return (masked.softmax(1) * values).sum(1)

        gaps = hardest(distances, ~same | itself) + hardest(-distances, same)
        margin = settings.margin
        losses = F.softplus(gaps) if isinstance(margin, str) else F.relu(gaps + margin)
        return losses.mean(), distances.detach()[~itself].mean()


class CollapseWatch:
    """A watch for embeddings at one point, where the loss lies flat at the margin or at ln 2.

    Healthy runs can pass through that state, so it has to last.
    """

    PATIENCE = 150

    def __init__(self, settings: Loss) -> None:
        self.floor = math.log(2) if isinstance(settings.margin, str) else settings.margin
        self.steps = 0

    def message(self, loss: float, distance: float) -> str | None:
        """Record one step. Return a message once per collapse, and otherwise None."""
        flat = distance < self.floor / 5 and loss > 0.97 * self.floor
        self.steps = self.steps + 1 if flat else 0
        if self.steps != self.PATIENCE:
            return None
        return (
            f"The embeddings have collapsed: for {self.PATIENCE} steps they lay at one point "
            f"({distance:.2g} apart), with the loss flat at {self.floor:.2f}. Try --cfg-options "
            "loss.mining=weighted or loss.cross_entropy=1, fewer data.identities per batch, a "
            "longer schedule.warm_up or a lower schedule.lr."
        )
