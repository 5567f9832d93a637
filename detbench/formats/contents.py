"""`Contents`, all the boxes of a file or folder, before it is known how they will be scored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Ints
from detbench.base.notes import Note
from detbench.data.boxes import Boxes, concatenate
from detbench.data.drives import SEPARATOR
from detbench.data.layout import BoxFormat, Layout
from detbench.formats.source import ONLY_SEQUENCE, LoadedBoxes, Origin, Source, of_frames

# The class of boxes whose source names none.
ANY_CLASS = "object"


def full_names(sequences: Array, frames: Array, digits: int | None = None) -> Array:
    """Names such as drive1+000007. Numbers are padded, so that the frames sort by time."""
    padding = f":0{6 if digits is None else digits}" if frames.dtype.kind == "i" else ""
    spelling = "{}" + SEPARATOR + "{" + padding + "}"
    return np.array(list(map(spelling.format, sequences.tolist(), frames.tolist())), str)


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """The boxes of a source as written. Every reader can give this, and every benchmark take it.

    frames, sequences: for each of `boxes.frames`, its own name or number, and its sequence if the
        source has any.
    first_frame: the number that the format gives a sequence's first frame, if it has a rule.
    name: that of a lone file, which may be the name of its sequence.
    facts: for each frame, any of image_width, image_height, sequence_length and image_id, with NaN
        where they are unknown.
    values: for each column that is sliced by, the frames that have each of its values.
    as_read: for a table, the headings that were taken for other names.
    is_converted: whether it is a table that detbench has made, in its own convention.
    """

    loaded: LoadedBoxes
    frames: Array
    sequences: Array | None = None
    origin: Origin = field(default_factory=Origin)
    box_format: BoxFormat = "xyxy"
    size_columns: str = ""
    first_frame: int | None = None
    name: str = ""
    facts: Mapping[str, Array] = field(default_factory=dict)
    values: Mapping[str, Mapping[str, Ints]] = field(default_factory=dict)
    as_read: str = ""
    is_converted: bool = False

    @property
    def boxes(self) -> Boxes:
        return self.loaded.boxes

    @property
    def where(self) -> str:
        return self.loaded.where

    def layout(self, stated: Layout) -> Layout:
        """The layout that is left to apply, if the user says that boxes are written as `stated`."""
        source = replace(of_frames(self.loaded), origin=self.origin, size_columns=self.size_columns)
        return source.layout(stated)

    def with_boxes(self, boxes: Boxes) -> Contents:
        return replace(self, loaded=self.loaded._replace(boxes=boxes))

    def with_classes(self, classes: Iterable[str]) -> Contents:
        """The contents with a new name for each class. Those that now have one name are merged."""
        boxes = replace(self.boxes, classes=tuple(classes))
        used = np.flatnonzero(np.bincount(boxes.label)).tolist()
        spelling = {name.casefold(): name for name in sorted(boxes.classes[i] for i in used)}
        names = tuple(sorted(spelling.values()))
        return self.with_boxes(replace(boxes, classes=names, label=boxes.class_index(names)))

    def with_note(self, note: Note) -> Contents:
        return replace(self, loaded=self.loaded._replace(notes=[*self.loaded.notes, note]))

    def without(self, dropped: Flags, reason: str) -> Contents:
        """The contents without some rows, which are counted as left out."""
        left_out = Counter(self.loaded.left_out)
        left_out[reason] += int(np.count_nonzero(dropped))
        loaded = self.loaded._replace(boxes=self.boxes.take(~dropped), left_out=left_out)
        return replace(self, loaded=loaded)

    @classmethod
    def of_frames(cls, source: Source) -> Contents:
        """Read a source of frames. Names such as Waymo's are split into sequence and frame."""
        loaded = source.reader(source.units)()._replace(extra=None, alternatives=())
        names = loaded.boxes.frames
        contents = cls(loaded, names, None, source.origin, source.box_format, source.size_columns)
        parts = [str(name).rpartition(SEPARATOR) for name in names.tolist()]
        if not parts or not all(drive and time.isdecimal() for drive, _, time in parts):
            return contents
        times = np.array([int(time) for _, _, time in parts])
        return replace(contents, frames=times, sequences=np.array([part[0] for part in parts]))

    @classmethod
    def of_sequences(cls, source: Source, first_frame: int | None) -> Contents:
        """Read a source of sequences."""
        names = source.units.tolist() or [ONLY_SEQUENCE]
        parts = [source.reader(np.array([name]))() for name in names]
        tables = [part.boxes for part in parts]
        # An empty first frame keeps a sequence without boxes in the contents.
        first = np.array([first_frame or 0])
        tables = [t if len(t.frames) else replace(t, frames=first) for t in tables]
        sizes = [len(table.frames) for table in tables]
        sequences, frames = np.repeat(names, sizes), np.concatenate([t.frames for t in tables])
        keys = full_names(sequences, frames)
        starts = np.cumsum([0, *sizes]).tolist()
        boxes = concatenate(
            [
                replace(t, frames=keys[start:][: len(t.frames)])
                for t, start in zip(tables, starts, strict=False)
            ]
        )
        left_out = sum((Counter(part.left_out) for part in parts), Counter[str]())
        loaded = LoadedBoxes(
            replace(boxes, row_word=tables[0].row_word),
            parts[0].where if len(parts) == 1 else parts[0].where.rpartition("/")[0],
            list(dict.fromkeys(note for part in parts for note in part.notes)),
            left_out=left_out,
            like_results=all(part.like_results for part in parts),
        )
        order = np.argsort(keys)
        lengths = np.repeat([part.length or np.nan for part in parts], sizes)
        facts: Columns = {"sequence_length": lengths[order]}
        is_bare = source.storage.is_bare
        return cls(
            loaded,
            frames[order],
            None if is_bare else sequences[order],
            source.with_origin(of_sequences=True, lists_empty=False).origin,
            source.box_format,
            source.size_columns,
            first_frame,
            names[0] if is_bare else "",
            facts,
        )
