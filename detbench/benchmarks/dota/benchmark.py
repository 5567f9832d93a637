"""DOTA task 1: its options and readers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

import msgspec
import numpy as np

from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import PathLike
from detbench.base.notes import Cure, Finding, Note, Unscorable
from detbench.benchmarks.dota.rules import VERSIONS, Dota
from detbench.data import overlaps
from detbench.data.boxes import Boxes, locate
from detbench.data.columns import QUAD, column
from detbench.data.layout import BoxFormat, Layout, renamed
from detbench.formats import oriented, yolo
from detbench.formats.folders import Member
from detbench.formats.recognise import text_files
from detbench.formats.source import LoadedBoxes, Source, of_frames
from detbench.pipeline.benchmark import Benchmark, Extras, Input, labels_first
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import Options, option
from detbench.pipeline.units import Frames

_FORMATS = ("dota", "yolo-obb")
HELP = """Score oriented boxes by the rules of DOTA's task 1.

GT holds a file for each image, of `x1 y1 ... x4 y4 class difficult`, and RESULTS a file
Task1_<class>.txt for each class, of `image score x1 y1 ... x4 y4`. Both may be YOLO-OBB text or
Parquet instead. The classes are those of the labels.

\b
Examples:
  detbench dota val/labelTxt/ Task1_results.zip
  detbench dota labels/val/ predictions/ --names data.yaml
