"""`detbench compare`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

import detbench
from detbench.base.errors import DetbenchError
from detbench.base.files import write_file
from detbench.cli import options
from detbench.cli.output import present
from detbench.cli.verdicts import VerdictCommand, no_verdict, two_sides
from detbench.core.text import now
from detbench.regression.checks import EXIT_STATUS
from detbench.report import changes
from detbench.report.summary import Suite, findings, junit

_SETTINGS = ("gate", "groups", "resamples", "seed", "cutoff", "rescore", "jobs")


@click.command(cls=VerdictCommand, refuse=partial(no_verdict, "compare"), inputs=two_sides)
@click.argument("baseline", type=options.PATH)
@click.argument("candidate", type=options.PATH)
@options.path("--gate", "TOML rules and cases that decide the exit status, or: default.")
@options.RESAMPLING
@click.option(
    "--cutoff",
    type=float,
    help="The deployed score, for recall, precision and the lists of errors. [default: best F1]",
)
@options.flag("--rescore", "If the labels differ, score both runs on the candidate's.")
@options.flag("--all", "Show every metric, check and list, and not only one screen.")
@options.JSON
@options.path("--markdown", "Write Markdown for a pull request.")
@options.path("--junit", "Write the gate's checks as JUnit XML.")
@options.together(options.HTML, options.JOBS)
def compare(baseline: str, candidate: str, **given: Any) -> Callable[[], None]:
    """Say whether CANDIDATE is significantly worse than BASELINE, and where.

    Each is a run written by --save or, without intervals, a result written by --json. With a gate
    the exit status is 0 for a pass, 1 for a regression and 2 if it could not be evaluated.

    \b
    Examples:
      detbench compare main.run branch.run --gate default
      detbench compare main.run branch.run --gate gate.toml --markdown comment.md --junit gate.xml
    """
    if given["junit"] and not given["gate"]:
        raise DetbenchError("--junit reports the checks of a gate; pass --gate")
    comparison = detbench.compare(baseline, candidate, **{name: given[name] for name in _SETTINGS})
    if given["json"] not in (None, "-"):
        write_file(given["json"], comparison.to_json())
    if given["markdown"]:
        write_file(given["markdown"], changes.comparison_markdown(comparison))
    if given["junit"]:
        suite = Suite("compare", comparison.checks, findings(comparison))
        write_file(given["junit"], junit([suite], now(), comparison.runs[-1].labels))
    if given["html"]:
        detbench.write_html(
            comparison, given["html"], data=given["data"], boxes=not given["no_boxes"]
        )

    def deliver() -> None:
        tables = changes.comparison_text(comparison, given["all"])
        present(tables, comparison.notes, "-" if given["json"] == "-" else None, comparison.to_json)
        click.get_current_context().exit(EXIT_STATUS[comparison.status])

    return deliver
