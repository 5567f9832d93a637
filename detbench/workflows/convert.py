"""From the text formats to Parquet, a batch of files at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike, replacing
from detbench.benchmarks.kitti_tracking import benchmark as kitti_tracking
from detbench.benchmarks.mot import benchmark as mot
from detbench.data import layout as layouts
from detbench.data.layout import LIDAR, Layout, as_layout, overlay
from detbench.formats import kitti, parquet
from detbench.formats import mot as mot_files
from detbench.formats.sources import open_source

FORMATS = ("kitti", "openpcdet", "mot", "kitti-tracking")
_FILES_PER_BATCH = 5000


def convert(
    source: PathLike,
    target: PathLike,
    *,
    text_format: str,
    is_results: bool,
    layout: Layout | None = None,
) -> int:
    """Write labels or results as one Parquet file, in detbench's convention; return the box count.

    text_format: "kitti", "openpcdet", "mot" or "kitti-tracking".
    layout: how the source writes its boxes.
    """
    if text_format not in FORMATS:
        raise DetbenchError(f"the format must be one of {', '.join(FORMATS)}")
    if not str(target).endswith(".parquet"):
        raise DetbenchError(f"the name of {target} must end in .parquet")
    layout = overlay(LIDAR if text_format == "openpcdet" else Layout(), as_layout(layout))
    read = _frames if text_format in FORMATS[:2] else _sequences
    total = 0
    with ExitStack() as stack:
        append = stack.enter_context(parquet.writing(stack.enter_context(replacing(target))))
        waiting: list[Any] = []
        for boxes, table in read(source, stack, text_format, is_results, layout):
            # Files without boxes wait for one that shows which columns there are.
            waiting.insert(0 if boxes else len(waiting), table)
            total += boxes
            while total and waiting:
                append(waiting.pop(0))
        if not total and not waiting:
            raise DetbenchError(f"{source} holds no .txt files")
        for table in waiting:
            append(table)
    return total


def _frames(
    path: PathLike, stack: ExitStack, text_format: str, is_results: bool, layout: Layout
) -> Iterator[tuple[int, Any]]:
    folders = kitti.RESULT_FOLDERS if is_results else kitti.LABEL_FOLDERS
    files = list(stack.enter_context(open_source(path)).by_stem(".txt", folders).items())
    for start in range(0, len(files), _FILES_PER_BATCH):
        batch = dict(files[start : start + _FILES_PER_BATCH])
        boxes, rows = kitti.parse_objects(batch, is_results, text_format)
        rows.stop_at_problems()
        yield len(boxes), parquet.from_boxes(layouts.convert(boxes, layout))


def _sequences(
    path: PathLike, stack: ExitStack, text_format: str, is_results: bool, layout: Layout
) -> Iterator[tuple[int, Any]]:
    native: layouts.BoxFormat = "xywh" if text_format == "mot" and is_results else "xyxy"
    if text_format != "mot":
        readers = kitti_tracking.find_sequences(path, stack, is_results, ())[0]
        reads = ((name, read()) for name, read in readers.items())
    elif is_results:
        files = stack.enter_context(open_source(path)).by_stem(".txt", ["data"])
        reads = ((name, mot.read_results(file)) for name, file in files.items())
    else:
        found = mot_files.find_truth(stack.enter_context(open_source(path)), (), False)
        reads = ((name, mot.read_truth(each)) for name, each in found.items())
    for name, read in reads:
        boxes = layouts.convert(read.boxes, layout, native)
        if not len(boxes):
            # An empty first frame keeps the sequence in the data set.
            boxes = boxes.on_frames(np.array([int(text_format == "mot")]))
        constants = {"sequence": name} | (
            {} if is_results else {"sequence_length": read.length or 0}
        )
        yield len(boxes), parquet.from_boxes(boxes, constants)
