"""Many results against one ground truth: a ranking, and which cannot be told from the best."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError
from detbench.base.notes import Note, kind_of
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.ledger import Metrics
from detbench.core.metrics import MetricSpecs
from detbench.core.run import FORMAT, Run, as_json
from detbench.core.statistics.correlation import correlations
from detbench.regression import bootstrap
from detbench.regression.comparison import mean_of, over_seeds
from detbench.regression.published import Published, Reproduction, keys_for, reproduce

RANK_KINDS = ("kendall", "spearman")


@dataclass(frozen=True, eq=False)
class Ranking:
    """Runs in rank order. An entry of several seeds has their mean metrics.

    agreement: the rank correlations of two metrics.
    deviations: for each entry of several seeds, the standard deviation of each metric.
    tied: for each entry, the columns in which it is behind the best by no more than noise.
    """

    results: Mapping[str, Run]
    columns: list[str]
    agreement: list[dict[str, Any]]
    reproductions: list[Reproduction]
    notes: list[Note]
    deviations: dict[str, Metrics] = field(default_factory=dict)
    tied: dict[str, list[str]] = field(default_factory=dict)
    seeds: dict[str, list[Run]] = field(default_factory=dict)
    resampled: str = ""  # what the ties were judged by, in words
    judged: list[str] = field(default_factory=list)  # the columns with one best and all margins

    @property
    def reproduced(self) -> bool:
        return all(each.reproduced for each in self.reproductions)

    @property
    def metric_specs(self) -> MetricSpecs:
        return metric_specs_of(next(iter(self.results.values())).signature)

    def best(self, key: str) -> list[str]:
        """The entries that lead in a column."""
        values = {name: result.metrics.get(key) for name, result in self.results.items()}
        sign = self.metric_specs[key].direction
        merit = {name: value * sign for name, value in values.items() if value is not None and sign}
        return [name for name, value in merit.items() if value == max(merit.values())]

    def to_json(self) -> str:
        ranking: list[dict[str, object]] = []
        for name, result in self.results.items():
            ranking.append({"name": name, "signature": result.signature, "metrics": result.metrics})
            if name in self.deviations:
                ranking[-1] |= {"seeds": len(self.seeds[name]), "deviations": self.deviations[name]}
            ranking[-1] |= {"tied": self.tied[name]} if self.tied else {}
        sections = {"agreement": self.agreement, "expected": self.reproductions}
        return as_json({"format": FORMAT, "ranking": ranking, **sections, "notes": self.notes})


def _agreement(
    results: list[Run], columns: list[str], metric_specs: MetricSpecs
) -> list[dict[str, Any]]:
    merit = {
        key: np.array([result.metrics.get(key) for result in results], float)
        * metric_specs[key].direction
        for key in columns[:12]
    }
    usable = [
        key
        for key, values in merit.items()
        if metric_specs[key].direction and np.isfinite(values).all()
    ]
    return [
        {"metrics": [first, second], **{kind: found[kind] for kind in RANK_KINDS}}
        for first, second in combinations(usable if len(results) > 2 else [], 2)
        for found in [correlations(merit[first], merit[second])]
    ]


def _seed_margin(board: Ranking, names: Sequence[str], key: str) -> float:
    """How far the means of two entries may lie apart through their seeds alone (Welch)."""
    from scipy.special import stdtrit

    parts = [
        (
            (board.deviations[name].get(key) or 0) ** 2 / len(board.seeds[name]),
            len(board.seeds[name]),
        )
        for name in names
        if name in board.deviations
    ]
    if not (variance := sum(part for part, _ in parts)):
        return 0.0
    freedom = variance**2 / sum(part**2 / (seeds - 1) for part, seeds in parts)
    return float(stdtrit(freedom, 0.975)) * math.sqrt(variance)


def _with_ties(board: Ranking, groups: bootstrap.Groups, resamples: int, seed: int) -> Ranking:
    """The best is chosen after the fact, so a column's margins hold for all entries at once."""
    found = bootstrap.grouping([run for runs in board.seeds.values() for run in runs], groups)
    if not found:
        return replace(board, resampled="Ties are not marked: these results cannot be resampled.")
    if reasons := found.refusal():
        return replace(board, notes=board.notes + reasons)
    means = bootstrap.resampled_means(list(board.seeds.values()), found, resamples, seed)
    resampled = dict(zip(board.seeds, means, strict=True))
    told = f"{resamples:,} paired resamples of {found.what}"
    tied: dict[str, list[str]] = {name: [] for name in board.results}
    judged = []
    for key in board.columns:
        leaders = [name for name in board.best(key) if key in resampled[name]]
        deficits = {
            name: own[key] - resampled[leaders[0]][key]
            for name, own in resampled.items()
            if leaders and name not in leaders and key in own
        }
        known = {name: deficits[name] for name in bootstrap.percentiles(deficits)}
        judged += [key] * (len(known) == len(board.results) - 1)
        for name, margin in bootstrap.simultaneous_margins(known, found.widening).items():
            values: Any = [board.results[each].metrics[key] for each in (leaders[0], name)]
            noise = math.hypot(margin, _seed_margin(board, (leaders[0], name), key))
            tied[name] += [key] * (None not in values and abs(values[0] - values[1]) <= noise)
    told += " and the spread of the seeds" * bool(board.deviations)
    return replace(board, tied=tied, resampled=told, judged=judged)


def _columns(results: Sequence[Run], patterns: Sequence[str]) -> list[str]:
    # The result with the most figures knows their order best.
    results = sorted(results, key=lambda result: -len(result.headline))
    columns = [key for result in results for key in result.headline if not patterns]
    for pattern in patterns:
        if not (keys := [key for result in results for key in keys_for(pattern, result)]):
            raise DetbenchError(f"no metric matches {pattern!r}")
        columns += keys
    if not columns:
        raise DetbenchError("no result has a metric to rank by")
    return list(dict.fromkeys(columns))


def rank(
    seeds: Mapping[str, list[Run]],
    metrics: Sequence[str],
    published: list[Published] | None,
    groups: bootstrap.Groups,
    resamples: int,
    seed: int,
) -> Ranking:
    """The entries in rank order, given the runs of each one's seeds."""
    scored = {name: replace(runs[0], metrics=mean_of(runs)) for name, runs in seeds.items()}
    columns, metric_specs = (
        _columns(list(scored.values()), metrics),
        metric_specs_of(next(iter(scored.values())).signature),
    )

    def shortfall(name: str) -> float:
        value = scored[name].metrics.get(columns[0])
        return np.inf if value is None else -value * (metric_specs[columns[0]].direction or 1)

    ranked = {name: scored[name] for name in sorted(scored, key=shortfall)}
    told = (
        (name, note)
        for name in ranked
        for run in seeds[name]
        for note in run.notes
        if kind_of(note).topic != "intervals"
    )
    notes = list(dict.fromkeys(Note(note.code, f"{name}: {note.message}") for name, note in told))
    reproduced, check_notes = ([], []) if published is None else reproduce(published, ranked)
    board = Ranking(
        ranked,
        columns,
        _agreement(list(ranked.values()), columns, metric_specs),
        reproduced,
        notes + check_notes,
        {name: over_seeds(runs, statistics.stdev) for name, runs in seeds.items() if runs[1:]},
        seeds={name: seeds[name] for name in ranked},
    )
    return _with_ties(board, groups, resamples, seed) if resamples and len(ranked) > 1 else board
