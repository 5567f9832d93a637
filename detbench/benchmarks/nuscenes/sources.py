"""The tables and the results file as sources: of samples for detection, of scenes for tracking."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Finding, Note, Unscorable
from detbench.benchmarks.frame_files import open_frame_files, open_general, read_as
from detbench.benchmarks.nuscenes import submission
from detbench.benchmarks.nuscenes.config import (
    AS_WRITTEN,
    CLASS_OF_CATEGORY,
    DETECTED,
    TRACKED,
    NuScenesOptions,
)
from detbench.benchmarks.nuscenes.tables import pluck, read_labels
from detbench.benchmarks.nuscenes.versions import Split, Version, choose_split, open_versions
from detbench.data.boxes import Boxes
from detbench.formats.source import (
    Files,
    LoadedBoxes,
    Origin,
    Reader,
    Source,
    of_sequences,
)
from detbench.pipeline.benchmark import Input, Sides
from detbench.pipeline.join import FEW, missing_results


def _by_token(boxes: Boxes, tokens: list[str]) -> Boxes:
    columns = dict(boxes.columns)
    return Boxes.build(
        np.array(tokens, str), boxes.frame, boxes.classes, boxes.label, boxes.row, columns
    )


def _by_scene(read: LoadedBoxes, scenes: Mapping[str, list[str]]) -> dict[str, Reader]:
    """From boxes whose frames count through the samples of all these scenes."""

    def cut(start: int, size: int) -> LoadedBoxes:
        boxes = read.boxes.take(np.arange(*read.boxes.offsets[[start, start + size]]))
        own = replace(boxes, frames=np.arange(size), frame=boxes.frame - start)
        return read._replace(boxes=own, length=size)

    sizes = [len(tokens) for tokens in scenes.values()]
    starts = (np.cumsum(sizes) - sizes).tolist()
    return dict(zip(scenes, map(partial(partial, cut), starts, sizes), strict=True))


def _tokens(version: Version, scenes: Any) -> dict[str, list[str]]:
    return {scene: pluck(version.scenes[scene], "token") for scene in scenes}


def _read(boxes: Boxes, split: Split) -> LoadedBoxes:
    message = (
        f"The split {split.name} lists scenes that the tables lack: {first_few(split.lacking)}."
    )
    return LoadedBoxes(
        boxes, split.version.where, [Note("unknown-scenes", message)] * bool(split.lacking)
    )


def _check_subset(options: NuScenesOptions, wrong: Iterable[str], wanted: str) -> None:
    names = options.selection.names
    if names is not None and not set(wrong).isdisjoint(names.tolist()):
        raise DetbenchError(f"--subset lists {wanted}")


def _categories(options: NuScenesOptions) -> tuple[str, ...]:
    """Those that the config scores under their own names, and so keeps out of their classes."""
    return tuple(sorted(CLASS_OF_CATEGORY.keys() & (options.settings.classes or ())))


def _samples_of(split: Split, options: NuScenesOptions) -> Source:
    _check_subset(options, split.scenes, "sample tokens, not scenes; to score scenes, tag them")
    tokens, scored = pluck(split.samples, "token"), options.settings.classes or DETECTED
    whole = cache(lambda: _by_token(read_labels(split, scored, False), tokens))
    return Source(
        np.unique(np.array(tokens, str)),
        lambda frames: lambda: _read(whole().on_frames(frames), split),
        Files(),
        Origin(implied=AS_WRITTEN, classes=_categories(options), split=split.name),
    )


def _scenes_of(split: Split, options: NuScenesOptions) -> Source:
    _check_subset(options, pluck(split.samples, "token"), "scenes in tracking, not sample tokens")
    boxes = read_labels(split, options.settings.classes or TRACKED, True)
    scenes = _tokens(split.version, split.scenes)
    readers = _by_scene(_read(boxes, split), scenes)
    return of_sequences(
        readers,
        Files(),
        implied=AS_WRITTEN,
        classes=_categories(options),
        split=split.name,
        frame_names=scenes,
    )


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

    def labels_for(self, results: Source | None) -> Source | None:
        if not self._is_scored:
            return None
        answered = set(results.units.tolist() if results else ())
        scenes = self.scenes.items()
        known = {scene for scene, tokens in scenes if not answered.isdisjoint([scene, *tokens])}
        return self._source_of(choose_split(self._versions, self._split, known))


def _checked(labels: Source, options: NuScenesOptions) -> Source:
    """Labels that do not come from the tables have no splits to choose from."""
    if options.split and options.split != labels.origin.split:
        held = (
            f"were converted from the split {labels.origin.split}"
            if labels.origin.split
            else "have no splits"
        )
        raise DetbenchError(f"these labels {held}; --subset scores a part of them")
    if labels.origin.split and (others := set(labels.origin.classes) ^ set(_categories(options))):
        raise DetbenchError(
            f"these labels were converted with another class for {first_few(sorted(others))}; give "
            "`detbench convert` the same --config"
        )
    return labels


def _open_sample_labels(gt: Input, options: NuScenesOptions) -> Source | _Tables:
    text_format = options.settings.format
    if text_format != "nuscenes":
        return _checked(open_frame_files(gt, text_format, options.selection.names), options)
    if general := open_general(gt, text_format):
        return _checked(general, options)
    try:
        return _Tables(gt, options, _samples_of)
    except DetbenchError:
        folders = gt.files.opened(gt.given) or [gt.folder()]
        if folders[0].ending(".json") or not folders[0].ending(".txt"):
            raise
        message = "The labels are text files, and not nuScenes' tables."
        cures = read_as("openpcdet"), read_as("kitti")
        raise Unscorable(Finding("text-format", message, cures)) from None


def _open_scene_labels(gt: Input, options: NuScenesOptions) -> Source | _Tables:
    general = gt.parquet_or_arrays()
    return _checked(general, options) if general else _Tables(gt, options, _scenes_of)


def _load(side: Input) -> submission.Results:
    return submission.load(submission.results_file(side.folder(streamed=True)))


def _open_detections(side: Input, options: NuScenesOptions, wanted: Array | None) -> Source:
    if (text_format := options.settings.format) != "nuscenes":
        return open_frame_files(side, text_format, wanted)
    if general := open_general(side, text_format):
        return general
    results = _load(side)

    def read(frames: Array) -> LoadedBoxes:
        tokens = list(map(str, frames.tolist()))
        found = submission.read(results, tokens, False, options.settings.max_boxes)
        return found._replace(boxes=replace(found.boxes, frames=frames, row_word="box"))

    units = np.array(sorted(results.samples), str)
    return Source(units, lambda frames: partial(read, frames), Files(), Origin(implied=AS_WRITTEN))


def _open_tracks(
    side: Input, options: NuScenesOptions, labelled: Mapping[str, list[str]]
) -> Source:
    """`labelled` has the sample tokens of each scene of the labels."""
    if general := side.parquet_or_arrays():
        return general
    if not labelled:
        raise DetbenchError(
            f"{side.given} names samples, and only nuScenes' tables, or Parquet made from them, "
            "tell their scenes. Give those as the labels (to `convert`, with --gt)"
        )
    results = _load(side)
    answered = results.samples.keys()
    scenes = {n: own for n, own in labelled.items() if not answered.isdisjoint(own)}
    expected = [token for tokens in scenes.values() for token in tokens]
    # A sample of no known scene is a sequence of its own, which has no ground truth.
    scenes |= {f"sample {token}": [token] for token in sorted(answered - set(expected))}
    tokens = [token for own in scenes.values() for token in own]
    read = submission.read(results, tokens, True, options.settings.max_boxes)
    if missing := [token for token in expected if token not in answered]:
        evidence = (
            f"No results for {len(missing):,} of {pluralise(len(expected), 'sample')} "
            f"({first_few(missing)})"
        )
        note = missing_results(evidence, len(missing) > FEW * len(expected))
        read = read._replace(notes=[*read.notes, note])
    return of_sequences(_by_scene(read, scenes), Files(), implied=AS_WRITTEN)


def open_samples(gt: Input | None, results: Input | None, options: NuScenesOptions) -> Sides:
    labels = gt.once(lambda: _open_sample_labels(gt, options)) if gt else None
    wanted = labels.units if isinstance(labels, Source) else None
    detections = _open_detections(results, options, wanted) if results else None
    return labels.labels_for(detections) if isinstance(labels, _Tables) else labels, detections


def open_scenes(gt: Input | None, results: Input | None, options: NuScenesOptions) -> Sides:
    labels = gt.once(lambda: _open_scene_labels(gt, options)) if gt else None
    if isinstance(labels, _Tables):
        tracks = _open_tracks(results, options, labels.scenes) if results else None
        return labels.labels_for(tracks), tracks
    scenes = labels.origin.frame_names if labels else {}
    return labels, _open_tracks(results, options, scenes) if results else None
