"""nuScenes detection and tracking: their readers, of samples and of scenes, and registrations."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.benchmarks.nuscenes import devkit_files, submission
from detbench.benchmarks.nuscenes.config import (
    AS_WRITTEN,
    CLASS_OF_CATEGORY,
    DETECTED,
    READING_OPTIONS,
    TRACKED,
    DetectionOptions,
    NuScenesOptions,
    TrackingOptions,
)
from detbench.benchmarks.nuscenes.detection import Detection
from detbench.benchmarks.nuscenes.tables import pluck, read_labels
from detbench.benchmarks.nuscenes.tracking import Tracking
from detbench.benchmarks.nuscenes.versions import Split, Version, choose_split, open_versions
from detbench.benchmarks.readers import open_other
from detbench.benchmarks.text_sources import open_frame_files
from detbench.data.boxes import Boxes
from detbench.data.columns import ATTRIBUTE, POINTS, SCENE, TILT, TIMESTAMP, VELOCITY, column
from detbench.formats.source import Files, LoadedBoxes, Origin, Reader, Source, of_sequences
from detbench.pipeline.benchmark import Benchmark, Export, Extras, Input, Sides
from detbench.pipeline.join import FEW, missing_results
from detbench.pipeline.units import Frames, Sequences

_OWN = ("nuscenes",)


def _by_token(boxes: Boxes, tokens: list[str]) -> Boxes:
    frames, columns = np.array(tokens, str), dict(boxes.columns)
    return Boxes.build(frames, boxes.frame, boxes.classes, boxes.label, boxes.row, columns)


def _by_scene(loaded: LoadedBoxes, scenes: Mapping[str, list[str]]) -> dict[str, Reader]:
    """A reader for each scene, from boxes whose frames count through all the scenes' samples."""

    def cut(start: int, size: int) -> LoadedBoxes:
        boxes = loaded.boxes.take(np.arange(*loaded.boxes.offsets[[start, start + size]]))
        scene = replace(boxes, frames=np.arange(size), frame=boxes.frame - start)
        return loaded._replace(boxes=scene, length=size)

    sizes = [len(tokens) for tokens in scenes.values()]
    starts = (np.cumsum(sizes) - sizes).tolist()
    return dict(zip(scenes, map(partial(partial, cut), starts, sizes), strict=True))


def _tokens(version: Version, scenes: Iterable[str]) -> dict[str, list[str]]:
    return {scene: pluck(version.scenes[scene], "token") for scene in scenes}


def _read(boxes: Boxes, split: Split) -> LoadedBoxes:
    message = (
        f"The split {split.name} lists scenes that the tables lack: {first_few(split.lacking)}."
    )
    notes = [Note("unknown-scenes", message)] if split.lacking else []
    return LoadedBoxes(boxes, split.version.where, notes)


def _check_subset(options: NuScenesOptions, wrong: Iterable[str], wanted: str) -> None:
    names = options.selection.names
    if names is not None and not set(wrong).isdisjoint(names.tolist()):
        raise DetbenchError(f"--subset lists {wanted}")


def _categories(options: NuScenesOptions) -> tuple[str, ...]:
    """The categories that the config scores under their own names, and not in their classes."""
    return tuple(sorted(CLASS_OF_CATEGORY.keys() & (options.settings.classes or ())))


def _samples_of(split: Split, options: NuScenesOptions) -> Source:
    _check_subset(options, split.scenes, "sample tokens, not scenes; to score scenes, tag them")
    tokens, scored = pluck(split.samples, "token"), options.settings.classes or DETECTED
    whole = cache(lambda: _by_token(read_labels(split, scored, False), tokens))
    return Source(
        np.unique(np.array(tokens, str)),
        lambda frames: lambda: _read(whole().on_frames(frames), split),
        Files(),
        Origin(
            implied=AS_WRITTEN,
            classes=_categories(options),
            split=split.name,
            scenes=tuple(split.scenes),
        ),
    )


