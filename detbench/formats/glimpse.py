"""`Glimpse`, the first bytes and rows of a source's files, by which its format is recognised."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from detbench.base.errors import DetbenchError
from detbench.base.parallel import cached_property
from detbench.formats.folders import Folder, Member
from detbench.formats.normalise import is_number
from detbench.formats.source import stem_of

_FIELD = re.compile(r'"([^"]*)"|([^\s,;|"]+)')
_TEXT_BYTES, _DOCUMENT_BYTES = 1 << 12, 1 << 16
_ROWS_OF_A_FILE, _FILES_OF_A_FOLDER, _MOST_FILES = 6, 3, 200
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".feather", ".arrow")
# The classes of letters that a pattern of rows may use.
_KINDS = str.maketrans({"N": "[uifn]", "I": "[ui]", "F": "[uf]", " ": ""})


def start_of(member: Member, size: int) -> bytes:
    """The first bytes of a file. One that cannot be read is left to its reader to refuse."""
    with suppress(DetbenchError):
        for piece in member.pieces(size):
            return piece[:size].removeprefix(b"\xef\xbb\xbf")
    return b""


def _fields(line: str) -> list[str]:
    if ";" in line or "\t" in line:
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return [quoted or plain for quoted, plain in _FIELD.findall(line)]


def _letter(field: str) -> str:
    if not is_number(field):
        return "w"
    value = float(field)
    return ("fu" if abs(value) <= 2 else "ni")[value.is_integer()]


class Lines(NamedTuple):
    """The first lines of some files of one folder.

    rows: each as a letter for each field. It is w for a word, i for a whole number and n for any
        other, but u and f for those two if they are at most 2 in size.
    headers: the fields of the lines without numbers that are as wide as the rows.
    """

    rows: list[str]
    headers: list[list[str]]
    first: list[str]  # the fields of the first row
    stems: list[str]

    def share(self, pattern: str) -> float:
        """The share of the rows that fit. N stands for any number, I for u or i, F for u or f."""
        fits = re.compile(pattern.translate(_KINDS)).fullmatch
        return sum(bool(fits(row)) for row in self.rows) / len(self.rows)


def _lines(files: Iterator[Member]) -> Lines:
    lines = Lines([], [], [], [])
    for member in files:
        start = start_of(member, _TEXT_BYTES)
        written = start.decode(errors="replace").splitlines()
        rows, headers = list[str](), list[list[str]]()
        for line in written[: -1 if len(start) > _TEXT_BYTES - 4 else None]:
            fields = _fields(line)
            letters = "".join(map(_letter, fields))
            if len(letters) - letters.count("w") >= 4:
                lines.first[:] = lines.first or fields
                rows.append(letters)
            elif len(letters) >= 4 and set(letters) == {"w"} and not rows:
                headers.append(fields)
            if len(rows) == _ROWS_OF_A_FILE:
                break
        if rows:
            lines.rows.extend(rows)
            lines.headers.extend(fields for fields in headers if len(fields) == len(rows[0]))
            lines.stems.append(member.stem)
        if len(lines.stems) == _FILES_OF_A_FOLDER:
            break
    return lines


class Glimpse:
    """A look at the start of a source's files. Each kind of file is looked at when first asked."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._texts: list[Lines] = []
        self._more_texts = self._read_texts()

    def ending(self, *suffixes: str) -> Iterator[Member]:
        return (m for m in self.folder.members if m.name.lower().endswith(suffixes))

    @cached_property
    def start(self) -> bytes:
        """The start of the file, if the source is just one."""
        is_one = self.folder.is_one_file
        return start_of(self.folder.members[0], _DOCUMENT_BYTES).lstrip() if is_one else b""

    def _read_texts(self) -> Iterator[Lines]:
        if self.folder.is_one_file:
            is_text = not self.start.startswith((b"[", b"{", b"<")) and b"\0" not in self.start
            yield from [_lines(iter(self.folder.members))] if is_text else []
            return
        seen: set[str] = set()
        for first in self.ending(".txt"):
            if (home := first.name.rpartition("/")[0]) in seen or len(seen) == _MOST_FILES:
                continue
            seen.add(home)
            files = (m for m in self.ending(".txt") if m.name.rpartition("/")[0] == home)
            yield _lines(islice(files, _MOST_FILES))

    def texts(self) -> Iterator[Lines]:
        """The first lines of the text files in each folder that has rows of numbers."""
        yield from self._texts
        for lines in self._more_texts:
            if lines.rows:
                self._texts.append(lines)
                yield lines

    def _documents(self, suffix: str, openings: tuple[bytes, ...]) -> list[bytes]:
        if self.folder.is_one_file:
            return [self.start] if self.start.startswith(openings) else []
        starts = (start_of(m, _DOCUMENT_BYTES) for m in islice(self.ending(suffix), _MOST_FILES))
        # A frame without boxes says nothing, and neither does a tool's list of classes.
        return list(islice((start for start in starts if len(start) > 20), 8))

    @cached_property
    def json(self) -> list[bytes]:
        """The starts of the first JSON files."""
        return self._documents(".json", (b"[", b"{"))

    @cached_property
    def xml(self) -> list[bytes]:
        return self._documents(".xml", (b"<",))

    def has_keys(self, *keys: str) -> bool:
        """Whether a JSON file starts with all these keys, each of which is a pattern."""
        patterns = [re.compile(rf'"({key})"\s*:'.encode()) for key in keys]
        return any(all(pattern.search(text) for pattern in patterns) for text in self.json)

    def xml_has(self, pattern: str) -> bool:
        return any(re.search(pattern.encode(), text) for text in self.xml)

    @property
    def is_json_lines(self) -> bool:
        return bool(re.match(rb"{[^\n]*}[ \t\r]*\n\s*{", self.start))

    def tables(self) -> list[Member]:
        """The files that are tables by their names, or else any that may be."""
        if self.folder.is_one_file:
            return self.folder.members
        kinds = (list(self.ending(*suffixes)) for suffixes in (_TABLES, [".txt"], [".json"]))
        return next(filter(None, kinds), [])

    @property
    def is_table_without_header(self) -> bool:
        """Whether the rows of one file are a picture's name, four corners and a class."""
        lines = next(self.texts(), None) if self.folder.is_one_file else None
        if not lines or lines.share("w N{4} w N?") < 1:
            return False
        return stem_of(lines.first[0]) != lines.first[0].rpartition("/")[2]

    @property
    def is_table(self) -> bool:
        """Whether the files have named columns, or the names of tables."""
        from detbench.formats.column_names import names_boxes

        if self.start.startswith((b"ARROW1", b"PAR1")) or self.is_json_lines:
            return True
        if not self.folder.is_one_file and any(self.ending(*_TABLES)):
            if not any(self.ending(".txt", ".xml", ".json")):
                return True
        elif any(self.ending(*_TABLES[2:])):
            return True
        for text in self.json:
            keys = re.findall(r'"([^"]+)"\s*:\s*(\[?)', text[:_TEXT_BYTES].decode(errors="replace"))
            if re.match(rb"\s*\[\s*{", text) and names_boxes(k + "[0]" * bool(b) for k, b in keys):
                return True
        for member in self.tables()[:_FILES_OF_A_FOLDER]:
            start = start_of(member, _TEXT_BYTES).decode(errors="replace")
            if start.lstrip().startswith(("[", "{", "<")):
                continue
            for line in start.splitlines()[:20]:
                cells = re.split("[,;|\t]" if re.search("[,;|\t]", line) else " +", line)
                is_header = len(cells) >= 4 and not any(map(is_number, cells))
                if names_boxes(cells) or (is_header and member.name.lower().endswith(_TABLES)):
                    return True
        return False
