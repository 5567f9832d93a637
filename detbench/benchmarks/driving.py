"""The rules and checks of input that the driving benchmarks share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Ints, check_table
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import COMMON_FRAMES, Finding, Note
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.detection.rules import DetectionRules
from detbench.core.ledger import Tables
from detbench.data import drives
from detbench.data.batch import Paired
from detbench.data.drives import SEPARATOR
from detbench.pipeline.join import missing_results
from detbench.pipeline.splits import USUAL_GAPS

# In this form, because 70 * 0.01 is above 0.7, and a recall of 0.7 does not reach it.
RECALLS: Array = np.arange(101) * 0.01
_SIDES = ("labels", "results")
# The starts of the names of counters, which saved runs hold. A drive's name follows.
_LABELLED, _COVERED, _STRAY = "labelled frames of ", "answered frames of ", "stray frames of "
_FEW_FRAMES = 2  # that may have nothing to label, however short the drive
_STEP = 5  # degrees; a bin is centred on each multiple, clockwise from straight ahead
_BINS = 360 // _STEP
_LEAST_BOXES, _STRAYS, _LEAST_OUTSIDE, _WIDEST = 20, 0.01, 0.2, 270
_RADIUS = 1000  # metres; with corners a right angle apart, the polygon still reaches 700


class CentreDistanceRules(DetectionRules, frozen=True):
    """Matching by centres, with a variant for each of the subclass's `distances`.

    The matches at its `distance`, which is one of those, have `error_kinds` errors each.
    """

    error_kinds: ClassVar[int]

    if TYPE_CHECKING:

        @property
        def distances(self) -> tuple[float, ...]: ...
        @property
        def distance(self) -> float: ...

    @property
    def variants(self) -> list[str]:
        return ["" if limit == self.distance else f"{limit}m" for limit in self.distances]

    @property
    def reach(self) -> float:
        """A distance past the widest limit, so that the breakdown sees near misses there too."""
        return 1.25 * max(self.distances)

    def views(self, ledger: DetectionLedger) -> list[View]:
        views = []
        for variant, limit in enumerate(self.distances):
            least, title = [1 - limit / self.reach] * len(self.class_names), f"within {limit:g} m"
            views.append(View(variant, f"{limit}m", "bev", least, title, self.reach))
        return sorted(views, key=lambda view: self.distances[view.variant] != self.distance)

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> DetectionLedger:
        ledger = super().restore(facts, table, is_slice)
        check_table(ledger.entries, {"errors": (np.float64, (cls.error_kinds,))})
        return ledger


def require_3d_boxes(paired: Paired, data_set: str) -> None:
    """Refuse a side without 3D boxes. `data_set` is a possessive, such as "Waymo's"."""
    for side, boxes in zip(_SIDES, (paired.gt, paired.results), strict=True):
        if len(boxes) and "box3d" not in boxes:
            raise DetbenchError(f"the {side} have no 3D boxes, which {data_set} rules need")


class KeyWords(NamedTuple):
    """A data set's word for a drive, the field that names one, and advice on its timestamps."""

    drive: str
    field: str
    time_advice: str


def key_counters(paired: Paired, sequence: str = "") -> dict[str, int]:
    """Counts for each drive of its frames with labels, with results, and with results alone."""
    # Frames of one's own data, whose names have no time, are all of one nameless drive.
    drives = [sequence or str(name).rpartition(SEPARATOR)[0] for name in paired.frames.tolist()]
    labelled, covered = (np.diff(side.offsets) > 0 for side in (paired.gt, paired.results))
    kinds = {_LABELLED: labelled, _COVERED: covered, _STRAY: covered & ~labelled}
    keys = (kind + drives[frame] for kind in kinds for frame in np.flatnonzero(kinds[kind]))
    return dict(Counter(keys))


def _by_drive(counters: Mapping[str, int], kind: str) -> dict[str, int]:
    keys = sorted(key for key in counters if key.startswith(kind))
    return {key.removeprefix(kind): counters[key] for key in keys}


def labelled_frames(counters: Mapping[str, int]) -> int:
    return sum(_by_drive(counters, _LABELLED).values())


