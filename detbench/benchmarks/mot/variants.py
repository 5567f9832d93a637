"""The benchmarks that share MOTChallenge's files, and how a sequence shows which it belongs to."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from detbench.base.arrays import Flags
from detbench.base.errors import first_few
from detbench.base.notes import Cure, Finding, Unscorable
from detbench.data import overlaps
from detbench.data.batch import Batch
from detbench.data.boxes import Boxes
from detbench.formats.mot import DISTRACTORS, UAVDT_REGION

BENCHMARKS = ("MOT15", "MOT16", "MOT17", "MOT20", "DanceTrack", "SportsMOT", "VisDrone", "UAVDT")
# These score every flagged label, whatever column 8 holds.
WITHOUT_CLASSES = ("MOT15", "VisDrone", "UAVDT")
_NAME_PATTERNS = {
    "MOT15": r"^(ADL-Rundle|ETH-|KITTI-\d|PETS09-|TUD-|Venice-|AVG-Town)",
    "MOT16": r"MOT16-",
    "MOT17": r"MOT17-",
    "MOT20": r"MOT20-",
    "DanceTrack": r"dancetrack\d",
    "SportsMOT": r"^v_.+_c\d+$",
}
CLASSES = frozenset(str(number) for number in range(1, 14))
_CLASS_NAMES = (
    "pedestrian, person on vehicle, car, bicycle, motorbike, non-motorised vehicle, static person, "
    "distractor, occluder, occluder on the ground, full occluder, reflection, crowd"
)
AS_ONE_CLASS = Cure("score all classes as one", {"benchmark": "MOT15"}, "all classes as one")
UNNAMED = "column 8 of the labels holds classes from 1 to 13, and the names say nothing"


def class_names(signature: Mapping[str, Any]) -> dict[str, str]:
    """The names of the numbers in column 8, under the benchmarks whose labels have them."""
    if signature.get("benchmark") not in ("MOT16", "MOT17", "MOT20"):
        return {}
    return {str(number): name for number, name in enumerate(_CLASS_NAMES.split(", "), 1)}


def has_distractors(gt: Boxes) -> bool:
    """Whether labels use column 8 as MOT17's do: only class 1 is flagged, and others are there."""
    return bool(gt.is_class(["1"])[gt["flag"] != 0].all() and gt.is_class(DISTRACTORS).any())


def named_benchmark(*names: str) -> str | None:
    """The benchmark whose sequences have names like one of these."""
    for benchmark, pattern in _NAME_PATTERNS.items():
        if any(re.search(pattern, name, re.IGNORECASE) for name in names):
            return benchmark
    return None


def choose_rules(sequence: Batch, stated: str | None) -> tuple[str, str]:
    """The benchmark whose rules apply, and why, if that was a guess."""
    strange = sorted(set(sequence.gt.classes) - CLASSES)
    if stated in WITHOUT_CLASSES or (stated and not strange):
        return stated or "", ""
    if stated:
        message = (
            f"{sequence.gt_where}: {stated} needs classes 1 to 13 in column 8, not "
            f"{first_few(strange)}."
        )
        raise Unscorable(Finding("other-rules", message, (AS_ONE_CLASS,)))
    if UAVDT_REGION in strange:
        return "UAVDT", "there are _gt_ignore.txt files"
    if strange:
        return "MOT15", "column 8 of the labels is not a class from 1 to 13"
    named = named_benchmark(sequence.name, re.split(r"[/\\]", sequence.results_where)[-1])
    if named:
        return named, "the names of the sequences say so"
    return "MOT17", UNNAMED


def regions(gt: Boxes, rules: str | None) -> Flags:
    """The labels that mark an area. VisDrone's "others" are treated as one, as its kit does."""
    marked: Flags = gt.is_class([UAVDT_REGION]) | (gt.is_class(["0"]) & (gt["flag"] == 0))
    return marked | gt.is_class(["0", "11"]) if rules == "VisDrone" else marked


def in_regions(boxes: Boxes, areas: Boxes, wholly: bool) -> Flags:
    """The boxes that lie `wholly` inside one area, or else at least half inside them all."""
    if not len(areas):
        return np.zeros(len(boxes), bool)
    shared, size = overlaps.shared_rectangles(boxes, areas), overlaps.rectangle_area(boxes["box2d"])
    if wholly:
        return overlaps.covered(shared, size, 1 - 1e-9)
    inside: Flags = (np.bincount(shared.first, shared.value, len(boxes)) >= size / 2) & (size > 0)
    return inside
