"""The making of a `Judged` from a tracker's run."""

from collections.abc import Mapping, Sequence

import numpy as np

from detbench.analysis import identities
from detbench.analysis.causes import (
    NEAR,
    nearest,
)
from detbench.analysis.object_tables import (
    FALSE_POSITIVE,
    IGNORED,
    MISS,
    OUTCOMES,
    SWITCH,
    positions,
    stacked,
    taken,
)
from detbench.base.arrays import Array, Columns, distinct, mask_of
from detbench.base.parallel import in_threads
from detbench.benchmarks.registry import benchmark_for
from detbench.core.run import Run, TrackingMatches
from detbench.core.slices import Slice
from detbench.core.tracking import outcomes as tracked
from detbench.core.tracking.outcomes import NO_ID
from detbench.data import drives, overlaps
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes
from detbench.formats.contents import ANY_CLASS
from detbench.regression.located import tracks_are_3d
from detbench.report.judged import (
    Judged,
    codes_of,
    joined,
    shapes_of,
    slice_bits,
)

_CAUSES = ("localisation", "duplicate", "background", "not_detected", *identities.SWITCH_KINDS)
LOCALISATION, DUPLICATE, BACKGROUND, NOT_DETECTED = range(4)


def _filled_in(part: Columns) -> None:
    """Place the boxes that the rules have put into a track's gaps, between their neighbours."""
    is_known = part["row"] >= 0
    for track in distinct(part["id"][~is_known]).tolist() if "box3d" in part else ():
        known, gaps = (
            np.flatnonzero((part["id"] == track) & flag) for flag in (is_known, ~is_known)
        )
        known = known[np.argsort(part["frame"][known])]
        values = np.column_stack([part["box3d"][known, :6], np.unwrap(part["box3d"][known, 6])])
        for axis in range(7) if len(known) else ():
            frames = part["frame"][gaps], part["frame"][known]
            part["box3d"][gaps, axis] = np.interp(*frames, values[:, axis])


def _near_misses(paired: Paired, gt: Columns, dt: Columns, is_3d: bool) -> None:
    """Give each false positive and miss its cause, by the labels that lie near."""
    false = np.flatnonzero((dt["outcome"] == FALSE_POSITIVE) & (dt["source"] >= 0))
    counted = np.flatnonzero((gt["outcome"] != IGNORED) & (gt["source"] >= 0))
    false, counted = (r[np.argsort(side["source"][r])] for r, side in ((false, dt), (counted, gt)))
    sides = paired.results.take(dt["source"][false]), paired.gt.take(gt["source"][counted])
    pairs = overlaps.ious(*sides, "bev" if is_3d else "bbox")
    is_missed = gt["outcome"][counted[pairs.second]] == MISS
    for cause, is_near in ((DUPLICATE, pairs.value >= 0.5), (LOCALISATION, is_missed)):
        label = nearest(pairs.where(is_near & (pairs.value >= NEAR)), len(false))[0]
        results, labels = false[label >= 0], counted[label[label >= 0]]
        dt["cause"][results], dt["partner"][results] = cause, labels
    gt["cause"][labels], gt["partner"][labels] = LOCALISATION, results


def _side(boxes: Boxes, inside: Array, counted: Columns, classes: list[str]) -> Columns:
    """The labels or the results that count, and after them the others, which are ignored.

    Here `frame` is still a number, and `source` is the row of `boxes`, or -1 if it was filled in.
    """
    source = positions(boxes, counted["frame"], counted["row"])
    is_other = ~mask_of(len(boxes) + 1, source)[:-1] & ~boxes.is_class([drives.EGO])
    others = boxes.take(is_other)
    ignored: Columns = {"frame": others.frames[others.frame], "id": others["id"]}
    ignored["class"] = codes_of(boxes.classes, classes)[others.label]
    blanks = {"outcome": IGNORED, "cause": -1, "partner": -1, "fit": np.nan, "previous": 0}
    for name in blanks.keys() & counted.keys():
        ignored[name] = np.full(len(others), blanks[name], counted[name].dtype)
    source = np.append(source, np.flatnonzero(is_other))
    part = stacked([counted, ignored]) | {"source": source, "row": np.append(boxes.row, -1)[source]}
    part["slices"] = np.pad(inside, ((0, 1), (0, 0)))[source]
    part["change"] = np.full(len(source), -1, np.int8)
    return part | shapes_of(boxes, source)


