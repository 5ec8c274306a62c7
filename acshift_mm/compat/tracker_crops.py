"""mmdet's DeepSORT and StrongSORT resize and normalise crops by their own settings.

A re-ID model cannot say what it was trained on, and is not told what it is given. Delete this
when the trackers leave that to the model.
"""

from collections.abc import Callable, Mapping
from functools import partial, wraps

import torch
from mmdet.models.mot import BaseMOTModel
from torch import Tensor

Prepare = Callable[[list[Tensor]], Tensor]


def after_building(tracker_type: type[BaseMOTModel], then: Callable[[BaseMOTModel], None]) -> None:
    construct = tracker_type.__init__

    @wraps(construct)
    def init(self: BaseMOTModel, *args: object, **kwargs: object) -> None:
        construct(self, *args, **kwargs)
        then(self)

    tracker_type.__init__ = init


def _crops(
    model: BaseMOTModel,
    prepare: Prepare,
    frame: Tensor,
    meta: Mapping[str, object],
    boxes: Tensor,
    rescale: bool = False,
) -> Tensor:
    normalising, tracker = model.data_preprocessor, model.tracker
    if normalising._enable_normalize:
        frame = frame * normalising.std + normalising.mean
    frame = frame.flip(1) if normalising._channel_conversion else frame
    frame = frame.round().clamp(0, 255).to("cpu", torch.uint8)
    cut = partial(type(tracker).crop_imgs, tracker, frame, meta, rescale=rescale)
    return prepare([cut(box[None].cpu())[0] for box in boxes]).to(boxes.device)


def prepare_crops_with(model: BaseMOTModel, prepare: Prepare) -> None:
    """Make the model's tracker call ``prepare`` on its crops: 3×H×W each, of uint8 in BGR."""
    model.tracker.reid = dict(model.tracker.reid, img_scale=None, img_norm_cfg=None)
    model.tracker.crop_imgs = partial(_crops, model, prepare)
