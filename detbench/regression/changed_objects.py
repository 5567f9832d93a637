"""Every label and false positive whose outcome differs between two runs on the same labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from detbench.analysis.causes import CAUSES, Outcomes, cutoffs
from detbench.analysis.object_tables import placed, stacked, taken
from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, joined_ranges, mask_of
from detbench.base.errors import pluralise
from detbench.base.notes import Note
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.run import Run
from detbench.core.tracking import outcomes
from detbench.core.tracking.outcomes import NO_ID
from detbench.data import drives, overlaps
from detbench.regression.located import id_keys, track_places

Cutoffs = Mapping[str, tuple[float, float]]
CHANGES = ("lost", "gained", "new_false", "removed_false")
# A false positive that overlaps one of the other run's by more than this is the same one.
_SAME_FP, _SAME_IN_IMAGE = 0.3, 0.7
_LEAST_CUT, _LEAST_SHARE_CUT = 3, 0.01
_LEAST_PAIRS, _LEAST_AGREEMENT = 10, 0.9


class Detections(NamedTuple):
    """Two detectors' outcomes in one view, and the cut-offs of each class that both score."""

    old: Outcomes
    new: Outcomes
    cutoffs: Cutoffs

    def _least(self, side: Outcomes, pick: Callable[[Sequence[float]], float]) -> Floats:
        """One cut-off for each of a run's classes. A class that is not shared keeps no box."""
        names = side.ledger.rules.class_names
        return np.array([pick(self.cutoffs.get(name, (np.inf, np.inf))) for name in names])

    def _above(self, side: Outcomes) -> tuple[Flags, Flags]:
        return side.above(self._least(side, itemgetter(side is self.new)))

    @property
    def _judged(self) -> Flags:
        return self.old.counted & self.new.counted & self.new.paired.gt.is_class(self.cutoffs)

    def _labels(self, change: str, finder: Outcomes, missing: Outcomes, rows: Ints) -> Columns:
        gt = self.new.paired.gt
        rows = rows[np.argsort(-finder.score[finder.matched_dt[rows]], kind="stable")]
        cause = np.where(missing.missed, missing.miss_cause, len(CAUSES))[rows]
        table = {
            "change": np.full(len(rows), change, object),
            "frame": gt.frames[gt.frame[rows]],
            "class": np.array(self.new.ledger.rules.class_names, object)[
                self.new.label_class[rows]
            ],
            "label_row": gt.row[rows].astype(np.int64),
            "result_row": np.full(len(rows), NO_ID),
            "score_before": _matched_scores(self.old)[rows],
            "score_after": _matched_scores(self.new)[rows],
            "cause": np.array([*CAUSES, "low_score"], object)[cause],
        }
        return table | placed([(gt, rows), (self.new.paired.results, rows[:0])], _poses(self.new))

    def _false(self, change: str, side: Outcomes, other: Outcomes) -> Columns:
        """One run's false positives that the other lacks, even at the lower of their cut-offs."""
        rows, dt = np.flatnonzero(side.false & self._above(side)[0]), side.paired.results
        own = dt.take(rows)
        others = other.paired.results.take(other.false & other.above(self._least(other, min))[0])
        others, view = others.on_frames(side.paired.frames), side.view
        if view.reach:
            pairs = overlaps.nearness(own, others, view.reach * (1 - min(view.thresholds)))
        else:
            pairs = overlaps.ious(own, others, side.flat_geometry)
        names = side.ledger.rules.class_names
        same = own.class_index(names)[pairs.first] == others.class_index(names)[pairs.second]
        is_twin = pairs.value > _SAME_FP
        if "box2d" in own and "box2d" in others:
            # A 3D box that has turned or slid is the same one if it is the same in the image.
            flat = overlaps.ious(own, others, "bbox")
            flat = flat.where(flat.value > _SAME_IN_IMAGE)
            is_twin |= np.isin(id_keys(pairs.first, pairs.second), id_keys(flat.first, flat.second))
        rows = np.delete(rows, pairs.first[same & is_twin])
        rows = rows[np.argsort(-side.score[rows], kind="stable")]
        scores = side.score[rows], np.full(len(rows), np.nan)
        table = {
            "change": np.full(len(rows), change, object),
            "frame": dt.frames[dt.frame[rows]],
            "class": np.array(names, object)[side.result_class[rows]],
            "label_row": np.full(len(rows), NO_ID),
            "result_row": dt.row[rows].astype(np.int64),
            "score_before": scores[side is self.new],
            "score_after": scores[side is self.old],
            "cause": np.array(CAUSES, object)[side.cause[rows]],
        }
        return table | placed([(side.paired.gt, rows[:0]), (dt, rows)], _poses(side))

    def table(self) -> Columns:
        """A row for each change, by kind and then by falling score."""
        old, new = self.old, self.new
        judged, was_missed, is_missed = self._judged, self._above(old)[1], self._above(new)[1]
        parts = [
            self._labels("lost", old, new, np.flatnonzero(judged & ~was_missed & is_missed)),
            self._labels("gained", new, old, np.flatnonzero(judged & was_missed & ~is_missed)),
            self._false("new_false", new, old),
            self._false("removed_false", old, new),
        ]
        return stacked(parts)

    def score_notes(self) -> Iterator[Note]:
        """A note if the candidate's scores have shifted, or if it has cut off the low ones."""
        before, after = _matched_scores(self.old), _matched_scores(self.new)
        both = np.isfinite(before + after) & self._judged
        if np.count_nonzero(both) >= _LEAST_PAIRS:
            low, old, high = np.quantile(before[both], [0.25, 0.5, 0.75])
            new = np.median(after[both])
            agree = np.mean(np.sign(after - before)[both] == np.sign(new - old))
            if agree >= _LEAST_AGREEMENT and abs(new - old) > max((high - low) / 2, abs(old) / 20):
                message = (
                    f"The scores have shifted: on the labels that both runs find, their median "
                    f"went from {old:.3g} to {new:.3g}. A fixed cut-off now keeps other boxes."
                )
                yield Note("scores-shifted", message)
                return
        floor = self.new.score.min(initial=np.inf)
        cut = np.count_nonzero((before < floor) & self.new.missed & self._judged)
        if np.isfinite(floor) and cut >= max(
            _LEAST_CUT, _LEAST_SHARE_CUT * np.isfinite(before).sum()
        ):
            message = (
                f"The candidate has no score below {floor:.3g}, and the baseline's go down to "
                f"{self.old.score.min():.3g}. It misses {pluralise(int(cut), 'label')} that the "
                "baseline found with a score below that threshold."
            )
            yield Note("score-floor", message)


