"""KITTI object detection, from text files, arrays or Parquet shards."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from detbench.analysis.diagnoses import Reading
from detbench.analysis.slices import parse_slices
from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.base.parallel import both
from detbench.benchmarks.kitti.config import KittiConfig
from detbench.benchmarks.kitti.matching import KittiClass
from detbench.benchmarks.kitti.rules import Kitti
from detbench.data.boxes import Boxes, locate
from detbench.data.layout import LIDAR, Layout, as_layout, changes, convert, overlay
from detbench.formats import kitti, parquet
from detbench.formats.settings import read_settings
from detbench.formats.sources import open_source
from detbench.pipeline.detection import Scored, Scorer, combine
from detbench.pipeline.joining import Join, Split, check_overlap, join, join_notes, split_names
from detbench.pipeline.reuse import reused
from detbench.pipeline.workers import run_shards
from detbench.results.result import Note, Result

SHARD_ROWS = 200_000


def evaluate_kitti(
    gt: PathLike | Boxes,
    results: PathLike | Boxes,
    *,
    split: Split | None = None,
    config: PathLike | dict[str, object] | None = None,
    no_levels: bool = False,
    text_format: str | None = None,
    layout: Layout | None = None,
    keep_unlabelled: bool = False,
    slices: Iterable[str] = (),
    diagnose: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Score 2D, bird's-eye and 3D detections by the rules of the KITTI devkit.

    gt, results: a folder, zip or file of KITTI text, a Parquet data set, or `Boxes`.
    split: the frames to score, or a file that lists them; by default those of the ground truth.
    config: a TOML file, or its contents as a dict, for other classes, levels or conventions.
    no_levels, text_format: shorthands for the config's `levels = "none"` and `format`.
    layout: how the results are written, over what the config says.
    keep_unlabelled: score frames that have no ground truth as frames without objects.
    """
    settings = _load_config(config, no_levels, text_format)
    protocol = _protocol_of(settings)
    default = LIDAR if settings.format == "openpcdet" else Layout()
    label_layout = overlay(default, settings.labels)
    layout = overlay(overlay(default, settings.results), as_layout(layout))
    heights = [level.min_height for level in protocol.levels.values()]
    lowest = None if None in heights else min(height or 0 for height in heights)
    reading = Reading(layout, "xyxy", ("bbox", "3d"), protocol.class_names, min_height=lowest)
    scorer = Scorer(protocol, reading, parse_slices(slices), diagnose)
    signature = msgspec.to_builtins(protocol) | {"label_layout": changes(label_layout)}
    signature = msgspec.json.decode(msgspec.json.encode(signature))
    wanted = split_names(split)

    if parquet.is_parquet(gt) and parquet.is_parquet(results):
        tasks = list(_shard_tasks(gt, results, wanted, keep_unlabelled, label_layout, scorer))
        parts, joins = zip(*run_shards(tasks, "shards", jobs, scheduler), strict=True)
        found = Join(*(_joined(arrays) for arrays in zip(*joins, strict=True)))
        check_overlap(found, "frame")
        notes = join_notes(found, "frame", "--split")
        return scorer.result(combine(list(parts), jobs), None, signature, notes, jobs)
    if scheduler:
        raise DetbenchError("a scheduler needs both sides as Parquet; see `detbench convert`")

    with ExitStack() as stack:
        truth = _open(gt, stack, settings, is_result=False, wanted=wanted)
        answers = _open(results, stack, settings, is_result=True, wanted=truth.frames)
        if truth.is_one_file and answers.is_one_file:
            answers = _renamed(answers, truth.frames)
        # Arrays cannot name a frame without labels unless they list `frames`.
        keep_unlabelled = keep_unlabelled or not truth.lists_empty_frames
        found = join(truth.frames, answers.frames, wanted, keep_unlabelled)
        check_overlap(found, "frame")
        read_labels = reused(found.scored.tobytes(), lambda: truth.read(found.scored))
        (labels, label_notes), (written, notes) = both(
            read_labels, lambda: answers.read(found.scored), jobs
        )
    _check_image_boxes(labels, written, scorer)
    notes = label_notes + notes + join_notes(found, "frame", "--split", answers.lists_empty_frames)
    paired = scorer.paired(convert(labels, label_layout), written)
    return scorer.result(scorer.score(paired, written, jobs), paired, signature, notes, jobs)


def _load_config(
    config: PathLike | dict[str, object] | None, no_levels: bool, text_format: str | None
) -> KittiConfig:
    if config is not None and not isinstance(config, dict):
        config = dict(msgspec.to_builtins(read_settings(config, KittiConfig)))
    shorthands = {"levels": no_levels and "none", "format": text_format}
    try:
        given = {name: value for name, value in shorthands.items() if value}
        return msgspec.convert((config or {}) | given, KittiConfig)
    except msgspec.ValidationError as error:
        raise DetbenchError(f"config: {error}") from error


