"""The box table: one immutable set of NumPy columns for a whole data set."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Columns, Flags, Ints, as_array, distinct
from detbench.base.errors import DetbenchError
from detbench.base.parallel import cached_property
from detbench.data.columns import column, size_order_of
from detbench.kernels.digest import mix_rows

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# What NumPy and pandas make of a missing value among text. "None" can be a real name.
_NO_CLASS = ("", "nan", "NaN", "<NA>")


@dataclass(frozen=True, eq=False)
class Boxes:
    """Labels or results, sorted stably by frame. Build one with `Boxes.from_arrays`."""

    frames: Array  # sorted, distinct names: all text or all whole numbers
    frame: Ints  # index into frames
    classes: tuple[str, ...]
    label: Ints  # index into classes
    row: Ints  # line in the source file, or position in the source arrays
    columns: Mapping[str, Array]
    # Whether a frame without boxes would be listed, as with one file per frame.
    lists_empty_frames: bool = True
    row_word: str = "row"  # what messages call a `row`
    size_columns: str = ""  # in a table that names the sizes, their order, such as "lwh"

    def __post_init__(self) -> None:
        size = len(self.frame)
        for name, values in self.columns.items():
            if values.shape != (wanted := (size, *column(name).shape)):
                raise DetbenchError(f"column {name!r} has shape {values.shape}, not {wanted}")
        for array in (self.frames, self.frame, self.label, self.row, *self.columns.values()):
            array.flags.writeable = False

    @classmethod
    def from_arrays(
        cls,
        frame: ArrayLike,
        label: ArrayLike,
        *,
        frames: ArrayLike | None = None,
        box2d: ArrayLike | None = None,
        box3d: ArrayLike | None = None,
        score: ArrayLike | None = None,
        id: ArrayLike | None = None,
        alpha: ArrayLike | None = None,
        truncation: ArrayLike | None = None,
        occlusion: ArrayLike | None = None,
        difficult: ArrayLike | None = None,
        crowd: ArrayLike | None = None,
        area: ArrayLike | None = None,
        **others: ArrayLike | None,
    ) -> Boxes:
        """A table with one row per box. The arrays are checked and copied.

        `frame` holds each box's frame name or number and `label` its class; either may be one
        value for all. `frames` lists every frame, including those without a box. `box2d` is
        x1, y1, x2, y2 and `box3d` is x, y, z, h, w, l, yaw, unless a `Layout` says otherwise.
        `others` are columns that only some benchmarks have.
        """
        given = {"box2d": box2d, "box3d": box3d, "score": score, "id": id, "alpha": alpha}
        given |= {"truncation": truncation, "occlusion": occlusion, "difficult": difficult}
        given |= {"crowd": crowd, "area": area, **others}
        present = {name: values for name, values in given.items() if values is not None}
        if not any(column(name).places for name in present):
            raise DetbenchError("boxes need box2d, box3d or both, or else quad or mask")
        columns = {name: _checked(name, values) for name, values in present.items()}
        size = len(next(iter(columns.values())))
        frame_names, labels = _per_box(frame, "frame", size), _per_box(label, "label", size)
        for name, values in {**columns, "frame": frame_names, "label": labels}.items():
            if len(values) != size:
                raise DetbenchError(f"{name} has {len(values)} rows, but there are {size} boxes")
        names = distinct(frame_names if frames is None else name_array(frames, "frames"))
        index = locate(names, frame_names)
        if (index < 0).any():
            raise DetbenchError(f"frame {frame_names[index < 0][0]} is not among `frames`")
        classes, codes = np.unique(labels, return_inverse=True)
        check_classes(classes, codes, np.arange(size), "label")
        boxes = cls.build(names, index, map(str, classes), codes, np.arange(size), columns)
        return replace(boxes, lists_empty_frames=frames is not None)

    @classmethod
    def from_table(cls, table: Any, *, frames: ArrayLike | None = None) -> Boxes:
        """A table from a pandas, Polars or Arrow table, or a dict, with Parquet's columns.

        `frames` lists every frame, including those without a box.
        """
        from detbench.data.data_frames import arguments_of, column_names

        arguments, rows = arguments_of(table)
        boxes = cls.from_arrays(**arguments | ({} if frames is None else {"frames": frames}))
        return replace(boxes, row=rows[boxes.row], size_columns=size_order_of(column_names(table)))

    @classmethod
    def build(
        cls,
        frames: Array,
        frame: Array,
        classes: Iterable[str],
        label: Array,
        row: Array,
        columns: Columns,
    ) -> Boxes:
        """A table from checked columns, with the distinct `frames` and the rows in any order."""
        if (frames[1:] < frames[:-1]).any():
            order = np.argsort(frames)
            frames, frame = frames[order], np.argsort(order)[frame]
        frame, label = frame.astype(np.int64, copy=False), label.astype(np.int64, copy=False)
        boxes = cls(frames, frame, tuple(classes), label, row, columns)
        if (frame[1:] < frame[:-1]).any():
            boxes = boxes.take(stable_order(frame, len(frames)))
        sizes = np.diff(boxes.offsets)
        most = max([limits.BOXES_PER_FRAME, *(column(name).most_per_frame for name in columns)])
        if len(boxes) and sizes.max() > most:
            raise DetbenchError(
                f"frame {frames[sizes.argmax()]} has {sizes.max():,} boxes; "
                f"the limit is {most:,} a frame"
            )
        return boxes

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: str) -> bool:
        return column(name).name in self.columns

    def __getitem__(self, name: str) -> Array:
        """A column, or its value for "unknown" if the source has none."""
        if name in self.columns:
            return self.columns[name]
        return np.broadcast_to(column(name).missing, (len(self), *column(name).shape))

    @cached_property
    def offsets(self) -> Ints:
        return np.searchsorted(self.frame, np.arange(len(self.frames) + 1))

    def take(self, rows: Array) -> Boxes:
        """Some of the rows, by mask or index, on the same frames."""
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        columns = {name: values.take(rows, axis=0) for name, values in self.columns.items()}
        return replace(
            self,
            frame=self.frame.take(rows),
            label=self.label.take(rows),
            row=self.row.take(rows),
            columns=columns,
        )

    def with_columns(self, **columns: Array) -> Boxes:
        return replace(self, columns={**self.columns, **columns})

    def on_frames(self, frames: Array) -> Boxes:
        """The boxes of the given sorted frames, joined by name."""
        if np.array_equal(frames, self.frames):
            return self
        frame = locate(frames, self.frames)[self.frame]
        moved = replace(self, frames=frames, frame=frame).take(frame >= 0)
        if (moved.frame[1:] < moved.frame[:-1]).any():
            return moved.take(stable_order(moved.frame, len(frames)))
        return moved

    def class_index(self, names: Sequence[str]) -> Ints:
        """Each box's place in `names`, whatever the letter case, or -1."""
        place = {name.casefold(): index for index, name in enumerate(names)}
        place |= {name: index for index, name in enumerate(names)}
        codes = [place.get(name, place.get(name.casefold(), -1)) for name in self.classes]
        return np.array(codes, np.int64)[self.label]

    def is_class(self, names: Iterable[str]) -> Flags:
        wanted = {name.casefold() for name in names}
        return np.array([name.casefold() in wanted for name in self.classes], bool)[self.label]

    def digest(self, columns: Iterable[str], scope: str = "") -> int:
        """A 64-bit hash of the boxes. The hashes of disjoint frames add up to that of all."""
        position = np.arange(len(self)) - self.offsets[self.frame]
        return int(self.row_hashes(columns, scope, position).view(np.uint64).sum())

    def row_hashes(
        self, columns: Iterable[str], scope: str = "", start: Ints | None = None
    ) -> Ints:
        """A hash of each row's frame, class and `columns`, mixed into `start`."""
        state = np.zeros_like(self.row) if start is None else start
        for checksums, index in (
            (_frame_checksums(self.frames, scope), self.frame),
            (_checksums(name.casefold() for name in self.classes), self.label),
        ):
            state = mix_rows(state, checksums.take(index)[:, None])
        for name in columns:
            values = self[name]
            if column(name).text:
                values = _checksums(values.tolist()) if name in self else np.zeros(len(self))
            # Adding 0.0 turns -0.0 into 0.0, and whole numbers into floats.
            words = (values + 0.0).view(np.int64)
            state = mix_rows(state, words.reshape(len(self), len(column(name).parts) or 1))
        return state


