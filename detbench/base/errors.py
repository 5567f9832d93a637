"""The one error that detbench raises, and helpers for wording messages."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class DetbenchError(ValueError):
    """The input or the settings cannot be evaluated. The message says where and why."""

    def __str__(self) -> str:
        return encodable(super().__str__())


def expect(name: str, value: object, kinds: type | tuple[type, ...], words: str) -> None:
    """Refuse an argument of the wrong type. `words` describe the right one."""
    if not isinstance(value, kinds):
        raise DetbenchError(f"{name} must be {words}, not {type(value).__name__}")


def expect_path(name: str, value: object) -> None:
    expect(name, value, (str, os.PathLike), "a path")


def expect_strings(name: str, values: object) -> None:
    """Refuse anything but strings. An iterator passes unread, since reading would use it up."""
    expect(name, values, Iterable, "a list of strings")
    for value in values if isinstance(values, Collection) else ():
        expect(f"each of {name}", value, str, "a string")


def encodable(text: str) -> str:
    """The text with the bytes of a file name that are not UTF-8 spelt out, as in caf\\udce9."""
    return text.encode(errors="backslashreplace").decode()


def unreadable(where: str, error: Exception) -> DetbenchError:
    return DetbenchError(f"cannot read {where}: {getattr(error, 'strerror', None) or error}")


def first_few(names: Iterable[object], most: int = 4) -> str:
    """The first few names, for a message."""
    first = [str(name) for name in islice(names, most + 1)]
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


def pluralise(number: int, noun: str) -> str:
    """A number with its noun, as in "2 boxes"."""
    ending = "" if number == 1 else "es" if noun.endswith(("x", "s", "ch")) else "s"
    return f"{number:,} {noun}{ending}"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional package into advice."""
    try:
        yield
    except ImportError as error:
        raise DetbenchError(
            f"this needs the package {error.name}: install detbench with its `{extra}` extra, "
            f'as in pip install ".[{extra}]"'
        ) from error


def cause_of(error: BaseException) -> str:
    """The words that tell a user of any error."""
    if isinstance(error, DetbenchError):
        return str(error)
    if isinstance(error, ImportError) and "pyarrow" in str(error).lower():
        return f'pyarrow does not load ({error}). Beside NumPy 1, pip install "pyarrow<26"'
    return f"stopped by {error!r}; DETBENCH_TRACEBACK=1 shows where"
