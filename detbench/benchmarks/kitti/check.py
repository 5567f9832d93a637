"""The check of a KITTI submission: the lines that the devkit drops or misreads."""

import math
import re
from collections.abc import Collection, Iterator, Sequence

from detbench.base.errors import pluralise
from detbench.benchmarks.checks import text
from detbench.benchmarks.checks.text import Fault, TextFormat
from detbench.benchmarks.checks.uploads import Upload
from detbench.benchmarks.kitti.config import OFFICIAL_CLASSES
from detbench.core.rules import InputRequirements
from detbench.formats import kitti
from detbench.pipeline.join import FEW

# C's whitespace, which unlike Python's has no no-break space.
_DEVKIT_FIELD = re.compile(r"[^ \t\v\f]+")
_DEVKIT_FIELDS = 16
_TEST_FRAMES, _LAST_FRAMES = 7518, 30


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


def _upload(names: Collection[str], listed: Sequence[str]) -> Upload:
    """Every test frame. Some writers leave out the few frames in which nothing was found."""
    wanted = [name.zfill(6) for name in listed] or [f"{n:06}" for n in range(_TEST_FRAMES)]
    are_few = sum(name not in names for name in wanted) <= FEW * len(wanted)
    # The training set has 7,481 frames, and so would pass for a test set with some left out.
    has_end = any(name in names for name in wanted[-_LAST_FRAMES:])
    sources = {n: None if are_few and has_end and n not in names else n for n in wanted}
    unverified = (
        "The files lie at the top of the zip. Names cannot show that they are of the test images."
    )
    return Upload("KITTI", sources, unverified)


SUBMISSION = TextFormat(
    name="kitti",
    by_sequence=False,
    box_format="xyxy",
    requirements=InputRequirements(("bbox", "3d"), list(OFFICIAL_CLASSES), ranks_by_score=False),
    fits=lambda numbers: numbers[2] and (len(numbers) >= 15 or not all(numbers[1:])),
    line_faults=_devkit_faults,
    parse=lambda files: kitti.parse_objects(files, is_result=True),
    test_set_faults=lambda names, last_frames: text.numbered_faults(
        _TEST_FRAMES, 6, "frame", names
    ),
    upload=_upload,
).submission()
