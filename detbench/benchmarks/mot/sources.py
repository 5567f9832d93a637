"""The labels and results of MOTChallenge tracking, opened from files, tables or arrays."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Finding, Note
from detbench.benchmarks.formats import FORMATS, agrees
from detbench.benchmarks.mot import halves, variants
from detbench.benchmarks.mot.notes import MULTI_CLASS
from detbench.benchmarks.mot.options import MotOptions
from detbench.benchmarks.mot.variants import WITHOUT_CLASSES
from detbench.benchmarks.readers import format_of, open_other
from detbench.benchmarks.text_sources import text_folder
from detbench.data.boxes import Boxes, concatenate
from detbench.data.layout import renamed
from detbench.formats import mot, pixel_text
from detbench.formats.folders import Member
from detbench.formats.recognise import text_files
from detbench.formats.source import (
    ONLY_SEQUENCE,
    Files,
    InMemory,
    LoadedBoxes,
    Shards,
    Source,
    of_sequences,
    with_notes,
)
from detbench.pipeline.benchmark import Input, Sides

_OWN = ("yolo-tracks", "mot")
_Recent = deque[tuple[bytes, LoadedBoxes]]


class GtByName(dict[str, mot.GtFiles]):
    """Each sequence's files, for a caller that has found them itself."""


def _read(member: Member, is_result: bool, options: MotOptions) -> LoadedBoxes:
    boxes, rows = mot.parse_tracks(member, is_result, options.max_distance is not None)
    if is_result:
        # Only labels have several classes, with a flag of 0 for some.
        flag = rows.numbers[6]
        is_labels = len(boxes.classes) > 1 and np.array_equal(np.unique(flag), [0, 1])
        if options.protocol == "motmetrics" and not is_labels:
            boxes = boxes.with_columns(score=np.nan_to_num(flag, nan=1))
    else:
        is_labels = boxes.classes != (mot.NO_CLASS,)
    return rows.as_read(boxes, member.where, like_results=not is_labels)


def _read_labels(member: Member, options: MotOptions, recent: _Recent) -> LoadedBoxes:
    """Parse a file, unless it equals a recent one. MOT17 holds each three times in a row."""
    contents = member.read()
    for earlier, gt in tuple(recent):
        if earlier == contents:
            return gt._replace(where=member.where)
    gt = _read(member._replace(unpack=lambda: contents), False, options)
    # A note names its own file.
    if not gt.notes:
        recent.append((contents, gt))
    return gt


def _keeps_numbers(name: str, boxes: Boxes, options: MotOptions) -> bool:
    """Whether column 8 holds MOT17's own classes, whatever a labels.txt calls them."""
    if options.names_classes or options.classes or options.own_classes:
        return not options.names_classes
    if benchmark := options.benchmark or variants.named_benchmark(name):
        return benchmark not in WITHOUT_CLASSES
    return variants.has_distractors(boxes)


def _with_regions(gt: LoadedBoxes, areas: LoadedBoxes) -> LoadedBoxes:
    size = len(areas.boxes)
    marked = replace(areas.boxes, classes=(mot.UAVDT_REGION,), label=np.zeros(size, np.int64))
    boxes = concatenate([gt.boxes, marked.with_columns(flag=np.zeros(size))])
    return gt._replace(boxes=replace(boxes, row_word="line"))


def _read_sequence(
    name: str, files: mot.GtFiles, names: Mapping[str, str], options: MotOptions, recent: _Recent
) -> LoadedBoxes:
    gt = _read_labels(files.rows, options, recent)
    boxes = gt.boxes
    if names and not _keeps_numbers(name, boxes, options):
        boxes = replace(boxes, classes=tuple(names.get(number, number) for number in boxes.classes))
    length = mot.sequence_length(files.seqinfo) if files.seqinfo else None
    gt = gt._replace(boxes=boxes, length=length)
    gt = _with_regions(gt, _read(files.regions, False, options)) if files.regions else gt
    return halves.as_cut(gt, name) if files.rows.stem == "gt_val_half" else gt


def _open_label_files(files: Mapping[str, mot.GtFiles], options: MotOptions) -> Source:
    numbering = {name: mot.class_names(paths.names) for name, paths in files.items() if paths.names}
    recent: _Recent = deque(maxlen=2)
    readers = {
        name: partial(_read_sequence, name, paths, numbering.get(name, {}), options, recent)
        for name, paths in files.items()
    }
    return of_sequences(readers, Files(), "xywh", numbering=numbering)


def _all_flagged(gt: LoadedBoxes) -> LoadedBoxes:
    """The labels with every row but the regions flagged for scoring."""
    flag = np.where(variants.regions(gt.boxes, None), 0.0, 1.0)
    return gt._replace(boxes=gt.boxes.with_columns(flag=flag))


def _without_spare_copies(labels: Source, tracked: list[str]) -> Source:
    """The labels with only MOT17's FRCNN copies, as in val_half, unless the results name others."""
    used = [name in tracked or not name.endswith(("-DPM", "-SDP")) for name in labels.units]
    storage = labels.storage
    if isinstance(storage, Shards):
        storage = msgspec.structs.replace(storage, rows=storage.rows[used])
    return replace(labels, units=labels.units[used], storage=storage)


def _has_text_columns(rows: Any) -> bool:
    """Whether a data frame is all numbers, in the order of the text format."""
    names = [str(name) for name in getattr(rows, "column_names", getattr(rows, "columns", ()))]
    is_numeric = len(names) >= 6 and np.asarray(rows).dtype.kind in "iuf"
    return is_numeric and agrees(names, FORMATS["mot"])


