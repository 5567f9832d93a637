"""Rescoring after a change of labels: both runs on the newer ones, on the frames they share."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np

from detbench.base.arrays import Ints, distinct
from detbench.base.errors import first_few, pluralise
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.rules import AnyRules
from detbench.core.run import DetectionMatches, NotComparable, Run, TrackingMatches
from detbench.data.batch import Batch
from detbench.data.boxes import Boxes, locate
from detbench.data.columns import column
from detbench.pipeline.assemble import batches_of, replayed
from detbench.regression.completeness import common_classes

MOST_FRAMES_GONE = 0.05
_LEAST_LOSS, _LEAST_EMPTY = 0.05, 3


class LabelChanges(msgspec.Struct, frozen=True):
    """The differences between two ground truths. Labels are counted on the shared frames."""

    frames_shared: int
    frames_added: int
    frames_removed: int
    labels_added: int
    labels_removed: int
    labels_edited: int

    @property
    def listed(self) -> list[str]:
        return [
            f"{pluralise(size, name.partition('_')[0].removesuffix('s'))} {name.partition('_')[2]}"
            for name, size in list(msgspec.structs.asdict(self).items())[1:]
            if size
        ]

    def __str__(self) -> str:
        return ", ".join(self.listed) or "only in their order or last digits"


class _Shared(NamedTuple):
    """One batch of each run, cut to the frames that both have."""

    before: Batch
    after: Batch
    frames: int


def _frames(batch: Batch, first: int | None) -> int:
    """A batch's count of frames. `first` is its first number, or None for names or times."""
    if first is None:
        return len(batch.gt.frames)
    return batch.length or int(batch.gt.frames.max(initial=first - 1)) + 1 - first


def _share(before: Batch, after: Batch, first: int | None) -> _Shared:
    if first is None:
        frames = after.gt.frames[locate(before.gt.frames, after.gt.frames) >= 0]
        # Results at a time that neither has labels for are false under both.
        timed = distinct(before.results.frames, after.results.frames, frames)
        kept = timed[(locate(before.gt.frames, timed) < 0) == (locate(after.gt.frames, timed) < 0)]
        kept = kept if after.name else frames
        return _Shared(before.on_frames(kept), after.on_frames(kept), len(frames))
    size = min(_frames(before, first), _frames(after, first))
    if _frames(before, first) == _frames(after, first):
        return _Shared(before, after, size)
    frames = np.arange(first, first + size)
    old, new = (replace(batch.on_frames(frames), length=size) for batch in (before, after))
    return _Shared(old, new, size)


def _shared(baseline: Run, candidate: Run, first: int | None) -> list[_Shared]:
    earlier = {batch.name: batch for batch in batches_of(baseline)}
    return [_share(earlier[b.name], b, first) for b in batches_of(candidate) if b.name in earlier]


def _edits(before: Boxes, after: Boxes, hashed: Sequence[str]) -> tuple[int, int, int]:
    """Labels added, removed and edited. One that goes where another comes counts as edited."""
    columns = [name for name in hashed if name in before and name in after]
    numbers = [name for name in columns if not column(name).text]
    old, new = (
        boxes.with_columns(**{name: boxes[name].round(6) for name in numbers}).row_hashes(columns)
        for boxes in (before, after)
    )
    gone = before.frames[before.frame[~np.isin(old, new)]]
    come = after.frames[after.frame[~np.isin(new, old)]]
    frames, place = np.unique(np.concatenate([gone, come]), return_inverse=True)
    by_frame = [np.bincount(part, None, len(frames)) for part in np.split(place, [len(gone)])]
    edited = int(np.minimum(*by_frame).sum())
    return len(come) - edited, len(gone) - edited, edited


