"""One side of an evaluation, opened: the units that it has, and a way to read some of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from detbench.base.arrays import Array, Ints
from detbench.base.errors import DetbenchError
from detbench.base.notes import Note
from detbench.data.boxes import Boxes, locate
from detbench.data.layout import BoxFormat, Layout, changes, overlay
from detbench.formats.folders import Member

ONLY_SEQUENCE = "sequence"


class Rival(NamedTuple):
    """Another reading of some results: the code of its note, what it assumes, and its options."""

    code: str
    assumption: str
    options: Mapping[str, object]
    read: Callable[[], Boxes]


def score_elsewhere(options: Mapping[str, object], read: Callable[[], Boxes]) -> Rival:
    return Rival("score-column", "With the score in another column", options, read)


class Read(NamedTuple):
    """Boxes as they were written.

    length: the number of frames of a sequence, where the source states it.
    extra: what only the benchmark's own rules understand, such as masks.
    left_out: rows that the reader dropped, by reason.
    rivals: other readings of the same rows, for the diagnoses to try.
    like_results: whether the rows look like a model's, where the reader can tell more than the
        column of scores does.
    """

    boxes: Boxes
    where: str
    notes: Sequence[Note] = ()
    length: int | None = None
    extra: Any = None
    left_out: Mapping[str, int] = {}
    rivals: Sequence[Rival] = ()
    like_results: bool = False

    def on_frames(self, frames: Array) -> Read:
        """The boxes of these frames. The others are counted as left out."""
        boxes = self.boxes.on_frames(self.boxes.frames[locate(frames, self.boxes.frames) >= 0])
        if len(boxes) == len(self.boxes):
            return self._replace(boxes=boxes)
        reason = "outside the split"
        size = self.left_out.get(reason, 0) + len(self.boxes) - len(boxes)
        return self._replace(boxes=boxes, extra=None, left_out={**self.left_out, reason: size})


Reader: TypeAlias = Callable[[], Read]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Source:
    """Labels or results, from files or from memory. A unit is a frame or a sequence.

    units: the sorted names of its units.
    reader: given some frames, or one sequence, a function that reads them.
    lists_empty: whether it would name a unit that has no boxes.
    is_bare: whether it is one file or array, whose name says nothing.
    rows: the rows of each unit, if any range of units can be read alone, on any machine.
    files: each unit's text file, if it has one.
    in_memory: whether all its rows have been read already.
    names_files: whether its units are files, so that a unit that it lacks may be a misspelt one.
    classes: its class names, where they are known before reading.
    numbering: the class that each class number stands for, by sequence, or under "" for all.
    by_number: whether its classes are such numbers, which the labels' numbering names.
    box_format, implied: how its format writes boxes, unless a layout says otherwise.
    size_columns: in a table that names the sizes, their order.
    applied: the layout that `convert` has applied already.
    facing: for labels that hold several splits, the source to use with results of these names.
    split: the name of the split that these labels are, if they were chosen by one.
    rule_set: the variant of the benchmark that the layout of these labels' files stands for.
    frame_names: by sequence, what results call its frames, where that is not their numbers.
    full_names: for frames with sequences, their sorted names `sequence+frame` and the rows of each.
    context: what the reader of the results needs to know of these labels.
    to_keep, kept: a function that gives that as plain data for `convert`, and what it once gave.
    """

    units: Array
    reader: Callable[[Array], Reader]
    lists_empty: bool = True
    is_bare: bool = False
    rows: Ints | None = None
    files: Mapping[str, Member] = field(default_factory=dict)
    in_memory: bool = False
    names_files: bool = False
    classes: tuple[str, ...] = ()
    numbering: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    by_number: bool = False
    box_format: BoxFormat = "xyxy"
    implied: Layout = field(default_factory=Layout)
    size_columns: str = ""
    applied: Layout = field(default_factory=Layout)
    facing: Callable[[Array], Source] | None = None
    split: str = ""
    rule_set: str = ""
    frame_names: Mapping[str, list[str]] = field(default_factory=dict)
    full_names: tuple[Array, Ints] | None = None
    context: Any = None
    to_keep: Callable[[], Any] | None = None
    kept: Any = None

    def amended(self, change: Callable[[Read], Read], **facts: Any) -> Source:
        """The source with a step after each reading. The step must pickle, to serve shards."""
        return replace(
            self, reader=lambda units: partial(_amended, self.reader(units), change), **facts
        )

    def layout(self, given: Layout) -> Layout:
        """What is left to apply, if the user says that the boxes are written as `given`."""
        done, whole = changes(self.applied), overlay(self.implied, given)
        if self.size_columns:
            if given.size_order not in (None, "hwl", self.size_columns):
                raise DetbenchError(
                    f"size_order {given.size_order} would exchange the named columns "
                    f"{', '.join(self.size_columns)}; leave it out, or rename the columns"
                )
            whole = msgspec.structs.replace(whole, size_order=None)
        if whole.box_format and done.get("box_format", whole.box_format) != whole.box_format:
            raise DetbenchError(
                f"the Parquet file was converted from {done['box_format']} boxes, not "
                f"{whole.box_format}; give --box-format to `detbench convert` and convert again"
            )
        left = {
            name: getattr(whole, name) for name, v in changes(whole).items() if v != done.get(name)
        }
        renames = (self.implied.rename | given.rename).items() - self.applied.rename.items()
        left["rename"] = dict(sorted(renames))
        return Layout(**left)


def _amended(reader: Reader, change: Callable[[Read], Read]) -> Read:
    return change(reader())


def of_frames(read: Read, **facts: Any) -> Source:
    """A source for frames that are in memory."""
    boxes = read.boxes
    return Source(
        units=boxes.frames,
        reader=lambda frames: lambda: read._replace(boxes=boxes.on_frames(frames)),
        lists_empty=boxes.lists_empty_frames,
        in_memory=True,
        classes=boxes.classes,
        size_columns=boxes.size_columns,
        **facts,
    )


def of_sequences(readers: Mapping[str, Reader], **facts: Any) -> Source:
    """A source with a reader for each sequence."""
    units = np.array(sorted(readers), str)
    return Source(units=units, reader=lambda names: readers[str(names[0])], **facts)


def tracks_in_memory(given: Any, side: str, first_frame: int) -> Source:
    """A source for one sequence's `Boxes`, or for a mapping of names to them."""
    by_name = given if isinstance(given, Mapping) else {ONLY_SEQUENCE: given}
    readers: dict[str, Reader] = {
        str(name): partial(as_tracks, boxes, f"the {side} of {name}", first_frame)
        for name, boxes in by_name.items()
    }
    sizes = max((getattr(boxes, "size_columns", "") for boxes in by_name.values()), default="")
    is_bare = not isinstance(given, Mapping)
    return of_sequences(readers, is_bare=is_bare, in_memory=True, size_columns=sizes)


def as_tracks(boxes: Boxes, where: str, first_frame: int) -> Read:
    if not isinstance(boxes, Boxes):
        raise DetbenchError(f"{where} must be detbench.Boxes, not {type(boxes).__name__}")
    if len(boxes) and ("id" not in boxes or boxes.frames.dtype.kind != "i"):
        raise DetbenchError(f"{where} needs an id for each box, and whole numbers for frames")
    boxes = boxes.with_columns(id=boxes["id"].astype(np.int64))
    length = int(boxes.frames.max(initial=0)) + 1 - first_frame
    return Read(boxes, where, length=length if boxes.lists_empty_frames else None)
