"""Figures of one frame, and strips of frames around an identity switch, for a paper."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detbench.analysis.object_tables import FALSE_POSITIVE, IGNORED, MISS, SWITCH
from detbench.base.arrays import Array, Ints
from detbench.base.errors import DetbenchError, first_few
from detbench.core.text import printable
from detbench.data import projection
from detbench.formats.sensors import DataRoot
from detbench.report.charts import COLOURS as TRACK_COLOURS
from detbench.report.figures import new_figure
from detbench.report.judged import CHANGES, COLOURS, KINDS, Judged
from detbench.report.shots import Shot, run_names, shots_of

_WIDTH = 7.0  # inches, across a page
_DASHES = {"miss": (0, (4, 1.5)), "false": (0, (1, 1))}
_MARKS = {"miss": "o", "false": "x"}
# The tracks that follow one object in turn. None has the colour of a miss.
_FOLLOWERS = [TRACK_COLOURS[index] for index in (0, 2, 3, 4, 5)]
_STRIP_STEP, _MOST_TAGS = 3, 40
_LEAST_METRES, _LEAST_PIXELS = 7.0, 60.0  # across a close-up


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
    if run.has_switched(row):
        words.append(f"{boxes['previous'][row]}\N{RIGHTWARDS ARROW}{boxes['id'][row]}")
    elif run.is_tracking and not boxes["is_label"][row] and len(shot.rows) < 2 * _MOST_TAGS:
        words.append(str(boxes["id"][row]))
    elif run.is_error[row] and run.is_error[shot.rows].sum() <= _MOST_TAGS / 4:
        # A near miss is named once, by its label.
        partner = boxes["partner"][row]
        if not (run.kind[row] == FALSE_POSITIVE and partner >= 0 and run.kind[partner] == MISS):
            words.append(run.classes[boxes["class"][row]])
    if is_above and run.kind[row] == MISS and words and shot.sensors.points is not None:
        (points,) = projection.points_within(boxes["box3d"][[row]], shot.sensors.points)
        words.append(f"{points} points")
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
        meanings = sides[-1].wording.kinds
        styles = {k: _style(k) | {"marker": _MARKS.get(k, "")} for k in meanings if k in drawn}
        remark = (
            "Bold boxes have changed, and faint errors are in both runs." if sides[1:] else None
        )
        _legend(figure, {meanings[kind]: style for kind, style in styles.items()}, remark)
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


class _Step(NamedTuple):
    """The object in one frame of a strip: the row of its label, and the track that matches it."""

    shot: Shot
    label: int
    track: int | None

    @classmethod
    def of(cls, shot: Shot, gt_id: int) -> "_Step":
        boxes = shot.run.boxes
        label = next(r for r in shot.rows if boxes["is_label"][r] and boxes["id"][r] == gt_id)
        is_matched = boxes["outcome"][label] <= SWITCH
        return cls(shot, label, boxes["id"][boxes["partner"][label]] if is_matched else None)

    @property
    def outcome(self) -> int:
        return int(self.shot.run.boxes["outcome"][self.label])

    @property
    def title(self) -> str:
        state = {MISS: "missed", IGNORED: "ignored"}.get(self.outcome, f"track {self.track}")
        return f"frame {self.shot.run.frames[self.shot.frame]}: {state}"

    def lines(self, row: int, is_above: bool) -> list[Array]:
        return self.shot.from_above(row) if is_above else self.shot.in_image(row)


def _close_up(
    axes: Any, step: _Step, is_above: bool, aspect: float, colours: Mapping[int, str]
) -> None:
    """The object's label, and the tracks around it. Those that ever follow it have colours."""
    shot, boxes, own = step.shot, step.shot.run.boxes, step.lines(step.label, is_above)
    least = _LEAST_METRES if is_above else _LEAST_PIXELS
    bounds = _around_lines(own or [np.zeros((1, 2))], aspect, 1.9, least)
    (_above_axes if is_above else _image_axes)(axes, shot, bounds)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#c8ccd2")
    if own:
        _draw_box(axes, own, _style("miss" if step.outcome == MISS else "label"), "", "")
    tracks = (row for row in shot.rows if not boxes["is_label"][row])
    for row in sorted(tracks, key=lambda row: boxes["id"][row] in colours):
        if lines := step.lines(row, is_above):
            colour = colours.get(boxes["id"][row])
            style = {"color": colour or COLOURS["ignored"], "linewidth": 1.4 if colour else 0.5}
            _draw_box(axes, lines, style, str(boxes["id"][row]), "")


def _aspects(step: _Step) -> dict[bool, float]:
    """The shape of the panels in the image, and from above (True), of those that there are."""
    aspects = {}
    if step.shot.has_image and (lines := step.lines(step.label, False)):
        # A tall box, such as a person's, gets a tall panel.
        width, height = np.ptp(np.vstack(lines), axis=0) + 1
        aspects[False] = float(np.clip(1.5 * width / height, 0.75, 1.3))
    return aspects | {True: 1.0} if step.shot.run.is_3d or not aspects else aspects


def strip_figure(
    sides: Sequence[Judged], sequence: str, gt_id: int, near: int | None, root: DataRoot | None
) -> Any:
    """A row of close-ups of one object for each run, and for 3D tracks another from above."""
    frames = _strip_frames(sides, sequence, gt_id, near)
    by_frame = [shots_of(sides, (sequence, frame), root) for frame in frames]
    by_run = [[_Step.of(shot, gt_id) for shot in shots] for shots in zip(*by_frame, strict=True)]
    first, run = by_run[-1][0], sides[-1]
    aspects = _aspects(first)
    heights = [_WIDTH / 5 / aspect for _ in sides for aspect in aspects.values()]
    size = _WIDTH * max(len(frames), 4) / 5, sum(heights) + 0.35 * len(sides) + 0.6
    with new_figure(size) as figure:
        grid = figure.subplots(len(heights), len(frames), squeeze=False, height_ratios=heights)
        for steps, name, rows in zip(
            by_run, run_names(sides), np.split(grid, len(sides)), strict=True
        ):
            followers = dict.fromkeys(step.track for step in steps if step.track is not None)
            colours = dict(zip(followers, _FOLLOWERS, strict=False))
            for step, column in zip(steps, rows.T, strict=True):
                for axes, (is_above, aspect) in zip(column, aspects.items(), strict=True):
                    _close_up(axes, step, is_above, aspect, colours)
                weight = "bold" if step.outcome == SWITCH else "normal"
                column[0].set_title(step.title, fontsize=7, fontweight=weight)
            rows[0, 0].set_ylabel(name, fontsize=8)
        title = f"{sequence}, {run.classes[run.boxes['class'][first.label]]} {gt_id}"
        figure.suptitle(printable(title), fontsize=9)
        entries = {"its label": _style("label"), "missed": _style("miss")}
        entries["its first track"], entries["the next"] = ({"color": c} for c in _FOLLOWERS[:2])
        _legend(figure, entries | {"other tracks": _style("ignored")})
    return figure
