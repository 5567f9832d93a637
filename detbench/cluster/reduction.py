"""From the shards' detection ledgers, which stay on the workers, to reduced ones on the client."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from detbench.analysis import breakdown
from detbench.base.arrays import Array, Columns, Ints
from detbench.base.errors import DetbenchError
from detbench.base.parallel import collect
from detbench.cluster.accumulate import AccumulatorGroup, BestCounts, Scanning, scanning
from detbench.cluster.curves import ACCUMULATORS
from detbench.cluster.exchange import Sample, partitions_for, ranked_pieces, sampling_rate
from detbench.cluster.reduced import ReducedLedger, Totals
from detbench.cluster.workers import Cluster, Future
from detbench.core.detection.accumulators import Accumulator
from detbench.core.detection.ledger import CurveSpec, DetectionLedger
from detbench.core.detection.rules import DetectionRules
from detbench.core.run import ClusterTotals
from detbench.pipeline.job import Reduced, Scored

# What is ranked goes by the name of its slice, and the causes of errors by this.
_CAUSES = None


class _Summary(NamedTuple):
    """What the client learns of a shard. The last two are empty unless the causes are kept."""

    scored: Scored  # without its ledgers
    totals: dict[str, Totals]
    samples: dict[str | None, Sample]
    cause_rows: Ints  # by class
    fates: Array  # as `breakdown.label_fates` gives them


def _table(name: str | None, first_frame: int, scored: Scored) -> Columns:
    """A shard's rows of one ranking, with the frames numbered across all shards."""
    table = cast(DetectionLedger, scored.ledgers[name or ""]).entries
    table = breakdown.cause_table(table) if name is _CAUSES else breakdown.without_causes(table)
    return table | {"frame": table["frame"] + first_frame}


def _summary(explains: bool, rate: float, first_frame: int, scored: Scored) -> _Summary:
    ledgers = cast(dict[str, DetectionLedger], scored.ledgers)
    rules, samples = ledgers[""].rules, dict[str | None, Sample]()
    cause_rows = fates = np.zeros(0, np.int64)
    for name in ledgers:
        samples[name] = Sample.of(rules, _table(name, first_frame, scored), rate, first_frame)
    if explains:
        table = _table(_CAUSES, first_frame, scored)
        samples[_CAUSES] = Sample.of(rules, table, rate, first_frame)
        cause_rows = np.bincount(table["class"], minlength=len(rules.class_names))
        fates = breakdown.label_fates(ledgers[""], range(len(rules.variants)))
    totals = {name: Totals.of(ledger) for name, ledger in ledgers.items()}
    return _Summary(scored._replace(ledgers={}), totals, samples, cause_rows, fates)


def _row_count(piece: Columns) -> int:
    return len(piece["score"])


def _entry_scan(
    curve_specs: Sequence[CurveSpec], variants: Sequence[int], labels: Ints
) -> Accumulator:
    counts = [BestCounts(variant, int(labels[variant])) for variant in variants]
    curves = [ACCUMULATORS[type(spec)](spec, labels) for spec in curve_specs]
    return AccumulatorGroup([AccumulatorGroup(curves), AccumulatorGroup(counts)])


