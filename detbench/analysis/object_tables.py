"""The outcome of every box, and the counts of every frame, for detection and for tracking."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from detbench.analysis.causes import CAUSES, LOCALISATION, SHORT_BOX, WRONG_CLASS, Outcomes, cutoffs
from detbench.base.arrays import Array, Columns, Floats, Ints, distinct, mask_of
from detbench.base.errors import DetbenchError, first_few
from detbench.core.detection.ledger import DetectionLedger, View, is_finite_number
from detbench.core.rules import Reasons, RowStatus
from detbench.core.tracking.outcomes import KINDS, NO_ID
from detbench.data import drives
from detbench.data.batch import Batch
from detbench.data.boxes import Boxes, locate
from detbench.data.columns import NO_BOX3D, column
from detbench.kernels.matching import FALSE, FOUND, HIT, TRUE

Cutoff: TypeAlias = float | Mapping[str, float | None] | Literal["best"] | None
OUTCOMES = ("match", "switch", "miss", "false_positive", "ignored", "below_cutoff")
MATCH, SWITCH, MISS, FALSE_POSITIVE, IGNORED, BELOW_CUTOFF = range(6)
ERROR_CAUSES = (*CAUSES, "low_score")
_NO_METRIC = "class has no metric"
_NOT_OF_LABELS = ("score", "id", "scene", "mask_size")


def class_cutoffs(ledger: DetectionLedger, view: View, cutoff: Cutoff) -> Floats:
    """The least score that each class keeps."""
    names = ledger.rules.class_names
    if isinstance(cutoff, str) and cutoff == "best":
        return cutoffs(ledger, view, None)
    if cutoff is None or is_finite_number(cutoff):
        return np.full(len(names), -math.inf if cutoff is None else cutoff, np.float64)
    if not isinstance(cutoff, Mapping):
        raise DetbenchError(
            f"cutoff must be a finite number, a dict of them by class, or 'best', not {cutoff!r}"
        )
    place = {name.casefold(): index for index, name in enumerate(names)}
    place |= {name: index for index, name in enumerate(names)}
    least = np.full(len(names), np.nan)
    for name, value in cutoff.items():
        if (index := place.get(str(name), place.get(str(name).casefold()))) is None:
            raise DetbenchError(
                f"cutoff names the class {name!r}; there are: {first_few(names, 9)}"
            )
        if value is not None and not is_finite_number(value):
            raise DetbenchError(f"cutoff[{name!r}] must be a finite number or None, not {value!r}")
        least[index] = math.inf if value is None else value
    sizes = ledger.by_class()
    lacking = [n for i, n in ledger.view_cells(view) if np.isnan(least[i]) and sizes[n].results]
    if lacking:
        raise DetbenchError(f"cutoff has no value for {first_few(lacking)}")
    return np.where(np.isnan(least), -math.inf, least)


def _of_reported(ledger: DetectionLedger, view: View, least: Floats) -> Floats:
    """The cut-offs, with NaN, which keeps no box, for each class that has no metric in the view."""
    reported = np.array([index for index, _ in ledger.view_cells(view)], np.int64)
    return np.where(mask_of(len(least), reported), least, np.nan)


def _outcome_bits(ledger: DetectionLedger, view: View, least: Floats) -> Array:
    """Each entry's outcome in the view, or 0 if it does not reach its class's cut-off."""
    entries = ledger.entries
    active = entries["score"] >= least[entries["class"]]
    return np.asarray(entries["outcome_bits"][:, view.variant] * active)


def frame_counts(ledger: DetectionLedger, view: View, least: Floats) -> Columns:
    """A row for each frame and class, by index, with a label that counts or a false positive."""
    entries, labels, classes = ledger.entries, ledger.labels, len(least)
    bits, cell = _outcome_bits(ledger, view, least), entries["frame"] * classes + entries["class"]
    counted = (labels["frame"] * classes + labels["class"])[labels["counted"][:, view.variant]]
    cells = distinct(counted, cell[bits != 0])

    def per_cell(members: Ints) -> Ints:
        return np.bincount(cells.searchsorted(members), minlength=len(cells))

    tp, fp, matched = (per_cell(cell[bits & bit > 0]) for bit in (TRUE, FALSE, FOUND))
    table = {"frame": cells // classes, "class": cells % classes, "labels": per_cell(counted)}
    return table | {"tp": tp, "fp": fp, "fn": table["labels"] - matched}


def frame_errors(
    ledger: DetectionLedger, view: View, least: Floats, only_classes: Collection[str] | None = None
) -> tuple[Ints, Ints]:
    """The misses and the false positives in every frame, of some classes or of all."""
    table = frame_counts(ledger, view, least)
    if only_classes is not None:
        table = taken(table, np.isin(ledger.rules.class_names, list(only_classes))[table["class"]])
    fn, fp = (np.bincount(table["frame"], table[name], len(ledger.units)) for name in ("fn", "fp"))
    return fn.astype(np.int64), fp.astype(np.int64)


def detection_frames(ledger: DetectionLedger, view: View, cutoff: Cutoff) -> Columns:
    least = _of_reported(ledger, view, class_cutoffs(ledger, view, cutoff))
    table = frame_counts(ledger, view, least)
    names = np.array(ledger.rules.class_names, object)
    named = {"frame": ledger.units[table["frame"]], "class": names[table["class"]]}
    return named | {name: table[name] for name in ("tp", "fp", "fn")}


def _known(boxes: Boxes, name: str, rows: Ints) -> Array:
    """These rows of a column, with NaN for row -1 or if the table lacks the column."""
    values = np.full((len(rows), *column(name).shape), np.nan)
    if name in boxes:
        values[rows >= 0] = boxes[name][rows[rows >= 0]]
    return values


def _poses(gt: Boxes, *sides: Boxes) -> list[Array]:
    """The ego vehicle's pose in each frame of each side."""
    return [drives.poses(gt.on_frames(side.frames)) for side in sides]


