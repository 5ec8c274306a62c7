"""An ONNX file of ``export``, read as a checkpoint that can be run but holds no state dict."""

import json
from pathlib import Path

from ..errors import InputError
from .fetch import fetch
from .header import from_header
from .read import META_KEY, Checkpoint, Settings, check_version, is_onnx, read_checkpoint

# The first output tells the task, also of a file that has no record.
_TASKS = {"boxes": "detection", "logits": "classification", "embeddings": "reid"}


def _record_from(notes: Settings) -> Settings:
    """The first release wrote these entries alone."""
    wanted = {key: notes[key] for key in ("mean", "std") if key in notes}
    order = dict(bgr_to_rgb=notes["channel_order"] == "RGB") if "channel_order" in notes else {}
    return dict(classes=notes.get("classes"), preprocessing=wanted | order)


def _read_onnx(source: str | Path) -> Checkpoint:
    import onnx

    path = fetch(source)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        first = model.graph.output[0].name
    except Exception as error:  # A damaged file can fail at any depth of the reader.
        raise InputError(f"{source} is not a whole ONNX file. Export or copy it again.") from error
    if first.startswith("stage"):
        raise InputError(
            f"{source} holds a backbone alone, which predicts nothing. Export it with "
            "--whole-model."
        )
    if first not in _TASKS or not (texts := {e.key: e.value for e in model.metadata_props}):
        raise InputError(f"{source} was not written by `acshift-mm export`, so it cannot be run.")
    try:
        meta = from_header(texts[META_KEY]) if META_KEY in texts else {}
        if not meta:
            meta[META_KEY] = _record_from({key: json.loads(text) for key, text in texts.items()})
    except ValueError as error:
        raise InputError(f"{source} has other metadata than `acshift-mm export` writes.") from error
    meta[META_KEY]["task"] = _TASKS[first]
    return check_version(Checkpoint(str(source), {}, meta, onnx=path))


def read_runnable(source: str | Path) -> Checkpoint:
    """For what only runs a model, and so takes an ONNX file too."""
    return _read_onnx(source) if is_onnx(source) else read_checkpoint(source)