def _protocol_of(config: KittiConfig) -> Kitti:
    classes = [
        KittiClass(name, rule.thresholds(), rule.neighbours)
        for name, rule in config.classes.items()
    ]
    return Kitti(classes, config.named_levels(), list(config.metrics), config.regions)


def _check_image_boxes(gt: Boxes, results: Boxes, scorer: Scorer) -> None:
    lacking = any(len(side) and "box2d" not in side for side in (gt, results))
    if lacking and scorer.reading.min_height is not None:
        raise DetbenchError(
            "the levels go by the height of image boxes, and there are none; pass --no-levels, "
            'or set levels = "none" in the config'
        )


class _Side(NamedTuple):
    """The frames that a source has, and a way to read only those that are scored."""

    frames: Array
    read: Callable[[Array], tuple[Boxes, list[Note]]]
    lists_empty_frames: bool = True
    is_one_file: bool = False


def _open(
    given: PathLike | Boxes,
    stack: ExitStack,
    config: KittiConfig,
    is_result: bool,
    wanted: Array | None,
) -> _Side:
    if not isinstance(given, Boxes) and parquet.is_parquet(given):
        given = parquet.to_boxes(parquet.survey(given, "frame")[0].table(), str(given))
    if isinstance(given, Boxes):
        boxes = given
        return _Side(boxes.frames, lambda on: (boxes.on_frames(on), []), boxes.lists_empty_frames)
    source = stack.enter_context(open_source(given))
    preferred = kitti.RESULT_FOLDERS if is_result else kitti.LABEL_FOLDERS
    files = source.by_stem(".txt", preferred, () if wanted is None else wanted.tolist())
    if not files:
        tracklets = " XML tracklets are not read; export text." if source.ending(".xml") else ""
        raise DetbenchError(f"{source.where} holds no .txt files.{tracklets}".removesuffix("."))
    names = np.array(list(files))

    def read(frames: Array) -> tuple[Boxes, list[Note]]:
        chosen = {name: files[name] for name in names[locate(frames, names) >= 0].tolist()}
        boxes, rows = kitti.parse_objects(chosen, is_result, config.format)
        rows.stop_at_problems()
        return boxes.on_frames(frames), rows.notes

    return _Side(names, read, is_one_file=source.is_one_file)


def _renamed(side: _Side, frames: Array) -> _Side:
    """Two bare files are one frame, whatever their names."""
    boxes, notes = side.read(side.frames)
    return _Side(frames, lambda on: (replace(boxes, frames=frames).on_frames(on), notes))


def _joined(arrays: Iterable[Array]) -> Array:
    return np.concatenate([array for array in arrays if len(array)] or [np.zeros(0, np.int64)])


def _shard_tasks(
    gt: PathLike | Boxes,
    results: PathLike | Boxes,
    wanted: Array | None,
    keep_unlabelled: bool,
    label_layout: Layout,
    scorer: Scorer,
) -> Iterator[Callable[[], tuple[Scored, Join]]]:
    (truth, truth_keys), (answers, keys) = (
        parquet.survey(str(side), "frame") for side in (gt, results)
    )
    if not truth_keys:
        raise DetbenchError("the ground truth has no frames")
    if keys and type(keys[0]) is not type(truth_keys[0]):
        raise DetbenchError("column 'frame' is text in one data set and numbers in the other")
    if wanted is not None:
        try:
            wanted = wanted.astype(type(truth_keys[0]))
        except (ValueError, OverflowError) as error:
            raise DetbenchError("the split must hold numbers, as column 'frame' does") from error
    cuts = parquet.cut_points(truth_keys + keys, SHARD_ROWS)
    for low, high in pairwise(cuts):
        own = wanted
        if own is not None:
            own = own if low is None else own[own >= low]
            own = own if high is None else own[own < high]
        sides = truth.between(low, high), answers.between(low, high)
        # The first shard is sample enough for the diagnoses.
        each = scorer if low is None else replace(scorer, diagnose=False)
        yield partial(_score_shard, *sides, own, keep_unlabelled, label_layout, each)


def _score_shard(
    truth: parquet.Shard,
    answers: parquet.Shard,
    wanted: Array | None,
    keep_unlabelled: bool,
    label_layout: Layout,
    scorer: Scorer,
) -> tuple[Scored, Join]:
    labels, written = (parquet.to_boxes(side.table(), side.where) for side in (truth, answers))
    _check_image_boxes(labels, written, scorer)
    found = join(labels.frames, written.frames, wanted, keep_unlabelled)
    written = written.on_frames(found.scored)
    paired = scorer.paired(convert(labels.on_frames(found.scored), label_layout), written)
    return scorer.score(paired, written, 1).detached(), found
