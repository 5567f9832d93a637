"""A Parquet data set as a source, with what `convert` noted in it about the files it came from."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import msgspec
import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few
from detbench.base.files import PathLike
from detbench.data.boxes import locate
from detbench.data.columns import COLUMNS, size_order_of
from detbench.formats import arrow_boxes, parquet, parquet_shards
from detbench.formats.source import LoadedBoxes, Origin, Reader, Shards, Source, as_tracks


def decoded_origin(metadata: bytes, where: str) -> Origin:
    # Releases before 0.3 took this spelling too, and stored it as given.
    stored = metadata.replace(b'"origin":"centre"', b'"origin":"center"')
    try:
        return msgspec.json.decode(stored or b"{}", type=Origin)
    except msgspec.DecodeError as error:
        raise DetbenchError(f"{where}: its detbench metadata is damaged: {error}") from error


def _united(first: Any, second: Any, what: str) -> Any:
    """Nested dicts as one. Raises ValueError(what) if they give one key two values."""
    if isinstance(first, dict) and isinstance(second, dict):
        for key, value in second.items():
            first[key] = _united(first[key], value, what) if key in first else value
    elif first is None:
        return second
    elif second not in (None, first):
        raise ValueError(what)
    return first


def _merged(first: Origin, second: Origin) -> Origin:
    """The origin of two parts together. The first one's dicts are added to in place."""
    if (first.applied, first.implied) != (second.applied, second.implied):
        raise ValueError("the layout of their boxes")
    if first.split and second.split and set(first.classes) != set(second.classes):
        raise ValueError("their classes")
    known = {name.casefold() for name in first.classes}
    splits = {name for origin in (first, second) for name in origin.split.split("+") if name}
    return msgspec.structs.replace(
        first,
        lists_empty=first.lists_empty and second.lists_empty,
        classes=(*first.classes, *(n for n in second.classes if n.casefold() not in known)),
        numbering=_united(first.numbering, second.numbering, "the class that a number stands for"),
        by_number=first.by_number or second.by_number,
        split="+".join(sorted(splits)),
        frame_names=_united(first.frame_names, second.frame_names, "the frames of a sequence"),
        scenes=(*first.scenes, *second.scenes),
        file_names=first.file_names | second.file_names,
        kept=_united(first.kept, second.kept, "their maps"),
        rule_set=_united(first.rule_set or None, second.rule_set or None, "their rules") or "",
        of_sequences=first.of_sequences or second.of_sequences,
        by_rows=first.by_rows and second.by_rows,
    )


def _check_columns(
    whole: parquet_shards.Shard, parts: Sequence[parquet.Part], wanted: arrow_boxes.Wanted
) -> None:
    """Refuse a part without a column, which would get its default or not by how shards fall."""
    columns = {name: parts for name, parts in wanted.parts.items() if name in wanted.used}
    scored = {n for name in columns if not COLUMNS[name].may_be_nan for n in columns[name]}
    if len({frozenset(scored.intersection(part.columns)) for part in parts}) > 1:
        filled = [part for part in parts if whole.classes(part.path)]
        for part in filled:
            if differing := (set(part.columns) ^ set(filled[0].columns)) & scored:
                raise DetbenchError(
                    f"only one of {filled[0].path} and {part.path} has the columns "
                    f"{first_few(sorted(differing))}; write every part with the same"
                )


def _described(
    whole: parquet_shards.Shard, parts: Sequence[parquet.Part], columns: arrow_boxes.Wanted
) -> tuple[Origin, str]:
    """The origin of all the parts together, and the order of their size columns."""
    _check_columns(whole, parts, columns)
    distinct = {part.origin: part for part in parts}
    origins = [decoded_origin(part.origin, part.path) for part in distinct.values()] or [Origin()]
    try:
        origin = reduce(_merged, origins)
    except ValueError as error:
        raise DetbenchError(
            f"the parts of {whole.where} were converted separately, and differ in {error}; "
            "convert them with the same options, or as one"
        ) from error
    if origin.classes and b"" in distinct and not origin.split:
        # Only their rows tell the classes of the parts that another program wrote.
        unlisted = {name for p in parts if not p.origin for name in whole.classes(p.path)}
        origin = _merged(origin, msgspec.structs.replace(origin, classes=tuple(sorted(unlisted))))
    if distinct.keys() == {b""}:
        is_listed = whole.key == "sequence" or any(map(parquet.marks_frames, parts))
        origin = Origin(lists_empty=is_listed, by_rows=True)
    # `convert` only copies the sizes of text files, whose order may be stated later.
    return origin, size_order_of(distinct[b""].columns) if b"" in distinct else ""


