"""What we tell the user about a run, outside the trainer's own log."""

import os
from collections.abc import Sequence


def rank() -> int:
    """Unlike mmengine's, this is also known before the process group exists."""
    names = ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


def is_first_rank() -> bool:
    return rank() == 0


def say(message: str) -> None:
    if is_first_rank():
        print(message, flush=True)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: names to the left, figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
