"""pycocotools prints four lines for each file that it reads, and has no switch for that.

Delete this when it logs them instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pycocotools import coco


@contextmanager
def quiet_reading() -> Iterator[None]:
    """Unlike a redirection of the output, this leaves the user's own prints alone."""
    before = vars(coco).get("print", print)
    vars(coco)["print"] = lambda *_: None
    try:
        yield
    finally:
        vars(coco)["print"] = before