def _checksums(names: Iterable[str]) -> Ints:
    return np.array([zlib.crc32(name.encode("utf-8", "replace")) for name in names], np.int64)


def _frame_checksums(frames: Array, scope: str) -> Ints:
    """The checksum of the scope and each name without its leading zeros."""
    if frames.dtype.kind != "i":
        return _checksums([scope + name.lstrip("0") for name in frames.tolist()])
    start = int(_checksums([scope])[0])
    return np.array(
        [zlib.crc32(b"%d" % n, start) if n else start for n in frames.tolist()], np.int64
    )


def stable_order(codes: Array, size: int) -> Ints:
    """A stable argsort of codes below `size`; NumPy radix-sorts 16-bit ones."""
    return np.argsort(codes.astype(np.uint16) if size <= 1 << 16 else codes, kind="stable")


def concatenate(parts: Sequence[Boxes]) -> Boxes:
    """One table of all the rows."""
    frames = distinct(*(part.frames for part in parts))
    classes = sorted({name for part in parts for name in part.classes})
    filled = [part for part in parts if len(part)] or parts[:1]
    names = dict.fromkeys(name for part in filled for name in part.columns)
    return Boxes.build(
        frames,
        np.concatenate([locate(frames, part.frames)[part.frame] for part in parts]),
        classes,
        np.concatenate([part.class_index(classes) for part in parts]),
        np.concatenate([part.row for part in parts]),
        {name: np.concatenate([part[name] for part in parts]) for name in names},
    )


