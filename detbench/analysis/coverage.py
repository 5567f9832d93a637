"""Evidence that one side covers only some of the other's frames, which a weak model never gives."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detbench.analysis.layout_search import best_ious, is_beyond_chance
from detbench.base.arrays import Array, distinct
from detbench.base.errors import first_few, pluralise
from detbench.base.notes import COMMON_FRAMES, Finding, Note
from detbench.data import overlaps
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes, locate

_LEAST_FRAMES, _LEAST_SHARE = 10, 0.05  # of a gap
_LEAST_COVERED, _DENSE = 5, 0.9  # the frames of the part that is covered, and their share of it
_FLICKER = 0.1
_SLIVER, _SLIVER_OF_ONE = 0.02, 0.25  # of all the sequences, and of one
_CROWD = 3  # so many tracks are not lost in one frame by chance
_LEAST_IOU = {"bbox": 0.5, "bev": 0.1}
_SAMPLED_BOXES = 200
_LEAST_SURE, _STRAY = 20, 0.2  # so many sure results, and this share, are no false ones by chance
_SAMPLED_FRAMES, _LEAST_LABELS, _GOOD_RECALL = 200, 10, 0.4
_LEAST_TIME_STEP = 30  # milliseconds of a video's frame; the steps of numbered frames are less
_PAIRED_BY = "Frames are paired by equal names or times, so give each result that of its labels."


class Gap(NamedTuple):
    """The frames of a sequence that one side does not cover, and a description of them.

    share: of the other side's frames.
    edge: the side's first or last frame, unless the gap lies between its frames.
    """

    side: str  # "labels" or "results"
    frames: Array
    words: str
    share: float
    edge: int | None = None


def _frames_in_use(boxes: Boxes) -> Array:
    return boxes.frames[np.diff(boxes.offsets) > 0]


def _is_even(places: Array, least_step: int) -> bool:
    """Whether nearly all steps are alike. A rate such as 12 of 30 frames alternates between two."""
    sizes = np.bincount(np.diff(places), minlength=least_step + 2)[least_step:]
    is_mostly_apart = sizes.sum() >= _DENSE * (len(places) - 1)
    return bool(is_mostly_apart and (sizes[:-1] + sizes[1:]).max() >= 0.8 * (len(places) - 1))


def _skipped(covered: Array, others: Array) -> Array | None:
    """The other side's frames that lie between evenly spaced ones, or are so spaced themselves."""
    if len(covered) < _LEAST_FRAMES or len(covered) > (1 - _LEAST_SHARE) * len(others):
        return None
    every, lacking = distinct(covered, others), others[locate(covered, others) < 0]
    if _is_even(np.searchsorted(every, covered), 2):
        stride = int(np.gcd.reduce(np.diff(covered)))
        # With a whole stride, a frame that was run and had no box is told from a skipped one.
        is_whole = stride > int(np.gcd.reduce(np.diff(others)))
        return others[(others - covered[0]) % stride != 0] if is_whole else lacking
    inner = lacking[(lacking > covered[0]) & (lacking < covered[-1])]
    # No usual frame rate is so near to another. A tracker that drops so few frames flickers.
    is_many = len(inner) >= _LEAST_FRAMES and len(inner) > _FLICKER * len(others)
    return inner if is_many and _is_even(np.searchsorted(every, inner), 2) else None


def _gaps_of(side: Boxes, other: Boxes, name: str, sequence: str) -> list[Gap]:
    covered, others = _frames_in_use(side), _frames_in_use(other)
    if len(covered) < _LEAST_COVERED or len(others) < _LEAST_FRAMES:
        return []
    gaps, (first, last) = [], covered[[0, -1]].tolist()
    if (skipped := _skipped(covered, others)) is not None:
        share = f"{len(covered):,} of {len(others):,} frames"
        words = f"{sequence} has {name} in only {share}, evenly spaced"
        gaps.append(Gap(name, skipped, words, len(skipped) / len(others)))
        others = np.setdiff1d(others, skipped)
    before, after = others[others < first], others[others > last]
    if max(len(before), len(after)) < _LEAST_FRAMES:
        return gaps
    if len(covered) >= _DENSE * (len(others) - len(before) - len(after)):
        span = f"{first} to {last} of {others[0]} to {others[-1]}"
        words = f"{sequence} has {name} only in frames {span}"
        for edge, beyond in ((first, before), (last, after)):
            if len(beyond) >= max(_LEAST_FRAMES, _LEAST_SHARE * len(other.frames)):
                gaps.append(Gap(name, beyond, words, len(beyond) / len(others), edge))
    return gaps


def gaps_in(gt: Boxes, tracks: Boxes, sequence: str) -> list[Gap]:
    """The gaps in which one side of a sequence runs at a lower rate, or has stopped early."""
    return _gaps_of(tracks, gt, "results", sequence) + _gaps_of(gt, tracks, "labels", sequence)


