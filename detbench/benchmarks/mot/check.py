"""The check of a MOTChallenge submission, as TrackEval reads it."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

from detbench.base.errors import first_few
from detbench.benchmarks.checks.text import OTHER_SET, TextFormat
from detbench.benchmarks.checks.trackeval import BadRowError, TrackFormat, line_faults
from detbench.core.rules import InputRequirements
from detbench.formats import mot

# The length of each test video, by its number. MOT17 has the videos of MOT16.
_MOT16 = {1: 450, 3: 1500, 6: 1194, 7: 500, 8: 625, 12: 900, 14: 750}
_MOT20 = {4: 2080, 6: 1008, 7: 585, 8: 806}
_MOT = {
    "MOT16": {f"MOT16-{video:02}": frames for video, frames in _MOT16.items()},
    "MOT17": {
        f"MOT17-{video:02}-{detector}": frames
        for video, frames in _MOT16.items()
        for detector in ("DPM", "FRCNN", "SDP")
    },
    "MOT20": {f"MOT20-{video:02}": frames for video, frames in _MOT20.items()},
}


def _test_set_faults(names: Collection[str], last_frames: Mapping[str, int]) -> Iterator[str]:
    """The faults against a test set. Training sequences may come too, and other sets pass."""
    for challenge, lengths in _MOT.items():
        if not any(name.upper().startswith(challenge) for name in names):
            continue
        if missing := [name for name in lengths if name not in names]:
            yield (
                f"{challenge}'s test set has {len(lengths)} sequences, and the submission lacks "
                f"{len(missing)} of them ({first_few(missing)}).{OTHER_SET}"
            )
        # These videos show people to the end, so an early end means that frames were skipped.
        odd = [
            f"{name} ends at frame {last_frames[name]:,} of {length:,}"
            for name, length in lengths.items()
            if name in last_frames and not 0.6 * length < last_frames[name] <= length
        ]
        if odd:
            yield f"{first_few(odd, 3)}. Are these the right videos, with every frame?"


def _class_of(fields: list[str]) -> str:
    if len(fields) > 7 and float(fields[7]) >= 2:
        raise BadRowError(
            "column 8 is 2 or more, which TrackEval refuses as a class other than pedestrian; "
            "write 1 or -1"
        )
    return "pedestrian"


_ROWS = TrackFormat(
    7, "TrackEval needs 7, the last being the confidence", 1, range(2, 6), _class_of
)
SUBMISSION = TextFormat(
    name="mot",
    by_sequence=True,
    box_format="xywh",
    requirements=InputRequirements(("bbox",), None, ranks_by_score=False),
    fits=lambda numbers: all(numbers[1:]) and len(numbers) < 15,
    line_faults=partial(line_faults, _ROWS),
    parse=lambda files: mot.parse_tracks(next(iter(files.values())), is_result=True),
    test_set_faults=_test_set_faults,
).submission()
