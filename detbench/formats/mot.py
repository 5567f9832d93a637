"""MOTChallenge's text rows of boxes and of masks, and the folder trees that they come in."""

import os
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Columns, Ints, dense_codes, distinct
from detbench.base.errors import DetbenchError, encodable, first_few
from detbench.data.boxes import Boxes, finite_array, is_whole, whole_numbers
from detbench.formats.delimited import RowFormat, Rows, is_number, parse, read_names
from detbench.formats.folders import Folder, Member, one_file
from detbench.formats.kitti import numbered_frames
from detbench.formats.source import LoadedBoxes
from detbench.kernels.text import MOST_HEADER_LINES

NO_CLASS = "-1"
UAVDT_REGION = "ignored region"
# Person on a vehicle, static person, distractor, reflection; MOT20 adds unpowered vehicles.
DISTRACTORS = ["2", "7", "8", "12"]
_NUMBERS = ("frame", "id", "class", "height", "width")
_BY_SEMICOLONS = re.compile(r"\s*(\w+|[\d.]+(,\d+)?)\s*;")


def _hint(fields: list[str]) -> str:
    if len(fields) > 2 and is_number(fields[0]) and fields[2].isalpha():
        return "This looks like KITTI tracking"
    if len(fields) == 6 and not is_number(fields[5]) and len(fields[5]) > 8:
        return "This looks like a MOTS mask"
    return ""


_FIELDS = ("frame", "id", "left", "top", "width", "height", "flag or confidence", "class")
_LABELS = RowFormat("MOTChallenge", _FIELDS, 6, 64, whole=(0, 1), hint=_hint)
_RESULTS = replace(_LABELS, unused=(6,))
_WORLD = replace(_LABELS, fields=(*_FIELDS[:7], "x", "y", "z"), least=9, unused=(2, 3, 4, 5, 9))


class GtFiles(NamedTuple):
    """The labels of one sequence, and any seqinfo.ini, class list and ignored regions."""

    rows: Member
    seqinfo: Member | None = None
    names: Member | None = None
    regions: Member | None = None


def _classes(column: Array) -> tuple[list[str], Ints]:
    """Column 8 as class numbers, unless it is absent or holds world coordinates."""
    # A class lasts for many rows, so look only where it changes.
    starts = np.flatnonzero(np.append(len(column) > 0, column[1:] != column[:-1]))
    if not is_whole(runs := column[starts]).all():
        return [NO_CLASS], np.zeros(len(column), np.int64)
    values = distinct(runs)
    label = np.repeat(np.searchsorted(values, runs), np.diff(starts, append=len(column)))
    return [str(int(value)) for value in values], label


def _has_no_boxes(columns: Mapping[int, Array]) -> bool:
    sizes = columns[4], columns[5]
    return len(sizes[0]) > 0 and all(size[0] == -1 and (size == -1).all() for size in sizes)


def _table(columns: dict[int, Array], row: Ints, is_result: bool) -> Boxes:
    """A table of boxes, or of world positions if there are columns past the class."""
    named: Columns = {"id": columns[1].astype(np.int64)}
    if not is_result:
        named["flag"] = np.where(np.isnan(columns[6]), 1.0, columns[6])
    if 8 not in columns:
        named["box2d"] = np.column_stack([columns[index] for index in range(2, 6)])
        return numbered_frames(columns[0], *_classes(columns[7]), row, named)
    # The ground is spanned by the camera's x and z.
    named["box3d"] = np.zeros((len(row), 7))
    named["box3d"][:, 0], named["box3d"][:, 2] = columns[7], columns[8]
    return numbered_frames(columns[0], [NO_CLASS], np.zeros(len(row), np.int64), row, named)


def parse_tracks(member: Member, is_result: bool, in_world: bool = False) -> tuple[Boxes, Rows]:
    """One sequence, with boxes as written: left, top, width, height.

    With `in_world`, or if every box is -1, the rows give positions in columns 8 to 10 instead.
    """
    rows = parse([member], _WORLD if in_world else _RESULTS if is_result else _LABELS)
    if not in_world and _has_no_boxes(rows.numbers) and rows.field_count.min() >= _WORLD.least:
        return parse_tracks(member, is_result, in_world=True)
    needed = min(rows.field_count.max(initial=0), 7 if is_result else 8)
    rows.reject(
        rows.field_count < needed,
        lambda row: f"has {rows.field_count[row]} fields, fewer than other rows; is it cut short?",
    )
    if in_world:
        nowhere = (rows.numbers[7] == -1) & (rows.numbers[8] == -1)
        # Beside a box, nine fields end in a class and a visibility.
        nowhere |= (rows.field_count < 10) & (rows.numbers[4] > 0)
        rows.reject(nowhere & nowhere.all(), "has no world position in columns 8 to 10")
    _reject_split_decimals(rows)
    reject_high_frames(rows)
    return _table(rows.numbers, rows.line, is_result), rows