def placed(parts: Sequence[tuple[Boxes, Ints]], poses: Sequence[Array]) -> Columns:
    """The coordinates of these rows of these tables, one after the other."""
    table: Columns = {}
    for name in ("box2d", "box3d", "quad"):
        if any(name in boxes for boxes, _ in parts):
            values = np.concatenate([_known(boxes, name, rows) for boxes, rows in parts])
            if name == "box3d":
                values[values[:, 0] == NO_BOX3D[0]] = np.nan
            table |= dict(zip(column(name).parts, values.T, strict=True))
    if "x" in table:
        pose = np.vstack(
            [
                np.vstack([pose, np.zeros(7)])[np.append(boxes.frame, -1)[rows]]
                for pose, (boxes, rows) in zip(poses, parts, strict=True)
            ]
        )
        table["distance"] = np.hypot(table["x"] - pose[:, 0], table["z"] - pose[:, 2])
    return table


def _reasons(status: RowStatus, first: Reasons) -> Array:
    """For each row, the first reason that holds for not counting it."""
    reasons = np.full(len(status.scored), None, object)
    for reason, holds in reversed([*first.items(), *status.reasons.items()]):
        reasons[np.broadcast_to(holds, len(reasons))] = reason
    return reasons


def box_outcomes(outcomes: Outcomes, least: Floats, others: float = -math.inf) -> list[Columns]:
    """The outcome of every label, and of every result, at each class's cut-off.

    outcome: an index into `OUTCOMES`. cause: one into `ERROR_CAUSES`, or -1.
    reason: why an ignored box does not count. partner: the row of its match or near miss, or -1.
    `others` is the cut-off of the classes that are not scored.
    """
    ledger, view, paired = outcomes.ledger, outcomes.view, outcomes.paired
    reported = _of_reported(ledger, view, least)
    bits, matched = _outcome_bits(ledger, view, reported), ledger.entries["matched_gt"]
    is_tp, is_taken = (
        mask_of(len(paired.gt) + 1, matched[bits & bit > 0, view.variant])[:-1]
        for bit in (TRUE, HIT)
    )
    is_missed = outcomes.counted & ~is_taken
    # The result that came nearest to finding each label.
    attempt = outcomes.matched_dt.copy()
    for cause in (WRONG_CLASS, LOCALISATION):
        claims = outcomes.claims(cause, outcomes.missed)
        attempt[outcomes.target[claims]] = claims
    gt_status, dt_status = ledger.rules.row_status(paired, ledger)
    is_short, is_unreported = outcomes.counted & is_taken & ~is_tp, np.isnan(np.append(reported, 0))
    cause_of_label = np.where(outcomes.missed, outcomes.miss_cause, len(CAUSES))
    gt = {
        "outcome": np.select([is_tp, is_missed], [MATCH, MISS], IGNORED),
        "cause": np.select([is_missed, is_short], [cause_of_label, SHORT_BOX], -1),
        "reason": _reasons(
            gt_status, {"short box": is_short, _NO_METRIC: is_unreported[outcomes.label_class]}
        ),
        "partner": attempt,
    }
    is_below = outcomes.score < np.append(least, others)[outcomes.result_class]
    box2d, is_scored = paired.results["box2d"], outcomes.result_class >= 0
    is_low = is_scored & (np.abs(box2d[:, 3] - box2d[:, 1]) < view.min_height)
    kinds = [is_below, outcomes.true, outcomes.false], [BELOW_CUTOFF, MATCH, FALSE_POSITIVE]
    dt = {
        "outcome": np.select(*kinds, IGNORED),
        "cause": outcomes.cause,
        "reason": _reasons(
            dt_status, {_NO_METRIC: is_unreported[outcomes.result_class], "level filter": is_low}
        ),
        "partner": outcomes.target,
    }
    for side in (gt, dt):
        side["reason"][side["outcome"] != IGNORED] = None
    return [gt, dt]


