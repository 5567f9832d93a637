"""Whether a submission of text files has the frames that its benchmark's server scores."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from detbench.base.errors import count, some
from detbench.base.notes import Note

# The number of files, the digits of their names and what each file holds.
_NUMBERED = {"kitti": (7518, 6, "frame"), "kitti-tracking": (29, 4, "sequence")}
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
_ELSE = " To check for another set, pass --split."


def _numbered_faults(benchmark: str, names: Collection[str]) -> Iterator[str]:
    size, digits, unit = _NUMBERED[benchmark]
    wanted = [f"{number:0{digits}}" for number in range(size)]
    faults = []
    if missing := [name for name in wanted if name not in names]:
        faults.append(f"lacks {len(missing):,} of them ({some(missing)})")
    if extra := sorted(set(names) - set(wanted)):
        faults.append(f"has {count(len(extra), 'other file')} ({some(extra)})")
    if faults:
        yield (
            f"KITTI's test set has {count(size, unit)}, {wanted[0]} to {wanted[-1]}, and the "
            f"submission {' and '.join(faults)}.{_ELSE}"
        )


def _mot_faults(names: Collection[str], last_frames: Mapping[str, int]) -> Iterator[str]:
    """Training sequences may come with the test ones, and other data sets are not judged."""
    for challenge, lengths in _MOT.items():
        if not any(name.upper().startswith(challenge) for name in names):
            continue
        if missing := [name for name in lengths if name not in names]:
            yield (
                f"{challenge}'s test set has {len(lengths)} sequences, and the submission lacks "
                f"{len(missing)} of them ({some(missing)}).{_ELSE}"
            )
        # These videos show people to the end, so an early end means that frames were skipped.
        odd = [
            f"{name} ends at frame {last_frames[name]:,} of {length:,}"
            for name, length in lengths.items()
            if name in last_frames and not 0.6 * length < last_frames[name] <= length
        ]
        if odd:
            yield f"{some(odd, 3)}. Are these the right videos, with every frame?"


def frame_notes(
    benchmark: str, names: Collection[str], last_frames: Mapping[str, int]
) -> list[Note]:
    """`last_frames` has the last frame with a box, for each sequence that has one."""
    faults = (
        _numbered_faults(benchmark, names)
        if benchmark in _NUMBERED
        else _mot_faults(names, last_frames)
    )
    return [Note("not-test-set", fault) for fault in faults]
