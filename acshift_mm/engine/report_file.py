"""Write a run's ``report.html``. It names no local folder, so that it can be passed on."""

from pathlib import Path

from ..backbones.family import describe
from ..config.plan import Plan
from ..errors import first_line
from ..files import write_text
from ..messages import say
from ..report.page import render
from ..report.sections import Section, Table
from .metrics import Outcome


def _scores(plan: Plan, outcome: Outcome, headline: dict[str, str]) -> Section:
    weights = Path(str(outcome.checkpoint or plan.job.checkpoint or "").partition("?")[0]).name
    text = f"The backbone is {describe(plan.backbone)}." + (
        f" All figures are those of {weights}." if weights else ""
    )
    rows = [
        [f"{headline[key]} ({key})" if key in headline else key, f"{value:.3f}"]
        for key, value in outcome.metrics.items()
    ]
    return Section("Scores", text, [Table(["metric", "score"], rows[:100])])


def write_report(path: Path, plan: Plan, outcome: Outcome, headline: dict[str, str]) -> None:
    """Write the page. A failure is only told: the run's results are saved."""
    try:
        sections = [_scores(plan, outcome, headline)]
        for build in outcome.sections:
            sections += build()
        write_text(path, render(Path(plan.cfg.filename).stem, outcome.warnings, sections))
    except Exception as error:
        say(f"Warning: {path} was not written: {type(error).__name__}: {first_line(error)}.")
    else:
        say(f"Report: {path}")
