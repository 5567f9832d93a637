"""The checks of a gate's cases: an object is found, a zone stays empty, or a track keeps its id."""

from collections import Counter

import numpy as np

from detbench.analysis.causes import GEOMETRIES_3D, choose_view
from detbench.analysis.object_tables import class_cutoffs, taken
from detbench.base.arrays import Array, Columns, Flags, distinct, mask_of
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.core.run import Run, detection_ledger
from detbench.core.slices import parse_polygon
from detbench.core.tracking.outcomes import NO_ID
from detbench.data.boxes import locate_typed
from detbench.regression.checks import Check
from detbench.regression.gates import Case
from detbench.regression.located import found_labels, places, track_places, tracks_are_3d

CASE = "case"
_OWN_GATE = "; in a suite, put a case in the gate of its own data set"
_FARTHEST = 250  # metres


def _of_class(names: Array, case: Case, known: list[str]) -> Flags:
    if case.class_name is None:
        return np.isin(names, known)
    wanted = [name for name in known if name.casefold() == case.class_name.casefold()]
    if not wanted:
        raise DetbenchError(
            f"names the class {case.class_name!r}; there are: {first_few(known, 9)}"
        )
    return np.asarray(names == wanted[0])


def _refuse_pixels(case: Case, on_ground: bool) -> None:
    """Refuse a region of the ground that no sensor reaches, since it would always be empty."""
    if on_ground and case.region is not None:
        import shapely

        distance = parse_polygon(case.region, "of the case").distance(shapely.Point(0, 0))
        if distance > _FARTHEST:
            raise DetbenchError(
                f"has a region {distance:,.0f} m from the vehicle; for 3D boxes it is in metres on "
                "the ground, with x right and z ahead"
            )


def _detections(run: Run, case: Case) -> tuple[Columns, Array]:
    """The labels or results that a case may select, and its frames."""
    if case.expect == "one_id" or case.sequence is not None or case.id is not None:
        raise DetbenchError('has "one_id", `sequence` or `id`, which only tracking has' + _OWN_GATE)
    ledger, paired = detection_ledger(run, "a case"), run.boxes
    assert paired
    view, names = choose_view(ledger, case.view), ledger.rules.class_names
    cutoff = run.details.get("cutoff") if case.cutoff is None else case.cutoff
    least = class_cutoffs(ledger, view, cutoff)
    if (case.cutoff or 0) > 1 >= paired.results["score"].max(initial=0):
        raise DetbenchError("has a cutoff above 1, which no score is; it is not in per cent")
    _refuse_pixels(case, view.geometry in GEOMETRIES_3D)
    chosen = locate_typed(paired.frames, np.array([str(frame) for frame in case.frames], str))
    if (chosen < 0).any():
        raise DetbenchError(f"names the frame {case.frames[chosen.argmin()]}, which is not scored")
    frames = paired.frames[distinct(chosen)] if case.frames else paired.frames

    gt_class, dt_class = (side.class_index(names) for side in (paired.gt, paired.results))
    is_kept = paired.results["score"] >= least[dt_class]
    boxes, index = (
        (paired.seen.results, dt_class) if case.expect == "empty" else (paired.seen.gt, gt_class)
    )
    table = {"frame": paired.frames[boxes.frame], "class": np.array([*names, ""], object)[index]}
    table |= places(boxes, view.geometry in GEOMETRIES_3D)
    wanted = _of_class(table["class"], case, names) & np.isin(table["frame"], frames)
    if case.expect == "empty":
        return taken(table, wanted & is_kept), frames

    found = found_labels(ledger, view, least, len(boxes))
    counted = mask_of(len(boxes), ledger.labels["box"][ledger.labels["counted"][:, view.variant]])
    if (wanted & ~counted).any():
        # The protocol records no match for a label that it ignores, such as a hidden one.
        pairs = ledger.rules.overlaps(paired, view.geometry)
        fits = pairs.value >= np.array(view.thresholds)[dt_class[pairs.first]]
        fits &= (dt_class[pairs.first] == gt_class[pairs.second]) & is_kept[pairs.first]
        found |= ~counted & mask_of(len(boxes), pairs.second[fits])
    # Some formats use a label without a box to say that a frame was searched for its class.
    wanted &= table["reach"] > 0
    return taken(table | {"found": found}, wanted), frames


