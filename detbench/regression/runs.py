"""Saved runs: one zip of `run.json` and Parquet tables, all of which are checked on reading.

docs/regression.md gives the format.
"""

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from detbench.base import limits
from detbench.base.arrays import Array, Columns, check_index, check_table, dense_codes
from detbench.base.errors import DetbenchError, expect, expect_path
from detbench.base.files import PathLike, write_file
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.registry import benchmark_for
from detbench.core.diff.pairing import GEOMETRIES, Pairing
from detbench.core.ledger import Ledger, Tables
from detbench.core.rules import AnyRules
from detbench.core.run import (
    DIFF,
    FORMAT,
    DetectionMatches,
    DiffMatches,
    Matches,
    Run,
    TrackingMatches,
    as_json,
    expect_result,
    matches_of,
)
from detbench.core.slices import Slice
from detbench.core.text import Sheet
from detbench.core.tracking import outcomes
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes, text_array
from detbench.data.columns import column
from detbench.data.overlaps import Pairs
from detbench.formats.folders import one_file

_BOX_FIELDS = ("frame", "label", "row")
RUN_FORMAT = 1
MANIFEST = "run.json"
_Kind = TypeVar("_Kind")
# The errors that reading a damaged file can raise.
_PLAIN_ERRORS = (ValueError, KeyError, IndexError, TypeError, RuntimeError, OSError, EOFError)
_DAMAGE = (*_PLAIN_ERRORS, zipfile.BadZipFile, zlib.error, msgspec.MsgspecError, pa.ArrowException)


class Scene(msgspec.Struct):
    """The facts of the tables `gt`, `results` and `overlaps/<name>`."""

    gt_classes: tuple[str, ...]
    result_classes: tuple[str, ...]
    overlaps: list[str]


class StoredSequence(msgspec.Struct, omit_defaults=True):
    """The facts of the tables `sequences/<n>/gt` and `sequences/<n>/results`."""

    name: str
    length: int | None
    results_file: str
    gt_classes: tuple[str, ...]
    result_classes: tuple[str, ...]
    free_frames: bool = False


class StoredReplay(msgspec.Struct):
    """The rules, slices and sequences that it takes to score a saved run again."""

    rules: Any
    slices: list[tuple[str, str, Any]]
    sequences: list[StoredSequence]


def to_parquet(columns: Mapping[str, Array]) -> bytes:
    """A table as Parquet. Axes after the first are stored as fixed-size lists."""

    def nested(values: Array) -> Any:
        array = pa.array(np.ascontiguousarray(values).ravel())
        for size in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        return array

    buffer = io.BytesIO()
    table = pa.table({name: nested(values) for name, values in columns.items()})
    # Dictionaries and statistics of numbers take a third of the time, and save nothing.
    texts = [name for name, values in columns.items() if values.dtype.kind in "OU"]
    options = {"use_dictionary": texts, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, buffer, compression="zstd", **options)
    return buffer.getvalue()


def from_parquet(data: bytes) -> Columns:
    def flat(column: Any) -> Array:
        array, shape = column.combine_chunks(), [len(column)]
        while pa.types.is_fixed_size_list(array.type):
            shape, array = [*shape, array.type.list_size], array.flatten()
        # `to_numpy` would import pandas, which takes longer than all the rest.
        if pa.types.is_boolean(array.type):
            bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
            return bits[array.offset : array.offset + len(array)].view(bool).reshape(shape)
        is_number = pa.types.is_primitive(array.type)
        values = np.from_dlpack(array) if is_number else np.array(array.to_pylist(), object)
        return values.reshape(shape)

    table = pq.ParquetFile(pa.BufferReader(data)).read()
    return {name: flat(table[name]) for name in table.column_names}


def _box_table(boxes: Boxes) -> Columns:
    return {field: getattr(boxes, field) for field in _BOX_FIELDS} | dict(boxes.columns)