def _scenes_of(split: Split, options: NuScenesOptions) -> Source:
    _check_subset(options, pluck(split.samples, "token"), "scenes in tracking, not sample tokens")
    boxes = read_labels(split, options.settings.classes or TRACKED, True)
    scenes = _tokens(split.version, split.scenes)
    readers = _by_scene(_read(boxes, split), scenes)
    source = of_sequences(readers, Files(), implied=AS_WRITTEN, frame_names=scenes)
    return source.with_origin(classes=_categories(options), split=split.name)


class _Tables:
    """The tables of every split. The results tell which split is scored, if the options do not."""

    def __init__(
        self,
        gt: Input,
        options: NuScenesOptions,
        as_source: Callable[[Split, NuScenesOptions], Source],
    ) -> None:
        self._versions = open_versions(gt.given, options.version, gt.files.folder)
        self._split, self._is_scored = options.split, gt.is_scored
        self._source_of = cache(lambda split: as_source(split, options))
        self.scenes = {
            scene: tokens
            for version in reversed(self._versions)
            for scene, tokens in _tokens(version, version.scenes).items()
        }

    @property
    def outline(self) -> Source:
        """What results need to know of the labels before the split is chosen."""
        return of_sequences({}, Files(), implied=AS_WRITTEN, frame_names=self.scenes)

    def labels_for(self, results: Source | None) -> Source | None:
        if not self._is_scored:
            return None
        listed = set(results.units.tolist() if results else ())
        scenes = self.scenes.items()
        known = {scene for scene, tokens in scenes if not listed.isdisjoint([scene, *tokens])}
        return self._source_of(choose_split(self._versions, self._split, known))


def _checked(labels: Source, options: NuScenesOptions) -> Source:
    """Labels that are not the tables, unless the options ask for another split or other classes."""
    split = labels.origin.split
    if options.split and options.split != split:
        held = f"were converted from the split {split}" if split else "have no splits"
        raise DetbenchError(f"these labels {held}; --subset scores a part of them")
    if split and (others := set(labels.origin.classes) ^ set(_categories(options))):
        raise DetbenchError(
            f"these labels were converted with another class for {first_few(sorted(others))}; give "
            "`detbench convert` the same --config"
        )
    return labels


def _open_labels(
    gt: Input, options: NuScenesOptions, as_source: Callable[[Split, NuScenesOptions], Source]
) -> Source | _Tables:
    """The tables, or else labels in another format. A data root is too large to be listed first."""
    try:
        if gt.is_path and not options.gt_columns:
            return _Tables(gt, options, as_source)
    except DetbenchError:
        if not (source := open_other(gt, options, _OWN, streamed=True)):
            raise
        return _checked(source, options)
    source = open_other(gt, options, _OWN)
    return _checked(source, options) if source else _Tables(gt, options, as_source)


def _open_sample_labels(gt: Input, options: NuScenesOptions) -> Source | _Tables:
    if (text_format := options.settings.format) != "nuscenes":
        return _checked(open_frame_files(gt, options, text_format), options)
    return _open_labels(gt, options, _samples_of)


def _load(side: Input, options: NuScenesOptions) -> submission.Results:
    return submission.load(submission.results_file(side.folder(streamed=True)), options.as_is)


def _open_detections(side: Input, options: NuScenesOptions, labels: Source | None) -> Source:
    if (text_format := options.settings.format) != "nuscenes":
        return open_frame_files(side, options, text_format, labels)
    if source := open_other(side, options, _OWN, labels, streamed=True):
        return source
    # A field that no error is measured on need not be there.
    unused = {
        field for error, field in submission.SOURCES.items() if error not in options.settings.errors
    }
    results = _load(side, options)

    def read(frames: Array) -> LoadedBoxes:
        tokens = list(map(str, frames.tolist()))
        loaded = submission.read(results, tokens, False, options.settings.max_boxes, unused)
        return loaded._replace(boxes=replace(loaded.boxes, frames=frames, row_word="box"))

    units = np.array(sorted(results.samples), str)
    return Source(units, lambda frames: partial(read, frames), Files(), Origin(implied=AS_WRITTEN))


