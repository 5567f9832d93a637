"""YOLO text files: one per image, with boxes as fractions of the image's size."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, needs_extra, some
from detbench.base.files import PathLike
from detbench.data.boxes import Boxes, locate
from detbench.formats.delimited import RowFormat, Rows, is_number, parse
from detbench.formats.folders import Member, one_file, open_folder

SCORE_COLUMNS = ("score-last", "score-second")
PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_BOX = ("cx", "cy", "w", "h")
_EXIF_ORIENTATION = 274


@dataclass(frozen=True)
class Yolo:
    """What YOLO files leave unsaid.

    results: "score-last" or "score-second" if the results are YOLO files.
    names, gt_names: the class lists of numbered results and labels; either serves for both.
    images, image_size: the pictures, or their one width and height, for YOLO labels.
    """

    results: Literal["score-last", "score-second"] | None = None
    names: PathLike | None = None
    gt_names: PathLike | None = None
    images: PathLike | None = None
    image_size: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.results not in (None, *SCORE_COLUMNS):
            raise DetbenchError(f"the YOLO layout must be {' or '.join(SCORE_COLUMNS)}")


def _hint(fields: list[str]) -> str:
    return "Polygons, oriented boxes and poses are not read" if len(fields) > 7 else ""


_FORMATS = {
    None: RowFormat("YOLO label", ("class", *_BOX), 5, 5, text_field=0, hint=_hint),
    "score-last": RowFormat("YOLO result", ("class", *_BOX, "score"), 6, 7, 0, hint=_hint),
    "score-second": RowFormat("YOLO result", ("class", "score", *_BOX), 6, 6, 0, hint=_hint),
}


def read_class_list(path: PathLike) -> dict[int, str]:
    """A `.names` file, or the `names` of a YAML file."""
    member = one_file(path)
    if not member.name.lower().endswith((".yaml", ".yml")):
        return dict(enumerate(line.strip() for line in member.text().strip().splitlines()))
    with needs_extra("yolo"):
        import yaml
    try:
        names = yaml.load(member.text(), yaml.BaseLoader)["names"]
        numbered = enumerate(names) if isinstance(names, list) else names.items()
        return {int(number): name.strip() for number, name in numbered}
    except (
        yaml.YAMLError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as e:
        raise DetbenchError(f"{member.where}: no usable `names` list or mapping ({e})") from e


def name_classes(boxes: Boxes, class_list: PathLike | None) -> Boxes:
    """Replace class numbers by their names; with no list, spell 3.0 as 3."""
    known = None if class_list is None else read_class_list(class_list)

    def named(name: str) -> str:
        if not is_number(name) or not float(name).is_integer():
            return name
        number = int(float(name))
        if known is not None and number not in known:
            raise DetbenchError(f"class {name} is not in {class_list}, which lists {len(known)}")
        return str(number) if known is None else known[number]

    return replace(boxes, classes=tuple(map(named, boxes.classes)))


def read_fractions(files: Mapping[str, Member], score_column: str | None) -> tuple[Boxes, Rows]:
    """Labels, or results with the score where `score_column` says."""
    form = _FORMATS[score_column]
    rows = parse([file for name, file in files.items() if name != "classes"], form)
    box = rows.block(*map(form.fields.index, _BOX))
    rows.reject(np.abs(box).max(axis=1) > 2, lambda row: "YOLO boxes are fractions, not pixels")
    rows.stop_at_problems()
    columns = {"box2d": box}
    if score_column:
        columns["score"] = rows.numbers[form.fields.index("score")]
    frames = np.array([name for name in files if name != "classes"], str)
    boxes = Boxes.build(frames, rows.file, rows.names, rows.name, rows.line, columns)
    # No file means no box.
    return replace(boxes, lists_empty_frames=False), rows


def in_pixels(boxes: Boxes, frames: Array, sizes: Array) -> Boxes:
    """Corner boxes, given the width and height of each of the sorted `frames`."""
    size = np.vstack([sizes, [np.nan, np.nan]])[locate(frames, boxes.frames)][boxes.frame]
    unknown = ~(size > 0).all(axis=1)
    if unknown.any():
        names = some(np.unique(boxes.frames[boxes.frame[unknown]]))
        raise DetbenchError(
            f"YOLO boxes need the image size, which is unknown for {names}; pass --image-size W H"
        )
    centre, half = boxes["box2d"][:, :2], boxes["box2d"][:, 2:] / 2
    return boxes.with_columns(box2d=np.hstack([(centre - half) * size, (centre + half) * size]))


def picture_sizes(path: PathLike) -> tuple[Array, Array]:
    """The sorted stems of the pictures at `path`, and the width and height of each as shown."""
    with needs_extra("yolo"):
        from PIL import Image
    sizes = {}
    with open_folder(path) as source:
        for member in (each for suffix in PICTURES for each in source.ending(suffix)):
            try:
                with Image.open(io.BytesIO(member.read())) as picture:
                    turned = picture.getexif().get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
                    sizes[member.stem] = picture.size[:: -1 if turned else 1]
            except (OSError, Image.DecompressionBombError) as error:
                raise DetbenchError(f"{member.where}: not a readable picture") from error
    names = sorted(sizes)
    return np.array(names, str), np.array([sizes[name] for name in names], float).reshape(-1, 2)
