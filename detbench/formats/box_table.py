"""Tables with a row for each box, as `Contents`. The headings say which column is which."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, dense_codes
from detbench.base.errors import DetbenchError, first_few
from detbench.data import drives
from detbench.data.boxes import Boxes, is_whole
from detbench.data.columns import COLUMNS, sliced_column, value_code
from detbench.formats import times
from detbench.formats.column_names import Headings, Plan, ambiguous, heading_for, meaning
from detbench.formats.contents import ANY_CLASS, Contents, full_names
from detbench.formats.delimited import CONTROL, is_number
from detbench.formats.normalise import THOUSANDS
from detbench.formats.source import LoadedBoxes, Origin
from detbench.formats.table import MISSING
from detbench.formats.table_files import Cells, NamedTable

_WHOLE = re.compile(r"(-?[0-9]{1,19})\.0*")
_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_LAST_NUMBER = re.compile(r"([0-9]{1,15})\D*$")
_NOISY_TIME = re.compile(r"[0-9]+\.[0-9]{7,}")
_LEAST_COUNTED = 20  # rows, before ids that count up are taken for the rows' numbers
_MOST_SEARCHED = 20  # columns, for one that tells sequences apart


class Texts(NamedTuple):
    """A column of names: the distinct ones, and each row's index among them."""

    values: list[str]
    codes: Ints

    @classmethod
    def of(cls, values: Iterable[str], index: Ints) -> "Texts":
        """The names without the differences that only their spelling makes."""
        places: dict[str, int] = {}
        codes = [places.setdefault(_tidy(text), len(places)) for text in values]
        return cls(list(places), index if len(places) == len(codes) else np.array(codes)[index])

    def is_value(self, wanted: Iterable[bool]) -> Flags:
        return np.array(list(wanted), bool)[self.codes]

    @property
    def is_empty(self) -> Flags:
        return self.is_value(not text for text in self.values)


def _tidy(text: str) -> str:
    if text.isdigit():
        return text
    text = unicodedata.normalize("NFC", text.strip())
    if MISSING.fullmatch(text):
        return ""
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if "." in text and "e" in text.lower() and is_number(text):
        # NumPy's savetxt writes 7 as 7.000000000000000000e+00. A spreadsheet's 1.7E+15 has lost
        # digits, and is left to be refused.
        number = Decimal(text)
        has_all_digits = int(number.as_tuple().exponent) <= 0 <= number.adjusted() < 19
        if not number or (has_all_digits and number == int(number)):
            return str(int(number))
    return text


def _as_frame(text: str) -> str:
    """A frame's name, without the noise of a time that was summed up in floating point."""
    is_noisy = _NOISY_TIME.fullmatch(text) and repr(float(text)) == text
    return repr(round(float(text), 6)) if is_noisy else text


class _Rows(NamedTuple):
    """The cells of one table or several, with what it takes to name a row in a message."""

    tables: Sequence[NamedTable]
    table: Ints
    places: Ints
    texts: dict[str, Texts]
    numbers: dict[str, Floats]

    def refuse(self, bad: Flags, cause: str) -> None:
        if bad.any():
            table = self.tables[self.table[row := bad.argmax()]]
            raise DetbenchError(f"{table.where}, {table.row_word} {self.places[row]}: {cause}")

    def names(self, heading: str, needed: Flags) -> Texts:
        """A column of names, which the `needed` rows must fill."""
        texts = self.texts[heading]
        self.refuse(needed & texts.is_empty, f"column {heading!r} is empty")
        if any(odd := [bool(CONTROL.search(text)) for text in texts.values]):
            self.refuse(texts.is_value(odd), f"column {heading!r} has a control character")
        return texts


def _joined(columns: Sequence[tuple[list[str], Ints]]) -> Texts:
    starts = np.cumsum([0, *(len(values) for values, _ in columns)])
    index = [part + start for (_, part), start in zip(columns, starts, strict=False)]
    return Texts.of((text for values, _ in columns for text in values), np.concatenate(index))


def _read(tables: Sequence[NamedTable], texts: set[str], numbers: set[str]) -> _Rows:
    for table in tables:
        if lacking := sorted((texts | numbers) - set(table.headings)):
            raise DetbenchError(f"{table.where} lacks {tables[0].where}'s column {lacking[0]!r}")
    parts: list[Cells] = [table.read(sorted(texts), sorted(numbers)) for table in tables]

    def stacked(arrays: list[Array]) -> Array:
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    return _Rows(
        tables,
        np.repeat(np.arange(len(parts)), [len(part.places) for part in parts]),
        stacked([part.places for part in parts]),
        {name: _joined([part.texts[name] for part in parts]) for name in texts},
        {name: stacked([part.numbers[name] for part in parts]) for name in numbers},
    )


