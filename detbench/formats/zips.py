"""Zip archives, as the names of their files and a way to read each."""

from __future__ import annotations

import lzma
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from detbench.base import limits
from detbench.base.errors import DetbenchError, unreadable

# Each file's name, a function that reads it whole, and one that reads it in pieces of some size.
Files = list[tuple[str, Callable[[], bytes], Callable[[int], Iterator[bytes]]]]

_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, KeyError, zlib.error, lzma.LZMAError)
_UTF8_FLAG = 0x800


@contextmanager
def reading(where: str, own_error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except DetbenchError:
        raise
    except (*_DAMAGE, own_error) as error:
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
        except (*_DAMAGE, zipfile.BadZipFile) as error:
            raise unreadable(f"{where}/{_zip_name(info)}", error) from error

    with reading(where, zipfile.BadZipFile):
        archive = zipfile.ZipFile(where)
    with archive:
        infos = archive.infolist()
        limits.check_size(where, sum(info.file_size for info in infos), limits.ARCHIVE_BYTES)
        files = [info for info in infos if not info.filename.endswith("/")]
        yield [(_zip_name(info), partial(load, info), partial(pieces, info)) for info in files]
