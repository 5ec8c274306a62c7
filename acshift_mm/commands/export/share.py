"""A folder for other people: the weights with their record, the config and a model card."""

import json
from pathlib import Path

from huggingface_hub import ModelCardData

from ...backbones.family import describe
from ...checkpoint.fetch import WEIGHTS_FILE
from ...checkpoint.read import Settings
from ...checkpoint.write import write_safetensors
from ...config.loading import add_custom_import
from ...errors import InputError
from ...files import read_text, write_text
from ...messages import say
from ...tasks import IMAGE_TASKS
from .source import Source

_CARD, _CONFIG = "README.md", "config.py"
# Of a checkpoint's other entries. The rest serves resuming, or repeats the config.
_KEPT_META = ("dataset_meta", "epoch", "iter", "seed")
_LISTED_CLASSES = 100
_USAGE = {
    "images": f"""acshift-mm infer MODEL photos/
acshift-mm test {_CONFIG} MODEL --data-root DATA
acshift-mm export MODEL --whole-model --out model.onnx""",
    "others": f"acshift-mm test {_CONFIG} MODEL --data-root DATA",
    "distilled": "acshift-mm train CONFIG --backbone PRESET --backbone-weights MODEL",
}


def _scores(source: Source) -> Settings:
    """From the ``metrics.json`` of the training run that ended in this very checkpoint."""
    path = Path(source.checkpoint.source).expanduser()
    if source.config is None or not (listed := path.parent / "metrics.json").is_file():
        return {}
    try:
        run = json.loads(read_text(listed))
    except ValueError:
        return {}
    if "train_seconds" not in run or Path(run.get("checkpoint") or "").name != path.name:
        return {}
    scores, headings = run["metrics"], source.task.HEADLINE.items()
    return {
        f"{name}, on its run's held-out data": round(scores[k], 4)
        for k, name in headings
        if k in scores
    }


def _card(source: Source) -> str:
    record, classes = source.record, source.record.get("classes") or []
    task = record.get("task")
    facts = {
        "Task": task or "starting weights for a backbone",
        "Backbone": describe(record["backbone"]) if record.get("backbone") else None,
        "Started from": source.starting_weights,
        "Number of classes": len(classes),
        "Classes": classes if task != "reid" and len(classes) <= _LISTED_CLASSES else None,
        "Input": record.get("preprocessing"),
        **_scores(source),
    }
    # As JSON in a code block, where a user's names stay text.
    listed = "\n".join(
        f"    {k}: {json.dumps(v, ensure_ascii=False)}" for k, v in facts.items() if v
    )
    tag = source.task.HUB_TAG if task else "image-feature-extraction"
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


def share(source: Source, folder: Path) -> None:
    if taken := [name for name in (WEIGHTS_FILE, _CARD, _CONFIG) if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists. Remove it, or choose another --out.")
    checkpoint, record = source.checkpoint, source.record
    if source.named and record["task"] in IMAGE_TASKS:  # This proves that the weights fit.
        classes = source.task.predictor(source.cfg, checkpoint, "cpu", 0).classes
        record["classes"] = classes or record["classes"]
    texts = {_CARD: _card(source)}
    if source.config is not None:
        add_custom_import(cfg := source.cfg)
        cfg.update(load_from=None, resume=False)
        cfg.pop("work_dir", None)
        texts[_CONFIG] = cfg.pretty_text
    meta = {key: checkpoint.meta[key] for key in _KEPT_META if key in checkpoint.meta}
    write_safetensors(folder / WEIGHTS_FILE, checkpoint.state_dict, record, meta)
    for name, text in texts.items():
        write_text(folder / name, text)
    size = (folder / WEIGHTS_FILE).stat().st_size / 1e6
    say(
        f"Wrote {WEIGHTS_FILE} ({size:.0f} MB) and {' and '.join(texts)} in {folder}. The record "
        "and the config name your data's paths: read them before you publish."
    )
