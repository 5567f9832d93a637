"""The items on which a candidate lost ground: frames, sequences, objects and false alarms."""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from detbench.analysis import identities
from detbench.analysis.causes import CAUSES, Outcomes, cutoffs
from detbench.analysis.object_tables import frame_errors
from detbench.base.arrays import Columns, Flags, Ints
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.metrics import escape, field, in_slice
from detbench.core.run import DetectionMatches, Run, detection_ledger
from detbench.core.slices import Slice, parse_slices
from detbench.core.tracking import outcomes
from detbench.data import overlaps
from detbench.data.boxes import locate
from detbench.pipeline.assemble import batches_of, replayed

LISTED = 100
# A false positive that overlaps one of the baseline's by more than this is not new.
_SAME_ALARM = 0.3
Records = list[dict[str, Any]]
_BoxKey = tuple[str, str, int, int]  # the sequence, class, id and frame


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
        """The section of the JSON."""
        return self._asdict() | {"identities": self.identities[:LISTED]}


def _totals(lost: int, gained: int, alarms: int) -> dict[str, int]:
    return {"lost_objects": lost, "gained_objects": gained, "new_false_positives": alarms}


def _shared_view(before: DetectionLedger, after: DetectionLedger, key: str) -> View | None:
    """The view in which the metric was matched, or else the usual one."""
    others = after.rules.views(after)
    shared = [view for view in before.rules.views(before) if view in others]
    cell = after.rules.cells(after).get(key.partition("@")[0].rpartition("/")[0])
    return next(iter([view for view in shared if cell and view.variant == cell[1]] + shared), None)


def _worst_frames(
    before: DetectionLedger,
    after: DetectionLedger,
    view: View,
    cutoff: float | None,
    focus: str | None,
) -> Records:
    place = locate(before.units, after.units)
    earlier = frame_errors(before, view, cutoffs(before, view, cutoff), focus)
    old_fn, old_fp = (np.append(errors, 0)[place] for errors in earlier)
    fn, fp = frame_errors(after, view, cutoffs(after, view, cutoff), focus)
    growth = fn + fp - old_fn - old_fp
    table = {"frame": after.units, "more_errors": growth, "misses_before": old_fn}
    table |= {"misses_after": fn, "false_before": old_fp, "false_after": fp}
    worst = np.argsort(-growth, kind="stable")[: min(LISTED, np.count_nonzero(growth > 0))]
    return [{name: column[row].item() for name, column in table.items()} for row in worst]


def _new_alarms(old: Outcomes, was_false: Flags, new: Outcomes, is_false: Flags) -> Ints:
    rows = np.flatnonzero(is_false)
    earlier = old.paired.results.take(was_false).on_frames(new.paired.frames)
    now = new.paired.results.take(rows)
    if new.view.reach:
        pairs = overlaps.nearness(now, earlier, new.view.reach * (1 - min(new.view.thresholds)))
    else:
        pairs = overlaps.ious(now, earlier, new.flat_geometry)
    names = new.ledger.rules.class_names
    same = now.class_index(names)[pairs.first] == earlier.class_index(names)[pairs.second]
    rows = np.delete(rows, pairs.first[same & (pairs.value > _SAME_ALARM)])
    return rows[np.argsort(-new.score[rows], kind="stable")]


def _detection_losses(
    baseline: Run, candidate: Run, key: str, cutoff: float | None, focus: str | None
) -> Losses:
    before, after = (detection_ledger(run, "lost objects") for run in (baseline, candidate))
    if not (view := _shared_view(before, after, key)):
        return Losses("", [], [], [], {})
    frames = _worst_frames(before, after, view, cutoff, focus)
    if not baseline.boxes or not candidate.boxes:
        return Losses(view.name, frames, [], [], {})
    old, new = Outcomes.of(baseline, view.name), Outcomes.of(candidate, view.name)
    (was_active, was_missed), (is_active, is_missed) = old.at(cutoff), new.at(cutoff)
    gt, dt = new.paired.gt, new.paired.results
    if focus is not None:
        was_missed, is_missed = was_missed & gt.is_class([focus]), is_missed & gt.is_class([focus])
        is_active = is_active & dt.is_class([focus])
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
        {"frame": gt.frames[dt.frame[row]].item(), "class": dt.classes[dt.label[row]]}
        | {"result_row": int(dt.row[row]), "score": float(new.score[row])}
        | {"cause": CAUSES[new.cause[row]]}
        for row in alarms[:LISTED]
    ]
    gained = int(np.count_nonzero(was_missed & new.counted & ~is_missed))
    return Losses(view.name, frames, objects, false, _totals(len(lost), gained, len(alarms)))


def _rows(objects: Columns, outcome: str, id_column: str, focus: str | None) -> list[_BoxKey]:
    chosen = np.flatnonzero(objects["outcome"] == outcome)
    chosen = chosen if focus is None else chosen[objects["class"][chosen] == focus]
    columns = (objects[name][chosen].tolist() for name in ("sequence", "class", id_column, "frame"))
    return list(zip(*columns, strict=True))


def _by_id(rows: list[_BoxKey], id_column: str) -> Records:
    """One record for each id, with how many frames it is in and the first of them."""
    sizes = Counter(row[:3] for row in rows)
    first = {row[:3]: row[3] for row in sorted(rows, reverse=True)}
    return [
        dict(zip(("sequence", "class", id_column), key, strict=True))
        | {"frames": size, "first_frame": first[key]}
        for key, size in sizes.most_common(LISTED)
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
    old_fn, fn = set(_rows(before, "miss", "gt_id", focus)), _rows(after, "miss", "gt_id", focus)
    lost = [row for row in fn if row not in old_fn]
    # Track ids differ between runs, so a false positive is new where its frame has more of them.
    old, new = (_rows(objects, "false_positive", "track_id", focus) for objects in (before, after))
    excess = Counter((*row[:2], row[3]) for row in new) - Counter((*row[:2], row[3]) for row in old)
    alarms = _by_id([row for row in new if (*row[:2], row[3]) in excess], "track_id")
    totals = _totals(len(lost), len(old_fn - set(fn)), excess.total())
    ids = _worst_identities(before, after, focus)
    return Losses("", units, _by_id(lost, "gt_id"), alarms, totals, identities=ids)


def losses(baseline: Run, candidate: Run, cutoff: float | None, key: str) -> Losses:
    """The candidate's losses, in the class and matching of the metric `key` that failed, if any."""
    benchmark, lost = benchmark_for(candidate.signature), Losses("", [], [], [], {})
    old, new = (set(run.ledger.by_class() if run.ledger else ()) for run in (baseline, candidate))
    focus = next((name for name in old & new if escape(name) == key.partition("/")[0]), None)
    if benchmark and benchmark.unit.is_sequence:
        lost = _tracking_losses(baseline, candidate, key, focus)
    elif baseline.ledger and candidate.ledger:
        lost = _detection_losses(baseline, candidate, key, cutoff, focus)
    name, share = _worst_slice(baseline, candidate, key) if key else (None, None)
    return lost._replace(focus=focus, slice=name, slice_share=share)
