"""Files written whole or not at all and never over an input, and paths cut short for messages."""

import os
import re
import signal
import sys
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import TypeAlias

from detbench.base.errors import DetbenchError, encodable, expect_path

PathLike: TypeAlias = str | os.PathLike[str]
UNFINISHED = "this run has not finished: it is still going, or it was killed"
_SQLITE = b"SQLite format 3\0"
_MOST_LINKS = 40
_SLASH = re.escape(os.sep)
# A word with a slash in it, up to the first. A path may follow a quote, a bracket or `tags=`.
_PATH_START = re.compile(rf"""(?<![^\s(\['"`=])[^\s(\['"`={_SLASH}]*{_SLASH}""")


@dataclass(eq=False, repr=False)
class _Record:
    named: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)  # the files of folders
    outputs: dict[str, str] = field(default_factory=dict)  # by what a message calls them


_record: ContextVar[_Record | None] = ContextVar("record", default=None)


@contextmanager
def one_command() -> Iterator[None]:
    """Keep a record for the length of this block. Outside one, any file may be written."""
    token = _record.set(_Record())
    try:
        yield
    finally:
        _record.reset(token)


def note_inputs(*paths: str) -> None:
    """Record paths of any kind, even links and files that do not exist yet."""
    if record := _record.get():
        record.named.update(paths)
        _refuse_clash(record.outputs, paths, ())


def note_found(paths: Iterable[str]) -> None:
    """Record files of a folder. Links among them must also go to `note_inputs`."""
    if record := _record.get():
        listed = list(paths)
        record.listed.update(listed)
        _refuse_clash(record.outputs, (), listed)


def note_read(path: str) -> None:
    """Record a file that is read. This is cheap, since only the writer checks for a clash."""
    if record := _record.get():
        record.listed.add(path)


def declare_outputs(outputs: Mapping[str, str]) -> None:
    """Say what the command will write, so that a clash stops it before the work and any write."""
    taken: dict[str, str] = {}
    for label, path in outputs.items():
        place = os.path.realpath(path)
        if place != os.devnull and taken.setdefault(place, label) != label:
            raise DetbenchError(f"{label} is also another output, {taken[place]}")
    if record := _record.get():
        record.outputs |= outputs
        _refuse_clash(outputs, record.named, record.listed)


def _refuse_clash(
    outputs: Mapping[str, str], named: Collection[str], listed: Collection[str]
) -> None:
    for label, path in outputs.items():
        if _is_among(path, named, listed):
            raise DetbenchError(f"{label} is also an input, so it is not overwritten")


def _is_among(path: str, named: Collection[str], listed: Collection[str]) -> bool:
    if not os.path.isfile(path):
        absent = [other for other in named if not os.path.exists(other)]
        return bool(absent) and os.path.realpath(path) in map(os.path.realpath, absent)
    # A file that is no link has the name of the place, which spares thousands of system calls.
    name = os.path.basename(os.path.realpath(path)).lower()
    alike = [other for other in listed if other.lower().endswith(name)]
    return any(
        os.path.exists(other) and os.path.samefile(other, path) for other in [*named, *alike]
    )


def _descriptor(path: PathLike) -> int | None:
    """The open stream that a path such as /dev/stdout stands for."""
    place = os.path.abspath(path)
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(place)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(place):
            break
        place = os.path.join(folder, os.readlink(place))
    return None


@contextmanager
def scratch_path(folder: PathLike) -> Iterator[Path]:
    """Yield a free path in a folder. What is put there goes with the block, or with Ctrl-C."""
    import shutil

    scratch = Path(folder, f".{os.urandom(6).hex()}.part")

    def remove() -> None:
        shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink(missing_ok=True)

    def interrupted(number: int, frame: FrameType | None) -> None:
        remove()
        signal.signal(number, before)
        signal.raise_signal(number)

    # Python's own handler raises, and so gets to `finally`. The command line's ends the process.
    before = signal.getsignal(signal.SIGINT)
    is_fatal = before == signal.SIG_DFL and threading.current_thread() is threading.main_thread()
    try:
        if is_fatal:
            signal.signal(signal.SIGINT, interrupted)
        yield scratch
    finally:
        remove()
        if is_fatal:
            signal.signal(signal.SIGINT, before)


