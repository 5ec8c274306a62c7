"""The plan of a run: its config, flags, ``--cfg-options`` and checkpoint, resolved once.

Each of these wins over those before it:

1. The config file.
2. ``--demo`` and the data flags.
3. ``--backbone`` and ``--backbone-weights``.
4. A saved model of ours: all that its outputs depend on, or to fine-tune it, its network.
5. ``--epochs``, ``--size`` and ``--batch-size``.
6. ``--cfg-options``.
7. ``--seed``, ``--resume`` and the checkpoint that ``test`` is given.

Where 3 or 6 asks for another network than 4 needs, the run is refused.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from mmengine.config import Config
from mmengine.hooks import Hook

from ..backbones.adapt import AdaptiveCNN
from ..backbones.arguments import pretrained_entry
from ..backbones.family import architecture, block_kind, describe, family_of, weights_fit
from ..backbones.presets import random_start_note
from ..backbones.resnet import RESNET
from ..checkpoint.read import Checkpoint
from ..checkpoint.write import to_builtin_types
from ..data.split import Split, split_for, with_both_sides
from ..errors import InputError, format_list
from ..saved.differences import Difference, differences
from ..saved.model import SavedModel
from ..saved.record import TASK_LIBRARIES, Record
from ..tree import Settings
from . import batch, schedule, starting_weights
from .auto import open_slots
from .editor import ConfigEditor
from .follow import follow_network, follow_outputs
from .image_size import set_size
from .job import RECIPE_FLAGS, Job
from .loading import apply_options, backbone_owner, load_config, task_name
from .own_test import OwnTest
from .preprocessing import preprocessing_of
from .swap import replace_backbone, swap, target_of

# Options that say where a run happens. They are needed before the rest can be planned.
_PLACE_OPTIONS = ("work_dir", "env_cfg")
# Every training on mmengine's Runner has these among its default hooks.
OUR_HOOKS = dict(seed="StepSeedHook", health="HealthHook", progress="ProgressHook")
# The key under which a saved config keeps the record of its split.
SPLIT_KEY = "data_split"
# The key under which a config keeps --epochs, --size and --batch-size, for --resume.
_FLAGS = "recipe_flags"
# What may differ between the parts of one run without being worth a word.
_INCIDENTAL = (
    *(*_PLACE_OPTIONS, "load_from", "resume", "launcher", "starting_weights", "custom_imports"),
    *("randomness.seed", "test_dataloader", "test_evaluator", "test_cfg", batch.KEY, _FLAGS),
    *(schedule.WARM_UP_KEY, SPLIT_KEY),
    *(f"default_hooks.{name}" for name in OUR_HOOKS),
)
_DETAIL = re.compile(r"init_cfg|outfile_prefix|pin_memory|persistent_workers")


@dataclass
class Plan:
    """A run's resolved settings. A task fits ``cfg`` to its data, and then runs it."""

    task: str
    job: Job
    cfg: Config
    # The whole model to test, resume or fine-tune.
    saved: SavedModel | None
    resuming: bool
    # Without a whole model: reads the ResNet-shaped weights that start the backbone.
    backbone_weights: Callable[[], Checkpoint] | None
    # What planning changed in the config, for the user to read.
    changes: list[str]
    own_test: OwnTest
    # The settings that are "auto" until the task chooses them.
    left_open: list[str]
    # What the task finds in the data: its classes, a split if it has none, and the scored images
    # that were trained on.
    classes: list[str] = field(default_factory=list)
    split: Split | None = None
    trained_on: list[str] = field(default_factory=list)
    # The digests of the images of further roots that are trained on whole.
    unsplit: list[str] = field(default_factory=list)
    # For a caller who watches or extends a run on mmengine's Runner. The config does not save them.
    hooks: list[Hook] = field(default_factory=list)

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.saved.checkpoint if self.saved else None

    @property
    def backbone(self) -> Settings:
        return backbone_owner(self.cfg).backbone

    @property
    def weights_prefix(self) -> str | None:
        return (pretrained_entry(self.backbone.get("init_cfg")) or {}).get("prefix")

    @property
    def trained_classes(self) -> list[str]:
        return self.saved.classes if self.saved else []

    @property
    def trained_split(self) -> Settings:
        return self.saved.record.split if self.saved else {}

    def hold_out(self, paths: Collection[str], labelled: Collection[str]) -> Split | None:
        """Settle ``split`` for data that has none. It stays None where a test scores all of it."""
        if split := split_for(paths, self.job.split, self.trained_split, self.job.training):
            self.split = with_both_sides(split, labelled, self.job.training)
        return self.split

    def refuse_resuming_on(self, classes: list[str]) -> None:
        """Refuse to resume on data whose classes are not the checkpoint's."""
        if self.saved and self.resuming and (trained := self.trained_classes):
            raise InputError(
                f"{self.saved.source} was trained on {format_list(trained)}, and this data has "
                f"{format_list(classes)}. Resume with the same data, or start anew in another "
                "--work-dir."
            )

    def record(self) -> Record:
        # A saved config, and so `shrink`, reads the sides of an earlier run's split as they are.
        earlier = dict(self.cfg.get(SPLIT_KEY) or self.trained_split)
        split = self.split.recorded() if self.split else earlier
        unsplit = sorted({*self.unsplit, *(self.saved.record.unsplit if self.saved else ())})
        record = record_of(self.cfg, self.classes)
        return replace(record, trained_on=self.trained_on, split=split, unsplit=unsplit)

    def changed_settings(self, earlier: SavedModel) -> list[Difference]:
        """Return what differs between the run that saved ``earlier``, if it was ours, and this."""
        found = differences(earlier.record.config or self.cfg.to_dict(), self.cfg.to_dict())
        return [d for d in found if not (d.is_under(*_INCIDENTAL) or _DETAIL.search(d.key))]