def spans_differ(gt: Boxes, tracks: Boxes) -> bool:
    """Whether one side of a sequence ends well before the other."""
    ends = sorted(int(side.frames[side.frame[-1]]) for side in (gt, tracks) if len(side))
    start = int(min(gt.frames[:1].tolist() + tracks.frames[:1].tolist(), default=0))
    return len(ends) == 2 and _LEAST_FRAMES <= ends[0] - start < _DENSE * (ends[1] - start)


def unpaired_times(gt: Boxes, tracks: Boxes, sequence: str) -> list[Note]:
    """The finding that the sides' frames are times, and hardly any are equal."""
    labelled, covered = _frames_in_use(gt), _frames_in_use(tracks)
    fewer = min(len(labelled), len(covered))
    if fewer < _LEAST_FRAMES or np.median(np.diff(labelled)) < _LEAST_TIME_STEP:
        return []
    if (shared := np.count_nonzero(locate(labelled, covered) >= 0)) > fewer / 2:
        return []
    after = np.searchsorted(labelled, covered).clip(1, len(labelled) - 1)
    apart = np.minimum(abs(labelled[after] - covered), abs(labelled[after - 1] - covered))
    message = (
        f"In {sequence}, the labels have {shared:,} of the results' {len(covered):,} times. The "
        f"nearest is typically off by {np.median(apart) / np.median(np.diff(labelled)):.2g} of a "
        f"step. {_PAIRED_BY}"
    )
    return [Note("frames-renumbered", message)]


