"""The check of a KITTI tracking submission, as TrackEval reads it."""

from collections.abc import Collection, Sequence
from functools import partial

from detbench.benchmarks.checks.text import TextFormat, numbered_faults
from detbench.benchmarks.checks.trackeval import BadRowError, TrackFormat, line_faults
from detbench.benchmarks.checks.uploads import Upload
from detbench.core.rules import InputRequirements
from detbench.formats import kitti

_TEST_SEQUENCES = 29
_SCORED = ("Car", "Pedestrian", "Cyclist")
_TYPES = ("Car", "Van", "Truck", "Pedestrian", "Person", "Cyclist", "Tram", "Misc", "DontCare")
_TYPE_BY_SPELLING = {name.lower(): name for name in _TYPES} | {"car_2": "Car"}


def _type_of(fields: list[str]) -> str:
    if (name := fields[2]).lower() not in _TYPE_BY_SPELLING:
        raise BadRowError(f"TrackEval refuses the type {name[:40]!r}; it knows {', '.join(_TYPES)}")
    return _TYPE_BY_SPELLING[name.lower()]


def _length_in(fields: list[str]) -> int | None:
    is_stated = len(fields) > 3 and fields[3].isdecimal() and len(fields[3]) < 18
    return int(fields[3]) if is_stated else None


def _upload(names: Collection[str], listed: Sequence[str]) -> Upload:
    wanted = [name.zfill(4) for name in listed] or [f"{n:04}" for n in range(_TEST_SEQUENCES)]
    unverified = "The files lie at the top of the zip."
    unverified += "" if listed else " To check their lengths, pass the test seqmap as --split."
    return Upload("KITTI tracking", {name: name for name in wanted}, unverified)


_ROWS = TrackFormat(
    17,
    "KITTI's format has 17 and a score",
    first_frame=0,
    box=range(6, 10),
    class_of=_type_of,
    type_field=2,
    drops_negative_ids=True,
)
SUBMISSION = TextFormat(
    name="kitti-tracking",
    by_sequence=True,
    box_format="xyxy",
    requirements=InputRequirements(("bbox", "3d"), _SCORED, ranks_by_score=False),
    fits=lambda numbers: not numbers[2],
    line_faults=partial(line_faults, _ROWS),
    parse=lambda files: kitti.parse_tracks(next(iter(files.values())), is_result=True),
    test_set_faults=lambda names, last_frames: numbered_faults(
        _TEST_SEQUENCES, 4, "sequence", names
    ),
    upload=_upload,
    length_in=_length_in,
).submission()
