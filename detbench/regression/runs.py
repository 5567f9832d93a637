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
import pyarrow as pa

from detbench.base import limits
from detbench.base.arrays import Columns
from detbench.base.errors import DetbenchError, expect, expect_path
from detbench.base.files import PathLike, write_file
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.registry import benchmark_for
from detbench.core.ledger import Ledger, Metrics, Tables
from detbench.core.rules import AnyRules
from detbench.core.run import (
    FORMAT,
    DetectionMatches,
    Matches,
    Run,
    TrackingMatches,
    as_json,
    expect_result,
    matches_of,
)
from detbench.core.sheets import Sheet
from detbench.core.slices import Slice
from detbench.core.tracking import outcomes
from detbench.data.batch import Batch
from detbench.formats.folders import one_file
from detbench.regression import stored

RUN_FORMAT = 1
MANIFEST = "run.json"


class _Versioned(msgspec.Struct):
    format: int


class _Plain(_Versioned):
    """What a saved run and the document of `--json` have in common."""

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
    paired: stored.Scene | None = msgspec.field(name="scene")
    curves: list[str]
    has_objects: bool
    replay: stored.StoredReplay | None = None
    inputs: dict[str, str] = {}


def _unpack_ledgers(saved: _Manifest, table: Tables, rules: type[AnyRules]) -> dict[str, Ledger]:
    def own(place: int, name: str) -> Columns:
        columns = table(f"ledgers/{place}/{name}")
        if name == "units":
            names = columns["name"]
            columns["name"] = names = names.astype(str) if names.dtype == object else names
            if names.ndim != 1 or names.dtype.kind not in "iU" or (names[1:] <= names[:-1]).any():
                raise ValueError("the names of the units are out of order")
        return columns

    return {
        name: rules.restore(facts, partial(own, place), bool(name))
        for place, (name, facts) in enumerate(saved.ledgers.items())
    }


def _unpack_matches(saved: _Manifest, table: Tables) -> Matches | None:
    if not (benchmark := benchmark_for(saved.signature)):
        if saved.ledgers:
            raise ValueError(f"this release has no protocol {saved.signature.get('protocol')!r}")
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
        sequences = stored.unpack_sequences(saved.replay.sequences, table)
    if benchmark.unit.is_sequence:
        table_of_outcomes = table("objects") if saved.has_objects else None
        if table_of_outcomes is not None:
            outcomes.check(table_of_outcomes)
        return TrackingMatches(rules, slices, ledgers, table_of_outcomes, sequences)
    boxes = stored.unpack_scene(saved.paired, table, ledgers[""].units) if saved.paired else None
    if boxes:
        ledgers = {name: ledger.attached(boxes) for name, ledger in ledgers.items()}
    return matches_of(rules, slices, ledgers, boxes, []) if ledgers else None


def members(result: Run) -> dict[str, bytes]:
    """The files of a saved run. The same result always gives the same bytes."""
    tables: dict[str, Columns] = {}
    ledgers, paired, replay = {}, None, None
    for place, (name, ledger) in enumerate(result.ledgers.items()):
        ledgers[name], own = ledger.stored()
        tables |= {f"ledgers/{place}/{part}": columns for part, columns in own.items()}
    if result.boxes:
        paired, own = stored.pack_scene(result.boxes)
        tables |= own
    if isinstance(matches := result.matches, DetectionMatches | TrackingMatches) and matches.rules:
        batches = matches.sequences if isinstance(matches, TrackingMatches) else ()
        sequences, own = stored.pack_sequences(batches)
        slices = [(part.name, part.kind, part.bounds) for part in matches.slices]
        replay = stored.StoredReplay(matches.rules, slices, sequences)
        tables |= own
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
    )
    encoded = in_threads(stored.to_parquet, list(tables.values()))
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


def _decode(text: bytes, kind: Any, newest: int, where: str) -> Any:
    text = text.decode("utf-8-sig").encode()
    version = msgspec.json.decode(text, type=_Versioned).format
    if version > newest:
        raise DetbenchError(
            f"{where} has format {version}, and this release reads up to {newest}; upgrade detbench"
        )
    return msgspec.json.decode(text, type=kind)


def _unpack(archive: zipfile.ZipFile, where: str, with_tracks: bool) -> Run:
    if sum(info.file_size for info in archive.infolist()) > limits.ARCHIVE_BYTES:
        raise DetbenchError(
            f"{where} holds more than the limit of {limits.ARCHIVE_BYTES >> 30} GiB"
        )
    saved: _Manifest = _decode(archive.read(MANIFEST), _Manifest, RUN_FORMAT, where)

    names = [name for name in archive.namelist() if name.endswith(".parquet")]
    if saved.replay and not with_tracks:
        saved.replay.sequences = []
        names = [name for name in names if not name.startswith("sequences/")]
    decoded = in_threads(stored.from_parquet, [archive.read(name) for name in names])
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
        matches=matches,
    )


def unpack(data: bytes, where: str, with_tracks: bool = True) -> Run:
    """A saved run, or a plain JSON result. Only rescoring needs the boxes of tracks."""
    try:
        if data.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                return _unpack(archive, where, with_tracks)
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
    return Run(
        plain.signature,
        metrics,
        tuple(plain.notes),
        details={"left_out": plain.left_out, "caveats": plain.caveats},
    )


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
