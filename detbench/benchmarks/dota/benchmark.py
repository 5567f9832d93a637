"""DOTA task 1: its rules, options and readers. docs/dota.md states the rules."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Flags, Ints, IntTable
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import PathLike
from detbench.base.notes import Cure, Finding, Note
from detbench.base.parallel import cached_property
from detbench.benchmarks.images.coco_style import VocStyleRules
from detbench.benchmarks.readers import format_of, open_other
from detbench.benchmarks.summaries import class_metrics, class_rows
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, View
from detbench.core.detection.rules import (
    ELEVEN_LEVELS,
    HUNDRED_AND_ONE_LEVELS,
    ClassCurves,
    mean_over_classes,
)
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, MetricSpecs
from detbench.core.rules import ExclusionWarning, ExclusionWarnings, InputRequirements, Report
from detbench.core.text import Sheet
from detbench.data import overlaps
from detbench.data.batch import Inside, Paired
from detbench.data.boxes import Boxes, locate
from detbench.data.columns import QUAD, column
from detbench.data.layout import LARGEST_FRACTION, BoxFormat, Layout, renamed
from detbench.data.overlaps import Pairs, quad_ious, shared_rectangles
from detbench.formats import oriented, yolo
from detbench.formats.recognise import text_files
from detbench.formats.source import LoadedBoxes, Source, of_frames, with_notes
from detbench.kernels.matching import match_coco, match_voc
from detbench.pipeline.benchmark import Benchmark, Extras, Input, labels_first
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import Needs, Options, option
from detbench.pipeline.units import Frames

VERSIONS = ("1.0", "1.5")
_FIELDS = ("AP_11point", "AP_all", "AP50_95")
_ABOVE_HALF = float(np.nextafter(0.5, 1))
_THRESHOLDS = np.arange(50, 100, 5) / 100
_OFFICIAL = ClassCurves(ELEVEN_LEVELS, 0.0, slice(1))
_AS_IN_COCO = ClassCurves(HUNDRED_AND_ONE_LEVELS, 0.0, slice(1, None))
_ADDED_IN_1_5 = "container-crane"
_KIT_CLASSES = (
    "plane baseball-diamond bridge ground-track-field small-vehicle large-vehicle ship "
    "tennis-court basketball-court storage-tank soccer-ball-field roundabout harbor swimming-pool "
    "helicopter"
)
_FORMATS = ("dota", "yolo-obb")
_SAMPLED = 50  # images, which show whether a side is in fractions
_OWN = ("yolo-obb", "dota")
HELP = """Score oriented boxes by the rules of DOTA's task 1.

GT holds a file for each image, of `x1 y1 ... x4 y4 class difficult`, and RESULTS a file
Task1_<class>.txt for each class, of `image score x1 y1 ... x4 y4`. Either may instead be YOLO-OBB
text, JSON, a labelling tool's export or a table. The classes are those of the labels.

\b
Examples:
  detbench dota val/labelTxt/ Task1_results.zip
  detbench dota labels/val/ predictions/ --names data.yaml
