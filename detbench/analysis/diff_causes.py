"""The cause, if there is one, that explains most of the change between two models' outputs.

Each possible cause is undone, and is named only if more than half of `Pairing.change` goes with it,
alone or with a second one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, permutations
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, mask_of
from detbench.base.errors import first_few, pluralise
from detbench.core.diff.pairing import GEOMETRIES, LOST, NEW, RENAMED, Pairing, ious
from detbench.data.boxes import Boxes
from detbench.data.layout import Layout, stated

# The shapes of some of the candidate's boxes, by their `position`, if it is read in another layout.
Relaid = Callable[[Array, Layout], Columns]
_Trials = Iterator[tuple[str, str, Boxes]]  # a code, its sentence, and the mended candidate
_SAMPLED_BOXES, _BLOCK = 1200, 10  # the sample takes blocks of frames
_LEAST_BOXES = 3  # fewer boxes fit any cause by chance
# A change too slight to have a cause: for each box, or in all if it is of whole boxes.
_SLIGHT, _FEW = 0.01, 5
_LEAST_SHARE = 0.15  # of a cause that is named together with another
_LAYOUTS = {
    "box2d": [Layout(box_format=name) for name in ("xyxy", "xywh", "cxcywh")],
    "box3d": [
        *(Layout(size_order="".join(order)) for order in permutations("hwl")),  # type: ignore[arg-type]
        *(Layout(origin=name) for name in ("bottom", "center")),
        *(Layout(yaw_offset=turn) for turn in (90, -90, 180)),
        Layout(yaw_unit="degrees"),
        Layout(axes="lidar", origin="center", size_order="lwh"),
    ],
    "quad": [],
}
# The columns of each shape that one scale and one offset move together.
_AXES = {
    "box2d": {"x": [0, 2], "y": [1, 3]},
    "quad": {"x": [0, 2, 4, 6], "y": [1, 3, 5, 7]},
    "box3d": {
        name: [place]
        for place, name in enumerate(("x (right)", "y (down)", "z (ahead)", "h", "w", "l"))
    },
}
_SCORE_MAPS: dict[str, Callable[[Array], Array]] = {
    "the sigmoid of the reference's": lambda score: 0.5 + np.tanh(score / 2) / 2,
    "the logits of the reference's": lambda score: 2 * np.arctanh(2 * score - 1),
}


class Cause(NamedTuple):
    """A cause, with the share of the change that it explains."""

    code: str
    message: str
    share: float


class _Undone(NamedTuple):
    """A possible cause, and the pairing without it, which may be of a sample."""

    cause: Cause
    rest: Callable[[], Pairing]


def _shapes(pairing: Pairing) -> list[str]:
    """The columns that are compared. Image boxes count beside 3D ones."""
    return [GEOMETRIES[pairing.geometry], *(["box2d"] if "image_IoU" in pairing.rows else [])]


def _layouts(sample: Pairing, relaid: Relaid) -> _Trials:
    candidate = sample.candidate
    for shape in _shapes(sample):
        for layout in _LAYOUTS[shape]:
            values = relaid(candidate["position"], layout).get(shape, candidate[shape])
            if not np.array_equal(values, candidate[shape]):
                words = " and ".join(f"{key} {value}" for key, value in stated(layout).items())
                message = f"The candidate has another layout: its boxes fit with {words}."
                yield "layout", message, candidate.with_columns(**{shape: values})
    if "box2d" in _shapes(sample):
        exchanged = candidate.with_columns(box2d=candidate["box2d"][:, [1, 0, 3, 2]])
        yield "layout", "The candidate has x and y exchanged.", exchanged
        x = [side["box2d"][:, ::2].mean() for side in (sample.reference, candidate)]
        flipped = candidate["box2d"][:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (sum(x), 0, sum(x), 0)
        message = "The candidate's boxes are mirrored from left to right."
        yield "layout", message, candidate.with_columns(box2d=flipped)
    if "box3d" in _shapes(sample):
        for turn in (0, -np.pi / 2):
            mirrored = candidate["box3d"] * (1, 1, 1, 1, 1, 1, -1) + (0, 0, 0, 0, 0, 0, turn)
            message = "The candidate's yaw turns the other way."
            yield "layout", message, candidate.with_columns(box3d=mirrored)


def _moments(values: Array, weight: Array, group: Ints, groups: int) -> tuple[Floats, Floats]:
    """The mean and the deviation of each group's coordinates."""
    total = np.maximum(np.bincount(group, weight, groups), 1e-12)
    mean = np.bincount(group, weight * values.mean(axis=1), groups) / total
    squares = ((values - mean[group, None]) ** 2).mean(axis=1)
    return mean, np.sqrt(np.bincount(group, weight * squares, groups) / total)


