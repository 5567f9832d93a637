"""The check of a KITTI tracking submission, as TrackEval reads it."""

from functools import partial

from detbench.benchmarks.checks.text import TextFormat, numbered_faults
from detbench.benchmarks.checks.trackeval import BadRowError, TrackFormat, line_faults
from detbench.core.rules import InputRequirements
from detbench.formats import kitti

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
    test_set_faults=lambda names, last_frames: numbered_faults(29, 4, "sequence", names),
    length_in=_length_in,
).submission()
