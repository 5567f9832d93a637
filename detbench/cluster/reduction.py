"""Scoring on a cluster, whose workers reduce the detection ledgers if the client has no room."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from detbench.analysis import breakdown
from detbench.base.arrays import Array, Columns, Ints, IntTable, add_counts, distinct
from detbench.base.errors import DetbenchError
from detbench.base.parallel import collect, using_jobs
from detbench.cluster import exchange, workers
from detbench.cluster.curves import ACCUMULATORS, AccumulatorGroup, BestCounts
from detbench.cluster.exchange import Partition, Sample
from detbench.cluster.workers import Cluster, Future, client_memory
from detbench.core.detection.accumulators import Accumulator, Chunk, accumulated
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, last_of_each_class
from detbench.core.detection.rules import DetectionRules
from detbench.core.ledger import Counts, needs_whole_ledger
from detbench.core.run import ClusterTotals
from detbench.pipeline.job import Job, Reduced, Scored

# A ranking goes by the name of its slice, and that of the causes of errors by this.
_CAUSES = None
_Starts = Sequence[Callable[[], Accumulator]]  # each makes the accumulator of one class
_Rankings = dict[str | None, tuple[Ints, _Starts]]  # with each class's count of rows
_SHARDS_WEIGHED = 8
# Merging and scoring the whole's ledger takes this many times its size, besides the ledgers.
_WORKING_ROOM = 1.6


class Totals(NamedTuple):
    """The parts of a ledger that add up across shards without a ranking."""

    sizes: IntTable  # [entries and labels, class]
    counted: IntTable  # [class, variant]
    last_labels: Columns
    scenes: Ints
    counters: dict[str, int]

    @classmethod
    def of(cls, ledger: DetectionLedger) -> Totals:
        labels, sizes = ledger.labels, ledger.class_sizes()
        counted = [
            np.bincount(labels["class"][rows], minlength=sizes.shape[1])
            for rows in labels["counted"].T
        ]
        scenes = np.array([-1]) if ledger.unit_scenes is None else ledger.distinct_scenes()
        rest = ledger.last_labels(), scenes, ledger.counters
        return cls(sizes, np.column_stack(counted), *rest)

    def plus(self, later: Totals) -> Totals:
        return Totals(
            self.sizes + later.sizes,
            self.counted + later.counted,
            last_of_each_class(exchange.joined(self.last_labels, later.last_labels)),
            distinct(self.scenes, later.scenes),
            dict(add_counts([self.counters, later.counters])),
        )


class _Withheld(dict[str, Array]):
    """A stand-in for a table, which nothing can take for an empty one."""

    def _refuse(self, *_: object) -> NoReturn:
        raise needs_whole_ledger("single detections and labels")

    __getitem__ = __contains__ = __iter__ = __len__ = get = items = keys = values = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _Withheld, ()


@dataclass(frozen=True, eq=False, kw_only=True)
class ReducedLedger(DetectionLedger):
    """A ledger that gives the metrics, tables and notes of the whole one, and refuses all else.

    figures: those of each of the rules' curve specs, by class.
    best_counts: at the best F1, by class and the variant of a view.
    """

    totals: Totals
    figures: Mapping[CurveSpec, Sequence[Any]] = field(default_factory=dict)
    best_counts: Mapping[tuple[int, int], Counts] = field(default_factory=dict)

    @classmethod
    def of(
        cls, rules: DetectionRules, units: Array, totals: Totals, is_slice: bool
    ) -> ReducedLedger:
        return cls(rules, units, _Withheld(), _Withheld(), totals.counters, is_slice, totals=totals)

    def class_sizes(self) -> IntTable:
        return self.totals.sizes

    def label_count(self, index: int, variant: int) -> int:
        return int(self.totals.counted[index, variant])

    def last_labels(self) -> Columns:
        return self.totals.last_labels

    def distinct_scenes(self) -> Ints:
        scenes = self.totals.scenes
        return scenes if (scenes >= 0).any() else scenes[:0]

    def weighted_labels(self, index: int, variant: int, weights: IntTable) -> Ints:
        return np.array([self.label_count(index, variant)])

    def curves_for(self, spec: CurveSpec, weights: IntTable) -> Any:
        return self.figures[spec]

    def resample(self, weights: IntTable) -> NoReturn:
        raise needs_whole_ledger("intervals")

    def counts(self, index: int, variant: int, cutoff: float | None) -> Counts:
        if cutoff is not None or (index, variant) not in self.best_counts:
            raise needs_whole_ledger("counts at a cut-off")
        return self.best_counts[index, variant]


class _Summary(NamedTuple):
    """The client's view of a shard. The last two fields are empty unless the causes are kept."""

    scored: Scored  # without its ledgers
    totals: dict[str, Totals]
    samples: dict[str | None, Sample]
    cause_rows: Ints  # by class
    label_outcomes: Array  # as `breakdown.label_outcomes` gives them


