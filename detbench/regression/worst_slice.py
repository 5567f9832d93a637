"""Which slice carries most of a metric's drop."""

from __future__ import annotations

from operator import itemgetter

from detbench.analysis.slices import Slice, parse_slices
from detbench.benchmarks.registry import meanings_of
from detbench.pipeline.replay import batches_of, replayed
from detbench.results.metrics import in_slice
from detbench.results.result import Result


def _usual_slices(run: Result) -> list[Slice]:
    """By distance where both sides have 3D boxes, and else by size."""
    sides = (run.paired.gt, run.paired.results) if run.paired else ()
    if sides and all((side["box3d"][:, 3:6] > 0).all(axis=1).any() for side in sides):
        return parse_slices("distance", run.replay.rules.slice_edges if run.replay else {})
    return parse_slices("size") if sides and all("box2d" in side for side in sides) else []


def worst_slice(
    baseline: Result, candidate: Result, key: str, jobs: int | None
) -> tuple[str | None, float | None]:
    """A slice's part in a drop is its own drop, weighted by its labels unless it is a count."""
    runs, meanings = [baseline, candidate], meanings_of(candidate.signature)
    if "@" in key or not all(run.ledgers for run in runs):
        return None, None
    if len(candidate.ledgers) == 1 and candidate.replay and all(map(_usual_slices, runs)):
        slices = min(map(_usual_slices, runs), key=lambda own: own[0].kind == "distance")
        runs = [replayed(r, candidate.replay.rules, slices, batches_of(r), jobs) for r in runs]
    steady, parts = meanings.steady(key), dict[str, float]()
    for name, ledger in runs[1].ledgers.items():
        before, after = (run.metrics.get(in_slice(steady, name)) for run in runs)
        if name and before is not None and after is not None:
            weight = 1 if meanings[key].unit == "count" else ledger.labels_behind(key)
            parts[name] = max((before - after) * meanings[key].direction, 0) * weight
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
