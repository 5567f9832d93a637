"""YOLO text files: one per image, with boxes as fractions of the image's size."""

import io
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few, needs_extra
from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.data.boxes import Boxes, locate
from detbench.data.layout import LARGEST_FRACTION
from detbench.formats.delimited import RowFormat, Rows, is_number, parse
from detbench.formats.folders import Folder, Member, one_file
from detbench.formats.recognise import NO_CONFIDENCE, is_companion
from detbench.formats.source import LoadedBoxes, score_elsewhere

SCORE_COLUMNS = ("score-last", "score-second")
PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".jp2", ".mpo")
_BOX = ("cx", "cy", "w", "h")
_EXIF_ORIENTATION = 274
# COCO's 80 classes have the ids 1 to 90 less these, and Ultralytics writes those ids for them.
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
# The errors of reading a document that has another shape than expected.
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Yolo:
    """The facts that YOLO files leave unsaid.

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


def _hint(fields: list[str], scored: bool) -> str:
    # An outline without a score has a class and pairs of numbers.
    if scored and len(fields) == 5:
        return NO_CONFIDENCE
    if scored and len(fields) > 7 and len(fields) % 2:
        return f"{NO_CONFIDENCE}. Poses, and polygons with a track id, are not read"
    return "Poses, and polygons with a track id, are not read" if len(fields) > 7 else ""


def _is_pose(points: Array) -> bool:
    """Whether these are a box and then points within it, and not the corners of a polygon."""
    if points.max() >= LARGEST_FRACTION:
        return True
    centre, size, others = points[0], points[1], points[2:].ravel()
    for width in (2, 3):
        if len(others) >= 2 * width and len(others) % width == 0:
            joints = others.reshape(-1, width)[:, :2]
            joints = np.vstack([centre, joints[joints.any(axis=1)]])
            # Taken for a corner, the box's size lies far from all the rest.
            apart = np.abs(size - size.clip(joints.min(axis=0), joints.max(axis=0))).max()
            if (np.abs(joints - centre) <= 0.55 * size).all() and apart > size.max() * 0.75:
                return True
    return False


def _bounding_box(fields: list[str], scored: bool) -> list[str] | None:
    """A polygon's row as that of its bounding box, which is how Ultralytics scores it."""
    outline, score = fields[1 : len(fields) - scored], fields[len(fields) - scored :]
    if len(outline) < 6 or len(outline) % 2 or not all(map(is_number, outline)):
        return None
    points = np.array(outline, float).reshape(-1, 2)
    if _is_pose(points):
        return None
    low, high = points.min(axis=0), points.max(axis=0)
    return [fields[0], *map(repr, [*((low + high) / 2).tolist(), *(high - low).tolist()]), *score]


def _rows(name: str, fields: tuple[str, ...], most: int) -> RowFormat:
    # With the score in front, an outline could not be told from a box and further fields.
    reshape = partial(_bounding_box, scored="score" in fields)
    hint = partial(_hint, scored="score" in fields)
    form = RowFormat(name, fields, len(fields), most, 0, usual=(len(fields),), hint=hint)
    note = "polygons, scored by their bounding boxes."
    return form if fields[1] == "score" else replace(form, reshape=reshape, reshaped=note)


_FORMATS = {
    None: _rows("YOLO label", ("class", *_BOX), 5),
    "score-last": _rows("YOLO result", ("class", *_BOX, "score"), 7),
    "score-second": _rows("YOLO result", ("class", "score", *_BOX), 6),
}


def _yaml_names(member: Member) -> dict[int, str]:
    with needs_extra("yolo"):
        import yaml
    try:
        settings = yaml.load(member.text(), yaml.BaseLoader)
        if "names" not in settings:
            return {number: str(number) for number in range(min(int(settings["nc"]), 100_000))}
        names = settings["names"]
        numbered = enumerate(names) if isinstance(names, list) else names.items()
        return {int(number): name.strip() for number, name in numbered}
    except (yaml.YAMLError, *_MISSHAPEN) as error:
        raise DetbenchError(
            f"{member.where}: no usable `names` list or mapping ({error})"
        ) from error


def read_class_list(given: PathLike | Member) -> dict[int, str]:
    """A `.names` file, or the `names` of a YAML file."""
    member = given if isinstance(given, Member) else one_file(given)
    if member.name.lower().endswith((".yaml", ".yml")):
        names = _yaml_names(member)
    else:
        names = dict(enumerate(line.strip() for line in member.text().strip().splitlines()))
    uses = Counter(name.casefold() for name in names.values())
    if twice := [name for name in names.values() if name and uses[name.casefold()] > 1]:
        raise DetbenchError(
            f"{member.where} gives two classes the name {twice[0]!r}, which would merge them. Name "
            "them apart; --gt-rename and --rename merge classes on purpose"
        )
    return names