def locate(known: Array, names: Array) -> Ints:
    """Each name's index in the sorted `known`, or -1. The number 7 finds the name "000007"."""
    if len(known) == 0 or len(names) == 0:
        return np.full(len(names), -1, np.int64)
    if known.dtype.kind != names.dtype.kind:
        place = {str(name).lstrip("0"): index for index, name in enumerate(known.tolist())}
        return np.array([place.get(str(name).lstrip("0"), -1) for name in names.tolist()], np.int64)
    if known.dtype.kind == "i" and known[0] >= 0 and known[-1] < 4 * len(names):
        # A table is much faster than a search, and no larger than the question.
        table = np.full(known[-1] + 2, -1)
        table[known] = np.arange(len(known))
        return np.asarray(table[np.clip(names, -1, known[-1] + 1)])
    index = np.minimum(np.searchsorted(known, names), len(known) - 1)
    return np.where(known[index] == names, index, -1)


def locate_typed(known: Array, names: Array) -> Ints:
    """The indices of `locate`, also for text whose leading zeros a spreadsheet has stripped."""
    index = locate(known, names)
    lost = np.flatnonzero(index < 0)
    if len(lost) and names.dtype.kind == "U":
        digits = [row for row in lost if names[row].isascii() and names[row].isdigit()]
        digits = [row for row in digits if len(names[row]) < 18]
        index[digits] = locate(known, names[digits].astype(np.int64))
    return index


def _checked(name: str, values: ArrayLike) -> Array:
    declared = column(name)
    if not declared.given:
        raise DetbenchError(f"the column {name!r} is filled by detbench, and cannot be given")
    if declared.text:
        return text_array(values, name)
    array = finite_array(values, name, len(declared.parts) or None, declared.may_be_nan)
    return whole_numbers(array, name) if declared.whole else array


def finite_array(
    values: ArrayLike, name: str, width: int | None = None, or_nan: bool = False
) -> Array:
    """A float64 copy of a user's array, of shape (N,) or (N, width)."""
    try:
        given = as_array(values)
        if given.dtype.kind == "c":
            raise TypeError("they are complex")
        array = np.array(given, np.float64, order="C")
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise DetbenchError(f"{name} must be an array of real numbers: {error}") from error
    tail = () if width is None else (width,)
    if array.shape[:1] == (0,):
        array = array.reshape(0, *tail)
    if array.ndim == 0 or array.shape[1:] != tail:
        wanted = "(N,)" if width is None else f"(N, {width})"
        raise DetbenchError(f"{name} must have shape {wanted}, not {array.shape}")
    if (bad := np.isinf(array) if or_nan else ~np.isfinite(array)).any():
        row = np.argwhere(bad)[0, 0]
        raise DetbenchError(f"{name}, row {row}: {array[row]} is not a finite number")
    return array


def check_classes(classes: Array, label: Array, row: Array, where: str) -> None:
    if (void := np.isin(classes.astype(str), _NO_CLASS)).any():
        first = void[label].argmax()
        raise DetbenchError(
            f"{where}, row {row[first]}: {str(classes[label[first]])!r} is not a class"
        )


def text_array(values: ArrayLike, name: str) -> Array:
    """A user's strings or bytes, one for each row, as an array of strings."""
    given = np.asarray(values, object)
    if given.ndim != 1 or not all(isinstance(text, (str, bytes)) for text in given):
        raise DetbenchError(f"{name} must hold a string for each row")
    texts = [text if isinstance(text, str) else text.decode(errors="replace") for text in given]
    return np.array(texts, object)


def is_whole(values: Array) -> Flags:
    whole: Flags = (values == np.trunc(values)) & (np.abs(values) < limits.WHOLE_NUMBER)
    return whole


def whole_numbers(values: Array, name: str) -> Ints:
    whole = is_whole(values)
    if not whole.all():
        row = whole.argmin()
        raise DetbenchError(f"{name}, row {row}: {values[row]} is not a whole number below 2^53")
    return values.astype(np.int64)


def name_array(values: ArrayLike, name: str) -> Array:
    """A user's names as a flat array of text or of whole numbers."""
    try:
        array = as_array(values)
        array = np.array(array.tolist()) if array.dtype.kind in "OT" else array
        array = array.astype(str) if array.dtype.kind == "S" else array
    except (TypeError, ValueError, RuntimeError) as error:
        raise DetbenchError(f"{name} must be an array of names or numbers: {error}") from error
    if array.ndim != 1:
        raise DetbenchError(f"{name} must have shape (N,), not {array.shape}")
    if array.dtype.kind == "U":
        return array
    if array.dtype.kind in "iub":
        return array.astype(np.int64)
    if array.dtype.kind == "O":
        for row, value in enumerate(array):
            if value is None or str(value) == "<NA>":
                raise DetbenchError(f"{name}, row {row}: {value} is not a name or a number")
    return whole_numbers(finite_array(array, name), name)


def _per_box(values: ArrayLike, name: str, size: int) -> Array:
    single = isinstance(values, (str, int)) or getattr(values, "ndim", None) == 0
    return name_array(np.full(size, as_array(values)) if single else values, name)
