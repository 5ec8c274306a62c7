"""What a checkpoint, a shared folder or an ONNX file says about the model in it."""

from dataclasses import dataclass, field, fields

from ..checkpoint.known_weights import Preprocessing
from ..checkpoint.read import Checkpoint
from ..errors import InputError
from ..tree import Settings

# The library whose registries build a task's models. Re-ID and graphs build their own.
TASK_LIBRARIES = dict(detection="mmdet", classification="mmpretrain", reid=None, graph=None)
IMAGE_TASKS = ("detection", "classification", "reid")


@dataclass
class Record:
    """The entries of ``meta["acshift_mm"]``. All are empty for another program's file.

    ``backbone`` and ``config`` are as the file has them. Build only from what ``SavedModel`` gives.
    """

    task: str = ""
    backbone: Settings = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    starting_weights: str = ""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    config: Settings = field(default_factory=dict)
    # The digests of the validation images that were also trained on.
    trained_on: list[str] = field(default_factory=list)
    # For data without a split of its own: the held-out share, and marks by which to know the data.
    split: Settings = field(default_factory=dict)
    # The digests of the images of re-ID's further roots that had no split, and were all trained on.
    unsplit: list[str] = field(default_factory=list)
    # Re-ID: the distance below which a match gets a name, for galleries of 1, 2, 4, … photos.
    max_distances: list[float] = field(default_factory=list)
    # Starting weights from `distill` have this, and neither a task nor a config.
    distillation: Settings = field(default_factory=dict)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Record":
        record, stored = cls(), checkpoint.record
        for name in (each.name for each in fields(cls) if stored.get(each.name) is not None):
            if not isinstance(stored[name], type(getattr(record, name))):
                raise _damaged(checkpoint, name)
            setattr(record, name, stored[name])
        pixels = [record.preprocessing.get(key, []) for key in ("mean", "std")]
        sound = dict(
            task=record.task in TASK_LIBRARIES or not (record.task or record.config),
            config=not record.config or isinstance(record.config.get("model"), dict),
            classes=all(isinstance(name, str | int) for name in record.classes),
            trained_on=all(isinstance(digest, str) for digest in record.trained_on),
            unsplit=all(isinstance(digest, str) for digest in record.unsplit),
            max_distances=all(isinstance(each, float) for each in record.max_distances),
            split=not record.split or _is_split(record.split),
            preprocessing=all(map(_is_numbers, pixels)),
        )
        for name in (name for name, is_sound in sound.items() if not is_sound):
            raise _damaged(checkpoint, name)
        return record

    def stored(self) -> Settings:
        """Return the entries to write. The last five, and a model's own, only where they apply."""
        entries = vars(self) | dict(starting_weights=self.starting_weights or None)
        return {k: v for k, v in entries.items() if v or (self.task and k not in _OPTIONAL)}


_OPTIONAL = ("trained_on", "split", "unsplit", "max_distances", "distillation")


def _is_numbers(values: object) -> bool:
    listed = values if isinstance(values, list | tuple) else [values or 0]
    return all(isinstance(value, int | float) for value in listed)


def _is_split(split: Settings) -> bool:
    share, marks = split.get("share"), split.get("marks")
    return (
        isinstance(share, float) and 0 < share <= 1 and type(marks) is list and _is_numbers(marks)
    )


def _damaged(checkpoint: Checkpoint, name: str) -> InputError:
    return InputError(
        f"{checkpoint.source} has a damaged record: its {name} is not what acshift-mm writes. "
        "Download or copy it again."
    )