def relabel(
    baselines: Sequence[Run], candidates: Sequence[Run]
) -> tuple[list[Run], list[Run], LabelChanges]:
    """Each side's seeds on the candidate's labels and the shared frames, and what changed."""
    baseline, candidate = baselines[0], candidates[0]
    benchmark, matches = benchmark_for(candidate.signature), candidate.matches
    rules: AnyRules | None = None
    if isinstance(matches, DetectionMatches | TrackingMatches):
        rules, slices = matches.rules, matches.slices
    if not benchmark or not rules or not all(map(batches_of, [*baselines, *candidates])):
        raise NotComparable(
            "the labels have changed, and the baseline cannot be scored on the new ones: that "
            "takes both runs' boxes, which JSON results, runs scored in shards and tracking runs "
            "saved by detbench 0.1 do not hold"
        )
    first = getattr(benchmark.unit, "first_frame", None)
    shared = _shared(baseline, candidate, first)
    size = sum(pair.frames for pair in shared)
    old, new = (sum(_frames(b, first) for b in batches_of(run)) for run in (baseline, candidate))
    if old - size > MOST_FRAMES_GONE * old or not size:
        raise NotComparable(
            f"the labels have lost {old - size:,} of the baseline's {pluralise(old, 'frame')}, "
            f"more than {MOST_FRAMES_GONE:.0%}{_examples(baseline, candidate)}"
        )
    edits = np.sum([_edits(s.before.gt, s.after.gt, benchmark.hashed) for s in shared], axis=0)
    changes = LabelChanges(size, new - size, old - size, *edits.tolist())
    has_stored_overlaps = shared[0].before.overlaps
    if has_stored_overlaps and edits.any():
        raise NotComparable(
            f"the labels have changed ({changes}), and saved runs hold no masks or keypoints to "
            "score the baseline again"
        )

    def on_new_labels(run: Run) -> Run:
        batches = [
            pair.before if has_stored_overlaps else replace(pair.after, results=pair.before.results)
            for pair in _shared(run, candidate, first)
        ]
        return replayed(run, rules, slices, batches)

    def on_shared_frames(run: Run) -> Run:
        if size == new and len(run.ledgers) <= 1 + len(slices):
            return run
        batches = [pair.after for pair in _shared(baseline, run, first)]
        return replayed(run, rules, slices, batches)

    for run in candidates if size < new else ():
        _check_added(run, _shared(baseline, run, first), changes)
    rescored = [on_new_labels(run) for run in baselines]
    _check_fit(baseline, rescored[0], changes)
    return rescored, [on_shared_frames(run) for run in candidates], changes


def _examples(baseline: Run, candidate: Run) -> str:
    if not baseline.ledgers or not candidate.ledgers:
        return ""
    before, after = baseline.ledgers[""].units, candidate.ledgers[""].units
    gone = before[locate(after, before) < 0]
    return f" ({first_few(gone)})" if len(gone) else ""


def _check_fit(baseline: Run, rescored: Run, changes: LabelChanges) -> None:
    """Refuse broken labels. Both runs score nothing on them, which would pass for no change."""
    changed, specs = f"the labels have changed ({changes})", metric_specs_of(baseline.signature)
    if baseline.ledgers and rescored.ledgers:
        before, after = (run.ledgers[""].by_class() for run in (baseline, rescored))
        for name in common_classes({name: sizes.labels for name, sizes in before.items()}):
            if name not in after or after[name].labels < before[name].labels / 2:
                raise NotComparable(f"{changed}, and most of those of {name} have gone")
    keys = [key for key in baseline.headline if specs[key][:2] == ("higher", "ratio")]
    for name, class_keys in groupby(sorted(keys), lambda key: key.partition("/")[0]):
        scores = [[run.metrics.get(key) or 0 for run in (baseline, rescored)] for key in class_keys]
        old, new = np.maximum(scores, 0).mean(axis=0)
        if new < old / 2 and old - new > _LEAST_LOSS:
            raise NotComparable(
                f"{changed}, and on them the baseline loses over half of its score for {name}, so "
                "they may be the wrong ones"
            )


def _coverage(batches: Sequence[Batch]) -> Ints:
    """The count of frames with labels, and of those among them that have no result."""
    sizes = np.zeros(2, np.int64)
    for batch in batches:
        labelled, detected = (b.frames[np.diff(b.offsets) > 0] for b in (batch.gt, batch.results))
        sizes += [len(labelled), int(np.count_nonzero(locate(detected, labelled) < 0))]
    return sizes


def _check_added(candidate: Run, shared: list[_Shared], changes: LabelChanges) -> None:
    """Refuse a model that was not run on the added frames. No baseline would show it."""
    known = _coverage([pair.after for pair in shared])
    added, empty = _coverage(batches_of(candidate)) - known
    if empty >= _LEAST_EMPTY and empty / added > 0.5 + known[1] / max(known[0], 1):
        raise NotComparable(
            f"the labels have changed ({changes}), and {empty:,} of the added frames with labels "
            "have no result at all"
        )
