"""MOTSChallenge and KITTI MOTS: their rules, options and readers. See docs/mots.md.

KITTI counts frames from 0 and MOTSChallenge from 1. A length here is the last frame plus one.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, TypeVar

import msgspec
import numpy as np

from detbench.base.arrays import Array, Flags, IntTable
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.base.parallel import cached_property
from detbench.benchmarks.readers import open_other
from detbench.benchmarks.text_sources import read_with_length, text_folder, with_seqmap_lengths
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, MetricSpecs
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.tracking.ledger import TrackingLedger
from detbench.core.tracking.rules import METRIC_SPECS, Preprocessed, TrackingRules, frame_count
from detbench.core.tracking.sequence import Tracks, check_ids
from detbench.data.batch import Batch
from detbench.data.boxes import Boxes
from detbench.data.columns import MASK, MASK_SIZE
from detbench.data.layout import BoxFormat, Layout, renamed
from detbench.data.masks import Masks, masks_of
from detbench.data.overlaps import shared_rectangles, union_ratio
from detbench.formats import kitti, mot
from detbench.formats.delimited import read_names
from detbench.formats.folders import Folder, one_file
from detbench.formats.recognise import text_files
from detbench.formats.source import Files, LoadedBoxes, Source, of_sequences
from detbench.pipeline.benchmark import Benchmark, Input, labels_first
from detbench.pipeline.join import Selection, seqmap_names
from detbench.pipeline.options import Needs, SequenceOptions, option
from detbench.pipeline.units import Sequences

Value = TypeVar("Value")

CHALLENGE, KITTI = RULE_SETS = ("MOTSChallenge", "KITTI-MOTS")
REGION = "ignored region"
CLASSES = {"1": "car", "2": "pedestrian", "10": REGION}
# CLEAR's figures have names of their own when they are of masks.
_MASK_NAMES = {"sMOTA": "sMOTSA", "MOTA": "MOTSA", "MOTP": "MOTSP"}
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


def _with_mask_names(values: dict[str, Value]) -> dict[str, Value]:
    keys = (key.rpartition("/") for key in values)
    return values | {
        f"{owner}/{_MASK_NAMES[field]}": values[f"{owner}/{field}"]
        for owner, _, field in keys
        if field in _MASK_NAMES
    }


class MotsLedger(TrackingLedger):
    """A tracking ledger that also gives CLEAR's figures under their names for masks."""

    def resample(self, weights: IntTable) -> dict[str, Array]:
        return _with_mask_names(super().resample(weights))

    def metrics(self) -> Metrics:
        return _with_mask_names(super().metrics())


class Mots(TrackingRules, frozen=True):
    """TrackEval's rules for masks. `benchmark` is one of `RULE_SETS`."""

    benchmark: str
    chosen: tuple[str, ...] = ()  # the classes to score, unless all the benchmark's

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        {**METRIC_SPECS.fields, **dict.fromkeys(_MASK_NAMES.values(), SCORE)},
        default_keys=METRIC_SPECS.default_keys,
        main=METRIC_SPECS.main,
        switches=METRIC_SPECS.switches,
        between=["sequence"],
    )
    ledger_type: ClassVar[type[TrackingLedger]] = MotsLedger
    shown: ClassVar[str] = (
        "HOTA DetA AssA LocA sMOTSA MOTSA MOTSP IDF1 CLR_FP CLR_FN IDSW Frag MT ML GT_Dets"
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "class not scored"): ExclusionWarning(
            0.25, "Field 3 is 1 for a car and 2 for a pedestrian; only KITTI-MOTS scores cars."
        ),
        ("results", "class not scored"): ExclusionWarning(
            0.5, "Field 3 is 1 for a car and 2 for a pedestrian; --rename OLD=NEW maps another."
        ),
    }

    def __post_init__(self) -> None:
        if self.benchmark not in RULE_SETS:
            raise DetbenchError(f"the benchmark must be {' or '.join(RULE_SETS)}")

    @property
    def classes(self) -> tuple[str, ...]:
        official = ("car", "pedestrian") if self.benchmark == KITTI else ("pedestrian",)
        return self.chosen or official

    @property
    def requirements(self) -> InputRequirements:
        return InputRequirements(("bbox",), self.classes, False, regions=[REGION])

    def preprocess(self, sequence: Batch) -> Preprocessed:
        first, paired = int(self.benchmark == CHALLENGE), sequence.paired()
        length = None if sequence.length is None else sequence.length - first
        frames = frame_count(replace(sequence, length=length), first)
        gt, dt, wheres = paired.gt, paired.results, (sequence.gt_where, sequence.results_where)
        _check_sizes(gt, dt, wheres)
        gt_masks: Masks = sequence.gt_extra or masks_of(gt, wheres[0])
        dt_masks: Masks = sequence.results_extra or masks_of(dt, wheres[1])
        is_region = gt.is_class([REGION])
        _check_apart(gt, gt_masks, is_region, wheres[0])
        _check_apart(dt, dt_masks, np.zeros(len(dt), bool), wheres[1])
        near = shared_rectangles(gt, dt)
        shared = gt_masks.shared(dt_masks, near.where(~is_region[near.first]))
        pairs = union_ratio(shared, gt_masks.area.astype(float), dt_masks.area.astype(float))
        regions = gt_masks.take(is_region), gt.frame[is_region]
        # A mask that matches has at least half of its pixels on an object, so it is never excused.
        excused = 2 * dt_masks.covered(dt.frame, *regions, len(gt.frames)) > dt_masks.area
        tracks, by_class = Tracks.of(paired, pairs), {}
        for name in self.classes:
            by_class[name] = tracks.keep(gt.is_class([name]), dt.is_class([name]) & ~excused)
            check_ids(gt, by_class[name].gt.rows, wheres[0])
            check_ids(dt, np.flatnonzero(dt.is_class([name])), wheres[1])
        scored = dt.is_class(self.classes)
        reasons: tuple[Reasons, Reasons] = (
            {REGION: is_region, "class not scored": True},
            {"class not scored": ~scored, REGION: True},
        )
        counters = {"excused": int(excused[scored].sum())}
        return Preprocessed(paired, frames, by_class, counters, reasons)

    def title(self, ledger: TrackingLedger) -> str:
        return f"{self.benchmark} rules"

    def signature(self, ledger: TrackingLedger) -> dict[str, object]:
        return {"protocol": "mots", "benchmark": self.benchmark}

    def report(self, ledger: TrackingLedger, metrics: Metrics) -> Report:
        ranking = ["HOTA", "sMOTSA"] if self.benchmark == KITTI else ["sMOTSA", "HOTA"]
        fields = [*ranking, "IDF1", "IDSW"]
        headline = [f"{name}/COMBINED/{field}" for name in self.classes for field in fields]
        message = (
            f"{self.title(ledger)}, with frames from {int(self.benchmark == CHALLENGE)}. "
            f"Preprocessing removed {pluralise(ledger.counters['excused'], 'mask')} lying mostly "
            "in an ignored region."
        )
        report = super().report(ledger, metrics)
        return Report(headline, report.sheets, [*report.notes, Note("rules", message)])


