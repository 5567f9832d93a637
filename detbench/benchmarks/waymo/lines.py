"""What the three official programs print, for scripts that parse it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from detbench.benchmarks.waymo.breakdowns import CELLS, FIRST_CAMERA, prefix
from detbench.benchmarks.waymo.options import TYPES
from detbench.core.run import Run

_RANGES = ("[0, 30)", "[30, 50)", "[50, +inf)")
_BREAKDOWNS = {
    "OBJECT_TYPE": {0: ""},
    "RANGE": {1 + at: f"_{name}" for at, name in enumerate(_RANGES)},
    "CAMERA": {at: f"_{CELLS[at].replace('_', '-')}" for at in range(FIRST_CAMERA, len(CELLS))},
}


def _lines(result: Run, fields: Sequence[str], words: Mapping[str, str]) -> Iterator[str]:
    for breakdown, own in _BREAKDOWNS.items():
        for name, cell, level in ((n, c, level) for n in TYPES for c in own for level in "12"):
            keys = [f"{prefix(name, cell, f'L{level}')}/{field}" for field in fields]
            if keys[0] in result.metrics:
                figures = " ".join(
                    f"[{words.get(field, field)} {result.metrics[key]:g}]"
                    for field, key in zip(fields, keys, strict=True)
                )
                yield f"{breakdown}_TYPE_{name.upper()}{own[cell]}_LEVEL_{level}: {figures}"


def of_detection(result: Run) -> str:
    is_plain = result.signature["protocol"] == "waymo"
    fields = ("AP", "APH") if is_plain else ("LET-APL", "LET-AP", "LET-APH")
    lines = _lines(result, fields, {field: field.replace("AP", "mAP") for field in fields})
    return "\n".join([f"{result.details['examples']} examples found.", "", *lines])


def of_tracking(result: Run) -> str:
    return "\n".join(["", *_lines(result, ("MOTA", "MOTP", "Miss", "Mismatch", "FP"), {})])
