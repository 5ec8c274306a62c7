"""The plan of a run: its config, flags, ``--cfg-options`` and checkpoint, resolved once.

Each of these wins over those before it:

1. The config file.
2. ``--demo`` and the data flags.
3. ``--backbone`` and ``--backbone-weights``.
4. The backbone and the preprocessing that a loaded checkpoint of ours needs.
5. ``--cfg-options``.
6. ``--seed``, ``--resume`` and the checkpoint that ``test`` is given.

Where 3 or 5 asks for another network than 4 needs, the run is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mmengine.config import Config

from ..backbones.arguments import pretrained_entry
from ..backbones.family import architecture, block_kind, describe
from ..backbones.presets import random_start_note
from ..checkpoint.onnx_file import read_runnable
from ..checkpoint.read import Checkpoint, Settings
from ..errors import InputError, format_list
from . import batch
from .differences import Difference, differences
from .editor import ConfigEditor
from .job import Job
from .loading import apply_options, backbone_owner, load_config
from .starting_weights import check_start, is_resnet, set_weights, weights_of
from .stored import follow_checkpoint, record_of
from .swap import replace_backbone, swap, target_of

# Options that say where a run happens. They are needed before the rest can be planned.
_PLACE_OPTIONS = ("work_dir", "env_cfg")
# What may differ between the parts of one run without being worth a word.
_INCIDENTAL = (
    *(*_PLACE_OPTIONS, "load_from", "resume", "launcher", "starting_weights", "custom_imports"),
    *("randomness.seed", "test_dataloader", "test_evaluator", "test_cfg", batch.KEY),
)
_INCIDENTAL_ENDINGS = ("outfile_prefix", "pin_memory", "persistent_workers")


@dataclass
class Plan:
    """A task then fits ``cfg`` to its data, and runs it."""

    task: str
    job: Job
    cfg: Config
    # The whole model to test, resume or fine-tune.
    checkpoint: Checkpoint | None
    resuming: bool
    # Without a whole model: the ResNet-shaped weights that start the backbone.
    backbone_weights: Callable[[], Checkpoint] | None
    # What planning changed in the config, for the user to read.
    changes: list[str]
    # For `compare`, the outcome also has a jackknife of its scores, and a probe.
    compared: bool = False

    @property
    def backbone(self) -> Settings:
        return backbone_owner(self.cfg).backbone

    @property
    def onnx(self) -> Path | None:
        """The file that is tested in the place of the config's network."""
        return self.checkpoint.onnx if self.checkpoint else None

    @property
    def weights_prefix(self) -> str | None:
        return (pretrained_entry(self.backbone.get("init_cfg")) or {}).get("prefix")

    @property
    def trained_classes(self) -> list[str] | None:
        return self.checkpoint.classes if self.checkpoint else None

    def refuse_resuming_on(self, classes: list[str]) -> None:
        """For data whose classes are not the checkpoint's."""
        if self.checkpoint and self.resuming and (trained := self.trained_classes):
            raise InputError(
                f"{self.checkpoint.source} was trained on {format_list(trained)}, and this data "
                f"has {format_list(classes)}. Resume with the same data, or start anew in another "
                "--work-dir."
            )

    def record(self, classes: list[str]) -> Settings:
        return record_of(self.task, self.cfg, classes)

    def changed_settings(self, earlier: Checkpoint) -> list[Difference]:
        """Between the run that saved ``earlier``, if it was ours, and this one."""
        if "config" not in earlier.record:
            return []
        found = differences(earlier.record["config"], self.cfg.to_dict())
        return [
            d
            for d in found
            if not (d.is_under(*_INCIDENTAL) or d.key.endswith(_INCIDENTAL_ENDINGS))
        ]


def _is_place_option(key: str) -> bool:
    return key.partition(".")[0] in _PLACE_OPTIONS


def place_run(job: Job, cfg: Config | None = None) -> Config:
    """The job's config with its ``work_dir``. By default, each kind of run has its own."""
    cfg = cfg or load_config(job.config)
    name = [Path(cfg.filename).stem, job.backbone, "demo" if job.demo else None]
    default = Path(cfg.get("work_dir") or Path("work_dirs", "_".join(filter(None, name))))
    cfg.work_dir = job.work_dir or (default if job.training else default / "test")
    apply_options(cfg, {k: v for k, v in job.cfg_options.items() if _is_place_option(k)})
    cfg.update(work_dir=str(cfg.work_dir), launcher=job.launcher)
    return cfg


