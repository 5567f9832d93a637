"""The base of the commands that give a verdict, whose old outputs must never pass for new ones."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import click

from detbench.base.errors import DetbenchError, cause_of
from detbench.base.files import UNFINISHED, is_stale, note_inputs, without_paths, write_file
from detbench.cli.output import announce_files
from detbench.core.run import FORMAT, as_json
from detbench.core.text import now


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


def two_sides(given: Mapping[str, Any], extra: Sequence[str]) -> list[str | None]:
    return [*map(given.get, ("baseline", "reference", "candidate", "gate", "groups")), *extra]


def no_verdict(command: str, given: Mapping[str, Any], cause: str, only_stale: bool) -> None:
    """Write to each output of `compare` or `diff` that there is no verdict, and why."""

    def wanted(name: str) -> bool:
        path = given.get(name)
        return bool(path) and path != "-" and (is_stale(path or "") or not only_stale)

    if not any(map(wanted, ("json", "junit", "markdown", "html"))):
        return
    from detbench.regression.checks import Check

    checks, time = [Check("evaluation", "runs", "error", cause)], now()
    if wanted("json"):
        document = {"format": FORMAT, "status": "error", "time": time, "error": cause}
        write_file(given["json"], as_json(document | {"changes": {}, "checks": checks}))
    if wanted("junit"):
        from detbench.report.summary import Suite, junit

        write_file(given["junit"], junit([Suite(command, checks)], time, {}))
    if wanted("markdown"):
        from detbench.report.changes import refusal_markdown

        write_file(given["markdown"], refusal_markdown(cause))
    if wanted("html"):
        from detbench.report.page import write_page
        from detbench.report.pages import refusal_page

        write_page(refusal_page("Comparison", cause, time, {}), given["html"])
