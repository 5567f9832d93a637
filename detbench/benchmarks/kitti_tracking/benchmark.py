"""KITTI tracking under the official, the 3D and AB3DMOT's protocol."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from detbench.analysis.diagnoses import Reading
from detbench.analysis.slices import parse_slices
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.base.parallel import in_threads
from detbench.benchmarks.kitti_tracking import ab3dmot
from detbench.benchmarks.kitti_tracking.rules import (
    MIN_HEIGHT,
    SIMILARITIES,
    KittiTracking,
    negative_id_notes,
)
from detbench.benchmarks.mot.benchmark import ONLY_SEQUENCE
from detbench.data.boxes import Boxes
from detbench.data.layout import Layout, as_layout
from detbench.formats import kitti, mot, parquet
from detbench.formats.sources import Member, one_file, open_source
from detbench.pipeline import tracking
from detbench.pipeline.reuse import reused
from detbench.pipeline.tracking import Inspected, Loader, Read, Reader, from_memory, no_boxes
from detbench.results.metrics import escape
from detbench.results.result import Cell, Metrics, Note, Result, Sheet, cell, defined
from detbench.scoring.tracking import outcomes
from detbench.scoring.tracking.protocol import frame_count

PROTOCOLS = ("official", "3d", "ab3dmot")
_AB3DMOT_SHOWN = "sAMOTA AMOTA AMOTP MOTA MOTP IDS FRAG FP FN MT ML"


def evaluate_kitti_tracking(
    gt: PathLike | Boxes | Mapping[str, Boxes],
    results: PathLike | Boxes | Mapping[str, Boxes],
    *,
    protocol: str = "official",
    seqmap: PathLike | Mapping[str, int] | None = None,
    iou: float | None = None,
    similarity: str | None = None,
    max_distance: float | None = None,
    drift_free: bool = False,
    classes: Iterable[str] | None = None,
    frame_offset: int = 0,
    gt_frame_offset: int = 0,
    layout: Layout | None = None,
    slices: Iterable[str] = (),
    diagnose: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Score KITTI tracks under the protocol "official", "3d" or "ab3dmot".

    gt, results: a file, folder or zip, a Parquet data set, or `Boxes` by sequence name.
    seqmap: the sequences to score with their numbers of frames, or a seqmap file.
    iou: the matching threshold; 0.5 for "official" and 0.25 otherwise.
    similarity, max_distance: for "3d", match by "3d" or "bev" IoU, or by centre "distance".
    drift_free: for "ab3dmot", average each track's scores once, and not again in every pass.
    """
    _check_options(protocol, iou, similarity, max_distance, drift_free)
    usual = ("car", "pedestrian") if protocol == "official" else ("car", "pedestrian", "cyclist")
    listed = [classes] if isinstance(classes, str) else classes or usual
    scored = tuple(dict.fromkeys(name.lower() for name in listed))
    threshold = iou or (0.5 if protocol == "official" or similarity == "distance" else 0.25)
    lengths = (
        kitti.read_seqmap(one_file(seqmap)) if isinstance(seqmap, (str, os.PathLike)) else seqmap
    )
    reading = Reading(
        as_layout(layout),
        "xyxy",
        ("bbox",) if protocol == "official" else ("3d",),
        scored,
        ranks_by_score=protocol == "ab3dmot",
        min_height=None if protocol == "3d" else MIN_HEIGHT,
        small_is_excused=True,
    )
    loader = Loader(reading, frame_offset, gt_frame_offset, diagnose)
    with ExitStack() as stack:
        truth, _ = find_sequences(gt, stack, False, lengths or ())
        answers, is_bare = find_sequences(results, stack, True, truth)
        if is_bare and len(truth) == 1:
            answers = dict(zip(truth, answers.values(), strict=True))
        names, notes = tracking.choose_sequences(truth, answers, lengths)
        by_number = {name.lstrip("0"): length for name, length in (lengths or {}).items()}
        readers = {
            name: (
                reused(name, partial(_with_length, truth[name], by_number.get(name.lstrip("0")))),
                answers.get(name, no_boxes),
            )
            for name in names
        }
        if protocol == "ab3dmot":
            if scheduler or parse_slices(slices):
                raise DetbenchError("ab3dmot's passes share state, so it has no shards or slices")
            return _score_ab3dmot(loader, readers, scored, threshold, drift_free, notes, jobs)
        kind = "bbox" if protocol == "official" else similarity or "3d"
        rules = KittiTracking(
            scored, kind, threshold, 2.0 if max_distance is None else max_distance
        )
        sharded = parquet.is_parquet(gt) and parquet.is_parquet(results)
        return tracking.score_sequences(
            rules, loader, readers, parse_slices(slices), notes, jobs, scheduler, sharded
        )


