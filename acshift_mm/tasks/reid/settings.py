"""The sections of a re-ID config. docs/reid.md says what each setting means."""

from dataclasses import dataclass

from ...backbones.arguments import choice
from ...errors import InputError


@dataclass
class Data:
    root: str = "data/cuhk03"
    variant: str = "detected"
    held_out: int = 0
    size: tuple[int, int] = (256, 128)
    identities: int = 18
    images: int = 4
    erasing: float = 0.5
    workers: int = 4
    cross_root: str | None = None
    more_roots: list[str] | None = None

    def __post_init__(self) -> None:
        choice("data.variant", self.variant, ("detected", "labeled"))
        if min(self.identities, self.images) < 2:
            raise InputError("A triplet needs data.identities and data.images of 2 or more.")
        if isinstance(self.more_roots, str):
            self.more_roots = [self.more_roots]
        self.size = (self.size[0], self.size[1])


@dataclass
class Loss:
    margin: float | str = "soft"
    mining: str = "hard"
    cross_entropy: float = 0.0
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        choice("loss.mining", self.mining, ("hard", "weighted"))
        if self.margin != "soft" and (isinstance(self.margin, str) or self.margin <= 0):
            raise InputError(f"loss.margin={self.margin!r} is not 'soft' or a positive number.")


@dataclass
class Schedule:
    steps: int = 25000
    lr: float = 3e-4
    norm_lr_factor: float = 1.0
    weight_decay: float = 0.0
    warm_up: int = 0
    decay_after: float = 0.6
    final_factor: float = 1e-3
    save_every: int = 1000
    decay: str = "exponential"
    muon_lr: float = 0.0
    muon_weight_decay: float = 0.0

    def __post_init__(self) -> None:
        choice("schedule.decay", self.decay, ("exponential", "linear"))
        if min(self.muon_lr, self.muon_weight_decay) < 0:
            raise InputError("schedule.muon_lr and muon_weight_decay must be 0 or more.")
        if min(self.steps, self.save_every) < 1 or not 0 <= self.decay_after < 1:
            raise InputError(
                "schedule.steps and save_every must be 1 or more, and 0 <= decay_after < 1."
            )

    def factor(self, step: int) -> float:
        """Return the rates' factor: a linear warm-up, then 1, then a decay to ``final_factor``."""
        done = max(step / self.steps - self.decay_after, 0) / (1 - self.decay_after)
        linear = 1 - done * (1 - self.final_factor)
        decayed = linear if self.decay == "linear" else self.final_factor**done
        return min((step + 1) / (self.warm_up + 1), 1) * decayed


@dataclass
class Evaluation:
    rerank: bool = False
    k1: int = 20
    k2: int = 6
    original_weight: float = 0.3
