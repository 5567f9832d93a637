"""Folders of text files as sources, with a file for each frame or for each sequence."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from detbench.base.arrays import Array
from detbench.base.files import PathLike
from detbench.base.notes import Cure, Finding, Unscorable
from detbench.benchmarks.readers import open_other
from detbench.data.boxes import Boxes, locate
from detbench.data.layout import CAMERA, LIDAR
from detbench.formats import kitti
from detbench.formats.folders import Folder, one_file
from detbench.formats.recognise import text_files
from detbench.formats.source import Files, LoadedBoxes, Origin, Reader, Source
from detbench.pipeline.benchmark import Input
from detbench.pipeline.join import Selection, seqmap_names
from detbench.pipeline.options import Options


def read_as(text_format: str) -> Cure:
    """The cure of reading the files in this text format."""
    effect = f"read them as {text_format} rows"
    return Cure(effect, {"text_format": text_format}, f"{text_format} rows")


def open_frame_files(
    side: Input, options: Options, text_format: str, labels: Source | None = None
) -> Source:
    """A source with a file for each frame, unless the side is in another format.

    Of several sets of files, the frames of the labels or of the split pick one.
    """
    own, is_lidar = (
        ["openpcdet" if text_format == "openpcdet" else "kitti"],
        text_format == "openpcdet",
    )
    if source := open_other(side, options, own, labels, is_stated=options.states("text_format")):
        # The format tells how arrays are written too.
        is_array = isinstance(side.given, Boxes)
        return source.with_origin(implied=LIDAR) if is_array and is_lidar else source
    wanted = labels.units if labels else None if side.is_results else options.selection.names
    folder, is_result = side.folder(), side.is_results
    preferred = kitti.RESULT_FOLDERS if is_result else kitti.LABEL_FOLDERS
    files = text_files(folder, preferred, () if wanted is None else wanted.tolist())
    names = np.array(list(files))

    def read(frames: Array) -> LoadedBoxes:
        chosen = {name: files[name] for name in names[locate(frames, names) >= 0].tolist()}
        boxes, rows = kitti.parse_objects(chosen, is_result, text_format)
        if rows.problems and (other := kitti.other_format(chosen, is_result, text_format)):
            message = f"The files are not in the {text_format} format, and fit the {other} format."
            raise Unscorable(Finding("text-format", message, (read_as(other),)))
        like_results = not is_result and kitti.has_scores(rows, kitti.OBJECT_ROWS[text_format][0])
        return rows.as_read(boxes.on_frames(frames), folder.where, like_results=like_results)

    storage, origin = (
        Files(files, folder.is_one_file),
        Origin(implied=LIDAR if is_lidar else CAMERA),
    )
    return Source(names, lambda frames: partial(read, frames), storage, origin)


def text_folder(side: Input) -> Folder:
    """A side's folder. If it holds no text files, the error says what it does hold."""
    folder = side.folder()
    if folder.is_one_file or not folder.ending(".txt"):
        text_files(folder)
    return folder


def seqmap_selection(seqmap: PathLike | Iterable[str] | None) -> Selection:
    """The sequences of a seqmap in MOTChallenge's form, or of a list of names."""
    if isinstance(seqmap, (str, os.PathLike)):
        # KITTI imports this module too, and has no use for that reader.
        from detbench.formats.mot import read_seqmap

        seqmap = read_seqmap(one_file(seqmap))
    return Selection(seqmap_names(seqmap), "--seqmap")


def read_with_length(reader: Reader, length: int | None) -> LoadedBoxes:
    """Read a sequence, and give it this number of frames unless that is None."""
    return reader() if length is None else reader()._replace(length=length)


def with_seqmap_lengths(source: Source, lengths: Mapping[str, int]) -> Source:
    """The source with the lengths of a seqmap, whose names may have lost their leading zeros."""
    by_number = {name.lstrip("0"): length for name, length in lengths.items()}

    def reader(names: Array) -> Reader:
        length = by_number.get(str(names[0]).lstrip("0"))
        return partial(read_with_length, source.reader(names), length)

    return replace(source, reader=reader)