def open_frames(path: PathLike, columns: arrow_boxes.Wanted) -> Source:
    """A source of frames. If two sequences share a frame's name, each is `sequence+frame`."""
    where, parts = os.fspath(path), parquet.list_parts(path)
    whole, units, rows = parquet_shards.survey(where, parts, "frame")
    origin, sizes = _described(whole, parts, columns)
    in_full, full_names, full_rows = None, units[:0], rows
    if any("sequence" in part.columns for part in parts):
        in_full, full_names, full_rows = parquet_shards.survey(
            where, parts, parquet_shards.FULL_NAME
        )
        if len(full_names) > len(units):
            whole, units, rows = in_full, full_names, full_rows

    def reader(frames: Array) -> Reader:
        data, names = whole, units
        if in_full and (locate(full_names, frames) >= 0).any():
            data, names = in_full, full_names
        chosen = (
            names[locate(frames, names) >= 0] if frames.dtype.kind != names.dtype.kind else frames
        )
        shard = data.between(*chosen[[0, -1]].tolist()) if len(chosen) else data.between(None, None)
        return partial(_read_frames, shard, columns, frames)

    shards = Shards(rows, whole.classes, (full_names, full_rows) if in_full else None)
    return Source(units, reader, shards, origin, size_columns=sizes)


def paired_by_sequence(labels: Source, results: Source) -> Source:
    """The results, with their frames named as the labels' are, if either side has sequences."""
    gt_full, dt_full = (
        side.storage.full_names if isinstance(side.storage, Shards) else None
        for side in (labels, results)
    )
    gt_repeats = gt_full is not None and np.array_equal(labels.units, gt_full[0])
    dt_repeats = dt_full is not None and np.array_equal(results.units, dt_full[0])
    if gt_repeats and dt_full and isinstance(results.storage, Shards):
        storage = msgspec.structs.replace(results.storage, rows=dt_full[1])
        return replace(results, units=dt_full[0], storage=storage)
    shared = np.count_nonzero(locate(labels.units, results.units) >= 0)
    if (gt_repeats or dt_repeats) and len(results.units) and not shared:
        side, other = ("labels", "results") if gt_repeats else ("results", "labels")
        raise DetbenchError(
            f"the {side} have frames of one name in several sequences, and the {other} do not tell "
            "those apart; give both as Parquet with the same sequences in the column `sequence`"
        )
    if gt_full and dt_full:
        agreed = np.count_nonzero(locate(gt_full[0], dt_full[0]) >= 0)
        if agreed < shared:
            raise DetbenchError(
                f"the labels and the results put {shared - agreed:,} of their frames in different "
                "sequences; write the columns `sequence` and `frame` alike on both sides"
            )
    return results


def _read_frames(
    shard: parquet_shards.Shard, columns: arrow_boxes.Wanted, frames: Array
) -> LoadedBoxes:
    table = shard.table()
    boxes = arrow_boxes.to_boxes(table, shard.where, columns)
    # Where a benchmark lists `scene`, it is in the labels' hash and must be as written.
    is_free = "scene" not in boxes and ("scene" not in columns.further or shard.key != "frame")
    if is_free and (scenes := arrow_boxes.scenes(table)) is not None:
        boxes = boxes.with_columns(scene=scenes[boxes.row - 1])
    return LoadedBoxes(boxes.on_frames(frames), shard.where)


def open_sequences(path: PathLike, columns: arrow_boxes.Wanted) -> Source:
    parts = parquet.list_parts(path)
    whole, keys, rows = parquet_shards.survey(os.fspath(path), parts, "sequence")
    by_name = {str(key): key for key in keys.tolist()}
    names = np.array(list(by_name), str)
    order = np.argsort(names)

    def reader(chosen: Array) -> Reader:
        key = by_name[str(chosen[0])]
        return partial(_read_sequence, whole.between(key, key), columns)

    origin, sizes = _described(whole, parts, columns)
    shards = Shards(rows[order], whole.classes)
    return Source(names[order], reader, shards, origin, size_columns=sizes)


def _read_sequence(shard: parquet_shards.Shard, columns: arrow_boxes.Wanted) -> LoadedBoxes:
    table, where = shard.table(), f"{shard.where}, sequence {shard.low}"
    loaded = as_tracks(arrow_boxes.to_boxes(table, where, columns), where, 0)
    # Each part of a sequence may state the length up to its own end.
    stated = table["sequence_length"].unique() if "sequence_length" in table.column_names else []
    return loaded._replace(length=max((int(n.as_py() or 0) for n in stated), default=0) or None)
