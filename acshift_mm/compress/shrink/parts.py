"""The parts of a detector, and those that ``--keep`` names."""

from collections.abc import Iterator, Sequence

from torch import nn

from ...errors import InputError, format_list


def parts_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield the backbone, the neck, the RoI extractors and the heads, with their names."""
    for name, child in module.named_children():
        if name == "roi_head" or isinstance(child, nn.ModuleList):
            yield from parts_of(child, f"{prefix}{name}.")
        elif name.endswith(("backbone", "neck", "_head", "_extractor")) or name.isdecimal():
            yield prefix + name, child


def is_in(name: str, part: str) -> bool:
    return f".{part.lower().replace('-', '_')}." in f".{name.lower()}."


def kept_modules(detector: nn.Module, keep: Sequence[str]) -> list[str]:
    """Return the names of the modules within the parts ``keep``."""
    names = [name for name, _ in detector.named_modules()]
    weighted = [name.removeprefix("roi_head.") for name, _ in detector.named_parameters()]
    for part in keep:
        if not any(is_in(name, part) for name in names):
            parts = dict.fromkeys(name.partition(".")[0] for name in weighted)
            raise InputError(
                f"--keep {part}: the detector has no such part. It has {format_list(parts, 8)}."
            )
    return [name for name in names if any(is_in(name, part) for part in keep)]
