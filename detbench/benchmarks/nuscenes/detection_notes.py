"""Notes on what holds a nuScenes detection score down, from counts that add up across shards."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from detbench.base.arrays import Array, Floats
from detbench.base.errors import first_few, pluralise
from detbench.base.notes import Note
from detbench.benchmarks.driving import sector_notes
from detbench.benchmarks.nuscenes import filters
from detbench.benchmarks.nuscenes.config import ERRORS
from detbench.core.detection.ledger import DetectionLedger
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes
from detbench.data.ego import EGO

_SOURCES = {"AVE": "velocity", "AAE": "attribute"}
# A moving object shows both its heading and its velocity, so a sound model gets most of them right.
_MOVING, _FAR_OFF, _LEAST_MATCHES, _MOST = 2.0, np.radians(30), 20, 0.6
_POOR = {
    "AOE": ("poor-headings", "a heading over 30 degrees off. Check the yaw's sign and its zero"),
    "AVE": (
        "poor-velocities",
        "a velocity that is off by over half. Velocities must be in the labels' frame, in m/s",
    ),
}


def counters_of(paired: Paired, scores: Floats, matched: Boxes, errors: Array) -> dict[str, int]:
    """The counts for the notes. `matched` holds the labels of matches, with these `errors`."""
    speed = np.hypot(*matched["velocity"].T)
    moving = speed > _MOVING
    flags = {"negative": scores < 0, "moving": moving}
    flags["poor AOE"] = moving & (errors[:, ERRORS.index("AOE")] > _FAR_OFF)
    flags["poor AVE"] = moving & (errors[:, ERRORS.index("AVE")] > speed / 2)
    for side, boxes in (("labels", paired.gt), ("results", paired.results)):
        flags[f"{side} velocity"] = ~np.isnan(boxes["velocity"][:, 0])
        flags[f"{side} attribute"] = boxes["attribute"] != 0
    return {name: int(np.count_nonzero(flag)) for name, flag in flags.items()}


def _on_errors(counters: Mapping[str, int], counted: Collection[str]) -> Iterator[Note]:
    for error, column in _SOURCES.items():
        lacking = [side for side in ("labels", "results") if not counters[f"{side} {column}"]]
        if error in counted and lacking and counters["scored classes"]:
            message = (
                f"The {' and '.join(lacking)} have no {column}, so {error} is 1 and holds NDS "
                "down. A config can leave it out of `errors`."
            )
            yield Note(f"no-{column}", message)
    for error, (code, fault) in _POOR.items():
        poor, moving = counters[f"poor {error}"], counters["moving"]
        if error in counted and moving >= _LEAST_MATCHES and poor > _MOST * moving:
            yield Note(
                code, f"{poor:,} of the {moving:,} matches with moving objects have {fault}."
            )


def notes_on(
    ledger: DetectionLedger, absent: list[str], ceiling: dict[str, Array], counted: Collection[str]
) -> list[Note]:
    """A run's notes. `absent` are the classes without labels, and `counted` the errors in NDS."""
    counters, notes = ledger.counters, filters.frame_notes(ledger.counters)
    if not ledger.all_labels:
        message = (
            "No label of a scored class counts. Ranges are measured from the origin, or from each "
            f"frame's label of class {EGO}."
        )
        return [*notes, Note("no-labels", message)]
    if absent:
        message = (
            f"No label of {first_few(absent, 10)} counts. As in the devkit, such a class gets AP 0 "
            f"and errors of 1, so mAP cannot pass {100 * ceiling['mAP'][0]:.1f} here, nor NDS "
            f"{100 * ceiling['NDS'][0]:.1f}. Slices leave it out, and so read higher."
        )
        notes.append(Note("absent-classes", message))
    notes += sector_notes(counters)
    notes += _on_errors(counters, counted)
    if counters["negative"]:
        message = (
            f"{pluralise(counters['negative'], 'result')} with a negative score. They are ranked "
            "like any other, but the devkit and the server may stop at them."
        )
        notes.append(Note("negative-scores", message))
    return notes
