"""`detbench compare`."""

from typing import Any

import click

import detbench
from detbench.base.errors import DetbenchError
from detbench.base.files import write_file
from detbench.cli import options
from detbench.cli.output import present, protect_inputs, show_progress
from detbench.regression.gates import EXIT_STATUS, Check
from detbench.report import changes


@click.command("compare")
@click.argument("baseline")
@click.argument("candidate")
@options.path("--gate", "TOML rules that decide the exit status.")
@options.path("--groups", "CSV of frame or sequence, and group. Groups are resampled whole.")
@click.option(
    "--resamples", default=1000, show_default=True, help="100 to 100,000, or 0 for no intervals."
)
@click.option("--seed", default=0, show_default=True)
@click.option("--cutoff", type=float, help="The score for lost objects. [default: best F1]")
@options.flag("--all", "Show every metric, not only the main ones.")
@options.JSON
@options.path("--markdown", "Write Markdown for a pull request.")
@options.path("--junit", "Write the gate's checks as JUnit XML.")
@options.together(options.HTML, options.PICTURES, options.JOBS)
def command(baseline: str, candidate: str, **given: Any) -> None:
    """Say whether CANDIDATE is worse than BASELINE, beyond noise, and where.

    Each is a run written by --save or, without intervals, a result written by --json. With a gate
    the exit status is 0 for a pass, 1 for a regression and 2 if it could not be evaluated.

    \b
    Examples:
      detbench compare main.run branch.run
      detbench compare main.run branch.run --gate gate.toml --markdown comment.md --junit gate.xml
    """
    names = ("all", "json", "markdown", "junit", "html", "pictures")
    everything, json, markdown, junit, html, pictures = map(given.pop, names)
    if junit and not given["gate"]:
        raise DetbenchError("--junit reports the checks of a gate; pass --gate")
    protect_inputs()
    show_progress()
    try:
        comparison = detbench.compare(baseline, candidate, **given)
    except DetbenchError as error:
        # Last night's report must not stand for a comparison that failed.
        if junit:
            write_file(
                junit,
                changes.junit({"compare": [Check("evaluation", "runs", "error", str(error))]}),
            )
        if markdown:
            write_file(markdown, changes.refusal_markdown(str(error)))
        raise
    tables = changes.comparison_text(comparison, everything)
    present(tables, comparison.notes, json, comparison.to_json())
    if markdown:
        write_file(markdown, changes.comparison_markdown(comparison))
    if junit:
        write_file(junit, changes.junit({"compare": comparison.checks}))
    if html:
        detbench.write_html(comparison, html, pictures=pictures)
    click.get_current_context().exit(EXIT_STATUS[comparison.status])