def _table(name: str | None, first_frame: int, scored: Scored) -> Columns:
    """A shard's rows of one ranking, with the frames numbered across all shards."""
    table = cast(DetectionLedger, scored.ledgers[name or ""]).entries
    table = breakdown.cause_table(table) if name is _CAUSES else breakdown.without_causes(table)
    return table | {"frame": table["frame"] + first_frame}


def _summary(explains: bool, rate: float, first_frame: int, scored: Scored) -> _Summary:
    ledgers = cast(dict[str, DetectionLedger], scored.ledgers)
    rules, samples = ledgers[""].rules, dict[str | None, Sample]()
    cause_rows = label_outcomes = np.zeros(0, np.int64)
    for name in ledgers:
        samples[name] = Sample.of(rules, _table(name, first_frame, scored), rate, first_frame)
    if explains:
        table = _table(_CAUSES, first_frame, scored)
        samples[_CAUSES] = Sample.of(rules, table, rate, first_frame)
        cause_rows = np.bincount(table["class"], minlength=len(rules.class_names))
        label_outcomes = breakdown.label_outcomes(ledgers[""], range(len(rules.variants)))
    totals = {name: Totals.of(ledger) for name, ledger in ledgers.items()}
    return _Summary(scored._replace(ledgers={}), totals, samples, cause_rows, label_outcomes)


def _row_count(piece: Columns) -> int:
    return len(piece["score"])


def _entry_accumulator(
    curve_specs: Sequence[CurveSpec], variants: Sequence[int], labels: Ints
) -> Accumulator:
    counts = [BestCounts(variant, int(labels[variant])) for variant in variants]
    curves = [ACCUMULATORS[type(spec)](spec, labels) for spec in curve_specs]
    return AccumulatorGroup([AccumulatorGroup(curves), AccumulatorGroup(counts)])


def _whole_classes(classes: range, starts: _Starts, piece: Columns) -> list[Any]:
    results = []
    for index, start in zip(classes, starts, strict=True):
        rows = slice(*np.searchsorted(piece["class"], [index, index + 1]))
        results.append(accumulated(start(), {name: column[rows] for name, column in piece.items()}))
    return results


def _stepped(down: bool, next_score: float, state: Accumulator, piece: Columns) -> Accumulator:
    if len(piece["score"]):
        state = copy.deepcopy(state)
        (state.descend if down else state.ascend)(Chunk(piece, next_score))
    return state


def _result(accumulator: Accumulator) -> list[Any]:
    return [accumulator.result()]


def _accumulation(
    cluster: Cluster, partition: Partition, pieces: Iterator[Future], starts: _Starts
) -> list[Future]:
    """The tasks that accumulate a partition's pieces. The last gives each class's result."""
    chunks = [(score, next(pieces)) for score in partition.next_scores]
    starts = [starts[index] for index in partition.classes]
    if len(chunks) == 1:
        return [cluster.submit(partial(_whole_classes, partition.classes, starts), chunks[0][1])]
    state, steps = cluster.submit(starts[0]), []
    for is_descent, order in ((True, chunks), (False, chunks[::-1])):
        for score, piece in order:
            # A chain is the longest path through the work, so it must not wait.
            state = cluster.submit(partial(_stepped, is_descent, score), state, piece, urgent=True)
            steps.append(state)
    return [*steps, cluster.submit(_result, state)]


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
        self._label_outcomes: Any = 0

    def parts(self, shards: Sequence[Future]) -> list[Scored]:
        """The shards' scores, without their ledgers."""
        summarise = partial(_summary, self._explains, exchange.sampling_rate())
        summaries = [
            self._cluster.submit(partial(summarise, first), shard, urgent=True)
            for first, shard in zip(self._first_frames, shards, strict=True)
        ]
        return collect(self._added_up(self._cluster.outcomes(summaries)), len(shards), "shards")

    def _added_up(self, summaries: Iterable[_Summary]) -> Iterator[Scored]:
        for summary in summaries:
            for name, totals in summary.totals.items():
                self._totals[name] = self._totals[name].plus(totals) if self._samples else totals
            self._samples.append(summary.samples)
            self._cause_rows += summary.cause_rows
            self._label_outcomes += summary.label_outcomes
            yield summary.scored

    def reduced(self, shards: list[Future], units: Array) -> Reduced:
        """The reduced ledgers, once `parts` has seen the shards. Their list is emptied."""
        rules = self._rules
        ledgers = {n: ReducedLedger.of(rules, units, t, bool(n)) for n, t in self._totals.items()}
        views = rules.views(ledgers[""]) if self._explains else []
        variants = {name: [] if name else [view.variant for view in views] for name in ledgers}
        rankings: _Rankings = {}
        for name, ledger in ledgers.items():
            start = partial(_entry_accumulator, rules.curve_specs(ledger), variants[name])
            starts = [partial(start, labels) for labels in ledger.totals.counted]
            rankings[name] = ledger.class_sizes()[0], starts
        if views and breakdown.has_causes(ledgers[""], views[0]):
            by_class = self._label_outcomes[:, views[0].variant]
            rankings[_CAUSES] = self._cause_rows, [partial(breakdown.Gains, n) for n in by_class]
        results = self._results(shards, rankings)
        for name, ledger in ledgers.items():
            figures, counts = zip(*results[name], strict=True)
            by_spec = zip(rules.curve_specs(ledger), zip(*figures, strict=True), strict=True)
            by_cell = {
                (index, variant): best
                for index, of_class in enumerate(counts)
                for variant, best in zip(variants[name], of_class, strict=True)
            }
            ledgers[name] = replace(ledger, figures=dict(by_spec), best_counts=by_cell)
        errors = breakdown.by_name(rules, results[_CAUSES]) if _CAUSES in results else {}
        return Reduced(ledgers, ClusterTotals(ledgers[""], errors))

    def _results(self, shards: list[Future], rankings: _Rankings) -> dict[str | None, list[Any]]:
        """Each class's result in each ranking."""
        cluster, row_counts = self._cluster, list[Future]()
        rules = cluster.shared(self._rules)

        # Tables and pieces are local to this, so that the workers can let them go once used.
        def begun(name: str | None, sizes: Ints, starts: _Starts) -> list[list[Future]]:
            samples = [of_shard[name] for of_shard in self._samples]
            tables = [
                cluster.submit(partial(_table, name, first), shard)
                for first, shard in zip(self._first_frames, shards, strict=True)
            ]
            partitions = exchange.partitions_for(sizes, samples)
            pieces = exchange.ranked_pieces(cluster, rules, tables, samples, partitions)
            row_counts.extend(cluster.submit(_row_count, piece, urgent=True) for piece in pieces)
            remaining = iter(pieces)
            return [_accumulation(cluster, part, remaining, starts) for part in partitions]

        chains = {name: begun(name, *ranking) for name, ranking in rankings.items()}
        shards.clear()
        ranked = sum(collect(cluster.outcomes(row_counts), len(row_counts), "ranking"))
        if ranked != sum(sizes.sum() for sizes, _ in rankings.values()):
            raise DetbenchError(
                "a shard gave other rows when it was rerun; have the files changed?"
            )
        steps = [step for name in chains for chain in chains[name] for step in chain]
        collect(cluster.finished(steps), len(steps), "summing")
        ends = {name: cluster.outcomes([chain[-1] for chain in chains[name]]) for name in chains}
        return {name: [result for part in ends[name] for result in part] for name in ends}


