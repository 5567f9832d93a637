"""LVIS: its options and readers."""

import codecs
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from detbench.base.arrays import Array, Flags, distinct
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.benchmarks.images import labels as image_labels
from detbench.benchmarks.images import results as image_results
from detbench.benchmarks.images.coco_style import with_areas
from detbench.benchmarks.images.options import COLUMNS, ImageOptions
from detbench.benchmarks.lvis.rules import IOU_TYPES, PER_CATEGORY, Fixed, Lvis, Standard
from detbench.benchmarks.readers import format_of
from detbench.data.boxes import locate
from detbench.data.columns import FREQUENCY, IGNORE, LISTING, MASK, MASK_SIZE
from detbench.data.masks import masks_of
from detbench.formats import coco_masks, lvis
from detbench.formats.folders import Member
from detbench.formats.source import ImageLabels, LoadedBoxes, Source, of_frames
from detbench.pipeline.benchmark import Benchmark, Extras, Input, Sides
from detbench.pipeline.options import option
from detbench.pipeline.units import Frames

PROTOCOLS = ("standard", "fixed")
HELP = """Score boxes or masks by the LVIS rules: federated AP, or fixed AP.

GT is LVIS's JSON. RESULTS is a COCO list of results, or for boxes any format that `detbench coco`
reads. Either may be a Parquet data set.

\b
Examples:
  detbench lvis lvis_v1_val.json detections.json
  detbench lvis lvis_v1_val.json masks.json --iou-type segm
  detbench lvis lvis_v1_minival.json predictions.json --protocol fixed
"""


@dataclass(frozen=True, kw_only=True)
class LvisOptions(ImageOptions):
    prefers_json: ClassVar[bool] = True

    iou_type: str = option("bbox", IOU_TYPES, "What is compared. [default: bbox]")
    protocol: str = option(
        "standard", PROTOCOLS, "Cap each image at 300, or each category. [default: standard]"
    )
    dets_per_category: int | None = option(
        None, int, f"The cap of --protocol fixed. [default: {PER_CATEGORY}]", "N"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dets_per_category is not None and self.protocol != "fixed":
            raise DetbenchError("--dets-per-category goes with --protocol fixed")

    @property
    def shape(self) -> str:
        return self.iou_type


def _completed(loaded: LoadedBoxes) -> LoadedBoxes:
    """The rows with masks as columns, however they came, and with the masks' boxes if no others."""
    boxes = loaded.boxes
    if loaded.extra is not None:
        boxes = boxes.with_columns(**coco_masks.of_rows(boxes, loaded.extra).columns())
    if "box2d" not in boxes and "mask" in boxes:
        masks = masks_of(boxes, loaded.where)
        area = boxes.columns.get("area", masks.area.astype(float))
        boxes = boxes.with_columns(box2d=masks.box, area=area)
    return loaded._replace(boxes=boxes, extra=None)


def _listing(side: Input, options: LvisOptions) -> Member | list[Any] | None:
    """The results, if they are a plain list that has the labels' own ids."""
    if options.by_file_name or options.of_yolo.names:
        return None
    if not side.is_path:
        return side.given if isinstance(side.given, list) else None
    member = image_results.json_in(side.folder(streamed=True), options)
    # A pipe can be read only once, so only a file with a telling name is looked at beforehand.
    if member is None or not member.name.lower().endswith(".json"):
        return None
    texts = (piece.removeprefix(codecs.BOM_UTF8).lstrip() for piece in member.pieces(4096))
    return member if next(filter(None, texts), b"").startswith(b"[") else None


def _verifier(gt: ImageLabels) -> lvis.Wanted:
    """A test by ids of which results may be scored. The others' masks are never needed."""
    boxes, classes = gt.boxes, len(gt.category_ids)
    known = distinct(boxes.frame * classes + boxes.label)

    def wanted(images: Array, categories: Array) -> Flags:
        frame, label = locate(boxes.frames, images), locate(gt.category_ids, categories)
        flags: Flags = (label >= 0) & (locate(known, frame * classes + label) >= 0)
        return flags

    return wanted


def _on_labelled_images(dt: LoadedBoxes, gt: ImageLabels) -> LoadedBoxes:
    """The results on labelled images, since those of val are often scored on its part minival."""
    frames = dt.boxes.frames
    place = locate(gt.boxes.frames, frames)
    if (place >= 0).all() or (place < 0).all():
        return dt
    boxes = dt.boxes.on_frames(frames[place >= 0])
    message = (
        "The results are for a larger set than the labels, as with minival: left out those on "
        f"{pluralise(int((place < 0).sum()), 'image')} that the labels lack, before any cap. The "
        "lvis package refuses such a file. If the labels are the wrong ones, the figures mean "
        "nothing."
    )
    left_out = {"image not in the labels": len(dt.boxes) - len(boxes)}
    return dt._replace(boxes=boxes, notes=[Note("larger-set", message)], left_out=left_out)


def _open_results(
    results: Input, options: LvisOptions, opened: image_labels.OpenLabels | None
) -> Source:
    form = format_of(results, image_labels.own_formats(results, options), streamed=True)
    is_other = options.columns or (form and form.name != "coco")
    listing, gt = None if is_other else _listing(results, options), opened[1] if opened else None
    if listing is None or (gt and gt.numbering is None):
        return image_results.open_results(results, options, opened).amended(_completed)
    by_ids = gt and len(gt.category_ids) and not any(s.rename for s in options.layouts())
    with_masks = options.iou_type == "segm"
    wanted = _verifier(gt) if gt and by_ids and with_masks else None
    dt = lvis.read_results(listing, gt, with_masks, wanted)
    dt = _on_labelled_images(dt, gt) if gt else dt
    return of_frames(dt, box_format="xywh", by_number=True)


def _open(gt: Input | None, results: Input | None, options: LvisOptions) -> Sides:
    opened = (
        gt.once(partial(image_labels.open_labels, gt, results, options, lvis.read_gt))
        if gt
        else None
    )
    labels = opened[0].amended(_completed) if opened else None
    return labels, _open_results(results, options, opened) if results else None


def _rules(options: LvisOptions, labels: Source) -> Lvis:
    classes = options.among(labels.origin.classes)
    if options.protocol == "standard":
        return Standard(classes, options.iou_type)
    cap = PER_CATEGORY if options.dets_per_category is None else options.dets_per_category
    return Fixed(classes, options.iou_type, cap)


BENCHMARK = Benchmark(
    name="lvis",
    help=HELP,
    unit=Frames("image"),
    options=LvisOptions,
    open=_open,
    rules=_rules,
    protocols={"lvis/standard": Standard, "lvis/fixed": Fixed},
    columns=(*COLUMNS, LISTING, FREQUENCY, IGNORE, MASK, MASK_SIZE),
    to_internal=with_areas,
    extras=Extras(reading_options=("iou_type",)),
)
