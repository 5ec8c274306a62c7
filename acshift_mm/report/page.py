"""Fill the page's template."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from .sections import Section


def render(title: str, warnings: Sequence[str], sections: Iterable[Section]) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).parent)
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("page.html").render(
        title=title, warnings=warnings, sections=sections
    )
    return page.encode(errors="backslashreplace").decode()  # A file's name need not be valid text.
