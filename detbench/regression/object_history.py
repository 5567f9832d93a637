"""Which labels each night found, and from that the objects that are lost or that come and go."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detbench.analysis.object_tables import stacked, taken
from detbench.base.arrays import Columns, Flags
from detbench.core.run import Run
from detbench.core.tracking import outcomes
from detbench.core.tracking.outcomes import NO_ID
from detbench.data.boxes import locate
from detbench.regression.derived import usual_view
from detbench.regression.located import class_floor, found_labels, id_keys
from detbench.regression.records import Record, accepted_runs

LOST, UNSTEADY = "lost", "comes_and_goes"


class Found(NamedTuple):
    """One night's outcome for each label, or in tracking for each labelled id.

    labels: a table that is sorted by `key`, which stays the same as long as the label does.
    bits: one bit for each row, compressed.
    """

    labels: Columns
    bits: bytes

    @property
    def flags(self) -> Flags:
        packed = np.frombuffer(zlib.decompress(self.bits), np.uint8)
        return np.unpackbits(packed, count=len(self.labels["key"])).astype(bool)

    def labels_digest(self) -> bytes:
        numbers = (values for values in self.labels.values() if values.dtype.kind == "i")
        return hashlib.sha256(b"".join(values.tobytes() for values in numbers)).digest()


def _of_detector(run: Run, cutoffs: Mapping[str, float]) -> Columns | None:
    if not (run.boxes and (usual := usual_view(run))):
        return None
    (ledger, view), gt = usual, run.boxes.gt
    counted = ledger.labels["counted"][:, view.variant]
    rows = ledger.labels["box"][counted]
    return {
        "key": gt.row_hashes([name for name in ("box2d", "box3d") if name in gt])[rows],
        "frame": gt.frames[gt.frame[rows]],
        "class": np.array(ledger.rules.class_names, object)[ledger.labels["class"][counted]],
        "label_row": gt.row[rows].astype(np.int64),
        "found": found_labels(ledger, view, class_floor(ledger, cutoffs), len(gt))[rows],
    }


def _of_tracker(objects: Columns) -> Columns | None:
    """A labelled id counts as found if half of its boxes are."""
    parts = []
    for sequence, name, rows in outcomes.by_class(objects):
        is_label = rows["gt_id"] != NO_ID
        ids, index, sizes = np.unique(rows["gt_id"][is_label], False, True, True)
        matched = np.bincount(index, rows["track_id"][is_label] != NO_ID, len(ids))
        table = {"key": id_keys(ids, zlib.crc32(f"{sequence}/{name}".encode(errors="replace")))}
        table |= {"sequence": np.full(len(ids), sequence, object)}
        table |= {"class": np.full(len(ids), name, object), "gt_id": ids}
        parts.append(table | {"found": 2 * matched >= sizes})
    return stacked(parts) if parts else None


def found_by(seeds: Sequence[Run], cutoffs: Mapping[str, float]) -> Found | None:
    """The labels that most of the seeds found, unless the runs have kept no boxes."""
    tables = []
    for run in seeds:
        table = _of_detector(run, cutoffs) if run.outcomes is None else _of_tracker(run.outcomes)
        if table is None:
            return None
        tables.append(taken(table, np.argsort(table["key"], kind="stable")))
    votes = sum(
        np.append(table["found"], False)[locate(table["key"], tables[0]["key"])].astype(int)
        for table in tables
    )
    labels = {name: values for name, values in tables[0].items() if name != "found"}
    return Found(labels, zlib.compress(np.packbits(2 * np.asarray(votes) > len(tables)).tobytes()))


def _nights(records: Sequence[Record], found: Mapping[int, Found]) -> list[Record]:
    """The accepted runs and the failures since. A bug that was mended makes no object unsteady."""
    accepted = accepted_runs(records)
    since = accepted[-1].id if accepted else 0
    # A run that is not recorded has the number 0.
    failed = [r for r in records if r.status == "fail" and (r.id > since or not r.id)]
    return [record for record in [*accepted, *failed] if record.id in found]


def object_history(records: Sequence[Record], found: Mapping[int, Found]) -> list[dict[str, Any]]:
    """The objects of an entry's last night that are lost, newest first, and then the unsteady ones.

    A lost object was found on every accepted night up to one, and is missed since.
    """
    if not (nights := _nights(records, found)):
        return []
    labels = found[nights[-1].id].labels
    state = last = np.full(len(labels["key"]), -1)
    flips, since, hits, seen = (np.zeros(len(state), np.int64) for _ in range(4))
    places: dict[int, Any] = {}
    for number, night in enumerate(nights):
        keys = found[night.id].labels["key"]
        if id(keys) not in places:
            places[id(keys)] = locate(keys, labels["key"])
        outcome = np.append(found[night.id].flags, -1)[places[id(keys)]]
        is_known = outcome >= 0
        since[is_known & (outcome != last)] = number
        last = np.where(is_known, outcome, last)
        # Two bugs in a row may lose different objects, which makes none of them unsteady.
        if night.status != "fail" or night.pinned or night is nights[-1]:
            flips += is_known & (state >= 0) & (outcome != state)
            hits, seen, state = (
                hits + (outcome > 0),
                seen + is_known,
                np.where(is_known, outcome, state),
            )

    is_lost = (flips == 1) & (state == 0)
    rows = np.flatnonzero(is_lost | (flips > 1))
    rows = rows[np.lexsort((-hits[rows], -since[rows] * is_lost[rows], ~is_lost[rows]))]
    table = {name: values[rows].tolist() for name, values in labels.items() if name != "key"}
    firsts = [nights[since[row]] if is_lost[row] else None for row in rows]
    table = {"kind": [LOST if first else UNSTEADY for first in firsts]} | table
    table |= {"found_now": (state[rows] > 0).tolist()}
    table |= {"nights_found": hits[rows].tolist(), "nights": seen[rows].tolist()}
    table |= {"since_run": [first.id or None if first else None for first in firsts]}
    table |= {"since_commit": [first.commit if first else None for first in firsts]}
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
