"""A file, a gzipped file, a folder or a zip, as named members that are read in place."""

from __future__ import annotations

import os
import posixpath
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from detbench.base import limits
from detbench.base.errors import DetbenchError, some
from detbench.base.files import PathLike

_CHUNK, _SMALL_FILE = 1 << 24, 1 << 14
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class Member(NamedTuple):
    """One file. `name` is its path within the source, and `where` is for messages."""

    name: str
    where: str
    unpack: Callable[[], bytes] | None = None  # for a member of an archive

    @property
    def stem(self) -> str:
        return self.name.rpartition("/")[2].rsplit(".", 1)[0]

    def read(self) -> bytes:
        try:
            return self.unpack() if self.unpack else _read_file(self.where)
        except (OSError, EOFError, zlib.error) as error:
            raise _unreadable(self.where, error) from error

    def text(self) -> str:
        try:
            return self.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            message = f"{self.where}, line {line}: not UTF-8 text; save the file as UTF-8"
            raise DetbenchError(message) from error


class Folder(NamedTuple):
    where: str
    members: list[Member]
    is_one_file: bool = False

    def ending(self, suffix: str) -> list[Member]:
        found = [member for member in self.members if member.name.lower().endswith(suffix)]
        return sorted(found, key=itemgetter(0))

    def by_stem(
        self, suffix: str, preferred: Collection[str] = (), wanted: Collection[str] = ()
    ) -> dict[str, Member]:
        """The files of the one folder that holds the data, wherever it is in the source.

        Among several, those that hold a `wanted` stem win, and then those with a `preferred` name.
        """
        if self.is_one_file:
            return {self.members[0].stem: self.members[0]}
        folders: dict[str, dict[str, Member]] = {}
        for member in self.ending(suffix):
            folder, _, name = member.name.rpartition("/")
            files, stem = folders.setdefault(folder, {}), name[: -len(suffix)]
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
        return {stem: files[stem] for stem in sorted(files)}

    def text_files(
        self, preferred: Collection[str] = (), wanted: Collection[str] = ()
    ) -> dict[str, Member]:
        """As `by_stem` for .txt files, of which there must be at least one."""
        files = self.by_stem(".txt", preferred, wanted)
        if not files:
            raise DetbenchError(f"{self.where} holds no .txt files")
        return files


def _unreadable(where: str, error: Exception) -> DetbenchError:
    return DetbenchError(f"cannot read {where}: {getattr(error, 'strerror', None) or error}")


def _check_size(where: str, size: int, limit: int = limits.FILE_BYTES) -> None:
    if size > limit:
        raise DetbenchError(f"{where} holds more than {limit >> 30} GiB, which is the limit")


def _read_limited(read: Callable[[int], bytes], where: str, size: int = _CHUNK) -> bytes:
    chunks, total = [], 0
    while chunk := read(size):
        total += len(chunk)
        _check_size(where, total)
        chunks.append(chunk)
    return b"".join(chunks)


def _read_file(path: str) -> bytes:
    if path.lower().endswith(".gz"):
        import gzip

        with gzip.open(path) as packed:
            if len(start := packed.read(8 * _CHUNK)) < 8 * _CHUNK:
                return start
            # Seeking measures a large file without holding it, in case it is past the limit.
            _check_size(path, packed.seek(limits.FILE_BYTES + 1))
            packed.seek(len(start))
            return start + packed.read()
    # Thousands of tiny files are the common case, and open() costs twice as much.
    descriptor = os.open(path, _READ_ONLY)
    try:
        start, more = os.read(descriptor, _SMALL_FILE), b""
        if len(start) < _SMALL_FILE and not (more := os.read(descriptor, 1)):
            return start
        size = os.fstat(descriptor).st_size
        _check_size(path, size)
        if size:
            os.lseek(descriptor, 0, os.SEEK_SET)
            return _read_limited(partial(os.read, descriptor), path, size)
        # A pipe has no size, and cannot be read again.
        return start + more + _read_limited(partial(os.read, descriptor), path)
    finally:
        os.close(descriptor)


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _without_gz(name: str) -> str:
    return name[:-3] if name.lower().endswith(".gz") else name


def one_file(path: PathLike) -> Member:
    """A single file, gzipped or not."""
    where = os.fspath(path)
    return Member(_without_gz(os.path.basename(where)), where)


def _walk(folder: str, prefix: str) -> Iterator[Member]:
    if prefix.count("/") > limits.FOLDER_DEPTH:
        raise DetbenchError(f"{folder} is nested deeper than the limit of {limits.FOLDER_DEPTH}")
    with os.scandir(folder) as entries:
        for entry in entries:
            if _is_stray(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            else:
                yield Member(prefix + _without_gz(entry.name), entry.path)


@contextmanager
def _open_zip(where: str) -> Iterator[Folder]:
    import lzma
    import threading
    import zipfile

    damage = (zipfile.BadZipFile, RuntimeError, ValueError, lzma.LZMAError)
    # Opening and closing a member counts references in the archive without a lock of its own.
    bookkeeping = threading.Lock()

    def load(info: zipfile.ZipInfo) -> bytes:
        _check_size(f"{where}/{info.filename}", info.file_size)
        try:
            with bookkeeping:
                stream = archive.open(info)
            try:
                return stream.read(info.file_size + 1)
            finally:
                with bookkeeping:
                    stream.close()
        except damage as error:
            raise _unreadable(f"{where}/{info.filename}", error) from error

    try:
        archive = zipfile.ZipFile(where)
    except (OSError, *damage) as error:
        raise _unreadable(where, error) from error
    with archive:
        _check_size(where, sum(info.file_size for info in archive.infolist()), limits.ARCHIVE_BYTES)
        members = []
        for info in archive.infolist():
            name = posixpath.normpath(info.filename.replace("\\", "/"))
            if not info.filename.endswith("/") and not any(map(_is_stray, name.split("/"))):
                members.append(Member(name, f"{where}/{name}", partial(load, info)))
        yield Folder(where, members)


@contextmanager
def open_folder(path: PathLike) -> Iterator[Folder]:
    """Whatever is at `path`. A folder that holds a zip and no text stands for that zip."""
    if not isinstance(path, (str, os.PathLike)):
        raise DetbenchError(f"expected a path or detbench.Boxes, not {type(path).__name__}")
    where = os.fspath(path)
    if os.path.isdir(where):
        try:
            source = Folder(where, list(_walk(where, "")))
        except OSError as error:
            raise _unreadable(error.filename or where, error) from error
        has_text = any(member.name.lower().endswith((".txt", ".xml")) for member in source.members)
        if has_text or len(source.ending(".zip")) != 1:
            yield source
            return
        where = source.ending(".zip")[0].where
    if not os.path.exists(where):
        raise DetbenchError(f"cannot read {where}: no such file or folder")
    if where.lower().endswith(".zip"):
        with _open_zip(where) as source:
            yield source
    else:
        yield Folder(where, [one_file(where)], is_one_file=True)