def _choose_checkpoint(cfg: Config, job: Job, last: Path | None) -> tuple[str | None, bool]:
    """Its source, and whether to resume. ``cfg`` is left as a new run of it would need it."""
    resume, cfg.resume = cfg.get("resume"), False
    if not job.training:
        cfg.load_from = job.checkpoint
    elif job.resume not in (None, "auto"):
        return job.resume, True
    elif resume and cfg.get("load_from") and not job.resume:
        return cfg.pop("load_from"), True
    elif last and (job.resume or resume):
        return str(last), True
    return cfg.get("load_from"), False


def choose_backbone(editor: ConfigEditor, job: Job) -> None:
    if job.backbone:
        swap(editor, job.backbone, job.backbone_weights)
    elif job.backbone_weights:
        set_weights(editor, job.backbone_weights)
    elif block_kind(editor.backbone) and not (
        weights_of(editor.backbone) or editor.cfg.model.get("init_cfg")
    ):
        editor.note(random_start_note(editor.backbone))


def _follow(editor: ConfigEditor, job: Job, checkpoint: Checkpoint, resuming: bool) -> None:
    checkpoint.refuse_starting_weights()
    if job.backbone_weights and not resuming:
        raise InputError(
            f"--backbone-weights would be overwritten by {checkpoint.source}. Leave one of them "
            "out."
        )
    if job.backbone:
        replace_backbone(editor, target_of(editor, job.backbone))
    asked = architecture(editor.backbone)
    follow_checkpoint(editor, checkpoint, exactly=resuming or not job.training, resuming=resuming)
    if job.backbone and asked != architecture(editor.backbone):
        raise InputError(
            f"{checkpoint.source} needs {describe(editor.backbone)}, not {job.backbone}. Leave out "
            "--backbone."
        )


def _follow_onnx(editor: ConfigEditor, task: str, job: Job, checkpoint: Checkpoint) -> None:
    source, record = checkpoint.source, checkpoint.record
    checkpoint.refuse_onnx_of_another_task(task)
    asked = {"--amp": job.amp, "--compile": job.compile, "--launcher": job.launcher != "none"}
    fixed = [flag for flag, given in asked.items() if given]
    if fixed := fixed + [key for key in job.cfg_options if key.partition(".")[0] == "model"]:
        raise InputError(f"{fixed[0]} does not apply to {source}: an ONNX file runs as it is.")
    if limits := record.get("config", {}).get("model", {}).get("test_cfg"):
        editor.cfg.model.test_cfg = limits


def _choose_seed(cfg: Config, job: Job, resumed: Checkpoint | None) -> None:
    seed = (cfg.get("randomness") or {}).get("seed") if job.seed is None else job.seed
    if resumed and (before := resumed.meta.get("seed")) is not None:
        if seed not in (None, before):
            raise InputError(
                f"{resumed.source} was trained with the seed {before}, and this run has {seed}. "
                f"Resume with --seed {before}, or start anew without --resume."
            )
        seed = before
    if seed is not None:
        apply_options(cfg, {"randomness.seed": seed})


def make_plan(task: str, job: Job, cfg: Config, last_checkpoint: Path | None) -> Plan:
    """``cfg`` is from ``place_run``, and has been pointed at the data."""
    editor = ConfigEditor(
        cfg, {k: v for k, v in job.cfg_options.items() if not _is_place_option(k)}
    )
    source, resuming = _choose_checkpoint(cfg, job, last_checkpoint)
    read = editor.read if job.training else read_runnable
    checkpoint = read(source) if source else None
    if checkpoint and checkpoint.onnx:
        _follow_onnx(editor, task, job, checkpoint)
    if checkpoint:
        _follow(editor, job, checkpoint, resuming)
    else:
        choose_backbone(editor, job)
        check_start(cfg)
    _choose_seed(cfg, job, checkpoint if resuming else None)
    if job.training:
        batch.share_batch(editor, checkpoint if resuming else None)
    weights = weights_of(editor.backbone)
    if checkpoint and (resuming or not job.training):
        cfg.starting_weights = checkpoint.record.get("starting_weights")
    else:
        cfg.starting_weights = source or weights
    # Read on demand, so that a mistake in the data is found before a download.
    starts = weights and not checkpoint and is_resnet(editor.backbone)
    backbone_weights = (lambda: editor.read(str(weights))) if starts else None
    return Plan(task, job, cfg, checkpoint, resuming, backbone_weights, editor.changes)