def _fitted(
    sample: Pairing, shape: str, weights: list[Array], by_frame: bool
) -> tuple[Boxes, dict[str, tuple[float, float]]]:
    """The candidate with the reference's mean and deviation, and each axis' scale and offset."""
    sides, lines = (sample.reference, sample.candidate), {}
    groups = len(sides[0].frames) if by_frame else 1
    group = [side.frame * by_frame for side in sides]
    sizes = [np.bincount(of, weight > 0, groups) for of, weight in zip(group, weights, strict=True)]
    is_fitted, values = np.minimum(*sizes) >= _LEAST_BOXES, sides[1][shape].copy()
    for axis, columns in _AXES[shape].items():
        (old_mean, old_spread), (mean, spread) = (
            _moments(side[shape][:, columns], weight, of, groups)
            for side, weight, of in zip(sides, weights, group, strict=True)
        )
        has_spread = is_fitted & (np.minimum(spread, old_spread) > 1e-9)
        scale = np.divide(spread, old_spread, out=np.ones(groups), where=has_spread)
        offset = (mean - scale * old_mean) * is_fitted
        values[:, columns] = (values[:, columns] - offset[group[1], None]) / scale[group[1], None]
        # What moves the boxes by less than this is noise.
        slight = _SLIGHT * float(old_spread[0]) / (2 if shape == "box3d" else 5)
        is_scaled = abs(scale[0] - 1) * old_spread[0] > slight
        shift = float(offset[0] if is_scaled else mean[0] - old_mean[0])
        lines[axis] = float(scale[0]) if is_scaled else 1.0, shift * (abs(shift) > slight)
    return sides[1].with_columns(**{shape: values}), lines


def _scales(sample: Pairing) -> _Trials:
    """A scale and an offset for each axis: of all frames, or of each, since images differ."""
    sides = sample.reference, sample.candidate
    for shape in _shapes(sample):
        for by_frame in (False, True)[: 1 if shape == "box3d" else 2]:
            # Boxes that are far off have no partners yet, and the confident ones are in both sets.
            better = [np.sort(-side["score"]).searchsorted(-side["score"]) for side in sides]
            weights = [(1 - rank / min(map(len, sides))).clip(0) ** 2 for rank in better]
            for _ in range(2):
                mended = _fitted(sample, shape, weights, by_frame)[0]
                pairs = sample.changed(candidate=mended, iou=0.2, cutoff=None).pairs
                weights = [
                    mask_of(len(side), rows).astype(float)
                    for side, rows in zip(sides, (pairs.second, pairs.first), strict=True)
                ]
            mended, lines = _fitted(sample, shape, weights, by_frame)
            scales = [f"{s:.3g} in {axis}" for axis, (s, _) in lines.items() if s != 1]
            offsets = [f"{o:.3g} in {axis}" for axis, (_, o) in lines.items() if o]
            steps = [f"scaled by {' and '.join(scales)}"] if scales else []
            steps += [f"moved by {' and '.join(offsets)}"] if offsets else []
            how = "scaled or moved differently in each image" if by_frame else ", then ".join(steps)
            why = "" if shape == "box3d" else ", as wrong letterboxing or resizing would do"
            if how:
                yield "scale", f"The candidate's boxes are {how}{why}.", mended


