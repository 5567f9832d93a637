"""The tables and the results file as sources: of samples for detection, of scenes for tracking."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, count, some
from detbench.base.notes import Finding, Note, Unscorable
from detbench.benchmarks.nuscenes import submission
from detbench.benchmarks.nuscenes.config import AS_WRITTEN, CLASS_OF_CATEGORY, DETECTED, TRACKED
from detbench.benchmarks.nuscenes.options import NuScenesOptions
from detbench.benchmarks.nuscenes.tables import each, read_labels
from detbench.benchmarks.nuscenes.versions import Split, Version, choose_split, open_versions
from detbench.data.boxes import Boxes
from detbench.formats.frame_files import open_frame_files, read_as, written_as
from detbench.formats.source import Read, Reader, Source, of_sequences
from detbench.pipeline.interface import Opening
from detbench.pipeline.joining import FEW, missing_results


def _by_token(boxes: Boxes, tokens: list[str]) -> Boxes:
    columns = dict(boxes.columns)
    return Boxes.build(
        np.array(tokens, str), boxes.frame, boxes.classes, boxes.label, boxes.row, columns
    )


def _by_scene(read: Read, scenes: Mapping[str, list[str]]) -> dict[str, Reader]:
    """From boxes whose frames count through the samples of all these scenes."""

    def cut(start: int, size: int) -> Read:
        boxes = read.boxes.take(np.arange(*read.boxes.offsets[[start, start + size]]))
        own = replace(boxes, frames=np.arange(size), frame=boxes.frame - start)
        return read._replace(boxes=own, length=size)

    sizes = [len(tokens) for tokens in scenes.values()]
    starts = (np.cumsum(sizes) - sizes).tolist()
    return dict(zip(scenes, map(partial(partial, cut), starts, sizes), strict=True))


def _tokens(version: Version, scenes: Any) -> dict[str, list[str]]:
    return {scene: each(version.scenes[scene], "token") for scene in scenes}


def _read(boxes: Boxes, split: Split) -> Read:
    message = f"The split {split.name} lists scenes that the tables lack: {some(split.lacking)}."
    return Read(boxes, split.version.where, [Note("unknown-scenes", message)] * bool(split.lacking))


def _check_subset(options: NuScenesOptions, wrong: Iterable[str], wanted: str) -> None:
    names = options.selection.names
    if names is not None and not set(wrong).isdisjoint(names.tolist()):
        raise DetbenchError(f"--subset lists {wanted}")


def _categories(options: NuScenesOptions) -> tuple[str, ...]:
    """Those that the config scores under their own names, and so keeps out of their classes."""
    return tuple(sorted(CLASS_OF_CATEGORY.keys() & (options.settings.classes or ())))


def _samples_of(split: Split, options: NuScenesOptions) -> Source:
    _check_subset(options, split.scenes, "sample tokens, not scenes; to score scenes, tag them")
    tokens, scored = each(split.samples, "token"), options.settings.classes or DETECTED
    whole = cache(lambda: _by_token(read_labels(split, scored, False, options.jobs), tokens))
    return Source(
        units=np.unique(np.array(tokens, str)),
        reader=lambda frames: lambda: _read(whole().on_frames(frames), split),
        classes=_categories(options),
        implied=AS_WRITTEN,
        split=split.name,
    )


def _scenes_of(split: Split, options: NuScenesOptions) -> Source:
    _check_subset(options, each(split.samples, "token"), "scenes in tracking, not sample tokens")
    boxes = read_labels(split, options.settings.classes or TRACKED, True, options.jobs)
    scenes = _tokens(split.version, split.scenes)
    readers = _by_scene(_read(boxes, split), scenes)
    return of_sequences(
        readers,
        implied=AS_WRITTEN,
        classes=_categories(options),
        split=split.name,
        frame_names=scenes,
    )


def _from_tables(
    given: Any,
    options: NuScenesOptions,
    opening: Opening,
    as_source: Callable[[Split, NuScenesOptions], Source],
) -> Source:
    """A source of every scene, which turns into a split's once it faces the results."""
    versions = open_versions(given, options.version, opening.folder)
    scenes = {n: own for v in reversed(versions) for n, own in _tokens(v, v.scenes).items()}
    scene_of = {unit: scene for scene, tokens in scenes.items() for unit in (scene, *tokens)}
    of_split = cache(lambda split: as_source(split, options))

    def facing(answered: Array) -> Source:
        known = {scene_of[unit] for unit in answered.tolist() if unit in scene_of}
        return of_split(choose_split(versions, options.split, known))

    return of_sequences({}, facing=facing, frame_names=scenes)


