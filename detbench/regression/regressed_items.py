"""Where a candidate lost ground: frames or sequences, lost objects and new false alarms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from detbench.analysis import identities
from detbench.analysis.causes import CAUSES, Outcomes, cutoffs
from detbench.base.arrays import Columns, Flags, Floats, Ints
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.metrics import escape, field, in_slice
from detbench.core.run import DetectionMatches, Run, detection_ledger
from detbench.core.slices import Slice, parse_slices
from detbench.core.tracking import outcomes
from detbench.data import overlaps
from detbench.data.boxes import locate
from detbench.kernels.matching import FALSE, FOUND
from detbench.pipeline.assemble import batches_of, replayed

LISTED = 100
# A false positive that overlaps one of the baseline's by more than this is not new.
_SAME_ALARM = 0.3
Records = list[dict[str, Any]]


def _usual_slices(run: Run) -> list[Slice]:
    """Slices by distance where both sides have 3D boxes, and else by size."""
    if not isinstance(run.matches, DetectionMatches) or not run.matches.boxes:
        return []
    sides = run.matches.boxes.gt, run.matches.boxes.results
    if all((side["box3d"][:, 3:6] > 0).all(axis=1).any() for side in sides):
        return parse_slices("distance", run.matches.rules.slice_edges)
    return parse_slices("size") if all("box2d" in side for side in sides) else []


def worst_slice(baseline: Run, candidate: Run, key: str) -> tuple[str | None, float | None]:
    """A slice's part in a drop is its own drop, weighted by its labels unless it is a count."""
    runs, metric_specs = [baseline, candidate], metric_specs_of(candidate.signature)
    if "@" in key or not all(run.ledgers for run in runs):
        return None, None
    matches, is_sliced = candidate.matches, len(candidate.ledgers) > 1
    if isinstance(matches, DetectionMatches) and not is_sliced and all(map(_usual_slices, runs)):
        slices = min(map(_usual_slices, runs), key=lambda own: own[0].kind == "distance")
        runs = [replayed(r, matches.rules, slices, batches_of(r)) for r in runs]
    steady, parts = metric_specs.small_sample_key(key), dict[str, float]()
    for name, ledger in runs[1].ledgers.items():
        before, after = (run.metrics.get(in_slice(steady, name)) for run in runs)
        if name and before is not None and after is not None:
            weight = 1 if metric_specs[key].unit == "count" else ledger.support(key)
            parts[name] = max((before - after) * metric_specs[key].direction, 0) * weight
    # Slices of one kind share the data out, so each is measured against its own kind.
    kinds = {
        name: [n for n in parts if n.partition("=")[0] == name.partition("=")[0]] for name in parts
    }
    shares = {
        name: part / sum(map(parts.__getitem__, kinds[name]))
        for name, part in parts.items()
        if part and len(kinds[name]) > 1
    }
    return max(shares.items(), key=itemgetter(1), default=(None, None))


class Losses(NamedTuple):
    """Each list is worst first and cut at `LISTED`; `totals` has the uncut sizes.

    focus: the class of the metric that failed, if the lists are of that class alone.
    slice, slice_share: the slice that carries most of that metric's drop, and about how much.
    identities: in tracking, all the labelled ids whose identity loss grew.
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

    def listed(self) -> dict[str, Any]:
        """As the JSON holds it."""
        return self._asdict() | {"identities": self.identities[:LISTED]}


def _shared_view(before: DetectionLedger, after: DetectionLedger, key: str) -> View | None:
    """The view in which the metric was matched, or else the usual one."""
    others = after.rules.views(after)
    shared = [view for view in before.rules.views(before) if view in others]
    cell = after.rules.cells(after).get(key.partition("@")[0].rpartition("/")[0])
    return next(iter([view for view in shared if cell and view.variant == cell[1]] + shared), None)


def frame_errors(
    ledger: DetectionLedger, view: View, least: Floats, focus: str | None = None
) -> tuple[Ints, Ints]:
    """The misses and false positives in each frame at the classes' cut-offs, of one or all."""
    entries, labels, frames = ledger.entries, ledger.labels, len(ledger.units)
    if focus is not None:
        entries, labels = ledger.of_class(ledger.rules.class_names.index(focus))
    active = entries["score"] >= least[entries["class"]]
    outcome_bits = entries["outcome_bits"][:, view.variant] * active
    found, false = (
        np.bincount(entries["frame"][outcome_bits & bit > 0], None, frames)
        for bit in (FOUND, FALSE)
    )
    return np.bincount(
        labels["frame"][labels["counted"][:, view.variant]], None, frames
    ) - found, false