def _check_options(
    protocol: str,
    iou: float | None,
    similarity: str | None,
    distance: float | None,
    drift_free: bool,
) -> None:
    faults = {
        f"the protocol must be one of {', '.join(PROTOCOLS)}": protocol not in PROTOCOLS,
        f"the similarity must be one of {', '.join(SIMILARITIES)}": (
            similarity not in (None, *SIMILARITIES)
        ),
        "the IoU threshold must be above 0 and at most 1": iou is not None and not 0 < iou <= 1,
        "--similarity goes with --protocol 3d": similarity and protocol != "3d",
        "--max-distance goes with --similarity distance": distance and similarity != "distance",
        "--similarity distance takes --max-distance, not --iou": iou and similarity == "distance",
        "--drift-free goes with --protocol ab3dmot": drift_free and protocol != "ab3dmot",
    }
    for message, holds in faults.items():
        if holds:
            raise DetbenchError(message)


def _read(member: Member, is_result: bool, length: int | None) -> Read:
    boxes, rows = kitti.parse_tracks(member, is_result)
    mot.reject_high_frames(rows)
    rows.stop_at_problems()
    return Read(boxes, member.where, rows.notes, length)


def _with_length(reader: Reader, length: int | None) -> Read:
    return reader() if length is None else reader()._replace(length=length)


def find_sequences(
    given: Any, stack: ExitStack, is_result: bool, wanted: Collection[str]
) -> tuple[dict[str, Reader], bool]:
    """A reader for each sequence, and whether there is just one, with no name of its own."""
    if parquet.is_parquet(given):
        return tracking.shard_readers(given), False
    if isinstance(given, (Boxes, Mapping)):
        by_name = given if isinstance(given, Mapping) else {ONLY_SEQUENCE: given}
        side = "results" if is_result else "ground truth"
        return {
            str(name): partial(from_memory, boxes, f"the {side} of {name}", 0)
            for name, boxes in by_name.items()
        }, isinstance(given, Boxes)
    source = stack.enter_context(open_source(given))
    files = source.text_files(kitti.RESULT_FOLDERS if is_result else kitti.LABEL_FOLDERS, wanted)
    lengths: dict[str, int] = {}
    for member in () if is_result else source.ending("evaluate_tracking.seqmap.training"):
        lengths |= kitti.read_seqmap(member)
    return {
        name: partial(_read, member, is_result, lengths.get(name)) for name, member in files.items()
    }, source.is_one_file


def _score_ab3dmot(
    loader: Loader,
    readers: Mapping[str, tuple[Reader, Reader]],
    classes: tuple[str, ...],
    iou: float,
    drift_free: bool,
    notes: list[Note],
    jobs: int | None,
) -> Result:
    def prepare(name: str) -> tuple[dict[str, ab3dmot.Part], int, int, Inspected]:
        sequence, inspected = loader.load(name, *readers[name])
        # The reference gives every sequence one frame more than its seqmap says.
        frames = frame_count(sequence, first=0, spare=1) + 1
        untracked = (sequence.results["id"] == -1) & sequence.results.is_class(classes)
        parts = ab3dmot.prepare(ab3dmot.with_scores(sequence), classes, iou)
        return parts, frames, int(np.count_nonzero(untracked)), inspected

    parts, frames, untracked, inspected = zip(
        *in_threads(prepare, list(readers), jobs, "sequences"), strict=True
    )
    present = [name for name in classes if any(each[name].has_results for each in parts)]
    sweeps = [
        ab3dmot.Sweep([each[name] for each in parts], sum(frames), not drift_free)
        for name in present
    ]
    metrics: Metrics = {}
    curves, tables = {}, []
    rows: list[list[Cell]] = []
    evaluated = in_threads(ab3dmot.Sweep.evaluate, sweeps, jobs)
    for name, sweep, (figures, curve, last) in zip(present, sweeps, evaluated, strict=True):
        metrics |= {f"{escape(name)}/{field}": defined(value) for field, value in figures.items()}
        curves[escape(name)] = curve
        tables += [
            (each, name, table) for each, table in zip(readers, sweep.outcomes(last), strict=True)
        ]
        keys = [f"{escape(name)}/{field}" for field in _AB3DMOT_SHOWN.split()]
        rows.append([name, *(cell(key, metrics[key]) for key in keys), int((~sweep.ignored).sum())])
    notes = notes + loader.notes(list(inspected)) + negative_id_notes(sum(untracked))
    if not any(len(part.tracks.gt) for each in parts for part in each.values()):
        notes.append(tracking.NO_LABELS)
    if absent := [name for name in classes if name not in present]:
        message = f"No result for {', '.join(absent)}; left out, as AB3DMOT's evaluator does."
        notes.append(Note("class-left-out", message))
    means = "drift-free means" if drift_free else "as published"
    sheet = Sheet(
        f"AB3DMOT protocol ({means}) at 3D IoU {iou:g}, ratios in per cent",
        ["class", *_AB3DMOT_SHOWN.split(), "labels"],
        rows,
        "The three averages are over 40 recall points; the rest is at the best score threshold.",
    )
    settings = {"protocol": "kitti-tracking/ab3dmot", "iou": iou, "drift_free": drift_free}
    fields = ("sAMOTA", "AMOTA", "AMOTP", "MOTA")
    return Result(
        settings | loader.signature(list(inspected)),
        metrics,
        tuple(notes),
        sheets=(sheet,),
        headline=tuple(f"{escape(name)}/{field}" for name in present for field in fields),
        objects=outcomes.table(tables),
        details={"left_out": [escape(name) for name in absent]},
        plain_curves=curves,
    )
