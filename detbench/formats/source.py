"""One side of an evaluation, opened: the units that it has, and a way to read some of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar, NamedTuple, TypeAlias

import msgspec
import numpy as np

from detbench.base.arrays import Array, Ints
from detbench.base.errors import DetbenchError
from detbench.base.notes import Note
from detbench.data.boxes import Boxes, locate
from detbench.data.layout import BoxFormat, Layout, changes, overlay
from detbench.formats.folders import Member

ONLY_SEQUENCE = "sequence"
_SUFFIXES = "jpg jpeg png bmp webp tif tiff gif jfif pgm ppm heic heif dng avif jp2 mpo pcd bin ply"
_PICTURE_SUFFIXES = frozenset(_SUFFIXES.split())


class AlternativeParse(NamedTuple):
    """Another reading of some results: the code of its note, what it assumes, and its options."""

    code: str
    assumption: str
    options: Mapping[str, object]
    read: Callable[[], Boxes]


def score_elsewhere(options: Mapping[str, object], read: Callable[[], Boxes]) -> AlternativeParse:
    return AlternativeParse("score-column", "With the score in another column", options, read)


class LoadedBoxes(NamedTuple):
    """Boxes as they were written.

    length: the number of frames of a sequence, where the source states it.
    extra: what only the benchmark's own rules understand, such as masks.
    left_out: rows that the reader dropped, by reason.
    alternatives: other readings of the same rows, for the diagnoses to try.
    like_results: whether the rows look like a model's, where the reader can tell more than the
        column of scores does.
    """

    boxes: Boxes
    where: str
    notes: Sequence[Note] = ()
    length: int | None = None
    extra: Any = None
    left_out: Mapping[str, int] = {}
    alternatives: Sequence[AlternativeParse] = ()
    like_results: bool = False

    def on_frames(self, frames: Array) -> LoadedBoxes:
        """The boxes of these frames. The others are counted as left out."""
        boxes = self.boxes.on_frames(self.boxes.frames[locate(frames, self.boxes.frames) >= 0])
        if len(boxes) == len(self.boxes):
            return self._replace(boxes=boxes)
        reason = "outside the split"
        size = self.left_out.get(reason, 0) + len(self.boxes) - len(boxes)
        return self._replace(boxes=boxes, extra=None, left_out={**self.left_out, reason: size})


Reader: TypeAlias = Callable[[], LoadedBoxes]


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """The facts of a source that its rows cannot tell. `convert` stores them under these names.

    applied: the layout that has been applied already.
    implied: how its format writes boxes, unless the user's layout says otherwise.
    lists_empty: whether it would name a unit that has no boxes.
    classes: its class names, where they are known before reading.
    numbering: the class that each class number stands for, by sequence, or under "" for all.
    by_number: whether its classes are such numbers, which the labels' numbering names.
    split: the name of the split that these labels are, if they were chosen by one.
    frame_names: by sequence, what results call its frames, where that is not their numbers.
    scenes: the names of the scenes, where the frames' names do not show them.
    file_names: by frame, the stem of its image's file, where that is not the frame's name.
    kept: further data of the benchmark's own, such as maps, as plain JSON.
    rule_set: the variant of the benchmark that the layout of these labels' files stands for.
    of_sequences: whether it holds tracks, as what `convert` wrote for tracking does.
    by_rows: whether its frames are whatever its rows name, numbered as the user likes.
    """

    applied: Layout = msgspec.field(default_factory=Layout)
    implied: Layout = msgspec.field(default_factory=Layout)
    lists_empty: bool = True
    classes: tuple[str, ...] = ()
    numbering: dict[str, dict[str, str]] = {}
    by_number: bool = False
    split: str = ""
    frame_names: dict[str, list[str]] = {}
    scenes: tuple[str, ...] = ()
    file_names: dict[str, str] = {}
    kept: Any = None
    rule_set: str = ""
    of_sequences: bool = False
    by_rows: bool = False

    def changed(self, **facts: Any) -> Origin:
        return msgspec.structs.replace(self, **facts)


class Listing(NamedTuple):
    """For each unit of a source of frames, its own name and its sequence, if it has one.

    first_frame: the number that the format gives a sequence's first frame, if it has a rule.
    image_ids: the number by which results may name each.
    """

    units: Array
    frames: Array
    sequences: Array | None
    first_frame: int | None = None
    image_ids: Array | None = None
    has_boxes: Array | None = None


class SlicedColumn(NamedTuple):
    """The values of a column that is sliced by.

    units: for each value, the frames or sequences that have it, if it is `of_units`.
    of_units: whether each of those has one value.
    of_frames: otherwise, whether each frame of a sequence has one.
    """

    units: Mapping[str, list[str]]
    of_units: bool
    of_frames: bool = False


class InMemory(msgspec.Struct, frozen=True):
    """Rows that have all been read already.

    is_bare: whether they are one array, which has no name to pair it by.
    names_files: whether the units were files, so that a missing one may be misspelt.
    image_sizes: each unit's width and height, or NaN, where the format may tell them.
    frame_shift: what has been added to the frames of sequences, to count as the benchmark does.
    """

    is_bare: bool = False
    names_files: bool = False
    listing: Listing | None = None
    image_sizes: Array | None = None
    sliced: Mapping[str, SlicedColumn] = {}
    frame_shift: int = 0


class Files(msgspec.Struct, frozen=True):
    """Rows that are read when they are wanted.

    texts: each unit's text file, where it has one.
    is_bare: whether they are one file, whose name says nothing.
    """

    texts: Mapping[str, Member] = {}
    is_bare: bool = False


class Shards(msgspec.Struct, frozen=True):
    """A Parquet data set, of which any range of units can be read alone, on any machine.

    rows: the number of rows of each unit.
    list_classes: reads the names of all its classes.
    full_names: for frames with sequences, their sorted names `sequence+frame` and the rows of each.
    """

    rows: Ints
    list_classes: Callable[[], list[str]]
    full_names: tuple[Array, Ints] | None = None
    is_bare: ClassVar[bool] = False


Storage: TypeAlias = InMemory | Files | Shards


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Labels or results, opened. A unit is a frame or a sequence.

    units: the sorted names of its units.
    reader: given some frames, or one sequence, a function that reads them.
    box_format: what the four numbers of its image boxes are, unless a layout says otherwise.
    size_columns: in a table that names the sizes, their order.
    """

    units: Array
    reader: Callable[[Array], Reader]
    storage: Storage
    origin: Origin = field(default_factory=Origin)
    box_format: BoxFormat = "xyxy"
    size_columns: str = ""

    def all_classes(self) -> tuple[str, ...]:
        """The class names, for which a Parquet data set that does not list them is searched."""
        if not self.origin.classes and isinstance(self.storage, Shards):
            return tuple(self.storage.list_classes())
        return self.origin.classes

    def with_origin(self, **facts: Any) -> Source:
        return replace(self, origin=self.origin.changed(**facts))

    def amended(self, change: Callable[[LoadedBoxes], LoadedBoxes]) -> Source:
        """The source with a step after each reading. The step must pickle, to serve shards."""
        return replace(self, reader=lambda units: partial(_amended, self.reader(units), change))

    def renamed_units(self, units: Array, reader: Callable[[Array], Reader]) -> Source:
        """A bare source under the names of the other side's units."""
        storage = Files() if isinstance(self.storage, Files) else self.storage
        return replace(self, units=units, reader=reader, storage=storage)

    def layout(self, given: Layout) -> Layout:
        """The layout that is left to apply, if the user says that boxes are written as `given`."""
        applied, implied = self.origin.applied, self.origin.implied
        done, whole = changes(applied), overlay(implied, given)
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
        renames = (implied.rename | given.rename).items() - applied.rename.items()
        left["rename"] = dict(sorted(renames))
        return Layout(**left)


