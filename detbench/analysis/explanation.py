"""The reasons behind a score, gathered into its result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast
from urllib.parse import unquote

import msgspec
import numpy as np

from detbench.analysis.breakdown import (
    breakdown,
    class_confusion,
    has_causes,
    labelled_classes,
    match_errors,
    with_causes,
)
from detbench.analysis.causes import CAUSES, Outcomes, cause_lines, choose_view
from detbench.base.arrays import Columns, group_offsets
from detbench.base.errors import DetbenchError
from detbench.core.detection.ledger import DetectionLedger
from detbench.core.ledger import Metrics, compute_metrics
from detbench.core.metrics import escape
from detbench.core.run import (
    ClusterTotals,
    DetectionMatches,
    Run,
    TrackingMatches,
    detection_ledger,
    refuse_for_tracking,
)
from detbench.core.sheets import Cell, Number, Sheet, number
from detbench.core.slices import parse_slices, slice_sheets
from detbench.core.statistics.confusion import confusion_section, confusion_sheet
from detbench.core.statistics.correlation import KINDS, correlations
from detbench.core.statistics.separation import separation

_MOST_CLASSES_SHOWN, _ROWS_OF_CLASSES, _FEW_ERRORS = 12, 8, 5
_GEOMETRIES_3D = ("3d", "bev")


def explain(result: Run, view: str | None = None, cutoff: float | None = None) -> Run:
    """The run with its errors by cause. `detbench.explain` describes the arguments."""
    refuse_for_tracking(result, view=view, cutoff=cutoff)
    match result.matches:
        case TrackingMatches(outcomes=outcomes) if outcomes is not None:
            from detbench.analysis.track_explanation import explain_tracks

            return explain_tracks(result, result.matches, outcomes)
        case TrackingMatches() | None:
            raise DetbenchError("this result keeps no boxes to explain; a JSON result never does")
        case DetectionMatches(boxes=boxes) if boxes:
            return _explain_boxes(result, view, cutoff)
    return _explain_shards(result, view, cutoff)


def _explain_boxes(result: Run, view: str | None, cutoff: float | None) -> Run:
    outcomes = Outcomes.of(result, view)
    result = with_counts(result, view, cutoff)
    errors = breakdown(with_causes(outcomes.ledger, outcomes), outcomes.view)
    quality, curves = _score_quality(outcomes)
    classes, matrix = class_confusion(outcomes, cutoff)
    where = outcomes.view.title
    at = "each class's best-F1 cut-off" if cutoff is None else f"score {cutoff:g}"
    sheets = [
        _breakdown_sheet(errors, where),
        confusion_sheet(classes, matrix, f"At {where} and {at}."),
    ]
    section: dict[str, object] = {"view": outcomes.view.name, "cutoff": cutoff}
    section |= {"breakdown": errors, "score_quality": quality}
    if outcomes.view.geometry in _GEOMETRIES_3D:
        section["match_errors"] = offsets = match_errors(outcomes)
        sheets.insert(1, _match_sheet(offsets, where))
    details = {"explanation": section, "confusion": confusion_section(classes, matrix)}
    return replace(
        result,
        analyses=tuple(sheet for sheet in (*sheets, *result.analyses) if sheet.rows),
        details=result.details | details,
        plain_curves=curves,
    )


def _explain_shards(result: Run, view: str | None, cutoff: float | None) -> Run:
    ledger = detection_ledger(result, "explaining errors", may_be_reduced=True)
    if not has_causes(ledger, chosen := choose_view(ledger, view)):
        raise DetbenchError(
            "a run scored in shards keeps no boxes, and the causes of errors only in its usual "
            "view; give one side as text"
        )
    matches, result = result.matches, with_counts(result, view, cutoff)
    errors = matches.errors if isinstance(matches, ClusterTotals) else breakdown(ledger, chosen)
    section = {"view": chosen.name, "cutoff": cutoff, "breakdown": errors}
    sheets = _breakdown_sheet(errors, chosen.title), *result.analyses
    return replace(result, analyses=sheets, details=result.details | {"explanation": section})


def with_counts(result: Run, view: str | None, cutoff: float | None) -> Run:
    """The result with a table of TP, FP, FN, precision, recall and F1 at a score cut-off."""
    ledger = detection_ledger(result, "counts at a cut-off", may_be_reduced=True)
    chosen = choose_view(ledger, view)
    cells = ledger.rules.cells(ledger)
    variants = {chosen.variant} if view else {each.variant for each in ledger.rules.views(ledger)}
    # Curves of one matching have the same counts, so the first of their names stands for all.
    first = {place: name for name, place in reversed(cells.items()) if place[1] in variants}
    counts = {name: ledger.counts(*place, cutoff) for place, name in first.items()}
    counts = {name: counts[name] for name in cells if name in counts}
    rows: list[list[Cell]] = [
        [unquote(name), number(c.cutoff), *msgspec.structs.astuple(c)[1:]]
        for name, c in counts.items()
        if cells[name][1] == chosen.variant and (c.labels or c.fp)
    ]
    header = ["curve", "cut-off", "labels", "TP", "FP", "FN", "precision", "recall", "F1"]
    title = "At the best-F1 score cut-off" if cutoff is None else "At the given score cut-off"
    if len(rows) > _MOST_CLASSES_SHOWN:
        rows.sort(key=lambda row: (cast(int, row[2]) < _FEW_ERRORS, row[-1] or 0))
    sheet = Sheet(f"{title}, ratios in per cent", header, rows, shown=_MOST_CLASSES_SHOWN)
    details = result.details | {"counts": msgspec.to_builtins(counts)}
    return replace(result, analyses=(sheet,), details=details)


def _score_quality(outcomes: Outcomes) -> tuple[dict[str, Metrics], dict[str, Columns]]:
    judged = outcomes.true | outcomes.false
    # Rows and not masks, which would grow with boxes times classes.
    order = np.flatnonzero(judged)[np.argsort(outcomes.result_class[judged], kind="stable")]
    ends = group_offsets(outcomes.result_class[order], len(outcomes.ledger.rules.class_names))
    groups = {"all": np.flatnonzero(judged)} | {
        escape(name): order[ends[index] : ends[index + 1]]
        for index, name in labelled_classes(outcomes).items()
    }
    quality = {}
    curves: dict[str, Columns] = {}
    for name, rows in groups.items():
        values, own = separation(outcomes.true[rows], outcomes.score[rows])
        del values["average_precision"]
        quality[name] = values | correlations(outcomes.score[rows], outcomes.overlap[rows])
        if name == "all" or len(groups) <= _MOST_CLASSES_SHOWN:
            curves |= {f"{name}/{kind}": curve for kind, curve in own.items() if kind != "pr"}
    return quality, curves


def _is_silent(causes: dict[str, dict[str, float]]) -> bool:
    """A class without detections has no curve, and so no gains."""
    idle = not any(each["false_positives"] or each["ap_gain"] for each in causes.values())
    return idle and any(each["misses"] for each in causes.values())


def overall_causes(errors: dict[str, dict[str, dict[str, float]]]) -> dict[str, list[Any]]:
    """By cause, the largest first: the false positives, the misses, and the mean gain."""
    found, answered = {}, sum(not _is_silent(causes) for causes in errors.values())
    for cause in CAUSES if errors else ():
        false, missed, gain = zip(*(each[cause].values() for each in errors.values()), strict=True)
        found[cause] = [sum(false), sum(missed), sum(gain) / max(answered, 1)]
    return dict(sorted(found.items(), key=lambda each: -each[1][2]))


def _breakdown_sheet(errors: dict[str, dict[str, dict[str, float]]], where: str) -> Sheet:
    overall = overall_causes(errors) if len(errors) > 1 else {}
    totals: list[list[Any]] = [["all classes", cause, *own] for cause, own in overall.items()]
    own: list[list[Any]] = [
        [n, c, *v.values()] for n, causes in errors.items() for c, v in causes.items()
    ]
    # A class with one label gains all or nothing, so a few errors do not lead.
    own.sort(key=lambda row: (-row[4] * (row[2] + row[3] >= _FEW_ERRORS), -row[4]))
    own = [[*row[:4], None] if _is_silent(errors[row[0]]) else row for row in own]
    rows = [row for row in totals + own if row[2] or row[3]]
    caption = [
        "AP gain is the rise in points of AP (area under the curve) if only that cause were fixed.",
        "The gain for all classes is the mean over the classes that have detections.",
        "The counts include all detections, however low their confidence score.",
        *cause_lines(row[1] for row in rows),
    ]
    header = ["class", "cause", "false positives", "misses", "AP gain"]
    shown = len(totals) + _ROWS_OF_CLASSES
    return Sheet(f"Errors by cause, {where}", header, rows, "\n".join(caption), shown=shown)


def _match_sheet(offsets: dict[str, dict[str, float]], where: str) -> Sheet:
    means = ("position", "size", "heading")
    rows: list[list[Cell]] = [
        [name, each["matches"], *(Number(each[field]) for field in means), each["reversed"]]
        for name, each in offsets.items()
    ]
    header = ["class", "matches", "position (m)", "size (m)", "heading (deg)", "reversed (%)"]
    return Sheet(f"Mean errors of the matches, {where}", header, rows, shown=_MOST_CLASSES_SHOWN)


def quality_sheet(quality: dict[str, Metrics]) -> Sheet:
    fields = ["roc_auc", "ks", "log_loss", *KINDS]
    rows: list[list[Cell]] = [
        [n, *(quality[n][f] for f in fields[:2]), *(number(quality[n][f]) for f in fields[2:])]
        for n in quality
    ]
    caption = (
        "roc_auc, ks (in per cent) and log_loss say how well the score separates true from false "
        "positives.\nThe correlations are between the confidence score and the overlap.\n"
        "n/a means that only one outcome occurs, or that the scores are not probabilities."
    )
    return Sheet(
        "Quality of the scores", ["class", *fields], rows, caption, shown=_MOST_CLASSES_SHOWN
    )


def explained(result: Run) -> Run:
    """The result as reports show it: explained, and by distance if it is 3D and has no slices."""
    if result.outcomes is not None and "explanation" not in result.details:
        return explain(result)
    whole = result.totals
    if not isinstance(whole, DetectionLedger) or not result.headline:
        return result
    if not result.boxes and not has_causes(whole, choose_view(whole, None)):
        return result
    result = result if "explanation" in result.details else explain(result)
    matches = result.matches
    if not isinstance(matches, DetectionMatches) or not matches.boxes or len(matches.ledgers) > 1:
        return result
    if choose_view(whole, None).geometry not in _GEOMETRIES_3D:
        return result
    match, slices = (
        whole.rules.matcher(matches.boxes),
        parse_slices("distance", whole.rules.slice_edges),
    )
    ledgers = {"": whole} | {part.name: match(part.inside(matches.boxes)) for part in slices}
    metrics = compute_metrics(ledgers)
    sheets = slice_sheets(ledgers, metrics, list(result.headline), whole.rules.metric_specs)
    matches = matches._replace(ledgers=ledgers)
    return replace(result, metrics=metrics, matches=matches, sheets=(*result.sheets, *sheets))
