"""Findings on drives and timestamps that only one side has, where all of them are scored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from detbench.base.errors import first_few, pluralise
from detbench.base.notes import COMMON_FRAMES, Finding, Note
from detbench.data.drives import SEPARATOR
from detbench.data.paired import Paired
from detbench.pipeline.join import missing_results
from detbench.pipeline.splits import USUAL_GAPS

_LABELLED, _ANSWERED, _STRAY = "labelled frames of ", "answered frames of ", "stray frames of "
_FEW_FRAMES = 2  # that may have nothing to label, however short the drive


class KeyWords(NamedTuple):
    """What a data set calls a drive, and the field that names it; and what spoils its times."""

    drive: str
    field: str
    time_advice: str


def key_counters(paired: Paired, sequence: str = "") -> dict[str, int]:
    """For each drive, its frames with labels, with results, and with results alone."""
    # Frames of one's own data, whose names have no time, are all of one nameless drive.
    drives = [sequence or str(name).rpartition(SEPARATOR)[0] for name in paired.frames.tolist()]
    labelled, answered = (np.diff(side.offsets) > 0 for side in (paired.gt, paired.results))
    kinds = {_LABELLED: labelled, _ANSWERED: answered, _STRAY: answered & ~labelled}
    return dict(
        Counter(kind + drives[at] for kind, own in kinds.items() for at in np.flatnonzero(own))
    )


def _by_drive(counters: Mapping[str, int], kind: str) -> dict[str, int]:
    own = sorted(key for key in counters if key.startswith(kind))
    return {key.removeprefix(kind): counters[key] for key in own}


def labelled_frames(counters: Mapping[str, int]) -> int:
    return sum(_by_drive(counters, _LABELLED).values())


def stray_notes(counters: Mapping[str, int], words: KeyWords) -> list[Note]:
    """On results in drives or at times that have no labels, and on frames that they skip."""
    labelled, answered, stray = (_by_drive(counters, k) for k in (_LABELLED, _ANSWERED, _STRAY))
    messages = []
    if labelled and (unknown := [drive for drive in answered if drive not in labelled]):
        messages.append(
            f"The results name {pluralise(len(unknown), words.drive)} with no labels "
            f"({first_few(map(repr, unknown), 2)}), so those boxes would count as false. The "
            f"{words.field} must equal the labels', as in {min(labelled)!r}."
        )
    size, total = (sum(own.get(drive, 0) for drive in labelled) for own in (stray, answered))
    if size > max(USUAL_GAPS * total, min(_FEW_FRAMES, total - 1), 0):
        messages.append(
            f"{size:,} of the results' {pluralise(total, 'frame')} have no label, though their "
            f"{words.drive}s do, so those boxes would count as false. {words.time_advice}"
        )
    due = sum(labelled.get(drive, 0) for drive in answered)
    if not messages and due - (total - size) > USUAL_GAPS * due:
        message = (
            f"No result in {due - total + size:,} of the {pluralise(due, 'labelled frame')} of the "
            f"{words.drive}s that have results. Those labels count as missed, even if the model "
            "was run on only some frames."
        )
        return [Note("skipped-frames", message)]
    return [Finding("frame-keys", message, (COMMON_FRAMES,)) for message in messages]


def key_notes(counters: Mapping[str, int], words: KeyWords) -> list[Note]:
    """The `stray_notes`, and one on whole drives without results."""
    labelled, answered = _by_drive(counters, _LABELLED), _by_drive(counters, _ANSWERED)
    notes = stray_notes(counters, words)
    if silent := [drive for drive in labelled if drive and drive not in answered]:
        evidence = (
            f"No results for {len(silent):,} of {pluralise(len(labelled), words.drive)} "
            f"({first_few(silent, 2)})"
        )
        # A model that finds next to nothing misses whole drives too.
        is_dense = sum(answered.values()) > sum(labelled.get(name, 0) for name in answered) / 2
        notes.append(missing_results(evidence, is_dense and len(silent) < len(labelled)))
    return notes
