"""A file, a gzipped file, a folder or an archive, as named members that are read in place."""

from __future__ import annotations

import os
import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from detbench.base import limits
from detbench.base.errors import DetbenchError, encodable, some, unreadable
from detbench.base.files import PathLike
from detbench.base.inputs import note_found, note_inputs, note_read

_CHUNK, _SMALL_FILE = 1 << 24, 1 << 14
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
ARCHIVES = (".zip", *_TARS)

# Nearly all of the thousands of names in an archive are like this, and need no tidying.
_PLAIN_NAME = re.compile(r"([a-zA-Z0-9][\w.-]*/)*[a-zA-Z0-9][\w.-]*", re.ASCII)


class Member(NamedTuple):
    """One file. `name` is its path within the source, and `where` is for messages."""

    name: str
    where: str
    unpack: Callable[[], bytes] | None = None  # where `where` is not a path to open
    unpack_pieces: Callable[[int], Iterator[bytes]] | None = None

    @property
    def stem(self) -> str:
        return self.name.rpartition("/")[2].rsplit(".", 1)[0]

    def read(self) -> bytes:
        try:
            return self.unpack() if self.unpack else _read_file(self.where)
        except (OSError, EOFError, zlib.error) as error:
            raise unreadable(self.where, error) from error

    def rereadable(self) -> Member:
        """A pipe can be read only once, so it is read now."""
        if self.unpack or os.path.isfile(self.where):
            return self
        contents = self.read()
        return self._replace(unpack=lambda: contents, unpack_pieces=lambda _: iter([contents]))

    def pieces(self, size: int, limit: int | None = None) -> Iterator[bytes]:
        """The file in pieces of at most this size, for one that is too large to hold."""
        total, limit = 0, limit or limits.STREAMED_BYTES
        try:
            if not self.unpack_pieces:
                limits.check_size(self.where, os.stat(self.where).st_size, limit)
            for piece in (self.unpack_pieces or partial(_file_pieces, self.where))(size):
                total += len(piece)
                limits.check_size(self.where, total, limit)
                yield piece
        except (OSError, EOFError, zlib.error) as error:
            raise unreadable(self.where, error) from error

    def text(self) -> str:
        try:
            return self.read().decode().removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            message = f"{self.where}, line {line}: not UTF-8 text; save the file as UTF-8"
            raise DetbenchError(message) from error


class Folder(NamedTuple):
    where: str
    members: list[Member]
    is_one_file: bool = False

    def ending(self, suffix: str) -> list[Member]:
        """The files of this kind. They count as inputs from now on, even if they stay unread."""
        found = _ending(self.members, suffix)
        note_found(member.where for member in found)
        return found

    def by_stem(
        self, suffix: str, preferred: Collection[str] = (), wanted: Collection[str] = ()
    ) -> dict[str, Member]:
        """The files of the one folder that holds the data, wherever it is in the source.

        Among several, those that hold a `wanted` stem win, and then those with a `preferred` name.
        """
        if self.is_one_file:
            return {self.members[0].stem: self.members[0]}
        folders, end = defaultdict[str, dict[str, Member]](dict), -len(suffix)
        for member in _ending(self.members, suffix):
            folder, _, name = member.name.rpartition("/")
            files, stem = folders[folder], name[:end]
            if stem in files:
                raise DetbenchError(f"{files[stem].where} and {member.where} have the same name")
            files[stem] = member
        names = list(folders)
        if len(names) > 1:
            names = [name for name in names if not folders[name].keys().isdisjoint(wanted)] or names
            names = [name for name in names if posixpath.basename(name) in preferred] or names
        if len(names) > 1:
            found = some(name or "." for name in sorted(names))
            raise DetbenchError(
                f"{self.where} has {suffix} files in several folders ({found}); give one of them"
            )
        files = folders[names[0]] if names else {}
        note_found([member.where for member in files.values()])
        return files if list(files) == (stems := sorted(files)) else {s: files[s] for s in stems}

    def text_files(
        self, preferred: Collection[str] = (), wanted: Collection[str] = ()
    ) -> dict[str, Member]:
        """As `by_stem` for .txt files, of which there must be at least one."""
        files = self.by_stem(".txt", preferred, wanted)
        if not files:
            raise DetbenchError(f"{self.where} holds no .txt files")
        return files


def _ending(members: list[Member], suffix: str) -> list[Member]:
    return sorted(
        [each for each in members if each.name.lower().endswith(suffix)], key=itemgetter(0)
    )


def _read_limited(read: Callable[[int], bytes], where: str, size: int = _CHUNK) -> bytes:
    chunks, total = [], 0
    while chunk := read(size):
        total += len(chunk)
        limits.check_size(where, total, limits.FILE_BYTES)
        chunks.append(chunk)
    return b"".join(chunks)


