"""Which slice carries most of a metric's drop."""

from __future__ import annotations

from operator import itemgetter

from detbench.benchmarks.registry import metric_specs_of
from detbench.core.metrics import in_slice
from detbench.core.run import DetectionMatches, Run
from detbench.core.slices import Slice, parse_slices
from detbench.pipeline.replay import batches_of, replayed


def _usual_slices(run: Run) -> list[Slice]:
    """Slices by distance where both sides have 3D boxes, and else by size."""
    if not isinstance(run.matches, DetectionMatches) or not run.matches.boxes:
        return []
    sides = run.matches.boxes.gt, run.matches.boxes.results
    if all((side["box3d"][:, 3:6] > 0).all(axis=1).any() for side in sides):
        return parse_slices("distance", run.matches.rules.slice_edges)
    return parse_slices("size") if all("box2d" in side for side in sides) else []


def worst_slice(baseline: Run, candidate: Run, key: str) -> tuple[str | None, float | None]:
    """A slice's part in a drop is its own drop, weighted by its labels unless it is a count."""
    runs, metric_specs = [baseline, candidate], metric_specs_of(candidate.signature)
    if "@" in key or not all(run.ledgers for run in runs):
        return None, None
    matches, is_sliced = candidate.matches, len(candidate.ledgers) > 1
    if isinstance(matches, DetectionMatches) and not is_sliced and all(map(_usual_slices, runs)):
        slices = min(map(_usual_slices, runs), key=lambda own: own[0].kind == "distance")
        runs = [replayed(r, matches.rules, slices, batches_of(r)) for r in runs]
    steady, parts = metric_specs.small_sample_key(key), dict[str, float]()
    for name, ledger in runs[1].ledgers.items():
        before, after = (run.metrics.get(in_slice(steady, name)) for run in runs)
        if name and before is not None and after is not None:
            weight = 1 if metric_specs[key].unit == "count" else ledger.support(key)
            parts[name] = max((before - after) * metric_specs[key].direction, 0) * weight
    # Slices of one kind share the data out, so each is measured against its own kind.
    kinds = {
        name: [n for n in parts if n.partition("=")[0] == name.partition("=")[0]] for name in parts
    }
    shares = {
        name: part / sum(map(parts.__getitem__, kinds[name]))
        for name, part in parts.items()
        if part and len(kinds[name]) > 1
    }
    return max(shares.items(), key=itemgetter(1), default=(None, None))
