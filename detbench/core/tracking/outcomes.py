"""What became of every box in a sequence: a match, a switch, a miss or a false positive."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from detbench.base.arrays import Columns, Flags, Ints, check_table
from detbench.core.tracking.sequence import Tracks
from detbench.data.overlaps import Pairs

KINDS = np.array(["match", "switch", "miss", "false_positive"], object)
MATCH, SWITCH, MISS, FALSE_POSITIVE = range(4)
# Stands for "none" in the id columns, and is written out as an empty cell.
NO_ID = np.iinfo(np.int64).min
_TYPES = {"sequence": object, "class": object, "frame": np.int64, "outcome": object}
_TYPES |= {"gt_id": np.int64, "track_id": np.int64, "previous_track_id": np.int64}
_TYPES |= {"similarity": np.float64}
# Where each box stands in its source. Runs of the first release lack these columns.
SOURCE_ROWS = ("result_row", "label_row")
# For a label, the track that IDF1 pairs with its object, if that covers it. Not all tables have it.
IDENTITY = "identity_track_id"


def ids_of(tracks: Tracks, boxes: Ints) -> Ints:
    """The ids of these of the tracker's boxes, where -1 stands for none."""
    return np.append(tracks.dt.boxes["id"][tracks.dt.rows], NO_ID)[boxes]


def outcomes(
    tracks: Tracks,
    matches: Pairs,
    replaced: Ints,
    labels: Flags | bool = True,
    results: Flags | bool = True,
    identities: Ints | None = None,
) -> Columns:
    """A row for each match, then each of `labels` and `results` that has none.

    identities: for each label, its value in the column `IDENTITY`.
    """
    gt, found = tracks.gt, tracks.dt
    missed, false = np.full(len(gt), labels), np.full(len(found), results)
    missed[matches.first], false[matches.second] = False, False
    misses, alarms = int(missed.sum()), int(false.sum())
    frame = np.concatenate([gt.frame[matches.first], gt.frame[missed], found.frame[false]])
    kind = np.repeat(
        np.array([MATCH, MISS, FALSE_POSITIVE], np.uint8), [len(replaced), misses, alarms]
    )
    switched = np.flatnonzero(replaced >= 0)
    kind[switched] = SWITCH
    previous = np.full(len(kind), NO_ID)
    previous[switched] = found.names[replaced[switched]]
    labelled = np.concatenate([matches.first, np.flatnonzero(missed)])
    of_label = gt.rows[labelled]
    matched, unmatched = found.rows[matches.second], found.rows[false]

    def by_label(values: Ints) -> Ints:
        return np.concatenate([values[of_label], np.full(alarms, NO_ID)])

    def by_result(values: Ints) -> Ints:
        return np.concatenate([values[matched], np.full(misses, NO_ID), values[unmatched]])

    own = {} if identities is None else {IDENTITY: identities[labelled]}
    return {
        "frame": gt.boxes.frames[frame],
        "outcome": kind,
        "gt_id": by_label(gt.boxes["id"]),
        "track_id": by_result(found.boxes["id"]),
        "previous_track_id": previous,
        "similarity": np.concatenate([matches.value, np.full(misses + alarms, np.nan)]),
        "result_row": by_result(found.boxes.row),
        "label_row": by_label(gt.boxes.row),
        **{name: np.concatenate([ids, np.full(alarms, NO_ID)]) for name, ids in own.items()},
    }


def table(parts: list[tuple[str, str, Columns]]) -> Columns:
    """One table from (sequence, class, outcomes), with the names spelt out."""
    if not parts:
        return {name: np.zeros(0, dtype) for name, dtype in _TYPES.items()}
    sizes = [len(part["frame"]) for _, _, part in parts]
    columns = {
        "sequence": np.repeat(np.array([part[0] for part in parts], object), sizes),
        "class": np.repeat(np.array([part[1] for part in parts], object), sizes),
    }
    for name in list(parts[0][2]):
        columns[name] = np.concatenate([part.pop(name) for _, _, part in parts])
    return columns | {"outcome": KINDS[columns["outcome"]]}


def check(objects: Columns) -> None:
    """Raise ValueError if a stored table of outcomes is damaged."""
    if len(objects["frame"]):
        types = _TYPES | dict.fromkeys(SOURCE_ROWS if SOURCE_ROWS[0] in objects else (), np.int64)
        types |= {IDENTITY: np.int64} if IDENTITY in objects else {}
        check_table(objects, {name: (dtype, ()) for name, dtype in types.items()})


def in_time_order(objects: Columns, events_only: bool) -> Columns:
    """The table by sequence and frame; with `events_only`, without the plain matches."""
    names = objects["sequence"]
    sequence = np.cumsum(names != np.roll(names, 1))
    order = np.lexsort((objects["frame"], sequence))
    if events_only:
        order = order[objects["outcome"][order] != KINDS[MATCH]]
    return {name: column[order] for name, column in objects.items()}


def by_class(objects: Columns) -> Iterator[tuple[str, str, Columns]]:
    """The table's runs of one sequence and class, as `table` joined them."""
    sequence, name = objects["sequence"], objects["class"]
    changes = np.flatnonzero((sequence[1:] != sequence[:-1]) | (name[1:] != name[:-1])) + 1
    for start, end in pairwise([0, *changes.tolist(), len(name)] if len(name) else []):
        yield sequence[start], name[start], {n: own[start:end] for n, own in objects.items()}


def as_tracks(objects: Columns) -> Tracks:
    """One such run as tracks in which only the matched boxes are alike."""
    has_label, has_box = objects["gt_id"] != NO_ID, objects["track_id"] != NO_ID
    both = np.flatnonzero(has_label & has_box)
    places = (np.cumsum(has_label) - 1)[both], (np.cumsum(has_box) - 1)[both]
    sides = [
        (objects["frame"][has], objects[ids][has])
        for has, ids in ((has_label, "gt_id"), (has_box, "track_id"))
    ]
    return Tracks.from_ids(sides[0], sides[1], Pairs(*places, objects["similarity"][both]))