def read_scored(member: Member) -> LoadedBoxes:
    """Results with their confidence, which tracking neither uses nor checks."""
    boxes, rows = parse_tracks(member, is_result=False)
    columns = dict(boxes.columns)
    score = columns.pop("flag")
    columns |= {"score": score} if rows.field_count.max(initial=7) > 6 else {}
    return rows.as_read(replace(boxes, columns=columns), member.where)


def _reject_split_decimals(rows: Rows) -> None:
    """Refuse decimal commas between commas: more fields, all whole, and a size in field 7."""
    if (long := rows.field_count > 10).any():
        whole = is_whole(rows.block(2, 3, 4, 5, 6)).all(axis=1)
        rows.reject(
            long & whole & (np.abs(rows.numbers[6]) > 1),
            lambda row: (
                f"has {rows.field_count[row]} fields, and field 7 is {rows.numbers[6][row]:g}, as "
                "decimal commas would give; write decimal points, or semicolons between the fields"
            ),
        )
        rows.note_spare_fields(10)


def reject_high_frames(rows: Rows) -> None:
    limit = limits.FRAME_NUMBER
    rows.reject(rows.numbers[0] > limit, f"the frame number is above the limit of {limit:,}")


def from_rows(values: object, name: str, is_result: bool, in_world: bool = False) -> Boxes:
    """A sequence from an array whose rows are those of the text format."""
    array = np.asarray(values, dtype=object if isinstance(values, list) else None)
    if array.size and (array.ndim != 2 or array.shape[1] < 6):
        raise DetbenchError(
            f"{name} must have shape (N, 6 or more), not {array.shape}; np.loadtxt needs ndmin=2"
        )
    width = min(array.shape[1], 9) if array.size else 0
    array = finite_array(array[:, :9], name, width) if width else np.zeros((0, 9))
    absent = np.full(len(array), np.nan)
    columns = {index: array[:, index] if index < array.shape[1] else absent for index in range(9)}
    if not (in_world or _has_no_boxes(columns)) or array.shape[1] < 9:
        del columns[8]
    for index in (0, 1):
        whole_numbers(columns[index], f"{name}, {_FIELDS[index]}")
    return _table(columns, np.arange(1, len(array) + 1), is_result)


def class_names(names: Member) -> dict[str, str]:
    """The class of each number. CVAT counts from 1, in the order of labels.txt."""
    listed = [line.strip() for line in names.text().splitlines() if line.strip()]
    return {str(number): name for number, name in enumerate(listed, 1)}


def sequence_length(seqinfo: Member) -> int:
    pattern = r"""(?:^|\s)seqLength\s*[=:]\s*["']?([0-9]{1,10})(?![\w.,])"""
    stated = re.search(pattern, seqinfo.text(), re.IGNORECASE)
    if not stated:
        raise DetbenchError(f"{seqinfo.where}: no line of the form seqLength=<number of frames>")
    return int(stated[1])


def read_seqmap(member: Member) -> list[str]:
    names = [fields[0] for fields in read_names(member)]
    return names[1:] if names and names[0].lower() == "name" else names


def _if_present(*parts: str) -> Member | None:
    return one_file(path) if os.path.isfile(path := os.path.join(*parts)) else None


def _beside_one_file(member: Member) -> dict[str, GtFiles]:
    folder = os.path.dirname(os.path.abspath(member.where))
    if os.path.basename(folder) != "gt":
        regions = _if_present(member.where.removesuffix(".txt") + "_ignore.txt")
        return {member.stem: GtFiles(member, regions=regions)}
    sequence = os.path.dirname(folder)
    seqinfo, names = _if_present(sequence, "seqinfo.ini"), _if_present(folder, "labels.txt")
    return {encodable(os.path.basename(sequence)): GtFiles(member, seqinfo, names)}


def _by_file(files: Mapping[str, Member], wanted: Collection[str]) -> dict[str, GtFiles]:
    """A file for each sequence. UAVDT has <name>_gt.txt, and regions in <name>_gt_ignore.txt."""
    marked = [stem.removesuffix("_gt") for stem in files if stem.endswith("_gt")]
    if not marked or not files.keys().isdisjoint(wanted):
        return {name: GtFiles(file) for name, file in files.items()}
    return {n: GtFiles(files[f"{n}_gt"], regions=files.get(f"{n}_gt_ignore")) for n in marked}