def _amended(reader: Reader, change: Callable[[LoadedBoxes], LoadedBoxes]) -> LoadedBoxes:
    return change(reader())


def _noted(notes: Sequence[Note], loaded: LoadedBoxes) -> LoadedBoxes:
    return loaded._replace(notes=[*loaded.notes, *notes])


def with_notes(source: Source, notes: Sequence[Note]) -> Source:
    return source.amended(partial(_noted, notes)) if notes else source


def of_frames(
    loaded: LoadedBoxes, box_format: BoxFormat = "xyxy", names_files: bool = False, **origin: Any
) -> Source:
    """A source for frames that are in memory. `origin` takes the fields of `Origin`."""
    boxes = loaded.boxes
    return Source(
        boxes.frames,
        lambda frames: lambda: loaded._replace(boxes=boxes.on_frames(frames)),
        InMemory(names_files=names_files),
        Origin(lists_empty=boxes.lists_empty_frames, classes=boxes.classes, **origin),
        box_format,
        boxes.size_columns,
    )


def of_sequences(
    readers: Mapping[str, Reader], storage: Storage, box_format: BoxFormat = "xyxy", **origin: Any
) -> Source:
    """A source with a reader for each sequence. `origin` takes the fields of `Origin`."""
    units = np.array(sorted(readers), str)
    return Source(
        units, lambda names: readers[str(names[0])], storage, Origin(**origin), box_format
    )


