"""Which budgets to try, and which attempt to take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

FIRST_BUDGET, _MOST_ATTEMPTS = 0.3, 3
# Half the budget is tried only where this much AP is left to lose.
_ROOM = 0.02


@dataclass
class Tried:
    """A budget, and the most that a guarded score fell on the validation and the held-out images.

    ``is_narrowest`` says that the layers could not meet the budget.
    """

    budget: float
    loss: float
    held_out_loss: float | None
    is_narrowest: bool

    def passes(self, max_loss: float) -> bool:
        """Hold it to the validation data, and below the first budget to held-out images too."""
        held = self.held_out_loss if self.budget < FIRST_BUDGET else None
        return self.loss <= max_loss and (held is None or held <= max_loss)


Attempt = TypeVar("Attempt", bound=Tried)


def _next_budget(tried: Sequence[Tried], max_loss: float) -> float | None:
    last, passed = tried[-1], [each.passes(max_loss) for each in tried]
    if not any(passed):
        return min(2 * last.budget, 1.0) if last.budget < 1 else None
    has_room = last.held_out_loss is not None and last.held_out_loss <= max_loss - _ROOM
    return last.budget / 2 if all(passed) and has_room and not last.is_narrowest else None


def search(attempt: Callable[[float], Attempt], max_loss: float) -> list[Attempt]:
    """Halve the budget while there is room, or double it until an attempt keeps its AP."""
    tried = [attempt(FIRST_BUDGET)]
    while len(tried) < _MOST_ATTEMPTS and (budget := _next_budget(tried, max_loss)):
        tried.append(attempt(budget))
    return tried


def best_of(tried: Sequence[Attempt], max_loss: float) -> Attempt:
    """Return the smallest attempt that passes, or else the one that came closest."""
    passing = [each for each in tried if each.passes(max_loss)]
    return min(passing, key=lambda a: a.budget) if passing else min(tried, key=lambda a: a.loss)
