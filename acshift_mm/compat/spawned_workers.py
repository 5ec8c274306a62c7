"""A spawned data worker imports mmdet to unpickle its data set, and fails without the ops bridge.

Windows always spawns, and so do macOS and Python 3.14 unless a config asks for ``fork``. Delete
this together with the bridge.
"""

from multiprocessing import current_process


def install() -> None:
    """A child inherits ``_config``, and unpickles it before its arguments. A function of ours in
    there makes it import our package first.
    """
    vars(current_process())["_config"][__name__] = install
