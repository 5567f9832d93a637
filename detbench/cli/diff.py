"""`detbench diff`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import click

import detbench
from detbench.base.errors import DetbenchError
from detbench.base.files import write_file
from detbench.benchmarks.diff.options import DiffOptions
from detbench.cli import options
from detbench.cli.output import Outputs, parse_cutoff, present
from detbench.cli.verdicts import VerdictCommand, no_verdict, two_sides
from detbench.core.text import plain

_SIDES = (
    "Options on how boxes are written, such as --columns and --rename, describe both sides. With "
    "a prefix, as in --candidate-rename or --reference-box-format, they describe one."
)


@click.command(
    cls=VerdictCommand, refuse=partial(no_verdict, "diff"), inputs=two_sides, epilog=_SIDES
)
@click.argument("reference", type=options.PATH)
@click.argument("candidate", type=options.PATH)
@click.option(
    "--cutoff",
    metavar="SCORE",
    help="The deployed score, or one for each class as in Car=0.5,Pedestrian=0.3. A box that only "
    "crosses it is not lost or new.",
)
@options.path("--gate", "TOML floors and ceilings that decide the exit status, or: default.")
@options.JSON
@options.path("--markdown", "Write Markdown for a pull request.")
@options.path("--junit", "Write the gate's checks as JUnit XML.")
@options.together(options.HTML, options.OBJECTS, options.SAVE, options.LABELS)
@options.as_options(DiffOptions.flags())
def diff(reference: str, candidate: str, **given: Any) -> Callable[[], None]:
    """Compare two models' outputs on the same frames, without labels.

    Each is a folder or file of detections or tracks, in any format. Their boxes are paired one to
    one, and the cause is named if one explains most of the change.

    \b
    Examples:
      detbench diff pytorch/ tensorrt/
      detbench diff fp32.json int8.json --cutoff 0.3 --gate default --html diff.html
    """
    cutoff, gate, markdown, junit = map(given.pop, ("cutoff", "gate", "markdown", "junit"))
    if junit and not gate:
        raise DetbenchError("--junit reports the checks of a gate; pass --gate")
    if cutoff == "best":
        raise DetbenchError("without labels no cut-off is best; give the deployed score")
    outputs = Outputs.take(given)
    chosen = options.gathered(DiffOptions, given)
    result = detbench.diff(reference, candidate, cutoff=parse_cutoff(cutoff), gate=gate, **chosen)
    result = replace(result, labels=outputs.labels)
    outputs.write(result)
    if outputs.json not in (None, "-"):
        write_file(outputs.json or "", result.to_json())
    if markdown or junit:
        from detbench.report.diffs import diff_junit, diff_markdown

        for path, written in ((markdown, diff_markdown), (junit, diff_junit)):
            if path:
                write_file(path, written(result))

    def deliver() -> None:
        to_terminal = "-" if outputs.json == "-" else None
        # The last sheet ends with the cause, which belongs where the eye is.
        sheets = *result.sheets[:-1], *result.analyses, result.sheets[-1]
        verdict = f"\n\n{result.details['status'].upper()}" if gate else ""
        present(plain(sheets) + verdict, result.notes, to_terminal, result.to_json)
        if gate:
            from detbench.regression.checks import EXIT_STATUS

            click.get_current_context().exit(EXIT_STATUS[result.details["status"]])

    return deliver