def _tracks(run: Run, case: Case) -> tuple[Columns, Array]:
    """The rows of a tracker's outcomes that a case may select, and its frames."""
    objects = run.outcomes
    assert objects is not None
    if case.cutoff is not None or case.view is not None:
        raise DetbenchError("has `cutoff` or `view`, which only detection has" + _OWN_GATE)
    _refuse_pixels(case, tracks_are_3d(run))
    sequences = list(dict.fromkeys(objects["sequence"].tolist()))
    sequence = sequences[0] if case.sequence is None and len(sequences) == 1 else case.sequence
    if sequence not in sequences:
        raise DetbenchError(f"needs `sequence` to be one of {first_few(sequences, 9)}")
    if len(case.frames) > 2 or not all(str(frame).isdecimal() for frame in case.frames):
        raise DetbenchError("needs `frames` as the numbers of a first and a last frame")
    known = list(dict.fromkeys(objects["class"].tolist()))
    rows = taken(objects, objects["sequence"] == sequence)
    if case.frames:
        first, last = int(case.frames[0]), int(case.frames[-1])
        rows = taken(rows, (first <= rows["frame"]) & (rows["frame"] <= last))
    if not len(frames := distinct(rows["frame"])):
        raise DetbenchError("names frames that hold no label and no result")
    of_labels = case.expect != "empty"
    has_box = rows["gt_id" if of_labels else "track_id"] != NO_ID
    rows = taken(rows, has_box & _of_class(rows["class"], case, known))
    rows |= track_places(run, str(sequence), rows, of_labels)
    if (case.near or case.region) and len(rows["x"]) and np.isnan(rows["x"]).all():
        raise DetbenchError("needs positions, which this run has not kept")
    return rows | {"found": rows["track_id"] != NO_ID}, frames


def _nearest(table: Columns, near: list[float]) -> Array:
    """The row in each frame that is nearest to a position, if it is near enough."""
    distance = np.hypot(table["x"] - near[0], table["y"] - near[-1])
    rows = np.flatnonzero(distance <= table["reach"])
    rows = rows[np.argsort(distance[rows], kind="stable")]
    return np.asarray(rows[np.unique(table["frame"][rows], return_index=True)[1]])


def _selected(table: Columns, case: Case) -> Columns:
    if case.near is not None and "gt_id" in table:
        # A tracked object is picked where it first is near, and then followed.
        first = _nearest(table, case.near)[:1]
        is_same = np.isin(table["gt_id"], table["gt_id"][first])
        table = taken(table, is_same & np.isin(table["class"], table["class"][first]))
    elif case.near is not None:
        table = taken(table, _nearest(table, case.near))
    elif case.id is not None:
        table = taken(table, table["gt_id"] == case.id)
    if case.region is not None:
        import shapely

        polygon = parse_polygon(case.region, "of the case")
        table = taken(table, shapely.intersects_xy(polygon, table["x"], table["y"]))
    return table


def _changes_of_id(table: Columns) -> Array:
    """The frames in which an object has another track than its usual one, or never has any."""
    objects = list(zip(table["class"].tolist(), table["gt_id"].tolist(), strict=True))
    tracks = table["track_id"].tolist()
    uses = Counter(pair for pair in zip(objects, tracks, strict=True) if pair[1] != NO_ID)
    usual = {key: track for (key, track), _ in reversed(uses.most_common())}
    is_other = [
        key not in usual or track not in (NO_ID, usual[key])
        for key, track in zip(objects, tracks, strict=True)
    ]
    return distinct(table["frame"][np.array(is_other)])


def _outcome(run: Run, case: Case) -> tuple[bool, str]:
    if not run.boxes and run.outcomes is None:
        raise DetbenchError("needs the boxes, which JSON results and runs in shards do not keep")
    table, frames = _detections(run, case) if run.boxes else _tracks(run, case)
    table = _selected(table, case)
    if case.expect == "empty":
        broken, words = distinct(table["frame"]), ("is empty", "has a result")
    elif not len(frames := distinct(table["frame"])):
        raise DetbenchError("selects no label; it may have been moved or removed")
    elif case.expect == "found":
        broken, words = distinct(table["frame"][~table["found"]]), ("is found", "is missed")
    else:
        broken, words = _changes_of_id(table), ("keeps its id", "has another id, or none,")
    if not len(broken):
        return True, f"{words[0]} in {pluralise(len(frames), 'frame')}"
    share = (len(frames) - len(broken)) / len(frames)
    message = f"{words[1]} in {len(broken):,} of {pluralise(len(frames), 'frame')}"
    needed = f"; it must hold in {100 * case.min_share:g}%" if case.min_share < 1 else ""
    return share >= case.min_share, f"{message} ({first_few(broken.tolist())}){needed}"


def check_case(run: Run, case: Case) -> Check:
    try:
        holds, message = _outcome(run, case)
    except DetbenchError as error:
        return Check(CASE, case.name, "error", str(error))
    return Check(CASE, case.name, "pass" if holds else "fail", message)