def _boxes(columns: Columns, classes: tuple[str, ...], frames: Array | None = None) -> Boxes:
    """Boxes from a stored table. Without `frames`, it holds frame numbers and not indices."""
    frame, label, row = (columns.pop(field) for field in _BOX_FIELDS)
    check_table({"frame": frame, "row": row}, dict.fromkeys(("frame", "row"), (np.integer, ())))
    if frames is None:
        frames, frame = dense_codes(frame)
    check_index(frame, len(frames), "frame", rising=True)
    check_index(label, len(classes), "label")
    columns |= {name: text_array(v, name) for name, v in columns.items() if column(name).text}
    kinds = {name: object if column(name).text else np.number for name in columns}
    # A column that a reader works out for itself may hold flags.
    kinds |= {n: np.bool_ for n, v in columns.items() if v.dtype == bool and not column(n).given}
    check_table(columns, {name: (kind, column(name).shape) for name, kind in kinds.items()})
    return Boxes.build(frames, frame, classes, label, row, columns)


def _pack_scene(paired: Paired) -> tuple[Scene, dict[str, Columns]]:
    tables = {"gt": _box_table(paired.gt), "results": _box_table(paired.results)}
    tables |= {f"overlaps/{name}": pairs._asdict() for name, pairs in paired.overlaps.items()}
    return Scene(paired.gt.classes, paired.results.classes, [*paired.overlaps]), tables


def _unpack_scene(saved: Scene, table: Tables, frames: Array) -> Paired:
    gt = _boxes(table("gt"), saved.gt_classes, frames)
    results = _boxes(table("results"), saved.result_classes, frames)
    overlaps = {name: Pairs(**table(f"overlaps/{name}")) for name in saved.overlaps}
    for pairs in overlaps.values():
        check_index(pairs.first, len(results), "first", rising=True)
        check_index(pairs.second, len(gt), "second")
        check_table(pairs._asdict(), {"value": (np.float64, ())})
    return Paired(gt, results, overlaps)


def _pack_sequences(batches: Sequence[Batch]) -> tuple[list[StoredSequence], dict[str, Columns]]:
    tables, sequences = {}, []
    for place, batch in enumerate(batches):
        for side, boxes in (("gt", batch.gt), ("results", batch.results)):
            numbered = {"frame": boxes.frames[boxes.frame]}
            tables[f"sequences/{place}/{side}"] = _box_table(boxes) | numbered
        # Rules may go by the file's name, but the folder is nobody's business.
        file = batch.results_where.rpartition("/")[2]
        classes = batch.gt.classes, batch.results.classes
        sequences.append(
            StoredSequence(batch.name, batch.length, file, *classes, batch.free_frames)
        )
    return sequences, tables


def _unpack_sequences(saved: Sequence[StoredSequence], table: Tables) -> list[Batch]:
    return [
        Batch(
            _boxes(table(f"sequences/{place}/gt"), sequence.gt_classes),
            _boxes(table(f"sequences/{place}/results"), sequence.result_classes),
            sequence.name,
            sequence.length,
            results_where=sequence.results_file,
            free_frames=sequence.free_frames,
        )
        for place, sequence in enumerate(saved)
    ]


class _Versioned(msgspec.Struct):
    format: int


class _Plain(_Versioned):
    """The fields that a saved run and the document of `--json` have in common."""

    signature: dict[str, Any]
    metrics: dict[str, int | float | None]
    notes: list[Note] = []


class _Document(_Plain):
    left_out: list[str] = []
    caveats: dict[str, list[str]] = {}


class _Manifest(_Plain, kw_only=True):
    labels: dict[str, str]
    sheets: tuple[Sheet, ...]
    analyses: tuple[Sheet, ...]
    headline: tuple[str, ...]
    details: dict[str, Any]
    ledgers: dict[str, dict[str, Any]]
    paired: Scene | None = msgspec.field(name="scene")
    curves: list[str]
    has_objects: bool
    replay: StoredReplay | None = None
    inputs: dict[str, str] = {}
    scenes: tuple[str, ...] = ()
    file_names: dict[str, str] = {}


def _unpack_ledgers(saved: _Manifest, table: Tables, rules: type[AnyRules]) -> dict[str, Ledger]:
    def ledger_table(place: int, name: str) -> Columns:
        columns = table(f"ledgers/{place}/{name}")
        if name == "units":
            names = columns["name"]
            columns["name"] = names = names.astype(str) if names.dtype == object else names
            if names.ndim != 1 or names.dtype.kind not in "iU" or (names[1:] <= names[:-1]).any():
                raise ValueError("the names of the units are out of order")
        return columns

    return {
        name: rules.restore(facts, partial(ledger_table, place), bool(name))
        for place, (name, facts) in enumerate(saved.ledgers.items())
    }


