"""The steps that join results in any format to the labels: by picture, by class, and in size."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note
from detbench.benchmarks.images.options import ImageOptions
from detbench.data.boxes import Boxes, locate_typed
from detbench.data.layout import LARGEST_FRACTION, Layout, renamed
from detbench.formats import yolo
from detbench.formats.coco_results import unnamed_category
from detbench.formats.image_labels import ImageLabels
from detbench.formats.source import LoadedBoxes, Source


def by_file_name(gt: ImageLabels, stems: Array) -> Array:
    """Each name's index among the labels' images, or -1."""
    known = np.array(gt.file_stems, str)
    order = np.argsort(known, kind="stable")
    twice = known[order][1:][known[order][1:] == known[order][:-1]]
    if len(twice := np.intersect1d(twice, stems.astype(str))):
        raise DetbenchError(
            "the results name images by file, and several labelled ones are named "
            f"{first_few(twice)}"
        )
    return np.append(order, -1)[locate_typed(known[order], stems)]


def refuse_unlabelled(stems: Array, where: str = "") -> NoReturn:
    """Refuse pictures that have no id. The pipeline would pair their names with other ids."""
    message = f"results on images that the labels lack: {first_few(stems)}"
    raise DetbenchError(f"{where}: {message}" if where else message)


def class_list(options: ImageOptions, gt: ImageLabels | None) -> Mapping[int, str] | None:
    """The names of numbered classes, from the options or else from the labels' export."""
    path = options.of_yolo.names or options.of_yolo.gt_names
    return yolo.read_class_list(path) if path else gt and gt.class_list


def applied_layout(boxes: Boxes, options: ImageOptions, gt: ImageLabels | None) -> Layout:
    """The image size, if it is meant for the labels alone: they are fractions and these are not."""
    spent = gt and gt.takes_image_size and boxes["box2d"].max(initial=0) > LARGEST_FRACTION
    return Layout(image_size=options.image_size if spent else None)


def by_category_id(results: Source, options: ImageOptions, gt: ImageLabels | None) -> Source:
    """The results, with their classes taken for ids if more of them fit as ids than as names."""
    if not gt or not gt.numbering or results.origin.by_number:
        return results
    numbering, classes = gt.numbering, results.all_classes()
    label_layout, layout = options.layouts()
    known = {name.casefold() for name in renamed(gt.boxes.classes, label_layout.rename)}
    names = [name for name in renamed(classes, layout.rename) if name.casefold() in known]
    # A class that the user renames goes by that name.
    unchanged = {a for a, b in zip(classes, renamed(classes, layout.rename), strict=True) if a == b}
    ids = [name for name in classes if name in unchanged and unnamed_category(name) in numbering]
    if len(ids) <= len(names):
        return results
    example = f"so {ids[0]} is {numbering[unnamed_category(ids[0])]}"
    note = Note("joined-by-name", f"The results' classes are taken for category ids, {example}.")
    return results.amended(partial(_numbered, set(ids), note)).with_origin(by_number=True)


def _numbered(ids: set[str], note: Note, loaded: LoadedBoxes) -> LoadedBoxes:
    classes = tuple(
        unnamed_category(name) if name in ids else name for name in loaded.boxes.classes
    )
    return loaded._replace(
        boxes=replace(loaded.boxes, classes=classes), notes=[*loaded.notes, note]
    )
