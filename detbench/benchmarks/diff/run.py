"""The run of a diff: both sides read, joined and paired, with the cause of their difference."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from detbench.analysis.diff_causes import Cause, find_cause, silent_frames
from detbench.base.arrays import Array, Flags, distinct
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import short_name
from detbench.base.notes import Note
from detbench.base.parallel import run_pair, using_jobs
from detbench.benchmarks.diff.options import SIDES, DiffOptions
from detbench.benchmarks.diff.sides import Side, frame_names, on_shared, read_side
from detbench.core.detection.ledger import is_finite_number
from detbench.core.diff.metrics import metrics_of, sheets_of
from detbench.core.diff.pairing import GEOMETRIES, LOST, NEW, Cutoff, Pairing
from detbench.core.run import DIFF, DiffMatches, Run
from detbench.core.slices import Slice, parse_slices, slice_signature, with_values
from detbench.data.boxes import Boxes
from detbench.data.layout import LARGEST_FRACTION
from detbench.formats.as_frames import sliced_values

_SHAPES = {"box3d": "3D boxes", "quad": "oriented boxes", "box2d": "image boxes"}
_FIELDS = {"score": "scores", "id": "track ids", "box2d": "image boxes", "velocity": "velocities"}
_HEADLINE = ("all/agreement", "all/IoU", "all/score_shift", "all/id_agreement")
_ENOUGH_BOXES = 50  # to tell that two sets are unrelated


def _geometry(reference: Boxes, candidate: Boxes, stated: str | None) -> str:
    """The stated geometry, or else the reference's richest. Upright outlines are plain boxes."""
    edges = np.diff(reference["quad"].reshape(-1, 4, 2)[:, :2], axis=1)
    is_oriented = "quad" in reference and edges.all(axis=2).any()
    geometry = stated or ("3d" if "box3d" in reference else "oriented" if is_oriented else "bbox")
    for name, boxes in zip(SIDES, (reference, candidate), strict=True):
        if GEOMETRIES[geometry] not in boxes:
            cure = "; geometry bbox compares the image boxes"
            cure = cure if "box2d" in reference and "box2d" in candidate else ""
            raise DetbenchError(f"the {name} has no {_SHAPES[GEOMETRIES[geometry]]}{cure}")
    return geometry


def _cutoff(cutoff: Any, reference: Boxes, candidate: Boxes) -> Cutoff:
    """The cut-off, checked, with each class spelt as the boxes have it."""
    if cutoff is None:
        return None
    scores = list(cutoff.values()) if isinstance(cutoff, Mapping) else [cutoff]
    if not (scores and all(map(is_finite_number, scores))):
        raise DetbenchError(f"cutoff must be a number, or one for each class, not {cutoff!r}")
    if "score" not in reference or "score" not in candidate:
        raise DetbenchError("a cut-off needs scores on both sides")
    if not isinstance(cutoff, Mapping):
        return float(cutoff)
    stated = {str(name).casefold(): float(score) for name, score in cutoff.items()}
    used = [reference.classes[index] for index in distinct(reference.label).tolist()]
    if lacking := [name for name in used if name.casefold() not in stated]:
        raise DetbenchError(
            f"cutoff has no value for {first_few(lacking)}; --classes leaves classes out"
        )
    return {n: stated[n.casefold()] for n in reference.classes if n.casefold() in stated}


def _pairing(
    sides: list[Side], names: tuple[Array, Array], cutoff: Any, options: DiffOptions
) -> Pairing:
    """The pairing of the chosen frames and classes."""
    in_fractions = [side.boxes["box2d"].max() <= LARGEST_FRACTION for side in sides]
    if sum(in_fractions) == 1 and sides[in_fractions.index(True)].form.name.startswith("yolo"):
        raise DetbenchError(
            f"the {SIDES[in_fractions.index(True)]} is in fractions of the image, and the other "
            "side in pixels; pass --image-size WIDTH HEIGHT, and --names for its class list"
        )
    geometry = _geometry(sides[0].boxes, sides[1].boxes, options.geometry)
    spelling = {name.casefold(): name for side in sides[::-1] for name in side.boxes.classes}
    classes = tuple(options.among(sorted(spelling.values())))
    frames = np.intersect1d(*names) if options.common_frames else distinct(*names)
    reference, candidate = (
        on_shared(
            side.boxes,
            own,
            frames,
            classes,
            side.boxes.is_class(classes) & np.isin(own, frames)[side.boxes.frame],
        )
        for side, own in zip(sides, names, strict=True)
    )
    iou = options.iou or (0.25 if GEOMETRIES[geometry] == "box3d" else 0.5)
    pairing = Pairing(reference, candidate, geometry, iou, _cutoff(cutoff, reference, candidate))
    if not len(reference):
        raise DetbenchError("the reference has no box in the chosen frames and classes")
    if not pairing.counted(reference).any():
        best = reference["score"].max()
        raise DetbenchError(f"no box of the reference reaches the cut-off; its best is {best:g}")
    return pairing


