"""A spawned data worker imports mmdet to unpickle its data set, and fails without the ops bridge.

Windows always spawns, and so do macOS and Python 3.14 unless a config asks for ``fork``. Delete
this together with the bridge.
"""

from multiprocessing import current_process


def install() -> None:
    """Make a child import us first: it unpickles the inherited ``_config`` before its arguments."""
    vars(current_process())["_config"][__name__] = install
