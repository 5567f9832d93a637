"""Figures of one frame, and strips of frames around an identity switch, for a paper."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from detbench.analysis.object_tables import FALSE_POSITIVE, IGNORED, MISS, SWITCH
from detbench.base.arrays import Array, Ints
from detbench.base.errors import DetbenchError, first_few
from detbench.core.text import printable
from detbench.data import projection
from detbench.formats.sensors import DataRoot
from detbench.report.charts import COLOURS as TRACK_COLOURS
from detbench.report.figures import new_figure
from detbench.report.judged import CHANGES, COLOURS, KINDS, MEANINGS, Judged
from detbench.report.shots import Shot, run_names, shots_of

_WIDTH = 7.0  # inches, across a page
_DASHES = {"miss": (0, (4, 1.5)), "false": (0, (1, 1))}
_MARKS = {"miss": "o", "false": "x"}
# The tracks that follow one object in turn. None has the colour of a miss.
_FOLLOWERS = [TRACK_COLOURS[index] for index in (0, 2, 3, 4, 5)]
_STRIP_STEP, _MOST_TAGS = 3, 40
_LEAST_METRES = 7.0


def _style(kind: str) -> dict[str, Any]:
    width = {"label": 0.6, "ignored": 0.5}.get(kind, 1.0)
    return {"color": COLOURS[kind], "linestyle": _DASHES.get(kind, "-"), "linewidth": width}


def _draw_box(axes: Any, lines: list[Array], style: Mapping[str, Any], tag: str, mark: str) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.patheffects import withStroke

    # A pale rim keeps a line clear on any picture.
    rim = [withStroke(linewidth=style["linewidth"] + 0.8, foreground="#ffffffa0")]
    rim = rim if style["linewidth"] >= 1 else []
    axes.add_collection(LineCollection(lines, path_effects=rim, **style), autolim=False)
    points = np.vstack(lines)
    # A false positive's words go below it, clear of those of the label that it nearly matches.
    is_below = mark == _MARKS["false"]
    edge = points[:, 1].min() if axes.yaxis_inverted() != is_below else points[:, 1].max()
    corner, words = (points[:, 0].min(), edge), {"color": style["color"], "clip_on": True}
    if mark:
        axes.plot(
            *corner, mark, markersize=3.5, fillstyle="none", scalex=False, scaley=False, **words
        )
    if tag:
        rim = [withStroke(linewidth=1.6, foreground="white")]
        place = {
            "xytext": (3, -7 if is_below else 2),
            "textcoords": "offset points",
            "annotation_clip": True,
        }
        text = axes.annotate(printable(tag), corner, fontsize=6, path_effects=rim, **place, **words)
        text.set_in_layout(False)


def _tag(shot: Shot, row: int, is_above: bool) -> str:
    """The few words beside a box: a track's id, what has changed, or a miss's points."""
    run, boxes, words = shot.run, shot.run.boxes, []
    if run.kind[row] == SWITCH:
        words.append(f"{boxes['previous'][row]}\N{RIGHTWARDS ARROW}{boxes['id'][row]}")
    elif run.is_tracking and not boxes["is_label"][row] and len(shot.rows) < 2 * _MOST_TAGS:
        words.append(str(boxes["id"][row]))
    elif run.is_error[row] and run.is_error[shot.rows].sum() <= _MOST_TAGS / 4:
        # A near miss is named once, by its label.
        is_near = run.kind[row] == FALSE_POSITIVE and run.kind[boxes["partner"][row]] == MISS
        words += (
            [] if is_near and boxes["partner"][row] >= 0 else [run.classes[boxes["class"][row]]]
        )
    if is_above and run.kind[row] == MISS and words and shot.sensors.points is not None:
        words.append(
            f"{projection.points_within(boxes['box3d'][[row]], shot.sensors.points)[0]} points"
        )
    if run.is_worse[row]:
        words.append(CHANGES[boxes["change"][row]].partition("_")[0])
    return ", ".join(words)


def _draw_outcomes(axes: Any, shot: Shot, is_above: bool, is_compared: bool) -> None:
    run = shot.run
    for row in sorted(
        shot.rows, key=lambda row: (run.is_error[row], run.boxes["is_label"][row] == 0)
    ):
        if lines := shot.from_above(row) if is_above else shot.in_image(row):
            style = _style(kind := KINDS[run.kind[row]])
            if run.boxes["change"][row] >= 0:
                style["linewidth"] *= 1.7
            elif is_compared and run.is_error[row]:
                style["alpha"] = 0.45
            _draw_box(axes, lines, style, _tag(shot, row, is_above), _MARKS.get(kind, ""))


def _image_axes(axes: Any, shot: Shot, bounds: Sequence[float] | None = None) -> None:
    width, height = shot.size
    if shot.image:
        axes.imshow(shot.image, extent=(0, width, height, 0))
    left, top, right, bottom = bounds or (0, 0, width, height)
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#c8ccd2")


def _above_axes(axes: Any, shot: Shot, bounds: Sequence[float]) -> None:
    left, near, right, far = bounds
    if (points := shot.sensors.points) is not None:
        x, z = points[:, 0], points[:, 2]
        shown = (left < x) & (x < right) & (near < z) & (z < far)
        size = float(np.clip(12 / (right - left), 0.15, 1.2))
        axes.scatter(x[shown], z[shown], size, "#7a828c", linewidths=0, rasterized=True)
    axes.plot(0, 0, "k^", markersize=4)
    axes.set(xlim=(left, right), ylim=(near, far), aspect="equal")
    axes.tick_params(labelsize=7)


def _around_lines(
    lines: Iterable[Array], aspect: float, margin: float, least: float
) -> list[float]:
    """Bounds of this ratio of width to height, around all the lines."""
    points = np.vstack(list(lines))
    low, high = points.min(axis=0), points.max(axis=0)
    height = max((high - low)[1] * margin, (high - low)[0] * margin / aspect, least)
    half = np.array([aspect * height, height]) / 2
    return [*((low + high) / 2 - half), *((low + high) / 2 + half)]


def _legend(
    figure: Any, entries: Mapping[str, Mapping[str, Any]], title: str | None = None
) -> None:
    from matplotlib.lines import Line2D

    handles = [
        Line2D([], [], fillstyle="none", markersize=4, **style) for style in entries.values()
    ]
    if handles:
        figure.legend(
            handles,
            list(entries),
            loc="outside lower center",
            ncols=min(len(handles), 6),
            title=title,
            title_fontsize=7,
        )


def frame_figure(sides: Sequence[Judged], name: tuple[str, str], root: DataRoot | None) -> Any:
    """A column for each run, with the image above the view from above."""
    shots, width = shots_of(sides, name, root), _WIDTH / len(sides)
    heights = {}
    if shots[-1].has_image:
        heights[False] = min(width * shots[-1].size[1] / shots[-1].size[0], 5.0)
    if any(side.shows_above for side in sides):
        heights[True] = min(width, 4.2)
    if not heights:
        raise DetbenchError("this run has neither image boxes nor 3D boxes to draw")
    with new_figure((_WIDTH, sum(heights.values()) + 0.85)) as figure:
        grid = figure.subplots(
            len(heights), len(sides), squeeze=False, height_ratios=[*heights.values()]
        )
        for shot, run_name, column in zip(shots, run_names(sides), grid.T, strict=True):
            for is_above, axes in zip(heights, column, strict=True):
                if is_above:
                    counted = ((s, r) for s in shots for r in s.rows if s.run.kind[r] != IGNORED)
                    lines = [np.zeros((1, 2)), *(ln for s, r in counted for ln in s.from_above(r))]
                    _above_axes(axes, shot, _around_lines(lines, width / heights[True], 1.12, 20))
                    axes.set(xlabel="right (m)", ylabel="ahead (m)")
                else:
                    _image_axes(axes, shot)
                _draw_outcomes(axes, shot, is_above, len(sides) > 1)
            title = f"{name[0]}, frame {name[1]}" if name[0] else f"Frame {name[1]}"
            head = f"{run_name}\n" if run_name else f"{printable(title)}: "
            column[0].set_title(head + shot.run.tally(shot.frame), fontsize=8)
        if sides[1:]:
            figure.suptitle(printable(title), fontsize=9)
        drawn = {KINDS[shot.run.kind[row]] for shot in shots for row in shot.rows}
        styles = {k: _style(k) | {"marker": _MARKS.get(k, "")} for k in MEANINGS if k in drawn}
        remark = (
            "Bold boxes have changed, and faint errors are in both runs." if sides[1:] else None
        )
        _legend(figure, {MEANINGS[kind]: style for kind, style in styles.items()}, remark)
    return figure


def _labels_of(run: Judged, sequence: str, gt_id: int) -> Ints:
    """The rows of one object's labels, in the order of time."""
    boxes = run.boxes
    rows = np.flatnonzero(boxes["is_label"] & (boxes["id"] == gt_id))
    return np.asarray(rows[run.sequences[boxes["frame"][rows]] == sequence])


