"""A folder for other people: the weights with their record, the config and a model card."""

import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from huggingface_hub import ModelCardData

from ..backbones.family import describe
from ..checkpoint.fetch import WEIGHTS_FILE
from ..checkpoint.header import to_header
from ..checkpoint.read import META_KEY
from ..checkpoint.write import with_record
from ..config.follow import config_for
from ..config.loading import add_custom_import, task_name
from ..config.plan import record_of
from ..files import read_json
from ..messages import say
from ..output import METRICS, Output
from ..saved.config_text import TextConfig
from ..saved.model import RECIPE, SCORING, TRAINING, SavedModel
from ..saved.publish import public_meta, public_record
from ..saved.record import IMAGE_TASKS, Record
from ..tasks import get_task
from ..tree import Settings
from .tasks import deployed

_CARD, _CONFIG = "README.md", "config.py"
SHARED_FILES = (WEIGHTS_FILE, _CARD, _CONFIG)
# What the Hugging Face hub calls each task.
_HUB_TAGS = dict(
    detection="object-detection", classification="image-classification", graph="graph-ml"
)
_LISTED_CLASSES = 100
_USAGE = {
    "images": """acshift-mm infer MODEL photos/
acshift-mm test MODEL --data-root DATA
acshift-mm export MODEL --whole-model --out model.onnx""",
    "others": "acshift-mm test MODEL --data-root DATA",
    "distilled": "acshift-mm train CONFIG --backbone PRESET --backbone-weights MODEL",
}


def _scores(saved: SavedModel, task: str) -> Settings:
    """Return the main scores of the training run that ended in this very checkpoint."""
    run = read_json(saved.checkpoint.path.with_name(METRICS))
    if not (task and isinstance(run, dict) and "train_seconds" in run):
        return {}
    if Path(run.get("checkpoint") or "").name != saved.checkpoint.path.name:
        return {}
    data = "held-out data"
    if count := run.get("trained_on"):
        data = f"validation data, {count} images of which were also trained on"
    headings = get_task(task).HEADLINE.items()
    scores = {name: run["metrics"][key] for key, name in headings if key in run["metrics"]}
    return {f"{name}, on its run's {data}": round(score, 4) for name, score in scores.items()}


def _card(record: Record, scores: Settings) -> str:
    task, classes = record.task, record.classes
    facts = {
        "Task": task or "starting weights for a backbone",
        "Backbone": describe(record.backbone),
        "Started from": record.starting_weights or record.distillation.get("teacher"),
        "Number of classes": len(classes),
        "Classes": classes if task != "reid" and len(classes) <= _LISTED_CLASSES else None,
        "Input": record.preprocessing,
        **scores,
    }
    # As JSON in a code block, where a user's names stay text.
    lines = (f"    {k}: {json.dumps(v, ensure_ascii=False)}" for k, v in facts.items() if v)
    listed = "\n".join(lines)
    tag = _HUB_TAGS.get(task, "image-feature-extraction")
    usage = _USAGE["images" if task in IMAGE_TASKS else "others" if task else "distilled"]
    return f"""---
{ModelCardData(library_name="acshift-mm", pipeline_tag=tag).to_yaml()}
---

# A model for acshift-mm

{listed}

MODEL is this folder, or `hf://OWNER/REPO` for its copy on the Hugging Face hub.

```sh
{usage}
```

No licence is stated. The terms of the training data and of the starting weights may apply.
"""


def _record_to_share(saved: SavedModel, named: str | None) -> Record:
    """Return the record to share. A stored config is vetted whole, as its readers will run it."""
    if saved.record.distillation and not named:
        return replace(saved.record, backbone=saved.backbone())
    cfg, classes = config_for(saved, named, *SCORING, *TRAINING, *RECIPE), saved.classes
    if named and task_name(cfg) in IMAGE_TASKS:  # This proves that the weights fit.
        thresholds = deepcopy(cfg.model.get("test_cfg"))
        classes = deployed(cfg).predictor(cfg, saved, "cpu", None).classes or classes
        cfg.model.update(dict(test_cfg=thresholds) if thresholds else {})
    add_custom_import(cfg)
    return record_of(cfg, classes)


def share(saved: SavedModel, named: str | None, output: Output) -> None:
    record = public_record(saved, _record_to_share(saved, named))
    texts = {_CARD: _card(record, _scores(saved, record.task))}
    if record.config:
        texts[_CONFIG] = TextConfig(record.config).pretty_text
    # The format has no layouts, and no two names for one tensor.
    state = saved.checkpoint.state_dict
    tensors = {k: v.clone(memory_format=torch.contiguous_format) for k, v in state.items()}
    header = {"format": "pt", META_KEY: to_header(with_record(public_meta(saved), record.stored()))}
    output.write_bytes(WEIGHTS_FILE, content := safetensors.torch.save(tensors, header))
    for name, text in texts.items():
        output.write_text(name, text)
    say(f"Wrote {WEIGHTS_FILE} ({len(content) / 1e6:.0f} MB), {', '.join(texts)} in {output.path}")
