"""The record of the files that one command reads, which it may therefore not write."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from detbench.base.errors import DetbenchError


@dataclass(eq=False, repr=False)
class _Record:
    named: set[str] = field(default_factory=set)
    found: set[str] = field(default_factory=set)
    outputs: dict[str, str] = field(default_factory=dict)  # by what a message calls them


_record: ContextVar[_Record | None] = ContextVar("record", default=None)


@contextmanager
def one_command() -> Iterator[None]:
    """Keep a record for the length of this block. Outside one, any file may be written."""
    token = _record.set(_Record())
    try:
        yield
    finally:
        _record.reset(token)


def note_inputs(*paths: str) -> None:
    """Record paths of any kind, even links and files that do not exist yet."""
    if record := _record.get():
        record.named.update(paths)
        _refuse_clash(record.outputs, paths, ())


def note_found(paths: Iterable[str]) -> None:
    """Record files of a folder. Links among them must also go to `note_inputs`."""
    if record := _record.get():
        found = list(paths)
        record.found.update(found)
        _refuse_clash(record.outputs, (), found)


def note_read(path: str) -> None:
    """As `note_found`, but cheap enough for every read, since only the writer checks it."""
    if record := _record.get():
        record.found.add(path)


def declare_outputs(outputs: Mapping[str, str]) -> None:
    """Say what the command will write, so that a clash stops it before the work and any write."""
    taken: dict[str, str] = {}
    for label, path in outputs.items():
        place = os.path.realpath(path)
        if place != os.devnull and taken.setdefault(place, label) != label:
            raise DetbenchError(f"{label} is also another output, {taken[place]}")
    if record := _record.get():
        record.outputs |= outputs
        _refuse_clash(outputs, record.named, record.found)


def check_writable(path: str) -> None:
    """Refuse if this path, or any declared output, is an input."""
    if record := _record.get():
        _refuse_clash({path: path} | record.outputs, record.named, record.found)


def _refuse_clash(
    outputs: Mapping[str, str], named: Collection[str], found: Collection[str]
) -> None:
    for label, path in outputs.items():
        if _is_among(path, named, found):
            raise DetbenchError(f"{label} is also an input, so it is not overwritten")


def _is_among(path: str, named: Collection[str], found: Collection[str]) -> bool:
    if not os.path.isfile(path):
        absent = [each for each in named if not os.path.exists(each)]
        return bool(absent) and os.path.realpath(path) in map(os.path.realpath, absent)
    # A file that is no link has the name of the place, which spares thousands of system calls.
    name = os.path.basename(os.path.realpath(path)).lower()
    alike = [each for each in found if each.lower().endswith(name)]
    return any(os.path.exists(each) and os.path.samefile(each, path) for each in [*named, *alike])