def _class_heading(rows: _Rows, candidates: Mapping[str, int], headings: Headings) -> str | None:
    """The column of the classes. One of names is preferred to one of numbers."""
    filled = [name for name in candidates if any(rows.texts[name].values)] or list(candidates)
    named = [n for n in filled if not all(map(is_number, filter(None, rows.texts[n].values)))]
    chosen = named or filled
    rivals = [name for name in chosen if candidates[name] == candidates[chosen[0]]]
    if len(rivals) > 1:
        raise headings.rivals("class", rivals)
    return rivals[0] if rivals else None


def _has_box(rows: _Rows, plan: Plan, classes: Texts | None) -> Flags:
    """The rows that are boxes. One with neither a class nor a box marks a frame without any."""
    shapes = [parts for name, parts in plan.columns.items() if COLUMNS[name].places]
    is_box = ~classes.is_empty if classes else np.zeros(len(rows.places), bool)
    others = np.flatnonzero(~is_box)
    has_shape = np.zeros(len(is_box), bool)
    for parts in shapes if len(others) else ():
        if parts[0] in rows.texts and parts[0] not in rows.numbers:
            has_shape |= ~rows.texts[parts[0]].is_empty
            continue
        box = np.column_stack([rows.numbers[part][others] for part in parts])
        # A writer without empty cells fills such a row with one number.
        has_shape[others] |= ~np.isnan(box).all(axis=1) & (box != box[:, :1]).any(axis=1)
    if classes:
        rows.refuse(has_shape & ~is_box, "a box has no class. Give it one, or remove the row")
    return is_box | has_shape


def _columns(rows: _Rows, plan: Plan, is_box: Flags, kept: Ints) -> Columns:
    """The columns of the boxes, checked, for the rows `kept`."""
    columns = {}
    for name, parts in plan.columns.items():
        declared = COLUMNS[name]
        if declared.text:
            texts = rows.names(parts[0], is_box)
            columns[name] = np.array(texts.values, object)[texts.codes[kept]]
            continue
        if name == "timestamp":
            texts = rows.names(parts[0], is_box)
            numbers = times.as_numbers(times.dates_as_numbers(text or "0" for text in texts.values))
            if numbers is None:
                raise DetbenchError(f"{rows.tables[0].where}: {parts[0]!r} does not hold times")
            columns[name] = numbers[texts.codes[kept]]
            continue
        values = np.empty((len(kept), len(parts)))
        for place, part in enumerate(parts):
            cells = rows.numbers[part]
            if not np.isfinite(cells).all():
                if declared.marks_ignored:
                    cells = np.where(np.isnan(cells), 0, cells)
                bad = np.isinf(cells) if declared.may_be_nan else ~np.isfinite(cells)
                rows.refuse(is_box & bad, f"column {part!r} is empty, or not a finite number")
            if declared.whole:
                rows.refuse(is_box & ~is_whole(cells), f"column {part!r} is not a whole number")
            values[:, place] = cells[kept]
        if name == "box3d" and len(parts) > len(declared.parts):
            values = np.column_stack([values[:, :6], drives.heading(values[:, 6:])])
        values = values if declared.parts else values[:, 0]
        columns[name] = values.astype(np.int64) if declared.whole else values
    return columns


def _track_numbers(ids: Sequence[str]) -> Ints:
    """Ids as numbers: themselves, or those that they end in, or else 1, 2, 3 as they appear."""
    numbers: list[int] = []
    for text in ids:
        last = _LAST_NUMBER.search(text)
        numbers.append(int(text) if _PLAIN_NUMBER.fullmatch(text) else int(last[1]) if last else -2)
    is_sound = all(
        abs(n) < limits.WHOLE_NUMBER and n != -2 for n, t in zip(numbers, ids, strict=True) if t
    )
    if is_sound and len(set(numbers)) == len(numbers):
        return np.array(numbers, np.int64)
    return np.array([-1 if text == "-1" else place for place, text in enumerate(ids, 1)], np.int64)


def _frame_names(rows: _Rows, frames: Texts, heading: str) -> Array:
    """The frames as numbers if they are plain ones, and otherwise as text."""
    names = [name for name in frames.values if name]
    if all(map(_PLAIN_NUMBER.fullmatch, names)) and all(abs(int(n)) < 2**63 for n in names):
        return np.array([int(name or 0) for name in frames.values], np.int64)
    if all(is_number(name) or THOUSANDS.fullmatch(name) for name in names):
        is_rounded = frames.is_value("e+" in name.lower() for name in frames.values)
        rows.refuse(is_rounded, f"column {heading!r} has lost its last digits, as in a spreadsheet")
        has_mark = frames.is_value("," in name for name in frames.values)
        rows.refuse(has_mark, f"column {heading!r} has a comma; write the number without any mark")
    return np.array(frames.values, str)


