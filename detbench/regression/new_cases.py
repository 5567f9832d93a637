"""The case that would guard against a failure, as text to paste into a gate file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from detbench.analysis.causes import GEOMETRIES_3D, choose_view
from detbench.analysis.object_tables import taken
from detbench.core.run import Run, detection_ledger
from detbench.core.tracking.outcomes import NO_ID
from detbench.data.boxes import Boxes
from detbench.regression.cases import check_case
from detbench.regression.derived import rounded_down
from detbench.regression.gates import Case
from detbench.regression.located import places, track_places
from detbench.regression.regressed_items import Losses

_MOST_TRIED = 3
_Records = Sequence[Mapping[str, Any]]


def _place(boxes: Boxes, frame: object, row: int, on_ground: bool) -> list[float]:
    """The centre and the reach of the box in a row of a frame's file."""
    index = np.flatnonzero((boxes.frames[boxes.frame] == frame) & (boxes.row == row))[:1]
    return [round(values.item(), 1) for values in places(boxes.take(index), on_ground).values()]


def _of_detections(run: Run, where: Losses, lost: _Records) -> Iterator[Case]:
    ledger, paired = detection_ledger(run, "a case"), run.boxes
    assert paired
    view = choose_view(ledger, where.view)
    on_ground = view.geometry in GEOMETRIES_3D
    shared: dict[str, Any] = {"view": None if view == choose_view(ledger, None) else view.name}
    for record in lost[:_MOST_TRIED]:
        frame, name = record["frame"], record["class"]
        near = _place(paired.seen.gt, frame, record["label_row"], on_ground)[:2]
        for cutoff in filter(np.isfinite, where.cutoffs[name]):
            shared |= {"frames": [frame], "cutoff": rounded_down(cutoff)}
            yield Case(f"{name} in frame {frame}", "found", name, near=near, **shared)
    for record in where.new_false_positives[:_MOST_TRIED]:
        frame, name = record["frame"], record["class"]
        x, y, reach = _place(paired.seen.results, frame, record["result_row"], on_ground)
        corners = [(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]
        ring = ", ".join(f"{x + i * reach / 2:g} {y + j * reach / 2:g}" for i, j in corners)
        shared |= {"frames": [frame], "cutoff": rounded_down(where.cutoffs[name][-1])}
        yield Case(
            f"no {name} in frame {frame}", "empty", name, region=f"POLYGON(({ring}))", **shared
        )


def _of_tracks(before: Run, run: Run, lost: _Records) -> Iterator[Case]:
    assert before.outcomes is not None and run.outcomes is not None
    for record in lost[: 2 * _MOST_TRIED]:
        sequence, name, gt_id = record["sequence"], record["class"], record["gt_id"]
        old, new = (taken(o, o["gt_id"] == gt_id) for o in (before.outcomes, run.outcomes))
        old, new = (
            taken(o, (o["sequence"] == sequence) & (o["class"] == name)) for o in (old, new)
        )
        # The baseline's longest stretch with one track on the object is what can be asked for.
        order = np.argsort(old["frame"], kind="stable")
        tracks, frames = old["track_id"][order], old["frame"][order]
        stretch = np.cumsum(np.append(False, tracks[1:] != tracks[:-1]))
        frames = frames[stretch == np.bincount(stretch, tracks != NO_ID).argmax()]
        if not len((start := taken(new, new["frame"] == frames[0]))["frame"]):
            continue
        place = track_places(run, sequence, start, of_labels=True)
        near = [round(float(place[axis][0]), 1) for axis in "xy"]
        how: dict[str, Any] = {"near": near} if np.isfinite(near).all() else {"id": gt_id}
        span: list[str | int] = [int(frames[0]), int(frames[-1])]
        for expect in ("one_id", "found"):
            yield Case(f"{name} {gt_id} of {sequence}", expect, name, sequence, span, **how)


def new_case(baseline: Run, candidate: Run, where: Losses, first: _Records = ()) -> Case | None:
    """A case that only the baseline meets. It is on one of the objects `first`, if it can be."""
    lost = [*first, *where.lost_objects]
    lost = [record for record in lost if "gt_id" in record or record["class"] in where.cutoffs]
    if baseline.boxes and candidate.boxes and where.totals:
        cases = _of_detections(candidate, where, lost)
    elif baseline.outcomes is not None and candidate.outcomes is not None:
        cases = _of_tracks(
            baseline, candidate, [*first[:1], *where.identities[:_MOST_TRIED], *lost]
        )
    else:
        return None
    for case in islice(cases, 4 * _MOST_TRIED):
        if (
            check_case(candidate, case).status
            == "fail"
            != check_case(baseline, case).status
            == "pass"
        ):
            return case
    return None


def as_toml(case: Case) -> str:
    """A case as a gate file holds it. JSON's strings, numbers and lists are also TOML's."""
    fields = msgspec.to_builtins(case).items()
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in fields]
    return "\n".join(["[[case]]", *lines])