def _unpack_diff(scene: Scene, replay: StoredReplay, table: Tables) -> Matches:
    frames = table("frames")["name"]
    paired = _unpack_scene(scene, table, frames.astype(str) if frames.dtype == object else frames)
    rules = msgspec.convert(replay.rules, tuple[str, float, float | dict[str, float] | None])
    if GEOMETRIES[rules[0]] not in paired.gt or paired.gt.classes != paired.results.classes:
        raise ValueError("the two sides of the diff do not fit together")
    pairing = Pairing(paired.gt, paired.results, *rules, paired.overlaps["pairs"])
    return DiffMatches(pairing, [Slice.restored(*definition) for definition in replay.slices])


def _unpack_matches(saved: _Manifest, table: Tables) -> Matches | None:
    if saved.signature.get("protocol") == DIFF and saved.paired and saved.replay:
        return _unpack_diff(saved.paired, saved.replay, table)
    if not (benchmark := benchmark_for(saved.signature)):
        if saved.ledgers:
            raise DetbenchError(f"no benchmark {saved.signature.get('protocol')!r} is registered")
        return None
    protocol = benchmark.protocols[saved.signature["protocol"]]
    ledgers = _unpack_ledgers(saved, table, protocol)
    # Runs saved by detbench 0.1 hold at most their rules, in the ledger.
    rules: Any = getattr(ledgers.get(""), "rules", None)
    slices: list[Slice] = []
    sequences: list[Batch] = []
    if saved.replay:
        rules = msgspec.convert(saved.replay.rules, protocol)
        slices = [Slice.restored(*definition) for definition in saved.replay.slices]
        sequences = _unpack_sequences(saved.replay.sequences, table)
    if benchmark.unit.is_sequence:
        table_of_outcomes = table("objects") if saved.has_objects else None
        if table_of_outcomes is not None:
            outcomes.check(table_of_outcomes)
        return TrackingMatches(rules, slices, ledgers, table_of_outcomes, sequences)
    boxes = _unpack_scene(saved.paired, table, ledgers[""].units) if saved.paired else None
    if boxes:
        ledgers = {name: ledger.attached(boxes) for name, ledger in ledgers.items()}
    return matches_of(rules, slices, ledgers, boxes, []) if ledgers else None


def members(result: Run) -> dict[str, bytes]:
    """The files of a saved run. The same result always gives the same bytes."""
    tables: dict[str, Columns] = {}
    ledgers, paired, replay = {}, None, None
    for place, (name, ledger) in enumerate(result.ledgers.items()):
        ledgers[name], parts = ledger.stored()
        tables |= {f"ledgers/{place}/{part}": columns for part, columns in parts.items()}
    if result.boxes:
        paired, parts = _pack_scene(result.boxes)
        tables |= parts
    if isinstance(matches := result.matches, DetectionMatches | TrackingMatches) and matches.rules:
        batches = matches.sequences if isinstance(matches, TrackingMatches) else ()
        sequences, parts = _pack_sequences(batches)
        slices = [(part.name, part.kind, part.bounds) for part in matches.slices]
        replay = StoredReplay(matches.rules, slices, sequences)
        tables |= parts
    if isinstance(matches, DiffMatches):
        pairing = matches.pairing
        sides = Paired(pairing.reference, pairing.candidate, {"pairs": pairing.pairs})
        paired, tables = _pack_scene(sides)
        tables["frames"] = {"name": sides.frames}
        slices = [(part.name, part.kind, part.bounds) for part in matches.slices]
        replay = StoredReplay((pairing.geometry, pairing.iou, pairing.cutoff), slices, [])
    if result.outcomes is not None:
        tables["objects"] = result.outcomes
    tables |= {f"curves/{place}": curve for place, curve in enumerate(result.plain_curves.values())}
    manifest = _Manifest(
        RUN_FORMAT,
        result.signature,
        result.metrics,
        [note.stored() for note in result.notes],
        labels=result.labels,
        sheets=result.sheets,
        analyses=result.analyses,
        headline=result.headline,
        details=result.details,
        ledgers=ledgers,
        paired=paired,
        curves=list(result.plain_curves),
        has_objects=result.outcomes is not None,
        replay=replay,
        inputs=dict(result.inputs),
        scenes=tuple(result.scenes),
        file_names=dict(result.file_names),
    )
    encoded = in_threads(to_parquet, list(tables.values()))
    files = {f"{name}.parquet": data for name, data in zip(tables, encoded, strict=True)}
    return {MANIFEST: as_json(manifest).encode()} | files


