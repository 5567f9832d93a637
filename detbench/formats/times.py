"""Times in a table as whole numbers. Dates and seconds with a fraction become microseconds."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from detbench.base.arrays import Ints
from detbench.formats.normalise import is_number

_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:?\d\d)?")
_WHOLE = re.compile(r"-?[0-9]{1,18}|[0-8][0-9]{18}")
_MICROSECONDS, _LAST_SECOND = 1e6, 9e12


def dates_as_numbers(names: Iterable[str]) -> list[str]:
    """The names, with microseconds in their place if all are ISO dates. No zone means UTC."""
    names = list(names)
    if not any(names) or not all(_DATE.fullmatch(name) for name in names if name):
        return names
    import pyarrow as pa

    dates = map(_DATE.fullmatch, names)
    zoned = pa.array([date and date[0] + ("" if date[2] else "Z") for date in dates], pa.string())
    with suppress(pa.ArrowInvalid):
        nanoseconds = zoned.cast(pa.timestamp("ns", "UTC")).cast(pa.int64()).to_pylist()
        return ["" if time is None else str((time + 500) // 1000) for time in nanoseconds]
    return names


def as_numbers(names: Sequence[str]) -> Ints | None:
    """Whole numbers as they are, and others as seconds. None unless all are times."""
    if all(map(_WHOLE.fullmatch, names)):
        return np.array(list(map(int, names)), np.int64)
    if not all(is_number(name) and abs(float(name)) < _LAST_SECOND for name in names):
        return None
    return np.asarray(np.rint(np.array(names, float) * _MICROSECONDS), np.int64)
