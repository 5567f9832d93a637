"""Diagnoses by trial: would the results fit the labels far better if read another way?"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

import msgspec
import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.base.notes import Cure, Finding, Note
from detbench.data import overlaps
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes, locate
from detbench.data.columns import NO_ANGLE
from detbench.data.layout import CHOICES, KITTI, BoxFormat, Layout, convert, overlay
from detbench.formats.source import AlternativeParse

# Fit is the mean IoU of the surest results with their nearest labels. Sound results lie above the
# first figure, and nothing is tried. A rereading must gain the second and reach the third.
_GOOD_FIT, _LEAST_GAIN, _LEAST_FIT = 0.62, 0.1, 0.3
_NO_FIT = 0.1
_COST_OF_A_CHANGE = 0.02
_LEAST_BOXES, _STANDARD_ERRORS = 5, 4
# A shift of frames must close this share of the gap to a perfect fit; trackers that only lag close
# about 0.03.
_LEAST_SHIFT_GAIN = 0.07
_CLOSE_FIT = 0.95
_VIDEO_FRAMES = 200

_READ_SO = "read them that way"
_READINGS = {
    "size_order": ("size-order", "with sizes in the order {}"),
    "axes": ("lidar-frame", "in {} axes"),
    "origin": ("box-origin", "with the position at the {}"),
    "yaw_unit": ("yaw-degrees", "with yaw in {}"),
    "yaw_offset": ("yaw-turned", "with yaw turned by {} degrees"),
    "box_format": ("box-format", "with image boxes as {}"),
}


def best_ious(gt: Boxes, results: Boxes, geometry: str) -> Array:
    """Each result's greatest IoU with a label, whatever the classes."""
    best = np.zeros(len(results))
    # A wrong reading can make every box overlap every other, past the limit on pairs.
    with suppress(DetbenchError):
        pairs = overlaps.ious(results, gt, geometry)
        np.maximum.at(best, pairs.first, pairs.value)
    return best


def fit(gt: Boxes, results: Boxes, geometry: str) -> float:
    """The fit of the results to the labels, from 0 to 1."""
    return float(best_ious(gt, results, geometry).mean()) if len(results) else 0.0


def is_beyond_chance(gains: Array) -> bool:
    """Whether a gain is more than the best of a hundred readings of poor boxes gets by luck."""
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / len(gains) ** 0.5)


