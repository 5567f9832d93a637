"""A Parquet data set as a source, with what `convert` noted in it about the files it came from."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.data.boxes import locate
from detbench.data.layout import Layout
from detbench.formats import parquet
from detbench.formats.source import Read, Reader, Source, as_tracks

METADATA_KEY = b"detbench"


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """The facts of a `Source` that the rows cannot tell. They stand in the schema's metadata."""

    applied: Layout = msgspec.field(default_factory=Layout)
    implied: Layout = msgspec.field(default_factory=Layout)
    lists_empty: bool = True
    classes: tuple[str, ...] = ()
    numbering: dict[str, dict[str, str]] = {}
    by_number: bool = False
    split: str = ""
    frame_names: dict[str, list[str]] = {}
    kept: Any = None
    rule_set: str = ""
    of_sequences: bool = False


def _facts(whole: parquet.Shard) -> dict[str, Any]:
    try:
        origin = msgspec.json.decode(whole.metadata.get(METADATA_KEY, b"{}"), type=Origin)
    except msgspec.DecodeError as error:
        raise DetbenchError(f"{whole.where}: its detbench metadata is damaged: {error}") from error
    facts = msgspec.structs.asdict(origin)
    if facts.pop("of_sequences") and whole.key != "sequence":
        raise DetbenchError(f"{whole.where} was converted for tracking; convert it for detection")
    return facts


def open_frames(path: PathLike, columns: Sequence[str]) -> Source:
    whole, units, rows = parquet.survey(path, "frame")

    def reader(frames: Array) -> Reader:
        own = units[locate(frames, units) >= 0] if frames.dtype.kind != units.dtype.kind else frames
        shard = whole.between(*own[[0, -1]].tolist()) if len(own) else whole.between(None, None)
        return partial(_read_frames, shard, columns, frames)

    return Source(units=units, reader=reader, rows=rows, context=whole, **_facts(whole))


def _read_frames(shard: parquet.Shard, columns: Sequence[str], frames: Array) -> Read:
    table = shard.table()
    boxes = parquet.to_boxes(table, shard.where, columns)
    if "scene" not in columns and (scenes := parquet.scenes(table)) is not None:
        boxes = boxes.with_columns(scene=scenes[boxes.row - 1])
    return Read(boxes.on_frames(frames), shard.where)


def open_sequences(path: PathLike, columns: Sequence[str]) -> Source:
    whole, keys, rows = parquet.survey(path, "sequence")
    by_name = {str(key): key for key in keys.tolist()}
    names = np.array(list(by_name), str)
    order = np.argsort(names)

    def reader(chosen: Array) -> Reader:
        key = by_name[str(chosen[0])]
        return partial(_read_sequence, whole.between(key, key), columns)

    return Source(units=names[order], reader=reader, rows=rows[order], **_facts(whole))


def _read_sequence(shard: parquet.Shard, columns: Sequence[str]) -> Read:
    table, where = shard.table(), f"{shard.where}, sequence {shard.low}"
    read = as_tracks(parquet.to_boxes(table, where, columns), where, 0)
    stated = "sequence_length" in table.column_names and table["sequence_length"][0].as_py()
    return read._replace(length=int(stated) if stated else None)
