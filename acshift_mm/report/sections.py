"""What a report is made of. All names and captions are text, which the page escapes."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

from PIL import Image

# More would not be looked at, and each takes about 40 kB.
SHOWN_IMAGES = 12


@dataclass(frozen=True)
class Table:
    """Rows with a name first. ``shades`` gives each figure -1 (wrong) to 1 (right)."""

    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    shades: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Chart:
    """A plot as a data URL, and the name and colour of each of its lines."""

    source: str
    legend: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Box:
    """A box as fractions of its picture's sides: x, y, width and height."""

    place: Sequence[float]
    text: str
    is_right: bool | None


@dataclass(frozen=True)
class Picture:
    """A JPEG as a data URL. It is shown once for each entry of ``boxes``, or else once, plain."""

    source: str
    size: tuple[int, int]
    caption: str
    boxes: dict[str, list[Box]] = field(default_factory=dict)
    is_right: bool | None = None


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    # Each is a row, which wraps.
    pictures: Sequence[Sequence[Picture]] = ()


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(
    image: Image.Image,
    side: int,
    caption: str,
    boxes: dict[str, list[Box]] | None = None,
    is_right: bool | None = None,
) -> Picture:
    """Return a picture that is shown with the longer side ``side``, without the file's metadata."""
    width, height = (max(round(each * side / max(image.size)), 1) for each in image.size)
    stored = image.resize((width, height)) if side < max(image.size) else image.copy()
    stored.info = {}
    stored.save(content := io.BytesIO(), "jpeg", quality=80)
    source = data_url(content.getvalue(), "jpeg")
    return Picture(source, (width, height), caption, boxes or {}, is_right)
