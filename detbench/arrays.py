"""Names for the array types. In a kernel's annotations they are also its compiled signature."""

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
FlagTable: TypeAlias = NDArray[np.bool_]
ByteTable: TypeAlias = NDArray[np.uint8]
Columns: TypeAlias = dict[str, Array]


def group_offsets(group: Array, groups: int) -> Ints:
    """Where each group starts, and the last one ends, in an array sorted by `group`."""
    offsets = np.zeros(groups + 1, np.int64)
    np.cumsum(np.bincount(group, minlength=groups), out=offsets[1:])
    return offsets


def distinct(*arrays: Array) -> Array:
    """The sorted values that occur. `np.unique` would import `numpy.ma`, which slows start-up."""
    values = np.sort(np.concatenate(arrays))
    return values[np.concatenate([[True], values[1:] != values[:-1]])] if len(values) else values


def divide(top: Any, bottom: Any, undefined: float = np.nan) -> Floats:
    """`top / bottom`, with `undefined` where the divisor is 0."""
    out = np.full(np.broadcast(top, bottom).shape, undefined, np.float64)
    np.divide(top, bottom, out=out, where=np.not_equal(bottom, 0))
    return out
