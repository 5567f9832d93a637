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
from detbench.analysis.slices import parse_slices, slice_sheets
from detbench.base.arrays import Columns, group_offsets
from detbench.base.errors import DetbenchError
from detbench.results.ledger import Metrics, measure
from detbench.results.metrics import escape
from detbench.results.result import Result, expect_result
from detbench.results.sheets import Cell, Number, Sheet, number
from detbench.scoring.detection.ledger import DetectionLedger, reduced_or_whole
from detbench.scoring.statistics.confusion import confusion_section, confusion_sheet
from detbench.scoring.statistics.correlation import KINDS, correlations
from detbench.scoring.statistics.separation import separation

_MOST_CLASSES_SHOWN, _ROWS_OF_CLASSES, _FEW_ERRORS = 12, 8, 5
_SOLID = ("3d", "bev")


def explain(result: Result, *, view: str | None = None, cutoff: float | None = None) -> Result:
    """The result with its errors by cause, and the gain from fixing each cause.

    Detection also gets a confusion matrix and the quality of the scores, and tracking the
    objects with the greatest identity loss. The arguments are for detection.

    view: which matching to look at, such as "bbox" or "3d/hard" for KITTI; by default the headline.
    cutoff: the score for the counts and the confusion matrix; by default each class's best for F1.
    """
    expect_result(result)
    if result.objects is not None:
        if view is not None or cutoff is not None:
            raise DetbenchError(
                "view and cutoff apply to detection, and this result is of tracking"
            )
        from detbench.analysis.track_explanation import explain_tracks

        return explain_tracks(result, result.objects)
    if not result.paired:
        return _explain_shards(result, view, cutoff)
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
    if outcomes.view.geometry in _SOLID:
        section["match_errors"] = offsets = match_errors(outcomes)
        sheets.insert(1, _match_sheet(offsets, where))
    details = {"explanation": section, "confusion": confusion_section(classes, matrix)}
    return replace(
        result,
        analyses=tuple(sheet for sheet in (*sheets, *result.analyses) if sheet.rows),
        details=result.details | details,
        plain_curves=curves,
    )


def _explain_shards(result: Result, view: str | None, cutoff: float | None) -> Result:
    if not result.sheets or (result.ledgers and result.ledgers[""].by_sequence()):
        raise DetbenchError("this result keeps no boxes to explain; a JSON result never does")
    ledger = reduced_or_whole(result, "explaining errors")
    if not has_causes(ledger, chosen := choose_view(ledger, view)):
        raise DetbenchError(
            "a run scored in shards keeps no boxes, and the causes of errors only in its usual "
            "view; give one side as text"
        )
    errors, result = breakdown(ledger, chosen), with_counts(result, view, cutoff)
    section = {"view": chosen.name, "cutoff": cutoff, "breakdown": errors}
    sheets = _breakdown_sheet(errors, chosen.title), *result.analyses
    return replace(result, analyses=sheets, details=result.details | {"explanation": section})


def with_counts(result: Result, view: str | None, cutoff: float | None) -> Result:
    """The result with a table of TP, FP, FN, precision, recall and F1 at a score cut-off."""
    ledger = reduced_or_whole(result, "counts at a cut-off")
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


def explained(result: Result) -> Result:
    """The result as reports show it: explained, and by distance if it is 3D and has no slices."""
    if result.objects is not None and "explanation" not in result.details:
        return explain(result)
    whole = result.reduced or result.ledgers.get("")
    if not isinstance(whole, DetectionLedger) or not result.headline:
        return result
    if not result.paired and not has_causes(whole, choose_view(whole, None)):
        return result
    result = result if "explanation" in result.details else explain(result)
    ledger, paired = whole, result.paired
    if len(result.ledgers) > 1 or not paired or choose_view(ledger, None).geometry not in _SOLID:
        return result
    match = ledger.rules.matcher(paired)
    ledgers = {"": ledger} | {
        s.name: match(s.inside(paired), None)
        for s in parse_slices("distance", ledger.rules.slice_edges)
    }
    metrics = measure(ledgers)
    sheets = slice_sheets(ledgers, metrics, list(result.headline), ledger.rules.meanings)
    return replace(result, metrics=metrics, ledgers=ledgers, sheets=(*result.sheets, *sheets))
