"""The check of a KITTI submission: the lines that the devkit drops or misreads."""

import math
import re
from collections.abc import Iterator

from detbench.base.errors import pluralise
from detbench.benchmarks.checks import text
from detbench.benchmarks.checks.text import Fault, TextFormat
from detbench.benchmarks.kitti.config import OFFICIAL_CLASSES
from detbench.core.rules import InputRequirements
from detbench.formats import kitti

# C's whitespace, which unlike Python's has no no-break space.
_DEVKIT_FIELD = re.compile(r"[^ \t\v\f]+")
_DEVKIT_FIELDS = 16


def _devkit_faults(lines: list[str], frames: int | None) -> Iterator[Fault]:
    """The lines that are not a word and 15 numbers. The devkit silently passes over them."""
    for line_number, line in enumerate(lines, 1):
        # Passing over a header or a blank line loses nothing.
        if (cause := _devkit_cause(line)) and not text.has_no_number(line):
            yield line_number, cause


def _devkit_cause(line: str) -> str | None:
    if "," in line or ";" in line:
        return "has commas or semicolons, so the devkit drops it; use spaces and decimal points"
    fields = _DEVKIT_FIELD.findall(line)
    if len(fields) < _DEVKIT_FIELDS:
        return (
            f"has {pluralise(len(fields), 'field')} and no score (field 16), so the devkit drops it"
        )
    if len(fields) > _DEVKIT_FIELDS:
        return (
            f"has {len(fields)} fields, but the devkit takes the first 16 by position; remove what "
            "is extra, such as a track id after the type or a space within it"
        )
    if '"' in fields[0]:
        return "the type is in quotes, which the devkit reads as part of its name"
    for index, field in enumerate(fields[1:], 1):
        value = text.as_number(field) if field.isascii() and "_" not in field else None
        if value is None or not math.isfinite(value):
            return text.bad_field(index, field, "a finite number")
    return None


SUBMISSION = TextFormat(
    name="kitti",
    by_sequence=False,
    box_format="xyxy",
    requirements=InputRequirements(("bbox", "3d"), list(OFFICIAL_CLASSES), ranks_by_score=False),
    fits=lambda numbers: numbers[2] and (len(numbers) >= 15 or not all(numbers[1:])),
    line_faults=_devkit_faults,
    parse=lambda files: kitti.parse_objects(files, is_result=True),
    test_set_faults=lambda names, last_frames: text.numbered_faults(7518, 6, "frame", names),
).submission()