def find_gt(source: Folder, wanted: Collection[str], val_half: bool) -> dict[str, GtFiles]:
    """Each sequence's files. In a tree of several splits, take the one with `wanted` sequences."""
    if source.is_one_file:
        return _beside_one_file(source.members[0])
    by_path = {member.name: member for member in source.members}
    splits: dict[str, dict[str, GtFiles]] = {}
    for file_name in ("gt_val_half.txt", "gt.txt")[:: 1 if val_half else -1]:
        for member in source.ending(file_name):
            folder, name = posixpath.split(member.name)
            if name.lower() != file_name:
                continue
            sequence = posixpath.dirname(folder) if posixpath.basename(folder) == "gt" else folder
            split, sequence_name = posixpath.split(sequence)
            seqinfo = by_path.get(posixpath.join(sequence, "seqinfo.ini"))
            files = GtFiles(member, seqinfo, by_path.get(posixpath.join(folder, "labels.txt")))
            splits.setdefault(split, {}).setdefault(sequence_name or source.name, files)
    if not splits:
        return _by_file(source.by_stem(".txt", (), [*wanted, *(f"{n}_gt" for n in wanted)]), wanted)
    chosen = [name for name in splits if not splits[name].keys().isdisjoint(wanted)] or list(splits)
    if len(chosen) > 1:
        raise DetbenchError(
            f"{source.where} holds several splits ({first_few(chosen)}); give one of them"
        )
    return dict(sorted(splits[chosen[0]].items()))


def _fields(line: str) -> list[str]:
    """Split a line. A mask may hold semicolons, so they separate only if one follows field 1."""
    line = line.replace('"', "")
    if _BY_SEMICOLONS.match(line):
        return [part.strip().replace(",", ".") for part in line.split(";", len(_NUMBERS))]
    return line.replace(",", ".").split() if "\t" in line else line.replace(",", " ").split()


def _fault(fields: list[str]) -> str:
    if len(fields) > 6 and all(map(is_number, fields[3:7])):
        return "holds a box, not a mask"
    if len(fields) <= len(_NUMBERS) or not fields[5]:
        return f"has {len(fields)} fields, but a MOTS row is `{' '.join(_NUMBERS)} mask`"
    for number, (name, text) in enumerate(zip(_NUMBERS, fields, strict=False), 1):
        value = float(text) if is_number(text) else 0.5
        if not value.is_integer() or abs(value) >= limits.WHOLE_NUMBER:
            return f"field {number} ({name}) is {text[:40]!r}, not a whole number below 2^53"
    return ""


def _read_plain(lines: list[str]) -> tuple[Array, list[str], Array] | None:
    """The numbers, masks and line numbers, if every line is as the benchmark's own files are."""
    split = [line.rpartition(" ") for line in lines]
    heads = "\n".join([head for head, _, _ in split])
    masks = [mask for _, _, mask in split]
    if not re.fullmatch(r"(?:[0-9]{1,15}(?: [0-9]{1,15}){4}\n)+", heads + "\n") or not all(masks):
        return None
    if any(map("".join(masks).__contains__, '\t",')):
        return None
    numbers = np.fromstring(heads, np.int64, sep=" ").reshape(-1, len(_NUMBERS))
    return numbers, masks, np.arange(1, len(lines) + 1)


def _read_loose(lines: list[str], where: str) -> tuple[Array, list[str], Array, int]:
    """The outcome of `_read_plain` for any spelling, and the number of header lines."""
    numbers, masks, places, headers = [], [], list[int](), 0
    # A mask may end in a semicolon, so only those that end every row are separators.
    rows = [line.rstrip() for line in lines if _BY_SEMICOLONS.match(line.replace('"', ""))]
    trailing = min((len(row) - len(row.rstrip(";")) for row in rows), default=0)
    for place, line in enumerate(lines, 1):
        if not line.strip(' \t,;"'):
            continue
        fields = _fields(line.rstrip().removesuffix(";" * trailing))
        is_heading = not any(map(is_number, fields[:2]))
        if is_heading and not places and headers < MOST_HEADER_LINES:
            headers += 1
            continue
        if fault := _fault(fields):
            raise DetbenchError(f"{where}, line {place}: {fault}")
        numbers.append([float(field) for field in fields[: len(_NUMBERS)]])
        masks.append(fields[len(_NUMBERS)])
        places.append(place)
    if headers > 1 and not places:
        raise DetbenchError(f"{where} holds no row of `{' '.join(_NUMBERS)} mask`")
    table = np.array(numbers, np.int64).reshape(-1, len(_NUMBERS))
    return table, masks, np.array(places, np.int64), headers


def read_tracks(member: Member) -> LoadedBoxes:
    """Read one sequence. The masks are not checked here."""
    text = member.text()
    # Splitting at one character is several times as fast.
    lines = text.splitlines() if "\r" in text else text.rstrip("\n").split("\n")
    plain = _read_plain(lines)
    numbers, masks, line, headers = (*plain, 0) if plain else _read_loose(lines, member.where)
    rows = Rows([member], np.zeros_like(line), line, line, {0: numbers[:, 0]})
    rows.note_headers([member.where] * headers)
    reject_high_frames(rows)
    classes, label = dense_codes(numbers[:, 2])
    columns = {"id": numbers[:, 1], "mask": np.array(masks, object), "mask_size": numbers[:, 3:]}
    boxes = numbered_frames(numbers[:, 0], list(map(str, classes)), label, line, columns)
    return rows.as_read(boxes, member.where)


def half_way(frames: int) -> int:
    """The last frame of a video that the val_half split leaves out."""
    return frames // 2 + 1
