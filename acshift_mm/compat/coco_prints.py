"""pycocotools prints four lines for each file that it reads, and has no switch for that.

Delete this when it logs them instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pycocotools import coco


@contextmanager
def quiet_reading() -> Iterator[None]:
    """Silence pycocotools' prints. Unlike a redirection, this leaves the user's own alone."""
    before = vars(coco).get("print", print)
    vars(coco)["print"] = lambda *_: None
    try:
        yield
    finally:
        vars(coco)["print"] = before
