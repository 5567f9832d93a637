"""Zip and tar archives, as the names of their files and a way to read each."""

from __future__ import annotations

import lzma
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO

from detbench.base import limits
from detbench.base.errors import DetbenchError, unreadable

Files = list[tuple[str, Callable[[], bytes]]]

_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, KeyError, zlib.error, lzma.LZMAError)
_UTF8_FLAG = 0x800
_CHUNK, _KEPT_IN_MEMORY = 1 << 20, 1 << 28


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except DetbenchError:
        raise
    except (*_DAMAGE, zipfile.BadZipFile, tarfile.TarError) as error:
        raise unreadable(where, error) from error


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Info-ZIP and macOS write UTF-8 without the flag, which zipfile then reads as cp437."""
    if not info.flag_bits & _UTF8_FLAG and not info.filename.isascii():
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


@contextmanager
def open_zip(where: str) -> Iterator[Files]:
    # Opening and closing a member counts references in the archive without a lock of its own.
    bookkeeping = threading.Lock()

    def load(info: zipfile.ZipInfo) -> bytes:
        if info.file_size > limits.FILE_BYTES:
            limits.check_size(f"{where}/{_zip_name(info)}", info.file_size, limits.FILE_BYTES)
        try:
            with bookkeeping:
                stream = archive.open(info)
            try:
                return stream.read(info.file_size + 1)
            finally:
                with bookkeeping:
                    stream.close()
        except (*_DAMAGE, zipfile.BadZipFile) as error:
            raise unreadable(f"{where}/{_zip_name(info)}", error) from error

    with _reading(where):
        archive = zipfile.ZipFile(where)
    with archive:
        infos = archive.infolist()
        limits.check_size(where, sum(info.file_size for info in infos), limits.ARCHIVE_BYTES)
        yield [(_zip_name(i), partial(load, i)) for i in infos if not i.filename.endswith("/")]


def _listing(archive: tarfile.TarFile, where: str) -> list[tarfile.TarInfo]:
    """A tar has no index, so each header is checked before what follows it is unpacked."""
    infos, total = [], 0
    for info in archive:
        total += info.size
        limits.check_size(f"{where}/{info.name}", info.size, limits.FILE_BYTES)
        limits.check_size(where, max(total, info.offset), limits.ARCHIVE_BYTES)
        infos.append(info)
    return [info for info in infos if info.isfile() or info.islnk() or info.issym()]


def _copy(stream: IO[bytes], size: int, copy: IO[bytes]) -> None:
    stream.seek(0)
    # Reading on into the padding makes the stream compare its checksum.
    while copy.tell() < size + _CHUNK and (chunk := stream.read(_CHUNK)):
        copy.write(chunk)


@contextmanager
def open_tar(where: str) -> Iterator[Files]:
    one_at_a_time = threading.Lock()

    def load(info: tarfile.TarInfo) -> bytes:
        with _reading(f"{where}/{info.name}"), one_at_a_time:
            if (stream := archive.extractfile(info)) is None:
                raise ValueError("it is a link to something other than a file")
            return stream.read()

    with ExitStack() as stack:
        with _reading(where):
            file: IO[bytes] = stack.enter_context(open(where, "rb"))
            try:
                listed = stack.enter_context(tarfile.open(fileobj=file, encoding="utf-8"))
            except tarfile.ReadError as error:
                raise ValueError("it is not a tar archive, or it is damaged") from error
            infos = _listing(listed, where)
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
        yield [(info.name, partial(load, info)) for info in infos]