def _strip_frames(
    sides: Sequence[Judged], sequence: str, gt_id: int, near: int | None
) -> list[str]:
    """Five of the object's frames: around its switch that is nearest to `near`, or its first.

    Without any switch they are spread over its life.
    """
    for run in reversed(sides):
        rows = _labels_of(run, sequence, gt_id)
        numbers, outcome = run.frames[run.boxes["frame"][rows]], run.boxes["outcome"][rows]
        if len(switches := np.flatnonzero(outcome == SWITCH)):
            at = switches[
                0 if near is None else np.abs(numbers[switches].astype(int) - near).argmin()
            ]
            last = np.flatnonzero(outcome[:at] <= SWITCH).max(initial=0)
            middle = (last + at) // 2 if at - last > 1 else at + 2 * _STRIP_STEP
            places = np.array([last - _STRIP_STEP, last, middle, at, at + _STRIP_STEP])
            return list(numbers[np.unique(places.clip(0, len(rows) - 1))])
    if not len(rows):
        labelled = run.boxes["is_label"] & (run.sequences[run.boxes["frame"]] == sequence)
        known = first_few(np.unique(run.boxes["id"][labelled]))
        raise DetbenchError(f"no label of {sequence} has the id {gt_id}; the ids are {known}")
    return list(numbers[np.unique(np.linspace(0, len(rows) - 1, 5).round().astype(int))])