def _of_labels(parts: Sequence[tuple[Boxes, Ints]], poses: Sequence[Array]) -> Columns:
    """The box and the fields of these labels, as label_x and so on. Row -1 has none."""
    table = placed(parts, poses)
    for name in dict.fromkeys(name for gt, _ in parts for name in gt.columns):
        declared = column(name)
        if declared.given and not (declared.places or declared.text or name in _NOT_OF_LABELS):
            values = np.concatenate([_known(gt, name, rows) for gt, rows in parts])
            by_part = zip(declared.parts, values.T, strict=False) if declared.parts else ()
            table |= dict(by_part) or {name: values}
    return {f"label_{name}": values for name, values in table.items()}


def detection_objects(outcomes: Outcomes, cutoff: Cutoff) -> Columns:
    """A row for each detection, and each label that counts and is no true positive, by frame."""
    view, results, gt = outcomes.view, outcomes.paired.results, outcomes.paired.gt
    least = class_cutoffs(outcomes.ledger, view, cutoff)
    # A class that is not scored has no cut-off of its own.
    of_gt, of_dt = box_outcomes(
        outcomes, least, least[0] if is_finite_number(cutoff) else -math.inf
    )
    kept = np.flatnonzero(of_dt["outcome"] != BELOW_CUTOFF)
    lost = np.flatnonzero(of_gt["cause"] >= 0)
    rows = stacked([taken(of_dt, kept), taken(of_gt, lost)])
    result_name, label_name = (
        np.append(np.array(side.classes, object)[side.label], np.array([None]))
        for side in (results, gt)
    )
    nothing, target = np.full(len(lost), np.nan), outcomes.target[kept]
    frame, label = np.concatenate([results.frame[kept], gt.frame[lost]]), np.append(target, lost)
    fit = outcomes.distance if view.reach else outcomes.overlap
    table = {
        "frame": outcomes.paired.frames[frame],
        "class": np.concatenate([result_name[kept], label_name[lost]]),
        "outcome": np.array(OUTCOMES, object)[rows["outcome"]],
        "cause": np.array([*ERROR_CAUSES, None], object)[rows["cause"]],
        "score": np.concatenate([outcomes.score[kept], nothing]),
        "centre_distance" if view.reach else "iou": np.concatenate([fit[kept], nothing]),
        "result_row": np.concatenate([results.row[kept], np.full(len(lost), NO_ID)]),
        "label_row": np.append(gt.row, NO_ID)[label],
        "partner_class": np.concatenate([label_name[target], result_name[of_gt["partner"][lost]]]),
    }
    table |= placed([(results, kept), (gt, lost)], _poses(gt, results, gt))
    table |= {"reason": rows["reason"]} | _of_labels([(gt, label)], _poses(gt, gt))
    return taken(table, np.argsort(frame, kind="stable"))