def record_of(cfg: Config, classes: list[str]) -> Record:
    """Return all that is needed to use the config's weights without the files that made them."""
    backbone, config = to_builtin_types((backbone_owner(cfg).backbone, cfg.to_dict()))
    start = cfg.get("starting_weights") or ""
    return Record(task_name(cfg), backbone, list(classes), start, preprocessing_of(cfg), config)


def _is_place(key: str) -> bool:
    return key.partition(".")[0] in _PLACE_OPTIONS


def place_run(job: Job, cfg: Config | None = None) -> Config:
    """Return the job's config with ``work_dir`` set. By default, each kind of run has its own."""
    cfg = cfg or load_config(job.config)
    name = [Path(cfg.filename).stem, job.backbone, "demo" if job.demo else None]
    default = Path(cfg.get("work_dir") or Path("work_dirs", "_".join(filter(None, name))))
    cfg.work_dir = job.work_dir or (default if job.training else default / "test")
    apply_options(cfg, {k: v for k, v in job.cfg_options.items() if _is_place(k)})
    cfg.update(work_dir=str(cfg.work_dir), launcher=job.launcher)
    return cfg


def _choose_checkpoint(cfg: Config, job: Job, last: Path | None) -> tuple[str | None, bool]:
    """Return the checkpoint's source and whether to resume. Leave ``cfg`` fit for a new run."""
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
        starting_weights.set_weights(editor, job.backbone_weights)
    elif block_kind(editor.backbone) and not (
        starting_weights.weights_of(editor.backbone) or editor.cfg.model.get("init_cfg")
    ):
        editor.note(random_start_note(editor.backbone))


def _as_preset(backbone: Settings) -> Settings:
    """Return what ``--backbone`` says of a network. The position form's size follows weights."""
    return {key: value for key, value in architecture(backbone).items() if key != "image_size"}