def stray_notes(counters: Mapping[str, int], words: KeyWords) -> list[Note]:
    """Notes on results in drives or at times without labels, and on frames that they skip."""
    labelled, covered, stray = (_by_drive(counters, k) for k in (_LABELLED, _COVERED, _STRAY))
    messages = []
    if labelled and (unknown := [drive for drive in covered if drive not in labelled]):
        messages.append(
            f"The results name {pluralise(len(unknown), words.drive)} with no labels "
            f"({first_few(map(repr, unknown), 2)}), so those boxes would count as false. The "
            f"{words.field} must equal the labels', as in {min(labelled)!r}."
        )
    size, total = (sum(sizes.get(drive, 0) for drive in labelled) for sizes in (stray, covered))
    if size > max(USUAL_GAPS * total, min(_FEW_FRAMES, total - 1), 0):
        messages.append(
            f"{size:,} of the results' {pluralise(total, 'frame')} have no label, though their "
            f"{words.drive}s do, so those boxes would count as false. {words.time_advice}"
        )
    due = sum(labelled.get(drive, 0) for drive in covered)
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
    labelled, covered = _by_drive(counters, _LABELLED), _by_drive(counters, _COVERED)
    notes = stray_notes(counters, words)
    if silent := [drive for drive in labelled if drive and drive not in covered]:
        evidence = (
            f"No results for {len(silent):,} of {pluralise(len(labelled), words.drive)} "
            f"({first_few(silent, 2)})"
        )
        # A model that finds next to nothing misses whole drives too.
        is_dense = sum(covered.values()) > sum(labelled.get(name, 0) for name in covered) / 2
        notes.append(missing_results(evidence, is_dense and len(silent) < len(labelled)))
    return notes


def sector_counters(paired: Paired, label_rows: Array, result_rows: Array) -> dict[str, int]:
    """Counts of these labels and results at each bearing. They add up across shards."""
    pose = drives.poses(paired.gt) if paired.gt.is_class([drives.EGO]).any() else None
    counters: dict[str, int] = {}
    for side, boxes, rows in zip(
        _SIDES, (paired.gt, paired.results), (label_rows, result_rows), strict=True
    ):
        x, z = boxes["box3d"][:, 0], boxes["box3d"][:, 2]
        if pose is None:
            bearing = np.arctan2(x, z)
        else:
            # As `Paired.seen` would give, without a copy of every box.
            bearing = np.arctan2(x - pose[boxes.frame, 0], z - pose[boxes.frame, 2])
            bearing -= (pose[:, 6] + math.pi / 2)[boxes.frame] % math.tau
        bins = np.rint(bearing * (_BINS / math.tau)).astype(np.int16) % _BINS
        sizes = np.bincount(bins[rows], minlength=_BINS).tolist()
        counters |= {f"bearing/{side}/{index}": size for index, size in enumerate(sizes)}
    return counters


def _narrowest(sizes: Ints) -> tuple[int, int]:
    """The first bin and the number of bins of the narrowest sector that holds all but strays."""
    totals = np.cumsum([0, *sizes, *sizes])
    ends = np.searchsorted(totals, totals[:_BINS] + math.ceil((1 - _STRAYS) * sizes.sum()))
    widths = ends - np.arange(_BINS)
    return int(widths.argmin()), int(widths.min())


def _polygon(start: float, span: float) -> str:
    """A sector as WKT in the axes of slices, with x right and z ahead."""
    bearings = np.radians(np.linspace(start, start + span, math.ceil(span / 90) + 1))
    corners = [f"{round(_RADIUS * math.sin(b))} {round(_RADIUS * math.cos(b))}" for b in bearings]
    return f"POLYGON((0 0,{','.join(corners)},0 0))"


def _direction(bearing: float) -> str:
    signed = (bearing + 180) % 360 - 180
    return f"{abs(signed):g} degrees {'left' if signed < 0 else 'right'}"


def sector_notes(counters: Mapping[str, int]) -> list[Note]:
    """A note if the results cover only one sector around the vehicle, as a camera's do."""
    gt, dt = (
        np.array([counters.get(f"bearing/{side}/{index}", 0) for index in range(_BINS)])
        for side in _SIDES
    )
    if dt.sum() < _LEAST_BOXES:
        return []
    first, width = _narrowest(dt)
    outside = np.roll(gt, -first)[width:].sum()
    start, span = (first - 0.5) * _STEP, width * _STEP
    if span > _WIDEST or outside < max(_LEAST_BOXES, _LEAST_OUTSIDE * gt.sum()):
        return []
    message = (
        f"The results cover only one sector around the vehicle, clockwise from {_direction(start)} "
        f"to {_direction(start + span)} of its heading. The {outside / gt.sum():.0%} of the labels "
        f"that lie outside it count as misses; --slice 'region={_polygon(start, span)}' also "
        "scores the sector alone."
    )
    return [Note("one-sector", message)]
