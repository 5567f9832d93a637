"""Boxes as the text that KITTI's and MOTChallenge's servers take, by the names of its files."""

from collections.abc import Iterable, Sequence

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few
from detbench.data.boxes import Boxes
from detbench.formats.mot import NO_CLASS

Files = dict[str, str]


def _numbers(values: Array) -> list[str]:
    """Rows of numbers, without the last digits that a change of axes leaves."""
    return [" ".join(f"{value:.12g}" for value in row) for row in (values + 0.0).tolist()]


def _scores(boxes: Boxes) -> list[str]:
    """The scores to their last digit, since that can decide their order."""
    return list(map(repr, boxes["score"].tolist()))


def _kitti_rows(boxes: Boxes, is_results: bool) -> list[str]:
    if spaced := [name for name in boxes.classes if len(name.split()) != 1]:
        raise DetbenchError(f"KITTI's rows cannot hold the class {spaced[0]!r}; pass --rename")
    hidden = np.column_stack([boxes["truncation"], np.trunc(boxes["occlusion"])])
    box3d = boxes["box3d"].copy()
    is_turned = (np.abs(box3d[:, 6]) > np.pi + 0.01) & (box3d[:, 3] > 0)
    box3d[is_turned, 6] = (box3d[is_turned, 6] + np.pi) % (2 * np.pi) - np.pi
    parts = [np.full_like(hidden, -1) if is_results else hidden, boxes["alpha"], boxes["box2d"]]
    numbers = _numbers(np.column_stack([*parts, box3d[:, [3, 4, 5, 0, 1, 2, 6]]]))
    rows = [
        f"{boxes.classes[label]} {row}"
        for label, row in zip(boxes.label.tolist(), numbers, strict=True)
    ]
    if not (is_results and "score" in boxes):
        return rows
    return [f"{row} {score}" for row, score in zip(rows, _scores(boxes), strict=True)]


def _text(rows: Iterable[str]) -> str:
    return "".join(f"{row}\n" for row in rows)


def kitti_objects(boxes: Boxes, name: str, length: int | None, is_results: bool) -> Files:
    """A file for each frame, whose number has six digits."""
    rows, starts = _kitti_rows(boxes, is_results), boxes.offsets.tolist()
    names = (f"{n:06}" if isinstance(n, int) else n for n in boxes.frames.tolist())
    return {f"{n}.txt": _text(rows[starts[i] : starts[i + 1]]) for i, n in enumerate(names)}


def _frames_and_ids(boxes: Boxes) -> Sequence[tuple[int, int]]:
    return list(zip(boxes.frames[boxes.frame].tolist(), boxes["id"].tolist(), strict=True))


def kitti_tracks(boxes: Boxes, name: str, length: int | None, is_results: bool) -> Files:
    """One sequence's file."""
    rows = zip(_frames_and_ids(boxes), _kitti_rows(boxes, is_results), strict=True)
    return {f"{name}.txt": _text(f"{frame} {track} {row}" for (frame, track), row in rows)}


def mot_tracks(boxes: Boxes, name: str, length: int | None, is_results: bool) -> Files:
    """One sequence's file. Labels of a known length get the usual tree, with seqinfo.ini."""
    if len(boxes) and "box2d" not in boxes:
        raise DetbenchError("MOTChallenge's rows need image boxes")
    classes = list(boxes.classes)
    if not all(name.removeprefix("-").isdigit() for name in classes):
        if len(classes) > 1:
            raise DetbenchError(
                f"MOTChallenge's classes are numbers, and these are {first_few(classes)}; give "
                f"each its number, as in --rename {classes[0]}=1"
            )
        classes = [NO_CLASS if is_results else "1"]
    corners = boxes["box2d"]
    numbers = _numbers(np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]))
    marks = _scores(boxes) if is_results else _numbers(boxes["flag"][:, None])
    # A result ends in a world position, and a label in a visibility.
    ending = "-1,-1" if is_results else "-1"
    rows = zip(_frames_and_ids(boxes), numbers, marks, boxes.label.tolist(), strict=True)
    lines = (
        f"{frame},{track},{box.replace(' ', ',')},{mark},{classes[label]},{ending}"
        for (frame, track), box, mark, label in rows
    )
    if is_results or not length:
        return {f"{name}.txt": _text(lines)}
    about = f"[Sequence]\nname={name}\nseqLength={length}\n"
    return {f"{name}/gt/gt.txt": _text(lines), f"{name}/seqinfo.ini": about}