def _follow(editor: ConfigEditor, job: Job, saved: SavedModel, resuming: bool) -> None:
    if job.backbone_weights and not resuming:
        raise InputError(
            f"--backbone-weights would be overwritten by {saved.source}. Leave one of them out."
        )
    if job.backbone:
        replace_backbone(editor, target_of(editor, job.backbone))
    asked, listed = _as_preset(editor.backbone), len(editor.changes)
    if job.training and not resuming:
        follow_network(editor, saved)
    else:
        follow_outputs(editor, saved, resuming)
    if job.backbone and asked != _as_preset(trained := editor.backbone):
        # Plain convolutions give the same outputs in adaptive layers.
        fits = family_of(trained) is RESNET and weights_fit(asked, trained)
        if resuming or not (fits or asked["type"] == AdaptiveCNN.__name__):
            raise InputError(
                f"{saved.source} needs {describe(trained)}, not {job.backbone}. Leave out "
                "--backbone."
            )
        replace_backbone(editor, target_of(editor, job.backbone))
        del editor.changes[listed:]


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


def _apply_recipe_flags(editor: ConfigEditor, job: Job, resumed: SavedModel | None) -> None:
    """Apply ``--epochs``, ``--size`` and ``--batch-size``, of which a resumed run keeps its own."""
    cfg, earlier = editor.cfg, resumed.record.config.get(_FLAGS) if resumed else None
    for name, value in earlier.items() if isinstance(earlier, dict) else ():
        if name in RECIPE_FLAGS and type(value) is int and not getattr(job, name):
            setattr(job, name, value)
    cfg.pop(_FLAGS, None)
    if flags := {name: value for name in RECIPE_FLAGS if (value := getattr(job, name))}:
        cfg[_FLAGS] = flags
    if not TASK_LIBRARIES[task := task_name(cfg)]:  # These have schedules of their own.
        return
    if job.size:
        set_size(editor, job.size, task == "detection")
    if job.epochs:
        schedule.set_epochs(editor, job.epochs)
    if job.batch_size and job.training:
        schedule.set_batch_size(editor, job.batch_size)
    elif job.batch_size and cfg.get("test_dataloader"):
        editor.set(cfg.test_dataloader, "batch_size", job.batch_size)


def make_plan(
    job: Job, cfg: Config, last_checkpoint: Path | None, tested: SavedModel | None
) -> Plan:
    """Resolve a run. ``cfg`` is from ``place_run``, and has been pointed at the data."""
    task, own_test = task_name(cfg), OwnTest.of(cfg, job)
    editor = ConfigEditor(cfg, {k: v for k, v in job.cfg_options.items() if not _is_place(k)})
    source, resuming = _choose_checkpoint(cfg, job, last_checkpoint)
    if saved := tested or (editor.read(source) if source else None):
        exactly = resuming or not job.training
        saved.refuse_other_task(task if exactly else None)
        flags = {"--amp": job.amp, "--compile": job.compile, "--launcher": job.launcher != "none"}
        saved.restrict(
            cfg, [*filter(flags.get, flags), *(k for k in job.cfg_options if k.startswith("model"))]
        )
        _follow(editor, job, saved, resuming)
        cfg.starting_weights = (saved.record.starting_weights or None) if exactly else source
    else:
        choose_backbone(editor, job)
        starting_weights.check_start(editor)
        cfg.starting_weights = starting_weights.weights_of(editor.backbone)
    resumed = saved.checkpoint if saved and resuming else None
    _choose_seed(cfg, job, resumed)
    _apply_recipe_flags(editor, job, saved if resuming else None)
    if job.training:
        batch.share_batch(editor, resumed)
    alone = not (saved or starting_weights.whole_model_weights(cfg))
    starts = alone and cfg.starting_weights and starting_weights.is_resnet(editor.backbone)
    # Read on demand, so that a mistake in the data is found before a download.
    read = starting_weights.read_weights
    weights = partial(read, editor, cfg.starting_weights) if starts else None
    left_open = [slot.path for slot in open_slots(cfg)]
    return Plan(task, job, cfg, saved, resuming, weights, editor.changes, own_test, left_open)
