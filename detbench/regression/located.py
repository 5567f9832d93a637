"""A run's labels and results with their outcomes and positions, for cases and object histories."""

from collections.abc import Mapping

import numpy as np

from detbench.analysis.object_tables import positions
from detbench.base.arrays import Columns, Flags, Floats, Ints, mask_of
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.run import Run, TrackingMatches
from detbench.data.boxes import Boxes
from detbench.kernels.matching import HIT

# On the ground, how far a box may lie from a position and still be the object that was there.
_REACH_IN_METRES = 2.0


def places(boxes: Boxes, on_ground: bool) -> Columns:
    """Each box's centre, on the ground or in the image, and how far from it `near` reaches."""
    if on_ground:
        x, y, reach = *boxes["box3d"][:, [0, 2]].T, np.full(len(boxes), _REACH_IN_METRES)
        return {"x": x, "y": y, "reach": reach}
    left, top, right, bottom = boxes["box2d"].T
    reach = np.maximum(right - left, bottom - top) / 2
    return {"x": (left + right) / 2, "y": (top + bottom) / 2, "reach": reach}


def class_floor(ledger: DetectionLedger, least: Mapping[str, float]) -> Floats:
    """Cut-offs by name as an array by class. A class that has none keeps every box."""
    return np.array([least.get(name, -np.inf) for name in ledger.rules.class_names])


def found_labels(ledger: DetectionLedger, view: View, least: Floats, size: int) -> Flags:
    """Which of the `size` labels have a match that reaches its class's cut-off."""
    entries = ledger.entries
    is_hit = entries["outcome_bits"][:, view.variant] & HIT > 0
    is_hit &= entries["score"] >= least[entries["class"]]
    return mask_of(size, entries["matched_gt"][is_hit, view.variant])


def tracks_are_3d(run: Run) -> bool:
    matches = run.matches
    rules = matches.rules if isinstance(matches, TrackingMatches) else None
    return rules is not None and "3d" in rules.requirements.geometries


def track_places(run: Run, sequence: str, rows: Columns, of_labels: bool) -> Columns:
    """The `places` of the label or the tracker's box in some rows of one sequence's outcomes.

    They are NaN for a box that the rules filled in, or that the run has not kept.
    """
    unknown = dict.fromkeys(("x", "y", "reach"), np.full(len(rows["frame"]), np.nan))
    sequences = run.matches.sequences if isinstance(run.matches, TrackingMatches) else ()
    batch = next((batch for batch in sequences if batch.name == sequence), None)
    if batch is None or "label_row" not in rows:
        return unknown
    seen = batch.paired().seen
    boxes, name = (seen.gt, "label_row") if of_labels else (seen.results, "result_row")
    index = positions(boxes, rows["frame"], rows[name])
    known = places(boxes, tracks_are_3d(run))
    return {name: np.append(values, np.nan)[index] for name, values in known.items()}


def id_keys(ids: Ints, within: Ints | int) -> Ints:
    """One number for each id and frame, or other scope. The odd factor spreads ids over 64 bits."""
    return np.asarray(ids * np.int64(-7046029254386353131) + within)
