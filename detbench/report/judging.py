"""The making of a `Judged` from a detector's run or a tracker's, and of the changes between two."""

from collections.abc import Mapping

import numpy as np

from detbench.analysis.breakdown import confusion_cells
from detbench.analysis.causes import (
    GEOMETRIES_3D,
    WRONG_CLASS,
    Outcomes,
    cutoff_words,
    cutoffs,
    telling_cutoffs,
)
from detbench.analysis.object_tables import (
    ERROR_CAUSES,
    IGNORED,
    SWITCH,
    Cutoff,
    box_outcomes,
    class_cutoffs,
    taken,
)
from detbench.base.arrays import Array, Columns, Floats, Ints
from detbench.base.errors import DetbenchError
from detbench.core.run import (
    DetectionMatches,
    DiffMatches,
    Run,
    TrackingMatches,
    refuse_for_tracking,
)
from detbench.data import drives
from detbench.data.batch import Paired
from detbench.data.boxes import locate
from detbench.regression.changed_objects import Detections, shared_cutoffs, tracking_changes
from detbench.regression.located import id_keys
from detbench.report.diffs import of_diff
from detbench.report.judged import (
    CHANGES,
    NEW_SWITCH,
    Judged,
    codes_of,
    joined,
    shapes_of,
    slice_bits,
    split_name,
)
from detbench.report.judging_tracks import of_tracker

_SAME_SWITCH = 5  # frames


def has_boxes(run: Run) -> bool:
    if isinstance(run.matches, DiffMatches):
        return True
    if isinstance(run.matches, TrackingMatches):
        return bool(run.matches.sequences) and "label_row" in (run.outcomes or {})
    return bool(run.boxes and run.headline)


def _frame_names(run: Run, paired: Paired) -> tuple[Array, Array]:
    """Each frame's sequence, as its name or its labels' scene tells it, and its own name."""
    parts = [split_name(name) for name in paired.frames.tolist()]
    sequences, scenes = [part[0] for part in parts], drives.scenes(paired.gt)
    if scenes is not None and (names := run.scenes):
        by_code = dict(zip(drives.scene_codes(names).tolist(), names, strict=True))
        sequences = [by_code.get(code, "") for code in scenes.tolist()]
    return np.array(sequences, object), np.array([part[1] for part in parts], object)


def _of_detector(run: Run, outcomes: Outcomes, least: Floats, cutoff: Cutoff) -> Judged:
    assert isinstance(run.matches, DetectionMatches)
    paired, view = outcomes.paired, outcomes.view
    classes, causes = list(outcomes.ledger.rules.class_names), list(ERROR_CAUSES)
    sides, seen = box_outcomes(outcomes, least), (paired.seen.gt, paired.seen.results)
    is_by_class = isinstance(cutoff, Mapping)
    single = cutoff if isinstance(cutoff, (int, float)) else None
    cells = confusion_cells(outcomes, single)
    inside = slice_bits(paired, run.matches.slices, None)
    kept = np.flatnonzero(~paired.gt.is_class([drives.EGO])), np.arange(len(paired.results))
    scored = outcomes.label_class, outcomes.result_class
    parts = []
    for side, (boxes, rows) in enumerate(zip(seen, kept, strict=True)):
        judged = taken(sides[side], rows)
        ignored = np.flatnonzero(judged["outcome"] == IGNORED)
        reasons = codes_of(
            (reason or "ignored" for reason in judged.pop("reason")[ignored]), causes
        )
        judged["cause"][ignored] = np.where(
            judged["cause"][ignored] < 0, reasons, judged["cause"][ignored]
        )
        own = codes_of(boxes.classes, classes)[boxes.label]
        part = {"frame": boxes.frame, "row": boxes.row, "cell": cells[side], "slices": inside[side]}
        part["class"] = np.where(scored[side] >= 0, scored[side], own)
        if side:
            part["score"] = outcomes.score
            fit = outcomes.distance if view.reach else outcomes.overlap
            part["fit"] = np.where(outcomes.cause == WRONG_CLASS, np.nan, fit)
        parts.append(taken(part, rows) | judged | shapes_of(boxes, rows))
        parts[-1] |= {"is_label": np.full(len(rows), not side), "change": np.full(len(rows), -1)}
    gt, dt = parts
    gt["partner"] = np.where(gt["partner"] < 0, -1, gt["partner"] + len(kept[0]))
    dt["partner"] = np.where(dt["partner"] < 0, -1, kept[0].searchsorted(dt["partner"]))
    words = "each class's own cut-off" if is_by_class else cutoff_words(single)
    return Judged(
        run,
        *_frame_names(run, paired),
        joined(parts),
        classes,
        causes,
        [part.name for part in run.matches.slices],
        f"matched as {view.title}, at {words}",
        view.geometry in GEOMETRIES_3D,
        bool(view.reach),
    )


