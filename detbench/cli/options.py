"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from detbench.data.layout import CHOICES

Decorator = Callable[[Callable[..., Any]], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def flag(name: str, text: str) -> Decorator:
    return click.option(name, is_flag=True, help=text)


def path(name: str, text: str, metavar: str = "FILE") -> Decorator:
    return click.option(name, metavar=metavar, help=text)


def choice(name: str, values: tuple[str, ...], text: str) -> Decorator:
    return click.option(name, type=click.Choice(values, case_sensitive=False), help=text)


def listed(name: str, kind: type, text: str) -> Decorator:
    """An option that takes values separated by commas."""

    def parse(ctx: click.Context, param: click.Parameter, value: str | None) -> list[Any] | None:
        try:
            return (
                None if value is None else [kind(part) for part in value.replace(",", " ").split()]
            )
        except ValueError as error:
            raise click.BadParameter(
                f"{value!r} is not a list of {kind.__name__} values"
            ) from error

    return click.option(name, callback=parse, metavar="A,B,...", help=text)


def _pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter(f"expected {param.metavar}")
    return dict(value.split("=", 1) for value in values)


def pairs(name: str, metavar: str, text: str) -> Decorator:
    return click.option(name, multiple=True, callback=_pairs, metavar=metavar, help=text)


FLAT_LAYOUT = together(
    choice("--box-format", CHOICES["box_format"], "What the results' four image-box numbers are."),
    click.option(
        "--image-size", nargs=2, type=float, metavar="W H", help="For boxes given as fractions."
    ),
    pairs("--rename", "OLD=NEW", "Rename a class of the results. Repeatable."),
)
SOLID_LAYOUT = together(
    choice("--size-order", CHOICES["size_order"], "Order of the results' sizes. [default: hwl]"),
    choice("--axes", CHOICES["axes"], "The results' axes. [default: camera]"),
    choice("--origin", CHOICES["origin"], "The point that positions a result. [default: bottom]"),
    choice("--yaw-unit", CHOICES["yaw_unit"], "Unit of the results' yaw. [default: radians]"),
    click.option("--yaw-offset", type=float, metavar="DEGREES", help="Added to the results' yaw."),
    FLAT_LAYOUT,
)
FRAME_OFFSETS = together(
    click.option("--frame-offset", type=int, metavar="N", help="Added to the results' frames."),
    click.option("--gt-frame-offset", type=int, metavar="N", help="Added to the labels' frames."),
)
YOLO = together(
    choice("--yolo", ("score-last", "score-second"), "The results are YOLO files, laid out so."),
    path("--names", "Class list (.names or YAML) for results with numbered classes."),
    path("--gt-names", "Class list for YOLO labels, if it differs."),
    path("--images", "The pictures of YOLO labels, for their names and sizes.", "DIR"),
)
JOBS = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Threads. [default: the cores, up to 8]"
)
SCHEDULER = path("--scheduler", "Score Parquet shards on this Dask scheduler.", "ADDRESS")
SCORING = together(
    click.option(
        "--slice",
        "slices",
        multiple=True,
        metavar="KIND",
        help="Also score slices: distance[=0,30,50], size[=0,32,96], occlusion, region=WKT_FILE "
        "or tags=CSV_FILE. Repeatable.",
    ),
    click.option(
        "--no-diagnose",
        "diagnose",
        flag_value=False,
        default=True,
        help="Skip the search for mistakes.",
    ),
    JOBS,
)
JSON = path("--json", "Write JSON; - for standard output, in place of the tables.", "PATH")
LABELS = together(
    click.option("--name", help="A name to keep with the saved run."),
    click.option("--commit", help="A commit to keep with the saved run."),
    pairs("--tag", "KEY=VALUE", "A tag to keep with the saved run. Repeatable."),
)
HTML = path("--html", "Write one offline HTML report.")
PICTURES = path("--pictures", "Draw the report's frames over the pictures here.", "DIR")
PLOTS = together(
    path("--plots", "Write figures into this folder.", "DIR"),
    choice("--plot-format", ("png", "svg", "pdf"), "The figures' format. [default: png]"),
)
EXPLAINING = together(
    flag("--explain", "Add errors by cause, a confusion matrix and the quality of the scores."),
    click.option("--view", help="The matching to explain, such as bbox or 3d/hard for KITTI."),
    click.option(
        "--cutoff", metavar="SCORE|best", help="Add TP, FP, FN and F1 at this score, or the best."
    ),
    PICTURES,
)
OUTPUTS = together(
    JSON,
    path("--save", "Save the run, for compare and report.", "RUN"),
    LABELS,
    path("--curves", "Write every point of every curve, as .csv or .parquet."),
    PLOTS,
    HTML,
)
OBJECTS = path("--objects", "Write the outcome of every box, as .csv or .parquet.")
EVENTS = path("--events", "Write every miss, false positive and switch, as .csv or .parquet.")


def labels_of(options: dict[str, Any]) -> dict[str, str]:
    """Take --name, --commit and --tag out of a command's options."""
    named = {key: options.pop(key, None) for key in ("name", "commit")}
    return {key: value for key, value in named.items() if value} | dict(options.pop("tag", {}))