def _surest(gt: Boxes, results: Boxes) -> Boxes:
    """The best-scored results, half as many as there are labels, and no more than a few hundred."""
    most = min(max(len(gt) // 2, _LEAST_BOXES), 300)
    return results.take(np.sort(np.argsort(-results["score"], kind="stable")[:most]))


def _alternatives(layout: Layout, geometry: str, native: BoxFormat) -> Iterator[dict[str, object]]:
    """Every other reading, as the settings that differ."""
    layout = overlay(KITTI, layout)
    current = msgspec.structs.asdict(layout) | {"box_format": layout.box_format or native}
    options: dict[str, tuple[object, ...]] = {"box_format": CHOICES["box_format"]}
    if geometry != "bbox":
        axes = tuple(dict.fromkeys(("camera", "lidar", layout.axes)))
        options = {
            "size_order": CHOICES["size_order"],
            "axes": axes,
            "yaw_unit": CHOICES["yaw_unit"],
        }
        options["origin"] = ("bottom", "center" if layout.origin == "bottom" else layout.origin)
        options["yaw_offset"] = (layout.yaw_offset, 0 if layout.yaw_offset else 90)
    for values in product(*options.values()):
        yield {name: v for name, v in zip(options, values, strict=True) if v != current[name]}


def _share_lengthwise(boxes: Boxes) -> float:
    return float(np.mean(boxes["box3d"][:, 5] > boxes["box3d"][:, 4]))


def _faces_backwards(gt: Boxes, results: Boxes) -> bool:
    """Whether the results are turned by half, which only headings show and no overlap does."""
    pairs = overlaps.ious(results, gt, "bev")
    turn = results["box3d"][pairs.first, 6] - gt["box3d"][pairs.second, 6]
    return bool((np.cos(turn) * pairs.value).sum() < 0)


def mirrored_yaw(gt: Boxes, results: Boxes) -> list[Note]:
    """The finding that the yaw runs the other way round, which only oblique objects show."""
    results = _surest(gt, results)
    pairs = overlaps.ious(results, gt, "bev")
    pairs = pairs.where(pairs.value > _NO_FIT)
    dt_yaw, gt_yaw = results["box3d"][pairs.first, 6], gt["box3d"][pairs.second, 6]
    if len(dt_yaw) < 4 * _LEAST_BOXES:
        return []
    # Doubled angles ignore half turns, and the sign then ignores quarter turns.
    direct, mirrored = np.cos(2 * (dt_yaw - gt_yaw)), np.cos(2 * (dt_yaw + gt_yaw))
    direct, mirrored = direct * np.sign(direct.mean()), mirrored * np.sign(mirrored.mean())
    if mirrored.mean() < max(direct.mean() + 0.05, 0.7) or not is_beyond_chance(mirrored - direct):
        return []
    message = (
        "The results' yaw runs the other way round than the labels', as when a LiDAR's heading is "
        "written for a camera's: rotation_y is -heading - pi/2. Write it as the labels do."
    )
    return [Note("yaw-mirrored", message)]


def _shifted_by_median(gt: Boxes, results: Boxes, geometry: str) -> tuple[float, Array]:
    """The fit once the median offset from the nearest label is taken off, and that offset."""
    name = "box2d" if geometry == "bbox" else "box3d"
    gt_centres, dt_centres = (
        (side[name][:, :2] + side[name][:, 2:]) / 2 if name == "box2d" else side[name][:, :3]
        for side in (gt, results)
    )
    offsets = []
    for point, frame in zip(dt_centres, results.frame.tolist(), strict=True):
        if len(apart := point - gt_centres[gt.offsets[frame] : gt.offsets[frame + 1]]):
            offsets.append(apart[np.abs(apart).sum(axis=1).argmin()])
    if len(offsets) < _LEAST_BOXES:
        return 0.0, np.zeros(0)
    offset = np.median(offsets, axis=0)
    shift = np.tile(offset, 2) if name == "box2d" else np.append(offset, np.zeros(4))
    return fit(gt, results.with_columns(**{name: results[name] - shift}), geometry), offset


def other_readings(
    gt: Boxes, results: Boxes, alternatives: Iterable[AlternativeParse]
) -> list[Note]:
    """Whether the rows fit far better when the reader takes them another way."""
    before = fit(gt, _surest(gt, results), "bbox")
    # Large boxes still overlap their labels when misread, so even a fair fit is put to the test.
    if min(len(gt), len(results)) < _LEAST_BOXES or before > 1 - 2 * _LEAST_GAIN:
        return []
    for code, assumption, options, parse in alternatives:
        after = fit(gt, _surest(gt, parse()), "bbox")
        if after >= max(before + _LEAST_GAIN / 2, _LEAST_FIT):
            message = f"{assumption}, {_evidence(before, after)}."
            return [Finding(code, message, (Cure(_READ_SO, options),))]
    return []


def _evidence(before: float, after: float) -> str:
    return f"the surest results would overlap their labels by {after:.2f}, not {before:.2f}"


def search_layouts(
    gt: Boxes,
    written: Boxes,
    layout: Layout,
    native: BoxFormat,
    geometry: str,
    has_named_sizes: bool = False,
) -> list[Note]:
    """Findings on a layout that fits better. `written` is a sample as the files have it."""
    column = "box2d" if geometry == "bbox" else "box3d"
    # With an unknown yaw any other angle would fit better by chance, and without size none would.
    known = (written["box3d"][:, 6] != NO_ANGLE) & (written["box3d"][:, 3:6] > 0).all(axis=1)
    sample = _surest(gt, written if geometry == "bbox" else written.take(known))
    if min(len(gt), len(sample)) < _LEAST_BOXES or column not in sample or column not in gt:
        return []
    sample = replace(sample, columns={column: sample[column]})
    before = fit(gt, convert(sample, layout, native), geometry)
    if before >= _GOOD_FIT:
        return []

    def trial(change: dict[str, object]) -> tuple[float, float, dict[str, object]]:
        boxes = convert(sample, msgspec.structs.replace(layout, **change), native)
        after = fit(gt, boxes, geometry)
        # Swapping length and width gives the same box as a quarter turn; the shapes tell which.
        misshapen = abs(_share_lengthwise(boxes) - _share_lengthwise(gt))
        return after - _COST_OF_A_CHANGE * (len(change) + 3 * misshapen), after, change

    trials = map(trial, _alternatives(layout, geometry, native))
    _, after, change = max(trials, key=lambda tried: tried[0])
    moved, offset = _shifted_by_median(gt, convert(sample, layout, native), geometry)
    if moved >= max(max(before, after) + _LEAST_GAIN, _GOOD_FIT):
        unit, axes = ("pixels", "xy") if geometry == "bbox" else ("m", "xyz")
        parts = ", ".join(
            f"{size + 0:.3g} in {axis}" for size, axis in zip(offset.round(2), axes, strict=True)
        )
        if unit == "m":
            parts += "; x is right, y down and z ahead"
        message = (
            f"The results lie a constant {np.linalg.norm(offset):.3g} {unit} from their "
            f"labels ({parts}). Moved back, they would overlap them by {moved:.2f}, not "
            f"{before:.2f}. Check the calibration, the origin or the crop."
        )
        return [Note("constant-offset", message)]
    better = msgspec.structs.replace(layout, **change)
    ious = [best_ious(gt, convert(sample, how, native), geometry) for how in (layout, better)]
    if after < max(before + _LEAST_GAIN, _LEAST_FIT) or not is_beyond_chance(ious[1] - ious[0]):
        message = (
            f"The surest results overlap their labels by only {before:.2f} ({geometry}), and no "
            "other layout fits. Check that frames, units and "
            f"{'image sizes' if geometry == 'bbox' else 'coordinates'} are the labels' own."
        )
        return [Note("poor-fit", message)] if before < _NO_FIT else []
    if change.get("yaw_offset") and _faces_backwards(gt, convert(sample, better, native)):
        change["yaw_offset"] = -90
    reading = " and ".join(_READINGS[name][1].format(value) for name, value in change.items())
    message, cures = f"Read {reading}, {_evidence(before, after)}.", (Cure(_READ_SO, change),)
    if has_named_sizes and "size_order" in change:
        names = ", ".join(str(change["size_order"]))
        return [Note("size-order", f"{message} Rename the columns h, w, l to {names}.")]
    return [Finding(_READINGS[name][0], message, cures) for name in change]


def _better_step(gt: Boxes, results: Boxes, geometry: str) -> tuple[int, str] | None:
    """The step, 1 or -1, to the frame whose labels fit the results better, and the evidence."""
    spans = [side.frames[side.frame[[0, -1]]].tolist() for side in (gt, results) if len(side)]
    labelled = [locate(gt.frames, results.frames + step) >= 0 for step in (0, -1, 1)]
    results = results.take(np.all(labelled, axis=0)[results.frame])
    if len(results) < 4 * _LEAST_BOXES:
        return None
    moved = {step: replace(results, frames=results.frames + step) for step in (0, -1, 1)}
    ious = {step: best_ious(gt, moved[step].on_frames(gt.frames), geometry) for step in moved}
    fits = {step: float(values.mean()) for step, values in ious.items()}
    # Results that fit closely, and start and end with the labels, are numbered right.
    if fits[0] > _CLOSE_FIT and spans[0] == spans[1]:
        return None
    step = max(fits, key=fits.__getitem__)
    least = max(fits[0] + _LEAST_SHIFT_GAIN * (1 - fits[0]), _LEAST_FIT)
    if fits[step] <= least or not is_beyond_chance(ious[step] - ious[0]):
        return None
    return step, (
        f"Moved one frame {'later' if step > 0 else 'earlier'}, the {{}} would overlap "
        f"their labels by {fits[step]:.3f}, not {fits[0]:.3f}."
    )


def shifted_frames(gt: Boxes, tracks: Boxes, geometry: str, offset: int) -> list[Note]:
    """Whether tracks fit the labels of the next or the previous frame better than their own."""
    if not (better := _better_step(gt, tracks, geometry)):
        return []
    cure = Cure("move them", {"frame_offset": offset + better[0]})
    return [Finding("frame-offset", better[1].format("tracker's boxes"), (cure,))]


def shifted_detections(paired: Paired, geometry: str) -> list[Note]:
    """The same for detections in the frames of a video, which are in the order of time."""
    start = max(0, (len(paired.frames) - _VIDEO_FRAMES) // 2)
    stretch = paired.on_frames(paired.frames[start : start + _VIDEO_FRAMES])
    places = np.arange(len(stretch.frames))
    gt, dt = (replace(side, frames=places) for side in (stretch.gt, stretch.results))
    dt = _surest(gt, dt)
    # Results whose times lie between the labels' are no frame ahead or behind.
    is_paired = (np.diff(gt.offsets) > 0)[dt.frame].any()
    if not is_paired or not (better := _better_step(gt, dt, geometry)):
        return []
    evidence = better[1].format("surest results")
    return [Note("frames-renumbered", f"{evidence} Number the frames as the labels do.")]
