"""The check of a MOTChallenge submission, as TrackEval reads it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from detbench.base.errors import DetbenchError, first_few
from detbench.benchmarks.checks.text import OTHER_SET, TextFormat
from detbench.benchmarks.checks.trackeval import BadRowError, TrackFormat, line_faults
from detbench.benchmarks.checks.uploads import Upload
from detbench.benchmarks.mot.variants import named_benchmark
from detbench.core.rules import InputRequirements
from detbench.formats import mot

# The length of each test video, by its number. MOT17 has the videos of MOT16.
_MOT16 = {1: 450, 3: 1500, 6: 1194, 7: 500, 8: 625, 12: 900, 14: 750}
_MOT20 = {4: 2080, 6: 1008, 7: 585, 8: 806}
_DETECTORS = ("DPM", "FRCNN", "SDP")
_TRAINING = {"MOT17": (2, 4, 5, 9, 10, 11, 13), "MOT20": (1, 2, 3, 5)}
_DANCETRACK = (
    *(3, 9, 11, 13, 17, 21, 22, 28, 31, 36, 38, 40, 42, 46, 48, 50, 54, 56, 59, 60, 64, 67),
    *(70, 71, 76, 78, 84, 85, 88, 89, 91, 92, 93, 95, 100),
)
_MOT = {
    "MOT16": {f"MOT16-{video:02}": frames for video, frames in _MOT16.items()},
    "MOT17": {
        f"MOT17-{video:02}-{detector}": frames
        for video, frames in _MOT16.items()
        for detector in _DETECTORS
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


def _of_mot17(names: Collection[str]) -> dict[str, str | None]:
    """Each video's three files. With a detector of one's own, one file stands for all three."""
    sources: dict[str, str | None] = {}
    for video in sorted([*_MOT16, *_TRAINING["MOT17"]]):
        copies = [f"MOT17-{video:02}-{detector}" for detector in _DETECTORS]
        own = [name for name in (f"MOT17-{video:02}", *copies) if name in names]
        for name in copies:
            is_stub = not own and video not in _MOT16
            sources[name] = None if is_stub else own[0] if len(own) == 1 else name
    return sources


def _upload(names: Collection[str], listed: Sequence[str]) -> Upload:
    title = named_benchmark(*names)
    if title in ("MOT17", "MOT20"):
        stubs = dict.fromkeys(f"MOT20-{video:02}" for video in _TRAINING["MOT20"])
        of_mot20 = stubs | {name: name for name in (*_MOT["MOT20"], *(stubs.keys() & names))}
        unverified = (
            "A training video without results gets an empty file, as others have sent to Codabench "
            "for MOT17. motchallenge.net wanted real results for those."
        )
        sources = _of_mot17(names) if title == "MOT17" else of_mot20
        return Upload(title, sources, unverified if None in sources.values() else "")
    if title == "DanceTrack":
        wanted = listed or [f"dancetrack{number:04}" for number in _DANCETRACK]
        unverified = (
            "The files are in the folder tracker, as DanceTrack's README demands for CodaLab. "
            "Others send them to Codabench without it, so check the competition's page. The "
            "videos' lengths were not checked."
        )
        return Upload(title, {name: name for name in wanted}, unverified, "tracker")
    if title == "SportsMOT":
        unverified = "The videos' lengths were not checked"
        unverified += "." if listed else ", nor their names: pass the data's test.txt as --split."
        return Upload(title, {name: name for name in listed or names}, unverified)
    raise DetbenchError(
        f"the files ({first_few(names)}) are not named as those of MOT17, MOT20, DanceTrack or "
        "SportsMOT, whose uploads can be packed"
    )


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
    upload=_upload,
).submission()
