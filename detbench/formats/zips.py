"""Zip archives, as the names of their files and a way to read each."""

from __future__ import annotations

import stat
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

from detbench.base import limits
from detbench.base.errors import unreadable
from detbench.formats.archives import DAMAGE, Entry, reading

_UTF8_FLAG, _LONGEST_LINK = 0x800, 4096


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Info-ZIP and macOS write UTF-8 without the flag, which zipfile then reads as cp437."""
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