def _unused(rows: _Rows, table: Headings, taken: Collection[str]) -> dict[str, Texts]:
    """The first columns whose headings mean nothing that is read."""
    unused = [h for h in table.headings if meaning(h) in (None, "frame") and h not in taken]
    return _read(rows.tables, set(unused[:_MOST_SEARCHED]), set()).texts if unused else {}


def _are_distinct(*columns: Ints) -> bool:
    return len(np.unique(np.column_stack(columns), axis=0)) == len(columns[0])


def _check_one_sequence(rows: _Rows, frame: Ints, ids: Texts | None, table: Headings) -> None:
    """Refuse frames that another column seems to divide into sequences.

    That is one at whose changes the frames start again, or one without which ids would recur.
    """
    restarts = frame[1:] < frame[:-1]
    has_ids = ids is not None and ids.values != ["-1"] and not ids.is_empty.any()
    recur = has_ids and ids is not None and not _are_distinct(frame, ids.codes)
    if not restarts.any() and not recur:
        return
    signs = {}
    for heading, texts in _unused(rows, table, {*rows.texts, *rows.numbers}).items():
        changes = texts.codes[1:] != texts.codes[:-1]
        is_few = len(texts.values) <= len(frame) / _LEAST_COUNTED
        if changes.any() and restarts[changes].all() and changes.sum() >= restarts.sum() / 2:
            cause = f"the frames start again wherever the column {heading!r} changes"
            signs[len(texts.values), heading] = cause
        elif ids and recur and is_few and _are_distinct(frame, ids.codes, texts.codes):
            signs[0, heading] = f"an id recurs in a frame only where the column {heading!r} differs"
    if signs:
        # A column such as the weather changes with the sequences too, but has fewer values.
        (_, heading), cause = max(signs.items())
        message = f"In {table.where} {cause}, so frames of one number may be different ones."
        apart = table.cure("take its values for sequences", sequence=heading)
        raise ambiguous(message, [apart, table.cure("score them as one", sequence="")])


def _check_track_ids(rows: _Rows, ids: Texts, table: Headings) -> None:
    """Refuse a column `id` that numbers the rows, if another may have the tracks."""
    if len(ids.values) < max(len(ids.codes), _LEAST_COUNTED) or "track_id" in table.stated:
        return
    others = _unused(rows, table, {*rows.texts, *rows.numbers})
    if likely := [name for name in sorted(others) if "id" in name.casefold()]:
        message = f"In {table.where} no two rows have the same id, so it may only number them."
        cures = [table.cure(f"take {name} for the tracks", id=name) for name in [*likely, "id"]]
        raise ambiguous(message, cures)


class _Frames(NamedTuple):
    """A table's frames in sorted order.

    keys, names, sequences: of each frame, its name with its sequence, and those two apart.
    rows, frame: the rows that name a frame, and the frame of each.
    """

    keys: Array
    names: Array
    sequences: Array | None
    rows: Ints
    frame: Ints


def _frames(rows: _Rows, plan: Plan, table: Headings, is_box: Flags, by_table: Texts) -> _Frames:
    heading, sequences = plan.names.get("frame"), None
    frames = by_table
    if heading:
        written = rows.names(heading, is_box)
        frames = Texts.of(times.dates_as_numbers(map(_as_frame, written.values)), written.codes)
        sequences = by_table if len(by_table.values) > 1 else None
    if "sequence" in plan.names:
        sequences = rows.names(plan.names["sequence"], ~frames.is_empty)
    names = _frame_names(rows, frames, heading or "frame")
    if sequences is None and "sequence" not in table.stated and names.dtype.kind == "i":
        ids = rows.texts.get(plan.names.get("track_id", ""))
        _check_one_sequence(rows, names[frames.codes], ids, table)

    listed = np.flatnonzero(~frames.is_empty)
    frame, of_sequence = frames.codes[listed], None
    if sequences:
        pairs, frame = dense_codes(frame + sequences.codes[listed] * len(names))
        sequence, name = np.divmod(pairs, max(len(names), 1))
        names, of_sequence = names[name], np.array(sequences.values, str)[sequence]
    elif heading:
        used, frame = dense_codes(frame)
        names = names[used]
    keys = names if of_sequence is None else full_names(of_sequence, names)
    order = np.argsort(keys, kind="stable")
    of_sequence = None if of_sequence is None else of_sequence[order]
    return _Frames(keys[order], names[order], of_sequence, listed, np.argsort(order)[frame])


