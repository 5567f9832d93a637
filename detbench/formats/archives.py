"""The entries of a zip or a tar, as the files that unpacking it would leave."""

from __future__ import annotations

import lzma
import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from detbench.base import limits
from detbench.base.errors import DetbenchError, unreadable

DAMAGE = (OSError, EOFError, RuntimeError, ValueError, KeyError, zlib.error, lzma.LZMAError)
# Nearly all of the thousands of names in an archive are like this, and need no tidying.
_PLAIN_NAME = re.compile(r"([a-zA-Z0-9][\w.-]*/)*[a-zA-Z0-9][\w.-]*", re.ASCII)
_MOST_HOPS = 40  # as in Linux


class Entry(NamedTuple):
    """A file, with ways to read it whole and in pieces; a symbolic link; or a folder."""

    name: str
    load: Callable[[], bytes]
    pieces: Callable[[int], Iterator[bytes]]
    link: str | None = None
    is_folder: bool = False


@contextmanager
def reading(where: str, own_error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except DetbenchError:
        raise
    except (*DAMAGE, own_error) as error:
        raise unreadable(where, error) from error


def _tidy(name: str) -> str:
    """A name without the leading `/` and `../` that tar and unzip drop."""
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


def _resolved(path: str, entries: Mapping[str, Entry]) -> str | None:
    """A path with its links followed. None if it leaves the archive, or never ends."""
    done, ahead, hops = list[str](), path.split("/"), 0
    while ahead:
        part = ahead.pop(0)
        if part == "..":
            if not done:
                return None
            done.pop()
        elif part not in ("", "."):
            entry = entries.get("/".join([*done, part]))
            if entry is None or entry.link is None:
                done.append(part)
                continue
            if (hops := hops + 1) > _MOST_HOPS:
                return None
            done = [] if entry.link.startswith("/") else done
            ahead[:0] = entry.link.split("/")
    return "/".join(done)


def _dangling(size: int = 0) -> NoReturn:
    raise OSError("it is a link to something that the archive does not hold")


def _through_links(
    entries: Mapping[str, Entry], where: str, is_stray: Callable[[str], bool]
) -> Iterator[tuple[str, Entry]]:
    """The files that a walk of the unpacked tree finds, if it follows links."""
    children = defaultdict[str, set[str]](set)
    for path, entry in entries.items():
        if entry.is_folder:
            children.setdefault(path, set())
        while path:
            path, name = posixpath.split(path)
            children[path].add(name)
    ahead, room = [("", "", 0)], len(entries) + limits.LINKED_FILES
    while ahead:
        shown, folder, links = ahead.pop()
        room -= len(children[folder])
        if links > limits.FOLDER_DEPTH or room < 0:
            raise DetbenchError(
                f"{where} has links that are nested deeper than the limit of "
                f"{limits.FOLDER_DEPTH}, or that add more than {limits.LINKED_FILES:,} files"
            )
        for name in children[folder]:
            if is_stray(name):
                continue
            target = _resolved(path := posixpath.join(folder, name), entries)
            if target is not None and target in children:
                ahead.append((f"{shown}{name}/", target, links + (target != path)))
            else:
                lost = Entry(path, _dangling, _dangling)
                yield shown + name, lost if target is None else entries.get(target, lost)


def unpacked(
    listed: Iterable[Entry], where: str, is_stray: Callable[[str], bool]
) -> Iterable[tuple[str, Entry]]:
    """Each file with its path, less the stray ones. Of two with one path, the later counts."""
    entries, strays = {}, set()
    for entry in listed:
        if not _PLAIN_NAME.fullmatch(path := entry.name):
            path = _tidy(path)
            if any(map(is_stray, path.split("/"))):
                strays.add(path)
        entries[path] = entry
    if any(entry.link is not None for entry in entries.values()):
        return _through_links(entries, where, is_stray)
    return [(path, e) for path, e in entries.items() if not e.is_folder and path not in strays]
