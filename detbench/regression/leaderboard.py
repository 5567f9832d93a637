"""Many results against one ground truth: their ranking, and the check of published figures."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal, InvalidOperation
from itertools import combinations
from typing import Any

import msgspec
import numpy as np

from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note, kind_of
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.ledger import Metrics
from detbench.core.metrics import MetricSpecs
from detbench.core.run import FORMAT, Run, as_json, caveats_of
from detbench.core.statistics.correlation import correlations
from detbench.regression import bootstrap
from detbench.regression.comparison import mean_of, over_seeds
from detbench.regression.groups import Groups

RANK_KINDS = ("kendall", "spearman")


class Published(msgspec.Struct, forbid_unknown_fields=True):
    """Figures as a paper prints them: ratios in per cent, and in quotes to keep trailing zeros."""

    name: str
    figures: dict[str, str | int]
    source: str = ""


class Expectations(msgspec.Struct, forbid_unknown_fields=True):
    row: list[Published]


class Reproduction(msgspec.Struct, frozen=True, omit_defaults=True):
    """One published figure beside the measured one."""

    name: str
    metric: str
    published: str
    measured: float | None  # in the published unit
    reproduced: bool
    source: str
    caveats: list[str] = []  # their codes


def keys_for(pattern: str, result: Run) -> list[str]:
    """The keys for a glob, or for a bare field such as MOTA in the headline rows."""
    prefixes = dict.fromkeys(key.rpartition("/")[0] for key in result.headline)
    beside = [key for prefix in prefixes if (key := f"{prefix}/{pattern}") in result.metrics]
    return metric_specs_of(result.signature).matching(pattern, result.metrics) or beside


def _reproduce(row: Published, key: str, figure: str | int, result: Run) -> Reproduction:
    try:
        published = Decimal(str(figure).replace(",", "") if "." in str(figure) else figure)
        step = Decimal(1).scaleb(int(published.as_tuple().exponent))
    except (InvalidOperation, ValueError) as error:
        raise DetbenchError(f"{row.name}, {key}: {figure!r} is not a number") from error
    keys = keys_for(key, result)
    if len(keys) > 1:
        raise DetbenchError(f"{row.name}: {key!r} could mean {first_few(keys)}; give the whole key")
    value = result.metrics[keys[0]] if keys else None
    if value is not None and metric_specs_of(result.signature)[keys[0]].is_ratio:
        value *= 100
    # Half a unit of the last published digit, with room for either way of rounding a tie.
    agrees = value is not None and abs(value - float(published)) <= float(step) * (0.5 + 1e-9)
    key = keys[0] if keys else key
    codes = [code for code, marked in caveats_of(result).items() if key in marked]
    return Reproduction(row.name, key, str(figure), value, agrees, row.source, codes)


def reproduce(
    rows: list[Published], results: Mapping[str, Run]
) -> tuple[list[Reproduction], list[Note]]:
    """Check each row against the result of its name, or one whose name ends in a dot and it."""
    checked, unused = [], []
    for row in rows:
        names = [n for n in results if f".{n}".casefold().endswith(f".{row.name}".casefold())]
        unused += [] if names else [row.name]
        for name in names:
            checked += [_reproduce(row, *pair, results[name]) for pair in row.figures.items()]
    if not checked:
        raise DetbenchError(
            f"the published rows ({first_few(unused)}) name none of the results "
            f"({first_few(results)}); name a result with NAME=PATH"
        )
    message = f"Published rows with no result here: {first_few(dict.fromkeys(unused), 10)}."
    return checked, [Note("row-not-checked", message)] if unused else []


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
    resampled: str = ""  # the basis of the ties, in words
    judged: list[str] = field(default_factory=list)  # the columns with one best and all margins

    @property
    def reproduced(self) -> bool:
        return all(row.reproduced for row in self.reproductions)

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


def _with_ties(board: Ranking, groups: Groups, resamples: int, seed: int) -> Ranking:
    """The ranking with its ties. The best is chosen after the fact, so margins are simultaneous."""
    outcome = bootstrap.resample(list(board.seeds.values()), groups, resamples, seed)
    if isinstance(outcome, Note) and outcome.code == "no-interval":
        return replace(board, resampled="Ties are not marked: these results cannot be resampled.")
    if isinstance(outcome, Note):
        return replace(board, notes=[*board.notes, outcome])
    grouping, resampled = outcome[0], dict(zip(board.seeds, outcome[1], strict=True))
    tied: dict[str, list[str]] = {name: [] for name in board.results}
    judged = []
    for key in board.columns:
        leaders = [name for name in board.best(key) if key in resampled[name]]
        deficits = {
            name: means[key] - resampled[leaders[0]][key]
            for name, means in resampled.items()
            if leaders and name not in leaders and key in means
        }
        known = {name: deficits[name] for name in bootstrap.percentiles(deficits)}
        if len(known) == len(board.results) - 1:
            judged.append(key)
        for name, margin in bootstrap.simultaneous_margins(known, grouping.widening).items():
            best, value = (board.results[entry].metrics[key] for entry in (leaders[0], name))
            noise = math.hypot(margin, _seed_margin(board, (leaders[0], name), key))
            if best is not None and value is not None and abs(best - value) <= noise:
                tied[name].append(key)
    seeds = " and the spread of the seeds" if board.deviations else ""
    basis = f"{resamples:,} paired resamples of {grouping.what}{seeds}"
    return replace(board, tied=tied, resampled=basis, judged=judged)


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
    groups: Groups,
    resamples: int,
    seed: int,
) -> Ranking:
    """The entries in rank order, given the runs of each one's seeds."""
    scored = {name: replace(runs[0], metrics=mean_of(runs)) for name, runs in seeds.items()}
    columns = _columns(list(scored.values()), metrics)
    specs = metric_specs_of(next(iter(scored.values())).signature)

    def shortfall(name: str) -> float:
        value = scored[name].metrics.get(columns[0])
        return np.inf if value is None else -value * (specs[columns[0]].direction or 1)

    ranked = {name: scored[name] for name in sorted(scored, key=shortfall)}
    notes = dict.fromkeys(
        Note(note.code, f"{name}: {note.message}")
        for name in ranked
        for run in seeds[name]
        for note in run.notes
        if kind_of(note).topic != "intervals"
    )
    reproduced, check_notes = ([], []) if published is None else reproduce(published, ranked)
    board = Ranking(
        ranked,
        columns,
        _agreement(list(ranked.values()), columns, specs),
        reproduced,
        [*notes, *check_notes],
        {name: over_seeds(runs, statistics.stdev) for name, runs in seeds.items() if runs[1:]},
        seeds={name: seeds[name] for name in ranked},
    )
    return _with_ties(board, groups, resamples, seed) if resamples and len(ranked) > 1 else board