def _refuse_unrelated(pairing: Pairing) -> None:
    """Refuse two sets whose boxes pair up no better than those of different frames do."""
    reference, candidate, frames = pairing.reference, pairing.candidate, pairing.reference.frames
    size = min(len(reference), len(candidate))
    if size < _ENOUGH_BOXES or len(pairing.pairs.first) > 0.3 * size:
        return
    paired = len(pairing.changed(cutoff=None).pairs.first)
    others = replace(candidate, frame=(candidate.frame + len(frames) // 2) % len(frames))
    others = others.take(np.argsort(others.frame, kind="stable"))
    by_chance = len(pairing.changed(candidate=others, cutoff=None).pairs.first) * (len(frames) > 1)
    if paired <= min(1.5 * by_chance + 0.02 * size, 0.3 * size):
        raise DetbenchError(
            f"only {paired:,} of the reference's {len(reference):,} boxes have a partner, which is "
            "no better than chance, and no known cause explains it. The two are not of the same "
            "frames, or the candidate is broken"
        )


def _missing_frames(pairing: Pairing, candidate: Side, names: Array) -> Flags:
    """The frames that the candidate was evidently not run on."""
    is_listed = np.isin(pairing.reference.frames, names)
    is_missing = silent_frames(pairing)
    # Files for frames without boxes show that every frame which was run has a file.
    if candidate.contents.origin.lists_empty and (np.diff(candidate.boxes.offsets) == 0).any():
        return np.asarray(is_missing | ~is_listed & (np.diff(pairing.reference.offsets) > 0))
    return is_missing


def _notes(pairing: Pairing, cause: Cause | None, is_missing: Flags) -> Iterator[Note]:
    reference, candidate, rows = pairing.reference, pairing.candidate, pairing.rows
    if is_missing.any() and not (cause and cause.code == "frames-missing"):
        frames = pluralise(int(is_missing.sum()), "frame")
        message = f"The candidate has nothing for {frames} in which the reference has boxes"
        yield Note("sparse-results", f"{message} ({first_few(reference.frames[is_missing])}).")
    for name, words in _FIELDS.items():
        if (name in reference) != (name in candidate):
            message = f"Only the {SIDES[name in candidate]} has {words}, so those are not compared."
            yield Note("metric-left-out", message)
    if cause or pairing.cutoff is not None or "score_shift" not in rows:
        return
    alone = np.append(
        reference["score"][rows["reference"][rows["outcome"] == LOST]],
        candidate["score"][rows["candidate"][rows["outcome"] == NEW]],
    )
    low = np.sort(reference["score"])[len(reference) // 4]
    if len(alone) >= 10 and (weak := np.count_nonzero(alone < low)) > len(alone) / 2:
        message = (
            f"{weak:,} of the {len(alone):,} lost and new boxes score below {low:.3g}, and may "
            "only have crossed the floor that the files were written with. A cut-off above that "
            "floor tells them from boxes that vanished."
        )
        yield Note("no-cutoff", message)


def _slices(options: DiffOptions, reference: Side, names: Array) -> list[Slice]:
    contents = reference.contents
    columns = {heading: sliced_values(contents, names, heading) for heading in contents.values}
    slices = with_values(parse_slices(options.slices), columns)
    if reference.form.in_map_frame and {"distance", "region"} & {part.kind for part in slices}:
        raise DetbenchError("these boxes are in the map's frame, so their distance is not known")
    return slices


def diff_run(reference: Any, candidate: Any, cutoff: Any, options: DiffOptions) -> Run:
    """The comparison of two sets of results, each in any format."""
    with using_jobs(options.jobs):
        sides = list(
            run_pair(
                lambda: read_side(reference, "reference", options),
                lambda: read_side(candidate, "candidate", options),
            )
        )
    names = frame_names(sides[0].contents, sides[1].contents)
    pairing = _pairing(sides, names, cutoff, options)
    slices = _slices(options, sides[0], names[0])
    cause = find_cause(pairing, sides[1].relaid)
    if not cause:
        _refuse_unrelated(pairing)
    is_missing = _missing_frames(pairing, sides[1], names[1])
    metrics = metrics_of(pairing, slices)
    metrics["all/frames_missing"] = int(is_missing.sum())
    metrics["all/fields_missing"] = sum(
        name in pairing.reference and name not in pairing.candidate for name in _FIELDS
    )
    metrics["all/explained"] = cause.share if cause else 0.0
    sheets = sheets_of(pairing, slices, metrics)
    details = {"cause": cause and cause._asdict(), "score_range": pairing.score_range}
    if cause:
        words = f"Cause: {cause.message} That explains {cause.share:.0%} of the change."
        sheets[-1] = msgspec.structs.replace(sheets[-1], caption=f"\n{words}")
    signature = {"protocol": DIFF, "geometry": pairing.geometry, "iou": pairing.iou}
    signature |= {"cutoff": pairing.cutoff, **options.chosen_classes(), **slice_signature(slices)}
    # The reference is not hashed as labels are, since a nightly may be given a new one each night.
    signature["frames"] = int(np.isin(names[0], pairing.reference.frames).sum())
    notes = [note for side in sides for note in side.contents.loaded.notes]
    return Run(
        signature,
        metrics,
        (*dict.fromkeys(note.stored() for note in notes), *_notes(pairing, cause, is_missing)),
        sheets=tuple(sheets),
        headline=tuple(key for key in _HEADLINE if key in metrics),
        details=details,
        inputs={"reference": short_name(reference), "candidate": short_name(candidate)},
        matches=DiffMatches(pairing, slices),
    )