"""
# The image, the scale or size, and the tile's left and top.
_TILE = re.compile(r"(.+?)__[\d.]+__\d+___\d+")


class Dota(VocStyleRules, frozen=True, tag="dota", tag_field="protocol"):
    """The rules of DOTA's kit, which are the first variant. The others are COCO's matching."""

    version: str

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        dict.fromkeys(_FIELDS, SCORE), default_keys=["all/*"], main="AP_all"
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "difficult"): ExclusionWarning(0.5, "--version 1.5 counts difficult objects too.")
    }

    def __post_init__(self) -> None:
        if self.version not in VERSIONS:
            raise DetbenchError(f"version must be {' or '.join(VERSIONS)}, not {self.version!r}")
        super().__post_init__()

    @property
    def requirements(self) -> InputRequirements:
        # Tiling tools write 2 on the objects that they cut.
        columns = {"difficult": "Under version 1.0, any value but 0 marks a difficult object."}
        return InputRequirements(
            ("bbox",), self.class_names, columns=columns, ranges={"difficult": (0, 2)}
        )

    @property
    def variants(self) -> list[str]:
        return ["", *(f"{iou:g}" for iou in _THRESHOLDS)]

    def overlaps(
        self, paired: Paired, geometry: str, groups: tuple[Ints, Ints] | None = None
    ) -> Pairs:
        near = shared_rectangles(paired.results, paired.gt, groups=groups)
        pairs = quad_ious(near, paired.results["quad"], paired.gt["quad"])
        # Whole-pixel corners often give exactly a threshold, where rounding must not decide.
        return pairs._replace(value=pairs.value.round(12))

    def counts(self, paired: Paired) -> Flags:
        return super().counts(paired) | (self.version != "1.0")

    def candidates(self, paired: Paired, dt_class: Ints, gt_class: Ints) -> Pairs:
        pairs = self.overlaps(paired, "quad", (dt_class, gt_class))
        return pairs.where(pairs.value >= 0.5)

    def outcomes(self, order: Ints, pairs: Pairs, inside: Inside) -> tuple[Array, Array]:
        candidates = pairs.by_first(len(inside.results))
        official, matched_gt = match_voc(order, *candidates, _ABOVE_HALF, *inside)
        # As in the kit, a label that does not count excuses any number of detections.
        roles = ~inside.labels, inside.labels[:, None], inside.results[:, None]
        as_in_coco, _ = match_coco(order, *candidates, _THRESHOLDS, *roles, 0)
        return np.hstack([official, as_in_coco]), matched_gt

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [_OFFICIAL, _AS_IN_COCO]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        official = np.asarray(ledger.curves_for(_OFFICIAL, weights))[:, :, 0]
        as_in_coco = np.asarray(ledger.curves_for(_AS_IN_COCO, weights))
        by_field = official[..., 0], official[..., 1], as_in_coco[..., 0].mean(axis=-1)
        fields = dict(zip(_FIELDS, by_field, strict=True))
        means = {field: mean_over_classes(values) for field, values in fields.items()}
        return class_metrics(means, self.class_names, fields)

    def views(self, ledger: DetectionLedger) -> list[View]:
        return [View(0, "", "quad", [_ABOVE_HALF] * len(self.class_names), "IoU above 0.5")]

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        return {"protocol": "dota", "version": self.version}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        rows = class_rows(ledger, metrics, _FIELDS, with_mean=True)
        title = f"DOTA v{self.version} task 1, AP in per cent, images: {len(ledger.units):,}"
        caption = (
            "The official figure is 11-point; it and all-point need an IoU above 0.5.\n"
            "AP50_95 is COCO's mean over IoU 0.5 to 0.95, on the same outlines."
        )
        sheet = Sheet(title, ["class", "labels", "11-point", "all-point", "AP50_95"], rows, caption)
        return Report([f"all/{field}" for field in _FIELDS], [sheet], self._notes(ledger))

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        labelled = {name.casefold() for name, sizes in ledger.by_class().items() if sizes.labels}
        listed = _KIT_CLASSES.split() + ([_ADDED_IN_1_5] if self.version == "1.5" else [])
        notes = []
        if labelled and labelled < set(listed):
            message = (
                f"The mean is over the {len(labelled)} of DOTA's {len(listed)} classes that have a "
                f"label that counts. The kit would add an AP of 0 for each of the others "
                f"({first_few(name for name in listed if name not in labelled)})."
            )
            notes.append(Note("kit-differs", message))
        if _ADDED_IN_1_5 in labelled and self.version == "1.0":
            effect = "count difficult objects, as version 1.5 does"
            cure = Cure(effect, {"version": "1.5"}, "as the labels show")
            message = f"The labels have {_ADDED_IN_1_5}, which version 1.0 lacks."
            notes.append(Finding("version", message, (cure,)))
        return notes


@dataclass(frozen=True, kw_only=True)
class DotaOptions(Options):
    layout_fields: ClassVar[tuple[str, ...]] = ("image_size",)

    version: str | None = option(
        None, VERSIONS, "1.5 counts difficult objects too. [default: the one of the labels]"
    )
    format: str | None = option(
        None, _FORMATS, "The text format of both sides. [default: the one that each fits]"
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

    @property
    def needs(self) -> Needs:
        return Needs(("quad",))

    @property
    def image_size(self) -> tuple[float, float] | None:
        """The one size of all images, wherever it was given."""
        labels, results = self.layouts()
        return labels.image_size or results.image_size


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


def _open_other(side: Input, options: DotaOptions, labels: Source | None = None) -> Source | None:
    names, is_stated = options.class_list, bool(options.format)
    return open_other(side, options, _OWN, labels, class_list=names, is_stated=is_stated)


def _is_yolo(side: Input, options: DotaOptions, otherwise: bool = False) -> bool:
    if options.format:
        return options.format == "yolo-obb"
    form = format_of(side, _OWN)
    return form.name == "yolo-obb" if form else otherwise


def _in_fractions(source: Source) -> bool:
    return bool(
        0
        < source.reader(source.units[:_SAMPLED])().boxes["quad"].max(initial=0)
        <= LARGEST_FRACTION
    )


def _open_labels(side: Input, options: DotaOptions) -> Source:
    source = _open_other(side, options)
    if source is None:
        folder, is_yolo = side.folder(), _is_yolo(side, options)
        files = text_files(folder, ["labelTxt", "labels", "val"])
        read = partial(oriented.read_yolo, is_result=False) if is_yolo else oriented.read_labels
        source = of_frames(read(files, where=folder.where), names_files=is_yolo)
    if options.image_size and _in_fractions(source):
        source = source.with_origin(implied=Layout(image_size=options.image_size))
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


def _with_image_size(results: Source, labels: Source, options: DotaOptions) -> Source:
    """The results under the one image size, which serves whichever side is in fractions."""
    size = Layout(image_size=options.image_size)
    if _in_fractions(results):
        return results.with_origin(implied=size)
    if not _in_fractions(labels):
        return results
    if not options.image_size and len(results.reader(results.units[:_SAMPLED])().boxes):
        raise DetbenchError(
            "the labels are in fractions of the image, and the results in pixels; pass "
            "--image-size WIDTH HEIGHT"
        )
    return results.with_origin(applied=size)


def _open_results(side: Input, options: DotaOptions, labels: Source | None) -> Source:
    source = _open_other(side, options, labels)
    if source is None:
        folder = side.folder()
        images = labels.units.astype(str).tolist() if labels else []
        # A model that found nothing leaves an empty folder of YOLO files.
        if not _is_yolo(side, options, bool(labels and _in_fractions(labels))):
            source = of_frames(oriented.read_results(text_files(folder), images, folder.where))
        else:
            files = text_files(folder, ["labels"], images) if folder.members else {}
            source = of_frames(oriented.read_yolo(files, True, folder.where))
    source = _with_image_size(source, labels, options) if labels else source
    source = source.amended(partial(_completed, options.class_list))
    return with_notes(source, _check_tiles(labels, source)) if labels else source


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
