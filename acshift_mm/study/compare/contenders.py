"""What competes in a comparison: a backbone, with starting weights and options of its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mmengine.config import DictAction

from ...backbones.presets import choice_name
from ...config.job import Job
from ...errors import InputError
from ...tree import Settings

_EXAMPLE = "--contender distilled backbone=shift4c_r50 weights=backbone.pth"
# These are compare's to set, for each run.
_RESERVED = ("work_dir", "resume", "randomness.seed")


@dataclass(frozen=True)
class Contender:
    """One entry of a comparison. The config and the command's flags fill in what is unset."""

    name: str
    backbone: str | None = None
    weights: str | None = None
    options: Settings = field(default_factory=dict)

    def job(self, shared: Job) -> Job:
        return replace(
            shared,
            backbone=self.backbone,
            backbone_weights=self.weights or shared.backbone_weights,
            cfg_options=shared.cfg_options | self.options,
        )


def _parse(words: Sequence[str]) -> Contender:
    name, *pairs = words
    # It names a folder, beside the comparison's own files.
    if not re.fullmatch(r"[^\W_][\w-]{0,59}", name):
        raise InputError(
            f"--contender starts with a name of up to 60 letters, digits, - and _, and got "
            f"{name!r}. For example: {_EXAMPLE}"
        )
    given: dict[str, str] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        if not (key and value):
            raise InputError(f"After its name, --contender takes KEY=VALUE, and got {pair!r}.")
        key = key.lower() if key.lower() in ("backbone", "weights") else key
        if given.setdefault(key, value) != value:
            raise InputError(f"--contender {name} sets {key} twice.")
    backbone, weights = given.pop("backbone", None), given.pop("weights", None)
    options = {key: DictAction._parse_iterable(value) for key, value in given.items()}
    return Contender(name, backbone and choice_name(backbone), weights, options)


def contenders_from(
    backbones: Sequence[str], described: Sequence[Sequence[str]]
) -> list[Contender]:
    """List those of ``--backbones``, then of each ``--contender``. The first is the baseline."""
    found = [Contender(name, name) for name in dict.fromkeys(map(choice_name, backbones))]
    for contender in map(_parse, described):
        # Some file systems ignore letter case.
        if contender.name.lower() in (each.name.lower() for each in found):
            raise InputError(f"Two contenders are named {contender.name}. Rename one.")
        found.append(contender)
    if not found:
        raise InputError(f"Name what to compare, as in --backbones resnet50 acnet_r50 {_EXAMPLE}")
    return found


def check_options(contender: Contender, job: Job, sections: Sequence[str]) -> None:
    """Refuse reserved options, and mistyped ones, which would train the baseline again."""
    for key in contender.job(job).cfg_options:
        if key in _RESERVED:
            raise InputError(f"compare sets {key} for each run. Leave it out.")
    for key in contender.options:
        if key.partition(".")[0] not in (*sections, "load_from", "custom_hooks", "randomness"):
            raise InputError(
                f"--contender {contender.name}: the config has no {key.partition('.')[0]}. It "
                "takes backbone=PRESET, weights=PATH and settings as --cfg-options does."
            )