def renumbering(gt: Boxes, tracks: Boxes, geometry: str, sequence: str) -> list[Note]:
    """The finding that the shorter side is not cut short, but counts other frames from 1."""
    sides = {"labels": gt, "results": tracks}
    name, other = sorted(sides, key=lambda side: sides[side].frames[sides[side].frame[-1]])
    short, long = sides[name], sides[other]
    end, last = (int(side.frames[side.frame[-1]]) for side in (short, long))
    first = int(min(short.frames[0], long.frames[0]))
    rate = (last - first + 1) / (end - first + 1)
    sample = short.take(np.arange(0, len(short), -(-len(short) // _SAMPLED_BOXES)))

    def ious(frames: Array) -> Array:
        moved = replace(sample, frames=frames)
        return best_ious(long.on_frames(frames), moved, geometry)

    before = ious(short.frames)
    readings = {f"start at frame {first + last - end}": short.frames + last - end}
    for step in (rate, max(round(rate), 1)):
        frames = first + np.floor((short.frames - first) * step).astype(np.int64)
        readings[f"are one in {step:.2g} of the frames"] = frames
    words, after = max(((w, ious(f)) for w, f in readings.items()), key=lambda r: r[1].mean())
    if after.mean() < max(before.mean() + 0.1, 0.4) or not is_beyond_chance(after - before):
        return []
    message = (
        f"The {name} of {sequence} seem to be renumbered. If they {words}, they overlap the "
        f"{other} by {after.mean():.2f}, not {before.mean():.2f}. Write the video's own frame "
        "numbers on both sides."
    )
    return [Note("frames-renumbered", message)]


def is_evident(gap: Gap, gt: Boxes, tracks: Boxes, geometry: str) -> bool:
    """Whether the gap is no accident: several objects that both sides have at its edge go on in it.

    A sound tracker also stops early if the objects that it knows have left the scene.
    """
    if gap.edge is None:
        return True
    side, other = (tracks, gt) if gap.side == "results" else (gt, tracks)
    stopped, present = (boxes.on_frames(np.array([gap.edge])) for boxes in (side, other))
    pairs = overlaps.ious(stopped, present, geometry)
    followed = present["id"][pairs.second[pairs.value >= _LEAST_IOU[geometry]]]
    ids, frames = np.unique(other.on_frames(gap.frames)["id"], return_counts=True)
    going_on = np.intersect1d(followed, ids[(ids >= 0) & (frames >= _LEAST_FRAMES)])
    return len(going_on) >= min(_CROWD, max(2, len(present) / 4))


def gap_notes(gaps: Sequence[Gap], sequences: int) -> list[Note]:
    """The findings on gaps. Results that lack a sliver of a large set are only a weaker model."""
    shares = [gap.share for gap in gaps if gap.side == "results"]
    if gaps and len(shares) == len(gaps) and sum(shares) < min(_SLIVER * sequences, _SLIVER_OF_ONE):
        told = first_few(dict.fromkeys(gap.words for gap in gaps), 2)
        return [Note("sparse-results", f"{told}. The labels of the other frames count as missed.")]
    effects = {
        "results": ("partial-results", "The labels of the other frames would count as missed"),
        "labels": ("partial-labels", "The results in the other frames would count as false"),
    }
    return [
        Finding(code, f"{first_few(words, 2)}. {effect}.", (COMMON_FRAMES,))
        for side, (code, effect) in effects.items()
        if (words := dict.fromkeys(gap.words for gap in gaps if gap.side == side))
    ]


def _of_detected_classes(gt: Boxes, results: Boxes, geometry: str) -> Boxes:
    """The labels of the classes that have results, without marks, which are boxes of no size.

    A model of one class leaves the images of the others empty.
    """
    classes = np.flatnonzero(np.bincount(results.label)).tolist()
    is_object = gt.is_class(results.classes[index] for index in classes)
    if geometry == "bbox":
        is_object &= overlaps.rectangle_area(gt["box2d"]) > 0
    return gt.take(is_object)


def empty_tail(gt: Boxes, results: Boxes, geometry: str, word: str) -> str | None:
    """Words on results that nearly every frame has, until they stop, as when a job was killed."""
    if not len(results) or len(gt.frames) - results.frame[-1] <= _LEAST_FRAMES:
        return None
    gt = _of_detected_classes(gt, results, geometry)
    covered = (np.diff(results.offsets) > 0)[np.diff(gt.offsets) > 0]
    head = int(np.flatnonzero(covered).max(initial=-1)) + 1
    tail = len(covered) - head
    if min(head, tail) < _LEAST_FRAMES or tail < 0.1 * len(covered):
        return None
    if covered[:head].mean() < _DENSE:
        return None
    last = results.frames[results.frame[-1]]
    return f"The results stop at {word} {last}, though {tail:,} later {word}s have labels"


def count_coverage(gt: Boxes, results: Boxes, geometry: str) -> Counter[str]:
    """Counts of how well the frames that have results are done, which add up across shards.

    A model with low recall also leaves frames empty, and in the others it finds at least one label.
    It is the further labels of those frames that tell it from a good model on a subset.
    """
    paired = Paired(_of_detected_classes(gt, results, geometry), results)
    labelled, covered = (np.diff(side.offsets) > 0 for side in (paired.gt, paired.results))
    counts = Counter({"labelled frames": int(labelled.sum())})
    counts["frames without results"] = int(np.count_nonzero(labelled & ~covered))
    places = np.flatnonzero(covered[labelled])
    counts["runs of frames with results"] = int(np.count_nonzero(np.diff(places, prepend=-2) > 1))
    sample = paired.on_frames(paired.frames[labelled & covered]).sample(_SAMPLED_FRAMES)
    pairs = overlaps.ious(sample.results, sample.gt, geometry)
    tp = distinct(pairs.second[pairs.value >= _LEAST_IOU[geometry]])
    frames = distinct(sample.gt.frame[tp])
    counts["sampled frames"], counts["frames with a match"] = len(sample.frames), len(frames)
    counts["further labels"] = int(np.diff(sample.gt.offsets)[frames].sum()) - len(frames)
    counts["further matches"] = len(tp) - len(frames)
    return counts


def subset_evidence(counts: Mapping[str, int], word: str) -> str | None:
    """Words on good results for a part of the frames and none for the rest, if that is so."""
    empty, labelled = counts.get("frames without results", 0), counts.get("labelled frames", 0)
    covered = labelled - empty
    if empty < max(_LEAST_FRAMES, 0.4 * labelled) or not covered:
        return None
    is_good = counts["frames with a match"] > counts["sampled frames"] / 2
    further = counts["further labels"]
    finds_most = further >= _LEAST_LABELS and counts["further matches"] >= _GOOD_RECALL * further
    is_one_run = covered >= _LEAST_FRAMES * counts["runs of frames with results"]
    if not (is_good and (finds_most or is_one_run)):
        return None
    return (
        f"The results are good in {pluralise(covered, word)}, but there are none in {empty:,} "
        "others"
    )


def count_unlabelled(gt: Boxes, results: Boxes) -> Counter[str]:
    """Counts of the results in frames without labels, and of the surest results among them."""
    is_stray = (np.diff(gt.offsets) == 0)[results.frame]
    counts = Counter({"results without labels": int(np.count_nonzero(is_stray))})
    counts["frames without labels"] = len(distinct(results.frame[is_stray]))
    # As many as there are labels, so that a model's many unsure boxes do not count.
    surest = min(len(results), max(len(gt), len(results) // 100))
    least = (
        np.partition(results["score"], -surest)[-surest] if surest and is_stray.any() else -np.inf
    )
    is_sure = results["score"] >= least
    counts["sure results"] = int(np.count_nonzero(is_sure)) if is_stray.any() else surest
    counts["sure results without labels"] = int(np.count_nonzero(is_sure & is_stray))
    return counts


def unlabelled_notes(counts: Mapping[str, int], word: str) -> list[Note]:
    """The note on results in frames that a table of labels does not name."""
    if not (size := counts.get("results without labels", 0)):
        return []
    where = f"{pluralise(counts['frames without labels'], word)} without any label"
    sure = counts["sure results without labels"]
    if size < counts["results"] and (sure < _LEAST_SURE or sure <= _STRAY * counts["sure results"]):
        return [Note("no-ground-truth", f"{pluralise(size, 'result')} in {where} count as false.")]
    if size == counts["results"]:
        return [Note("partial-labels", f"All results are in {where}. {_PAIRED_BY}")]
    message = (
        f"{sure / counts['sure results']:.0%} of the surest results are in {where}, so they would "
        f"count as false. If those {word}s are empty, give each a row with no class and no box "
        "in the labels."
    )
    return [Finding("partial-labels", message, (COMMON_FRAMES,))]
