"""Recall, precision, F1 and false positives per frame at the cut-off that a detector runs at."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from detbench.analysis.causes import choose_view
from detbench.analysis.object_tables import Cutoff, class_cutoffs
from detbench.base.arrays import Array, IntTable, divide
from detbench.core.detection.ledger import DetectionLedger
from detbench.core.ledger import defined
from detbench.core.metrics import in_slice
from detbench.core.run import DetectionMatches, Run, detection_ledger, refuse_for_tracking
from detbench.kernels.matching import FALSE, FOUND, TRUE


def figures_at(
    ledger: DetectionLedger, index: int, cutoff: float, weights: IntTable
) -> dict[str, Array]:
    """One class's figures at a cut-off by field, each with the axes [row of weights, variant]."""
    entries, labels = ledger.of_class(index)
    kept = np.count_nonzero(entries["score"] >= cutoff)
    times, bits = weights[:, entries["frame"][:kept]].astype(float), entries["outcome_bits"][:kept]
    tp, fp, found = (times @ (bits & bit > 0) for bit in (TRUE, FALSE, FOUND))
    due = weights[:, labels["frame"]].astype(float) @ labels["counted"]
    # Where a hit on a label of a harder level counts, that label is due as well.
    due += np.maximum(tp - found, 0)
    ratios = {"recall": divide(tp, due), "precision": divide(tp, tp + fp)}
    return ratios | {"F1": divide(2 * tp, tp + fp + due), "FP": fp}


def resampled(run: Run, slice_name: str, weights: IntTable) -> dict[str, Array]:
    """A slice's metrics for each row of weights, with those at the run's cut-off if it has one."""
    return run.ledgers[slice_name].resample(weights) | _at_cutoff(run, slice_name, weights)


def _at_cutoff(run: Run, slice_name: str, weights: IntTable) -> dict[str, Array]:
    if "cutoff" not in run.details or not isinstance(run.matches, DetectionMatches):
        return {}
    whole, ledger = run.matches.ledgers[""], run.matches.ledgers[slice_name]
    least = class_cutoffs(whole, choose_view(whole, None), run.details["cutoff"])
    inside = np.ones(len(ledger.units), bool)
    for part in run.matches.slices:
        if part.name == slice_name:
            inside = part.frames_inside(whole.units, whole.unit_scenes)
    frames = weights @ inside
    present = np.flatnonzero(whole.class_sizes().any(axis=0)).tolist()
    by_class = {index: figures_at(ledger, index, least[index], weights) for index in present}
    metrics: dict[str, Array] = {}
    for curve, (index, variant) in whole.rules.cells(whole).items():
        if figures := {name: v[:, variant] for name, v in by_class.get(index, {}).items()}:
            figures["FP_per_frame"] = divide(figures.pop("FP"), frames)
            metrics |= {f"{curve}/{name}": values for name, values in figures.items()}
    return metrics


def with_cutoff(run: Run, cutoff: Cutoff) -> Run:
    """The run with the metrics at this cut-off, in its slices too. "best" and None add none."""
    refuse_for_tracking(run, cutoff=cutoff)
    if cutoff is None or (isinstance(cutoff, str) and cutoff == "best") or not run.metrics:
        return run
    ledger = detection_ledger(run, "metrics at a cut-off")
    class_cutoffs(ledger, choose_view(ledger, None), cutoff)
    stated: object
    if isinstance(cutoff, Mapping):
        stated = {str(name): v if v is None else float(v) for name, v in cutoff.items()}
    else:
        stated = float(cutoff)
    run = replace(run, details=run.details | {"cutoff": stated})
    added = {
        in_slice(key, name): defined(values.item())
        for name in run.ledgers
        for key, values in _at_cutoff(run, name, ledger.equal_weights()).items()
    }
    return replace(run, metrics=run.metrics | added)