def _draw_tracks(
    axes: Any, shot: Shot, label: int, is_above: bool, colours: Mapping[int, str]
) -> None:
    """The object's label, and the tracks around it. Those that ever follow it have colours."""
    run, boxes = shot.run, shot.run.boxes
    tracks = [row for row in shot.rows if not boxes["is_label"][row]]
    for row in [label, *sorted(tracks, key=lambda row: boxes["id"][row] in colours)]:
        if not (lines := shot.from_above(row) if is_above else shot.in_image(row)):
            continue
        if row == label:
            _draw_box(axes, lines, _style("miss" if run.kind[row] == MISS else "label"), "", "")
            continue
        colour = colours.get(boxes["id"][row])
        style = {"color": colour or COLOURS["ignored"], "linewidth": 1.4 if colour else 0.5}
        _draw_box(axes, lines, style, str(boxes["id"][row]), "")


def strip_figure(
    sides: Sequence[Judged], sequence: str, gt_id: int, near: int | None, root: DataRoot | None
) -> Any:
    """A row of close-ups of one object for each run, and for 3D tracks another from above."""
    frames = _strip_frames(sides, sequence, gt_id, near)
    by_run = list(zip(*(shots_of(sides, (sequence, frame), root) for frame in frames), strict=True))
    last = by_run[-1]
    views = [False] * any(shot.has_image for shot in last) + [True] * sides[-1].is_3d

    def label_in(shot: Shot) -> int:
        return int(np.intersect1d(_labels_of(shot.run, sequence, gt_id), shot.rows)[0])

    def lines_of(shot: Shot, is_above: bool) -> list[Array]:
        return (shot.from_above if is_above else shot.in_image)(label_in(shot)) or [
            np.zeros((1, 2))
        ]

    # A tall box, such as a person's, gets a tall panel.
    extent = np.ptp(np.vstack(lines_of(last[0], False)), axis=0) + 1 if False in views else (1, 1)
    aspects = {False: float(np.clip(1.5 * extent[0] / extent[1], 0.75, 1.3)), True: 1.0}
    heights = [_WIDTH / 5 / aspects[is_above] for _ in sides for is_above in views]
    with new_figure(
        (_WIDTH * max(len(frames), 3) / 5, sum(heights) + 0.35 * len(sides) + 0.6)
    ) as figure:
        grid = iter(
            figure.subplots(len(heights), len(frames), squeeze=False, height_ratios=heights)
        )
        for shots, run_name in zip(by_run, run_names(sides), strict=True):
            boxes, labels = shots[0].run.boxes, [label_in(shot) for shot in shots]
            tracks = [
                boxes["id"][boxes["partner"][n]] if boxes["outcome"][n] <= SWITCH else None
                for n in labels
            ]
            followers = dict.fromkeys(track for track in tracks if track is not None)
            colours = dict(zip(followers, _FOLLOWERS, strict=False))
            for is_above in views:
                row = next(grid)
                least = _LEAST_METRES if is_above else 60
                for axes, shot, label, track, frame in zip(
                    row, shots, labels, tracks, frames, strict=True
                ):
                    bounds = _around_lines(lines_of(shot, is_above), aspects[is_above], 1.9, least)
                    (_above_axes if is_above else _image_axes)(axes, shot, bounds)
                    axes.set(xticks=[], yticks=[])
                    axes.spines[:].set(visible=True, color="#c8ccd2")
                    _draw_tracks(axes, shot, label, is_above, colours)
                    state = "ignored" if boxes["outcome"][label] == IGNORED else "missed"
                    state = state if track is None else f"track {track}"
                    weight = "bold" if boxes["outcome"][label] == SWITCH else "normal"
                    if is_above == views[0]:
                        axes.set_title(f"frame {frame}: {state}", fontsize=7, fontweight=weight)
                row[0].set_ylabel(run_name, fontsize=8)
        run = sides[-1]
        name = run.classes[run.boxes["class"][label_in(last[0])]]
        figure.suptitle(printable(f"{sequence}, {name} {gt_id}"), fontsize=9)
        others = {"color": COLOURS["ignored"], "linewidth": 0.5}
        _legend(
            figure,
            {
                "its label": _style("label"),
                "missed": _style("miss"),
                "its first track": {"color": _FOLLOWERS[0]},
                "the next": {"color": _FOLLOWERS[1]},
                "other tracks": others,
            },
        )
    return figure