@contextmanager
def _continuing(descriptor: int) -> Iterator[Path]:
    """Yield a scratch path whose content then goes to the stream, after what that holds."""
    import shutil
    import tempfile

    with scratch_path(tempfile.gettempdir()) as folder:
        folder.mkdir(0o700)
        yield (scratch := folder / "part")
        if sys.stdout:
            sys.stdout.flush()
        with scratch.open("rb") as written, open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(written, stream)


@contextmanager
def replacing(path: PathLike, may_be_database: bool = False) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    expect_path("path", path)
    if path == "":
        raise DetbenchError("cannot write to an empty path")
    if record := _record.get():
        outputs = {os.fspath(path): os.fspath(path)} | record.outputs
        _refuse_clash(outputs, record.named, record.listed)
    target = Path(path)
    try:
        if target.is_char_device() or target.is_fifo():
            # Renaming over /dev/null or a pipe would destroy it.
            yield target
            return
        if (descriptor := _descriptor(path)) is not None:
            with _continuing(descriptor) as scratch:
                yield scratch
            return
        target = Path(os.path.realpath(target))
        if target.is_file() and not may_be_database:
            with target.open("rb") as old:
                if old.read(len(_SQLITE)) == _SQLITE:
                    raise DetbenchError(f"{path} is a database, perhaps a history; not overwritten")
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_path(target.parent) as scratch:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
    except OSError as error:
        raise DetbenchError(f"cannot write {path}: {error.strerror or error}") from error


def write_file(path: PathLike, content: str | bytes) -> None:
    """Write `content`, as UTF-8 if it is text."""
    with replacing(path) as scratch:
        scratch.write_bytes(encodable(content).encode() if isinstance(content, str) else content)


def write_folder(path: PathLike, files: Mapping[str, str]) -> None:
    """Write text files as a zip, or as a folder that is new or empty, whole or not at all."""
    import zipfile

    if odd := [name for name in files if re.search(r"(^|/)[./]|[\\:]", name)]:
        raise DetbenchError(f"cannot write {path}: {odd[0]!r} is no name for a file")
    if os.fspath(path).lower().endswith(".zip"):
        with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            for name, text in files.items():
                archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
        return
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise DetbenchError(f"{path} is in the way; give a new or an empty folder")
        with scratch_path(target.parent) as scratch:
            scratch.mkdir(parents=True)
            for name, text in files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(text.encode())
            if target.exists():
                target.rmdir()
            scratch.rename(target)
    except OSError as error:
        raise DetbenchError(f"cannot write {path}: {error.strerror or error}") from error


def file_name(name: str) -> str:
    """A user's name made safe as a file name; different names stay different."""
    safe = re.sub(r"[^\w.=+-]", "_", name).lstrip(".")[:80]
    return safe if safe == name and name else f"{safe}-{zlib.crc32(encodable(name).encode()):08x}"


def short_name(given: object) -> str:
    """An input's name in a report: its last two parts, since the rest is nobody's business."""
    if not isinstance(given, (str, os.PathLike)):
        return "data in memory"
    return encodable("/".join(Path(os.path.abspath(given)).parts[1:][-2:]))


def without_paths(message: str) -> str:
    """A message for others to read, in which each path is cut to its last two parts.

    A folder's name may hold spaces, so the file system tells how far a path runs.
    """
    kept, done = [], 0
    while match := _PATH_START.search(message, done):
        start = end = match.start()
        while (slash := message.find(os.sep, end) + 1) and os.path.isdir(message[start:slash]):
            end = slash
        if end == start:
            end = match.end()
            kept.append(message[done:end])
        else:
            # The rest is a file's name, lies within an archive, or does not exist.
            end += len(re.split(r"\s", message[end:], maxsplit=1)[0])
            parts = message[start:end].rstrip(os.sep).split(os.sep)
            # In `sequence/gt/gt.txt` the last two parts alone would not tell which file it is.
            size = 3 if parts[-2:-1] == ["gt"] and parts[-1].startswith("gt.txt") else 2
            is_short = len(list(filter(None, parts))) <= size
            short = message[start:end] if is_short else os.sep.join(parts[-size:])
            kept.append(message[done:start] + short)
        done = end
    return "".join(kept) + message[done:]


def is_stale(path: PathLike) -> bool:
    """Whether an earlier run has left a file here. A pipe or an open stream is no such file."""
    return os.path.isfile(path) and os.path.getsize(path) > 0 and _descriptor(path) is None


def replace_stale(path: PathLike, content: str | bytes) -> None:
    if is_stale(path):
        write_file(path, content)
