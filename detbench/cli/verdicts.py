"""Commands that give a verdict. Their outputs never keep an earlier run's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import click

from detbench.base.errors import DetbenchError, cause_of
from detbench.base.files import note_inputs, without_paths
from detbench.cli.output import announce_files
from detbench.report.nights import UNFINISHED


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
