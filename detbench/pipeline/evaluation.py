"""The one way in to scoring, for the command line, Python, suites and leaderboards."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from detbench.analysis.diagnoses import DiagnosisContext
from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import short_name
from detbench.base.notes import COMMON_FRAMES, SWAP, Cure, Finding, Note, Unscorable
from detbench.base.parallel import in_threads, using_jobs
from detbench.core.run import Run
from detbench.core.slices import Slice, parse_slices, with_values
from detbench.data.boxes import locate, locate_typed
from detbench.data.layout import renamed
from detbench.formats.source import Files, InMemory, Reader, Shards, Source
from detbench.kernels.boundary import compiled_module
from detbench.pipeline.assemble import Joined, Unscored, assemble
from detbench.pipeline.benchmark import AnyBenchmark, Input, OpenFiles
from detbench.pipeline.findings import Findings, Refusal
from detbench.pipeline.hints import ROUTE, Caller, Changes
from detbench.pipeline.job import Executor, InputFormat, Job, Scored
from detbench.pipeline.join import SPARSE, Join, join, join_notes
from detbench.pipeline.options import Options
from detbench.pipeline.splits import KnownSplit, common_units, known_split, listed_split, one_copy
from detbench.pipeline.units import Unit


def _count_rows(unit: Unit, source: Source, names: Array) -> int:
    """The rows of some units. Text is not parsed, so a bad row outside the split stops nothing."""
    if isinstance(source.storage, Files) and source.storage.texts:
        texts = (source.storage.texts[name].read() for name in names.tolist())
        return sum(bool(line.strip()) for text in texts for line in text.splitlines())
    batches = unit.batches(names, source, source) if len(names) else []
    return sum(len(unit.reader(source, units)().boxes) for units in batches)


def _unscored_rows(unit: Unit, gt: Source, dt: Source, units: Join) -> list[Unscored]:
    """The rows of the units that are not scored, for each side. No labels are read for this."""
    if isinstance(gt.storage, InMemory):
        gt_rows = Unscored({"outside the split": _count_rows(unit, gt, units.unscored_gt)})
    else:
        gt_rows = Unscored({}, units_not_read=len(units.unscored_gt))
    dt_rows = Counter({"outside the split": _count_rows(unit, dt, units.outside_split)})
    reason = "outside the split" if gt.origin.split else "unpaired file"
    dt_rows[reason] += _count_rows(unit, dt, units.unlabelled)
    return [gt_rows, Unscored(dt_rows)]


def _one_drive(frame: str) -> str:
    return ""


def _axes_notes(gt: Source, dt: Source, options: Options) -> list[Note]:
    """The finding that the two formats have the axes of different sensors."""
    axes = {"gt_axes": gt.origin.implied.axes, "axes": dt.origin.implied.axes}
    is_stated = any(layout.axes for layout in options.layouts())
    if (
        set(axes.values()) != {"camera", "lidar"}
        or is_stated
        or "box3d" not in options.needs.shapes
    ):
        return []
    camera, lidar = ("labels", "results") if axes["axes"] == "lidar" else ("results", "labels")
    message = (
        f"The {camera} are in a camera's axes and the {lidar} in a LiDAR's. Two sensors stand "
        "apart, so move the boxes with the calibration first."
    )
    return [Finding("sensor-frame", message, (Cure("take both for one origin", axes),))]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scoring:
    """One scoring of the results as they are under these options. The notes say what is in doubt.

    gt_readers: where to keep the labels that have been read, if further results will need them.
    keep_details: whether a result holds what only an explanation or a later change of labels
        needs: the boxes and their outcomes, or in shards the causes of the errors.
    needs_boxes: whether to refuse a run in shards, which keeps no boxes.
    sampled: whether a sample of the units is enough.
    """

    benchmark: AnyBenchmark
    gt_input: Input
    dt_input: Input
    gt_readers: dict[bytes, Reader] | None
    options: Options
    slices: list[Slice]
    keep_details: bool
    needs_boxes: bool
    sampled: bool
    cluster: Executor | None

    def score(self) -> Run:
        unit = self.benchmark.unit
        # Loading the kernels takes many system calls, which are slow beside a busy thread.
        compiled_module()
        gt, dt = self.benchmark.open(self.gt_input, self.dt_input, self.options)
        assert gt and dt
        dt = unit.named_alike(gt, dt)
        joined = self._join(gt, dt)
        job = self._job(gt, dt, joined)
        unscored = _unscored_rows(unit, gt, dt, joined.units)

        scored = joined.units.scored
        # Rules that look at all frames at once cannot take them in shards.
        batches = unit.batches(scored, gt, dt) if unit.is_sequence or job.in_shards else [scored]
        if self.sampled:
            batches = unit.some_batches(batches)
        tasks = [self._task(job, gt, dt, units, units is batches[0]) for units in batches]
        if self.cluster is None or self.sampled:
            parts, reduced = in_threads(lambda task: task(job), tasks, job.batch_word), None
        else:
            parts, reduced = self.cluster(job, tasks, batches, scored)

        run = assemble(job, parts, reduced, joined, unscored, self.options)
        gt_name, dt_name = short_name(self.gt_input.given), short_name(self.dt_input.given)
        return replace(run, inputs={"labels": gt_name, "results": dt_name})

    def _join(self, gt: Source, dt: Source) -> Joined:
        """Choose the units to score, and pair the two sides' units by name."""
        unit, options, selection = self.benchmark.unit, self.options, self.options.selection
        notes: list[Note] = []
        split = selection.among(gt.units, dt.units)  # None stands for all labelled units
        if not selection.is_stated and (known := self._known_split(gt, dt)):
            size = pluralise(len(known.units), unit.word)
            cure = Cure(f"score only those {size}", {}, known.name)
            notes.append(Finding("known-split", f"The results cover {known.name}.", (cure,)))
            if not options.as_is:
                split, selection = known.units, selection._replace(names_split=True)
        if options.common_frames:
            # What this leaves is no stated split, so the selection stays as it is.
            common = self._common_units(gt, dt)
            split = common if split is None else split[locate_typed(common, split) >= 0]

        # Arrays cannot name a frame without labels unless they list `frames`.
        keep_unlabelled = selection.keep_unlabelled or not gt.origin.lists_empty
        units = join(gt.units, dt.units, split, keep_unlabelled, unit.word)
        if unit.strict and len(units.unlabelled) and not options.common_frames:
            names = first_few(units.unlabelled)
            message = f"results on {unit.word}s that the ground truth lacks: {names}"
            raise Unscorable(Finding("partial-labels", message, (COMMON_FRAMES,)))
        notes += join_notes(units, unit, selection, gt, dt)
        may_be_cut = not (dt.origin.lists_empty or selection.is_stated)
        labelled = int(np.count_nonzero(locate(gt.units, units.scored) >= 0))
        notes += _axes_notes(gt, dt, options)
        is_own = gt.origin.by_rows and gt.origin.implied.axes == "lidar"
        return Joined(
            units,
            selection,
            notes,
            may_be_cut,
            labelled if gt.origin.by_rows else None,
            is_own,
            gt.origin,
        )

    def _known_split(self, gt: Source, dt: Source) -> KnownSplit | None:
        if split := known_split(gt, dt, self.options.selection.known):
            return split
        if not self.benchmark.unit.is_sequence:
            return listed_split(self.gt_input, gt, dt)
        video_of = self.benchmark.group_of
        return one_copy(gt.units, dt.units, video_of) if video_of else None

    def _common_units(self, gt: Source, dt: Source) -> Array:
        unit = self.benchmark.unit
        is_named_by_boxes = not (unit.is_sequence or dt.origin.lists_empty)
        drive_of = self.options.selection.group_of if is_named_by_boxes else None
        if is_named_by_boxes and gt.origin.by_rows and not drive_of:
            # A labelled frame in which nothing was found is no frame that the results lack.
            drive_of = _one_drive
        common = common_units(gt.units, dt.units, drive_of)
        if not len(common):
            raise DetbenchError(f"the two sides have no {unit.word} in common")
        return common

    def _job(self, gt: Source, dt: Source, joined: Joined) -> Job:
        """Settle the formats and the rules, and refuse what cannot be done with them."""
        benchmark, options = self.benchmark, self.options
        gt_layout, dt_layout = options.layouts()
        gt_offset, dt_offset = options.offsets()
        gt_format = InputFormat(gt.layout(gt_layout), gt.box_format, gt_offset)
        dt_format = InputFormat(dt.layout(dt_layout), dt.box_format, dt_offset)
        classes = renamed(gt.origin.classes, gt_format.layout.rename)
        rules = benchmark.rules(options, gt.with_origin(classes=classes))

        for feature, wanted in (("slices", self.slices), ("shards", options.scheduler)):
            if wanted and feature in rules.unsupported:
                raise DetbenchError(f"this protocol has no {feature}: {rules.unsupported[feature]}")
        is_parquet = isinstance(gt.storage, Shards) and isinstance(dt.storage, Shards)
        if options.scheduler and not is_parquet:
            raise DetbenchError("a scheduler needs both sides as Parquet; see `detbench convert`")
        in_shards = is_parquet and "shards" not in rules.unsupported
        if in_shards and self.needs_boxes:
            raise Refusal(
                "Parquet on both sides is scored in shards, which keep no boxes; for a table of "
                "boxes or a tracker's --explain, give one side as text"
            )

        return Job(
            unit=benchmark.unit,
            rules=rules,
            to_internal=benchmark.to_internal,
            hashed=benchmark.hashed,
            gt_format=gt_format,
            dt_format=dt_format,
            diagnosis_context=DiagnosisContext(
                dt_format.layout, dt.box_format, rules.requirements, bool(dt.size_columns)
            ),
            slices=with_values(self.slices, getattr(gt.storage, "sliced", {})),
            in_shards=in_shards,
            keeps_details=self.keep_details,
            common_frames=options.common_frames,
            is_sparse=options.diagnose
            and joined.may_be_cut
            and joined.units.share_missing > SPARSE,
            labels_by_rows=options.diagnose and gt.origin.by_rows and not gt.origin.lists_empty,
            labels_are_tracks=gt.origin.of_sequences and rules.is_detection and not self.sampled,
            free_frames=gt.origin.by_rows and dt.origin.by_rows,
        )

    def _task(
        self, job: Job, gt: Source, dt: Source, units: Array, is_first: bool
    ) -> Callable[[Job], Scored]:
        """The call that scores one batch. For shards it pickles, to run on any worker."""
        name = str(units[0]) if job.unit.is_sequence else ""
        read_gt = job.unit.reader(gt, units)
        if self.gt_readers is not None and not job.in_shards:
            read_gt = self.gt_readers.setdefault(units.tobytes(), cache(read_gt))
        return partial(
            Job.score,
            name=name,
            read_gt=read_gt,
            read_dt=job.unit.reader(dt, units),
            numbering=gt.origin.numbering.get(name, {}) if dt.origin.by_number else {},
            # The first shard is sample enough for the diagnoses.
            diagnose=self.options.diagnose and (is_first or job.unit.is_sequence),
        )


