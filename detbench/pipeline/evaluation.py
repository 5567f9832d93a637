"""The one pipeline: open both sides, join them by name, score each batch, merge and present."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from detbench.analysis import diagnoses
from detbench.analysis.diagnoses import Reading
from detbench.analysis.plausibility import column_notes, rename_notes
from detbench.analysis.slices import parse_slices, slice_notes, slice_sheets, slice_signature
from detbench.analysis.tally import READ, SIDES, tally, tally_notes
from detbench.base.arrays import Array, add_counts
from detbench.base.errors import DetbenchError, count, some
from detbench.base.files import short_name
from detbench.base.parallel import both, in_threads
from detbench.data.boxes import locate
from detbench.data.layout import Layout, as_layout, changes, overlay, renamed
from detbench.formats.source import Reader, Source
from detbench.pipeline.interface import Benchmark, Opening
from detbench.pipeline.job import Job, Scored, Written, merged
from detbench.pipeline.joining import check_overlap, join, join_notes
from detbench.pipeline.options import Options
from detbench.pipeline.units import Unit
from detbench.results.ledger import Ledger, caveats_in, measure
from detbench.results.result import Note, Replay, Result


class _Joined(NamedTuple):
    """`rows` tallies, for each side, the rows of the units that are not scored."""

    scored: Array
    notes: list[Note]
    rows: list[dict[str, int]]
    labels_not_read: int


def _count_rows(unit: Unit, source: Source, names: Array) -> int:
    """Text files are not parsed for this, so a bad row outside the split stops nothing."""
    if source.files:
        texts = (source.files[name].read() for name in names.tolist())
        return sum(bool(line.strip()) for text in texts for line in text.splitlines())
    batches = unit.batches(names, source, source) if len(names) else []
    return sum(len(unit.reader(source, each)().boxes) for each in batches)


def _once_each(notes: list[Note]) -> list[Note]:
    """What the reader says of the shape of every file is said once."""
    alike: dict[object, list[Note]] = {}
    for note in notes:
        is_each = note.code in ("header-skipped", "spare-fields")
        alike.setdefault(note.code if is_each else note, []).append(note)
    return [
        Note(
            first.code,
            first.message
            + f" So too in {count(len(others), 'more file')}." * (others != [first] * len(others)),
        )
        for first, *others in alike.values()
    ]


def _input_notes(job: Job, parts: list[Scored]) -> list[Note]:
    checked = [part.checked for part in parts]
    notes = _once_each([note for part in parts for note in part.read_notes])
    notes += [note for each in checked for note in each.diagnoses]
    notes += job.diagnose_sequences(
        [c.sample for c in checked if c.sample and len(c.sample.results)]
    )
    census = add_counts(each.census for each in checked)
    notes += diagnoses.census_notes(census, job.reading) + column_notes(census, job.rules.uses)
    for side, (written, flag) in enumerate(
        [(job.labels, "--gt-rename"), (job.results, "--rename")]
    ):
        seen = add_counts(each.classes[side] for each in checked)
        notes += rename_notes(seen, written.layout.rename, flag)
    return notes


class Evaluation(Opening):
    """A benchmark with its labels open, to score results against within a `with` block.

    With `keep_labels` the labels are read only once, however many results are scored. With
    `keep_details` a result holds what only an explanation or a later change of labels needs: the
    boxes and their outcomes, or in shards the causes of the errors.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        gt: Any,
        options: Options,
        keep_labels: bool = False,
        keep_details: bool = True,
    ) -> None:
        super().__init__(benchmark)
        edges = next(iter(benchmark.protocols.values())).slice_edges
        self._options, self._slices = options, parse_slices(options.slices, edges)
        self._kept: dict[bytes, Reader] | None = {} if keep_labels else None
        self._gt, self._keep_details = gt, keep_details

    @cached_property
    def _labels(self) -> Source:
        return self._benchmark.open_labels(self._gt, self._options, self)

    def score(self, given: Any, layout: Layout | None = None) -> Result:
        """`layout` is laid over that of the options, for these results alone."""
        benchmark, options, unit = self._benchmark, self._options, self._benchmark.unit
        self.results = given
        with Opening(benchmark) as opening:
            begun = given
            if benchmark.read_ahead:
                ahead = partial(benchmark.read_ahead, given, options, opening)
                _, begun = both(lambda: self._labels, ahead, options.jobs)
            labels = self._labels
            results = benchmark.open_results(begun, options, opening, labels)
            labels = labels.facing(results.units) if labels.facing else labels
            results = unit.named_alike(labels, results)
            joined = self._join(labels, results)
            batches = unit.batches(joined.scored, labels, results)
            job = self._job(labels, results, len(batches), as_layout(layout))
            # Rules that look at all frames at once cannot take them in shards.
            batches = batches if unit.is_sequence or job.in_shards else [joined.scored]
            tasks = [
                self._task(job, labels, results, units, is_first=not place)
                for place, units in enumerate(batches)
            ]
            parts, reduced = self._run(job, tasks, batches, joined.scored)
        inputs = {"labels": short_name(self._gt), "results": short_name(given)}
        return replace(self._result(job, parts, reduced, joined), inputs=inputs)

    def _run(
        self, job: Job, tasks: list[Callable[[Job], Scored]], batches: list[Array], units: Array
    ) -> tuple[list[Scored], Mapping[str, Ledger]]:
        """What each batch has scored, and the ledgers if a cluster has reduced them."""
        options = self._options
        if options.scheduler is None:
            return in_threads(lambda task: task(job), tasks, options.jobs, job.batch_word), {}
        from detbench.pipeline.remote import score_on
        from detbench.pipeline.workers import connected

        with connected(options.scheduler) as cluster:
            return score_on(cluster, job, tasks, batches, units, options.keep_ledger)

    def _join(self, labels: Source, results: Source) -> _Joined:
        unit, chosen = self._benchmark.unit, self._options.selection
        # Arrays cannot name a frame without labels unless they list `frames`.
        keep = chosen.keep_unlabelled or not labels.lists_empty
        found = join(labels.units, results.units, chosen.among(labels.units, results.units), keep)
        check_overlap(found, unit.word)
        if unit.strict and len(found.unlabelled):
            raise DetbenchError(
                f"results on {unit.word}s that the ground truth lacks: {some(found.unlabelled)}"
            )
        notes = join_notes(found, unit.word, chosen, results.lists_empty, labels.split)
        taken_as_empty = found.scored[locate(labels.units, found.scored) < 0]
        if len(taken_as_empty) and labels.names_files and not chosen.keep_unlabelled:
            message = (
                f"No label file for {count(len(taken_as_empty), unit.word)} "
                f"({some(taken_as_empty)}), so their results count as false. If they do hold "
                "objects, check the files' names."
            )
            notes.append(Note("no-ground-truth", message))
        spare = labels.units[locate(found.scored, labels.units) < 0]
        unscored = [
            {"outside the split": _count_rows(unit, labels, spare) if labels.in_memory else 0},
            {"outside the split": _count_rows(unit, results, found.outside_split)},
        ]
        reason = "outside the split" if labels.split else "unpaired file"
        unscored[1] = add_counts(
            [unscored[1], {reason: _count_rows(unit, results, found.unlabelled)}]
        )
        rows = [{READ: sum(own.values()), **own} for own in unscored]
        return _Joined(found.scored, notes, rows, 0 if labels.in_memory else len(spare))

    def _job(self, labels: Source, results: Source, batches: int, own: Layout) -> Job:
        benchmark, options = self._benchmark, self._options
        of_labels, of_results = options.layouts()
        layouts = of_labels, overlay(of_results, own)
        labels = replace(labels, implied=options.without_stated(labels.implied, "gt_"))
        own_format, results = (
            results.implied,
            replace(results, implied=options.without_stated(results.implied)),
        )
        sides = [
            Written(side.layout(layout), side.box_format, offset)
            for side, layout, offset in zip(
                (labels, results), layouts, options.offsets(), strict=True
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
            Reading(sides[1].layout, results.box_format, rules.uses, own_format),
            self._slices,
            in_shards and "shards" not in rules.gaps,
            self._keep_details,
            options.jobs if batches == 1 else 1,
        )

    def _task(
        self, job: Job, labels: Source, results: Source, units: Array, is_first: bool
    ) -> Callable[[Job], Scored]:
        name = str(units[0]) if job.unit.is_sequence else ""
        read_labels = job.unit.reader(labels, units)
        if self._kept is not None and not job.in_shards:
            read_labels = self._kept.setdefault(units.tobytes(), cache(read_labels))
        numbering = labels.numbering.get(name, {}) if results.by_number else {}
        # The first shard is sample enough for the diagnoses.
        diagnose = self._options.diagnose and (is_first or job.unit.is_sequence)
        read_results = job.unit.reader(results, units)
        return partial(
            Job.score,
            name=name,
            read_labels=read_labels,
            read_results=read_results,
            numbering=numbering,
            diagnose=diagnose,
        )

    def _result(
        self, job: Job, parts: list[Scored], reduced: Mapping[str, Ledger], joined: _Joined
    ) -> Result:
        rules, jobs = job.rules, self._options.jobs
        checked = [part.checked for part in parts]
        ledgers = reduced or merged([part.ledgers for part in parts], jobs)
        whole, metrics = ledgers[""], measure(ledgers, jobs)
        rules.meanings.require(metrics)
        headline = rules.headline(whole)
        signature = rules.signature(whole) | self._options.recorded()
        signature |= {"label_layout": own} if (own := changes(job.labels.layout)) else {}
        signature |= {
            "layout": changes(job.results.layout),
            **slice_signature(job.slices),
            # Rules under which results can add units count only the labelled ones.
            job.unit.plural: signature.get(job.unit.plural, len(whole.units)),
            "ground_truth": f"{sum(each.digest for each in checked) % 2**64:016x}",
        }
        rows = {
            side: tally(add_counts([joined.rows[at], *(part.rows[at] for part in parts)]), unread)
            for at, (side, unread) in enumerate(
                zip(SIDES, (joined.labels_not_read, 0), strict=True)
            )
        }
        notes = joined.notes + _input_notes(job, parts)
        overall = {key: value for key, value in metrics.items() if "@" not in key}
        sliced = slice_sheets(ledgers, metrics, headline, rules.meanings)
        has_intervals = "intervals" not in rules.gaps
        caveats = {"caveats": marked} if (marked := caveats_in(ledgers)) else {}
        return Result(
            signature,
            metrics,
            (*notes, *tally_notes(rows, rules.cures), *rules.notes(whole), *slice_notes(ledgers)),
            sheets=(*rules.sheets(whole, overall), *sliced),
            headline=tuple(headline),
            details={"rows": rows, **rules.details(whole), **caveats},
            ledgers=ledgers if has_intervals and not reduced else {},
            reduced=reduced.get(""),
            paired=parts[0].paired,
            objects=whole.objects(),
            plain_curves={} if has_intervals else whole.curves(),
            replay=Replay(rules, job.slices, [part.sequence for part in parts if part.sequence]),
        )
