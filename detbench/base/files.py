"""Writing files whole or not at all."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from detbench.base.errors import DetbenchError

PathLike: TypeAlias = str | os.PathLike[str]
_SQLITE = b"SQLite format 3\0"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    if path == "":
        raise DetbenchError("cannot write to an empty path")
    target = Path(path)
    try:
        if target.is_char_device() or target.is_fifo():
            # Renaming over /dev/null or a pipe would destroy it.
            yield target
            return
        target = Path(os.path.realpath(target))
        if target.is_file():
            with target.open("rb") as old:
                if old.read(len(_SQLITE)) == _SQLITE:
                    raise DetbenchError(f"{path} is a database, perhaps a history; not overwritten")
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = target.parent / f".{os.urandom(6).hex()}.part"
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise DetbenchError(f"cannot write {path}: {error.strerror or error}") from error


def write_file(path: PathLike, content: str | bytes) -> None:
    """Write `content`, as UTF-8 if it is text."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def file_name(name: str) -> str:
    """A user's name made safe as a file name; different names stay different."""
    safe = re.sub(r"[^\w.=+-]", "_", name).lstrip(".")[:80]
    return safe if safe == name and name else f"{safe}-{zlib.crc32(name.encode()):08x}"


def is_stale(path: PathLike) -> bool:
    """Whether an earlier run has left a file here. A pipe or a terminal holds nothing."""
    return os.path.isfile(path) and os.path.getsize(path) > 0


def replace_stale(path: PathLike, content: str | bytes) -> None:
    if is_stale(path):
        write_file(path, content)