class _Weight(NamedTuple):
    is_reducible: bool
    bytes_to_gather: float


def _weight(scored: Scored) -> _Weight:
    whole = scored.ledgers[""]
    held = sum(ledger.__sizeof__() for ledger in scored.ledgers.values())
    specs = whole.rules.curve_specs(whole) if isinstance(whole, DetectionLedger) else []
    is_reducible = bool(specs) and all(type(spec) in ACCUMULATORS for spec in specs)
    return _Weight(is_reducible, held + _WORKING_ROOM * whole.__sizeof__())


def _reduces(cluster: Cluster, weighed: list[Future], shards: int, keep: bool | None) -> bool:
    """Whether to reduce. A few shards decide, so that a refusal comes before most of the work."""
    weights = list(cluster.outcomes([cluster.submit(_weight, w, urgent=True) for w in weighed]))
    if not weights[0].is_reducible:
        return False
    needed = shards * sum(weight.bytes_to_gather for weight in weights) / len(weights)
    if keep and needed > client_memory():
        raise DetbenchError(
            f"the whole ledger would take about {needed / 1e9:.1f} GB here, of the "
            f"{client_memory() / 1e9:.1f} GB that there are. The table, --json and --explain do "
            "without it; for anything else, use a larger machine or fewer frames"
        )
    return keep is False or needed > client_memory()


def _on_one_thread(task: Callable[[Job], Scored], job: Job) -> Scored:
    """Run a task on one thread, since Dask decides how many tasks a worker runs at once."""
    with using_jobs(1):
        return task(job)


def score_on(
    scheduler: str,
    keep_ledger: bool | None,
    job: Job,
    tasks: Sequence[Callable[[Job], Scored]],
    batches: Sequence[Array],
    units: Array,
) -> tuple[list[Scored], Reduced | None]:
    """Score the batches on a cluster. If their ledgers are reduced there, they come apart."""
    with workers.connected(scheduler) as cluster:
        shared, stride = cluster.shared(job), -(-len(tasks) // _SHARDS_WEIGHED)
        shards = [
            cluster.submit(partial(_on_one_thread, task), shared, urgent=index % stride == 0)
            for index, task in enumerate(tasks)
        ]
        if isinstance(job.rules, DetectionRules) and _reduces(
            cluster, shards[::stride], len(shards), keep_ledger
        ):
            reduction = Reduction(cluster, job.rules, batches, job.keeps_details)
            return reduction.parts(shards), reduction.reduced(shards, units)
        return collect(cluster.outcomes(shards), len(tasks), job.batch_word), None
