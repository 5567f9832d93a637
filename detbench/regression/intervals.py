"""The 95% intervals of one run's own metrics."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from detbench.base.errors import DetbenchError
from detbench.base.notes import Note, kind_of
from detbench.base.parallel import in_threads
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.ledger import Metrics
from detbench.core.run import Run, TableRows, caveats_of
from detbench.core.sheets import Cell, Sheet
from detbench.regression import bootstrap
from detbench.regression.bootstrap import Grouping, Groups, Intervals


def _of_a_table(result: Run, groups: Groups) -> Grouping | None:
    if not isinstance(result.matches, TableRows):
        return None
    if groups is not None:
        raise DetbenchError("groups apply to frames and sequences, and not to the rows of a table")
    rows = np.arange(result.signature["rows"])
    return Grouping(rows, rows, "row", f"{len(rows):,} rows")


def intervals_of(result: Run, groups: Groups, resamples: int, seed: int) -> Intervals:
    bootstrap.check_settings(resamples, seed)
    if not resamples:
        raise DetbenchError("intervals need resamples, from 100 to 100,000")
    found = _of_a_table(result, groups) or bootstrap.grouping([result], groups)
    if not found:
        message = (
            "No intervals: they need a ledger, which JSON results, saved classifier runs, runs "
            "reduced on a cluster and the ab3dmot protocol do not have."
        )
        return Intervals(notes=[Note("no-interval", message)])
    if reasons := found.refusal():
        return Intervals(notes=reasons)
    if isinstance(rows := result.matches, TableRows):

        def drawn(at: int) -> Metrics:
            return rows.metrics_of(np.repeat(found.units, bootstrap.draw(seed, at, found.size)))

        draws = in_threads(drawn, range(resamples), "resampling")
        resampled = {key: np.array([each[key] for each in draws], float) for key in draws[0]}
    else:
        (resampled,) = bootstrap.resampled_means([[result]], found, resamples, seed)
    bounds = bootstrap.percentiles(resampled, found.quantiles)
    known = {
        key: bounds[key] for key, v in result.metrics.items() if key in bounds and v is not None
    }
    return Intervals(known, notes=found.notes(resamples))


def with_intervals(result: Run, groups: Groups, resamples: int, seed: int) -> Run:
    """The result with all its intervals in the JSON, and the headline's in a table."""
    found, metric_specs = (
        intervals_of(result, groups, resamples, seed),
        metric_specs_of(result.signature),
    )
    if not found.bounds and result.details.get("intervals"):
        return result  # with those that it was saved with
    keys = [key for key in found.bounds if key.partition("@")[0] in result.headline]
    # Each headline figure, and then the slices of the first.
    keys = [k for k in result.headline if k in keys] + [
        key for key in keys if key.startswith(f"{result.headline[0]}@")
    ]

    def ends(key: str) -> list[float]:
        return [round(v) if metric_specs[key].unit == "count" else v for v in found.bounds[key]]

    title = "95% intervals" + ", ratios in per cent" * any(
        metric_specs[key].is_ratio for key in keys
    )
    caveats = caveats_of(result)
    rows: list[list[Cell]] = [
        [
            key,
            *(
                metric_specs.cell(key, value, caveats)
                for value in (result.metrics[key], *ends(key))
            ),
        ]
        for key in keys
    ]
    sheet = Sheet(title, ["metric", "value", "low", "high"], rows)
    sheets = sorted(
        [*(each for each in result.sheets if each.title != title), *[sheet] * bool(rows)],
        key=lambda each: each.by_slice,
    )
    return replace(
        result,
        notes=(*(n for n in result.notes if kind_of(n).topic != "intervals"), *found.notes),
        sheets=tuple(sheets),
        details=result.details | {"intervals": found.bounds},
    )
