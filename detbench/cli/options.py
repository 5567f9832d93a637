"""The options that commands share, and a benchmark's options as click's."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_origin

import click

from detbench.pipeline.options import Flag, Options

Decorator = Callable[[Callable[..., Any]], Any]
LABEL_LAYOUT = (
    "Options on how boxes are written, such as --columns and --rename, describe the results. "
    "With the prefix --gt-, as in --gt-rename, they describe the labels."
)


def _given(path: str) -> str:
    if not path:
        raise ValueError("the path is empty; is a variable unset?")
    return path


PATH = click.types.FuncParamType(_given)


def together(*decorators: Decorator) -> Decorator:
    """Several decorators as one. The help lists their options in this order."""

    def apply(function: Callable[..., Any]) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def flag(name: str, text: str) -> Decorator:
    return click.option(name, is_flag=True, help=text)


def path(name: str, text: str, metavar: str = "FILE") -> Decorator:
    return click.option(name, type=PATH, metavar=metavar, help=text)


def choice(name: str, values: tuple[str, ...], text: str) -> Decorator:
    return click.option(name, type=click.Choice(values, case_sensitive=False), help=text)


def _split(kind: type, ctx: click.Context, param: click.Parameter, value: str | None) -> Any:
    if value is None:
        return None
    # A class's name may hold a space.
    parts = value.split(",") if kind is str else value.replace(",", " ").split()
    try:
        return [kind(part.strip()) for part in parts if part.strip()]
    except ValueError as error:
        raise click.BadParameter(f"{value!r} is not a list of {kind.__name__} values") from error


def _pairs(flag: Flag, ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> Any:
    kind = get_args(flag.kind)[1]
    if flag.commas:
        values = [part.strip() for value in values for part in value.split(",")]
    if not all("=" in value for value in values):
        raise click.BadParameter(f"expected {param.metavar}")
    pairs = dict(value.split("=", 1) for value in values)
    try:
        return {key: kind(value) for key, value in pairs.items()} or None
    except ValueError as error:
        raise click.BadParameter(f"expected {param.metavar}, with a number") from error


def _settings(flag: Flag) -> dict[str, Any]:
    kind, origin = flag.kind, get_origin(flag.kind)
    if kind is bool:
        # A flag with a spelling of its own turns its option off.
        return {"flag_value": False, "default": True} if flag.spelling else {"is_flag": True}
    if isinstance(kind, tuple):
        return {"type": click.Choice(kind, case_sensitive=False)}
    if origin is dict:
        return {"multiple": True, "callback": partial(_pairs, flag)}
    if origin is tuple:
        return {"nargs": len(get_args(kind)), "type": get_args(kind)[0]}
    if origin is list and flag.repeated:
        return {"multiple": True}
    if origin is list:
        return {"callback": partial(_split, *get_args(kind)), "metavar": "A,B,..."}
    return {"type": PATH, "metavar": flag.metavar or "FILE"} if kind is Path else {"type": kind}


def as_options(flags: Mapping[str, Flag]) -> Decorator:
    """A decorator that gives a command these flags."""
    return together(
        *(
            click.option(
                flag.spelt(name),
                name,
                help=flag.help,
                hidden=flag.hidden,
                **{"metavar": flag.metavar, **_settings(flag)},
            )
            for name, flag in flags.items()
        )
    )


def gathered(options: type[Options], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `evaluate` from click's values, in which None stands for "not given"."""
    return options.gathered({name: value for name, value in given.items() if value is not None})


