"""A Rerun recording of a run's frames: their points, their images, and boxes by outcome."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from detbench.analysis.object_tables import BELOW_CUTOFF, SWITCH
from detbench.base.errors import needs_extra
from detbench.base.files import PathLike, replacing
from detbench.formats.sensors import DataRoot
from detbench.report.judged import CHANGES, COLOURS, KINDS, Judged
from detbench.report.shots import Shot, shots_of

with needs_extra("view"):
    import rerun as rr
    import rerun.blueprint as rrb

_CAMERA = "world/camera"
# The viewer's background is dark.
_COLOURS = COLOURS | {
    "hit": "#3aa5f0",
    "false": "#f050c0",
    "label": "#d8dce2",
    "ignored": "#6b7280",
}
_DRAWN = [kind for kind in KINDS if kind != KINDS[BELOW_CUTOFF]]
_MEDIA = {"jpg": "image/jpeg", "jpeg": "image/jpeg", "png": "image/png"}


def _blueprint(names: Sequence[str], sides: Sequence[Judged], has_image: bool) -> Any:
    # From behind the vehicle and above it.
    eye = rrb.EyeControls3D(position=(0, -14, -12), look_target=(0, 0, 18), eye_up=(0, -1, 0))
    columns = []
    for name, side in zip(names, sides, strict=True):
        shown = ["world/points", _CAMERA, f"{_CAMERA}/image", f"world/{name}/**"]
        views = [
            rrb.Spatial3DView(origin="world", name=name, contents=shown, eye_controls=eye)
        ] * side.shows_above
        if has_image or "box2d" in side.boxes:
            flat = [f"{_CAMERA}/image", f"{_CAMERA}/{name}/**"]
            views.append(rrb.Spatial2DView(origin=_CAMERA, name=name, contents=flat))
        columns.append(rrb.Vertical(*views))
    body = rrb.TextLogColumns(text_log_columns=["body"])
    errors = rrb.TextLogView(origin="errors", name="errors", columns=body)
    whole = rrb.Vertical(rrb.Horizontal(*columns), errors, row_shares=[4, 1])
    time = rrb.TimePanel(timeline="frame", state="collapsed", fps=10)
    return rrb.Blueprint(whole, time, collapse_panels=True)


def _log_sensors(stream: Any, shot: Shot) -> None:
    sensors = shot.sensors
    # An entity keeps its last value along a timeline, so what a frame lacks is cleared.
    points = np.zeros((0, 3)) if sensors.points is None else sensors.points
    stream.log("world/points", rr.Points3D(points, colors=(150, 155, 165), radii=-0.6))
    if not sensors.image:
        stream.log(f"{_CAMERA}/image", rr.Clear(recursive=False))
        return
    if media := _MEDIA.get(sensors.image.name.rpartition(".")[2].lower()):
        stream.log(
            f"{_CAMERA}/image", rr.EncodedImage(contents=sensors.image.read(), media_type=media)
        )
    else:
        stream.log(f"{_CAMERA}/image", rr.Image(np.asarray(shot.image)).compress())
    if sensors.projection is not None:
        from scipy.linalg import rq

        # P = K [R | t], and the viewer wants K with a positive diagonal, and the camera's pose.
        inner, turn = rq(sensors.projection[:, :3])
        signs = np.sign(np.diag(inner))
        place = -np.linalg.solve(sensors.projection[:, :3], sensors.projection[:, 3])
        pose = rr.Transform3D(translation=place, mat3x3=(signs[:, None] * turn).T)
        inner = inner * signs / abs(inner[2, 2])
        stream.log(_CAMERA, pose, rr.Pinhole(image_from_camera=inner, resolution=shot.image.size))


def _log_boxes(stream: Any, name: str, shot: Shot) -> None:
    side, rows = shot.run, np.array(shot.rows, int)
    meanings = side.wording.kinds
    for kind in (kind for kind in _DRAWN if kind in meanings):
        own = rows[side.kind[rows] == KINDS.index(kind)]
        style: Any = {"colors": list(bytes.fromhex(_COLOURS[kind][1:])), "radii": -1.0}
        style["show_labels"] = kind == "switch"
        path = f"{name}/{meanings[kind].replace(' ', '_')}"
        if side.shows_above:
            solid = own[np.isfinite(side.boxes["box3d"][own, 0])]
            x, y, z, height, width, length, yaw = side.boxes["box3d"][solid].T
            boxes = rr.Boxes3D(
                centers=np.column_stack([x, y - height / 2, z]),
                sizes=np.column_stack([length, height, width]),
                quaternions=np.column_stack([0 * yaw, np.sin(yaw / 2), 0 * yaw, np.cos(yaw / 2)]),
                labels=list(map(side.words, solid)),
                fill_mode="MajorWireframe",
                **style,
            )
            stream.log(f"world/{path}", boxes)
        lines = [
            (line, words)
            for row in own
            for words in [side.words(row)]
            for line in shot.in_image(row)
        ]
        strips = rr.LineStrips2D(
            [line for line, _ in lines], labels=[words for _, words in lines], **style
        )
        stream.log(f"{_CAMERA}/{path}", strips)


def _log_frames(
    stream: Any, sides: Sequence[Judged], frames: Sequence[int], root: DataRoot | None
) -> None:
    last, names = sides[-1], ["baseline", "candidate"] if sides[1:] else ["run"]
    places = [(last.sequences[frame], last.frames[frame]) for frame in frames]
    has_image = bool(root and any(root.has(*place) for place in places))
    stream.send_blueprint(_blueprint(names, sides, has_image))
    stream.log("world", rr.ViewCoordinates.RDF, static=True)
    numbers = [int(name) if name.isdigit() and len(name) < 18 else -1 for _, name in places]
    is_numbered = min(numbers) >= 0 and len(set(numbers)) == len(numbers)
    # Each of these timelines has a step for every frame that has such an error.
    steps = {"error": last.is_worse if sides[1:] else last.is_error, "switch": last.kind == SWITCH}
    counts = dict.fromkeys(steps, 0)
    for index, (frame, place) in enumerate(zip(frames, places, strict=True)):
        stream.reset_time()
        stream.set_time("frame", sequence=numbers[index] if is_numbered else index)
        rows = last.rows_of(frame)
        for timeline in (name for name in steps if steps[name][rows].any()):
            counts[timeline] += 1
            stream.set_time(timeline, sequence=counts[timeline])
        shots = shots_of(sides, place, root)
        _log_sensors(stream, shots[-1])
        for name, shot in zip(names, shots, strict=True):
            _log_boxes(stream, name, shot)
        for row in rows[steps["error"][rows]].tolist():
            change = (
                f", {CHANGES[last.boxes['change'][row]].replace('_', ' ')}" if sides[1:] else ""
            )
            level = "ERROR" if last.kind[row] == SWITCH else "WARN"
            stream.log(
                "errors", rr.TextLog(f"{last.title(frame)}: {last.words(row)}{change}", level=level)
            )


def record(
    sides: Sequence[Judged], frames: Sequence[int], root: DataRoot | None, path: PathLike | None
) -> None:
    """Write the last run's `frames` to a file, or without a path show them in the viewer."""
    stream = rr.RecordingStream("detbench")
    with replacing(path) if path else nullcontext() as scratch:
        if scratch:
            stream.save(scratch)
        else:
            stream.spawn()
        try:
            _log_frames(stream, sides, frames, root)
        finally:
            stream.disconnect()
