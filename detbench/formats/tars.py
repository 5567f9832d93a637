"""Tar archives, plain or compressed, as the names of their files and a way to read each."""

from __future__ import annotations

import tarfile
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import IO

from detbench.base import limits
from detbench.formats.archives import Entry, reading

_CHUNK, _KEPT_IN_MEMORY = 1 << 20, 1 << 28


def _reading_tar(where: str) -> AbstractContextManager[None]:
    return reading(where, tarfile.TarError)


def _listing(archive: tarfile.TarFile, where: str, file_limit: int) -> list[tarfile.TarInfo]:
    """A tar has no index, so each header is checked before what follows it is unpacked."""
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
        with _reading_tar(f"{where}/{info.name}"):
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
        with _reading_tar(where):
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
