"""One scoring: open both sides, join them by name and score each batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from detbench.analysis.diagnoses import DiagnosisContext
from detbench.analysis.row_counts import READ
from detbench.base.arrays import Array, add_counts
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import short_name
from detbench.base.notes import COMMON_FRAMES, Cure, Finding, Note, Unscorable
from detbench.base.parallel import in_threads
from detbench.core.run import Run
from detbench.core.slices import Slice
from detbench.data.boxes import locate, locate_typed
from detbench.data.layout import renamed
from detbench.formats.source import Files, InMemory, Reader, Shards, Source
from detbench.pipeline.assemble import Joined, assemble
from detbench.pipeline.benchmark import AnyBenchmark, Input
from detbench.pipeline.job import Executor, InputFormat, Job, Reduced, Scored
from detbench.pipeline.join import SPARSE, check_overlap, join, join_notes
from detbench.pipeline.options import Options
from detbench.pipeline.splits import KnownSplit, common_units, known_split, listed_split, one_copy
from detbench.pipeline.units import Unit


def _count_rows(unit: Unit, source: Source, names: Array) -> int:
    """Text files are not parsed for this, so a bad row outside the split stops nothing."""
    if isinstance(source.storage, Files) and source.storage.texts:
        texts = (source.storage.texts[name].read() for name in names.tolist())
        return sum(bool(line.strip()) for text in texts for line in text.splitlines())
    batches = unit.batches(names, source, source) if len(names) else []
    return sum(len(unit.reader(source, each)().boxes) for each in batches)


@dataclass(frozen=True, eq=False, repr=False)
class Scoring:
    """Scores results as they are under these options. The notes say what is in doubt.

    gt_readers: where to keep the labels that have been read, if further results will need them.
    keep_details: whether a result holds what only an explanation or a later change of labels
        needs: the boxes and their outcomes, or in shards the causes of the errors.
    sampled: whether a sample of the units is enough.
    """

    benchmark: AnyBenchmark
    gt: Input
    dt: Input
    gt_readers: dict[bytes, Reader] | None
    options: Options
    slices: list[Slice]
    keep_details: bool
    sampled: bool
    cluster: Executor | None

    def score(self) -> Run:
        options, unit = self.options, self.benchmark.unit
        labels, results = self.benchmark.open(self.gt, self.dt, options)
        assert labels and results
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
        result = assemble(job, parts, reduced, joined, options)
        inputs = {"labels": short_name(self.gt.given), "results": short_name(self.dt.given)}
        return replace(result, inputs=inputs)

    def _run(
        self, job: Job, tasks: list[Callable[[Job], Scored]], batches: list[Array], units: Array
    ) -> tuple[list[Scored], Reduced | None]:
        """What each batch has scored, and the ledgers if a cluster has reduced them."""
        if self.cluster is None or self.sampled:
            return in_threads(lambda task: task(job), tasks, job.batch_word), None
        return self.cluster(job, tasks, batches, units)

    def _units(self, labels: Source, results: Source) -> tuple[Array | None, list[Note]]:
        """The units to score, unless it is all the labelled ones."""
        options, chosen = self.options, self.options.selection
        names, notes = chosen.among(labels.units, results.units), list[Note]()
        if not chosen.is_stated and (split := self._known_split(labels, results)):
            size = pluralise(len(split.units), self.benchmark.unit.word)
            cure = Cure(f"score only those {size}", {}, split.name)
            notes.append(Finding("known-split", f"The results cover {split.name}.", (cure,)))
            names = None if options.as_is else split.units
        if options.common_frames:
            common = common_units(labels.units, results.units, self._drive_of(results))
            if not len(common):
                raise DetbenchError(f"the two sides have no {self.benchmark.unit.word} in common")
            names = common if names is None else names[locate_typed(common, names) >= 0]
        return names, notes

    def _drive_of(self, results: Source) -> Callable[[str], str] | None:
        is_by_boxes = not (self.benchmark.unit.is_sequence or results.origin.lists_empty)
        return self.options.selection.group_of if is_by_boxes else None

    def _known_split(self, labels: Source, results: Source) -> KnownSplit | None:
        if split := known_split(labels, results, self.options.selection.known):
            return split
        if not self.benchmark.unit.is_sequence:
            return listed_split(self.gt, labels, results)
        video_of = self.benchmark.group_of
        return one_copy(labels.units, results.units, video_of) if video_of else None

    def _join(self, labels: Source, results: Source) -> Joined:
        unit, chosen = self.benchmark.unit, self.options.selection
        names, notes = self._units(labels, results)
        # Arrays cannot name a frame without labels unless they list `frames`.
        keep = chosen.keep_unlabelled or not labels.origin.lists_empty
        found = join(labels.units, results.units, names, keep)
        check_overlap(found, unit.word)
        if unit.strict and len(found.unlabelled) and not self.options.common_frames:
            message = (
                f"results on {unit.word}s that the ground truth lacks: "
                f"{first_few(found.unlabelled)}"
            )
            raise Unscorable(Finding("partial-labels", message, (COMMON_FRAMES,)))
        notes += join_notes(found, unit, chosen, results.origin.lists_empty, labels.origin.split)
        # What --common-frames leaves is no stated split.
        is_known = any(note.code == "known-split" for note in notes) and not self.options.as_is
        chosen = chosen._replace(names_split=chosen.names_split or is_known)
        taken_as_empty = found.scored[locate(labels.units, found.scored) < 0]
        is_in_memory = isinstance(labels.storage, InMemory)
        names_files = isinstance(labels.storage, InMemory) and labels.storage.names_files
        if len(taken_as_empty) and names_files and not chosen.keep_unlabelled:
            message = (
                f"No label file for {pluralise(len(taken_as_empty), unit.word)} "
                f"({first_few(taken_as_empty)}), so their results count as false. If they do hold "
                "objects, check the files' names."
            )
            notes.append(Note("no-ground-truth", message))
        spare = labels.units[locate(found.scored, labels.units) < 0]
        unscored = [
            {"outside the split": _count_rows(unit, labels, spare) if is_in_memory else 0},
            {"outside the split": _count_rows(unit, results, found.outside_split)},
        ]
        reason = "outside the split" if labels.origin.split else "unpaired file"
        unscored[1] = add_counts(
            [unscored[1], {reason: _count_rows(unit, results, found.unlabelled)}]
        )
        rows = [{READ: sum(own.values()), **own} for own in unscored]
        may_be_cut = not (results.origin.lists_empty or chosen.is_stated)
        is_sparse = may_be_cut and found.share_missing > SPARSE
        unread = 0 if is_in_memory else len(spare)
        not_common = len(spare) if self.options.common_frames and not chosen.is_stated else 0
        return Joined(found.scored, chosen, is_sparse, notes, rows, unread, may_be_cut, not_common)

    def _job(self, labels: Source, results: Source, batches: int, is_sparse: bool) -> Job:
        benchmark, options = self.benchmark, self.options
        layouts = options.layouts()
        sides = [
            InputFormat(side.layout(layout), side.box_format, offset)
            for side, layout, offset in zip(
                (labels, results), layouts, options.offsets(), strict=True
            )
        ]
        classes = renamed(labels.origin.classes, sides[0].layout.rename)
        rules = benchmark.rules(options, labels.with_origin(classes=classes))
        in_shards = isinstance(labels.storage, Shards) and isinstance(results.storage, Shards)
        for feature, wanted in (("slices", self.slices), ("shards", options.scheduler)):
            if wanted and feature in rules.unsupported:
                raise DetbenchError(f"this protocol has no {feature}: {rules.unsupported[feature]}")
        if options.scheduler and not in_shards:
            raise DetbenchError("a scheduler needs both sides as Parquet; see `detbench convert`")
        return Job(
            benchmark.unit,
            rules,
            benchmark.to_internal,
            benchmark.hashed,
            sides[0],
            sides[1],
            DiagnosisContext(
                sides[1].layout, results.box_format, rules.requirements, bool(results.size_columns)
            ),
            self.slices,
            in_shards and "shards" not in rules.unsupported,
            self.keep_details,
            options.common_frames,
            is_sparse and options.diagnose,
        )

    def _task(
        self, job: Job, labels: Source, results: Source, units: Array, is_first: bool
    ) -> Callable[[Job], Scored]:
        name = str(units[0]) if job.unit.is_sequence else ""
        read_labels = job.unit.reader(labels, units)
        if self.gt_readers is not None and not job.in_shards:
            read_labels = self.gt_readers.setdefault(units.tobytes(), cache(read_labels))
        numbering = labels.origin.numbering.get(name, {}) if results.origin.by_number else {}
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