class Reduction:
    """One run's reduction. With `explains`, the shards' ledgers hold the causes of the errors."""

    def __init__(
        self, cluster: Cluster, rules: DetectionRules, batches: Sequence[Array], explains: bool
    ) -> None:
        self._cluster, self._rules, self._explains = cluster, rules, explains
        self._first_frames = np.cumsum([0, *map(len, batches[:-1])]).tolist()
        self._totals: dict[str, Totals] = {}
        self._samples: list[dict[str | None, Sample]] = []
        self._cause_rows: Any = 0
        self._fates: Any = 0

    def parts(self, shards: Sequence[Future]) -> list[Scored]:
        """What each shard has scored, without its ledgers."""
        summarise = partial(_summary, self._explains, sampling_rate())
        summaries = [
            self._cluster.submit(partial(summarise, first), shard, urgent=True)
            for first, shard in zip(self._first_frames, shards, strict=True)
        ]
        return collect(self._added_up(self._cluster.outcomes(summaries)), len(shards), "shards")

    def _added_up(self, summaries: Iterable[_Summary]) -> Iterator[Scored]:
        for each in summaries:
            for name, own in each.totals.items():
                self._totals[name] = self._totals[name].plus(own) if self._samples else own
            self._samples.append(each.samples)
            self._cause_rows += each.cause_rows
            self._fates += each.fates
            yield each.scored

    def reduced(self, shards: list[Future], units: Array) -> Reduced:
        """The reduced ledgers, once `parts` has seen the shards. Their list is emptied."""
        rules = self._rules
        ledgers = {n: ReducedLedger.of(rules, units, t, bool(n)) for n, t in self._totals.items()}
        views = rules.views(ledgers[""]) if self._explains else []
        variants = {name: [] if name else [view.variant for view in views] for name in ledgers}
        rankings: dict[str | None, tuple[Ints, list[Callable[[], Accumulator]]]] = {}
        for name, ledger in ledgers.items():
            start = partial(_entry_scan, rules.curve_specs(ledger), variants[name])
            starts: list[Callable[[], Accumulator]] = [
                partial(start, n) for n in ledger.totals.counted
            ]
            rankings[name] = ledger.class_sizes()[0], starts
        if views and breakdown.has_causes(ledgers[""], views[0]):
            fates = self._fates[:, views[0].variant]
            rankings[_CAUSES] = self._cause_rows, [partial(breakdown.Gains, own) for own in fates]
        found = self._scanned(shards, rankings)
        for name, ledger in ledgers.items():
            figures, counts = zip(*found[name], strict=True)
            by_measure = zip(rules.curve_specs(ledger), zip(*figures, strict=True), strict=True)
            by_cell = {
                (index, variant): each
                for index, own in enumerate(counts)
                for variant, each in zip(variants[name], own, strict=True)
            }
            ledgers[name] = replace(ledger, figures=dict(by_measure), best_counts=by_cell)
        errors = breakdown.by_name(rules, found[_CAUSES]) if _CAUSES in found else {}
        return Reduced(ledgers, ClusterTotals(ledgers[""], errors))

    def _scanned(
        self,
        shards: list[Future],
        rankings: dict[str | None, tuple[Ints, list[Callable[[], Accumulator]]]],
    ) -> dict[str | None, list[Any]]:
        """Each class's result in each ranking, given the classes' rows and their scans."""
        cluster, row_counts, under_way = self._cluster, list[Future](), {}
        rules = cluster.shared(self._rules)

        def begun(
            name: str | None, sizes: Ints, starts: list[Callable[[], Accumulator]]
        ) -> Scanning:
            samples = [each[name] for each in self._samples]
            tables = [
                cluster.submit(partial(_table, name, first), shard)
                for first, shard in zip(self._first_frames, shards, strict=True)
            ]
            partitions = partitions_for(sizes, samples)
            pieces = ranked_pieces(cluster, rules, tables, samples, partitions)
            row_counts.extend(cluster.submit(_row_count, piece, urgent=True) for piece in pieces)
            return scanning(cluster, partitions, pieces, starts)

        for name, ranking in rankings.items():
            under_way[name] = begun(name, *ranking)
        shards.clear()
        ranked = sum(collect(cluster.outcomes(row_counts), len(row_counts), "ranking"))
        if ranked != sum(sizes.sum() for sizes, _ in rankings.values()):
            raise DetbenchError(
                "a shard gave other rows when it was rerun; have the files changed?"
            )
        steps = [step for each in under_way.values() for step in each.steps]
        collect(cluster.finished(steps), len(steps), "summing")
        return {
            name: [result for own in cluster.outcomes(each.results) for result in own]
            for name, each in under_way.items()
        }
