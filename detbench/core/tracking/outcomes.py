"""The outcome of every box in a sequence: a match, a switch, a miss or a false positive."""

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
    gt, dt = tracks.gt, tracks.dt
    is_fn, is_fp = np.full(len(gt), labels), np.full(len(dt), results)
    is_fn[matches.first], is_fp[matches.second] = False, False
    fn, fp = int(is_fn.sum()), int(is_fp.sum())
    frame = np.concatenate([gt.frame[matches.first], gt.frame[is_fn], dt.frame[is_fp]])
    kind = np.repeat(np.array([MATCH, MISS, FALSE_POSITIVE], np.uint8), [len(replaced), fn, fp])
    switched = np.flatnonzero(replaced >= 0)
    kind[switched] = SWITCH
    previous = np.full(len(kind), NO_ID)
    previous[switched] = dt.names[replaced[switched]]
    labelled = np.concatenate([matches.first, np.flatnonzero(is_fn)])
    of_label = gt.rows[labelled]
    matched, unmatched = dt.rows[matches.second], dt.rows[is_fp]

    def by_label(values: Ints) -> Ints:
        return np.concatenate([values[of_label], np.full(fp, NO_ID)])

    def by_result(values: Ints) -> Ints:
        return np.concatenate([values[matched], np.full(fn, NO_ID), values[unmatched]])

    columns = {
        "frame": gt.boxes.frames[frame],
        "outcome": kind,
        "gt_id": by_label(gt.boxes["id"]),
        "track_id": by_result(dt.boxes["id"]),
        "previous_track_id": previous,
        "similarity": np.concatenate([matches.value, np.full(fn + fp, np.nan)]),
        "result_row": by_result(dt.boxes.row),
        "label_row": by_label(gt.boxes.row),
    }
    if identities is not None:
        columns[IDENTITY] = np.concatenate([identities[labelled], np.full(fp, NO_ID)])
    return columns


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


def in_time_order(objects: Columns) -> Columns:
    """The table by sequence and frame."""
    names = objects["sequence"]
    order = np.lexsort((objects["frame"], np.cumsum(names != np.roll(names, 1))))
    return {name: column[order] for name, column in objects.items()}


def by_class(objects: Columns) -> Iterator[tuple[str, str, Columns]]:
    """The table's runs of one sequence and class, as `table` joined them."""
    sequence, name = objects["sequence"], objects["class"]
    changes = np.flatnonzero((sequence[1:] != sequence[:-1]) | (name[1:] != name[:-1])) + 1
    for start, end in pairwise([0, *changes.tolist(), len(name)] if len(name) else []):
        yield (
            sequence[start],
            name[start],
            {key: column[start:end] for key, column in objects.items()},
        )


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
