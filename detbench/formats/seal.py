"""A checksum of a whole Parquet file, since the format's own leave out headers and the footer.

It stands just before the footer, where readers do not look. A program that rewrites the file
therefore drops it, whereas it would copy a checksum in the metadata.
"""

from __future__ import annotations

import os
import zlib
from typing import IO

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike

_MARK, _CHUNK = b"detbench crc32 ", 1 << 22
_SIZE = len(_MARK) + 8


def _footer(file: IO[bytes]) -> tuple[int, bytes]:
    """Where the footer starts, and all from there on. A file ends in its length and `PAR1`."""
    end = file.seek(-8, os.SEEK_END)
    return file.seek(max(0, end - int.from_bytes(file.read(4), "little"))), file.read()


def _seal_of(file: IO[bytes], body: int, footer: bytes) -> bytes:
    checksum = file.seek(0)
    for start in range(0, body, _CHUNK):
        checksum = zlib.crc32(file.read(min(_CHUNK, body - start)), checksum)
    return _MARK + b"%08x" % zlib.crc32(footer, checksum)


def add_seal(path: PathLike) -> None:
    with open(path, "rb+") as file:
        start, footer = _footer(file)
        seal = _seal_of(file, start, footer)
        file.seek(start)
        file.write(seal + footer)


def check_seal(path: str) -> None:
    """Refuse a file that has changed since it was sealed. One without a seal passes."""
    with open(path, "rb") as file:
        start, footer = _footer(file)
        body = file.seek(max(0, start - _SIZE))
        seal = file.read(_SIZE)
        if seal.startswith(_MARK) and seal != _seal_of(file, body, footer):
            raise DetbenchError(f"{path} is damaged: it fails its checksum; convert it again")
