"""Saved runs: one zip of `run.json` and Parquet tables. docs/regression.md gives the format."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from detbench.base import limits
from detbench.base.arrays import Array, Columns
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike, write_file
from detbench.benchmarks.coco.rules import Coco
from detbench.benchmarks.kitti.rules import Kitti
from detbench.benchmarks.voc.rules import Voc
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.data.paired import Paired
from detbench.formats.sources import one_file
from detbench.results.result import FORMAT, Ledger, Metrics, Note, Result, Sheet, as_json
from detbench.scoring.detection.ledger import DetectionLedger
from detbench.scoring.tracking.ledger import TrackingLedger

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


class _Detection(msgspec.Struct, tag="detection", tag_field="kind"):
    protocol: Kitti | Coco | Voc
    tallies: dict[str, int]


class _Tracking(msgspec.Struct, tag="tracking", tag_field="kind"):
    classes: list[str]
    with_totals: bool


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
    ledgers: dict[str, _Detection | _Tracking]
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


def _names(column: Array) -> Array:
    return column.astype(str) if column.dtype == object else column


def _pack_ledger(ledger: Ledger) -> tuple[_Detection | _Tracking, dict[str, Columns]]:
    units = {"name": ledger.units}
    if isinstance(ledger, TrackingLedger):
        counts = {name: values.swapaxes(0, 1) for name, values in ledger.counts.items()}
        tables = {"units": units | {"frames": ledger.frames}, "counts": counts}
        return _Tracking(ledger.classes, ledger.with_totals), tables
    detection: Any = ledger
    tables = {"units": units, "entries": detection.entries, "labels": detection.labels}
    return _Detection(detection.protocol, detection.tallies), tables


def _unpack_ledger(
    saved: _Detection | _Tracking, table: Callable[[str], Columns], prefix: str, is_slice: bool
) -> Ledger:
    units = table(f"{prefix}/units")
    names = _names(units["name"])
    if isinstance(saved, _Tracking):
        counts = {name: v.swapaxes(0, 1).copy() for name, v in table(f"{prefix}/counts").items()}
        return TrackingLedger(
            saved.classes, names, units["frames"], counts, saved.with_totals, is_slice
        )
    entries, labels = table(f"{prefix}/entries"), table(f"{prefix}/labels")
    # Kernels index by these without checking.
    variants = len(saved.protocol.variants)
    sound = entries["steps"].shape[1:] == labels["counted"].shape[1:] == (variants,)
    for frame in (entries["frame"], labels["frame"]):
        sound = sound and bool(((frame >= 0) & (frame < len(names))).all())
    if not sound or entries.get("similarity", entries["steps"]).shape[1] > variants:
        raise ValueError("the ledger does not fit its protocol")
    return DetectionLedger(saved.protocol, names, entries, labels, saved.tallies, is_slice)


def _scene_tables(paired: Paired) -> dict[str, Columns]:
    tables = {
        name: {field: getattr(boxes, field) for field in _BOX_FIELDS} | dict(boxes.columns)
        for name, boxes in (("gt", paired.gt), ("results", paired.results))
    }
    return tables | {f"overlaps/{name}": pairs._asdict() for name, pairs in paired.overlaps.items()}


def _unpack_scene(saved: _Scene, table: Callable[[str], Columns], frames: Array) -> Paired:
    def boxes(name: str, classes: tuple[str, ...]) -> Boxes:
        columns = table(name)
        frame, label, row = (columns.pop(field) for field in _BOX_FIELDS)
        if not ((frame >= 0) & (frame < len(frames))).all():
            raise ValueError("a box lies outside the frames")
        return Boxes.build(frames, frame, classes, label, row, columns)

    overlaps = {name: Pairs(**table(f"overlaps/{name}")) for name in saved.overlaps}
    return Paired(boxes("gt", saved.gt_classes), boxes("results", saved.result_classes), overlaps)


def pack(result: Result) -> bytes:
    """The bytes of a saved run. The same result always gives the same bytes."""
    tables: dict[str, Columns] = {}
    ledgers, paired = {}, None
    for place, (name, ledger) in enumerate(result.ledgers.items()):
        ledgers[name], own = _pack_ledger(ledger)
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

    ledgers = {
        name: _unpack_ledger(ledger, table, f"ledgers/{place}", bool(name))
        for place, (name, ledger) in enumerate(saved.ledgers.items())
    }
    return Result(
        saved.signature,
        saved.metrics,
        tuple(saved.notes),
        saved.labels,
        sheets=saved.sheets,
        analyses=saved.analyses,
        headline=saved.headline,
        details=saved.details,
        ledgers=ledgers,
        paired=_unpack_scene(saved.paired, table, ledgers[""].units) if saved.paired else None,
        objects=table("objects") if saved.has_objects else None,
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
