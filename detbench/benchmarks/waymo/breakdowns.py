"""The types, options, cut-offs, cells, pairs and notes that Waymo's two tasks share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Flags, Floats, Ints
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Cure, Finding, Note
from detbench.base.parallel import cached_property
from detbench.benchmarks.driving import KeyWords
from detbench.core.detection.rules import mean_over_classes
from detbench.core.ledger import Presence
from detbench.data import drives, overlaps
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes
from detbench.data.drives import drive_of
from detbench.data.overlaps import Pairs
from detbench.formats.waymo import CAMERAS
from detbench.kernels.overlap import footprint_pairs
from detbench.kernels.waymo_matching import sight_pairs
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import BOXES_3D, Needs, Options, option

# In the order of their codes, from 1.
TYPES = ("Vehicle", "Pedestrian", "Sign", "Cyclist")
_LEAST_IOU = 0.001
CUTOFFS: Array = (np.arange(101) * 0.01).astype(np.float32)
_BANDS = ("0-30", "30-50", "50-inf")
# Cell 0 is the whole, and the cameras' cells are for camera-only scoring.
CELLS = ("", *_BANDS, *CAMERAS[1:])
FIRST_CAMERA = 1 + len(_BANDS)
# Each is matched in one go, since its cells share no box.
PARTITIONS = ((0,), (1, 2, 3), (4, 7, 8), (5, 6))
PARTITION_OF = {cell: index for index, cells in enumerate(PARTITIONS) for cell in cells}
_CAMERA_DEGREES, _HALF_VIEW = (0.0, 45.0, -45.0, 90.0, -90.0), 25.2
_SENSOR = np.array([1.43, 0, 2.18])
_LEAST_SIDE, _MOST_SIDE = 0.01, 1e6
ODD_VALUES = {"level": "They count as unmarked.", "no_label_zone": "They count as flagged."}
WORDS = KeyWords(
    "segment",
    "context_name",
    "frame_timestamp_micros must equal the labels' exactly, and in detection camera_name must be "
    "left unset.",
)


def _usual_thresholds(camera_only: bool) -> dict[str, float]:
    vehicle, others = (0.5, 0.3) if camera_only else (0.7, 0.5)
    return dict.fromkeys(TYPES, others) | {"Vehicle": vehicle}


def changed_thresholds(thresholds: Mapping[str, float], camera_only: bool) -> dict[str, object]:
    """The entry of a signature for the thresholds that are not the official ones."""
    changed = dict(sorted(thresholds.items() - _usual_thresholds(camera_only).items()))
    return {"iou": changed} if changed else {}


@dataclass(frozen=True, kw_only=True)
class WaymoOptions(Options):
    layout_fields: ClassVar[tuple[str, ...]] = BOXES_3D

    iou: Mapping[str, float] | None = option(
        None, dict[str, float], "Another IoU threshold for a type. Repeatable.", "TYPE=IOU"
    )
    subset: Split | None = option(
        None, Path, "Score only these segments, or in detection frames, one a line."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.thresholds(False)
        self.among(TYPES)

    def recorded(self) -> dict[str, object]:
        return super().recorded() | self.chosen_classes()

    def thresholds(self, camera_only: bool) -> dict[str, float]:
        by_type = _usual_thresholds(camera_only)
        for name, value in (self.iou or {}).items():
            if str(name).capitalize() not in by_type:
                raise DetbenchError(f"--iou: {name!r} is none of the types {', '.join(TYPES)}")
            if not _LEAST_IOU <= value <= 1:
                raise DetbenchError(f"--iou: {name} needs a number from {_LEAST_IOU} to 1")
            by_type[name.capitalize()] = float(value)
        return by_type

    @property
    def needs(self) -> Needs:
        return Needs(("box3d",), frame_digits=1)

    @cached_property
    def selection(self) -> Selection:
        return Selection(split_names(self.subset), "--subset", True, group_of=drive_of)


@dataclass(frozen=True, kw_only=True)
class DetectionOptions(WaymoOptions):
    camera_only: bool = option(False, bool, "Score by LET-AP, as the camera-only challenge does.")


def prefix(name: str, cell: int, level: str) -> str:
    """A key without its last part."""
    return "/".join(filter(None, (name, CELLS[cell], level)))


def quoted(types: Sequence[str]) -> list[int]:
    """The places of the scored types that enter the mean. Papers leave out Sign."""
    return [TYPES.index(name) for name in types if name != "Sign" or len(types) == 1]


def quoted_mean(values: Array, types: Sequence[str]) -> Array:
    """The mean over the first axis. A type is undefined only in a slice without labels."""
    return mean_over_classes(values[quoted(types)])


def of_types(boxes: Boxes, types: Sequence[str]) -> Boxes:
    """The same rows, with no type for those that are not of these."""
    wanted = {name.casefold() for name in types}
    return replace(boxes, classes=tuple(n if n.casefold() in wanted else "" for n in boxes.classes))


def last_cutoffs(score: Array) -> Ints:
    """The highest cut-off that each score reaches, or -1."""
    single = score.clip(-1, 2).astype(np.float32)
    near = (single * np.float32(100) + np.float32(0.5)).clip(0, 100).astype(np.int64)
    reached: Ints = near - (single < CUTOFFS[near])
    return reached


def cells_in(partition: int, box3d: Array) -> Ints:
    """Each box's cell within a partition, or -1."""
    if partition == 0:
        return np.zeros(len(box3d), np.int64)
    centre = drives.centres(box3d)
    if partition == 1:
        reach = drives.lengths(centre)
        return np.asarray(1 + (reach >= 30) + (reach >= 50), np.int64)
    bearing, cells = np.arctan2(centre[:, 1], centre[:, 0]) * (180 / np.pi), np.full(len(box3d), -1)
    for cell in PARTITIONS[partition]:
        axis = _CAMERA_DEGREES[cell - FIRST_CAMERA]
        cells[(bearing > axis - _HALF_VIEW) & (bearing < axis + _HALF_VIEW)] = cell
    return cells


