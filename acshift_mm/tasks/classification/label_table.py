"""Find the images' names and their labels in a list or a spreadsheet's export.

The file names anchor the table: the separator is the one that sets a file name apart, the table
starts at the first one, and what stands above it is a title or a header.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, format_list
from ...files import read_text

_SEPARATORS = "\t,;| "
_SEARCHED_ROWS = 100
_PATH_NAMES = {"id", "image", "imageid", "imagename", "img", "file", "filename", "path"}
_LABEL_NAME = re.compile(r"(gt)?(label|class|category|target)s?(id|idx|index|name)?|y")
_SPLIT_NAMES = {"split", "set", "subset"}
_COMMENT = re.compile(r"^(# |```).*", re.MULTILINE)
_PLAIN_LINE = re.compile(r"(.+?)[\s,;]+(\d+)[\s,;]*")


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def names(self) -> list[str]:
        """Return the cells as column names: in lower case, with letters and digits only."""
        return [re.sub(r"[\W_]", "", cell.casefold()) for cell in self.cells]


class Listed(NamedTuple):
    line: int
    image: str
    label: str


def _join_words(words: list[str], is_image: Callable[[str], bool]) -> list[str]:
    """Regroup a row's words into a path and a label, either of which may hold unquoted spaces."""
    words = " ".join(words).strip().split(" ") if not (words[0] and words[-1]) else words
    end = next((n for n in range(1, len(words) + 1) if is_image(" ".join(words[:n]))), 0)
    if not end or len(words) == 1:
        return list(filter(None, words))
    end = 1 if end == len(words) else end  # The label comes first.
    return [" ".join(words[:end]), " ".join(words[end:]).strip(" ,;")]


def _rows(text: str, separator: str, is_image: Callable[[str], bool]) -> Iterator[_Row]:
    by_spaces = separator == " "
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator in ",;|")
    for cells in reader:
        if "".join(cells).strip(" \t,;"):
            cells = _join_words(cells, is_image) if by_spaces else cells
            yield _Row(reader.line_num, [cell.strip() for cell in cells])


def _is_header(row: _Row) -> bool:
    return len(row.cells) > 1 and any(map(_LABEL_NAME.fullmatch, row.names))


def _layout(text: str, is_image: Callable[[str], bool]) -> tuple[str, int, int] | None:
    """Return the separator, the table's first row and its column of images, or None."""
    tops = {s: list(islice(_rows(text, s, is_image), _SEARCHED_ROWS)) for s in _SEPARATORS}
    found = []
    for separator, rows in tops.items():
        named = [(n, c) for n, r in enumerate(rows) for c, x in enumerate(r.cells) if is_image(x)]
        labelled = sum(sum(map(bool, rows[n].cells)) > 1 for n in {n for n, _ in named})
        found += [(labelled, separator, *named[0])] if labelled else []
    if found:
        return max(found, key=lambda each: each[0])[1:]
    for separator, rows in tops.items():  # Names without a suffix, which only a header reveals.
        for number, row in enumerate(rows):
            columns = [column for column, name in enumerate(row.names) if name in _PATH_NAMES]
            if columns and len(row.cells) > 1 and (len(row.cells) == 2 or _is_header(row)):
                return separator, number + 1, columns[-1]
    return None


def _label_column(path: Path, header: _Row | None, rows: list[_Row], images: int) -> int:
    width = max(len(row.cells) for row in rows)
    columns = {c: [row.cell(c) for row in rows] for c in range(width) if c != images}
    columns = {column: values for column, values in columns.items() if any(values)}
    names = dict(enumerate(header.names if header else ()))
    for column, values in list(columns.items()):
        if names.get(column) in _SPLIT_NAMES and len(set(values)) > 1:
            splits = format_list(dict.fromkeys(values))
            raise InputError(f"{path} mixes the splits {splits}. Give each its own file.")
        if header and column >= len(names):
            line = next(row.line for row in rows if row.cell(column))
            raise InputError(
                f"{path}, line {line}: more cells than the header has. Put a name that holds the "
                "separator in quotes."
            )
        counting = ([str(n + start) for n in range(len(rows))] for start in (0, 1))
        if column == 0 and len(columns) > 1 and not header and values in counting:
            del columns[column]
    fitting = [c for c in columns if not header or _LABEL_NAME.fullmatch(names[c])]
    if not fitting:
        raise InputError(f"{path}, line {rows[0].line}: {rows[0].cell(images)} has no label.")
    pairs = set(zip(*(columns[column] for column in fitting), strict=True))
    # A column of names and one of their indices say the same.
    if len(fitting) == 1 or (header and all(len(set(columns[c])) == len(pairs) for c in fitting)):
        return min(fitting, key=lambda column: columns[column][0].isdecimal())
    raise InputError(
        f"{path} has {len(fitting)} columns that could hold the label, as in line {rows[0].line}: "
        f"{format_list(rows[0].cell(column) for column in fitting)}. An image has one class: keep "
        'one column, or call one "label" in a header row.'
    )


def _table(path: Path, text: str, is_image: Callable[[str], bool]) -> list[Listed]:
    if not (layout := _layout(text, is_image)):
        raise InputError(f"{path} has no line with an image and its label, such as: cat/1.jpg,0")
    separator, start, images = layout
    rows, lines = list(_rows(text, separator, is_image)), text.split("\n")
    for number, row in enumerate(rows):
        if number >= start and is_image(row.cell(images)):
            continue
        plain = _PLAIN_LINE.fullmatch(line := lines[row.line - 1].strip())
        if images == 0 and plain and is_image(plain[1].strip('"')):  # With another separator.
            row.cells[:], start = (plain[1].strip('"'), plain[2]), min(start, number)
        elif number < start and any(map(is_image, re.split(f'[{_SEPARATORS}"]', line))):
            raise InputError(f"{path}, line {row.line}: an image, but not in the table's columns.")
    above, rows = rows[:start], rows[start:]
    header = next(filter(_is_header, reversed(above)), None)
    repeated = [row.cells for row in above]
    rows = [row for row in rows if row.cells not in repeated]
    for row in rows:
        if separator == " " and header and len(header.cells) > 2:
            row.cells[1:] = row.cell(1).split()
        elif separator == " " and re.match(r"[\d.]+\s", row.cell(1 - min(images, 1))):
            raise InputError(f"{path}, line {row.line}: {row.cell(1)[:60]!r} is not one label.")
    if not rows:
        raise InputError(f"{path} lists no images.")
    labels = _label_column(path, header, rows, images)
    return [Listed(row.line, row.cell(images), row.cell(labels).rstrip(" ,;")) for row in rows]


def read_table(path: Path, is_image: Callable[[str], bool]) -> list[Listed]:
    try:
        return _table(path, _COMMENT.sub("", read_text(path)), is_image)
    except csv.Error as error:
        raise InputError(f"{path} is no table: {error}. Is a quote left open?") from error
