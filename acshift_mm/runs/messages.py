"""What we tell the user about a run, outside the trainer's own log."""

import os
from collections.abc import Sequence


def is_first_rank() -> bool:
    """Unlike mmengine's test, this also holds before the process group exists."""
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def say(message: str) -> None:
    if is_first_rank():
        print(message, flush=True)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: names to the left, figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
