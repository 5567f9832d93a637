"""Saved runs: one zip of `run.json` and Parquet tables. docs/regression.md gives the format."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from detbench.base import limits
from detbench.base.arrays import Array, Columns, check_index, check_table
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike, write_file
from detbench.benchmarks.registry import behind
from detbench.data.boxes import Boxes
from detbench.data.columns import column
from detbench.data.overlaps import Pairs
from detbench.data.paired import Paired
from detbench.formats.folders import one_file
from detbench.results.ledger import Ledger, Metrics, Tables
from detbench.results.result import FORMAT, Note, Result, as_json
from detbench.results.sheets import Sheet
from detbench.scoring.tracking import outcomes

RUN_FORMAT = 1
_BOX_FIELDS = ("frame", "label", "row")


class _Versioned(msgspec.Struct):
    format: int


class _Plain(_Versioned):
    """What a saved run and the document of `--json` have in common."""

    signature: dict[str, Any]
    metrics: dict[str, int | float | None]
    notes: list[Note] = []


class _Document(_Plain):
    left_out: list[str] = []


class _Scene(msgspec.Struct):
    gt_classes: tuple[str, ...]
    result_classes: tuple[str, ...]
    overlaps: list[str]


class _Manifest(_Plain, kw_only=True):
    labels: dict[str, str]
    sheets: tuple[Sheet, ...]
    analyses: tuple[Sheet, ...]
    headline: tuple[str, ...]
    details: dict[str, Any]
    ledgers: dict[str, dict[str, Any]]
    paired: _Scene | None = msgspec.field(name="scene")
    curves: list[str]
    has_objects: bool


def _to_parquet(columns: Mapping[str, Array]) -> bytes:
    """Axes after the first are stored as fixed-size lists."""

    def nested(values: Array) -> Any:
        array = pa.array(np.ascontiguousarray(values).ravel())
        for size in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        return array

    buffer = io.BytesIO()
    table = pa.table({name: nested(values) for name, values in columns.items()})
    pq.write_table(table, buffer, compression="zstd", write_page_checksum=True)
    return buffer.getvalue()


def _from_parquet(data: bytes) -> Columns:
    def flat(column: Any) -> Array:
        array, shape = column.combine_chunks(), [len(column)]
        while pa.types.is_fixed_size_list(array.type):
            shape, array = [*shape, array.type.list_size], array.flatten()
        values: Array = array.to_numpy(zero_copy_only=False)
        return values.reshape(shape)

    table = pq.ParquetFile(pa.BufferReader(data)).read()
    return {name: flat(table[name]) for name in table.column_names}


def _scene_tables(paired: Paired) -> dict[str, Columns]:
    tables = {
        name: {field: getattr(boxes, field) for field in _BOX_FIELDS} | dict(boxes.columns)
        for name, boxes in (("gt", paired.gt), ("results", paired.results))
    }
    return tables | {f"overlaps/{name}": pairs._asdict() for name, pairs in paired.overlaps.items()}


def _unpack_scene(saved: _Scene, table: Tables, frames: Array) -> Paired:
    def boxes(name: str, classes: tuple[str, ...]) -> Boxes:
        columns = table(name)
        frame, label, row = (columns.pop(field) for field in _BOX_FIELDS)
        check_index(frame, len(frames), "frame", rising=True)
        check_index(label, len(classes), "label")
        check_table({"row": row}, {"row": (np.integer, ())})
        check_table(columns, {name: (np.number, column(name).shape) for name in columns})
        return Boxes.build(frames, frame, classes, label, row, columns)

    gt, results = boxes("gt", saved.gt_classes), boxes("results", saved.result_classes)
    overlaps = {name: Pairs(**table(f"overlaps/{name}")) for name in saved.overlaps}
    for pairs in overlaps.values():
        check_index(pairs.first, len(results), "first", rising=True)
        check_index(pairs.second, len(gt), "second")
        check_table(pairs._asdict(), {"value": (np.float64, ())})
    return Paired(gt, results, overlaps)


def _unpack_ledgers(saved: _Manifest, table: Tables) -> dict[str, Ledger]:
    benchmark = behind(saved.signature)
    if not benchmark:
        if saved.ledgers:
            raise ValueError(f"this release has no protocol {saved.signature.get('protocol')!r}")
        return {}

    def own(place: int, name: str) -> Columns:
        columns = table(f"ledgers/{place}/{name}")
        if name == "units":
            names = columns["name"]
            columns["name"] = names = names.astype(str) if names.dtype == object else names
            if names.ndim != 1 or names.dtype.kind not in "iU" or (names[1:] <= names[:-1]).any():
                raise ValueError("the names of the units are out of order")
        return columns

    rules = benchmark.protocols[saved.signature["protocol"]]
    return {
        name: rules.restore(facts, partial(own, place), bool(name))
        for place, (name, facts) in enumerate(saved.ledgers.items())
    }


def pack(result: Result) -> bytes:
    """The bytes of a saved run. The same result always gives the same bytes."""
    tables: dict[str, Columns] = {}
    ledgers, paired = {}, None
    for place, (name, ledger) in enumerate(result.ledgers.items()):
        ledgers[name], own = ledger.stored()
        tables |= {f"ledgers/{place}/{part}": columns for part, columns in own.items()}
    if result.paired:
        paired = _Scene(
            result.paired.gt.classes, result.paired.results.classes, [*result.paired.overlaps]
        )
        tables |= _scene_tables(result.paired)
    if result.objects is not None:
        tables["objects"] = result.objects
    tables |= {f"curves/{place}": curve for place, curve in enumerate(result.plain_curves.values())}
    manifest = _Manifest(
        RUN_FORMAT,
        result.signature,
        result.metrics,
        list(result.notes),
        labels=result.labels,
        sheets=result.sheets,
        analyses=result.analyses,
        headline=result.headline,
        details=result.details,
        ledgers=ledgers,
        paired=paired,
        curves=list(result.plain_curves),
        has_objects=result.objects is not None,
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("run.json"), as_json(manifest), zipfile.ZIP_DEFLATED)
        for name, columns in tables.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.parquet"), _to_parquet(columns))
    return buffer.getvalue()


def _decode(text: bytes, kind: Any, newest: int, where: str) -> Any:
    text = text.decode("utf-8-sig").encode()
    version = msgspec.json.decode(text, type=_Versioned).format
    if version > newest:
        raise DetbenchError(
            f"{where} has format {version}, and this release reads up to {newest}; upgrade detbench"
        )
    return msgspec.json.decode(text, type=kind)


def _unpack(archive: zipfile.ZipFile, where: str) -> Result:
    if sum(info.file_size for info in archive.infolist()) > limits.ARCHIVE_BYTES:
        raise DetbenchError(
            f"{where} holds more than the limit of {limits.ARCHIVE_BYTES >> 30} GiB"
        )
    saved: _Manifest = _decode(archive.read("run.json"), _Manifest, RUN_FORMAT, where)

    def table(name: str) -> Columns:
        return _from_parquet(archive.read(f"{name}.parquet"))

    try:
        ledgers = _unpack_ledgers(saved, table)
        paired = _unpack_scene(saved.paired, table, ledgers[""].units) if saved.paired else None
    except DetbenchError as error:
        raise ValueError(error) from error
    if paired:
        for ledger in ledgers.values():
            ledger.check_against(paired)
    objects = table("objects") if saved.has_objects else None
    if objects is not None:
        outcomes.check(objects)
    sheets = saved.sheets
    if len(ledgers) > 1 and sheets:
        # Runs from before this mark existed lack it; the table of slices always comes last.
        sheets = (*sheets[:-1], msgspec.structs.replace(sheets[-1], by_slice=True))
    return Result(
        saved.signature,
        saved.metrics,
        tuple(saved.notes),
        saved.labels,
        sheets=sheets,
        analyses=saved.analyses,
        headline=saved.headline,
        details=saved.details,
        ledgers=ledgers,
        paired=paired,
        objects=objects,
        plain_curves={name: table(f"curves/{place}") for place, name in enumerate(saved.curves)},
    )


def unpack(data: bytes, where: str) -> Result:
    """A saved run, or a plain JSON result."""
    try:
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                return _unpack(archive, where)
        plain: _Document = _decode(data, _Document, FORMAT, where)
    except DetbenchError:
        raise
    except (
        ValueError,
        KeyError,
        IndexError,
        TypeError,
        RuntimeError,
        OSError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        msgspec.MsgspecError,
        pa.ArrowException,
    ) as error:
        raise DetbenchError(f"{where} is not a saved run or a JSON result: {error}") from error
    metrics: Metrics = plain.metrics
    return Result(
        plain.signature, metrics, tuple(plain.notes), details={"left_out": plain.left_out}
    )


def save_run(result: Result, path: PathLike, *, labels: Mapping[str, str] | None = None) -> None:
    """Write the result, its ledger and its boxes as one file, whole or not at all."""
    given = {str(name): str(value) for name, value in (labels or {}).items()}
    data = pack(replace(result, labels=result.labels | given))
    if len(data) > limits.FILE_BYTES:
        raise DetbenchError(
            "the run is over the limit of 1 GiB for one file; keep its --json instead"
        )
    write_file(path, data)


def load_run(path: PathLike) -> Result:
    """A run that `--save` wrote, or the metrics alone from a file that `--json` wrote."""
    member = one_file(path)
    return unpack(member.read(), member.where)