def _open_other(side: Input, options: MotOptions, labels: Source | None = None) -> Source | None:
    """A source for any other format, or for arrays whose rows are those of the text format."""
    if isinstance(side.given, GtByName):
        return _open_label_files(side.given, options)
    by_name = side.given if isinstance(side.given, Mapping) else {ONLY_SEQUENCE: side.given}
    is_named = (
        not side.is_path
        and format_of(side, _OWN)
        and not all(map(_has_text_columns, by_name.values()))
    )
    kinds = {isinstance(rows, Boxes) for rows in by_name.values()}
    if len(kinds) > 1:
        raise DetbenchError("give all sequences as arrays, or all as Boxes")
    if (
        side.is_path
        or is_named
        or kinds == {True}
        or options.states("columns" if side.is_results else "gt_columns")
    ):
        return open_other(side, options, _OWN, labels)

    def read(name: str, rows: object) -> LoadedBoxes:
        where = f"the {side.name} of {name}"
        boxes = mot.from_rows(rows, where, side.is_results, options.max_distance is not None)
        if side.is_results and options.protocol == "motmetrics":
            boxes = boxes.with_columns(score=mot.from_rows(rows, where, False)["flag"])
        return LoadedBoxes(boxes, where)

    readers = {str(name): partial(read, str(name), rows) for name, rows in by_name.items()}
    return of_sequences(readers, InMemory(is_bare=list(readers) == [ONLY_SEQUENCE]), "xywh")


def _open_tracks(
    results: Input, options: MotOptions, names: list[str], labels: Source | None
) -> Source:
    """A source for the results. `names` are those that the labels' sequences may have."""
    if source := _open_other(results, options, labels):
        return source.with_origin(by_number=options.names_classes)
    folder = results.folder()
    if not folder.is_one_file and {member.stem for member in folder.ending(".txt")} == {"det"}:
        raise DetbenchError(
            f"{folder.where} holds det.txt, with detections and no track ids. `detbench voc` "
            "scores those."
        )
    files = text_files(folder, ["data", "labels"], names)
    if not folder.is_one_file and (videos := pixel_text.by_video(files, names)):
        if not options.layouts()[1].image_size:
            raise DetbenchError(
                f"{folder.where} holds a YOLO file for each frame, whose boxes are fractions of "
                "the image; pass --image-size WIDTH HEIGHT"
            )
        readers = {
            n: partial(pixel_text.read_video, frames, folder.where) for n, frames in videos.items()
        }
        return of_sequences(readers, Files(is_bare=len(videos) == 1), "cxcywh")
    read = mot.read_scored if results.keeps_all else partial(_read, is_result=True, options=options)
    readers = {name: partial(read, member) for name, member in files.items()}
    storage = Files(files, folder.is_one_file)
    return of_sequences(readers, storage, "xywh", by_number=options.names_classes)


def _class_notes(labels: Source, tracks: Source, options: MotOptions) -> list[Note]:
    """The finding that both sides have classes that are not MOTChallenge's, as a table may."""
    is_converted = isinstance(labels.storage, Shards) and not labels.origin.by_rows
    if options.by_class or options.benchmark or is_converted or options.protocol == "motmetrics":
        return []
    gt, dt = (
        {name.casefold() for name in renamed(side.all_classes(), layout.rename)}
        for side, layout in zip((labels, tracks), options.layouts(), strict=True)
    )
    own = gt - {*variants.CLASSES, mot.NO_CLASS, "pedestrian"}
    if not (own and gt & dt) or (len(gt) == 1 and min(gt).isdigit()):
        return []
    message = f"Both sides have classes of their own ({first_few(sorted(gt & dt))})."
    return [
        Finding("own-classes-scored", message, (MULTI_CLASS._replace(title="each class apart"),))
    ]


def open_sides(gt: Input | None, results: Input | None, options: MotOptions) -> Sides:
    """Open both sides, the results first: only they show which split of a tree is meant."""
    labels = gt.once(partial(_open_other, gt, options)) if gt else None
    folder = text_folder(gt) if gt and not labels else None
    names = labels.units.tolist() if labels else []
    if folder:
        parts = {part for file in folder.members for part in [*file.name.split("/"), file.stem]}
        names = sorted(parts | {part.removesuffix("_gt") for part in parts})
    tracks = _open_tracks(results, options, names, labels) if results else None
    tracked = tracks.units.tolist() if tracks else []
    if folder and gt and gt.is_scored:
        labels = _open_label_files(mot.find_gt(folder, tracked, options.val_half), options)
        # Only now can a table's sequences be named as the labels' are.
        if results and tracks and tracks.origin.classes:
            tracks = _open_tracks(results, options, names, labels)
    elif labels and tracks and gt and format_of(gt, _OWN):
        labels = with_notes(labels, _class_notes(labels, tracks, options))
    if labels and options.gt_confidence:
        labels = labels.amended(_all_flagged)
    if not labels:
        return labels, tracks
    whole = labels
    if options.val_half:
        labels = halves.of_labels(labels)
        labels = _without_spare_copies(labels, tracked) if options.seqmap is None else labels
        tracks = tracks and halves.of_results(tracks, labels, options.frame_offset)
    if tracks and options.shift:
        return halves.shifted(whole, labels, tracks, options.shift, options.frame_offset)
    return labels, tracks
