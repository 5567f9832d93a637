"""`detbench leaderboard`."""

import os
from pathlib import Path
from typing import Any

import click

import detbench
from detbench.base.errors import DetbenchError
from detbench.benchmarks.registry import MODULES, find
from detbench.cli import options
from detbench.cli.flags import LABEL_LAYOUT, as_options, gathered
from detbench.cli.output import announce_files, present, show_progress
from detbench.results import text
from detbench.workflows.leaderboard import leaderboard


class Benchmarks(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _ranking_command(cmd_name) if cmd_name in MODULES else None


@click.group("leaderboard", cls=Benchmarks)
def command() -> None:
    """Rank many results against one ground truth, and check published figures.

    \b
    Examples:
      detbench leaderboard mot MOT17/train/ Lif_T/ MPNTrack/ DeepSORT/ --expect published.toml
      detbench leaderboard kitti label_2/ old=a.zip new=b.zip --split val.txt --format latex
    """


def _by_name(arguments: tuple[str, ...]) -> dict[str, str]:
    named: dict[str, str] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not path or os.path.exists(argument):
            path, place = argument, Path(os.path.abspath(argument))
            place = place.parent if place.stem in ("data", "submit") else place
            name = place.name if place.is_dir() else Path(place.name.removesuffix(".gz")).stem
        if name in named:
            raise DetbenchError(f"two results are named {name!r}; tell them apart with NAME=PATH")
        named[name] = path
    return named


def _ranking_command(name: str) -> click.Command:
    own = find(name).options
    # Here --format is the table's, so a benchmark's own goes by another spelling.
    flags = {
        key: flag._replace(spelling="--text-format") if key == "format" else flag
        for key, flag in own.flags().items()
    }

    @click.command(
        name, help=f"Rank results as `detbench {name}` scores them.", epilog=LABEL_LAYOUT
    )
    @click.argument("gt")
    @click.argument("results", nargs=-1, required=True, metavar="[NAME=]RESULTS...")
    @click.option(
        "--metric", "metrics", multiple=True, help="A column: key, glob or field. The first ranks."
    )
    @options.path("--expect", "TOML with published figures; exit 1 if one is not reproduced.")
    @click.option(
        "--format",
        "style",
        type=click.Choice(tuple(text.RENDERERS), case_sensitive=False),
        help="The table's format. [default: text]",
    )
    @options.JSON
    @as_options(flags)
    def rank(gt: str, results: tuple[str, ...], json: str | None, **given: Any) -> None:
        style = given.pop("style") or "text"
        announce_files()
        show_progress()
        entries = {
            entry: detbench.load_run(path) if path.endswith(".run") else path
            for entry, path in _by_name(results).items()
        }
        board = leaderboard(name, gt, entries, **gathered(own, given))
        sheets = board.sheets
        present(text.RENDERERS[style](sheets), board.notes, json, board.to_json)
        if style == "csv" and sheets[1:]:
            click.echo(text.plain(sheets[1:]), err=True)
        click.get_current_context().exit(0 if board.reproduced else 1)

    return rank
