"""The reasons behind a score, gathered into its result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict, cast
from urllib.parse import unquote

import msgspec
import numpy as np

from detbench.analysis import breakdown, causes, errors_in_3d
from detbench.analysis.breakdown import Breakdown, ClassErrors
from detbench.analysis.causes import CAUSES, Outcomes, cause_lines, choose_view, cutoff_words
from detbench.analysis.object_tables import class_cutoffs
from detbench.base.arrays import Columns, Ints, group_offsets
from detbench.base.errors import DetbenchError
from detbench.base.parallel import run_pair
from detbench.core.detection.ledger import DetectionLedger, check_cutoff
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
from detbench.core.slices import parse_slices, slice_sheets
from detbench.core.statistics.correlation import KINDS, correlations
from detbench.core.statistics.separation import confusion_section, confusion_sheet, separation
from detbench.core.text import Cell, Number, Sheet, number
from detbench.data.boxes import stable_order

_MOST_CLASSES_SHOWN, _ROWS_OF_CLASSES, _FEW_ERRORS = 12, 8, 5
_Qualities = dict[str, tuple[Metrics, dict[str, Columns]]]  # by class


class Explanation(TypedDict, total=False):
    """The JSON's section "explanation". A saved run gives it back as a plain dict.

    Tracking has only `breakdown` and `identities`, and shards keep only the first three.
    """

    view: str
    cutoff: float | None
    breakdown: Breakdown
    score_quality: dict[str, Metrics]
    match_errors: dict[str, dict[str, float]]
    localisation: errors_in_3d.PartErrors
    by_distance: dict[str, Breakdown]
    identities: list[dict[str, Any]]


def explanation_of(run: Run) -> Explanation:
    """The run's explanation, which is empty until `explain` has been at it."""
    return cast(Explanation, run.details.get("explanation", {}))


def explain(result: Run, view: str | None = None, cutoff: float | None = None) -> Run:
    """The run with its errors by cause. `detbench.explain` describes the arguments."""
    refuse_for_tracking(result, view=view, cutoff=cutoff)
    check_cutoff(cutoff)
    match result.matches:
        case TrackingMatches(outcomes=outcomes) if outcomes is not None:
            from detbench.analysis.track_explanation import explain_tracks

            return explain_tracks(result, result.matches, outcomes)
        case TrackingMatches() | None:
            raise DetbenchError("this result keeps no boxes to explain; a JSON result never does")
    ledger = detection_ledger(result, "explaining errors", may_be_reduced=True)
    chosen = choose_view(ledger, view)
    if not result.boxes and not breakdown.has_causes(ledger, chosen):
        raise DetbenchError(
            "a run scored in shards keeps no boxes, and the causes of errors only in its usual "
            "view; give one side as text"
        )
    result = with_counts(result, view, cutoff)
    if result.boxes:
        return _explain_boxes(result, Outcomes.in_view(ledger, result.boxes, chosen), cutoff)
    totals = result.matches if isinstance(result.matches, ClusterTotals) else None
    errors = totals.errors if totals else breakdown.by_cause(ledger, chosen)
    section = Explanation(view=chosen.name, cutoff=cutoff, breakdown=errors)
    sheets = _breakdown_sheet(errors, chosen.title), *result.analyses
    return replace(result, analyses=sheets, details=result.details | {"explanation": section})


def _explain_boxes(result: Run, outcomes: Outcomes, cutoff: float | None) -> Run:
    def by_class() -> tuple[_Qualities, Breakdown]:
        ledger = breakdown.with_causes(outcomes.ledger, outcomes)
        return _quality_by_class(outcomes), breakdown.by_cause(ledger, outcomes.view)

    # The work on all classes at once is a few long calls, which leave the GIL to the many short.
    judged = np.flatnonzero(outcomes.true | outcomes.false)
    overall, of_each = run_pair(lambda: _quality(outcomes, judged), by_class)
    of_classes, errors = of_each
    groups = {"all": overall} | of_classes
    quality = {name: values for name, (values, _) in groups.items()}
    curves = {
        f"{name}/{kind}": curve
        for name in (groups if len(groups) <= _MOST_CLASSES_SHOWN else ["all"])
        for kind, curve in groups[name][1].items()
        if kind != "pr"
    }
    classes, matrix = breakdown.class_confusion(outcomes, cutoff)
    where = outcomes.view.title
    section = Explanation(view=outcomes.view.name, cutoff=cutoff, breakdown=errors)
    section["score_quality"] = quality
    sheets = [_breakdown_sheet(errors, where)]
    if outcomes.view.geometry in causes.GEOMETRIES_3D:
        slices = list(result.matches.slices) if isinstance(result.matches, DetectionMatches) else []
        section["localisation"] = errors_in_3d.by_part(outcomes)
        section["by_distance"] = errors_in_3d.by_distance(outcomes, slices)
        section["match_errors"] = breakdown.match_errors(outcomes)
        detected = [name for name in errors if not _is_silent(errors[name])]
        sheets.append(errors_in_3d.part_sheet(section["localisation"], where))
        sheets.append(errors_in_3d.distance_sheet(section["by_distance"], detected, where))
        sheets.append(_match_sheet(section["match_errors"], where))
    sheets.append(confusion_sheet(classes, matrix, f"At {where} and {cutoff_words(cutoff)}."))
    details = {"explanation": section, "confusion": confusion_section(classes, matrix)}
    analyses = tuple(sheet for sheet in (*sheets, *result.analyses) if sheet.rows)
    return replace(result, analyses=analyses, details=result.details | details, plain_curves=curves)


