"""Labels that are probably wrong, going by where sure detections disagree with them."""

from collections.abc import Sequence

import numpy as np

from detbench.analysis.causes import BACKGROUND, LOCALISATION, WRONG_CLASS, Outcomes
from detbench.analysis.identities import as_records
from detbench.analysis.object_tables import placed, taken
from detbench.base.arrays import Columns, Floats, Ints
from detbench.base.errors import DetbenchError, expect
from detbench.core.run import Run, TrackingMatches, check_comparable
from detbench.core.text import Cell, Number, Sheet
from detbench.core.tracking.outcomes import NO_ID
from detbench.data import drives, overlaps
from detbench.data.boxes import concatenate

KINDS = np.array(["missing", "misplaced", "misnamed"], object)
MISSING, MISPLACED, MISNAMED = range(3)
_LEAST_SUSPICION = 0.05
# A class with few hits is judged as if it also had this many of the other classes'.
_PRIOR_HITS = 10
_ON_A_LABEL = 0.6  # the IoU at which a box cannot stand for a missing one
_SAME_OBJECT = 0.3  # the IoU above which two models' boxes stand for one missing label
_MEANINGS = (
    "missing: a confident detection lies where there is no label.\n"
    "misplaced: confident detections fit the label badly.\n"
    "misnamed: a confident detection of another class lies on the label.\n"
    "Suspicion, from 0 to 1, is not a probability. Look at a label before you change it."
)


def _sureness(outcomes: Outcomes) -> Floats:
    """Each score on a scale from 0 to 1: the share of hits that score lower, times precision."""
    score, sure = outcomes.score, np.zeros(len(outcomes.score))
    every_hit = np.sort(score[outcomes.true])
    pooled = every_hit.searchsorted(score, "right") / max(len(every_hit), 1)
    for index in np.unique(outcomes.result_class[outcomes.true | outcomes.false]):
        rows = np.flatnonzero(outcomes.result_class == index)
        tp, fp = (np.sort(score[rows[flags[rows]]]) for flags in (outcomes.true, outcomes.false))
        below = tp.searchsorted(score[rows], "right") + _PRIOR_HITS * pooled[rows]
        right, wrong = (len(side) - side.searchsorted(score[rows], "right") for side in (tp, fp))
        precision = (right + _PRIOR_HITS) / (right + wrong + _PRIOR_HITS)
        sure[rows] = np.sqrt(below / (len(tp) + _PRIOR_HITS)) * precision
    return sure


def _looseness(outcomes: Outcomes) -> Floats:
    """Each box's looseness: 0 at the usual overlap of its class's hits, and 1 at half of that."""
    usual = np.median(outcomes.overlap[outcomes.true]) if outcomes.true.any() else 1.0
    of_class = np.full(len(outcomes.ledger.rules.class_names), usual)
    for index in np.unique(outcomes.result_class[outcomes.true]):
        overlap = outcomes.overlap[outcomes.true & (outcomes.result_class == index)]
        of_class[index] = np.median(overlap) if len(overlap) >= _PRIOR_HITS else usual
    return np.asarray((2 - 2 * outcomes.overlap / of_class[outcomes.result_class]).clip(0, 1))


def _on_any_label(outcomes: Outcomes) -> Floats:
    """A false positive's best overlap with any label, even one that the rules have removed."""
    rows, gt = np.flatnonzero(outcomes.false), outcomes.paired.gt
    objects = gt.take(~gt.is_class(outcomes.ledger.rules.requirements.regions))
    pairs = overlaps.ious(outcomes.paired.results.take(rows), objects, outcomes.flat_geometry)
    best = np.zeros(len(outcomes.score))
    np.maximum.at(best, rows[pairs.first], pairs.value)
    return best


def _evidence(outcomes: Outcomes) -> Columns:
    """The detections of one run that speak against the labels: kind, label, result, suspicion."""
    sure, loose, target = _sureness(outcomes), _looseness(outcomes), outcomes.target
    on_own = (target >= 0) & (outcomes.cause != WRONG_CLASS)

    def support(weight: Floats) -> Floats:
        """The support that each detection's label has from detections of the label's class."""
        best = np.zeros(len(outcomes.paired.gt) + 1)
        np.maximum.at(best, target[on_own], weight[on_own])
        return np.asarray(best[target])

    confirmed = support(sure * (1 - loose) ** 2)
    # Beside a label that another box fits well, a loose box may be an unlabelled neighbour.
    beside = np.where(outcomes.cause == LOCALISATION, confirmed, outcomes.cause == BACKGROUND)
    suspicion = [
        sure * beside * (1 - _on_any_label(outcomes) / _ON_A_LABEL).clip(0),
        sure * loose * on_own * (1 - confirmed) * np.append(outcomes.counted, False)[target],
        sure * (outcomes.cause == WRONG_CLASS) * (1 - support(sure)),
    ]
    kind, result = np.nonzero(np.array(suspicion) >= _LEAST_SUSPICION)
    label = np.where(kind == MISSING, -1, target[result])
    value = np.array(suspicion)[kind, result]
    return {"kind": kind, "label": label, "result": result, "value": value}


