"""Names for the array types, which are also the kernels' signatures, and small numeric tools."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
FloatTable: TypeAlias = NDArray[np.float64]
IntTable: TypeAlias = NDArray[np.int64]
Int32Table: TypeAlias = NDArray[np.int32]
FlagTable: TypeAlias = NDArray[np.bool_]
ByteTable: TypeAlias = NDArray[np.uint8]
Columns: TypeAlias = dict[str, Array]


def group_offsets(group: Array, groups: int) -> Ints:
    """The start of each group, and the end of the last, in an array sorted by `group`."""
    offsets = np.zeros(groups + 1, np.int64)
    np.cumsum(np.bincount(group, minlength=groups), out=offsets[1:])
    return offsets


def joined_ranges(starts: Array | int, sizes: Array) -> Ints:
    """The values of `range(start, start + size)` for each pair, end to end."""
    values: Ints = np.arange(sizes.sum()) + np.repeat(starts + sizes - np.cumsum(sizes), sizes)
    return values


def distinct(*arrays: Array) -> Array:
    """The sorted values that occur. `np.unique` would import `numpy.ma`, which slows start-up."""
    values = np.sort(np.concatenate(arrays))
    return values[np.concatenate([[True], values[1:] != values[:-1]])] if len(values) else values


def dense_codes(numbers: Array) -> tuple[Ints, Ints]:
    """The distinct whole numbers, and each one's index among them, however large they are."""
    if len(numbers) and numbers.min() >= 0 and numbers.max() < 4 * len(numbers):
        used = np.bincount(numbers) > 0
        return np.flatnonzero(used), (np.cumsum(used) - 1)[numbers]
    values, index = np.unique(numbers, return_inverse=True)
    return values, index


def mask_of(size: int, *rows: Array) -> Flags:
    """A mask of this size that is true at the given rows."""
    flags = np.zeros(size, bool)
    for index in rows:
        flags[index] = True
    return flags


def add_counts(parts: Iterable[Mapping[str, int]]) -> Counter[str]:
    """The sum of several sets of counts. Unlike adding Counters, this keeps the keys that are 0."""
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return total


def divide(top: Any, bottom: Any, undefined: float = np.nan) -> Floats:
    """`top / bottom`, with `undefined` where the divisor is 0."""
    out = np.full(np.broadcast(top, bottom).shape, undefined, np.float64)
    np.divide(top, bottom, out=out, where=np.not_equal(bottom, 0))
    return out


def check_table(table: Columns, wanted: Mapping[str, tuple[Any, tuple[int, ...]]]) -> None:
    """Raise ValueError unless a stored table has these columns, by type and shape of a row."""
    for name, (dtype, shape) in wanted.items():
        if name not in table:
            raise ValueError(f"column {name!r} is missing")
        if not np.issubdtype(table[name].dtype, dtype) or table[name].shape[1:] != shape:
            raise ValueError(f"column {name!r} has the wrong type or width")


def check_index(index: Array, size: int, name: str, rising: bool = False) -> None:
    """Raise ValueError unless a stored index lies below `size`. Kernels do not check again."""
    if index.dtype.kind != "i" or index.ndim != 1 or ((index < 0) | (index >= size)).any():
        raise ValueError(f"column {name!r} points outside its table")
    if rising and (index[1:] < index[:-1]).any():
        raise ValueError(f"column {name!r} is out of order")


class GrowingTable:
    """Columns of numbers that come in parts. Joining the parts at the end would hold them twice."""

    def __init__(self) -> None:
        self._contents: dict[str, bytearray] = {}
        self._empty: Columns = {}

    def add(self, **columns: Array) -> None:
        for name, values in columns.items():
            empty = self._empty.setdefault(name, values[:0].copy())
            rows = values.astype(empty.dtype, "C", "safe", copy=False)
            self._contents.setdefault(name, bytearray()).extend(rows.data)

    def length(self, name: str) -> int:
        """The count of numbers in a column so far."""
        return len(self._contents[name]) // self._empty[name].itemsize if self._contents else 0

    def columns(self) -> Columns:
        return {
            name: np.frombuffer(self._contents[name], empty.dtype).reshape(-1, *empty.shape[1:])
            for name, empty in self._empty.items()
        }


def as_array(values: Any) -> Array:
    """An array of the values, even of tensors on any device or with gradients, or lists of them."""
    if isinstance(values, (list, tuple)) and values and hasattr(values[0], "detach"):
        return np.array([as_array(item) for item in values])
    if not hasattr(values, "detach"):
        return np.asarray(values)
    tensor = values.detach().cpu()
    # NumPy has no bfloat16 or float8, and float32 holds their values exactly.
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return np.asarray((tensor.float() if is_narrow else tensor).numpy())