def with_counts(result: Run, view: str | None, cutoff: float | Mapping[str, float] | None) -> Run:
    """The result with a table of TP, FP, FN, precision, recall and F1 at a score cut-off."""
    ledger = detection_ledger(result, "counts at a cut-off", may_be_reduced=True)
    chosen = choose_view(ledger, view)
    cells = ledger.rules.cells(ledger)
    variants = {chosen.variant} if view else {v.variant for v in ledger.rules.views(ledger)}
    # Curves of one matching have the same counts, so the first of their names stands for all.
    first = {place: name for name, place in reversed(cells.items()) if place[1] in variants}
    least = [None] * len(ledger.rules.class_names)
    if cutoff is not None:
        # A class that needs no cut-off has no result, so any will do.
        least = np.nan_to_num(class_cutoffs(ledger, chosen, cutoff), neginf=0).tolist()
    counts = {name: ledger.counts(*place, least[place[0]]) for place, name in first.items()}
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


def _quality(outcomes: Outcomes, rows: Ints) -> tuple[Metrics, dict[str, Columns]]:
    """How well the scores of these results tell their outcome and overlap, with the curves."""
    score = outcomes.score[rows]
    values, curves = separation(outcomes.true[rows], score)
    del values["average_precision"]
    return values | correlations(score, outcomes.overlap[rows]), curves


def _quality_by_class(outcomes: Outcomes) -> _Qualities:
    classes = len(outcomes.ledger.rules.class_names)
    # Rows and not masks, which would grow with boxes times classes.
    judged = np.flatnonzero(outcomes.true | outcomes.false)
    order = judged[stable_order(outcomes.result_class[judged], classes)]
    ends = group_offsets(outcomes.result_class[judged], classes)
    return {
        escape(name): _quality(outcomes, order[ends[index] : ends[index + 1]])
        for index, name in breakdown.labelled_classes(outcomes).items()
    }


def _is_silent(errors: ClassErrors) -> bool:
    """Whether a class has no detections, and so no curve and no gains."""
    idle = not any(row["false_positives"] or row["ap_gain"] for row in errors.values())
    return idle and any(row["misses"] for row in errors.values())


def overall_causes(errors: Breakdown) -> dict[str, list[Any]]:
    """Each cause's false positives, misses and mean gain, the largest gain first."""
    overall, detected = {}, sum(not _is_silent(of_class) for of_class in errors.values())
    for cause in CAUSES:
        if rows := [of_class[cause].values() for of_class in errors.values() if cause in of_class]:
            fp, fn, gain = zip(*rows, strict=True)
            overall[cause] = [sum(fp), sum(fn), sum(gain) / max(detected, 1)]
    return dict(sorted(overall.items(), key=lambda item: -item[1][2]))


def _breakdown_sheet(errors: Breakdown, where: str) -> Sheet:
    overall = overall_causes(errors) if len(errors) > 1 else {}
    totals: list[list[Any]] = [["all classes", cause, *row] for cause, row in overall.items()]
    rows: list[list[Any]] = [[n, c, *errors[n][c].values()] for n in errors for c in errors[n]]
    # A class with one label gains all or nothing, so a few errors do not lead.
    rows.sort(key=lambda row: (-row[4] if row[2] + row[3] >= _FEW_ERRORS else 0, -row[4]))
    rows = [[*row[:4], None] if _is_silent(errors[row[0]]) else row for row in rows]
    rows = [row for row in totals + rows if row[2] or row[3]]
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
        [name, errors["matches"], *(Number(errors[field]) for field in means), errors["reversed"]]
        for name, errors in offsets.items()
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
    header = ["class", *fields]
    return Sheet("Quality of the scores", header, rows, caption, shown=_MOST_CLASSES_SHOWN)


def explained(result: Run) -> Run:
    """The result as reports show it: explained, and by distance if it is 3D and has no slices."""
    if result.outcomes is not None and "explanation" not in result.details:
        return explain(result)
    whole = result.totals
    if not isinstance(whole, DetectionLedger) or not result.headline:
        return result
    if not result.boxes and not breakdown.has_causes(whole, choose_view(whole, None)):
        return result
    result = result if "explanation" in result.details else explain(result)
    matches = result.matches
    if not isinstance(matches, DetectionMatches) or not matches.boxes or len(matches.ledgers) > 1:
        return result
    if choose_view(whole, None).geometry not in causes.GEOMETRIES_3D:
        return result
    match = whole.rules.matcher(matches.boxes)
    slices = parse_slices("distance", whole.rules.slice_edges)
    ledgers = {"": whole} | {part.name: match(part.inside(matches.boxes)) for part in slices}
    metrics = compute_metrics(ledgers)
    sheets = slice_sheets(ledgers, metrics, list(result.headline), whole.rules.metric_specs)
    matches = matches._replace(slices=slices, ledgers=ledgers)
    return replace(result, metrics=metrics, matches=matches, sheets=(*result.sheets, *sheets))