def has_size(box3d: Array) -> Flags:
    """The boxes with usable sides. Any other overlaps nothing."""
    within = (box3d > _LEAST_SIDE) & (box3d < _MOST_SIDE)
    fits: Flags = within[:, 3] & within[:, 4] & within[:, 5]
    return fits


class Near(NamedTuple):
    """(result, label) pairs with their float32 IoU, and their longitudinal affinity or 1."""

    pairs: Pairs
    affinity: Array

    def where(self, keep: Flags) -> Near:
        return Near(self.pairs.where(keep), self.affinity[keep])

    def close(self, thresholds: Mapping[str, float], results: Boxes, result_class: Ints) -> Near:
        """The pairs that could match."""
        least = np.array([thresholds[name] for name in TYPES], np.float32)
        close = self.where(
            (self.pairs.value >= least[result_class[self.pairs.first]]) & (self.affinity > 0)
        )
        sizes = np.bincount(results.frame[close.pairs.first], minlength=1)
        if sizes.max() > limits.WAYMO_MATCHES_PER_FRAME:
            raise DetbenchError(
                f"frame {results.frames[sizes.argmax()]} has more than "
                f"{limits.WAYMO_MATCHES_PER_FRAME:,} pairs of a label and a result that could "
                "match, which is the limit. Do many frames have one timestamp?"
            )
        return close

    def weights(self) -> Ints:
        scaled = self.pairs.value * self.affinity * np.float32(1e6)
        return np.asarray(scaled.astype(np.float64) + 0.5, np.int64)


def _along_sight(results: Boxes, gt: Boxes) -> tuple[Pairs, Floats]:
    """LET-IoU, for which a result slides along its line of sight, and the affinity."""
    a, b = results["box3d"], gt["box3d"]
    p, g = (drives.centres(box) - _SENSOR for box in (a, b))
    circles = [np.c_[xyz, np.hypot(box[:, 4], box[:, 5]) / 2] for xyz, box in ((p, a), (g, b))]
    sighted = sight_pairs(
        results.offsets, circles[0], gt.offsets, circles[1], limits.PAIRS_PER_FRAME
    )
    first, second, slide = overlaps.checked(sighted, results)
    moved, labels, offsets = a[first], b[second], np.arange(len(first) + 1)
    x, y, z = (p[first] * slide[:, None] + _SENSOR).T
    moved[:, 0], moved[:, 1], moved[:, 2] = -y, moved[:, 3] / 2 - z, x
    areas = footprint_pairs(
        offsets, overlaps.footprints(moved), offsets, overlaps.footprints(labels), 1
    )
    shared = overlaps.shared_volumes(Pairs(*areas[:3]), moved, labels)
    kept, _, iou = overlaps.union_ratio(shared, overlaps.volume(moved), overlaps.volume(labels))
    p, g = p[first[kept]], g[second[kept]]
    reach = np.maximum(drives.lengths(g), 1e-6)
    tolerance = np.maximum(float(np.float32(0.1)) * reach, 0.5).astype(np.float32)
    error = np.abs((p * g).sum(axis=1) / reach - reach)
    return Pairs(first[kept], second[kept], iou), (1 - error / tolerance).clip(0, 1)


def near_pairs(paired: Paired, camera_only: bool) -> Near:
    """Every pair that overlaps, whatever the types."""
    gt, results = paired.gt, paired.results
    if camera_only:
        with np.errstate(all="ignore"):
            pairs, affinity = _along_sight(results, gt)
    else:
        pairs = overlaps.ious(results, gt, "3d")
        affinity = np.ones(len(pairs.first))
    single = pairs._replace(value=pairs.value.astype(np.float32))
    sized = has_size(results["box3d"].take(pairs.first, axis=0))
    sized &= has_size(gt["box3d"])[pairs.second]
    return Near(single, affinity.astype(np.float32)).where(sized)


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
