"""A trained model as it was saved, whatever the file's format."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from torch import nn

from ..backbones.family import type_name
from ..backbones.presets import build_backbone
from ..backbones.shrunk import change_backbone, changed_layers
from ..backbones.skeleton import ResNetSkeleton
from ..backbones.weights import load_backbone, load_model
from ..checkpoint.read import Checkpoint, read_checkpoint
from ..compat.mmcv_ops import MissingOpError
from ..errors import InputError, first_line
from ..tree import Settings
from .pipeline import pipeline_holders, pipeline_of, steps_of
from .record import TASK_LIBRARIES, Record
from .vetting import Vetting

# The sections of a config that scoring, and beside those training, build from.
SCORING = ("test_dataloader", "test_evaluator", "test_cfg", "data_root")
TRAINING = (
    *("train_dataloader", "train_cfg", "val_dataloader", "val_evaluator", "val_cfg"),
    *("find_unused_parameters", "loss", "schedule"),
)
RECIPE = (
    *("optim_wrapper", "param_scheduler", "auto_scale_lr", "recipe_batch", "randomness"),
    *("default_hooks", "custom_hooks", "env_cfg", "log_processor", "visualizer"),
)


def _classes_in(record: Record, meta: Settings) -> list[str]:
    described = meta.get("dataset_meta")
    of_dataset = described.get("classes") if isinstance(described, dict) else None
    classes = record.classes or meta.get("CLASSES") or of_dataset
    leaves = pipeline_holders(record.config.get("train_dataloader"))
    kinds = {type_name(leaf) for leaf in leaves}
    if record.task == "detection" and kinds - {"CocoDataset"}:
        classes = of_dataset or classes  # Older records hold those of the run's starting weights.
    names = list(map(str, [classes] if isinstance(classes, str) else classes or ()))
    # mmpretrain's CustomDataset numbers sorted folders. Older records hold the config's order.
    for leaf in leaves if kinds == {"CustomDataset"} and names != sorted(names) else ():
        prefix = leaf.get("data_prefix") or ""
        prefix = prefix.get("img_path", "") if isinstance(prefix, dict) else prefix
        folder = Path(leaf.get("data_root") or "", prefix).expanduser()
        spelt = {n: next((s for s in (n, n.lower()) if (folder / s).is_dir()), "") for n in names}
        if all(spelt.values()) and not leaf.get("ann_file"):
            return sorted(names, key=spelt.__getitem__)
    return names


class SavedModel:
    """Trained weights, with all that their outputs depend on.

    The file is data. Settings leave it only through ``vetted``, which holds them to the safe list.

    Example:
        >>> saved = SavedModel.read("detector.pth")
        >>> cfg = saved.config()
        >>> detector = saved.network(lambda: MODELS.build(cfg.model), cfg, "cpu")
    """

    # Where it runs unless the user chooses. None is a GPU if there is one.
    device: str | None = None

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.source = checkpoint, checkpoint.source
        self.record = Record.of(checkpoint)
        with self.building():
            self.classes = _classes_in(self.record, checkpoint.meta)

    @classmethod
    def read(cls, source: str | Path) -> "SavedModel":
        return cls(read_checkpoint(source))

    @contextmanager
    def building(self) -> Iterator[None]:
        """Turn whatever a library raises on this model's settings into a short error."""
        try:
            yield
        except (InputError, ImportError, OSError, MissingOpError):
            raise
        except Exception as error:
            raise InputError(
                f"The settings for {self.source} do not make a model: {type(error).__name__}: "
                f"{first_line(error)}. Name the config that it was trained with, with --config."
            ) from error

    def refuse_other_task(self, task: str | None = None) -> None:
        """Refuse starting weights, and with ``task`` a model of any other."""
        if self.record.distillation:
            raise InputError(
                f"{self.source} holds a backbone's starting weights, not a trained model. Train "
                "from them with --backbone-weights."
            )
        if task and self.record.task not in ("", task):
            raise InputError(f"{self.source} is for {self.record.task}, and this run for {task}.")

    def vetted(self, settings: Settings, trusted: Settings | None = None) -> Settings:
        """Return a safe copy of these sections of the record's config. See ``Vetting``."""
        with self.building():
            return Vetting(self.record.task or "reid", self.source, trusted).part(settings)

    def backbone(self) -> Settings:
        """Return the backbone's type and arguments, or nothing for another program's file."""
        return self.vetted(dict(model=dict(backbone=self.record.backbone)))["model"]["backbone"]

    def output_settings(self) -> Settings:
        """Return, not yet vetted, the sections of the config that the outputs depend on."""
        stored = self.record.config
        own = {key: stored[key] for key in ("model", "data_preprocessor") if stored.get(key)}
        with self.building():
            if self.record.task == "reid":
                return own | dict(data=dict(size=stored["data"]["size"]))
            if not steps_of(stored.get("test_dataloader") or stored.get("val_dataloader")):
                return own
            return own | dict(test_dataloader=dict(dataset=dict(pipeline=pipeline_of(stored))))

    def config(self, *sections: str) -> Config:
        """Return a config that runs the model on images, with these sections of the stored one."""
        self.refuse_other_task()
        task, stored = self.record.task, self.record.config
        if not stored:
            raise InputError(
                f"{self.source} does not say which model it is: another program or the first "
                "release saved it. Name its config with --config."
            )
        own = ("data", "evaluation") if task == "reid" else ()
        wanted = [key for key in (*own, *sections) if key != "data_root" or task == "graph"]
        chosen = {key: stored[key] for key in wanted if key in stored}
        settings = self.vetted(self.output_settings() | chosen)
        scope = TASK_LIBRARIES[task]
        settings |= dict(default_scope=scope) if scope else dict(task=task)
        return Config(settings, cfg_text="#", filename=f"{self.checkpoint.path.stem}.py")

    def restrict(self, cfg: Config, changes: Sequence[str]) -> None:
        """Refuse the flags and options in ``changes`` if the format cannot apply them."""

    def network(self, build: Callable[[], nn.Module], cfg: Config, device: str) -> nn.Module:
        """Return the trained model in evaluation mode. ``build`` makes that of ``cfg``."""
        with self.building():
            model = revert_sync_batchnorm(build())
            load_model(model, self.checkpoint, whole=True)
        return model.to(device).eval()

    def trained_backbone(self, settings: Settings) -> ResNetSkeleton:
        """Return the backbone alone, in evaluation mode. ``settings`` are vetted or the user's."""
        with self.building():
            backbone = build_backbone(dict(settings, init_cfg=None))
            change_backbone(backbone, self.changed_layers())
        load_backbone(backbone, self.checkpoint)
        backbone.eval()
        return backbone

    def changed_layers(self) -> Settings:
        """Return a shrunk detector's ``widths`` or ``layers`` under that key, or else {}."""
        with self.building():
            changed = changed_layers(self.record.config.get("model", {}))
        return self.vetted(dict(model=changed))["model"] if changed else {}
