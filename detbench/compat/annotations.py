"""The per-frame annotation dicts that training frameworks hand to their KITTI evaluation."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from detbench.api.evaluate import evaluate_kitti
from detbench.base.arrays import Array, Columns, Flags
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import kind_of
from detbench.benchmarks.kitti.matching import all_usable
from detbench.core.detection.ledger import DetectionLedger
from detbench.core.run import Run
from detbench.data.boxes import Boxes
from detbench.data.columns import NO_ANGLE
from detbench.kernels.matching import RECORDED

_LARGEST = float(np.finfo(float).max)
# Far apart, so that a stretched result neither matches a stretched label nor lies within it.
_LABEL_REACH, _RESULT_REACH = 1e15, 1e45
_FOOTPRINT, _UPRIGHT = [0, 2, 4, 5, 6], [1, 3]
Annotations = Sequence[Mapping[str, Any]]
LEVELS = ("easy", "moderate", "hard")
METRICS = ("bbox", "bev", "3d", "aos")
# By class: the strict threshold, the loose one for image boxes, and the loose one for the rest.
_THRESHOLDS = {
    "Car": (0.7, 0.7, 0.5),
    "Pedestrian": (0.5, 0.5, 0.25),
    "Cyclist": (0.5, 0.5, 0.25),
    "Van": (0.7, 0.7, 0.5),
    "Person_sitting": (0.5, 0.5, 0.25),
    "Truck": (0.7, 0.5, 0.5),
}
_NEIGHBOURS = {"Car": ["Van"], "Pedestrian": ["Person_sitting"]}
_WIDTHS = {"bbox": 4, "dimensions": 3, "location": 3}


def _substitutes(columns: Columns, is_result: bool) -> Columns:
    """The columns, all finite. A NaN score passes every cut-off, so it becomes the highest."""
    finite = {
        name: np.nan_to_num(values, nan=_LARGEST if name == "score" else 0.0)
        for name, values in columns.items()
    }
    finite["box2d"] = _stretched(columns["box2d"], _RESULT_REACH if is_result else _LABEL_REACH)
    if "box3d" in columns:
        # A box with no height or level is still whole when seen from above.
        for part in (_FOOTPRINT, _UPRIGHT):
            broken = ~np.isfinite(columns["box3d"][:, part]).all(axis=1)
            finite["box3d"][np.flatnonzero(broken)[:, None], part] = 0
    return finite


def _stretched(box2d: Array, reach: float) -> Array:
    """Move unknown sides far out, which leaves no IoU and is never too small for a level."""
    unknown = np.isnan(box2d)
    # Two equal infinities give no height, and an infinity may meet the side that moved out.
    with np.errstate(all="ignore"):
        no_height = np.isnan(box2d[:, 3] - box2d[:, 1])
    unknown[:, 1::2] |= no_height[:, None] & np.isinf(box2d[:, 1::2])
    bounded = np.nan_to_num(box2d, posinf=reach, neginf=-reach)
    return np.where(unknown, [-reach, -reach, reach, reach], bounded)


def _with_cutoffs_of(ledger: DetectionLedger, other: DetectionLedger) -> DetectionLedger:
    """The counts of one ledger, sampled where another of the same boxes samples its own.

    A NaN score counts at every cut-off but never gives one, which no single number does.
    """
    order, other_order = (
        np.lexsort((e["box"], e["class"])) for e in (ledger.entries, other.entries)
    )
    outcomes = ledger.entries["outcome_bits"] & ~np.uint8(RECORDED)
    outcomes[order] |= other.entries["outcome_bits"][other_order] & RECORDED
    return replace(ledger, entries={**ledger.entries, "outcome_bits": outcomes})


class Curves(NamedTuple):
    """Precision samples by metric, as [class, level, strict or loose, 41]; 0 where not scored."""

    classes: list[str]
    samples: dict[str, Array]
    has_aos: bool
    labels_have_alpha: bool

    def percent(self, metric: str, points: int) -> Array:
        """AP [class, level, strict or loose] over 11 or 40 recall points."""
        slots = self.samples[metric][..., ::4] if points == 11 else self.samples[metric][..., 1:]
        average: Array = slots.cumsum(axis=-1)[..., -1] / points * 100
        return average

    def thresholds(self, index: int, loose: int) -> str:
        strict, loose_2d, loose_3d = _THRESHOLDS[self.classes[index]]
        ious = (loose_2d, loose_3d, loose_3d) if loose else (strict,) * 3
        return ", ".join(f"{iou:.2f}" for iou in ious)


def metric_line(metric: str, label: str, values: Array) -> str:
    digits = 2 if metric == "aos" else 4
    return f"{metric:<4} {label}:{', '.join(f'{value:.{digits}f}' for value in values)}\n"


def _columns(frames: Annotations, is_result: bool) -> Columns:
    used = [frame for frame in frames if len(frame["name"])]

    def column(key: str) -> Array:
        tail = (_WIDTHS[key],) if key in _WIDTHS else ()
        parts = [np.asarray(frame[key], float).reshape(len(frame["name"]), *tail) for frame in used]
        return np.concatenate(parts) if parts else np.zeros((0, *tail))

    keys = {"box2d": "bbox", "alpha": "alpha"}
    keys |= (
        {"score": "score"} if is_result else {"truncation": "truncated", "occlusion": "occluded"}
    )
    columns = {name: column(key) for name, key in keys.items()}
    if any("location" in frame for frame in used):
        # The dicts hold l, h, w.
        sizes = column("dimensions")[:, [1, 2, 0]]
        columns["box3d"] = np.column_stack([column("location"), sizes, column("rotation_y")])
    return columns


class _Side(NamedTuple):
    boxes: Boxes
    not_finite: Flags
    nan_score: Flags


def _side(frames: Annotations, is_result: bool) -> _Side:
    columns = _columns(frames, is_result)
    named = [np.asarray(frame["name"], str) for frame in frames if len(frame["name"])]
    names = np.concatenate(named or [np.zeros(0, str)])
    if not is_result and "box3d" in columns:
        # The originals excuse a result on a DontCare region only in the image.
        columns["box3d"][np.char.lower(names) == "dontcare"] = 0
    boxes = Boxes.from_arrays(
        np.repeat(np.arange(len(frames)), [len(frame["name"]) for frame in frames]),
        names,
        frames=np.arange(len(frames)),
        **_substitutes(columns, is_result),
    )
    # No number can stand for an unknown angle: once its box is matched, AOS is NaN.
    alpha = np.where(np.isfinite(columns["alpha"]), columns["alpha"], np.nan)
    nan_score = np.isnan(columns.get("score", np.zeros(len(boxes))))
    not_finite = ~np.isfinite(np.column_stack(list(columns.values()))).all(axis=1)
    return _Side(boxes.with_columns(alpha=alpha), not_finite, nan_score)


def _ledger(result: Run) -> DetectionLedger:
    return cast(DetectionLedger, result.ledgers[""])


def _samples(
    gt: Boxes, dt: _Side, classes: list[str], loose: bool, diagnose: bool
) -> tuple[dict[str, list[float]], list[str]]:
    """The curves by key at one set of thresholds, and the warnings."""
    rules = {
        name: {
            "iou": {"bbox": loose_2d, "bev": loose_3d, "3d": loose_3d} if loose else strict,
            "neighbours": _NEIGHBOURS.get(name, []),
        }
        for name, (strict, loose_2d, loose_3d) in _THRESHOLDS.items()
        if name in classes
    }
    result = evaluate_kitti(gt, dt.boxes, config={"classes": rules}, as_is=True, diagnose=diagnose)
    ledger = _ledger(result)
    if dt.nan_score.any():
        # Scored this low, a result gives no cut-off.
        score = np.where(dt.nan_score, -_LARGEST, dt.boxes["score"])
        last = dt.boxes.with_columns(score=score)
        without = evaluate_kitti(gt, last, config={"classes": rules}, as_is=True, diagnose=False)
        ledger = _with_cutoffs_of(ledger, _ledger(without))
    ledger = replace(ledger, counters=all_usable(ledger.counters))
    samples: Any = ledger.rules.report(ledger, ledger.metrics()).details["samples"]
    return samples, [note.message for note in result.notes if kind_of(note).action == "refused"]


def kitti_curves(gt_annos: Annotations, dt_annos: Annotations, current_classes: Any) -> Curves:
    """Score frames paired by position, as the originals do. An unknown class is a KeyError."""
    given = current_classes if isinstance(current_classes, (list, tuple)) else [current_classes]
    known = dict(enumerate(_THRESHOLDS)) | {name: name for name in _THRESHOLDS}
    classes = [known[name] for name in given]
    if len(gt_annos) != len(dt_annos):
        raise DetbenchError(f"{len(gt_annos)} frames of labels, but {len(dt_annos)} of results")
    try:
        gt, dt = _side(gt_annos, False), _side(dt_annos, True)
    except (KeyError, ValueError) as error:
        raise DetbenchError(f"the annotations cannot be read: {error!r}") from error
    messages = [
        f"NaN or infinity in {pluralise(int(side.not_finite.sum()), noun)}, first in frame "
        f"{side.boxes.frame[side.not_finite][0]}; a box with such a value overlaps nothing."
        for side, noun in ((gt, "label"), (dt, "result"))
        if side.not_finite.any()
    ]
    # The substitutes for such values would mislead the diagnoses.
    strict, mistakes = _samples(gt.boxes, dt, classes, loose=False, diagnose=not messages)
    loose, _ = _samples(gt.boxes, dt, classes, loose=True, diagnose=False)
    for message in dict.fromkeys(messages + mistakes):
        warnings.warn(message, stacklevel=3)
    samples = {}
    for metric in METRICS:
        keys = [f"{name}/{metric}/{level}" for name in classes for level in LEVELS]
        table = [[curves.get(key, [0.0] * 41) for curves in (strict, loose)] for key in keys]
        samples[metric] = np.reshape(table, (len(classes), len(LEVELS), 2, 41))
    has_alpha = bool((gt.boxes["alpha"] != NO_ANGLE).any())
    return Curves(classes, samples, any("/aos/" in key for key in strict), has_alpha)
