"""Zip and tar archives, as the files that unpacking them would leave."""

import lzma
import posixpath
import re
import stat
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, NamedTuple, NoReturn

from detbench.base import limits
from detbench.base.errors import DetbenchError, unreadable

DAMAGE = (OSError, EOFError, RuntimeError, ValueError, KeyError, zlib.error, lzma.LZMAError)
# Nearly all of the thousands of names in an archive are like this, and need no tidying.
_PLAIN_NAME = re.compile(r"([a-zA-Z0-9][\w.-]*/)*[a-zA-Z0-9][\w.-]*", re.ASCII)
_MOST_HOPS = 40  # as in Linux
_UTF8_FLAG, _LONGEST_LINK = 0x800, 4096
_CHUNK, _KEPT_IN_MEMORY = 1 << 20, 1 << 28


class Entry(NamedTuple):
    """A file, with ways to read it whole and in pieces; a symbolic link; or a folder."""

    name: str
    load: Callable[[], bytes]
    pieces: Callable[[int], Iterator[bytes]]
    link: str | None = None
    is_folder: bool = False


@contextmanager
def reading(where: str, format_error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except DetbenchError:
        raise
    except (*DAMAGE, format_error) as error:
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


def _zip_name(info: zipfile.ZipInfo) -> str:
    """A name. Info-ZIP and macOS write UTF-8 without the flag, so zipfile reads cp437."""
    if not info.flag_bits & _UTF8_FLAG and not info.filename.isascii():
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


@contextmanager
def open_zip(file: IO[bytes], where: str) -> Iterator[list[Entry]]:
    # Opening and closing a member counts references in the archive without a lock of its own.
    bookkeeping = threading.Lock()

    def load(info: zipfile.ZipInfo) -> bytes:
        if info.file_size > limits.FILE_BYTES:
            limits.check_size(f"{where}/{_zip_name(info)}", info.file_size, limits.FILE_BYTES)
        return b"".join(pieces(info, info.file_size + 1))

    def pieces(info: zipfile.ZipInfo, size: int) -> Iterator[bytes]:
        try:
            with bookkeeping:
                stream = archive.open(info)
            try:
                yield from iter(partial(stream.read, size), b"")
            finally:
                with bookkeeping:
                    stream.close()
        except (*DAMAGE, zipfile.BadZipFile) as error:
            raise unreadable(f"{where}/{_zip_name(info)}", error) from error

    def entry(info: zipfile.ZipInfo) -> Entry:
        name, link = _zip_name(info), None
        # `zip -y` stores a link as a file that holds its target.
        if stat.S_ISLNK(info.external_attr >> 16):
            link = next(pieces(info, _LONGEST_LINK), b"").decode(errors="surrogateescape")
        is_folder = name.endswith(("/", "\\"))
        return Entry(name, partial(load, info), partial(pieces, info), link, is_folder)

    with reading(where, zipfile.BadZipFile):
        archive = zipfile.ZipFile(file)
    with archive:
        infos = archive.infolist()
        limits.check_size(where, sum(info.file_size for info in infos), limits.ARCHIVE_BYTES)
        yield list(map(entry, infos))


def _listing(archive: tarfile.TarFile, where: str, file_limit: int) -> list[tarfile.TarInfo]:
    """The headers. A tar has no index, so each is checked before what follows it is unpacked."""
    infos, total = [], 0
    for info in archive:
        total += info.size
        limits.check_size(f"{where}/{info.name}", info.size, file_limit)
        limits.check_size(where, max(total, info.offset), limits.ARCHIVE_BYTES)
        infos.append(info)
    return [info for info in infos if not info.isdev()]


def _copy(stream: IO[bytes], size: int, copy: IO[bytes]) -> None:
    stream.seek(0)
    # Reading on into the padding makes the stream compare its checksum.
    while copy.tell() < size + _CHUNK and (chunk := stream.read(_CHUNK)):
        copy.write(chunk)


@contextmanager
def open_tar(file: IO[bytes], where: str, file_limit: int) -> Iterator[list[Entry]]:
    one_at_a_time = threading.Lock()

    def load(info: tarfile.TarInfo) -> bytes:
        limits.check_size(f"{where}/{info.name}", info.size, limits.FILE_BYTES)
        return b"".join(pieces(info, -1))

    def pieces(info: tarfile.TarInfo, size: int) -> Iterator[bytes]:
        with reading(f"{where}/{info.name}", tarfile.TarError):
            with one_at_a_time:
                stream = archive.extractfile(info)
            if stream is None:
                raise ValueError("it is a link to something other than a file")
            while True:
                with one_at_a_time:
                    piece = stream.read(size)
                if not piece:
                    return
                yield piece

    def entry(info: tarfile.TarInfo) -> Entry:
        link = info.linkname if info.issym() else None
        return Entry(info.name, partial(load, info), partial(pieces, info), link, info.isdir())

    with ExitStack() as stack:
        with reading(where, tarfile.TarError):
            try:
                listed = stack.enter_context(tarfile.open(fileobj=file, encoding="utf-8"))
            except tarfile.ReadError as error:
                raise ValueError("it is not a tar archive, or it is damaged") from error
            infos = _listing(listed, where, file_limit)
            if listed.fileobj is not file:
                # A compressed stream would start again from its beginning at every step back.
                file = stack.enter_context(tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY))
                _copy(listed.fileobj, listed.offset, file)  # type: ignore[arg-type]
            # tarfile takes a damaged or missing header for the end of the archive.
            file.seek(listed.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise ValueError("the archive is damaged or cut short")
            file.seek(0)
            archive = stack.enter_context(tarfile.open(fileobj=file, mode="r:", encoding="utf-8"))
        yield list(map(entry, infos))