def _read_file(path: str) -> bytes:
    note_read(path)
    if path.lower().endswith(".gz"):
        import gzip

        with gzip.open(path) as packed:
            if len(start := packed.read(8 * _CHUNK)) < 8 * _CHUNK:
                return start
            # Seeking measures a large file without holding it, in case it is past the limit.
            limits.check_size(path, packed.seek(limits.FILE_BYTES + 1), limits.FILE_BYTES)
            packed.seek(len(start))
            return start + packed.read()
    # Thousands of tiny files are the common case, and open() costs twice as much.
    descriptor = os.open(path, _READ_ONLY)
    try:
        start, more = os.read(descriptor, _SMALL_FILE), b""
        if len(start) < _SMALL_FILE and not (more := os.read(descriptor, 1)):
            return start
        size = os.fstat(descriptor).st_size
        limits.check_size(path, size, limits.FILE_BYTES)
        if size:
            os.lseek(descriptor, 0, os.SEEK_SET)
            return _read_limited(partial(os.read, descriptor), path, size)
        # A pipe has no size, and cannot be read again.
        return start + more + _read_limited(partial(os.read, descriptor), path)
    finally:
        os.close(descriptor)


def _file_pieces(path: str, size: int) -> Iterator[bytes]:
    import gzip

    note_read(path)
    on_disk, is_packed = os.stat(path).st_size, path.lower().endswith(".gz")
    # A read takes the room that it asks for, even if the file is far smaller.
    size = min(size, _CHUNK if is_packed or not on_disk else on_disk)
    with gzip.open(path) if is_packed else open(path, "rb") as stream:
        yield from iter(partial(stream.read, size), b"")


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _without_gz(name: str) -> str:
    return name[:-3] if name.lower().endswith(".gz") else name


def one_file(path: PathLike) -> Member:
    """A single file, gzipped or not."""
    where = os.fspath(path)
    note_inputs(where)
    return Member(encodable(_without_gz(os.path.basename(where))), where)


def _walk(folder: str, prefix: str, indirect: list[str]) -> Iterator[Member]:
    if prefix.count("/") > limits.FOLDER_DEPTH:
        raise DetbenchError(f"{folder} is nested deeper than the limit of {limits.FOLDER_DEPTH}")
    with os.scandir(folder) as entries:
        for entry in entries:
            name, path = entry.name, entry.path
            if _is_stray(name):
                continue
            if entry.is_dir():
                yield from _walk(path, f"{prefix}{name}/", indirect)
                continue
            if entry.is_symlink():
                indirect.append(path)
            name = prefix + (_without_gz(name) if name[-1] in "zZ" else name)
            if path.isascii() or encodable(path) == path:
                yield Member(name, path)
            else:
                # Names end up in JSON, Parquet and SQLite, which hold only UTF-8.
                indirect.append(path)
                readers = partial(_read_file, path), partial(_file_pieces, path)
                yield Member(encodable(name), encodable(path), *readers)


def files_under(folder: str) -> list[Member]:
    """The files in a folder and its subfolders, without looking into archives."""
    indirect: list[str] = []
    try:
        members = list(_walk(folder, "", indirect))
    except OSError as error:
        raise unreadable(error.filename or folder, error) from error
    # The record cannot know these by the names of their members.
    note_inputs(*indirect)
    return members


@contextmanager
def _open_archive(where: str, file_limit: int) -> Iterator[Folder]:
    if where.lower().endswith(".zip"):
        from detbench.formats.zips import open_zip

        opened = open_zip(where)
    else:
        from detbench.formats.tars import open_tar

        opened = open_tar(where, file_limit)
    note_inputs(where)
    with opened as files:
        members, shown = [], encodable(where)
        for name, load, pieces in files:
            if not _PLAIN_NAME.fullmatch(name):
                name = encodable(posixpath.normpath(name.replace("\\", "/")))
                if any(map(_is_stray, name.split("/"))):
                    continue
            members.append(Member(name, f"{shown}/{name}", load, pieces))
        yield Folder(where, members)


def _lone_archive(folder: Folder) -> Member | None:
    members = folder.members
    if len(members) == 1 and members[0].where.lower().endswith(_TARS):
        return members[0]
    if any(member.name.lower().endswith((".txt", ".xml")) for member in members):
        return None
    zips = _ending(members, ".zip")
    return zips[0] if len(zips) == 1 else None


@contextmanager
def open_folder(path: PathLike, streamed: bool = False) -> Iterator[Folder]:
    """Whatever is at `path`. A folder with a zip and no text, or only a tar, stands for that.

    `streamed` says that its files will be read in pieces, which allows larger ones.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise DetbenchError(f"expected a path or detbench.Boxes, not {type(path).__name__}")
    where = os.fspath(path)
    if os.path.isdir(where):
        source = Folder(where, files_under(where))
        if (archive := _lone_archive(source)) is None:
            yield source
            return
        where = archive.where
    if not os.path.exists(where):
        raise DetbenchError(f"cannot read {where}: no such file or folder")
    if where.lower().endswith(ARCHIVES):
        file_limit = limits.STREAMED_BYTES if streamed else limits.FILE_BYTES
        with _open_archive(where, file_limit) as source:
            yield source
    else:
        yield Folder(where, [one_file(where)], is_one_file=True)
