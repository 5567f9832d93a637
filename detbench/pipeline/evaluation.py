"""The one pipeline: open both sides, join them by name, score each batch, merge and present."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

from detbench.analysis import diagnoses
from detbench.analysis.diagnoses import Reading
from detbench.analysis.slices import parse_slices, slice_notes, slice_sheets, slice_signature
from detbench.base.arrays import Array, add_counts
from detbench.base.errors import DetbenchError, some
from detbench.data.layout import changes, renamed
from detbench.formats.source import Reader, Source
from detbench.pipeline.interface import Benchmark, Opening
from detbench.pipeline.job import Job, Scored, Written, merged
from detbench.pipeline.joining import check_overlap, join, join_notes
from detbench.pipeline.options import Options
from detbench.pipeline.workers import run_shards
from detbench.results.ledger import measure
from detbench.results.result import Note, Replay, Result


class Evaluation(Opening):
    """A benchmark with its labels open, to score results against within a `with` block.

    With `keep_labels` the labels are read only once, however many results are scored. With
    `keep_tracks` a tracking result holds its boxes, which only a later change of labels needs.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        gt: Any,
        options: Options,
        keep_labels: bool = False,
        keep_tracks: bool = True,
    ) -> None:
        super().__init__(benchmark)
        self._options, self._slices = options, parse_slices(options.slices)
        self._kept: dict[bytes, Reader] | None = {} if keep_labels else None
        self._gt, self._keep_tracks = gt, keep_tracks

    @cached_property
    def _labels(self) -> Source:
        return self._benchmark.open_labels(self._gt, self._options, self)

    def score(self, given: Any) -> Result:
        benchmark, options, unit = self._benchmark, self._options, self._benchmark.unit
        labels = self._labels
        with Opening(benchmark) as opening:
            results = benchmark.open_results(given, options, opening, labels)
            labels = labels.facing(results.units) if labels.facing else labels
            results = unit.named_alike(labels, results)
            scored, notes = self._join(labels, results)
            batches = unit.batches(scored, labels, results)
            job = self._job(labels, results, len(batches))
            tasks = [
                self._task(job, labels, results, units, is_first=not place)
                for place, units in enumerate(batches)
            ]
            label = "sequences" if unit.is_sequence else "shards" * job.in_shards
            parts = run_shards(tasks, label, options.jobs, options.scheduler)
        return self._result(job, parts, notes)

    def _join(self, labels: Source, results: Source) -> tuple[Array, list[Note]]:
        unit, chosen = self._benchmark.unit, self._options.selection
        # Arrays cannot name a frame without labels unless they list `frames`.
        keep = chosen.keep_unlabelled or not labels.lists_empty
        found = join(labels.units, results.units, chosen.names, keep)
        check_overlap(found, unit.word)
        if unit.strict and len(found.unlabelled):
            raise DetbenchError(
                f"results on {unit.word}s that the ground truth lacks: {some(found.unlabelled)}"
            )
        return found.scored, join_notes(found, unit.word, chosen, results.lists_empty)

    def _job(self, labels: Source, results: Source, batches: int) -> Job:
        benchmark, options = self._benchmark, self._options
        sides = [
            Written(side.layout(layout), side.box_format, offset)
            for side, layout, offset in zip(
                (labels, results), options.layouts(), options.offsets(), strict=True
            )
        ]
        classes = renamed(labels.classes, sides[0].layout.rename)
        rules = benchmark.rules(options, replace(labels, classes=classes))
        in_shards = labels.rows is not None and results.rows is not None
        for feature, wanted in (("slices", self._slices), ("shards", options.scheduler)):
            if wanted and feature in rules.gaps:
                raise DetbenchError(f"this protocol has no {feature}: {rules.gaps[feature]}")
        if options.scheduler and not in_shards:
            raise DetbenchError("a scheduler needs both sides as Parquet; see `detbench convert`")
        return Job(
            benchmark.unit,
            rules,
            benchmark.to_internal,
            benchmark.hashed,
            sides[0],
            sides[1],
            Reading(sides[1].layout, results.box_format, rules.uses, results.last_guess),
            self._slices,
            in_shards and "shards" not in rules.gaps,
            self._keep_tracks and not in_shards,
            options.jobs if batches == 1 else 1,
        )

    def _task(
        self, job: Job, labels: Source, results: Source, units: Array, is_first: bool
    ) -> Callable[[], Scored]:
        name = str(units[0]) if job.unit.is_sequence else ""
        read_labels = job.unit.reader(labels, units)
        if self._kept is not None and not job.in_shards:
            read_labels = self._kept.setdefault(units.tobytes(), cache(read_labels))
        known = labels.numbering.get(name, {}) if results.by_number else {}
        # A number stands for the labels' class under whatever name the user gives that.
        numbering = dict(zip(known, renamed(known.values(), job.labels.layout.rename), strict=True))
        # The first shard is sample enough for the diagnoses.
        diagnose = self._options.diagnose and (is_first or job.unit.is_sequence)
        read_results = job.unit.reader(results, units)
        return partial(job.score, name, read_labels, read_results, numbering, diagnose)

    def _result(self, job: Job, parts: list[Scored], joining: list[Note]) -> Result:
        rules, jobs = job.rules, self._options.jobs
        ledgers = merged([part.ledgers for part in parts], jobs)
        whole, metrics = ledgers[""], measure(ledgers, jobs)
        rules.meanings.require(metrics)
        headline = rules.headline(whole)
        signature = rules.signature(whole) | self._options.recorded()
        signature |= {"label_layout": own} if (own := changes(job.labels.layout)) else {}
        signature |= {
            "layout": changes(job.results.layout),
            **slice_signature(job.slices),
            job.unit.plural: len(whole.units),
            "ground_truth": f"{sum(part.digest for part in parts) % 2**64:016x}",
        }
        samples = [part.sample for part in parts if part.sample and len(part.sample.results)]
        notes = joining + [note for part in parts for note in part.read_notes]
        notes += [note for part in parts for note in part.diagnoses]
        notes += job.diagnose_sequences(samples)
        notes += diagnoses.census_notes(add_counts(part.census for part in parts), job.reading)
        overall = {key: value for key, value in metrics.items() if "@" not in key}
        sliced = slice_sheets(ledgers, metrics, headline, rules.meanings)
        has_intervals = "intervals" not in rules.gaps
        return Result(
            signature,
            metrics,
            (*notes, *rules.notes(whole), *slice_notes(ledgers)),
            sheets=(*rules.sheets(whole, overall), *sliced),
            headline=tuple(headline),
            details=rules.details(whole),
            ledgers=ledgers if has_intervals else {},
            paired=parts[0].paired,
            objects=whole.objects(),
            plain_curves={} if has_intervals else whole.curves(),
            replay=Replay(rules, job.slices, [part.sequence for part in parts if part.sequence]),
        )
