"""Choose the settings that a config leaves as ``"auto"``. docs/finetuning.md gives the rules."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import get_world_size

from ...compat import mmcv_ops
from ...compat.cpu_training import cpu_has_bfloat16
from ...config.auto import given, given_size, open_slots, slots_in
from ...messages import say
from .survey import Survey

# In pixels after the resize: the smallest class's median object, and the smallest tenth of all.
_SMALLEST_CLASS, _SMALLEST_TENTH = 28, 20
# A class with fewer objects says too little about their size.
_ENOUGH_OBJECTS = 10
_SMALLEST_SIZE, _USUAL_SIZE, _LARGEST_SIZE, _SMALLEST_CROP = 224, 416, 2048, 320
_FINEST_STRIDE, _COARSEST_STRIDE = 4, 32
_PASSES, _FEWEST_IMAGES_SEEN = 6, 1200
# The batch grows while the run keeps this many steps, and a rank's batch this few pixels.
_STEPS_KEPT, _LARGEST_BATCH, _BATCH_PIXELS = 2000, 16, 2**22
_BASE_RATE, _BASE_BATCH = 1e-3, 2
_STEPS_BETWEEN_CHECKPOINTS = 200


class Choice(NamedTuple):
    value: object
    why: str


def _rounded_up(value: float, step: int) -> int:
    return step * math.ceil(round(value / step, 6))


def _within(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)


class Choices:
    """A method for each of ``auto.RULES``. Each builds on the values that the config gives."""

    def __init__(self, cfg: Config, survey: Survey) -> None:
        self.cfg, self.original = cfg, survey

    def _numbers(self, rule: str) -> list[float]:
        return given(self.cfg, rule) or np.ravel(getattr(self, rule)().value).tolist()

    def _number(self, rule: str) -> int:
        return int(self._numbers(rule)[0])

    @cached_property
    def resized(self) -> Survey:
        return self.original.resized(self._numbers("size")[-2:])

    @cached_property
    def cropped(self) -> np.ndarray:
        """The longer and the shorter side of what training sees of each image."""
        crops = any(slot.rule == "crop" and slot.is_used for slot in slots_in(self.cfg))
        side = self._number("crop") if crops else 0
        return self.resized.sides.clip(max=side if side > 1 else math.inf)  # Or it is a fraction.

    @property
    def cheapness(self) -> float:
        """How many times fewer pixels a crop has than one of 320 px, within 1 to 2."""
        return _within(_SMALLEST_CROP**2 / self.cropped.max() ** 2, 1, 2)

    @property
    def epoch_steps(self) -> int:
        return math.ceil(len(self.original.sides) / self._number("batch_size") / get_world_size())

    def size(self) -> Choice:
        if scale := given_size(self.cfg):
            return Choice(scale, "as given for another pipeline")
        unit = self.original.resized((1, 1))
        sizes, native = np.sqrt(unit.boxes.prod(1)), np.median(self.original.sides[:, 0])
        names, counts = np.unique(unit.classes, return_counts=True)
        common = names[counts >= min(_ENOUGH_OBJECTS, counts.max())]
        median, name = min((np.median(sizes[unit.classes == name]), str(name)) for name in common)
        wanted = max(_SMALLEST_CLASS / median, _SMALLEST_TENTH / np.quantile(sizes, 0.1))
        side = _within(wanted, min(native, _USUAL_SIZE), 2 * native)
        side = _rounded_up(_within(side, _SMALLEST_SIZE, _LARGEST_SIZE), _COARSEST_STRIDE)
        return Choice(
            (side, side),
            f"images have a longer side of about {native:.0f} px, and the smallest class, "
            f"{name!r}, gets objects of about {median * side:.0f} px",
        )

    def crop(self) -> Choice:
        side, longest = self.resized.sides.max(), np.quantile(self.resized.boxes.max(1), 0.95)
        crop = min(max(_SMALLEST_CROP, 1.25 * longest), side)
        crop = _rounded_up(crop, _COARSEST_STRIDE)
        return Choice((crop, crop), f"95% of the objects are at most {longest:.0f} px long")

    def vertical_flips(self) -> Choice:
        if self.cfg.get("upright", True):
            return Choice(
                0.0, "if your images have no top and bottom, add --cfg-options upright=False"
            )
        return Choice(0.5, "upright is False")

    def anchor_scales(self) -> Choice:
        small = np.quantile(np.sqrt(self.resized.boxes.prod(1)), 0.05)
        scale = int(_within(small / _FINEST_STRIDE, 2, 8))
        return Choice([scale], f"5% of the objects are under {small:.0f} px")

    def anchor_ratios(self) -> Choice:
        widths, heights = self.original.boxes.T
        low, high = np.quantile(heights / widths, [0.05, 0.95]).clip(0.1, 10)
        why = f"90% of the objects are {low:.2g} to {high:.2g} times as high as wide"
        middle, spread = math.sqrt(low * high), max(math.sqrt(high / low), 1.5)
        count = int(_within(round(2 * math.log2(spread)) + 1, 3, 5))
        ratios = np.geomspace(middle / spread, middle * spread, count)
        return Choice(ratios.round(2).tolist(), why)

    def proposals(self) -> Choice:
        most = int(self.original.counts.max())
        count = _rounded_up(max(_within(8 * most, 300, 2000), 2 * most), 100)
        return Choice(count, f"an image has up to {most} objects")

    def detections(self) -> Choice:
        most = int(self.original.counts.max())
        return Choice(max(2 * most, 100), f"an image has up to {most} objects")

    def nms_threshold(self) -> Choice:
        overlap = float(np.quantile(self.original.overlaps, 0.99))
        threshold = round(20 * _within(overlap + 0.1, 0.4, 0.6)) / 20
        return Choice(threshold, f"1% of the objects overlap another by an IoU of {overlap:.2f}")

    def sampled_rois(self) -> Choice:
        seen = (self.original.counts * self.cropped.prod(1) / self.resized.sides.prod(1)).mean()
        count = _rounded_up(_within(16 * seen, 96, 512), 32)
        return Choice(count, f"a random crop has {seen:.1f} objects on average")

    def epochs(self) -> Choice:
        images = len(self.original.sides)
        share = np.median(self.cropped.prod(1) / self.resized.sides.prod(1))
        epochs = round(_PASSES * self.cheapness / math.sqrt(share))
        why = f"{images} labelled images, and a crop covers {share:.0%} of one"
        if self.cheapness > 1:
            why += f"; crops of {self.cropped.max():.0f} px leave time for more epochs"
        return Choice(max(epochs, math.ceil(_FEWEST_IMAGES_SEEN / images)), why)

    def batch_size(self) -> Choice:
        seen, ranks = self._number("epochs") * len(self.original.sides), get_world_size()
        pixels, least = self.cropped.max() ** 2, _BASE_BATCH * self.cheapness
        most = min(seen / _STEPS_KEPT, _LARGEST_BATCH, ranks * _BATCH_PIXELS / pixels)
        size = max(2 ** int(math.log2(max(least, most))) // ranks, 1)
        return Choice(size, f"about {math.ceil(seen / size / ranks)} steps in all")

    def learning_rate(self) -> Choice:
        total = self._number("batch_size") * get_world_size()
        rate = float(f"{_BASE_RATE * math.sqrt(total / _BASE_BATCH):.2g}")
        return Choice(rate, f"it grows with the square root of the whole batch, {total}")

    def validation_interval(self) -> Choice:
        return Choice(math.ceil(self._number("epochs") / 2), "halfway and at the end")

    def checkpoint_interval(self) -> Choice:
        epochs = math.ceil(_STEPS_BETWEEN_CHECKPOINTS / self.epoch_steps)
        return Choice(epochs, f"an epoch has {self.epoch_steps} steps")

    def precision(self) -> Choice:
        if get_device() == "cpu" and cpu_has_bfloat16() and mmcv_ops.in_use():
            return Choice("CpuAmpOptimWrapper", "this CPU has bfloat16 instructions")
        return Choice("OptimWrapper", "float32, unless you add --amp")


def fit_to_data(cfg: Config, survey: Survey) -> None:
    """Put plain values in the place of each ``"auto"``, and print them with their reasons."""
    slots, choices = open_slots(cfg), Choices(cfg, survey)
    chosen: dict[str, Choice] = {slot.rule: getattr(choices, slot.rule)() for slot in slots}
    for slot in slots:
        slot.holder[slot.key] = chosen[slot.rule].value
    used = dict.fromkeys(slot.rule for slot in slots if slot.is_used)
    lines = [f"  {r.replace('_', ' ')} = {chosen[r].value!r} ({chosen[r].why})" for r in used]
    if lines:
        say("\n".join(["Chosen for this data:", *lines]))
