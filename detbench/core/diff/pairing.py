"""`Pairing`, the one-to-one pairs of a reference's boxes and a candidate's, and their outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, group_offsets, mask_of
from detbench.base.parallel import cached_property
from detbench.core.diff import movement
from detbench.data import overlaps
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.kernels.assignment import largest_total

Cutoff: TypeAlias = float | Mapping[str, float] | None
OUTCOMES = ("kept", "lost", "new", "renamed", "crossed_down", "crossed_up")
KEPT, LOST, NEW, RENAMED, CROSSED_DOWN, CROSSED_UP = range(6)
# The column that each geometry compares.
GEOMETRIES = {"3d": "box3d", "bev": "box3d", "oriented": "quad", "bbox": "box2d"}
_LEAST_SIDE = 1e-6  # so that a box without area still pairs with its copy
_WEIGHT_STEPS = 1 << 50  # the solver takes whole numbers; its total, which may wrap, is not used
_TIE = 1e-7  # the most IoU that a closer score makes up for


def _with_area(boxes: Boxes, geometry: str) -> Boxes:
    name = GEOMETRIES[geometry]
    shape = boxes[name].copy()
    if name == "box3d":
        shape[:, 3:6] = np.maximum(shape[:, 3:6], _LEAST_SIDE)
        return boxes.with_columns(box3d=shape)
    upright = overlaps.hulls(shape) if name == "quad" else shape
    upright[:, 2:] = np.maximum(upright[:, 2:], upright[:, :2] + _LEAST_SIDE)
    if name == "box2d":
        return boxes.with_columns(box2d=upright)
    is_void = (overlaps.signed_area(shape) == 0) | overlaps.crossed(shape)
    shape[is_void] = upright[is_void][:, [0, 1, 2, 1, 2, 3, 0, 3]]
    return boxes.with_columns(box2d=upright, quad=shape)


def ious(first: Boxes, second: Boxes, geometry: str) -> Pairs:
    """The IoU of every overlapping pair."""
    first, second = _with_area(first, geometry), _with_area(second, geometry)
    if geometry != "oriented":
        return overlaps.ious(first, second, geometry)
    near = overlaps.shared_rectangles(first, second)
    return overlaps.quad_ious(near, first["quad"], second["quad"])


def _best(pairs: Pairs, candidate: Boxes, reference: Boxes) -> Pairs:
    """Those of the pairs that have the largest total IoU, with no box in two of them."""
    apart = (candidate["score"][pairs.first] - reference["score"][pairs.second]) ** 2
    weight = ((pairs.value + _TIE / (1 + apart)) * _WEIGHT_STEPS).astype(np.int64)
    offsets = group_offsets(pairs.first, len(candidate))
    partner = largest_total(offsets, pairs.second, weight, len(reference))[1]
    return pairs.where(partner[pairs.first] == pairs.second)


@dataclass(frozen=True, eq=False, repr=False)
class Pairing:
    """Two sets of boxes with the same frames and classes, and the settings that pair them.

    iou: the least overlap of a pair.
    cutoff: the least score that counts. A class that it does not name takes its lowest.
    saved: the pairs, if they were found before.
    """

    reference: Boxes
    candidate: Boxes
    geometry: str
    iou: float
    cutoff: Cutoff = None
    saved: Pairs | None = None

    def changed(self, **fields: object) -> "Pairing":
        """The pairing of other boxes, or under other settings."""
        return replace(self, saved=None, **fields)  # type: ignore[arg-type]

    def counted(self, boxes: Boxes) -> Flags:
        """The boxes of one side that reach the cut-off."""
        if not isinstance(self.cutoff, Mapping):
            return np.asarray(boxes["score"] >= (-np.inf if self.cutoff is None else self.cutoff))
        least = [self.cutoff.get(name, min(self.cutoff.values())) for name in boxes.classes]
        return np.asarray(boxes["score"] >= np.array(least)[boxes.label])

    @cached_property
    def pairs(self) -> Pairs:
        """The rows of the candidate and the reference that are one object, with their IoU.

        Three rounds each pair what the one before has left: boxes of one class, boxes of two
        classes, and a box with one of its class below the cut-off.
        """
        if self.saved is not None:
            return self.saved
        candidate, reference = self.candidate, self.reference
        near = ious(candidate, reference, self.geometry)
        near = near.where(near.value >= self.iou)
        is_alike = candidate.label[near.first] == reference.label[near.second]
        counts = self.counted(candidate)[near.first], self.counted(reference)[near.second]
        both, one = counts[0] & counts[1], counts[0] ^ counts[1]
        found = near.where(np.zeros(len(both), bool))
        for allowed in (both & is_alike, both & ~is_alike, one & is_alike):
            is_free = ~mask_of(len(candidate), found.first)[near.first]
            is_free &= ~mask_of(len(reference), found.second)[near.second]
            best = _best(near.where(allowed & is_free), candidate, reference)
            found = overlaps.chained([found, best])
        order = np.argsort(found.first)
        return Pairs(found.first[order], found.second[order], found.value[order])

    @cached_property
    def rows(self) -> Columns:
        """A row for each pair, then each lost box and each new one, with -1 or NaN for no value.

        reference, candidate: the rows of the two sides. A pair has the reference's class.
        The other columns are the outcome, the frame, and the measures of `movement`.
        """
        reference, candidate = self.reference, self.candidate
        of_candidate, of_reference, iou = self.pairs
        was, now = self.counted(reference), self.counted(candidate)
        lost = np.flatnonzero(was & ~mask_of(len(reference), of_reference))
        new = np.flatnonzero(now & ~mask_of(len(candidate), of_candidate))
        is_renamed = reference.label[of_reference] != candidate.label[of_candidate]
        outcome = np.select(
            [is_renamed, ~now[of_candidate], ~was[of_reference]],
            [RENAMED, CROSSED_DOWN, CROSSED_UP],
            KEPT,
        )
        olds = np.append(of_reference, lost)
        rows = {
            "outcome": np.concatenate([outcome, np.full(len(lost), LOST), np.full(len(new), NEW)]),
            "reference": np.append(olds, np.full(len(new), -1)),
            "candidate": np.concatenate([of_candidate, np.full(len(lost), -1), new]),
            "frame": np.append(reference.frame[olds], candidate.frame[new]),
            "class": np.append(reference.label[olds], candidate.label[new]),
        }
        sides = reference.take(of_reference), candidate.take(of_candidate)
        # Rounding may leave the IoU of two equal boxes a hair above 1.
        moves = {"IoU": iou.clip(0, 1)} | movement.between(*sides, GEOMETRIES[self.geometry])
        if "id" in reference and "id" in candidate:
            kept = outcome == KEPT
            agreement = movement.identities(*(side.take(kept) for side in sides))
            for name, values in zip(("same_id", "id_switch", "previous"), agreement, strict=True):
                moves[name] = np.full(len(kept), np.nan)
                moves[name][kept] = values
        unpaired = np.full(len(lost) + len(new), np.nan)
        return rows | {name: np.append(values, unpaired) for name, values in moves.items()}

    @property
    def score_range(self) -> float:
        """The width of the reference's scale of scores, which is 1 for probabilities."""
        return max(float(np.ptp(self.reference["score"])), 1.0)

    @cached_property
    def change(self) -> Floats:
        """How much each of the `rows` differs, where one that is not kept counts 1.

        A pair adds what its IoU lacks, its change of score and of heading, and 1 for a switch.
        """
        rows = self.rows
        parts: list[Array] = [
            1 - rows["IoU"],
            1 - rows.get("image_IoU", np.ones(1)),
            np.minimum(np.abs(rows.get("score_shift", 0)) / self.score_range, 1),
            rows.get("heading_change", np.zeros(1)) / np.pi,
            rows.get("id_switch", np.zeros(1)),
        ]
        return np.asarray((rows["outcome"] != KEPT) + sum(np.nan_to_num(part) for part in parts))