def class_name(name: str, known: Mapping[int, str] | None) -> str:
    """The name for a class number; with no list, spell 3.0 as 3."""
    if not is_number(name) or not float(name).is_integer():
        return name
    number = int(float(name))
    if known is not None and not known.get(number):
        raise DetbenchError(f"class {name} is not in the class list, which has {len(known)}")
    return str(number) if known is None else known[number]


def names_of_ids(ids: list[Any], names: Mapping[int, str], where: str) -> tuple[list[str], Note]:
    """The ids' classes. Ultralytics has counted from 0 and from 1, and writes COCO's own ids."""
    ways = {
        "count from 1": {number + 1: name for number, name in names.items()},
        "count from 0": names,
    }
    if len(names) == len(_COCO_IDS):
        ways["are COCO's"] = dict(zip(_COCO_IDS, names.values(), strict=True))
    for way, known in ways.items():
        if all(category in known for category in ids):
            example = "".join(f", so {category} is {known[category]}" for category in ids[:1])
            note = Note("joined-by-name", f"The results' category ids {way}{example}.")
            return [known[category] for category in ids], note
    raise DetbenchError(
        f"{where}: category ids {first_few(ids, 12)} do not fit a list of {len(names)} classes"
    )


def name_classes(boxes: Boxes, known: Mapping[int, str] | None) -> Boxes:
    return replace(boxes, classes=tuple(class_name(name, known) for name in boxes.classes))


def _table(rows: Rows, frames: list[str], score_column: str | None) -> Boxes:
    fields = _FORMATS[score_column].fields
    columns = {"box2d": rows.block(*map(fields.index, _BOX))}
    if score_column:
        columns["score"] = rows.numbers[fields.index("score")]
    # No file means no box.
    return replace(rows.by_file(frames, columns), lists_empty_frames=False)


def read_fractions(
    files: Mapping[str, Member], score_column: str | None, where: str
) -> LoadedBoxes:
    """Labels, or results with the score where `score_column` says."""
    files = {name: file for name, file in files.items() if not is_companion(file)}
    form = _FORMATS[score_column]
    rows = parse(list(files.values()), form)
    too_large = np.abs(rows.block(*map(form.fields.index, _BOX))).max(axis=1) > LARGEST_FRACTION
    advice = "; leave out --yolo for pixels" if score_column else ""
    rows.reject(too_large, f"YOLO boxes are fractions, not pixels{advice}")
    table = partial(_table, rows, list(files))
    others = [other for other in SCORE_COLUMNS if score_column and other != score_column]
    alternatives = [score_elsewhere({"yolo": other}, partial(table, other)) for other in others]
    return rows.as_read(table(score_column), where, alternatives=alternatives)


def in_pixels(boxes: Boxes, frames: Array, sizes: Array) -> Boxes:
    """Corner boxes, given the width and height of each of the sorted `frames`."""
    size = np.vstack([sizes, [np.nan, np.nan]])[locate(frames, boxes.frames)][boxes.frame]
    unknown = ~(size > 0).all(axis=1)
    if unknown.any():
        names = first_few(np.unique(boxes.frames[boxes.frame[unknown]]))
        raise DetbenchError(
            f"YOLO boxes need the image size, which is unknown for {names}; pass --image-size W H"
        )
    centre, half = boxes["box2d"][:, :2], boxes["box2d"][:, 2:] / 2
    return boxes.with_columns(box2d=np.hstack([(centre - half) * size, (centre + half) * size]))


def pictures_in(folder: Folder) -> list[Member]:
    return [member for suffix in PICTURES for member in folder.ending(suffix)]


def picture_sizes(pictures: Iterable[Member]) -> tuple[Array, Array]:
    """The sorted stems of the pictures, and the width and height of each as shown."""
    with needs_extra("yolo"):
        from PIL import Image
    sizes: dict[str, tuple[int, ...]] = {}
    for member in pictures:
        try:
            with Image.open(io.BytesIO(member.read())) as picture:
                tags = picture.getexif()
                # Some releases of Pillow turn a TIFF's size themselves; its tags hold it as stored.
                stored = (tags[256], tags[257]) if picture.format == "TIFF" else picture.size
                size = stored[:: -1 if tags.get(_EXIF_ORIENTATION) in (5, 6, 7, 8) else 1]
        except (OSError, Image.DecompressionBombError) as error:
            raise DetbenchError(f"{member.where}: not a readable picture") from error
        if sizes.setdefault(member.stem, size) != size:
            raise DetbenchError(
                f"{member.where}: another picture has this name and another size; give --images "
                "the folder of one split"
            )
    names = sorted(sizes)
    return np.array(names, str), np.array([sizes[name] for name in names], float).reshape(-1, 2)