def _scores(sample: Pairing) -> _Trials:
    """Any rising function of the scores, through the quantiles of the two sides."""
    pairs = sample.changed(cutoff=None).pairs
    if "score_shift" not in sample.rows or len(pairs.first) < _LEAST_BOXES:
        return
    old, new = sample.reference["score"][pairs.second], sample.candidate["score"][pairs.first]
    knots = np.linspace(0, 1, min(len(old) // 10, 50) + 2)
    mended = np.interp(sample.candidate["score"], np.quantile(new, knots), np.quantile(old, knots))
    factor = float(new.sum() / (old.sum() or 1))
    maps = {f"{factor:.3g} times the reference's": lambda score: factor * score, **_SCORE_MAPS}
    with np.errstate(all="ignore"):
        errors = {name: np.median(np.abs(of(old) - new)) for name, of in maps.items()}
    words = [name for name in maps if errors[name] < 0.1 * np.median(np.abs(new - old))]
    points = zip(*(np.quantile(scores, (0.1, 0.9)) for scores in (old, new)), strict=True)
    words.append(f"rescaled: {' and '.join(f'{a:.3g} becomes {b:.3g}' for a, b in points)}")
    message = f"The candidate's scores are {words[0]}."
    yield "scores-rescaled", message, sample.candidate.with_columns(score=mended)


def _classes(sample: Pairing) -> _Trials:
    """Each of the candidate's classes under the name that the reference mostly gives its boxes."""
    reference, candidate, names = sample.reference, sample.candidate, sample.reference.classes
    old, new = (replace(side, label=np.zeros_like(side.label)) for side in (reference, candidate))
    pairs = sample.changed(reference=old, candidate=new, cutoff=None).pairs
    links = candidate.label[pairs.first] * len(names) + reference.label[pairs.second]
    links, sizes = np.unique(links, return_counts=True)
    links = links[np.argsort(sizes, kind="stable")].tolist()
    former = {link // len(names): link % len(names) for link in links}
    moved = [(names[was], names[now]) for now, was in reversed(former.items()) if was != now]
    if not moved or np.count_nonzero(sample.rows["outcome"] == RENAMED) < _LEAST_BOXES:
        return
    steps = [int(now) - int(was) for was, now in moved if was.isdecimal() and now.isdecimal()]
    words = f"are exchanged or renamed: {first_few(f'{was} is {now}' for was, now in moved)}"
    if steps and steps.count(step := sorted(steps)[len(steps) // 2]) > 0.9 * len(moved):
        words = f"are shifted by {step:+}: {moved[0][0]} is {moved[0][1]}"
    label = np.array([former.get(index, index) for index in range(len(names))])[candidate.label]
    yield "classes-shifted", f"The candidate's classes {words}.", replace(candidate, label=label)


def _times(candidate: Boxes, blocks: Ints) -> _Trials:
    """The whole candidate a frame later or earlier, within the sample's blocks."""
    for step, word in ((1, "lower"), (-1, "higher")):
        frame = (candidate.frame + step).clip(0, len(candidate.frames) - 1)
        shifted = replace(candidate, frame=frame).take(np.isin(frame // _BLOCK, blocks))
        message = f"The candidate's frames are numbered one {word} than the reference's."
        yield "frames-shifted", message, shifted


def _of_altered_boxes(pairing: Pairing, relaid: Relaid) -> Iterator[_Undone]:
    """The causes that alter boxes. They are tried on a sample of the frames that differ."""
    block = pairing.rows["frame"] // _BLOCK
    changed = np.flatnonzero(np.bincount(block, pairing.change) > 1e-6)
    blocks = changed[:: max(1, int(np.isin(block, changed).sum()) // _SAMPLED_BOXES)]
    reference, candidate = (
        side.take(np.isin(side.frame // _BLOCK, blocks))
        for side in (pairing.reference, pairing.candidate)
    )
    if min(len(reference), len(candidate)) < _LEAST_BOXES:
        return
    sample = pairing.changed(reference=reference, candidate=candidate)
    before, size = sample.change.sum(), len(sample.change)
    # A few boxes that are rounded to whole pixels have all moved the same way.
    least = max(_SLIGHT * size, min(2, size / 10))
    searches = _layouts(sample, relaid), _times(pairing.candidate, blocks), _classes(sample)
    for code, message, mended in chain(*searches, _scores(sample), _scales(sample)):
        rest = sample.changed(candidate=mended)
        gain = before - rest.change.sum()
        if gain > least or (code == "classes-shifted" and gain >= _FEW):
            yield _Undone(Cause(code, message, float(gain / before)), rest.changed)


def _best_threshold(values: Array, gain: Array) -> float:
    """The threshold at and above which the boxes' gains add up to most."""
    levels, level = np.unique(values, return_inverse=True)
    return float(levels[np.cumsum(np.bincount(level, gain)[::-1])[::-1].argmax()])


def silent_frames(pairing: Pairing, side: str = "reference") -> Flags:
    """The frames in which only this side has boxes, if they are too many to be chance."""
    own, other = pairing.reference, pairing.candidate
    own, other, alone = (own, other, LOST) if side == "reference" else (other, own, NEW)
    sizes = np.bincount(own.frame[pairing.counted(own)], None, len(own.frames))
    is_silent = (sizes > 0) & (np.diff(other.offsets) == 0)
    # The boxes that would be in such frames, if those without a partner were spread at random.
    rate = np.count_nonzero(pairing.rows["outcome"] == alone) / max(sizes.sum(), 1)
    expected = float((sizes * rate**sizes).sum())
    is_evident = sizes[is_silent].sum() > max(expected + 4 * np.sqrt(2 * expected), 1)
    return np.asarray(is_silent & is_evident)


def _suppressed(boxes: Boxes, is_paired: Flags, geometry: str) -> Iterator[tuple[str, Floats]]:
    """Each box's largest overlap with a better one that both sides have, of its class or of any."""
    near = ious(boxes, boxes, geometry)
    is_better = boxes["score"][near.second] >= boxes["score"][near.first]
    near = near.where(is_better & is_paired[near.second] & (near.first != near.second))
    is_alike = boxes.label[near.first] == boxes.label[near.second]
    for words, pairs in (("of their class", near.where(is_alike)), ("of any class", near)):
        largest = np.zeros(len(boxes))
        np.maximum.at(largest, pairs.first, pairs.value)
        yield words, largest


def _drops(
    pairing: Pairing, side: str, other: str, is_paired: Flags, gain: Floats
) -> Iterator[tuple[str, str, Flags]]:
    """The causes that drop boxes from the other side, each with those that it would drop here."""
    own, others = getattr(pairing, side), getattr(pairing, other)
    if (is_silent := silent_frames(pairing, side)).any():
        frames = f"{pluralise(int(is_silent.sum()), 'frame')} ({first_few(own.frames[is_silent])})"
        message = f"The {other} has nothing for {frames} in which the {side} has boxes."
        yield "frames-missing", message, is_silent[own.frame]
    if "score_shift" not in pairing.rows or not len(others):
        return
    floor = others["score"].min()
    message = f"The {other} has a higher score floor: its scores stop at {floor:.3g}"
    message += f", and the {side}'s go down to {own['score'].min():.3g}."
    yield "score-floor", message, own["score"] < floor
    most, rank = int(np.diff(others.offsets).max()), np.empty(len(own), np.int64)
    rank[np.lexsort((gain, -own["score"], own.frame))] = np.arange(len(own))
    message = f"The {other} is capped at {pluralise(most, 'box')} a frame, and the {side} is not."
    # A cap is reached in nearly every frame that has more.
    is_full = np.diff(others.offsets)[np.diff(own.offsets) > most] == most
    if is_full.sum() > 0.7 * len(is_full):
        yield "box-cap", message, rank - own.offsets[own.frame] >= most
    strength = "stronger" if side == "reference" else "weaker"
    for shape in _shapes(pairing):
        geometry = {"box2d": "bbox", "box3d": "bev", "quad": "oriented"}[shape]
        for words, largest in _suppressed(own, is_paired, geometry):
            is_dropped = (largest > 0) & (largest >= _best_threshold(largest, gain * (largest > 0)))
            message = (
                f"The candidate's suppression is {strength}: only the {side} has the boxes that "
                f"overlap a better one {words} by a {geometry} IoU of "
                f"{largest[is_dropped].min(initial=1):.2f} or more."
            )
            yield f"{strength}-nms", message, is_dropped


def _without(pairing: Pairing, side: str, is_dropped: Flags) -> Pairing:
    return pairing.changed(**{side: getattr(pairing, side).take(~is_dropped)})


def _of_dropped_boxes(pairing: Pairing) -> Iterator[_Undone]:
    """The causes that drop boxes. They explain no more than the surplus of one side."""
    rows, total = pairing.rows, pairing.change.sum()
    surplus = np.count_nonzero(rows["outcome"] == LOST) - np.count_nonzero(rows["outcome"] == NEW)
    if abs(surplus) <= _LEAST_SHARE * total:
        return
    side, other = ("reference", "candidate")[:: 1 if surplus > 0 else -1]
    own = getattr(pairing, side)
    is_paired = mask_of(len(own) + 1, rows[side][rows[other] >= 0])[:-1]
    # To drop a box that has a partner would add to the change.
    gains = np.where(is_paired, -1.0, pairing.counted(own))
    for code, message, is_dropped in _drops(pairing, side, other, is_paired, gains):
        gain = min(gains[is_dropped].sum(), abs(surplus))
        if gain >= max(_LEAST_BOXES, min(_FEW, len(own) / 5)) and not is_dropped.all():
            rest = partial(_without, pairing, side, is_dropped)
            yield _Undone(Cause(code, message, float(gain / total)), rest)


def _best(pairing: Pairing, relaid: Relaid, but: str = "") -> _Undone | None:
    """The cause that explains most. Of two that do about as well, the one that is tried first."""
    if pairing.change.sum() <= 1e-6 * len(pairing.change):
        return None
    found = list(_of_dropped_boxes(pairing))
    if not any(cause.share > 0.5 for cause, _ in found):
        found += _of_altered_boxes(pairing, relaid)
    found = [undone for undone in found if undone.cause.code != but]
    least = max([_LEAST_SHARE, *(0.95 * cause.share for cause, _ in found)])
    return next((undone for undone in found if undone.cause.share >= least), None)


def find_cause(pairing: Pairing, relaid: Relaid) -> Cause | None:
    """The cause that explains most of the change, with a second if that explains the rest."""
    if not (first := _best(pairing, relaid)):
        return None
    code, message, share = first.cause
    second = _best(first.rest(), relaid, but=code) if share < 0.95 else None
    if second and second.cause.share > 0.5:
        message, share = (
            f"{message} {second.cause.message}",
            1 - (1 - share) * (1 - second[0].share),
        )
    return Cause(code, message, share) if share > 0.5 else None