def _worst_frames(
    before: DetectionLedger,
    after: DetectionLedger,
    view: View,
    cutoff: float | None,
    focus: str | None,
) -> Records:
    place = locate(before.units, after.units)
    earlier, new = (
        frame_errors(each, view, cutoffs(each, view, cutoff), focus) for each in (before, after)
    )
    old = [np.append(errors, 0)[place] for errors in earlier]
    growth = new[0] + new[1] - old[0] - old[1]
    return [
        {"frame": after.units[at].item(), "more_errors": int(growth[at])}
        | {"misses_before": int(old[0][at]), "misses_after": int(new[0][at])}
        | {"false_before": int(old[1][at]), "false_after": int(new[1][at])}
        for at in np.argsort(-growth, kind="stable")[:LISTED]
        if growth[at] > 0
    ]


def _new_alarms(old: Outcomes, was_false: Flags, new: Outcomes, is_false: Flags) -> Ints:
    rows = np.flatnonzero(is_false)
    earlier = old.paired.results.take(was_false).on_frames(new.paired.frames)
    now = new.paired.results.take(rows)
    if new.view.reach:
        found = overlaps.nearness(now, earlier, new.view.reach * (1 - min(new.view.thresholds)))
    else:
        found = overlaps.ious(now, earlier, "bev" if new.view.geometry in ("3d", "bev") else "bbox")
    names = new.ledger.rules.class_names
    same = now.class_index(names)[found.first] == earlier.class_index(names)[found.second]
    rows = np.delete(rows, found.first[same & (found.value > _SAME_ALARM)])
    return rows[np.argsort(-new.score[rows], kind="stable")]


def _detection_losses(
    baseline: Run, candidate: Run, view: View, cutoff: float | None, focus: str | None
) -> Losses:
    ledgers: list[Any] = [run.ledgers[""] for run in (baseline, candidate)]
    frames = _worst_frames(ledgers[0], ledgers[1], view, cutoff, focus)
    if not baseline.boxes or not candidate.boxes:
        return Losses(view.name, frames, [], [], {})
    old, new = Outcomes.of(baseline, view.name), Outcomes.of(candidate, view.name)
    (was_active, was_missed), (is_active, is_missed) = old.at(cutoff), new.at(cutoff)
    gt, results = new.paired.gt, new.paired.results
    if focus is not None:
        was_missed, is_missed = (
            missed & gt.is_class([focus]) for missed in (was_missed, is_missed)
        )
        is_active = is_active & results.is_class([focus])
    lost = np.flatnonzero(old.counted & ~was_missed & is_missed)
    lost = lost[np.argsort(-old.score[old.matched_dt[lost]], kind="stable")]
    alarms = _new_alarms(old, old.false & was_active, new, new.false & is_active)
    objects = [
        {"frame": gt.frames[gt.frame[row]].item(), "class": gt.classes[gt.label[row]]}
        | {"label_row": int(gt.row[row]), "score_before": float(old.score[old.matched_dt[row]])}
        | {"cause": CAUSES[new.miss_cause[row]] if new.missed[row] else "low_score"}
        for row in lost[:LISTED]
    ]
    false = [
        {
            "frame": gt.frames[results.frame[row]].item(),
            "class": results.classes[results.label[row]],
        }
        | {"result_row": int(results.row[row]), "score": float(new.score[row])}
        | {"cause": CAUSES[new.cause[row]]}
        for row in alarms[:LISTED]
    ]
    gained = int(np.count_nonzero(was_missed & new.counted & ~is_missed))
    totals = {
        "lost_objects": len(lost),
        "gained_objects": gained,
        "new_false_positives": len(alarms),
    }
    return Losses(view.name, frames, objects, false, totals)


def _rows(
    objects: Columns, outcome: str, id_column: str, focus: str | None
) -> list[tuple[Any, ...]]:
    chosen = np.flatnonzero(objects["outcome"] == outcome)
    chosen = chosen if focus is None else chosen[objects["class"][chosen] == focus]
    columns = (objects[name][chosen].tolist() for name in ("sequence", "class", id_column, "frame"))
    return list(zip(*columns, strict=True))


def _by_id(rows: list[tuple[Any, ...]], id_column: str) -> Records:
    """One record for each id, with how many frames it is in and the first of them."""
    sizes = Counter(row[:3] for row in rows)
    first = {row[:3]: row[3] for row in sorted(rows, reverse=True)}
    return [
        dict(zip(("sequence", "class", id_column), key, strict=True))
        | {"frames": size, "first_frame": first[key]}
        for key, size in sizes.most_common(LISTED)
    ]


