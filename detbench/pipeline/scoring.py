"""One scoring: open both sides, join them by name, score each batch, merge and present."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import msgspec

from detbench.analysis import coverage
from detbench.analysis.diagnoses import Reading
from detbench.analysis.plausibility import census_notes, column_notes, rename_notes, silent_classes
from detbench.analysis.slices import Slice, slice_notes, slice_sheets, slice_signature
from detbench.analysis.tally import READ, SIDES, tally, tally_notes
from detbench.base.arrays import Array, add_counts
from detbench.base.errors import DetbenchError, count, some
from detbench.base.files import short_name
from detbench.base.notes import COMMON_FRAMES, Cure, Finding, Note, Unscorable
from detbench.base.parallel import both, in_threads
from detbench.data.boxes import locate, locate_typed
from detbench.data.layout import changes, renamed
from detbench.formats.source import Reader, Source
from detbench.pipeline import splits
from detbench.pipeline.interface import Benchmark, Opening
from detbench.pipeline.job import Job, Scored, Written, merged
from detbench.pipeline.joining import (
    SPARSE,
    Missing,
    Selection,
    check_overlap,
    join,
    join_notes,
    missing_results,
)
from detbench.pipeline.options import Options
from detbench.pipeline.units import Unit
from detbench.results.ledger import Ledger, caveats_in, measure
from detbench.results.result import Replay, Result
from detbench.scoring.rules import Rules


class _Joined(NamedTuple):
    """The units to score.

    is_sparse: whether so many have no result that the results may be for a part of them.
    may_be_cut: whether frames without results may not have been run, and no split is stated.
    not_common: the labelled units that `common_frames` has left out.
    rows: for each side, the rows of the units that are not scored.
    """

    scored: Array
    selection: Selection
    is_sparse: bool
    notes: list[Note]
    rows: list[dict[str, int]]
    labels_not_read: int
    may_be_cut: bool
    not_common: int


def _count_rows(unit: Unit, source: Source, names: Array) -> int:
    """Text files are not parsed for this, so a bad row outside the split stops nothing."""
    if source.files:
        texts = (source.files[name].read() for name in names.tolist())
        return sum(bool(line.strip()) for text in texts for line in text.splitlines())
    batches = unit.batches(names, source, source) if len(names) else []
    return sum(len(unit.reader(source, each)().boxes) for each in batches)


def _once_each(notes: list[Note]) -> list[Note]:
    """Merge the notes that repeat for many files."""
    alike: dict[object, list[Note]] = {}
    for note in notes:
        is_each = note.code in (
            "header-skipped",
            "spare-fields",
            "frames-renumbered",
        ) or isinstance(note, Finding)
        alike.setdefault(note.code if is_each else note, []).append(note)
    return [
        msgspec.structs.replace(
            first, message=f"{first.message} So too in {count(len(others), 'more file')}."
        )
        if others != [first] * len(others)
        else first
        for first, *others in alike.values()
    ]


def _input_notes(job: Job, parts: list[Scored], joined: _Joined, options: Options) -> list[Note]:
    checked = [part.checked for part in parts]
    notes = _once_each([note for part in parts for note in part.read_notes])
    notes += coverage.gap_notes([gap for each in checked for gap in each.gaps])
    notes += [note for each in checked for note in each.diagnoses]
    notes += job.diagnose_sequences(
        [c.sample for c in checked if c.sample and len(c.sample.results)]
    )
    census = add_counts(each.census for each in checked)
    notes += census_notes(census, job.rules.uses, options.classes)
    notes += column_notes(census, job.rules.uses)
    subset, tail = coverage.subset_evidence(census, job.unit.word), checked[0].empty_tail
    if evidence := subset or (tail if joined.may_be_cut else None):
        notes.append(missing_results(evidence, are_many=True))
    elif tail:
        notes.append(Note("sparse-results", f"{tail}."))
    left_out = {job.unit.word: joined.not_common, "frame": census["frames left out"]}
    if not job.unit.is_sequence:
        left_out = {job.unit.word: joined.not_common}
    if sizes := [count(size, word) for word, size in left_out.items() if size]:
        notes.append(Note("common-frames", f"Left out {' and '.join(sizes)} that one side lacks."))
    for side, (written, flag) in enumerate(
        [(job.labels, "--gt-rename"), (job.results, "--rename")]
    ):
        seen = add_counts(each.classes[side] for each in checked)
        notes += rename_notes(seen, written.layout.rename, flag)
    return notes


class Labels:
    """What the user gave as ground truth, opened on first use.

    With `keep` they are read only once, however many results are scored.
    """

    def __init__(self, given: Any, opening: Opening, options: Options, keep: bool = False) -> None:
        self.given, self.opening, self._options = given, opening, options
        self.readers: dict[bytes, Reader] | None = {} if keep else None

    @cached_property
    def source(self) -> Source:
        return self.opening.benchmark.open_labels(self.given, self._options, self.opening)


@dataclass(frozen=True, eq=False, repr=False)
class Scoring:
    """Scores results as they are under these options. The notes say what is in doubt.

    keep_details: whether a result holds what only an explanation or a later change of labels
        needs: the boxes and their outcomes, or in shards the causes of the errors.
    sampled: whether a sample of the units is enough.
    """

    benchmark: Benchmark
    labels: Labels
    options: Options
    slices: list[Slice]
    keep_details: bool
    sampled: bool

    def score(self, given: Any, opening: Opening) -> Result:
        benchmark, options, unit = self.benchmark, self.options, self.benchmark.unit
        self.labels.opening.results = begun = given
        if benchmark.read_ahead:
            ahead = partial(benchmark.read_ahead, given, options, opening)
            _, begun = both(lambda: self.labels.source, ahead, options.jobs)
        labels = self.labels.source
        results = benchmark.open_results(begun, options, opening, labels)
        labels = labels.facing(results.units) if labels.facing else labels
        results = unit.named_alike(labels, results)
        joined = self._join(labels, results)
        batches = unit.batches(joined.scored, labels, results)
        job = self._job(labels, results, len(batches), joined.is_sparse)
        # Rules that look at all frames at once cannot take them in shards.
        batches = batches if unit.is_sequence or job.in_shards else [joined.scored]
        batches = unit.some_batches(batches) if self.sampled else batches
        tasks = [
            self._task(job, labels, results, units, is_first=not place)
            for place, units in enumerate(batches)
        ]
        parts, reduced = self._run(job, tasks, batches, joined.scored)
        result = self._result(job, parts, reduced, joined)
        inputs = {"labels": short_name(self.labels.given), "results": short_name(given)}
        return replace(result, inputs=inputs)

    def _run(
        self, job: Job, tasks: list[Callable[[Job], Scored]], batches: list[Array], units: Array
    ) -> tuple[list[Scored], Mapping[str, Ledger]]:
        """What each batch has scored, and the ledgers if a cluster has reduced them."""
        options = self.options
        if options.scheduler is None or self.sampled:
            return in_threads(lambda task: task(job), tasks, options.jobs, job.batch_word), {}
        from detbench.pipeline.remote import score_on
        from detbench.pipeline.workers import connected

        with connected(options.scheduler) as cluster:
            return score_on(cluster, job, tasks, batches, units, options.keep_ledger)

    def _units(self, labels: Source, results: Source) -> tuple[Array | None, list[Note]]:
        """The units to score, unless it is all the labelled ones."""
        options, chosen = self.options, self.options.selection
        names, notes = chosen.among(labels.units, results.units), list[Note]()
        if not chosen.is_stated and (split := self._known_split(labels, results)):
            size = count(len(split.units), self.benchmark.unit.word)
            cure = Cure(f"score only those {size}", {}, split.name)
            notes.append(Finding("known-split", f"The results cover {split.name}.", (cure,)))
            names = None if options.as_is else split.units
        if options.common_frames:
            common = splits.common_units(labels.units, results.units, self._drive_of(results))
            if not len(common):
                raise DetbenchError(f"the two sides have no {self.benchmark.unit.word} in common")
            names = common if names is None else names[locate_typed(common, names) >= 0]
        return names, notes

    def _drive_of(self, results: Source) -> Callable[[str], str] | None:
        is_by_boxes = not (self.benchmark.unit.is_sequence or results.lists_empty)
        return self.options.selection.group_of if is_by_boxes else None

    def _known_split(self, labels: Source, results: Source) -> splits.KnownSplit | None:
        if split := splits.known_split(labels, results, self.options.selection.known):
            return split
        if not self.benchmark.unit.is_sequence:
            return splits.listed_split(self.labels.given, self.labels.opening, labels, results)
        video_of = self.benchmark.group_of
        return splits.one_copy(labels.units, results.units, video_of) if video_of else None

    def _join(self, labels: Source, results: Source) -> _Joined:
        unit, chosen = self.benchmark.unit, self.options.selection
        names, notes = self._units(labels, results)
        # Arrays cannot name a frame without labels unless they list `frames`.
        keep = chosen.keep_unlabelled or not labels.lists_empty
        found = join(labels.units, results.units, names, keep)
        check_overlap(found, unit.word)
        if unit.strict and len(found.unlabelled) and not self.options.common_frames:
            message = (
                f"results on {unit.word}s that the ground truth lacks: {some(found.unlabelled)}"
            )
            raise Unscorable(Finding("partial-labels", message, (COMMON_FRAMES,)))
        notes += join_notes(found, unit, chosen, results.lists_empty, labels.split)
        # What --common-frames leaves is no stated split.
        is_known = any(note.code == "known-split" for note in notes) and not self.options.as_is
        chosen = chosen._replace(names_split=chosen.names_split or is_known)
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
        may_be_cut = not (results.lists_empty or chosen.is_stated)
        is_sparse = may_be_cut and found.share_missing > SPARSE
        unread = 0 if labels.in_memory else len(spare)
        not_common = len(spare) if self.options.common_frames and not chosen.is_stated else 0
        return _Joined(found.scored, chosen, is_sparse, notes, rows, unread, may_be_cut, not_common)

    def _job(self, labels: Source, results: Source, batches: int, is_sparse: bool) -> Job:
        benchmark, options = self.benchmark, self.options
        layouts = options.layouts()
        sides = [
            Written(side.layout(layout), side.box_format, offset)
            for side, layout, offset in zip(
                (labels, results), layouts, options.offsets(), strict=True
            )
        ]
        classes = renamed(labels.classes, sides[0].layout.rename)
        rules = benchmark.rules(options, replace(labels, classes=classes))
        in_shards = labels.rows is not None and results.rows is not None
        for feature, wanted in (("slices", self.slices), ("shards", options.scheduler)):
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
            Reading(sides[1].layout, results.box_format, rules.uses, bool(results.size_columns)),
            self.slices,
            in_shards and "shards" not in rules.gaps,
            self.keep_details,
            options.jobs if batches == 1 else 1,
            options.common_frames,
            is_sparse and options.diagnose,
        )

    def _task(
        self, job: Job, labels: Source, results: Source, units: Array, is_first: bool
    ) -> Callable[[Job], Scored]:
        name = str(units[0]) if job.unit.is_sequence else ""
        read_labels = job.unit.reader(labels, units)
        if self.labels.readers is not None and not job.in_shards:
            read_labels = self.labels.readers.setdefault(units.tobytes(), cache(read_labels))
        numbering = labels.numbering.get(name, {}) if results.by_number else {}
        # The first shard is sample enough for the diagnoses.
        diagnose = self.options.diagnose and (is_first or job.unit.is_sequence)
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
        rules, jobs = job.rules, self.options.jobs
        checked = [part.checked for part in parts]
        ledgers = reduced or merged([part.ledgers for part in parts], jobs)
        whole, metrics = ledgers[""], measure(ledgers, jobs)
        rules.meanings.require(metrics)
        headline = rules.headline(whole)
        signature = rules.signature(whole) | self.options.recorded()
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
        notes = joined.notes + _input_notes(job, parts, joined, self.options)
        notes += self._scoring_notes(rules, whole, rows, headline)
        notes = [n.note(joined.selection) if isinstance(n, Missing) else n for n in notes]
        overall = {key: value for key, value in metrics.items() if "@" not in key}
        sliced = slice_sheets(ledgers, metrics, headline, rules.meanings)
        has_intervals = "intervals" not in rules.gaps
        caveats = {"caveats": marked} if (marked := caveats_in(ledgers)) else {}
        return Result(
            signature,
            metrics,
            (*notes, *slice_notes(ledgers)),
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

    def _scoring_notes(
        self, rules: Rules, ledger: Ledger, rows: Mapping[str, Any], headline: list[str]
    ) -> list[Note]:
        warnings = {
            (side, reason): warning
            for (side, reason), warning in rules.exclusion_warnings.items()
            if not (self.options.classes and reason == "class not scored")
        }
        notes = tally_notes(rows, warnings) + rules.notes(ledger)
        has_mean = any(key.startswith("all/") for key in headline)
        return notes + (silent_classes(ledger.by_class()) if has_mean else [])
