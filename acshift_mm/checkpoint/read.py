"""Read a checkpoint of any origin into one shape, without running code from it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import safetensors.torch
from torch import Tensor

from ..compat import safe_pickle
from ..errors import InputError
from .fetch import fetch
from .header import from_header
from .networks import main_key, state_dicts, tensors_in

FORMAT_VERSION = 1
# What we record in a checkpoint stands under checkpoint["meta"][META_KEY].
META_KEY = "acshift_mm"

State = dict[str, Tensor]
# A part of a config or of a checkpoint: its values are whatever the user's file holds.
Settings = dict[str, Any]


@dataclass
class Checkpoint:
    """A file that has been read. ``extras`` are its other entries, such as ``optimizer``."""

    source: str
    state_dict: State
    meta: Settings = field(default_factory=dict)
    extras: Settings = field(default_factory=dict)
    # The backbone's type and arguments, as far as the file states them.
    backbone: Settings = field(default_factory=dict)
    # The file's key for ``state_dict``, if it is under one.
    key: str | None = None
    # An ONNX file takes the place of ``state_dict``.
    onnx: Path | None = None

    @property
    def record(self) -> Settings:
        """What acshift-mm recorded. Empty for other programs' files."""
        return self.meta.get(META_KEY, {})

    @property
    def classes(self) -> list[str] | None:
        classes = self.record.get("classes") or self.meta.get("CLASSES")
        classes = classes or (self.meta.get("dataset_meta") or {}).get("classes")
        return [classes] if isinstance(classes, str) else list(classes) if classes else None

    def refuse_starting_weights(self) -> None:
        """For what needs a trained model, and is given what ``distill`` wrote."""
        if "distillation" in self.record:
            raise InputError(
                f"{self.source} holds a backbone's starting weights, not a trained model. Train "
                "from them with --backbone-weights."
            )

    def refuse_onnx_of_another_task(self, task: str) -> None:
        if self.onnx and (own := self.record["task"]) != task:
            raise InputError(f"{self.source} is for {own}, and the config for {task}.")

    def free_tensors(self) -> None:
        """Once a model has them, so that a long run does not hold them twice."""
        self.state_dict, self.extras = {}, {}


def _load(path: Path) -> object:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if not is_safetensors:
        return safe_pickle.load_file(path)
    with safetensors.safe_open(path, "pt") as opened:
        header = (opened.metadata() or {}).get(META_KEY)
    tensors = safetensors.torch.load_file(path)
    return dict(state_dict=tensors, meta=from_header(header)) if header else tensors


def _backbone_in_metadata(tensors: object) -> Settings:
    """Our backbones describe themselves in a state dict's metadata, whoever saves it."""
    entries = [e for _, d in state_dicts(tensors) for e in getattr(d, "_metadata", {}).values()]
    found = [entry[META_KEY] for entry in entries if META_KEY in entry]
    return found[0] if found and all(each == found[0] for each in found) else {}


def is_onnx(source: str | Path) -> bool:
    name = urlparse(str(source)).path if "://" in str(source) else str(source)
    return name.lower().endswith(".onnx")


def check_version(checkpoint: Checkpoint) -> Checkpoint:
    if (version := checkpoint.record.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise InputError(
            f"{checkpoint.source} has checkpoint format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade acshift-mm."
        )
    return checkpoint


def read_checkpoint(source: str | Path) -> Checkpoint:
    if is_onnx(source):
        raise InputError(
            f"{source} is an ONNX file, which only `test`, `infer` and `load` take. Give the "
            "checkpoint that it was exported from."
        )
    path = fetch(source)
    try:
        loaded = _load(path)
    except Exception as error:  # A damaged file can fail at any depth of the reader.
        reason = str(error).partition("\n")[0].partition(". ")[0][:160] or "it ends early"
        raise InputError(
            f"{path} is not a whole checkpoint of plain weights: {reason}. If it was cut short, "
            "delete it and download or copy it again."
        ) from error
    if isinstance(loaded, list | tuple):
        loaded = {str(index): part for index, part in enumerate(loaded)}
    if not isinstance(loaded, dict):
        raise InputError(f"{source} holds a {type(loaded).__name__}, not a state dict.")
    key = main_key(loaded)
    extras = dict(loaded) if key else {}
    tensors = extras.pop(key) if key else loaded
    if not (state := tensors_in(tensors)):
        raise InputError(f"{source} holds no weights.")
    meta = dict(extras.pop("meta")) if isinstance(extras.get("meta"), dict) else {}
    checkpoint = check_version(Checkpoint(str(source), state, meta, extras, key=key))
    checkpoint.backbone = checkpoint.record.get("backbone") or _backbone_in_metadata(tensors)
    return checkpoint
