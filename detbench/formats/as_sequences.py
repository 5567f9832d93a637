"""`Contents` as a source of sequences, for tracking, whose frames must be numbers."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from detbench.base.arrays import Array, Ints, distinct, group_offsets
from detbench.base.errors import DetbenchError, first_few
from detbench.data.boxes import stable_order
from detbench.formats import times
from detbench.formats.contents import Contents
from detbench.formats.kitti import numbered_frames
from detbench.formats.source import (
    ONLY_SEQUENCE,
    InMemory,
    LoadedBoxes,
    Reader,
    SlicedColumn,
    Source,
    of_sequences,
    stem_of,
)

_NUMBERED = re.compile(r"(.*?)[_+/ -]*([0-9]{1,18})")


def _numbered(contents: Contents, labels: Source | None) -> tuple[Array | None, Ints]:
    """Each frame's sequence and number. A name such as video_0012.jpg may give both."""
    frames, sequences = contents.frames, contents.sequences
    if frames.dtype.kind == "i" or not len(frames):
        return sequences, frames.astype(np.int64)
    names: list[str] = frames.tolist()
    if scenes := labels.origin.frame_names if labels else {}:
        places = {name: (scene, n) for scene in scenes for n, name in enumerate(scenes[scene])}
        if unknown := [name for name in names if name not in places]:
            raise DetbenchError(f"{contents.where}: the labels lack {first_few(unknown)}")
        of_name, in_scene = zip(*map(places.__getitem__, names), strict=True)
        return np.array(of_name), np.array(in_scene)
    stems = list(map(stem_of, names))
    if any("." in stem for stem in stems) and (numbers := times.as_numbers(stems)) is not None:
        return sequences, numbers
    parts = [_NUMBERED.fullmatch(_path_of(name)) for name in names]
    if not all(parts):
        raise DetbenchError(
            f"{contents.where}: tracking needs the order of the frames, and the frame "
            f"{names[parts.index(None)]!r} is not a number, nor does it end in one"
        )
    videos, digits = zip(*(part.groups() for part in parts if part), strict=True)
    if sequences is None and len(set(videos)) > 1:
        sequences = np.array(videos)
    return sequences, np.array(list(map(int, digits)))


def _path_of(name: str) -> str:
    folder, slash, file = name.replace("\\", "/").rpartition("/")
    return folder + slash + stem_of(file)


def _as_labels_name_them(names: Array, labels: Source | None) -> list[str]:
    """The names of sequences, also if a spreadsheet has stripped their leading zeros."""
    labelled = labels.units.tolist() if labels else []
    if labelled == [ONLY_SEQUENCE] and len(names) == 1:
        return [ONLY_SEQUENCE]
    known = {name.lstrip("0"): name for name in labelled if name.isdigit()}
    return [
        name if name in labelled else known.get(name.lstrip("0"), name) for name in names.tolist()
    ]


def _sliced(contents: Contents, of_frame: Array, wanted: str) -> SlicedColumn:
    """A column's values, with the sequences of each if it is alike throughout those."""
    by_value = contents.values[wanted]
    members = {value: distinct(of_frame[frames]).tolist() for value, frames in by_value.items()}
    if sum(map(len, members.values())) == len(distinct(of_frame)):
        return SlicedColumn(members, True)
    is_by_frame = sum(map(len, by_value.values())) == len(of_frame)
    return SlicedColumn({value: [] for value in by_value}, False, is_by_frame)


def as_sequences(
    contents: Contents, first_frame: int | None, labels: Source | None, is_labels: bool
) -> Source:
    """A source of sequences whose frames count from `first_frame`, if the format has a rule."""
    sequences, numbers = _numbered(contents, labels)
    # A table has no rule for its first frame, so it numbers the frames as the other side does.
    is_free = contents.first_frame is None or bool(labels and labels.origin.by_rows)
    if first_frame is not None and contents.first_frame is not None and not is_free:
        shift = first_frame - contents.first_frame
    else:
        shift = getattr(labels.storage, "frame_shift", 0) if labels else 0
    numbers = numbers + shift
    is_bare, boxes = sequences is None, contents.boxes
    if sequences is None:
        # The name of a table of labels would only make their hash depend on it.
        name = (
            ONLY_SEQUENCE
            if is_labels and contents.origin.by_rows
            else contents.name or ONLY_SEQUENCE
        )
        names, of_frame = np.array([name]), np.zeros(len(numbers), np.int64)
    else:
        names, of_frame = np.unique(sequences, return_inverse=True)
    order = stable_order(of_frame[boxes.frame], len(names))
    starts = group_offsets(of_frame[boxes.frame][order], len(names))
    lengths = np.zeros(len(names))
    lengths[of_frame] = np.nan_to_num(contents.facts.get("sequence_length", 0))

    def read(place: int) -> LoadedBoxes:
        rows = boxes.take(order[starts[place] : starts[place + 1]])
        columns = {name: values for name, values in rows.columns.items() if name != "scene"}
        table = numbered_frames(
            numbers[rows.frame], list(rows.classes), rows.label, rows.row, columns
        )
        return contents.loaded._replace(
            boxes=replace(table, row_word=boxes.row_word),
            length=int(lengths[place]) or None,
            left_out={} if place else contents.loaded.left_out,
        )

    units = _as_labels_name_them(names, labels)
    readers: dict[str, Reader] = {name: partial(read, place) for place, name in enumerate(units)}
    sliced = {
        wanted: _sliced(contents, np.array(units)[of_frame], wanted) for wanted in contents.values
    }
    source = of_sequences(
        readers, InMemory(is_bare=is_bare, sliced=sliced, frame_shift=shift), contents.box_format
    )
    origin = contents.origin.changed(classes=boxes.classes, lists_empty=True, by_rows=is_free)
    return replace(source, origin=origin, size_columns=contents.size_columns)