def _worst_sequences(baseline: Run, candidate: Run, key: str, focus: str | None) -> Records:
    """Those that got worse, ordered by the metric of `key` or else by the ranking one."""
    if "" not in candidate.ledgers:
        return []
    metric_specs, found = metric_specs_of(candidate.signature), []
    earlier = baseline.ledgers[""].sequence_figures() if baseline.ledgers else {}
    for (sequence, name), figures in candidate.ledgers[""].sequence_figures().items():
        # A ledger holds the main figures; any other, and a JSON baseline's, are among the metrics.
        prefix, before = f"{escape(name)}/{escape(sequence)}/", earlier.get((sequence, name), {})
        own = [field(key)] * (field(key) in figures or prefix + field(key) in candidate.metrics)
        changes = {
            each: (candidate.metrics.get(prefix + each, figures.get(each)) or 0)
            - (baseline.metrics.get(prefix + each, before.get(each)) or 0)
            for each in [*own, *figures]
        }
        gains = [change * metric_specs[each].direction for each, change in changes.items()]
        if gains and (gains[0] if key else min(gains)) < 0 and focus in (None, name):
            named = {f"{each}_change": change for each, change in changes.items()}
            found.append((gains[0], {"sequence": sequence, "class": name, **named}))
    return [record for _, record in sorted(found, key=itemgetter(0))[:LISTED]]


def _worst_identities(before: Columns, after: Columns, focus: str | None) -> Records:
    def by_id(objects: Columns) -> dict[tuple[str, str, int], int]:
        found: dict[tuple[str, str, int], int] = {}
        for sequence, name, own in outcomes.by_class(objects):
            table = identities.losses(own)
            lost = zip(table["id"].tolist(), table["idfn"].tolist(), strict=True)
            found |= {(sequence, name, item): size for item, size in lost if focus in (None, name)}
        return found

    old, worse = by_id(before), []
    for row in identities.as_records(identities.identity_table(after)):
        key = row["sequence"], row["class"], row["id"]
        if row["idfn"] > old.get(key, row["idfn"]):
            record = dict(zip(("sequence", "class", "gt_id"), key, strict=True))
            record |= {"more_lost": row["idfn"] - old[key], "lost_before": old[key]}
            worse.append(
                record | {"lost_after": row["idfn"], "what_happened": identities.story(row)}
            )
    return sorted(worse, key=lambda record: -record["more_lost"])


def _tracking_losses(baseline: Run, candidate: Run, key: str, focus: str | None) -> Losses:
    units = _worst_sequences(baseline, candidate, key, focus)
    if baseline.outcomes is None or candidate.outcomes is None:
        return Losses("", units, [], [], {})
    was_missed, is_missed = (
        _rows(run, "miss", "gt_id", focus) for run in (baseline.outcomes, candidate.outcomes)
    )
    known = set(was_missed)
    lost = [row for row in is_missed if row not in known]
    # Track ids differ between runs, so a false positive is new where its frame has more of them.
    old, new = (
        _rows(run, "false_positive", "track_id", focus)
        for run in (baseline.outcomes, candidate.outcomes)
    )
    excess = Counter((*row[:2], row[3]) for row in new) - Counter((*row[:2], row[3]) for row in old)
    alarms = [row for row in new if (*row[:2], row[3]) in excess]
    totals = {"lost_objects": len(lost), "gained_objects": len(known - set(is_missed))}
    totals["new_false_positives"] = excess.total()
    ids = _worst_identities(baseline.outcomes, candidate.outcomes, focus)
    return Losses(
        "", units, _by_id(lost, "gt_id"), _by_id(alarms, "track_id"), totals, identities=ids
    )


def losses(baseline: Run, candidate: Run, cutoff: float | None, key: str) -> Losses:
    """`key` is the metric that failed, whose class and matching the lists then follow, or ""."""
    benchmark, found = benchmark_for(candidate.signature), Losses("", [], [], [], {})
    classes = [
        set(run.ledgers[""].by_class()) if run.ledgers else set() for run in (baseline, candidate)
    ]
    focus = next((n for n in classes[0] & classes[1] if escape(n) == key.partition("/")[0]), None)
    if benchmark and benchmark.unit.is_sequence:
        found = _tracking_losses(baseline, candidate, key, focus)
    elif baseline.ledgers and candidate.ledgers:
        before, after = (detection_ledger(run, "lost objects") for run in (baseline, candidate))
        if view := _shared_view(before, after, key):
            found = _detection_losses(baseline, candidate, view, cutoff, focus)
    name, share = worst_slice(baseline, candidate, key) if key else (None, None)
    return found._replace(focus=focus, slice=name, slice_share=share)
