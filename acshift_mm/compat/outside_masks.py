"""On a CPU, mmdet fails to paste the mask of a box that lies outside the image, in its padding.

Here that mask is empty, as on a GPU. Delete this when ``_do_paste_mask`` takes an empty window.
"""

from types import ModuleType
from typing import TYPE_CHECKING

from wrapt import register_post_import_hook

if TYPE_CHECKING:
    from torch import Tensor


def _patch(module: ModuleType) -> None:
    original = module._do_paste_mask

    def paste(
        masks: "Tensor", boxes: "Tensor", img_h: int, img_w: int, skip_empty: bool = True
    ) -> tuple["Tensor", tuple[slice, ...]]:
        if skip_empty:
            (left, top), end = boxes[:, :2].amin(0), boxes[:, 2:].amax(0)
            if left >= img_w or top >= img_h or end.min() <= 0:
                return masks.new_zeros(len(masks), 0, 0), (slice(0), slice(0))
        return original(masks, boxes, img_h, img_w, skip_empty)

    vars(module)["_do_paste_mask"] = paste


def install() -> None:
    register_post_import_hook(_patch, "mmdet.models.roi_heads.mask_heads.fcn_mask_head")
