"""Many results against one ground truth: their ranking, ties and changes from a baseline."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from detbench.base.arrays import Floats
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note, kind_of
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.ledger import Metrics
from detbench.core.metrics import MetricSpecs
from detbench.core.run import FORMAT, Run, as_json
from detbench.core.statistics.correlation import correlations
from detbench.regression import bootstrap
from detbench.regression.columns import (
    asks_for_means,
    class_means,
    keys_for,
    means_switches,
    with_class_means,
)
from detbench.regression.comparison import Change, mean_of, over_seeds
from detbench.regression.groups import Groups
from detbench.regression.held_out import HeldOut
from detbench.regression.published import Checked

RANK_KINDS = ("kendall", "spearman")


@dataclass(frozen=True, eq=False)
class Ranking:
    """Runs in rank order. An entry of several seeds has their mean metrics.

    agreement: the rank correlations of two metrics.
    deviations: for each entry of several seeds, the standard deviation of each metric.
    tied: for each entry, the columns in which it is behind the best by no more than noise.
    seeds: each entry's runs, in the order in which the entries were given.
    changes: each other entry's change from the `baseline` in `ranked_by`, with its interval.
    """

    results: Mapping[str, Run]
    columns: list[str]
    ranked_by: str
    agreement: list[dict[str, Any]]
    notes: list[Note]
    deviations: dict[str, Metrics] = field(default_factory=dict)
    tied: dict[str, list[str]] = field(default_factory=dict)
    seeds: dict[str, list[Run]] = field(default_factory=dict)
    resampled: str = ""  # the basis of the ties, in words
    judged: list[str] = field(default_factory=list)  # the columns with one best and all margins
    baseline: str | None = None
    changes: dict[str, Change] = field(default_factory=dict)
    held_out: HeldOut | None = None
    checked: Checked = field(default_factory=Checked)

    @property
    def reproduced(self) -> bool:
        return all(figure.reproduced for figure in self.checked.figures)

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
            ranking[-1] |= {"change": self.changes[name]} if name in self.changes else {}
        sections: dict[str, object] = {
            "agreement": self.agreement,
            "expected": self.checked.figures,
        }
        sections |= {"reasons": self.checked.reasons} if self.checked.tried else {}
        sections |= {"held_out": self.held_out} if self.held_out else {}
        return as_json({"format": FORMAT, "ranking": ranking, **sections, "notes": self.notes})


def _agreement(runs: list[Run], columns: list[str], specs: MetricSpecs) -> list[dict[str, Any]]:
    merit = {}
    for key in columns[:12] if len(runs) > 2 else []:
        values = np.array([run.metrics.get(key) for run in runs], float)
        if specs[key].direction and np.isfinite(values).all():
            merit[key] = values * specs[key].direction
    return [
        {"metrics": [first, second], **{kind: coefficients[kind] for kind in RANK_KINDS}}
        for first, second in combinations(merit, 2)
        for coefficients in [correlations(merit[first], merit[second])]
    ]


def _seed_margin(board: Ranking, names: Sequence[str], key: str) -> float:
    """The distance that the seeds alone may put between two entries' means (Welch)."""
    from scipy.special import stdtrit

    sizes = {name: len(board.seeds[name]) for name in names if name in board.deviations}
    parts = [((board.deviations[name].get(key) or 0) ** 2 / n, n) for name, n in sizes.items()]
    if not (variance := sum(part for part, _ in parts)):
        return 0.0
    freedom = variance**2 / sum(part**2 / (seeds - 1) for part, seeds in parts)
    return float(stdtrit(freedom, 0.975)) * math.sqrt(variance)


def _changes(
    board: Ranking, resampled: Mapping[str, Mapping[str, Floats]], quantiles: Sequence[float]
) -> dict[str, Change]:
    """Each other entry's change from the baseline, with an interval if it was resampled."""
    key, base, changes = board.ranked_by, board.baseline, dict[str, Change]()
    for name in (name for name in board.results if base is not None and name != base):
        assert base is not None
        old, new = (board.results[entry].metrics.get(key) for entry in (base, name))
        if old is None or new is None:
            continue
        draws = [resampled.get(entry, {}).get(key) for entry in (base, name)]
        known = {} if draws[0] is None or draws[1] is None else {key: draws[1] - draws[0]}
        delta, of_seeds = new - old, _seed_margin(board, (base, name), key)
        ends = bootstrap.percentiles(known, quantiles).get(key, ())
        reaches = zip((-1, 1), ends, strict=False)
        bounds = (delta + side * math.hypot(end - delta, of_seeds) for side, end in reaches)
        changes[name] = Change(old, new, delta, *bounds)
    return changes


