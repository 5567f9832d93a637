"""A benchmark's options as click's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_origin

import click

from detbench.cli.options import PATH, Decorator, key_values, together
from detbench.pipeline.flags import Flag
from detbench.pipeline.options import Options

LABEL_LAYOUT = (
    "Options on how boxes are written, such as --box-format and --rename, describe the results. "
    "With the prefix --gt-, as in --gt-rename, they describe the labels."
)


def _split(kind: type, ctx: click.Context, param: click.Parameter, value: str | None) -> Any:
    if value is None:
        return None
    # A class's name may hold a space.
    parts = value.split(",") if kind is str else value.replace(",", " ").split()
    try:
        return [kind(part.strip()) for part in parts if part.strip()]
    except ValueError as error:
        raise click.BadParameter(f"{value!r} is not a list of {kind.__name__} values") from error


def _pairs(kind: type, ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> Any:
    try:
        return {key: kind(value) for key, value in key_values(ctx, param, values).items()} or None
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
        return {"multiple": True, "callback": partial(_pairs, get_args(kind)[1])}
    if origin is tuple:
        return {"nargs": len(get_args(kind)), "type": get_args(kind)[0]}
    if origin is list and flag.repeated:
        return {"multiple": True}
    if origin is list:
        return {"callback": partial(_split, *get_args(kind)), "metavar": "A,B,..."}
    return {"type": PATH, "metavar": flag.metavar or "FILE"} if kind is Path else {"type": kind}


def as_options(flags: Mapping[str, Flag]) -> Decorator:
    return together(
        *(
            click.option(
                flag.spelling or f"--{name.replace('_', '-')}",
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
