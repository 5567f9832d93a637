"""The outcome of every box, and the counts of every frame, for detection and for tracking."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from detbench.analysis.causes import CAUSES, LOCALISATION, WRONG_CLASS, Outcomes, cutoffs
from detbench.base.arrays import Array, Columns, Floats, Ints, distinct, mask_of
from detbench.base.errors import DetbenchError, first_few
from detbench.core.detection.ledger import DetectionLedger, View, is_finite_number
from detbench.core.tracking.outcomes import KINDS, NO_ID
from detbench.data import drives
from detbench.data.batch import Batch
from detbench.data.boxes import Boxes, locate
from detbench.data.columns import NO_BOX3D, column
from detbench.kernels.matching import FALSE, FOUND, HIT, TRUE

Cutoff: TypeAlias = float | Mapping[str, float | None] | Literal["best"] | None
_OUTCOMES = np.array(["ignored", "match", "false_positive", "miss"], object)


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
    values: Array = boxes[name][rows].astype(np.float64)
    values[(rows < 0) | (name not in boxes)] = np.nan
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
        pose = np.vstack([p[b.frame[rows]] for p, (b, rows) in zip(poses, parts, strict=True)])
        table["distance"] = np.hypot(table["x"] - pose[:, 0], table["z"] - pose[:, 2])
    return table


def detection_objects(outcomes: Outcomes, cutoff: Cutoff) -> tuple[Columns, Columns]:
    """A row for each detection and each missed label, by frame: its outcome, and its details."""
    ledger, view = outcomes.ledger, outcomes.view
    results, gt = outcomes.paired.results, outcomes.paired.gt
    least = class_cutoffs(ledger, view, cutoff)
    # A class that is not scored has no cut-off of its own.
    others = least[0] if is_finite_number(cutoff) else -math.inf
    kept = np.flatnonzero(outcomes.score >= np.append(least, others)[outcomes.result_class])
    finds = _outcome_bits(ledger, view, _of_reported(ledger, view, least)) & HIT > 0
    matched = mask_of(len(gt), ledger.entries["matched_gt"][finds, view.variant])
    missed = np.flatnonzero(outcomes.counted & ~matched)
    # The result that came nearest to finding each label.
    attempt = outcomes.matched_dt.copy()
    for cause in (WRONG_CLASS, LOCALISATION):
        claims = outcomes.claims(cause, outcomes.missed)
        attempt[outcomes.target[claims]] = claims
    miss_cause = np.where(outcomes.missed, outcomes.miss_cause, len(CAUSES))
    result_name, label_name = (
        np.append(np.array(side.classes, object)[side.label], np.array([None]))
        for side in (results, gt)
    )
    nothing, target = np.full(len(missed), np.nan), outcomes.target[kept]
    frame = np.concatenate([results.frame[kept], gt.frame[missed]])
    kind = np.r_[(outcomes.true + 2 * outcomes.false)[kept], np.full(len(missed), 3)]
    causes = np.array([*CAUSES, "low_score", None], object)
    fit = outcomes.distance if view.reach else outcomes.overlap
    table = {
        "frame": outcomes.paired.frames[frame],
        "class": np.concatenate([result_name[kept], label_name[missed]]),
        "outcome": _OUTCOMES[kind],
        "cause": causes[np.r_[outcomes.cause[kept], miss_cause[missed]]],
        "score": np.concatenate([outcomes.score[kept], nothing]),
        "centre_distance" if view.reach else "iou": np.concatenate([fit[kept], nothing]),
        "result_row": np.concatenate([results.row[kept], np.full(len(missed), NO_ID)]),
        "label_row": np.append(gt.row, NO_ID)[np.concatenate([target, missed])],
    }
    details = {"partner_class": np.concatenate([label_name[target], result_name[attempt[missed]]])}
    details |= placed([(results, kept), (gt, missed)], _poses(gt, results, gt))
    order = np.argsort(frame, kind="stable")
    return taken(table, order), taken(details, order)


def taken(table: Columns, rows: Array) -> Columns:
    return {name: values[rows] for name, values in table.items()}


def stacked(tables: Sequence[Columns]) -> Columns:
    """The rows of all the tables, in the columns that all of them have."""
    names = [name for name in tables[0] if all(name in table for table in tables)]
    return {name: np.concatenate([table[name] for table in tables]) for name in names}


def positions(boxes: Boxes, frames: Array, rows: Array) -> Ints:
    """The rows of the boxes with these frames and source rows; -1 for one that rules filled in."""
    width = int(boxes.row.max(initial=0)) + 1
    keys = boxes.frame * width + boxes.row
    order = np.argsort(keys, kind="stable")
    return np.append(order, -1)[locate(keys[order], locate(boxes.frames, frames) * width + rows)]


def tracking_details(objects: Columns, sequences: Sequence[Batch]) -> Columns:
    """The score and coordinates of each row's box: the tracker's, or for a miss the label."""
    is_miss = objects["result_row"] == NO_ID
    parts, places, poses = [], [], []
    for batch in sequences:
        poses += _poses(batch.gt, batch.results, batch.gt)
        here = objects["sequence"] == batch.name
        for boxes, name, wanted in (
            (batch.results, "result_row", here & ~is_miss),
            (batch.gt, "label_row", here & is_miss),
        ):
            rows = positions(boxes, objects["frame"][wanted], objects[name][wanted])
            parts.append((boxes, rows))
            places.append(np.flatnonzero(wanted))
    table = {}
    if any("score" in batch.results and len(batch.results) for batch in sequences):
        scores = np.concatenate([_known(boxes, "score", rows) for boxes, rows in parts])
        table["score"] = np.where(is_miss[np.concatenate(places)], np.nan, scores)
    table |= placed(parts, poses)
    return taken(table, np.argsort(np.concatenate(places)))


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