def _figures(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> Any:
    """A file of published figures, or figures by the name of their result, which may be ""."""
    if len(values) == 1 and ("=" not in values[0] or os.path.exists(values[0])):
        return PATH.convert(values[0], param, ctx)
    rows: dict[str, dict[str, str]] = {}
    for value in values:
        name = value.partition("=")[0].rpartition(":")[0]
        # A comma may also stand between thousands.
        parts = re.split(
            r",(?=[^,]*=)", re.sub(r"(?<=\d),(?=\d{3}\b)", "", value.removeprefix(f"{name}:"))
        )
        if not all("=" in part for part in parts):
            raise click.BadParameter("expected one file, or figures as in HOTA=68.5,IDs=116")
        pairs = (part.rsplit("=", 1) for part in parts)
        rows.setdefault(name, {}).update((key.strip(), figure.strip()) for key, figure in pairs)
    return rows or None


EXPECT = click.option(
    "--expect",
    multiple=True,
    callback=_figures,
    metavar="FIGURES",
    help="Published figures, as in HOTA=68.5,IDs=116, or a TOML file of them. If one differs, say "
    "why and exit with 1.",
)
SEQUENCES = as_options(
    {"sequences": Flag(list[str], "Only these of a tracker's sequences; globs too.")}
)
JOBS = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Threads. [default: the cores, up to 8]"
)
SCHEDULER = path("--scheduler", "Score Parquet shards on this Dask scheduler.", "ADDRESS")
JSON = path("--json", "Write JSON; - for standard output, in place of the tables.", "PATH")
SAVE = path("--save", "Save the run, for compare and report.", "RUN")
_TAG = Flag(dict[str, str], "A tag to keep with the saved run. Repeatable.", "KEY=VALUE")
LABELS = together(
    click.option("--name", help="A name to keep with the saved run."),
    click.option("--commit", help="A commit to keep with the saved run."),
    as_options({"tag": _TAG}),
)
DATA = click.option(
    "--data",
    "--pictures",
    "data",
    type=PATH,
    metavar="ROOT",
    help="Draw on the images and LiDAR scans in this data root or folder.",
)
NO_BOXES = flag(
    "--no-boxes", "Leave every box out of the HTML report, to share it without the labels."
)
HTML = together(path("--html", "Write one offline HTML report."), DATA, NO_BOXES)
PLOTS = together(
    path("--plots", "Write figures into this folder.", "DIR"),
    choice("--plot-format", ("png", "svg", "pdf"), "The figures' format. [default: png]"),
)
VIEW = click.option("--view", help="The matching to look at, such as bbox or 3d/hard for KITTI.")
RESAMPLING = together(
    path(
        "--groups",
        "What to resample whole: a CSV of frame or sequence and group, or the KITTI devkit's "
        "mapping folder. [default: the drives that the names or labels show]",
        "PATH",
    ),
    click.option(
        "--resamples",
        default=1000,
        show_default=True,
        help="Bootstrap resamples: 100 to 100,000, or 0 for no intervals.",
    ),
    click.option("--seed", default=0, show_default=True, help="Random seed of the bootstrap."),
)
INTERVAL = together(flag("--interval", "Add 95% confidence intervals."), RESAMPLING)
EXPLAIN = flag("--explain", "Add the causes of the errors, and the gain from fixing each.")
EXPLAINING = together(
    EXPLAIN,
    VIEW,
    click.option(
        "--cutoff",
        metavar="SCORE|best",
        help="Add recall, precision, F1 and FP per frame at this confidence score. Give one for "
        "each class as in Car=0.5,Pedestrian=0.3. 'best' shows the counts at the best F1.",
    ),
)
_CURVES = path("--curves", "Write every point of every curve, as .csv or .parquet.")
OUTPUTS = together(JSON, INTERVAL, SAVE, LABELS, _CURVES, PLOTS, HTML)
OBJECTS = path("--objects", "Write the outcome of every box, as .csv or .parquet.")
EVENTS = path("--events", "Write every miss, false positive and switch, as .csv or .parquet.")
IDENTITIES = path(
    "--identities", "Write each object's tracks and its share of IDFN, as .csv or .parquet."
)
SUSPECTS = path("--suspects", "Write the labels that are probably wrong, as .csv or .parquet.")


def labels_of(options: dict[str, Any]) -> dict[str, str]:
    """Take --name, --commit and --tag out of a command's options."""
    named = {key: options.pop(key, None) for key in ("name", "commit")}
    tags = options.pop("tag", None) or {}
    return {key: value for key, value in named.items() if value} | dict(tags)