def zipped(files: Mapping[str, bytes], onto: bytes = b"") -> bytes:
    """A zip of the files, after those of the zip `onto`. Parquet is compressed already."""
    buffer = io.BytesIO(onto)
    with zipfile.ZipFile(buffer, "a") as archive:
        for name, data in files.items():
            method = zipfile.ZIP_DEFLATED if name == MANIFEST else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def _decode(text: bytes, kind: type[_Kind], newest: int, where: str) -> _Kind:
    text = text.decode("utf-8-sig").encode()
    version = msgspec.json.decode(text, type=_Versioned).format
    if version > newest:
        raise DetbenchError(
            f"{where} has format {version}, and this release reads up to {newest}; upgrade detbench"
        )
    return msgspec.json.decode(text, type=kind)


def _unpack(archive: zipfile.ZipFile, where: str) -> Run:
    if sum(info.file_size for info in archive.infolist()) > limits.ARCHIVE_BYTES:
        raise DetbenchError(
            f"{where} holds more than the limit of {limits.ARCHIVE_BYTES >> 30} GiB"
        )
    saved = _decode(archive.read(MANIFEST), _Manifest, RUN_FORMAT, where)

    names = [name for name in archive.namelist() if name.endswith(".parquet")]
    decoded = in_threads(from_parquet, [archive.read(name) for name in names])
    tables = dict(zip(names, decoded, strict=True))

    def table(name: str) -> Columns:
        return tables[f"{name}.parquet"]

    try:
        matches = _unpack_matches(saved, table)
    except DetbenchError as error:
        raise ValueError(error) from error
    sheets = saved.sheets
    if len(saved.ledgers) > 1 and sheets:
        # Runs from before this mark existed lack it; the table of slices always comes last.
        sheets = (*sheets[:-1], msgspec.structs.replace(sheets[-1], by_slice=True))
    return Run(
        saved.signature,
        saved.metrics,
        tuple(saved.notes),
        saved.labels,
        sheets=sheets,
        analyses=saved.analyses,
        headline=saved.headline,
        details=saved.details,
        plain_curves={name: table(f"curves/{place}") for place, name in enumerate(saved.curves)},
        inputs=saved.inputs,
        scenes=saved.scenes,
        file_names=saved.file_names,
        matches=matches,
    )


def unpack(data: bytes, where: str) -> Run:
    """A saved run, or a plain JSON result."""
    try:
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                return _unpack(archive, where)
        plain = _decode(data, _Document, FORMAT, where)
    except DetbenchError:
        raise
    except _DAMAGE as error:
        raise DetbenchError(f"{where} is not a saved run or a JSON result: {error}") from error
    details = {"left_out": plain.left_out, "caveats": plain.caveats}
    return Run(plain.signature, plain.metrics, tuple(plain.notes), details=details)


def save_run(result: Run, path: PathLike, *, labels: Mapping[str, str] | None = None) -> None:
    """Write the result, its ledger and its boxes as one file, whole or not at all."""
    expect_result(result)
    expect("labels", labels or {}, Mapping, "a dict")
    given = {str(name): str(value) for name, value in (labels or {}).items()}
    data = zipped(members(replace(result, labels=result.labels | given)))
    if len(data) > limits.FILE_BYTES:
        raise DetbenchError(
            "the run is over the limit of 1 GiB for one file; keep its --json instead"
        )
    write_file(path, data)


def read_run(path: PathLike) -> Run:
    """A run that `--save` wrote, or the metrics alone from a file that `--json` wrote."""
    expect_path("path", path)
    member = one_file(path)
    return unpack(member.read(), member.where)