def judged(run: Run, view: str | None = None, cutoff: Cutoff = None) -> Judged:
    """A run's boxes. Without a cut-off, each class has its best for F1."""
    refuse_for_tracking(run, view=view, cutoff=cutoff)
    if not has_boxes(run):
        raise DetbenchError(
            "this run keeps no boxes to draw. JSON results, runs scored in shards, and tracking "
            "runs of detbench 0.1 never do"
        )
    if isinstance(run.matches, DiffMatches):
        return of_diff(run, run.matches)
    if run.outcomes is not None:
        return of_tracker(run)
    outcomes, cutoff = Outcomes.of(run, view), None if cutoff == "best" else cutoff
    least = (
        telling_cutoffs(outcomes.ledger, outcomes.view, None)
        if cutoff is None
        else class_cutoffs(outcomes.ledger, outcomes.view, cutoff)
    )
    return _of_detector(run, outcomes, least, cutoff)


def _with_changes(side: Judged, frame: Ints, key: str, changes: Columns, of_false: str) -> Judged:
    """One side with the rows marked that these changes name. `key` is "row" or "id"."""
    boxes, change = side.boxes, side.boxes["change"].copy()
    keys = id_keys(boxes[key].astype(np.int64), boxes["frame"].astype(np.int64))
    columns = ("gt_id", "track_id") if key == "id" else ("label_row", "result_row")
    for name in ("lost", "gained", of_false):
        rows, is_label = changes["change"] == name, name != of_false
        among = np.flatnonzero((boxes["is_label"] == is_label) & (boxes["outcome"] != IGNORED))
        wanted = id_keys(changes[columns[not is_label]][rows], frame[rows])
        change[among[np.isin(keys[among], wanted)]] = CHANGES.index(name)
    return side.with_columns(change=change)


def _with_new_switches(old: Judged, new: Judged) -> Judged:
    """The candidate with those switches marked that the baseline has not, even a little apart."""

    def switches(side: Judged) -> dict[int, tuple[str, int, int]]:
        rows = np.flatnonzero(side.kind == SWITCH).tolist()
        frame, ids, partner = (side.boxes[name] for name in ("frame", "id", "partner"))
        return {
            r: (side.sequences[frame[r]], ids[partner[r]], int(side.frames[frame[r]])) for r in rows
        }

    steps = range(-_SAME_SWITCH, _SAME_SWITCH + 1)
    known = {
        (name, gt_id, at + step) for name, gt_id, at in switches(old).values() for step in steps
    }
    change = new.boxes["change"].copy()
    change[[row for row, switch in switches(new).items() if switch not in known]] = NEW_SWITCH
    return new.with_columns(change=change)


def judged_pair(
    baseline: Run,
    candidate: Run,
    view: str | None = None,
    cutoff: float | None = None,
    stated: Mapping[str, tuple[float, float]] = {},
) -> tuple[Judged, Judged]:
    """Two runs on the same labels, with what changed. `stated` are some classes' two cut-offs."""
    if isinstance(candidate.matches, DiffMatches):
        raise DetbenchError("a diff already shows two models, so give only one run")
    if candidate.outcomes is not None or not (has_boxes(baseline) and has_boxes(candidate)):
        old, new = (judged(run, view, cutoff) for run in (baseline, candidate))
        new, changes = _with_new_switches(old, new), tracking_changes(baseline, candidate)
        names = list(
            zip(changes["sequence"].tolist(), map(str, changes["frame"].tolist()), strict=True)
        )
        frames = [
            np.array([side.places.get(n, -1) for n in names], np.int64) for side in (old, new)
        ]
    else:
        sides = Outcomes.of(baseline, view), Outcomes.of(candidate, view)
        shared = {
            **shared_cutoffs(sides[0].ledger, sides[1].ledger, sides[1].view, cutoff),
            **stated,
        }
        changes, both, frames = Detections(*sides, shared).table(), [], []
        for place, (run, side) in enumerate(zip((baseline, candidate), sides, strict=True)):
            own = zip(
                side.ledger.rules.class_names, cutoffs(side.ledger, side.view, cutoff), strict=True
            )
            least = np.array(
                [shared[name][place] if name in shared else score for name, score in own]
            )
            both.append(_of_detector(run, side, least, cutoff))
            frames.append(locate(side.paired.frames, changes["frame"]))
        old, new = both
    key = "id" if new.is_tracking else "row"
    return (
        _with_changes(old, frames[0], key, changes, "removed_false"),
        _with_changes(new, frames[1], key, changes, "new_false"),
    )