def _same_objects(runs: Sequence[Outcomes], evidence: Columns) -> Ints:
    """The first row whose box stands for the same object, for each row on a missing label."""
    rows = np.flatnonzero(evidence["kind"] == MISSING)
    rows = rows[np.argsort(evidence["run"][rows], kind="stable")]
    parts = [
        run.paired.results.take(evidence["result"][rows[evidence["run"][rows] == index]])
        for index, run in enumerate(runs)
    ]
    boxes = concatenate(parts)
    rows = rows[np.argsort(np.concatenate([part.frame for part in parts]), kind="stable")]
    pairs = overlaps.ious(boxes, boxes, runs[0].flat_geometry)
    pairs, first = pairs.where(pairs.value > _SAME_OBJECT), np.arange(len(evidence["kind"]))
    for a, b in sorted(zip(rows[pairs.first].tolist(), rows[pairs.second].tolist(), strict=True)):
        if a < b and first[a] == a and first[b] == b:
            first[b] = a
    return first


def suspect_table(result: Run, *, others: Sequence[Run] = (), view: str | None = None) -> Columns:
    """A row for each suspected error in the labels, the likeliest first."""
    expect("others", others, (list, tuple), "a list of results")
    for place, other in enumerate(others, 2):
        expect("each of others", other, Run, "a Result")
        check_comparable(result.signature, other.signature, ("the first run", f"run {place}"))
    if isinstance(result.matches, TrackingMatches):
        raise DetbenchError("suspects are found from detections, and this result is of tracking")
    first = Outcomes.of(result, view)
    return suspects_in([first, *(Outcomes.of(other, first.view.name) for other in others)])


def suspects_in(runs: Sequence[Outcomes]) -> Columns:
    parts = [_evidence(run) for run in runs]
    evidence = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    evidence["run"] = np.repeat(np.arange(len(runs)), [len(part["kind"]) for part in parts])
    evidence = taken(evidence, np.argsort(-evidence["value"], kind="stable"))
    about = np.where(evidence["kind"] == MISSING, _same_objects(runs, evidence), evidence["label"])
    _, leads, suspect = np.unique(about * len(KINDS) + evidence["kind"], True, True)
    by_run = np.zeros((len(leads), len(runs)))
    np.maximum.at(by_run, (suspect, evidence["run"]), evidence["value"])
    # By run at first, so that each run's boxes can be read together.
    order = np.argsort(evidence["run"][leads], kind="stable")
    evidence, by_run, gt = taken(evidence, leads[order]), by_run[order], runs[0].paired.gt
    rows_of = [evidence["result"][evidence["run"] == index] for index in range(len(runs))]
    boxes = [(run.paired.results, rows) for run, rows in zip(runs, rows_of, strict=True)]
    names = [np.array(side.classes, object)[side.label[rows]] for side, rows in boxes]
    labelled = np.append(np.array(gt.classes, object)[gt.label], np.array([None]))
    table = {
        "kind": KINDS[evidence["kind"]],
        "suspicion": by_run.mean(axis=1),
        "runs": np.count_nonzero(by_run, axis=1),
        "frame": gt.frames[np.concatenate([side.frame[rows] for side, rows in boxes])],
        "label_class": labelled[evidence["label"]],
        "label_row": np.append(gt.row, NO_ID)[evidence["label"]],
        "class": np.concatenate(names),
        "score": np.concatenate([side["score"][rows] for side, rows in boxes]),
        **placed(boxes, [drives.poses(gt)] * len(runs)),
    }
    return taken(table, np.argsort(-table["suspicion"], kind="stable"))


def suspect_sheet(table: Columns, most: int, shown: int | None = None) -> Sheet:
    rows: list[list[Cell]] = []
    corner = ("x1", "y1") if "x1" in table else ("x", "z")
    agreeing = ["runs"] if table["runs"].max(initial=0) > 1 else []
    for row in as_records(table, most):
        label = f"{row['label_class']}, row {row['label_row']}" if row["label_class"] else ""
        place = ", ".join(f"{axis} {row[axis]:.0f}" for axis in corner if axis in row)
        box = f"{row['class']}, score {row['score']:.3g}, at {place}"
        suspicion, runs = Number(row["suspicion"], 2), [row[name] for name in agreeing]
        rows.append([row["kind"], suspicion, *runs, str(row["frame"]), label, box])
    header = ["kind", "suspicion", *agreeing, "frame", "label", "the model's box"]
    title = f"Labels that may be wrong: the likeliest {len(rows):,} of {len(table['kind']):,}"
    caption = _MEANINGS
    if "x1" not in table:
        caption += "\nPositions are in KITTI's axes, where x points right and z points ahead."
    return Sheet(title, header, rows, caption, shown=shown)
