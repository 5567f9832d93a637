"""`detbench compare`, and the base of the commands that give a verdict."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import click

import detbench
from detbench.base.errors import DetbenchError, cause_of
from detbench.base.files import is_stale, note_inputs, without_paths, write_file
from detbench.cli import options
from detbench.cli.output import announce_files, present
from detbench.core.run import FORMAT, as_json
from detbench.core.text import now
from detbench.regression.checks import EXIT_STATUS, Check
from detbench.report import changes
from detbench.report.nights import UNFINISHED
from detbench.report.summary import Suite, findings, junit

_SETTINGS = ("gate", "groups", "resamples", "seed", "cutoff", "rescore", "jobs")


class VerdictCommand(click.Command):
    """A command that replaces its stale outputs first, and so must know its inputs before that.

    refuse(options, cause, only_stale): writes to every output that there is no verdict.
    inputs(options, extra): the paths that it would read; `extra` are arguments not understood.
    """

    def __init__(
        self,
        *given: Any,
        refuse: Callable[[Mapping[str, Any], str, bool], None],
        inputs: Callable[[Mapping[str, Any], Sequence[str]], Iterable[str | None]],
        **named: Any,
    ) -> None:
        super().__init__(*given, **named)
        self._refuse, self._inputs = refuse, inputs

    def _protect_inputs(self, ctx: click.Context) -> None:
        note_inputs(*filter(None, self._inputs(ctx.params, ctx.args)))
        announce_files()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError as error:
            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            super().parse_args(lenient, args)
            with suppress(DetbenchError), lenient:
                self._protect_inputs(lenient)
                self._refuse(lenient.params, without_paths(error.format_message()), True)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        self._protect_inputs(ctx)
        self._refuse(ctx.params, UNFINISHED, True)
        try:
            deliver = super().invoke(ctx)
        except (Exception, KeyboardInterrupt) as error:
            with suppress(DetbenchError):
                self._refuse(ctx.params, without_paths(cause_of(error)), False)
            raise
        # The files hold the verdict by now, whatever becomes of the terminal.
        return deliver()


def _inputs(given: Mapping[str, Any], extra: Sequence[str]) -> list[str | None]:
    return [*map(given.get, ("baseline", "candidate", "gate", "groups")), *extra]


def _refuse(given: Mapping[str, Any], cause: str, only_stale: bool) -> None:
    def wanted(name: str) -> bool:
        path = given.get(name)
        return bool(path) and path != "-" and (is_stale(path or "") or not only_stale)

    checks, time = [Check("evaluation", "runs", "error", cause)], now()
    if wanted("json"):
        document = {"format": FORMAT, "status": "error", "time": time, "error": cause}
        write_file(given["json"], as_json(document | {"changes": {}, "checks": checks}))
    if wanted("junit"):
        write_file(given["junit"], junit([Suite("compare", checks)], time, {}))
    if wanted("markdown"):
        write_file(given["markdown"], changes.refusal_markdown(cause))
    if wanted("html"):
        from detbench.report.page import write_page
        from detbench.report.pages import refusal_page

        write_page(refusal_page("Comparison", cause, time, {}), given["html"])


@click.command(cls=VerdictCommand, refuse=_refuse, inputs=_inputs)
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
@options.flag("--all", "Show every metric, not only the main ones.")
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
