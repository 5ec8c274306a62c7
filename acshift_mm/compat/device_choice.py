"""mmengine picks a device as it is imported, MPS on any Apple silicon, and has no setting for it.

It also resets the GPU's peak of memory at each log line. Delete each function with its fault.
"""

from collections.abc import Callable

from mmengine.device import utils
from mmengine.runner import LogProcessor, Runner

FOUND: str = utils.DEVICE


def set_device(kind: str) -> None:
    """Set what ``mmengine.device.get_device`` returns from now on."""
    utils.DEVICE = kind


def before_peak_is_reset(processor: LogProcessor, call: Callable[[], object]) -> None:
    read = processor._get_max_memory

    def read_and_reset(runner: Runner) -> int:
        call()
        return read(runner)

    processor._get_max_memory = read_and_reset