def _with_ties(board: Ranking, groups: Groups, resamples: int, seed: int) -> Ranking:
    """The ranking with its ties. The best is chosen after the fact, so margins are simultaneous."""
    outcome = bootstrap.resample(list(board.seeds.values()), groups, resamples, seed)
    if isinstance(outcome, Note) and outcome.code == "no-interval":
        return replace(board, resampled="Ties are not marked: these results cannot be resampled.")
    if isinstance(outcome, Note):
        return replace(board, notes=[*board.notes, outcome])
    grouping, resampled = outcome[0], dict(zip(board.seeds, outcome[1], strict=True))
    for name, means in resampled.items():
        means |= class_means(means, board.seeds[name][0])
    tied: dict[str, list[str]] = {name: [] for name in board.results}
    judged = []
    for key in board.columns:
        leaders = [name for name in board.best(key) if key in resampled[name]]
        deficits = {
            name: means[key] - resampled[leaders[0]][key]
            for name, means in resampled.items()
            if leaders and name not in leaders and key in means
        }
        intervals = bootstrap.percentiles(deficits, grouping.quantiles)
        known = {name: deficits[name] for name in intervals}
        if len(known) == len(board.results) - 1:
            judged.append(key)
        for name, margin in bootstrap.simultaneous_margins(known, grouping.widening).items():
            best, value = (board.results[entry].metrics[key] for entry in (leaders[0], name))
            if best is None or value is None:
                continue
            # The margin is symmetric, and must not overrule a skewed interval that holds 0.
            reach = max(margin, abs(intervals[name][value < best] - (value - best)))
            if abs(best - value) <= math.hypot(reach, _seed_margin(board, (leaders[0], name), key)):
                tied[name].append(key)
    seeds = " and the spread of the seeds" if board.deviations else ""
    basis = f"{resamples:,} paired resamples of {grouping.what}{seeds}"
    changes = _changes(board, resampled, grouping.quantiles)
    return replace(board, tied=tied, resampled=basis, judged=judged, changes=changes)


def _columns(results: Sequence[Run], patterns: Sequence[str]) -> tuple[list[str], str]:
    """The keys of the columns, and the one that ranks."""
    # The result with the most figures knows their order best.
    results = sorted(results, key=lambda result: -len(result.headline))
    by_pattern = [] if patterns else [[key for result in results for key in result.headline]]
    for pattern in patterns:
        if not (keys := [key for run in results for key in keys_for(pattern, run, patterns)]):
            known = first_few(results[0].headline)
            raise DetbenchError(f"no metric matches {pattern!r}; these results have {known}")
        by_pattern.append(keys)
    if not by_pattern[0]:
        raise DetbenchError("no result has a metric to rank by")
    # Of several levels or sequences, that of the headline ranks: moderate, or the combined row.
    first, usual = by_pattern[0][0].split("/"), next(iter(results[0].headline), "").split("/")
    of_usual = "/".join([*first[:-2], *usual[-2:-1], first[-1]])
    columns = list(dict.fromkeys(key for keys in by_pattern for key in keys))
    return columns, of_usual if of_usual in by_pattern[0] else columns[0]


def rank(
    seeds: Mapping[str, list[Run]],
    metrics: Sequence[str],
    baseline: str | None,
    groups: Groups,
    resamples: int,
    seed: int,
) -> Ranking:
    """The entries in rank order, given the runs of each one's seeds."""
    if baseline not in (None, *seeds):
        raise DetbenchError(f"the baseline {baseline!r} is none of {first_few(seeds)}")
    if asks_for_means(metrics):
        seeds = {name: list(map(with_class_means, runs)) for name, runs in seeds.items()}
    scored = {name: replace(runs[0], metrics=mean_of(runs)) for name, runs in seeds.items()}
    columns, ranked_by = _columns(list(scored.values()), metrics)
    first = next(iter(scored.values()))
    specs = metric_specs_of(first.signature)

    def shortfall(name: str) -> float:
        value = scored[name].metrics.get(ranked_by)
        return np.inf if value is None else -value * (specs[ranked_by].direction or 1)

    ranked = {name: scored[name] for name in sorted(scored, key=shortfall)}
    notes = dict.fromkeys(
        Note(note.code, f"{name}: {note.message}")
        for name in ranked
        for run in seeds[name]
        for note in run.notes
        if kind_of(note).topic != "intervals"
    )
    if any(means_switches(pattern, metrics, first) for pattern in metrics):
        message = "IDs is taken for the identity switches, IDSW. Tracks is the number of tracks."
        notes[Note("heading", message)] = None
    board = Ranking(
        ranked,
        columns,
        ranked_by,
        _agreement(list(ranked.values()), columns, specs),
        list(notes),
        {name: over_seeds(runs, statistics.stdev) for name, runs in seeds.items() if runs[1:]},
        seeds=dict(seeds),
        baseline=baseline,
    )
    board = replace(board, changes=_changes(board, {}, ()))
    return _with_ties(board, groups, resamples, seed) if resamples and len(ranked) > 1 else board
