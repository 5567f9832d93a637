"""The command line. The module of a command is loaded only when that command runs."""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

import click

import detbench
from detbench.base.errors import DetbenchError, cause_of
from detbench.base.files import one_command
from detbench.benchmarks.registry import MODULES, find
from detbench.cli import progress

# By heading in the help, the module of each command, which holds it under its name. Each benchmark
# is a command too.
GROUPS = {
    "Reproduce a paper, or submit": {
        "leaderboard": "leaderboard",
        "check": "files",
        "trackeval": "files",
    },
    "Catch regressions": {
        "compare": "compare",
        "nightly": "nightly",
        "history": "history",
        "diff": "diff",
    },
    "Look into a saved run": dict.fromkeys(
        ("report", "draw", "view", "cutoffs", "suspects"), "runs"
    ),
    "Other data": {"convert": "files", "classify": "statistics", "correlate": "statistics"},
}
COMMANDS = {name: module for group in GROUPS.values() for name, module in group.items()}
COULD_NOT_EVALUATE = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*MODULES, *COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in MODULES:
            from detbench.cli.output import scoring_command

            return scoring_command(cmd_name)
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"detbench.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        trackers = [name for name in MODULES if find(name).unit.is_sequence]
        detectors = [name for name in MODULES if name not in trackers]
        scoring = {"Score a detector": detectors, "Score a tracker": trackers}
        width = max(map(len, MODULES))
        for heading, names in (*scoring.items(), *GROUPS.items()):
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{c.name:{width}}", c.get_short_help_str(100)) for c in commands]
                )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _ending_with_2():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _ending_with_2(), one_command(), progress.shown():
            return super().invoke(ctx)


@contextmanager
def _ending_with_2() -> Iterator[None]:
    """End any error with status 2, since 1 means "regressed"."""
    try:
        yield
    except (click.UsageError, click.exceptions.Exit):
        raise
    except (Exception, KeyboardInterrupt) as error:
        from detbench.core.text import printable

        if not isinstance(error, DetbenchError) and os.environ.get("DETBENCH_TRACEBACK"):
            import traceback

            traceback.print_exc()
        elif not isinstance(error, BrokenPipeError):
            with suppress(OSError):
                click.echo(f"error: {printable(cause_of(error))}", err=True)
        raise click.exceptions.Exit(COULD_NOT_EVALUATE) from error


def _show_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from detbench.kernels.boundary import compiled_module

        kernels = "compiled ahead of time" if compiled_module() else "numba JIT"
        click.echo(f"detbench {detbench.__version__} (kernels: {kernels})")
        ctx.exit()


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and which kernels are in use.",
)
def cli() -> None:
    """Score object detectors and trackers: the official number, and the reason behind it.

    \b
    Examples:
      detbench kitti label_2/ results/ --split val.txt
      detbench mot MOT17/train/ tracker/ --json scores.json
      detbench compare yesterday.run today.run --gate gate.toml

    Exit status: 0 done, 1 a gate or an expected figure failed, 2 could not evaluate.
    """


def main() -> None:
    # No kernel uses BLAS, whose threads would spin on the cores that ours need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage; by default they would be scanned again and again.
    gc.set_threshold(200_000)
    # Once it has freed a block this large, glibc reuses the memory of smaller arrays. Otherwise it
    # would give each back to the system, and the next would pay for fresh pages.
    bytes(31 << 20)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="detbench")
    except OSError:
        # Not even the usage message could be written.
        sys.exit(COULD_NOT_EVALUATE)
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                # Python would try again on its way out, and end with status 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def run() -> None:
    """The program `detbench`: `main` in a process of its own."""
    # Python would heed Ctrl-C only once a kernel had returned and every thread had ended. No output
    # suffers from a sudden end, since each is written whole or not at all.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # To free every object would take a twentieth of a run. Later exit handlers run before this one.
    status = COULD_NOT_EVALUATE
    atexit.register(lambda: os._exit(status))
    try:
        main()
    except SystemExit as end:
        status = cast(int, end.code or 0)