"""
# The image, the scale or size, and the tile's left and top.
_TILE = re.compile(r"(.+?)__[\d.]+__\d+___\d+")


@dataclass(frozen=True, kw_only=True)
class DotaOptions(Options):
    layout_fields: ClassVar[tuple[str, ...]] = ("image_size",)

    version: str | None = option(
        None, VERSIONS, "1.5 counts difficult objects too. [default: the one of the labels]"
    )
    format: str | None = option(
        None, _FORMATS, "The text format of both sides. [default: the one that they fit]"
    )
    names: PathLike | None = option(None, Path, "Class list (.names or YAML) for numbered classes.")
    split: Split | None = option(
        None, Path, "The images to score, one a line. [default: those of GT]"
    )

    def recorded(self) -> dict[str, object]:
        return self.chosen_classes()

    @cached_property
    def selection(self) -> Selection:
        return Selection(split_names(self.split), "--split")

    @cached_property
    def class_list(self) -> Mapping[int, str] | None:
        return yolo.read_class_list(self.names) if self.names else None

    def layouts(self) -> tuple[Layout, Layout]:
        """The layouts. YOLO-OBB holds fractions on both sides, so one image size serves both."""
        labels, results = super().layouts()
        if self.format != "yolo-obb":
            return labels, results
        size = labels.image_size or results.image_size
        resized = partial(msgspec.structs.replace, image_size=size)
        return resized(labels), resized(results)


def _completed(names: Mapping[int, str] | None, loaded: LoadedBoxes) -> LoadedBoxes:
    """The rows with named classes, the upright boxes of the diagnoses, and a note on crossings."""
    boxes = yolo.name_classes(loaded.boxes, names)
    if len(boxes) and "quad" not in boxes:
        raise DetbenchError(f"{loaded.where}: oriented boxes need the column quad")
    notes = list(loaded.notes)
    if len(crossed := np.flatnonzero(overlaps.crossed(boxes["quad"]))):
        row = crossed[0]
        message = (
            f"{loaded.where} has {pluralise(len(crossed), 'outline')} whose sides cross (first a "
            f"{boxes.classes[boxes.label[row]]} on {boxes.frames[boxes.frame[row]]}, "
            f"{boxes.row_word} {boxes.row[row]}). Their overlap "
            "means nothing, here as in the kit. Write the corners in their order around the object."
        )
        is_most = len(crossed) > len(boxes) / 2
        notes.append(Note("corner-order" if is_most else "crossed-outlines", message))
    return loaded._replace(
        boxes=boxes.with_columns(box2d=overlaps.hulls(boxes["quad"])), notes=notes
    )


def _read_labels(files: Mapping[str, Member], where: str, is_yolo: bool) -> LoadedBoxes:
    if is_yolo:
        return oriented.read_yolo(files, False, where)
    try:
        return oriented.read_labels(files, where)
    except DetbenchError as error:
        try:
            oriented.read_yolo(files, False, where)
        except DetbenchError:
            raise error from None
        cure = Cure("read both sides as YOLO-OBB", {"format": "yolo-obb"}, "YOLO-OBB files")
        message = "The labels are not in DOTA's format, and fit YOLO-OBB's."
        raise Unscorable(Finding("text-format", message, (cure,))) from error


def _open_labels(side: Input, options: DotaOptions) -> Source:
    source = side.parquet_or_arrays()
    if source is None:
        folder, is_yolo = side.folder(), options.format == "yolo-obb"
        files = text_files(folder, ["labelTxt", "labels", "val"])
        source = of_frames(_read_labels(files, folder.where, is_yolo), names_files=is_yolo)
    named = tuple(yolo.class_name(name, options.class_list) for name in source.all_classes())
    return source.amended(partial(_completed, options.class_list)).with_origin(classes=named)


def _wholes(names: list[str]) -> dict[str, str]:
    """The image from which each tile among these was cut."""
    return {name: tile[1] for name in names if (tile := _TILE.fullmatch(name))}


def _check_tiles(labels: Source, results: Source) -> list[Note]:
    labelled, detected = (side.units.astype(str).tolist() for side in (labels, results))
    strays = results.units[locate(labels.units, results.units) < 0].astype(str).tolist()
    known, label_tiles = set(labelled), _wholes(labelled)
    if tiles := [name for name, whole in _wholes(strays).items() if whole in known]:
        raise DetbenchError(
            f"the results are on tiles ({first_few(tiles, 2)}), but the labels are of whole "
            "images. Merge the tiles first, as the kit's ResultMerge does: add each tile's offset, "
            "divide by its scale, and suppress duplicates by class"
        )
    if wholes := sorted(set(strays).intersection(label_tiles.values())):
        raise DetbenchError(
            f"the results are on whole images ({first_few(wholes, 2)}), but the labels are of "
            f"tiles ({first_few(label_tiles, 2)}); give the labels as they were before the images "
            "were cut"
        )
    message = (
        f"Both sides are on tiles ({first_few(label_tiles, 2)}). Published figures are for whole "
        "images, with the tiles' results merged, and are not comparable with these."
    )
    return [Note("tiles", message)] if label_tiles and _wholes(detected) else []


def _with_notes(notes: list[Note], loaded: LoadedBoxes) -> LoadedBoxes:
    return loaded._replace(notes=[*loaded.notes, *notes])


def _open_results(side: Input, options: DotaOptions, labels: Source | None) -> Source:
    source = side.parquet_or_arrays()
    if source is None:
        folder = side.folder()
        images = labels.units.astype(str).tolist() if labels else []
        if options.format != "yolo-obb":
            source = of_frames(oriented.read_results(text_files(folder), images, folder.where))
        else:
            # A model that found nothing leaves an empty folder.
            files = text_files(folder, ["labels"], images) if folder.members else {}
            source = of_frames(oriented.read_yolo(files, True, folder.where))
    source = source.amended(partial(_completed, options.class_list))
    return source.amended(partial(_with_notes, _check_tiles(labels, source))) if labels else source


def _in_pixels(boxes: Boxes, layout: Layout, native: BoxFormat) -> Boxes:
    """Apply a layout, of which only the image size and the names of classes bear on corners."""
    if layout.image_size:
        quad = boxes["quad"] * np.tile(layout.image_size, 4)
        boxes = boxes.with_columns(quad=quad, box2d=overlaps.hulls(quad))
    return replace(boxes, classes=renamed(boxes.classes, layout.rename))


def _rules(options: DotaOptions, labels: Source) -> Dota:
    spelling = {name.casefold(): name for name in sorted(labels.origin.classes)}
    return Dota(options.among(sorted(spelling.values())), options.version or "1.0")


BENCHMARK = Benchmark(
    name="dota",
    help=HELP,
    unit=Frames("image", strict=True),
    options=DotaOptions,
    open=labels_first(_open_labels, _open_results),
    rules=_rules,
    protocols={"dota": Dota},
    columns=(QUAD, column("difficult"), column("position")),
    to_internal=_in_pixels,
    extras=Extras(other_formats={"yolo-obb": {"format": "yolo-obb"}}, reading_options=("names",)),
)