def _open_tracks(side: Input, options: NuScenesOptions, labels: Source | None) -> Source:
    if source := open_other(side, options, _OWN, labels, streamed=True):
        return source
    labelled = labels.origin.frame_names if labels else {}
    if not labelled:
        raise DetbenchError(
            f"{side.given} names samples, and only nuScenes' tables, or Parquet made from them, "
            "tell their scenes. Give those as the labels (to `convert` and `diff`, with --gt)"
        )
    results = _load(side, options)
    listed = results.samples.keys()
    scenes = {n: samples for n, samples in labelled.items() if not listed.isdisjoint(samples)}
    expected = [token for tokens in scenes.values() for token in tokens]
    # A sample of no known scene is a sequence of its own, which has no ground truth.
    scenes |= {f"sample {token}": [token] for token in sorted(listed - set(expected))}
    tokens = [token for samples in scenes.values() for token in samples]
    loaded = submission.read(results, tokens, True, options.settings.max_boxes, {"velocity"})
    if missing := [token for token in expected if token not in listed]:
        evidence = (
            f"No results for {len(missing):,} of {pluralise(len(expected), 'sample')} "
            f"({first_few(missing)})"
        )
        note = missing_results(evidence, len(missing) > FEW * len(expected))
        loaded = loaded._replace(notes=[*loaded.notes, note])
    return of_sequences(_by_scene(loaded, scenes), Files(), implied=AS_WRITTEN)


def open_samples(gt: Input | None, results: Input | None, options: NuScenesOptions) -> Sides:
    """Open both sides for detection."""
    labels = gt.once(lambda: _open_sample_labels(gt, options)) if gt else None
    known = labels.outline if isinstance(labels, _Tables) else labels
    detections = _open_detections(results, options, known) if results else None
    return labels.labels_for(detections) if isinstance(labels, _Tables) else labels, detections


def open_scenes(gt: Input | None, results: Input | None, options: NuScenesOptions) -> Sides:
    """Open both sides for tracking."""
    labels = gt.once(lambda: _open_labels(gt, options, _scenes_of)) if gt else None
    known = labels.outline if isinstance(labels, _Tables) else labels
    tracks = _open_tracks(results, options, known) if results else None
    return labels.labels_for(tracks) if isinstance(labels, _Tables) else labels, tracks


_EXPORTS = {
    "devkit_json": Export(
        "Write the devkit's metrics_summary.json and metrics_details.json here, without meta.",
        "DIR",
        devkit_files.export,
    )
}
HELP = """Score nuScenes detections: NDS, mAP and the five errors.

GT is the data root, an archive of its tables, or Parquet. RESULTS is the submission's JSON file.

\b
Examples:
  detbench nuscenes data/nuscenes results_nusc.json
  detbench nuscenes data/nuscenes results_nusc.json --split val --slice distance --explain
  detbench nuscenes labels/ results/ --config centre-distance.toml
"""

BENCHMARK = Benchmark(
    name="nuscenes",
    help=HELP,
    unit=Frames("sample"),
    options=DetectionOptions,
    open=open_samples,
    rules=lambda options, labels: Detection.of(options.settings, labels.origin.split),
    protocols={"nuscenes": Detection},
    columns=(VELOCITY, POINTS, SCENE, ATTRIBUTE, TILT, column("position")),
    extras=Extras(
        exports=_EXPORTS,
        reading_options=READING_OPTIONS,
        submission="detbench.benchmarks.nuscenes.check:DETECTIONS",
    ),
)
TRACKING_HELP = """Score nuScenes tracks: AMOTA, AMOTP and the CLEAR figures.

GT is the data root, an archive of its tables, or Parquet. RESULTS is the submission's JSON file.

\b
Examples:
  detbench nuscenes-tracking data/nuscenes tracking_result.json
  detbench nuscenes-tracking data/nuscenes tracking_result.json --split val --devkit 1.1
"""

TRACKING = Benchmark(
    name="nuscenes-tracking",
    help=TRACKING_HELP,
    unit=Sequences(first_frame=0),
    options=TrackingOptions,
    open=open_scenes,
    rules=lambda options, labels: Tracking.of(
        options.settings, options.devkit, labels.origin.split
    ),
    protocols={"nuscenes-tracking": Tracking},
    columns=(VELOCITY, POINTS, TILT, TIMESTAMP),
    extras=Extras(
        exports=_EXPORTS,
        reading_options=READING_OPTIONS,
        submission="detbench.benchmarks.nuscenes.check:TRACKS",
    ),
)