def _checked(labels: Source, options: NuScenesOptions) -> Source:
    """Labels that do not come from the tables have no splits to choose from."""
    if options.split and options.split != labels.split:
        held = f"were converted from the split {labels.split}" if labels.split else "have no splits"
        raise DetbenchError(f"these labels {held}; --subset scores a part of them")
    if labels.split and (others := set(labels.classes) ^ set(_categories(options))):
        raise DetbenchError(
            f"these labels were converted with another class for {some(sorted(others))}; give "
            "`detbench convert` the same --config"
        )
    return labels


def open_sample_labels(given: Any, options: NuScenesOptions, opening: Opening) -> Source:
    text_format = options.settings.format
    if general := opening.general(given, "ground truth"):
        return _checked(written_as(general, given, text_format), options)
    if text_format == "nuscenes":
        try:
            return _from_tables(given, options, opening, _samples_of)
        except DetbenchError:
            folders = opening.opened(given) or [opening.folder(given)]
            if folders[0].ending(".json") or not folders[0].ending(".txt"):
                raise
            message = "The labels are text files, and not nuScenes' tables."
            cures = read_as("openpcdet"), read_as("kitti")
            raise Unscorable(Finding("text-format", message, cures)) from None
    files = open_frame_files(opening.folder(given), text_format, False, options.selection.names)
    return _checked(files, options)


def open_scene_labels(given: Any, options: NuScenesOptions, opening: Opening) -> Source:
    general = opening.general(given, "ground truth")
    return (
        _checked(general, options) if general else _from_tables(given, options, opening, _scenes_of)
    )


def _load(given: Any, opening: Opening) -> submission.Results:
    return submission.load(submission.results_file(opening.folder(given, streamed=True)))


def open_detections(
    given: Any, options: NuScenesOptions, opening: Opening, labels: Source | None
) -> Source:
    text_format = options.settings.format
    if general := opening.general(given, "results"):
        return written_as(general, given, text_format)
    if text_format != "nuscenes":
        wanted = labels.units if labels else None
        return open_frame_files(opening.folder(given), text_format, True, wanted)
    results = _load(given, opening)

    def read(frames: Array) -> Read:
        tokens = list(map(str, frames.tolist()))
        found = submission.read(results, tokens, False, options.settings.max_boxes)
        return found._replace(boxes=replace(found.boxes, frames=frames, row_word="box"))

    units = np.array(sorted(results.samples), str)
    return Source(units=units, reader=lambda frames: partial(read, frames), implied=AS_WRITTEN)


def open_tracks(
    given: Any, options: NuScenesOptions, opening: Opening, labels: Source | None
) -> Source:
    if general := opening.general(given, "results"):
        return general
    if not labels or not labels.frame_names:
        raise DetbenchError(
            f"{given} names samples, and only nuScenes' tables, or Parquet made from them, tell "
            "their scenes. Give those as the labels (to `convert`, with --gt)"
        )
    results = _load(given, opening)
    answered = results.samples.keys()
    scenes = {n: own for n, own in labels.frame_names.items() if not answered.isdisjoint(own)}
    expected = [token for tokens in scenes.values() for token in tokens]
    # A sample of no known scene is a sequence of its own, which has no ground truth.
    scenes |= {f"sample {token}": [token] for token in sorted(answered - set(expected))}
    tokens = [token for own in scenes.values() for token in own]
    read = submission.read(results, tokens, True, options.settings.max_boxes)
    if missing := [token for token in expected if token not in answered]:
        evidence = (
            f"No results for {len(missing):,} of {count(len(expected), 'sample')} ({some(missing)})"
        )
        note = missing_results(evidence, len(missing) > FEW * len(expected))
        read = read._replace(notes=[*read.notes, note])
    return of_sequences(_by_scene(read, scenes), implied=AS_WRITTEN)
