"""`detbench nightly`."""

from typing import Any

import click

import detbench
from detbench.cli import options
from detbench.cli.output import present, protect_inputs, show_progress
from detbench.regression.gates import EXIT_STATUS
from detbench.report.changes import VERDICTS
from detbench.report.nights import night_sheet
from detbench.results.result import Note
from detbench.results.text import plain


@click.command("nightly")
@click.argument("suite")
@options.path("--history", "The SQLite history, in place of the suite's.")
@options.path("--reports", "The folder for reports, in place of the suite's.", "DIR")
@options.together(options.LABELS, options.JSON, options.HTML, options.SCHEDULER, options.JOBS)
def command(suite: str, json: str | None, html: str | None, **given: Any) -> None:
    """Score, gate and record every model and data set of a TOML suite.

    The exit status is 2 if an entry could not be evaluated, else 1 if one regressed, else 0.

    \b
    Example:
      detbench nightly suite.toml --commit "$(git rev-parse HEAD)" --html nightly.html
    """
    protect_inputs()
    show_progress()
    labels = options.labels_of(given)
    night = detbench.run_suite(suite, labels=labels, **given)
    notes = [
        Note(note.code, f"{verdict.entry}: {note.message}")
        for verdict in night.verdicts
        for note in (verdict.comparison.runs[-1].notes if verdict.comparison else ())
    ]
    tables = (
        f"{plain([night_sheet(night)])}\n\n{VERDICTS[night.status]}; reports are in {night.reports}"
    )
    present(tables, notes, json, night.to_json())
    if html:
        detbench.write_html(night, html)
    click.get_current_context().exit(EXIT_STATUS[night.status])
