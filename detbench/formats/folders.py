"""A file, a gzipped file, a folder or an archive, as named members that are read in place."""

from __future__ import annotations

import io
import os
import posixpath
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import IO, NamedTuple, NoReturn

from detbench.base import limits
from detbench.base.errors import DetbenchError, encodable, first_few, unreadable
from detbench.base.files import PathLike, note_found, note_inputs, note_read

_CHUNK, _SMALL_FILE = 1 << 24, 1 << 14
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
ARCHIVES = (".zip", *_TARS)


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
        """The file in a form that can be read twice. A pipe cannot, so it is read now."""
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
    """The files of a source, sorted by name. A folder and its archives give the same."""

    where: str
    members: list[Member]
    is_one_file: bool = False

    @property
    def name(self) -> str:
        return folder_name(self.where)

    def ending(self, suffix: str) -> list[Member]:
        """The files of this kind. They count as inputs from now on, even if they stay unread."""
        members = _ending(self.members, suffix)
        note_found(member.where for member in members)
        return members

    def is_json(self) -> bool:
        return bool(self.ending(".json")) and not self.ending(".txt")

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
                _refuse_namesakes(files[stem], member)
            files[stem] = member
        names = list(folders)
        if len(names) > 1:
            names = [name for name in names if not folders[name].keys().isdisjoint(wanted)] or names
            names = [name for name in names if posixpath.basename(name) in preferred] or names
        if len(names) > 1:
            listed = first_few(name or "." for name in sorted(names))
            raise DetbenchError(
                f"{self.where} has {suffix} files in several folders ({listed}); give one of them"
            )
        files = folders[names[0]] if names else {}
        note_found([member.where for member in files.values()])
        return files if list(files) == (stems := sorted(files)) else {s: files[s] for s in stems}


def folder_name(path: str) -> str:
    """The name of a folder, or that of an archive without its suffix."""
    name = encodable(os.path.basename(os.path.abspath(path)))
    return next((name[: -len(end)] for end in ARCHIVES if name.lower().endswith(end)), name)


def _ending(members: list[Member], suffix: str) -> list[Member]:
    return [member for member in members if member.name.lower().endswith(suffix)]


def _read_limited(read: Callable[[int], bytes], where: str, size: int = _CHUNK) -> bytes:
    chunks, total = [], 0
    while chunk := read(size):
        total += len(chunk)
        limits.check_size(where, total, limits.FILE_BYTES)
        chunks.append(chunk)
    return b"".join(chunks)


def _gunzipped(file: str | IO[bytes], where: str) -> bytes:
    import gzip

    with gzip.open(file) as packed:
        if len(start := packed.read(8 * _CHUNK)) < 8 * _CHUNK:
            return start
        # Seeking measures a large file without holding it, in case it is past the limit.
        limits.check_size(where, packed.seek(limits.FILE_BYTES + 1), limits.FILE_BYTES)
        packed.seek(len(start))
        return start + packed.read()


def _gunzipped_pieces(file: str | IO[bytes], size: int) -> Iterator[bytes]:
    import gzip

    with gzip.open(file) as packed:
        yield from iter(partial(packed.read, min(size, _CHUNK)), b"")


def _read_file(path: str) -> bytes:
    note_read(path)
    if path.lower().endswith(".gz"):
        return _gunzipped(path, path)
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
    note_read(path)
    if path.lower().endswith(".gz"):
        yield from _gunzipped_pieces(path, size)
        return
    # A read takes the room that it asks for, even if the file is far smaller.
    size = min(size, os.stat(path).st_size or _CHUNK)
    with open(path, "rb") as stream:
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


def listing(files: Iterable[Member]) -> list[Member]:
    """The members in order. Neither of a file and its gzipped namesake can be read."""
    members = sorted(files, key=itemgetter(0))
    if len(set(map(itemgetter(0), members))) < len(members):
        for place, (first, second) in enumerate(pairwise(members.copy())):
            if first.name == second.name:
                refuse = partial(_refuse_namesakes, first, second)
                members[place] = Member(first.name, first.where, refuse, refuse)
                members[place + 1] = Member(second.name, second.where, refuse, refuse)
    return members


def _refuse_namesakes(first: Member, second: Member, size: int = 0) -> NoReturn:
    raise DetbenchError(f"{first.where} and {second.where} have the same name; remove one")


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
        members = listing(_walk(folder, "", indirect))
    except OSError as error:
        raise unreadable(error.filename or folder, error) from error
    # The record cannot know these by the names of their members.
    note_inputs(*indirect)
    return members


def _archived(
    archive: str, path: str, load: Callable[[], bytes], pieces: Callable[[int], Iterator[bytes]]
) -> Member:
    path = path if path.isascii() else encodable(path)
    where = f"{archive}/{path}"
    if path[-3:].lower() != ".gz":
        return Member(path, where, load, pieces)
    return Member(
        path[:-3],
        where,
        lambda: _gunzipped(io.BytesIO(load()), where),
        lambda size: _gunzipped_pieces(io.BytesIO(load()), size),
    )


def _open_archive(archive: Member, file_limit: int, stack: ExitStack) -> Folder:
    from detbench.formats.archives import open_tar, open_zip, reading, unpacked

    where, shown = archive.where, encodable(archive.where)
    note_inputs(where)
    with reading(where, OSError):
        file = io.BytesIO(archive.read()) if archive.unpack else open(where, "rb")  # noqa: SIM115
    stack.enter_context(file)
    if where.lower().endswith(".zip"):
        entries = stack.enter_context(open_zip(file, where))
    else:
        entries = stack.enter_context(open_tar(file, where, file_limit))
    files = unpacked(entries, where, _is_stray)
    return Folder(where, listing(_archived(shown, path, e.load, e.pieces) for path, e in files))


def _lone_archive(folder: Folder) -> Member | None:
    members = folder.members
    if len(members) == 1 and members[0].where.lower().endswith(_TARS):
        return members[0]
    if any(member.name.lower().endswith((".txt", ".xml")) for member in members):
        return None
    zips = [member for member in members if member.where.lower().endswith(".zip")]
    return zips[0] if len(zips) == 1 else None


def _share_data(*folders: Folder) -> bool:
    kinds = (".json", ".bin", ".feather")
    return any(all(_ending(folder.members, kind) for folder in folders) for kind in kinds)


@contextmanager
def open_folder(path: PathLike, streamed: bool = False) -> Iterator[Folder]:
    """Open a file, a folder or an archive.

    What holds a zip and no loose data, or only a tar, stands for that archive.
    `streamed` says that its files will be read in pieces, which allows larger ones.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise DetbenchError(f"expected a path or detbench.Boxes, not {type(path).__name__}")
    where = os.fspath(path)
    if not os.path.exists(where):
        raise DetbenchError(f"cannot read {where}: no such file or folder")
    file_limit = limits.STREAMED_BYTES if streamed else limits.FILE_BYTES
    with ExitStack() as stack:
        if os.path.isdir(where):
            folder = Folder(where, files_under(where))
        elif where.lower().endswith(ARCHIVES):
            folder = _open_archive(Member(where, where), file_limit, stack)
        else:
            yield Folder(where, [one_file(where)], is_one_file=True)
            return
        if archive := _lone_archive(folder):
            inner = _open_archive(archive, file_limit, stack)
            folder = folder if _share_data(folder, inner) else inner
        yield folder