class Evaluation(OpenFiles):
    """A benchmark with its labels open, to score results against within a `with` block.

    With `keep_labels` the labels are read only once, however many results are scored.
    `keep_details` and `needs_boxes` are as in `Scoring`. `cluster` serves the option `scheduler`.
    """

    def __init__(
        self,
        benchmark: AnyBenchmark,
        gt: Any,
        options: Options,
        keep_labels: bool = False,
        keep_details: bool = True,
        cluster: Executor | None = None,
        needs_boxes: bool = False,
    ) -> None:
        super().__init__()
        self._benchmark, self._options, self._cluster = benchmark, options, cluster
        edges = next(iter(benchmark.protocols.values())).slice_edges
        self._slices = parse_slices(options.slices, edges)
        self._keep_details, self._needs_boxes = keep_details, needs_boxes
        self._gt = benchmark.input(gt, False, self)
        self._gt_readers: dict[bytes, Reader] | None = {} if keep_labels else None

    def _attempt(self, dt: Input, caller: Caller, changes: Changes, sampled: bool) -> Run:
        """One scoring, with the changes that a cure makes to the options."""
        flat = {name: value for name, value in changes.items() if name != SWAP}
        options, names = caller.options.changed(flat), {*flat, *caller.written}
        gt, readers = self._gt, self._gt_readers
        if SWAP in changes:
            gt, dt, readers = replace(dt, is_results=False), replace(gt, is_results=True), None
        # The one size of all images serves YOLO labels too.
        elif "image_size" in names or not options.describes_results(names):
            gt, readers = replace(gt), None
        return Scoring(
            benchmark=self._benchmark,
            gt_input=gt,
            dt_input=dt,
            gt_readers=readers,
            options=options,
            slices=[] if sampled else self._slices,
            keep_details=self._keep_details and not sampled,
            needs_boxes=self._needs_boxes and not sampled,
            sampled=sampled,
            cluster=self._cluster,
        ).score()

    def score(self, results: Any, entry: str = "", written: Changes | None = None) -> Run:
        """The result, or an error if it would not be the number that the user means.

        entry, written: on a leaderboard, the name of these results and the options of them alone.
        """
        written = written or {}
        caller = Caller(ROUTE.get(), self._options.changed(written), entry, written)
        with using_jobs(self._options.jobs), OpenFiles() as files:
            attempt = partial(self._attempt, self._benchmark.input(results, True, files), caller)
            findings = Findings(self._benchmark, attempt, caller)
            try:
                return findings.result()
            except Refusal:
                raise
            except DetbenchError as error:
                message = caller.translated(str(error))
                sides = self._gt.given, results
                are_paths = all(isinstance(side, (str, os.PathLike)) for side in sides)
                if are_paths and findings.works_swapped():
                    hint = f"The files can be read the other way round: {caller.swap}."
                    message = f"{message.rstrip('.')}. {hint}"
                error.args = (message,)
                raise
