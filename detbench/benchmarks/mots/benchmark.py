"""MOTSChallenge and KITTI MOTS: their options and readers.

KITTI counts frames from 0 and MOTSChallenge from 1. A length here is the last frame plus one.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.benchmarks.mots.rules import CHALLENGE, CLASSES, KITTI, RULE_SETS, Mots
from detbench.benchmarks.text_sources import read_with_length, text_folder, with_seqmap_lengths
from detbench.data.boxes import Boxes
from detbench.data.columns import MASK, MASK_SIZE
from detbench.data.layout import BoxFormat, Layout, renamed
from detbench.data.masks import masks_of
from detbench.formats import kitti, mot, mots
from detbench.formats.delimited import read_names
from detbench.formats.folders import Folder, one_file
from detbench.formats.recognise import text_files
from detbench.formats.source import Files, LoadedBoxes, Source, of_sequences
from detbench.pipeline.benchmark import Benchmark, Input, labels_first
from detbench.pipeline.join import Selection, seqmap_names
from detbench.pipeline.options import SequenceOptions, option
from detbench.pipeline.units import Sequences

# Sequences 2, 6, 7, 8, 10, 13, 14, 16 and 18 of KITTI MOTS.
_SPLITS = {"227d02e4af9a25e4": "the usual validation sequences"}
HELP = """Score tracks of masks: HOTA, sMOTSA, MOTSA, MOTSP and IDF1.

GT and RESULTS hold a file for each sequence, of `frame id class height width mask`, where the mask
is COCO's run-length string. Either may be a Parquet data set.

\b
Examples:
  detbench mots MOTS/train/ tracker/
  detbench mots instances_txt/ tracker/ --benchmark KITTI-MOTS --seqmap evaluate_mots.seqmap.val
"""


@dataclass(frozen=True, kw_only=True)
class MotsOptions(SequenceOptions):
    layout_fields: ClassVar[tuple[str, ...]] = ()

    benchmark: str | None = option(
        None, RULE_SETS, "Whose rules apply. [default: from the folders and names of GT]"
    )
    seqmap: PathLike | Mapping[str, int] | Iterable[str] | None = option(
        None, Path, "The sequences to score, with or without last frames. [default: those of GT]"
    )

    @cached_property
    def last_frames(self) -> Mapping[str, int | None] | None:
        given = self.seqmap
        if isinstance(given, (str, os.PathLike)):
            member = one_file(given)
            is_kitti = any(len(fields) == 4 for fields in read_names(member))
            given = kitti.read_seqmap(member) if is_kitti else mot.read_seqmap(member)
        return given if given is None or isinstance(given, Mapping) else dict.fromkeys(given)

    @cached_property
    def selection(self) -> Selection:
        return Selection(seqmap_names(self.last_frames), "--seqmap", known=_SPLITS)

    def layouts(self) -> tuple[Layout, Layout]:
        """The layouts, with names for the classes that a renaming gives by number."""

        def by_name(layout: Layout) -> Layout:
            sides = (renamed(side, CLASSES) for side in (layout.rename, layout.rename.values()))
            return msgspec.structs.replace(layout, rename=dict(zip(*sides, strict=True)))

        labels, results = super().layouts()
        return by_name(labels), by_name(results)


def _completed(loaded: LoadedBoxes) -> LoadedBoxes:
    """The rows with named classes, decoded masks, and the boxes that slices and diagnoses use."""
    boxes = replace(loaded.boxes, classes=renamed(loaded.boxes.classes, CLASSES))
    masks = masks_of(boxes, loaded.where)
    return loaded._replace(boxes=boxes.with_columns(box2d=masks.box), extra=masks)


def _text_folder(side: Input) -> Folder:
    folder = side.folder()
    if not folder.ending(".txt") and folder.ending(".png"):
        raise DetbenchError(
            f"{folder.where} holds masks as PNG images, which are not read. Give the text form, "
            "which the benchmarks offer as instances_txt"
        )
    return text_folder(side)


def _from_files(folder: Folder, wanted: Collection[str]) -> Source:
    files = mot.find_gt(folder, wanted, val_half=False)
    last: dict[str, int] = {}
    # The test split has other sequences of the same names, and no labels.
    for split in ("training", "train", "val"):
        for member in folder.ending(f"evaluate_mots.seqmap.{split}"):
            last |= kitti.read_seqmap(member)
    last |= {name: mot.sequence_length(f.seqinfo) for name, f in files.items() if f.seqinfo}
    lengths = {name: frame + 1 for name, frame in last.items()}
    readers = {
        name: partial(read_with_length, partial(mots.read_tracks, paths.rows), lengths.get(name))
        for name, paths in files.items()
    }
    is_challenge = any(paths.rows.stem == "gt" for paths in files.values())
    return of_sequences(readers, Files(), rule_set=CHALLENGE if is_challenge else "")


def _open_labels(side: Input, options: MotsOptions) -> Source:
    listed = options.last_frames or {}
    source = side.parquet_or_arrays() or _from_files(_text_folder(side), listed)
    lengths = {name: last + 1 for name, last in listed.items() if last is not None}
    return with_seqmap_lengths(source, lengths).amended(_completed)


def _open_results(side: Input, options: MotsOptions, labels: Source | None) -> Source:
    if source := side.parquet_or_arrays():
        return source.amended(_completed)
    folder = _text_folder(side)
    files = text_files(folder, ["data"], labels.units.tolist() if labels else ())
    readers = {name: partial(mots.read_tracks, member) for name, member in files.items()}
    return of_sequences(readers, Files(files, folder.is_one_file)).amended(_completed)


def _renamed(boxes: Boxes, layout: Layout, native: BoxFormat) -> Boxes:
    """Apply a layout, of which only the names of classes bear on masks."""
    return replace(boxes, classes=renamed(boxes.classes, layout.rename))


def _rules(options: MotsOptions, labels: Source) -> Mots:
    is_named = all(name.upper().startswith("MOTS") for name in labels.units.tolist())
    given = options.benchmark or labels.origin.rule_set or (CHALLENGE if is_named else KITTI)
    known = Mots(given).classes
    chosen = replace(options, classes=list(renamed(options.classes or known, CLASSES))).among(known)
    return Mots(given, tuple(chosen))


BENCHMARK = Benchmark(
    name="mots",
    help=HELP,
    unit=Sequences(first_frame=0),
    options=MotsOptions,
    open=labels_first(_open_labels, _open_results),
    rules=_rules,
    protocols={"mots": Mots},
    columns=(MASK, MASK_SIZE),
    to_internal=_renamed,
)
