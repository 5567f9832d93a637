"""An option's declaration, and the check of a value against it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec

from detbench.base.errors import DetbenchError, expect


class Flag(NamedTuple):
    """An option as the command line and suites take it.

    kind: bool, int, float, str, Path, a list or dict of them, a pair, or a tuple of choices.
    spelling: the flag, if it is not the option's name.
    repeated: whether a list is given by repeating the flag, and not with commas.
    only: where it applies, if not everywhere.
    """

    kind: Any
    help: str
    metavar: str | None = None
    spelling: str | None = None
    repeated: bool = False
    hidden: bool = False
    only: Literal["command", None] = None


def option(default: Any, kind: Any, text: str, metavar: str | None = None, **more: Any) -> Any:
    """A field of an `Options` class that is also a flag."""
    return dataclasses.field(default=default, metadata={"flag": Flag(kind, text, metavar, **more)})


def as_builtins(value: Any) -> Any:
    """A value with its arrays and iterators as lists, which compare and can be read again."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: as_builtins(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes)):
        return [as_builtins(item) for item in value]
    return value


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def checked(name: str, value: Any, flag: Flag) -> Any:
    """The value as the flag's kind. Nothing is rounded, and text is no number or bool."""
    kind, value = flag.kind, as_builtins(value)
    if kind is Path:
        expect(name, value, (str, os.PathLike, list, dict), "a path or the file's contents")
        return value
    if isinstance(kind, tuple):
        choices = [
            each for each in kind if isinstance(value, str) and each.lower() == value.lower()
        ]
        if not choices:
            raise DetbenchError(f"{name} must be one of {', '.join(kind)}, not {value!r}")
        return choices[0]
    if get_origin(kind) is list:
        # One item stands for a list of it.
        value = value if isinstance(value, list) else [value]
        if get_args(kind) == (int,):
            value = list(map(_whole, value))
        elif get_args(kind) == (str,) and not flag.repeated:
            # Classes are often numbers.
            value = [str(item) if type(item) is int else item for item in value]
    try:
        return msgspec.convert(_whole(value) if kind is int else value, kind)
    except msgspec.ValidationError as error:
        raise DetbenchError(f"{name} cannot be {value!r:.60}: {error}") from error