def _ids(
    rows: _Rows, plan: Plan, table: Headings, is_box: Flags, in_sequences: bool
) -> Texts | None:
    """The column of the tracks, if there is one. In detection it need not be complete."""
    if not (heading := plan.names.get("track_id")):
        return None
    is_plain = heading.casefold() == "id"
    if table.request.is_tracking:
        ids = rows.names(heading, is_box)
        if is_plain:
            _check_track_ids(rows, ids, table)
        return ids
    # A plain `id` may number the annotations, or the objects of each image.
    ids = rows.texts[heading]
    return ids if (in_sequences or not is_plain) and not (ids.is_empty & is_box).any() else None


def _fact(texts: Texts, frames: _Frames) -> Floats:
    """A number for each frame, which any of its rows may give."""
    values = np.array([float(text) if is_number(text) else np.nan for text in texts.values])
    by_frame = np.full(len(frames.keys), np.nan)
    by_frame[frames.frame] = values[texts.codes[frames.rows]]
    return by_frame


def _frames_by_value(texts: Texts, frames: _Frames) -> dict[str, Ints]:
    if len(texts.values) > limits.SLICES:
        return dict.fromkeys(texts.values, frames.frame[:0])
    codes = texts.codes[frames.rows]
    return {text: np.unique(frames.frame[codes == code]) for code, text in enumerate(texts.values)}


def read_boxes(tables: Mapping[str, NamedTable], headings: Headings, plan: Plan) -> Contents:
    """The boxes of one table, or of several that are alike.

    Several tables are by name. Those are the frames if no column is, and else the sequences.
    """
    first = next(iter(tables.values()))
    if "frame" not in plan.names and len(tables) == 1:
        raise headings.lacks("frame")
    sliced = {n: heading_for(n, first.headings, first.where) for n in headings.request.sliced}
    as_text = {name for name in plan.columns if COLUMNS[name].text or name == "timestamp"}
    texts = {*plan.names.values(), *plan.classes, *plan.facts.values(), *sliced.values()}
    texts |= {plan.columns[name][0] for name in as_text}
    numbers = {part for name in plan.columns.keys() - as_text for part in plan.columns[name]}
    rows = _read(list(tables.values()), texts, numbers)
    class_heading = _class_heading(rows, plan.classes, headings)
    is_box = _has_box(rows, plan, rows.texts[class_heading] if class_heading else None)
    frames = _frames(rows, plan, headings, is_box, Texts(list(tables), rows.table))

    # The boxes go straight to their places, in the order of their frames.
    box_frame = frames.frame[is_box[frames.rows]]
    order = np.argsort(box_frame, kind="stable")
    kept = np.flatnonzero(is_box)[order]
    columns = _columns(rows, plan, is_box, kept)
    if ids := _ids(rows, plan, headings, is_box, frames.sequences is not None):
        columns["id"] = _track_numbers(ids.values)[ids.codes[kept]]
    for name, heading in sliced.items():
        codes = np.array(list(map(value_code, rows.texts[heading].values)), float)
        columns[sliced_column(name)] = codes[rows.texts[heading].codes[kept]]
    classes = Texts([ANY_CLASS], np.zeros(len(is_box), np.int64))
    if class_heading:
        classes = rows.names(class_heading, is_box)
    boxes = Boxes.build(
        frames.keys,
        box_frame[order],
        classes.values,
        classes.codes[kept],
        rows.places[kept],
        columns,
    )
    lists_empty = "frame" not in plan.names or len(frames.rows) > len(kept)
    boxes = replace(boxes, row_word=first.row_word, lists_empty_frames=lists_empty)
    origin = Origin(
        implied=plan.layout, lists_empty=lists_empty, of_sequences="id" in columns, by_rows=True
    )
    return Contents(
        LoadedBoxes(boxes, headings.where, like_results=headings.has("score")),
        frames.names,
        frames.sequences,
        origin,
        plan.box_format,
        plan.size_columns,
        facts={name: _fact(rows.texts[heading], frames) for name, heading in plan.facts.items()},
        values={name: _frames_by_value(rows.texts[h], frames) for name, h in sliced.items()},
    ).with_classes(boxes.classes)


def as_read(plan: Plan) -> str:
    """The headings that were taken for other names, for a note."""
    pairs = [(n, h) for n, h in plan.names.items() if h != "id"]
    for name, parts in plan.columns.items():
        usual = COLUMNS[name].parts or (name,)
        if name == "box2d" and plan.box_format != "xyxy":
            usual = (
                ("cx", "cy", "w", "h") if plan.box_format == "cxcywh" else ("left", "top", "w", "h")
            )
        pairs += zip(usual, parts, strict=False)
    return first_few(
        (f"{name}={heading}" for name, heading in pairs if not heading.lower().startswith(name)), 16
    )
