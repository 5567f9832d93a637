"""Results from arrays or Parquet whose classes are the category ids of COCO labels."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from detbench.base.notes import Note
from detbench.benchmarks.images.options import ImageOptions
from detbench.data.layout import renamed
from detbench.formats.coco_results import unnamed_category
from detbench.formats.image_labels import ImageLabels
from detbench.formats.source import LoadedBoxes, Source


def by_category_id(results: Source, options: ImageOptions, truth: ImageLabels | None) -> Source:
    """The classes are taken for ids if more of them fit as ids than as names."""
    if not truth or not truth.numbering or results.origin.by_number:
        return results
    numbering, own = truth.numbering, results.all_classes()
    label_layout, layout = options.layouts()
    known = {name.casefold() for name in renamed(truth.boxes.classes, label_layout.rename)}
    names = [name for name in renamed(own, layout.rename) if name.casefold() in known]
    # A class that the user renames goes by that name.
    unchanged = {a for a, b in zip(own, renamed(own, layout.rename), strict=True) if a == b}
    ids = [name for name in own if name in unchanged and unnamed_category(name) in numbering]
    if len(ids) <= len(names):
        return results
    example = f"so {ids[0]} is {numbering[unnamed_category(ids[0])]}"
    note = Note("joined-by-name", f"The results' classes are taken for category ids, {example}.")
    return results.amended(partial(_numbered, set(ids), note)).with_origin(by_number=True)


def _numbered(ids: set[str], note: Note, read: LoadedBoxes) -> LoadedBoxes:
    classes = tuple(unnamed_category(name) if name in ids else name for name in read.boxes.classes)
    return read._replace(boxes=replace(read.boxes, classes=classes), notes=[*read.notes, note])
