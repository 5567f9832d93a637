"""`detbench leaderboard`."""

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import click

import detbench
from detbench.api.leaderboard import name_of
from detbench.base.errors import DetbenchError
from detbench.benchmarks.registry import MODULES, find
from detbench.cli import options
from detbench.cli.options import LABEL_LAYOUT, as_options, gathered
from detbench.cli.output import announce_files, present
from detbench.cli.progress import say
from detbench.core import text
from detbench.pipeline.hints import called_from
from detbench.pipeline.options import Flag, checked
from detbench.report.rankings import ranking_sheets

_OF_RUNS = "runs"
_RANKING = options.together(
    click.argument("results", nargs=-1, required=True, metavar="[NAME=]RESULTS..."),
    click.option(
        "--metric",
        "metrics",
        multiple=True,
        # A class's name, in a key, may hold a comma and a space.
        callback=lambda ctx, param, values: [n for v in values for n in re.split(r",(?! )", v)],
        help="Columns, as keys, globs or fields. Repeatable; the first decides the ranking.",
    ),
    options.EXPECT,
    click.option("--baseline", metavar="NAME", help="Add each result's change from this one."),
    options.choice(
        "--order", ("rank", "given"), "The rows' order. [default: rank; given in LaTeX]"
    ),
    options.SEQUENCES,
    options.flag("--held-out", "Say what choosing the best tracker is worth on videos left out."),
    click.option(
        "--format",
        "style",
        type=click.Choice(tuple(text.RENDERERS), case_sensitive=False),
        help="The table's format. [default: text]",
    ),
    options.path("--figure", "Draw every entry's curves in one .pdf, .svg or .png."),
    options.JSON,
    options.RESAMPLING,
)


class Benchmarks(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*MODULES, _OF_RUNS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == _OF_RUNS:
            return _rank_runs
        return _ranking_command(cmd_name) if cmd_name in MODULES else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(arg.endswith(".run") for arg in args) and args[0] not in self.list_commands(ctx):
            args = [_OF_RUNS, *args]
        return super().parse_args(ctx, args)


@click.group(cls=Benchmarks)
def leaderboard() -> None:
    """Rank many results against one ground truth, and check published figures.

    Results that are given the same NAME are the seeds of one model.

    \b
    Examples:
      detbench leaderboard mot MOT17/train/ Lif_T/ MPNTrack/ DeepSORT/ --expect published.toml
      detbench leaderboard kitti label_2/ old=a.zip new=b.zip --split val.txt --format latex
      detbench leaderboard mot MOT17/train/ sweep/* --baseline default --held-out
      detbench leaderboard base.run ours=seed1.run ours=seed2.run --figure curves.pdf
    """


def _by_name(arguments: tuple[str, ...]) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    unnamed = set()
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not path or os.path.exists(argument):
            path, name = argument, name_of(argument)
            unnamed.add(name)
        if name in named and name in unnamed:
            raise DetbenchError(
                f"two results are named {name!r}; tell them apart with NAME=PATH, or give both "
                "the same NAME if they are seeds of one model"
            )
        named.setdefault(name, []).append(
            detbench.load_run(path) if path.endswith(".run") else path
        )
    return named


def _layouts(
    flags: Mapping[str, Flag], ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, dict[str, Any]]:
    layouts: dict[str, dict[str, Any]] = {}
    for value in values:
        target, _, setting = value.partition("=")
        name, _, key = target.rpartition(":")
        if not name or not setting:
            raise click.BadParameter("expected NAME:OPTION=VALUE, as in ours:size-order=lhw")
        layout, key = layouts.setdefault(name, {}), key.lstrip("-").replace("-", "_")
        if key in ("rename", "columns"):
            pairs = setting.split(",") if key == "columns" else [setting]
            layout.setdefault(key, {}).update(pair.partition("=")[::2] for pair in pairs)
            continue
        given = setting.split(",") if key == "image_size" else setting
        # `leaderboard` refuses a key that is no option.
        layout[key] = checked(key, given, flags[key], from_text=True) if key in flags else given
    return layouts


def _rank(
    name: str | None, gt: str | None, results: tuple[str, ...], given: dict[str, Any]
) -> None:
    style, json, figure = given.pop("style") or "text", given.pop("json"), given.pop("figure")
    order = given.pop("order")
    announce_files()
    settings = gathered(find(name).options, given) if name else given
    with called_from("command"):
        board = detbench.leaderboard(name, gt, _by_name(results), **settings)
    if figure:
        from detbench.report.figures import save_panels
        from detbench.report.leaderboard_plots import leaderboard_charts

        save_panels(leaderboard_charts(board), list(board.seeds), figure)
    sheets = ranking_sheets(board, style, order)
    present(text.RENDERERS[style](sheets), board.notes, json, board.to_json)
    if style == "csv" and sheets[1:]:
        say(text.plain(sheets[1:]), err=True)
    click.get_current_context().exit(0 if board.reproduced else 1)


@click.command(_OF_RUNS, help="Rank saved runs. The word `runs` may be left out.")
@_RANKING
def _rank_runs(results: tuple[str, ...], **given: Any) -> None:
    _rank(None, None, results, given)


def _ranking_command(name: str) -> click.Command:
    # Here --format is the table's, so a benchmark's own goes by another spelling.
    flags = {
        key: flag._replace(spelling="--text-format") if key == "format" else flag
        for key, flag in find(name).options.flags().items()
    }

    @click.command(
        name, help=f"Rank results as `detbench {name}` scores them.", epilog=LABEL_LAYOUT
    )
    @click.argument("gt")
    @_RANKING
    @click.option(
        "--layout",
        "layouts",
        multiple=True,
        callback=partial(_layouts, flags),
        metavar="NAME:OPTION=VALUE",
        help="How one result is written, as in ours:size-order=lhw. Repeatable.",
    )
    @as_options(flags)
    def rank(gt: str, results: tuple[str, ...], **given: Any) -> None:
        _rank(name, gt, results, given)

    return rank