def taken(table: Columns, rows: Array) -> Columns:
    return {name: values[rows] for name, values in table.items()}


def stacked(tables: Sequence[Columns]) -> Columns:
    """The rows of all the tables, in the columns that all of them have."""
    names = [name for name in tables[0] if all(name in table for table in tables)]
    return {name: np.concatenate([table[name] for table in tables]) for name in names}


def positions(boxes: Boxes, frames: Array, rows: Array) -> Ints:
    """The rows of the boxes with these frames and source rows.

    They are -1 for `NO_ID`, and for a box that the rules filled in.
    """
    width = int(boxes.row.max(initial=0)) + 1
    keys = boxes.frame * width + boxes.row
    order = np.argsort(keys, kind="stable")
    wanted = locate(boxes.frames, frames) * width + rows.clip(0)
    return np.where(rows < 0, -1, np.append(order, -1)[locate(keys[order], wanted)])


def tracking_details(objects: Columns, sequences: Sequence[Batch]) -> Columns:
    """The score and box of each row, the tracker's or for a miss the label; and then the label."""
    is_miss = objects["result_row"] == NO_ID
    parts, places, poses, labels, in_order = [], [], [], [], []
    for batch in sequences:
        poses += _poses(batch.gt, batch.results, batch.gt)
        here = np.flatnonzero(objects["sequence"] == batch.name)
        dt = positions(batch.results, objects["frame"][here], objects["result_row"][here])
        gt = positions(batch.gt, objects["frame"][here], objects["label_row"][here])
        parts += [(batch.results, dt[~is_miss[here]]), (batch.gt, gt[is_miss[here]])]
        places += [here[~is_miss[here]], here[is_miss[here]]]
        labels.append((batch.gt, gt))
        in_order.append(here)
    table = {}
    if any("score" in batch.results and len(batch.results) for batch in sequences):
        scores = np.concatenate([_known(boxes, "score", rows) for boxes, rows in parts])
        table["score"] = np.where(is_miss[np.concatenate(places)], np.nan, scores)
    table = taken(table | placed(parts, poses), np.argsort(np.concatenate(places)))
    return table | taken(_of_labels(labels, poses[1::2]), np.argsort(np.concatenate(in_order)))


def tracking_frames(objects: Columns) -> Columns:
    """A row for each sequence, frame and class that has a box. A switch is also a match."""
    keys = ("sequence", "frame", "class")
    codes = [_codes(objects[name]) for name in keys]
    _, first, cell = np.unique(np.column_stack(codes), True, True, axis=0)
    match, switch, miss, false = (
        np.bincount(cell.ravel()[objects["outcome"] == kind], minlength=len(first))
        for kind in KINDS
    )
    counts = {"tp": match + switch, "fp": false, "fn": miss, "idsw": switch}
    return {name: objects[name][first] for name in keys} | counts


def _codes(values: Array) -> Array:
    """Numbers that sort as the values do. Names come in long runs, so only those are compared."""
    if values.dtype.kind == "i" or not len(values):
        return values.astype(np.int64)
    starts = np.append(True, values[1:] != values[:-1])
    return np.asarray(np.unique(values[starts], return_inverse=True)[1][np.cumsum(starts) - 1])
