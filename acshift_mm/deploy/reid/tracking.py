"""A re-ID model of ours in mmdet's DeepSORT and StrongSORT."""

from types import SimpleNamespace

import numpy as np
import torch
from mmdet.models.mot import DeepSORT
from mmdet.models.trackers import StrongSORTTracker
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...compat import explained_imports, tracker_crops
from ...errors import InputError
from ...messages import say

# DeepSORT's `match_score_thr` in mmdet, which suits the distances of mmdet's own re-ID model.
_MMDET_THRESHOLD = 2.0


@MODELS.register_module()
class TrainedReID(nn.Module):
    """A tracker's ``reid``, with the network and the preprocessing that ``load`` gives.

    Args:
        checkpoint: A file, a shared folder, a URL, ``hf://OWNER/REPO`` or an ONNX file.

    Example:
        >>> model = dict(reid=dict(_delete_=True, type="TrainedReID", checkpoint="iter_750.pth"))
    """

    def __init__(self, checkpoint: str) -> None:
        from ..opening import open_reid  # Every user of mmdet imports this file.

        super().__init__()
        with explained_imports():
            self.embedder, self.max_distances = open_reid(checkpoint, "cpu")
        self.checkpoint, self.network = checkpoint, self.embedder.model
        # The trackers ask it for the size of a frame's embeddings where there are none.
        (embedding,) = self.embedder.predict([np.zeros((8, 8, 3), np.uint8)])
        self.head = SimpleNamespace(out_channels=len(embedding))

    def prepare(self, crops: list[Tensor]) -> Tensor:
        inputs = [self.embedder.network_input(crop.permute(1, 2, 0).numpy()) for crop in crops]
        return torch.cat(inputs) if inputs else torch.empty(0)

    def forward(self, inputs: Tensor, mode: str = "tensor") -> Tensor:
        return self.network(inputs).to(inputs.device)


def _join(model: DeepSORT) -> None:
    if not (isinstance(reid := getattr(model, "reid", None), TrainedReID) and model.tracker.reid):
        return
    tracker_crops.prepare_crops_with(model, reid.prepare)
    by_angle = isinstance(model.tracker, StrongSORTTracker)
    if by_angle or model.tracker.reid["match_score_thr"] != _MMDET_THRESHOLD:
        return
    if not reid.max_distances:
        raise InputError(
            f"{reid.checkpoint} holds no threshold, and mmdet's {_MMDET_THRESHOLD} is for another "
            "model. Set model.tracker.reid.match_score_thr, or add --resume to the command that "
            "trained it, which scores it and stores one."
        )
    model.tracker.reid["match_score_thr"] = threshold = reid.max_distances[0]
    say(f"model.tracker.reid.match_score_thr = {threshold:.3f}, as in {reid.checkpoint}")


tracker_crops.after_building(DeepSORT, _join)
