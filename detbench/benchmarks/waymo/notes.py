"""Notes on input that the official programs score low, or as 0, without a word."""

from collections.abc import Mapping, Sequence

import numpy as np

from detbench.base.arrays import Flags
from detbench.base.errors import first_few, pluralise
from detbench.base.notes import Cure, Finding, Note
from detbench.benchmarks.driving import KeyWords
from detbench.benchmarks.waymo.breakdowns import TYPES, has_size, quoted
from detbench.core.ledger import Presence
from detbench.data.boxes import Boxes

ODD_VALUES = {"level": "They count as unmarked.", "no_label_zone": "They count as flagged."}
WORDS = KeyWords(
    "segment",
    "context_name",
    "frame_timestamp_micros must equal the labels' exactly, and in detection camera_name must be "
    "left unset.",
)


def box_counters(gt: Boxes, counted: Flags | bool, results: Boxes) -> dict[str, int]:
    """Counts of odd scores and sizes, which add up across shards."""
    score, box = results["score"], results["box3d"]
    flags = {
        "negative": score < 0,
        "above 1": score > 1,
        "thin labels": ~has_size(gt["box3d"]) & counted,
        # The general diagnoses speak of results with a size of 0 or less.
        "thin results": (box[~has_size(box), 3:6] > 0).all(axis=1),
    }
    sizes = {name: int(np.count_nonzero(flag)) for name, flag in flags.items()}
    return sizes | {"results": len(results)}


def shared_notes(
    counters: Mapping[str, int], classes: Mapping[str, Presence], types: Sequence[str]
) -> list[Note]:
    """The notes that detection and tracking both give."""
    messages = {}
    if counters["negative"] or counters["above 1"]:
        is_most = counters["negative"] + counters["above 1"] > counters["results"] / 2
        messages["logit-scores" if is_most else "score-range"] = (
            f"Of {pluralise(counters['results'], 'score')}, {counters['negative']:,} are below 0 "
            f"and never count, and {counters['above 1']:,} are above 1 and all rank alike. Waymo's "
            "cut-offs run from 0 to 1: if these are logits, pass them through a sigmoid."
        )
    sizes = {side: counters[f"thin {side}s"] for side in ("label", "result")}
    if thin := [pluralise(size, side) for side, size in sizes.items() if size]:
        messages["thin-boxes"] = (
            f"{' and '.join(thin)} with a side that is unset, at most 1 cm or at least 1,000 km: "
            "such a box overlaps nothing."
        )
    absent = [TYPES[index] for index in quoted(types) if not classes[TYPES[index]].labels]
    if absent and any(presence.labels for presence in classes.values()):
        messages["absent-classes"] = (
            f"No label of {first_few(absent)} counts. As in the official programs, such a type "
            "scores 0, and that enters the mean."
        )
    notes = [Note(code, message) for code, message in messages.items()]
    if classes["Sign"].results and classes["Cyclist"].labels and not classes["Cyclist"].results:
        message = "The results have signs and no cyclists. Type 3 is Sign and 4 is Cyclist."
        cure = Cure("take the signs for cyclists", {"rename": {"Sign": "Cyclist"}})
        notes.append(Finding("sign-for-cyclist", message, (cure,)))
    return notes
