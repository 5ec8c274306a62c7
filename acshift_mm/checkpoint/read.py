"""Read a checkpoint of any origin into one shape, without running code from it."""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
from torch import Tensor

from ..compat import safe_pickle
from ..errors import InputError, first_line
from ..tree import Settings
from .fetch import fetch
from .header import from_header
from .known_weights import BGR_SCALED
from .networks import main_key, state_dicts, tensors_in
from .tensorpack import is_tensorpack, read_tensorpack

FORMAT_VERSION = 1
# What we record in a checkpoint stands under checkpoint["meta"][META_KEY].
META_KEY = "acshift_mm"

State = dict[str, Tensor]
_WITHOUT_WEIGHTS = {
    ".onnx": "an ONNX file, which only `test`, `infer` and `load` take. Give the checkpoint that "
    "it was exported from.",
    ".py": "a config, where a checkpoint is expected.",
}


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
    # The file on this machine, which ``source`` may name by a folder or a URL.
    path: Path = Path()

    @property
    def record(self) -> Settings:
        """Return what acshift-mm recorded, unchecked. It is empty for other programs' files."""
        return self.meta.get(META_KEY, {})

    def free_tensors(self) -> None:
        """Drop the tensors once a model has them, so that a long run does not hold them twice."""
        self.state_dict, self.extras = {}, {}


def _load(path: Path) -> object:
    if is_tensorpack(path):
        state, backbone = read_tensorpack(path)
        record = dict(backbone=backbone, preprocessing=deepcopy(BGR_SCALED))
        return dict(state_dict=state, meta={META_KEY: record})
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if not is_safetensors:
        return safe_pickle.load_file(path)
    with safetensors.safe_open(path, "pt") as opened:
        header = (opened.metadata() or {}).get(META_KEY)
    tensors = safetensors.torch.load_file(path)
    return dict(state_dict=tensors, meta=from_header(header)) if header else tensors


def _backbone_in_metadata(tensors: object) -> Settings:
    """Return the settings that our backbones put in a state dict's metadata, if they all agree."""
    entries = [e for _, d in state_dicts(tensors) for e in getattr(d, "_metadata", {}).values()]
    found = [entry[META_KEY] for entry in entries if META_KEY in entry]
    return found[0] if found and all(each == found[0] for each in found) else {}


def check_version(checkpoint: Checkpoint) -> Checkpoint:
    record = checkpoint.record
    version = record.get("format_version", FORMAT_VERSION) if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{checkpoint.source} has a damaged record. Download or copy it again.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{checkpoint.source} has checkpoint format {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade acshift-mm."
        )
    return checkpoint


def read_checkpoint(source: str | Path) -> Checkpoint:
    if (path := fetch(source)).suffix.lower() in _WITHOUT_WEIGHTS:
        raise InputError(f"{source} is {_WITHOUT_WEIGHTS[path.suffix.lower()]}")
    try:
        loaded = _load(path)
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail at any depth of the reader.
        reason = first_line(error).partition(". ")[0] or "it ends early"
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
    checkpoint = check_version(Checkpoint(str(source), state, meta, extras, key=key, path=path))
    backbone = checkpoint.record.get("backbone") or _backbone_in_metadata(tensors)
    checkpoint.backbone = backbone if isinstance(backbone, dict) else {}
    return checkpoint
