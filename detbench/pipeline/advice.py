"""Advice names a flag. For a caller in Python it also names the argument that does the same."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_origin

from detbench.analysis.layout_search import COMMAND_ONLY
from detbench.base.errors import DetbenchError
from detbench.formats.respelling import is_number
from detbench.pipeline.options import Flag, Options
from detbench.results.result import Advised, Note

_FLAG = re.compile(r"--([a-z][a-z-]*[a-z])(?: ('[^']*'|-?[\w.]*\w))?")


def _value(flag: Flag, text: str) -> object:
    """The value that a message gives a flag, or an ellipsis if it leaves that to the reader."""
    if flag.kind is bool:
        return not flag.spelling
    if isinstance(flag.kind, tuple) and text in flag.kind:
        return text
    if flag.kind in (int, float) and is_number(text):
        return flag.kind(text)
    if get_origin(flag.kind) is dict and text.startswith("'"):
        return dict([text.strip("'").split("=", 1)])
    return ...


def in_python(message: str, options: type[Options]) -> str:
    if COMMAND_ONLY in message:
        return message
    flags = {
        f.spelling or f"--{name.replace('_', '-')}": (name, f)
        for name, f in options.flags().items()
    }
    given: dict[str, object] = {}
    for match in _FLAG.finditer(message):
        if f"--{match[1]}" in flags:
            name, flag = flags[f"--{match[1]}"]
            value, earlier = _value(flag, match[2] or ""), given.get(name)
            both = isinstance(value, dict) and isinstance(earlier, dict)
            given[name] = {**earlier, **value} if both else value  # type: ignore[dict-item]
    groups: dict[tuple[str, str], list[str]] = {}
    for name, value in given.items():
        holder, kind, field = options.home_of(name)
        shown = "..." if value is ... else repr(value)
        groups.setdefault((holder, kind), []).append(f"{field}={shown}")
    arguments = [
        f"{holder}=detbench.{kind}({', '.join(own)})" if holder else ", ".join(own)
        for (holder, kind), own in groups.items()
    ]
    return f"{message.rstrip('.')}. In Python: {', '.join(arguments)}." if arguments else message


def advised(note: Note, options: type[Options]) -> Note:
    message = in_python(note.message, options)
    return note if message == note.message else Advised(note.code, message, note.message)


@contextmanager
def advising(options: type[Options]) -> Iterator[None]:
    try:
        yield
    except DetbenchError as error:
        error.args = (in_python(str(error), options),)
        raise