def _check_sizes(gt: Boxes, dt: Boxes, wheres: tuple[str, str]) -> None:
    """Refuse masks of another size than the first label's, since a video's frames have one."""
    usual = (gt if len(gt) else dt)["mask_size"][:1]
    for boxes, where in zip((gt, dt), wheres, strict=True):
        if len(boxes) and (odd := (boxes["mask_size"] != usual).any(axis=1)).any():
            row, (height, width) = odd.argmax(), usual[0].tolist()
            size = boxes["mask_size"][row].tolist()
            advice = (
                "Height comes before width"
                if size == [width, height]
                else "Resize the masks to the frames of the video before encoding them"
            )
            raise DetbenchError(
                f"{where}, {boxes.row_word} {boxes.row[row]}: the mask is {size[0]} high and "
                f"{size[1]} wide, but the first {'label' if len(gt) else 'mask'} of the sequence "
                f"is {height} high and {width} wide. {advice}"
            )


def _check_apart(boxes: Boxes, masks: Masks, is_region: Flags, where: str) -> None:
    """Refuse masks that share pixels. Only ignored regions may, and only with each other."""
    near = shared_rectangles(boxes, boxes)
    wanted = (near.first < near.second) & ~(is_region[near.first] & is_region[near.second])
    first, second, pixels = masks.shared(masks, near.where(wanted))
    if len(pixels):
        others = f" (and {pluralise(len(pixels) - 1, 'more such pair')})" if len(pixels) > 1 else ""
        raise DetbenchError(
            f"{where}, {boxes.row_word}s {boxes.row[first[0]]} and {boxes.row[second[0]]}: these "
            f"masks of frame {boxes.frames[boxes.frame[first[0]]]} share "
            f"{pluralise(int(pixels[0]), 'pixel')}{others}. The masks of a frame may not overlap, "
            "whatever their classes: give each pixel to one of them, such as the more confident"
        )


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

    @property
    def needs(self) -> Needs:
        return Needs(("mask",), (), REGION)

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
        name: partial(read_with_length, partial(mot.read_tracks, paths.rows), lengths.get(name))
        for name, paths in files.items()
    }
    is_challenge = any(paths.rows.stem == "gt" for paths in files.values())
    return of_sequences(readers, Files(), rule_set=CHALLENGE if is_challenge else "")


def _open_labels(side: Input, options: MotsOptions) -> Source:
    listed = options.last_frames or {}
    source = open_other(side, options, ["mots"]) or _from_files(_text_folder(side), listed)
    lengths = {name: last + 1 for name, last in listed.items() if last is not None}
    return with_seqmap_lengths(source, lengths).amended(_completed)


def _open_results(side: Input, options: MotsOptions, labels: Source | None) -> Source:
    if source := open_other(side, options, ["mots"], labels):
        return source.amended(_completed)
    folder = _text_folder(side)
    files = text_files(folder, ["data"], labels.units.tolist() if labels else ())
    readers = {name: partial(mot.read_tracks, member) for name, member in files.items()}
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