def shared_cutoffs(
    before: DetectionLedger, after: DetectionLedger, view: View, cutoff: float | None
) -> Cutoffs:
    """Both runs' cut-offs for each class that both score; by default the best for F1."""
    old, new = (
        {name: least[index] for index, name in ledger.view_cells(view)}
        for ledger in (before, after)
        for least in [cutoffs(ledger, view, cutoff).tolist()]
    )
    return {name: (old[name], new[name]) for name in new if name in old}


def _matched_scores(side: Outcomes) -> Floats:
    """The score of each label's match, or NaN."""
    return np.asarray(np.append(side.score, np.nan)[side.matched_dt])


def _poses(side: Outcomes) -> list[Array]:
    return [drives.poses(side.paired.gt)] * 2


def _without_twin(own: Columns, others: Columns) -> Flags:
    """The boxes with none of the others near them in their frame. An unknown place is near any."""
    order = np.argsort(others["frame"], kind="stable")
    starts, ends = (others["frame"][order].searchsorted(own["frame"], s) for s in ("left", "right"))
    first = np.repeat(np.arange(len(starts)), ends - starts)
    second = order[joined_ranges(starts, ends - starts)]
    distance = np.hypot(*(own[axis][first] - others[axis][second] for axis in "xy"))
    return ~mask_of(len(starts), first[~(distance > own["reach"][first] / 2)])


def tracking_changes(baseline: Run, candidate: Run) -> Columns:
    """A row for each change. Track ids differ between runs, so false positives go by position."""
    assert baseline.outcomes is not None and candidate.outcomes is not None
    sides = [
        {(sequence, name): rows for sequence, name, rows in outcomes.by_class(objects)}
        for objects in (baseline.outcomes, candidate.outcomes)
    ]
    names = ("sequence", "frame", "class", "gt_id", "track_id")
    nothing = taken(candidate.outcomes, np.arange(0))
    parts: dict[str, list[Columns]] = {change: [nothing] for change in CHANGES}
    shared = {name for _, name in sides[0]} & {name for _, name in sides[1]}
    for key in (key for key in sides[1] | sides[0] if key[1] in shared):
        old, new = (side.get(key, nothing) for side in sides)
        false = []
        for run, rows in ((baseline, old), (candidate, new)):
            rows = taken(rows, np.flatnonzero(rows["gt_id"] == NO_ID))
            false.append(rows | track_places(run, key[0], rows, of_labels=False))
        parts["new_false"].append(taken(false[1], _without_twin(false[1], false[0])))
        parts["removed_false"].append(taken(false[0], _without_twin(false[0], false[1])))
        for change, found, missed in (("lost", old, new), ("gained", new, old)):
            is_found = (found["gt_id"] != NO_ID) & (found["track_id"] != NO_ID)
            labels = [id_keys(rows["gt_id"], rows["frame"]) for rows in (found, missed)]
            is_changed = is_found & np.isin(labels[0], labels[1][missed["track_id"] == NO_ID])
            parts[change].append(taken(found, np.flatnonzero(is_changed)))
    return stacked(
        [
            {"change": np.full(len(rows["frame"]), change, object)} | {n: rows[n] for n in names}
            for change, tables in parts.items()
            for rows in tables
        ]
    )