def _of_sequence(
    batch: Batch, objects: Columns, slices: Sequence[Slice], classes: list[str], is_3d: bool
) -> tuple[Array, Columns, Columns]:
    """One sequence's frames, labels and results. Each `partner` is a row of the other table."""
    paired = batch.paired()
    has_gt, has_dt = objects["gt_id"] != NO_ID, objects["track_id"] != NO_ID
    both = {name: objects[name] for name in ("frame", "class", "outcome")}
    both["cause"] = np.select([~has_dt, ~has_gt], [NOT_DETECTED, BACKGROUND], objects["cause"])
    of_gt = both | {"id": objects["gt_id"], "row": objects["label_row"]}
    of_dt = both | {"id": objects["track_id"], "row": objects["result_row"]}
    of_gt["partner"] = np.where(has_dt, np.cumsum(has_dt) - 1, -1)
    of_dt["partner"] = np.where(has_gt, np.cumsum(has_gt) - 1, -1)
    of_dt["previous"] = np.where(both["outcome"] == SWITCH, objects["previous_track_id"], 0)
    of_dt["fit"] = objects["similarity"]
    gt_inside, dt_inside = slice_bits(paired, slices, batch.name)
    gt = _side(paired.seen.gt, gt_inside, taken(of_gt, has_gt), classes)
    dt = _side(paired.seen.results, dt_inside, taken(of_dt, has_dt), classes)
    if "score" in paired.results:
        dt["score"] = np.append(paired.results["score"], np.nan)[dt["source"]]
    _near_misses(paired, gt, dt, is_3d)
    frames = distinct(paired.frames, objects["frame"])
    for part in (gt, dt):
        part["frame"] = frames.searchsorted(part["frame"])
        part["is_label"] = np.full(len(part.pop("source")), part is gt)
        _filled_in(part)
    return frames, gt, dt


def of_tracker(run: Run) -> Judged:
    matches, classes = run.matches, list[str]()
    assert isinstance(matches, TrackingMatches) and matches.outcomes is not None
    by_sequence: dict[str, list[Columns]] = {}
    for sequence, name, objects in tracked.by_class(matches.outcomes):
        outcome = np.zeros(len(objects["frame"]), np.int8)
        for code in (SWITCH, MISS, FALSE_POSITIVE):
            outcome[objects["outcome"] == OUTCOMES[code]] = code
        cause, kinds = np.full(len(outcome), -1, np.int8), identities.switch_kinds(objects)
        for row in np.flatnonzero(outcome == SWITCH).tolist():
            kind = kinds.get((objects["gt_id"][row], objects["frame"][row]))
            cause[row] = _CAUSES.index(kind) if kind else -1
        coded: Columns = {
            "outcome": outcome,
            "cause": cause,
            "class": codes_of([name], classes).repeat(len(cause)),
        }
        by_sequence.setdefault(sequence, []).append({**objects, **coded})
    nothing = {
        n: v[:0] if v.dtype != object else np.zeros(0, np.int8) for n, v in matches.outcomes.items()
    }
    nothing["cause"] = np.zeros(0, np.int8)
    # The threads must not add to the list of classes.
    codes_of((n for b in matches.sequences for n in (*b.gt.classes, *b.results.classes)), classes)
    is_3d = tracks_are_3d(run)

    def of_batch(batch: Batch) -> tuple[Array, Columns, Columns]:
        objects = stacked(by_sequence.get(batch.name, [nothing]))
        return _of_sequence(batch, objects, matches.slices, list(classes), is_3d)

    sequences, frames, parts, rows = [], list[str](), [], 0
    for batch, (numbers, gt, dt) in zip(
        matches.sequences, in_threads(of_batch, matches.sequences), strict=True
    ):
        for part, first in ((gt, rows + len(gt["frame"])), (dt, rows)):
            part["partner"] = np.where(part["partner"] < 0, -1, part["partner"] + first)
            part["frame"] += len(frames)
        rows += len(gt["frame"]) + len(dt["frame"])
        sequences += [batch.name] * len(numbers)
        frames += map(str, numbers.tolist())
        parts += [gt, dt]
    boxes, benchmark = joined(parts), benchmark_for(run.signature)
    naming = benchmark.extras.class_names if benchmark else None
    names = _class_words(classes, boxes, naming(run.signature) if naming else {})
    merged = list[str]()
    boxes["class"] = codes_of(names, merged)[boxes["class"]]
    slices = [part.name for part in matches.slices]
    named = np.array(sequences, object), np.array(frames, object)
    return Judged(run, *named, boxes, merged, _CAUSES, slices, "matched as CLEAR does", is_3d)


def _class_words(classes: Sequence[str], boxes: Columns, names: Mapping[str, str]) -> list[str]:
    """The classes with words for their numbers. Only an ignored box has a class as written."""
    counted = distinct(boxes["class"][boxes["outcome"] != IGNORED]).tolist()
    scored = [classes[index] for index in counted]
    words = {name: f"class {name}" for name in classes if name.isdigit()}
    # MOTChallenge writes -1 for a box without a class, and KITTI's rules go by lower case.
    words |= {"-1": scored[0] if len(scored) == 1 else ANY_CLASS, **names}
    words |= {name.casefold(): name for name in scored}
    return [words.get(name.casefold(), name) for name in classes]
