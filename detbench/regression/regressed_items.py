"""The items on which a candidate lost ground: frames, sequences, objects and false positives."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from detbench.analysis import identities
from detbench.analysis.causes import Outcomes
from detbench.analysis.object_tables import frame_errors, taken
from detbench.base.arrays import Columns
from detbench.base.errors import DetbenchError
from detbench.base.notes import Note
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.metrics import escape, field, in_slice
from detbench.core.run import DetectionMatches, Run, detection_ledger
from detbench.core.slices import Slice, parse_slices
from detbench.core.tracking import outcomes
from detbench.data.boxes import locate
from detbench.pipeline.assemble import batches_of, replayed
from detbench.regression.changed_objects import (
    CHANGES,
    Cutoffs,
    Detections,
    shared_cutoffs,
    tracking_changes,
)
from detbench.regression.located import class_floor

LISTED = 100
_MOST_OF_A_DROP = 2 / 3
Records = list[dict[str, Any]]
_TOTALS = ("lost_objects", "gained_objects", "new_false_positives", "removed_false_positives")


def _usual_slices(run: Run) -> list[Slice]:
    """Slices by distance where both sides have 3D boxes, and else by size."""
    if not isinstance(run.matches, DetectionMatches) or not run.matches.boxes:
        return []
    sides = run.matches.boxes.gt, run.matches.boxes.results
    if all((side["box3d"][:, 3:6] > 0).all(axis=1).any() for side in sides):
        return parse_slices("distance", run.matches.rules.slice_edges)
    return parse_slices("size") if all("box2d" in side for side in sides) else []


def _worst_slice(baseline: Run, candidate: Run, key: str) -> tuple[str | None, float | None]:
    """The slice with most of a drop, and its share. Labels weight a drop, unless it is a count."""
    runs, specs = [baseline, candidate], metric_specs_of(candidate.signature)
    if "@" in key or not all(run.ledgers for run in runs):
        return None, None
    matches, is_sliced = candidate.matches, len(candidate.ledgers) > 1
    if isinstance(matches, DetectionMatches) and not is_sliced and all(map(_usual_slices, runs)):
        slices = min(map(_usual_slices, runs), key=lambda usual: usual[0].kind == "distance")
        runs = [replayed(r, matches.rules, slices, batches_of(r)) for r in runs]
    sample_key, parts = specs.small_sample_key(key), dict[str, float]()
    for name, ledger in runs[1].ledgers.items():
        before, after = (run.metrics.get(in_slice(sample_key, name)) for run in runs)
        if name and before is not None and after is not None:
            weight = 1 if specs[key].unit == "count" else ledger.support(key)
            parts[name] = max((before - after) * specs[key].direction, 0) * weight
    # Slices of one kind share the data out, so each is compared with its own kind.
    shares = {}
    for name, part in parts.items():
        peers = [parts[n] for n in parts if n.partition("=")[0] == name.partition("=")[0]]
        if part and len(peers) > 1:
            shares[name] = part / sum(peers)
    return max(shares.items(), key=itemgetter(1), default=(None, None))


class Losses(NamedTuple):
    """The lists of lost items, worst first and cut at `LISTED`; `totals` has the uncut sizes.

    focus: the class that got worse, if the lists are of that class alone.
    slice, slice_share: the slice that carries most of that metric's drop, and about how much.
    identities: in tracking, all the labelled ids whose identity loss grew.
    cutoffs: in detection, the baseline's and the candidate's cut-off for each class that is listed.
    notes: what changed about the scores.
    """

    view: str
    units: Records
    lost_objects: Records
    new_false_positives: Records
    totals: dict[str, int]
    focus: str | None = None
    slice: str | None = None
    slice_share: float | None = None
    identities: Sequence[dict[str, Any]] = ()
    cutoffs: Mapping[str, tuple[float, float]] = {}
    notes: Sequence[Note] = ()

    def listed(self) -> dict[str, Any]:
        """The section of the JSON."""
        fields = {name: value for name, value in self._asdict().items() if name != "notes"}
        return fields | {"identities": self.identities[:LISTED]}


def _by_change(table: Columns, focus: str | None) -> tuple[dict[str, Columns], dict[str, int]]:
    """The rows of each kind of change, in one class or in all, and their numbers."""
    table = table if focus is None else taken(table, table["class"] == focus)
    parts = {change: taken(table, table["change"] == change) for change in CHANGES}
    return parts, {name: len(parts[c]["frame"]) for name, c in zip(_TOTALS, CHANGES, strict=True)}


def _records(table: Columns, names: Mapping[str, str]) -> Records:
    """The first rows of a table, with its columns under these names."""
    columns = [table[column][:LISTED].tolist() for column in names.values()]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _shared_view(before: DetectionLedger, after: DetectionLedger, key: str) -> View | None:
    """The view in which the metric was matched, or else the usual one."""
    others = after.rules.views(after)
    shared = [view for view in before.rules.views(before) if view in others]
    cell = after.rules.cells(after).get(key.partition("@")[0].rpartition("/")[0])
    return next(iter([view for view in shared if cell and view.variant == cell[1]] + shared), None)


def _worst_frames(
    before: DetectionLedger, after: DetectionLedger, view: View, cutoffs: Cutoffs
) -> Records:
    old, (fn, fp) = (
        frame_errors(ledger, view, class_floor(ledger, least), cutoffs)
        for side, ledger in enumerate((before, after))
        for least in [{name: pair[side] for name, pair in cutoffs.items()}]
    )
    old_fn, old_fp = (np.append(errors, 0)[locate(before.units, after.units)] for errors in old)
    growth = fn + fp - old_fn - old_fp
    table = {"frame": after.units, "more_errors": growth, "misses_before": old_fn}
    table |= {"misses_after": fn, "false_before": old_fp, "false_after": fp}
    worst = np.argsort(-growth, kind="stable")[: min(LISTED, np.count_nonzero(growth > 0))]
    return [{name: column[row].item() for name, column in table.items()} for row in worst]


def _detection_losses(
    baseline: Run, candidate: Run, key: str, cutoff: float | None, focus: str | None
) -> Losses:
    before, after = (detection_ledger(run, "lost objects") for run in (baseline, candidate))
    if not (view := _shared_view(before, after, key)):
        return Losses("", [], [], [], {})
    shared = shared_cutoffs(before, after, view, cutoff)
    cutoffs = {name: pair for name, pair in shared.items() if focus in (None, name)}
    frames = _worst_frames(before, after, view, cutoffs)
    if not baseline.boxes or not candidate.boxes:
        return Losses(view.name, frames, [], [], {}, cutoffs=cutoffs)
    runs = Detections(Outcomes.of(baseline, view.name), Outcomes.of(candidate, view.name), shared)
    changed, totals = _by_change(runs.table(), focus)
    names = ("frame", "class", "label_row", "score_before", "cause")
    lost = _records(changed["lost"], {name: name for name in names})
    columns = {name: name for name in ("frame", "class", "result_row")}
    false = _records(changed["new_false"], columns | {"score": "score_after", "cause": "cause"})
    notes = list(runs.score_notes())
    return Losses(view.name, frames, lost, false, totals, cutoffs=cutoffs, notes=notes)


def changed_objects(baseline: Run, candidate: Run, view: str, cutoff: float | None) -> Columns:
    """Every label and false positive whose outcome changed, in all the classes that both score."""
    if baseline.outcomes is not None and candidate.outcomes is not None:
        return tracking_changes(baseline, candidate)
    if not (baseline.boxes and candidate.boxes):
        raise DetbenchError(
            "this needs both runs' boxes, which JSON results and shards do not keep"
        )
    old, new = (Outcomes.of(run, view) for run in (baseline, candidate))
    return Detections(old, new, shared_cutoffs(old.ledger, new.ledger, new.view, cutoff)).table()


def _by_id(table: Columns, id_column: str) -> Records:
    """One record for each id, with how many frames it is in and the first of them."""
    names = ("sequence", "class", id_column)
    order = np.argsort(table["frame"], kind="stable")
    ids = list(zip(*(table[name][order].tolist() for name in names), strict=True))
    first = dict(zip(ids[::-1], table["frame"][order[::-1]].tolist(), strict=True))
    return [
        dict(zip(names, key, strict=True)) | {"frames": size, "first_frame": first[key]}
        for key, size in Counter(ids).most_common(LISTED)
    ]


def _worst_sequences(baseline: Run, candidate: Run, key: str, focus: str | None) -> Records:
    """The sequences that got worse, ordered by the metric of `key` or else by the ranking one."""
    if not candidate.ledger:
        return []
    specs, worse = metric_specs_of(candidate.signature), []
    earlier = baseline.ledger.sequence_figures() if baseline.ledger else {}
    for (sequence, name), figures in candidate.ledger.sequence_figures().items():
        # A ledger holds the main figures; any other, and a JSON baseline's, are among the metrics.
        prefix, before = f"{escape(name)}/{escape(sequence)}/", earlier.get((sequence, name), {})
        has_key = field(key) in figures or prefix + field(key) in candidate.metrics
        changes = {
            metric: (candidate.metrics.get(prefix + metric, figures.get(metric)) or 0)
            - (baseline.metrics.get(prefix + metric, before.get(metric)) or 0)
            for metric in ([field(key), *figures] if has_key else figures)
        }
        gains = [change * specs[metric].direction for metric, change in changes.items()]
        if gains and (gains[0] if key else min(gains)) < 0 and focus in (None, name):
            named = {f"{metric}_change": change for metric, change in changes.items()}
            worse.append((gains[0], {"sequence": sequence, "class": name, **named}))
    return [record for _, record in sorted(worse, key=itemgetter(0))[:LISTED]]


def _worst_identities(before: Columns, after: Columns, focus: str | None) -> Records:
    old_idfn, worse = dict[tuple[str, str, int], int](), []
    for sequence, name, objects in outcomes.by_class(before):
        if focus in (None, name):
            table = identities.losses(objects)
            lost = zip(table["id"].tolist(), table["idfn"].tolist(), strict=True)
            old_idfn |= {(sequence, name, gt_id): idfn for gt_id, idfn in lost}
    for row in identities.as_records(identities.identity_table(after)):
        key, idfn = (row["sequence"], row["class"], row["id"]), row["idfn"]
        if idfn > (old := old_idfn.get(key, idfn)):
            record: dict[str, Any] = dict(zip(("sequence", "class", "gt_id"), key, strict=True))
            record |= {"more_lost": idfn - old, "lost_before": old, "lost_after": idfn}
            worse.append(record | {"what_happened": identities.story(row)})
    return sorted(worse, key=lambda record: -record["more_lost"])


def _tracking_losses(baseline: Run, candidate: Run, key: str, focus: str | None) -> Losses:
    units = _worst_sequences(baseline, candidate, key, focus)
    before, after = baseline.outcomes, candidate.outcomes
    if before is None or after is None:
        return Losses("", units, [], [], {})
    changed, totals = _by_change(tracking_changes(baseline, candidate), focus)
    lost, false = _by_id(changed["lost"], "gt_id"), _by_id(changed["new_false"], "track_id")
    return Losses(
        "", units, lost, false, totals, identities=_worst_identities(before, after, focus)
    )


def _class_behind(baseline: Run, candidate: Run, key: str, classes: Collection[str]) -> str | None:
    """The class of a metric, or for a mean over classes the one that has most of its drop."""
    first, _, ending = key.partition("/")
    if own := [name for name in classes if escape(name) == first]:
        return own[0]
    drops, sign = {}, metric_specs_of(candidate.signature)[key].direction if key else 0
    for name in classes:
        # A mean such as mAP stands for the AP of each class.
        for end in (ending, ending.removeprefix("m")):
            before, after = (r.metrics.get(f"{escape(name)}/{end}") for r in (baseline, candidate))
            if before is not None and after is not None:
                drops[name] = max((before - after) * sign, 0)
    worst = max(drops, key=drops.__getitem__, default=None)
    return worst if worst and drops[worst] > _MOST_OF_A_DROP * sum(drops.values()) else None


def losses(baseline: Run, candidate: Run, cutoff: float | None, key: str) -> Losses:
    """The candidate's losses, in the class and matching of the metric `key` that fell, if any."""
    benchmark, lost = benchmark_for(candidate.signature), Losses("", [], [], [], {})
    old, new = (set(run.ledger.by_class() if run.ledger else ()) for run in (baseline, candidate))
    focus = _class_behind(baseline, candidate, key, sorted(old & new))
    if benchmark and benchmark.unit.is_sequence:
        lost = _tracking_losses(baseline, candidate, key, focus)
    elif baseline.ledger and candidate.ledger:
        lost = _detection_losses(baseline, candidate, key, cutoff, focus)
    name, share = _worst_slice(baseline, candidate, key) if key else (None, None)
    return lost._replace(focus=focus, slice=name, slice_share=share)
