"""The check of a nuScenes submission, for what would stop the devkit or the server."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

from detbench.base import limits
from detbench.base.arrays import mask_of
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.benchmarks.checks import Findings, Submission, priors
from detbench.benchmarks.nuscenes import submission
from detbench.benchmarks.nuscenes.config import AS_WRITTEN, DETECTED, TRACKED, Config
from detbench.benchmarks.nuscenes.submission import decode
from detbench.benchmarks.nuscenes.tables import pluck
from detbench.benchmarks.nuscenes.versions import SAMPLES, choose_split, open_versions
from detbench.benchmarks.registry import MODULES, find
from detbench.core.tracking.sequence import repeated_ids
from detbench.data.boxes import Boxes
from detbench.formats.folders import Folder, open_folder
from detbench.pipeline.join import Split

_META = ("use_camera", "use_lidar", "use_radar", "use_map", "use_external")
# A list of results, or an object with annotations.
_COCO = re.compile(rb'\A(?:\xef\xbb\xbf)?\s*\[\s*[{\]]|"annotations"\s*:')


def _load(folder: Folder) -> submission.Results:
    """The submission. Any JSON comes here, and most of the others are COCO's or BDD100K's."""
    members = [member.rereadable() for member in folder.members]
    try:
        return submission.load(submission.results_file(folder._replace(members=members)))
    except DetbenchError as error:
        first = next((m for m in members if folder.is_one_file or m.name.endswith(".json")), None)
        if not first or not any(map(_COCO.search, first.pieces(limits.FILE_BYTES))):
            raise
        checked = ", ".join(name for name in MODULES if find(name).extras.submission)
        raise DetbenchError(
            f"{first.where} looks like a COCO or LVIS file, or BDD100K's. `detbench check` does "
            f"not check those, only results for {checked}. Their scoring commands report any fault"
        ) from error


def _sample_problems(
    results: submission.Results, split: Split | None, gt: PathLike | None
) -> Iterator[str]:
    if split is not None and not isinstance(split, str):
        raise DetbenchError("for nuScenes the split is a name, such as val")
    if gt is None:
        if split and split not in SAMPLES:
            raise DetbenchError(f"without --gt, the split must be one of {first_few(SAMPLES, 9)}")
        if split and len(results.samples) != SAMPLES[split]:
            yield (
                f"{results.where}: {pluralise(len(results.samples), 'sample')}, but {split} has "
                f"{SAMPLES[split]:,}. With --gt they are named"
            )
        return
    with ExitStack() as stack:
        versions = open_versions(
            gt, None, lambda path, big: stack.enter_context(open_folder(path, big))
        )
        listed = results.samples.keys()
        scenes = [item for version in versions for item in version.scenes.items()]
        known = {name for name, samples in scenes if not listed.isdisjoint(pluck(samples, "token"))}
        chosen = choose_split(versions, split, known)
    wanted = dict.fromkeys(pluck(chosen.samples, "token"))
    for token in wanted:
        if token not in listed:
            yield f"{results.where}: sample {token} of {chosen.name} is missing; list it with []"
    for token in () if chosen.is_custom else listed:
        if token not in wanted:
            yield f"{results.where}: sample {token} is not in {chosen.name}"


def _box_problems(where: str, boxes: Boxes, tokens: list[str], as_tracks: bool) -> Iterator[str]:
    scored = TRACKED if as_tracks else DETECTED
    faults = {
        f"the class {name!r} is not one of {', '.join(scored)}": boxes.label == index
        for index, name in enumerate(boxes.classes)
        if name not in scored
    }
    if as_tracks:
        repeats = np.array([row for _, row in repeated_ids(boxes, np.arange(len(boxes)))], int)
        faults["the sample already has a box of this id"] = mask_of(len(boxes), repeats)
    else:
        faults["a size is 0 or less"] = (boxes["box3d"][:, 3:6] <= 0).any(axis=1)
        faults["the score is negative"] = boxes["score"] < 0
    for cause, flags in faults.items():
        if len(rows := np.flatnonzero(flags)):
            more = f" (and {pluralise(len(rows) - 1, 'more box')})" if len(rows) > 1 else ""
            place = f"sample {tokens[boxes.frame[rows[0]]]}, box {boxes.row[rows[0]]}"
            yield f"{where}, {place}: {cause}{more}"


def _box_notes(boxes: Boxes) -> Iterator[Note]:
    if np.count_nonzero((boxes["box3d"][:, :2] < 0).any(axis=1)) > len(boxes) / 4:
        message = (
            "Many boxes have a negative x or y, which no map has. Are they in the sensor's frame?"
        )
        yield Note("sensor-frame", message)
    yield from priors.size_notes(priors.size_counts(boxes), str(AS_WRITTEN.size_order))


def _sample_notes(samples: int) -> Iterator[Note]:
    if samples != SAMPLES["test"]:
        alike = [f", as {name} has" for name, size in SAMPLES.items() if size == samples]
        message = (
            f"nuScenes' test set has {SAMPLES['test']:,} samples, and the submission has "
            f"{samples:,}{''.join(alike)}. To check for another set, pass --split."
        )
        yield Note("not-test-set", message)


def _check(
    as_tracks: bool | None, folder: Folder, split: Split | None, gt: PathLike | None
) -> Findings:
    results = _load(folder)
    as_tracks = results.holds_tracks if as_tracks is None else as_tracks
    tokens = list(results.samples)
    decoded = decode(results.samples, tokens, as_tracks, Config().max_boxes, results.where)
    meta = results.meta if isinstance(results.meta, dict) else {}
    problems = decoded.problems[: limits.PROBLEMS_LISTED]
    if lacking := [key for key in _META if key not in meta]:
        problems.append(f'{results.where}: "meta" must give {", ".join(lacking)}')
    if not len(decoded.boxes) and not decoded.problems:
        problems.append(f"{results.where}: there is no box, and the devkit stops at that")
    if results.has_null_velocity and not as_tracks:
        problems.append(
            f"{results.where}: a velocity is null; the devkit takes only NaN for unknown"
        )
    problems += _box_problems(results.where, decoded.boxes, tokens, as_tracks)
    problems += list(_sample_problems(results, split, gt))[: limits.PROBLEMS_LISTED]
    notes = [*submission.notes_on(decoded), *_box_notes(decoded.boxes)]
    if split is None and gt is None:
        notes += _sample_notes(len(tokens))
    return Findings(submission.COMMANDS[as_tracks], 1, len(decoded.boxes), problems, notes)


# One look at the file tells which of the two it is, so the first stands for both.
DETECTIONS = Submission(Folder.is_json, partial(_check, None))
TRACKS = Submission(lambda folder: False, partial(_check, True))