def tracks_in_memory(given: Any, side: str, first_frame: int) -> Source:
    """A source for one sequence's `Boxes`, or for a mapping of names to them."""
    by_name = given if isinstance(given, Mapping) else {ONLY_SEQUENCE: given}
    readers: dict[str, Reader] = {
        str(name): partial(as_tracks, boxes, f"the {side} of {name}", first_frame)
        for name, boxes in by_name.items()
    }
    sizes = max((getattr(boxes, "size_columns", "") for boxes in by_name.values()), default="")
    source = of_sequences(readers, InMemory(is_bare=not isinstance(given, Mapping)))
    return replace(source, size_columns=sizes)


def as_tracks(boxes: Boxes, where: str, first_frame: int) -> LoadedBoxes:
    if not isinstance(boxes, Boxes):
        raise DetbenchError(f"{where} must be detbench.Boxes, not {type(boxes).__name__}")
    if len(boxes) and ("id" not in boxes or boxes.frames.dtype.kind != "i"):
        raise DetbenchError(f"{where} needs an id for each box, and whole numbers for frames")
    boxes = boxes.with_columns(id=boxes["id"].astype(np.int64))
    length = int(boxes.frames.max(initial=0)) + 1 - first_frame
    return LoadedBoxes(boxes, where, length=length if boxes.lists_empty_frames else None)


class ImageLabels(NamedTuple):
    """The boxes as written, with what results in other formats need to be joined to them."""

    boxes: Boxes
    image_sizes: Array  # [frame, (width, height)], NaN where unknown
    file_stems: list[str]
    notes: Sequence[Note] = ()
    category_ids: Array = np.zeros(0, np.int64)
    shapes: Any = None  # masks or keypoints, by source row
    left_out: Mapping[str, int] = {}
    class_list: Mapping[int, str] | None = None  # that named numbered classes
    numbering: Mapping[str, str] | None = None  # the class of each category id, in COCO's JSON
    takes_image_size: bool = False  # whether they were fractions, which --image-size was for


def unnamed_category(category_id: object) -> str:
    return f"category {category_id}"


def stem_of(file_name: str) -> str:
    """A picture's or a scan's name without its folder or suffix."""
    name = file_name.replace("\\", "/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return stem if suffix.lower() in _PICTURE_SUFFIXES else name


def from_lists(
    stems: Sequence[str], names: Sequence[Sequence[str]], rows: Sequence[Any], sizes: Sequence[Any]
) -> ImageLabels:
    """Labels from each image's classes, rows of corners, difficult and occluded, and size.

    The images come sorted by their stems.
    """
    frame = np.repeat(np.arange(len(stems)), list(map(len, names)))
    spelling = {name.casefold(): name for name in sorted(set(chain(*names)))}
    index = {name: place for place, name in enumerate(sorted(spelling))}
    label = np.array([index[name.casefold()] for name in chain(*names)], np.int64)
    table = np.array([*chain(*rows)]).reshape(-1, 6)
    columns = {"box2d": table[:, :4].copy(), "difficult": table[:, 4], "occlusion": table[:, 5]}
    classes = [spelling[name] for name in index]
    boxes = Boxes.build(np.array(stems, str), frame, classes, label, np.arange(len(frame)), columns)
    return ImageLabels(boxes, np.array(sizes, float).reshape(-1, 2), list(stems))
