"""A drop-in for torchmetrics' `MeanAveragePrecision`. It needs the `torch` extra."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from pycocotools import mask
from pycocotools.coco import COCO

from detbench.base.arrays import Array, as_array
from detbench.base.errors import DetbenchError, needs_extra, pluralise
from detbench.compat.pycocotools import COCOeval
from detbench.data.boxes import finite_array, name_array, whole_numbers
from detbench.data.layout import CHOICES
from detbench.formats import bitmaps

_LENGTH_BYTES = 8


class Objects(msgspec.Struct, array_like=True):
    """One side of an image. Boxes are x, y, width and height; an area of 0 is not stated."""

    labels: list[int]
    boxes: list[list[float]] | None
    masks: list[dict[str, Any]] | None
    scores: list[float]
    crowds: list[float]
    areas: list[float]


class Image(msgspec.Struct, array_like=True):
    """Both sides of an image. `place` counts the images that its process was given before it."""

    place: int
    preds: Objects
    target: Objects

    def packed(self) -> bytearray:
        data = msgspec.msgpack.encode(self)
        return bytearray(len(data).to_bytes(_LENGTH_BYTES, "little") + data)


def unpacked(data: bytes) -> list[Image]:
    """The images of all processes, taking one from each in turn, as torchmetrics orders them."""
    images, start, decoder = [], 0, msgspec.msgpack.Decoder(Image)
    while start < len(data):
        body = start + _LENGTH_BYTES
        start = body + int.from_bytes(data[start:body], "little")
        images.append(decoder.decode(data[body:start]))
    return sorted(images, key=lambda image: image.place)


def _sized(boxes: Any, box_format: str) -> list[list[float]]:
    """Boxes as x, y, width and height, in the tensor's type, whose rounding can decide a match."""
    if not len(boxes) or not boxes.numel():
        return []
    if boxes.shape[1:] != (4,):
        raise DetbenchError(f"boxes must have shape (N, 4), not {tuple(boxes.shape)}")
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "cxcywh":
        first, second = first - 0.5 * second, first + 0.5 * second
    sides = second if box_format == "xywh" else second - first
    rows: list[list[float]] = np.hstack([as_array(first), as_array(sides)]).astype(float).tolist()
    return rows


def objects_of(item: Any, iou_types: Sequence[str], box_format: str, is_scored: bool) -> Objects:
    needed = ["labels", *({"bbox": "boxes", "segm": "masks"}[kind] for kind in iou_types)]
    if is_scored:
        needed.append("scores")
    if not isinstance(item, Mapping):
        raise DetbenchError(f"expected a dict of tensors, not {type(item).__name__}")
    for key in needed:
        if not hasattr(item.get(key), "detach") or not item[key].ndim:
            raise DetbenchError(f"{key!r} must be a tensor with a row for each object")
    labels = name_array(item["labels"], "labels").tolist()

    def numbers(key: str, is_read: bool) -> list[float]:
        given = as_array(item[key]) if is_read and key in item else np.zeros(len(labels))
        if given.shape != (len(labels),):
            raise DetbenchError(
                f"{key} has shape {given.shape}, but there are {len(labels)} labels"
            )
        values: list[float] = given.astype(float).tolist()
        return values

    boxes = _sized(item["boxes"].detach().cpu(), box_format) if "boxes" in needed else None
    masks = bitmaps.encoded(item["masks"]) if "masks" in needed else None
    for key, rows in (("boxes", boxes), ("masks", masks)):
        if rows is not None and len(rows) != len(labels):
            raise DetbenchError(f"{key} has {len(rows)} rows, but there are {len(labels)} labels")
    stated = numbers("iscrowd", not is_scored), numbers("area", not is_scored)
    return Objects(labels, boxes, masks, numbers("scores", is_scored), *stated)


def _annotations(objects: Objects, by_mask: bool) -> Iterator[dict[str, Any]]:
    for row, (label, area) in enumerate(zip(objects.labels, objects.areas, strict=True)):
        annotation = {
            "category_id": label,
            "score": objects.scores[row],
            "iscrowd": objects.crowds[row],
        }
        box = objects.boxes[row] if objects.boxes else []
        outline = objects.masks[row] if objects.masks else None
        if not area > 0:
            area = float(mask.area(outline)) if by_mask else box[2] * box[3]
        yield annotation | {"bbox": box, "segmentation": outline, "area": area}


def indexed(sides: Sequence[Objects], classes: list[int] | None, by_mask: bool) -> Any:
    """A `COCO` object. With no `classes` all objects are of one; `by_mask` decides the areas."""
    images, annotations = [], list[dict[str, Any]]()
    for image, objects in enumerate(sides):
        # With masks alone, torchmetrics lists no image that has none.
        if objects.boxes is None and not objects.masks:
            continue
        height, width = objects.masks[0]["size"] if objects.masks else (0, 0)
        images.append({"id": image, "height": height, "width": width})
        for annotation in _annotations(objects, by_mask):
            annotation["id"], annotation["image_id"] = len(annotations) + 1, image
            if classes is None:
                annotation["category_id"] = 0
            annotations.append(annotation)
    categories = [{"id": label} for label in ([0] if classes is None else classes)]
    coco = COCO()
    coco.dataset = {"images": images, "annotations": annotations, "categories": categories}
    coco.createIndex()
    return coco


with needs_extra("torch"):
    import torch
    from torchmetrics import Metric
    from torchmetrics.utilities import dim_zero_cat

__all__ = ["MeanAveragePrecision"]

_SIZES = ("small", "medium", "large")


def _one_of(name: str, value: Any, choices: Sequence[object]) -> Any:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise DetbenchError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
    return value


def _grid(name: str, given: Any, *usual: float) -> list[float]:
    """The given thresholds, or else torchmetrics' own grid, in float32."""
    listed: list[float] = [] if given is None else finite_array(given, name).tolist()
    return listed or torch.linspace(*usual).tolist()


def _mean(values: Array) -> float:
    return float(values[values > -1].mean()) if (values > -1).any() else -1.0


def _floats(values: Any) -> Any:
    return torch.tensor(values, dtype=torch.float32)


class MeanAveragePrecision(Metric):  # type: ignore[misc]
    """COCO's metrics, with the arguments and the result keys of torchmetrics' class."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    warn_on_many_detections = True

    def __init__(
        self,
        box_format: str = "xyxy",
        iou_type: str | Sequence[str] = "bbox",
        iou_thresholds: list[float] | None = None,
        rec_thresholds: list[float] | None = None,
        max_detection_thresholds: list[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: str = "macro",
        backend: str = "pycocotools",
        **kwargs: Any,
    ) -> None:
        try:
            super().__init__(**kwargs)
        except ValueError as error:
            raise DetbenchError(str(error)) from error
        kinds = iou_type if isinstance(iou_type, (tuple, list)) and iou_type else [iou_type]
        self.iou_type = tuple(_one_of("iou_type", kind, ("bbox", "segm")) for kind in kinds)
        self.box_format = _one_of("box_format", box_format, CHOICES["box_format"])
        self.iou_thresholds = _grid("iou_thresholds", iou_thresholds, 0.5, 0.95, 10)
        self.rec_thresholds = _grid("rec_thresholds", rec_thresholds, 0.0, 1.0, 101)
        name, caps = "max_detection_thresholds", max_detection_thresholds
        whole = whole_numbers(finite_array([1, 10, 100] if caps is None else caps, name), name)
        if len(whole) != 3 or whole.min() < 1:
            raise DetbenchError(f"{name} must be three numbers above 0, not {caps!r}")
        self.max_detection_thresholds = sorted(whole.tolist())
        self.class_metrics = _one_of("class_metrics", class_metrics, (False, True))
        self.extended_summary = _one_of("extended_summary", extended_summary, (False, True))
        self.average = _one_of("average", average, ("macro", "micro"))
        self.backend = _one_of("backend", backend, ("pycocotools", "faster_coco_eval"))
        # Bytes gather in one exchange on any device, however the images were shared out.
        self.add_state("images", default=[], dist_reduce_fx="cat")
        self.reset()

    def reset(self) -> None:
        super().reset()
        # A process that gets no image must still offer a tensor of the right type.
        self.images = [torch.zeros(0, dtype=torch.uint8, device=self.device)]

    def update(
        self, preds: Sequence[Mapping[str, Any]], target: Sequence[Mapping[str, Any]]
    ) -> None:
        """Add a batch: for each image, a dict of tensors on each side."""
        dt, gt = self._read("preds", preds), self._read("target", target)
        if len(dt) != len(gt):
            raise DetbenchError(f"preds has {len(dt)} images, and target {len(gt)}")
        most = self.max_detection_thresholds[-1]
        if self.warn_on_many_detections and any(len(objects.labels) > most for objects in dt):
            warnings.warn(
                f"An image has more than {most} detections, and only the best {most} of each class "
                "count. Raise max_detection_thresholds, or set warn_on_many_detections to False.",
                stacklevel=3,
            )
        for sides in zip(dt, gt, strict=True):
            packed = Image(len(self.images), *sides).packed()
            self.images.append(torch.frombuffer(packed, dtype=torch.uint8).to(self.device))

    def _read(self, name: str, items: Any) -> list[Objects]:
        if not isinstance(items, Sequence):
            raise DetbenchError(f"{name} must be a list of dicts, not {type(items).__name__}")
        sides = list[Objects]()
        try:
            for item in items:
                sides.append(objects_of(item, self.iou_type, self.box_format, name == "preds"))
        except DetbenchError as error:
            raise DetbenchError(f"{name}[{len(sides)}]: {error}") from error
        return sides

    def compute(self) -> dict[str, Any]:
        """Float32 tensors, with -1 for what is undefined."""
        images = unpacked(dim_zero_cat(self.images).cpu().numpy().tobytes())
        classes = sorted(
            {n for image in images for n in (*image.preds.labels, *image.target.labels)}
        )
        values: dict[str, Any] = {}
        with contextlib.redirect_stdout(io.StringIO()):
            for kind in self.iou_type:
                prefix = f"{kind}_" if len(self.iou_type) > 1 else ""
                figures = self._figures(images, classes, kind)
                values |= {prefix + key: value for key, value in figures.items()}
        return values | {"classes": torch.tensor(classes, dtype=torch.int32)}

    def _scorer(self, images: list[Image], classes: list[int] | None, kind: str) -> COCOeval | None:
        """A scorer that has run, or None if a side has no image."""
        gt = indexed([image.target for image in images], classes, "segm" in self.iou_type)
        dt = indexed([image.preds for image in images], classes, kind == "segm")
        if not gt.imgs or not dt.imgs:
            return None
        if unseen := len(dt.imgs.keys() - gt.imgs.keys()):
            warnings.warn(
                f"As in torchmetrics, the masks predicted on {pluralise(unseen, 'image')} with no "
                'target do not count as false. With iou_type=("bbox", "segm") they do.',
                stacklevel=2,
            )
        scorer = COCOeval(gt, dt, kind)
        scorer.params.iouThrs = np.array(self.iou_thresholds)
        scorer.params.recThrs = np.array(self.rec_thresholds)
        scorer.params.maxDets = self.max_detection_thresholds
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
        return scorer

    def _precision(self, scorer: COCOeval) -> Array:
        """Precision [threshold, level, class, cap]. pycocotools reads only a cap of 100."""
        caps = np.array(self.max_detection_thresholds)
        wanted = 100 if self.backend == "pycocotools" else caps[-1]
        return np.asarray(scorer.eval["precision"][:, :, :, 0][..., caps == wanted])

    def _figures(self, images: list[Image], classes: list[int], kind: str) -> dict[str, Any]:
        caps, is_macro = self.max_detection_thresholds, self.average == "macro"
        keys = ["map", *(f"map_{ending}" for ending in (50, 75, *_SIZES))]
        keys += [f"mar_{ending}" for ending in (*caps, *_SIZES)]
        scorer = self._scorer(images, classes if is_macro else None, kind)
        if scorer is None:
            return {key: _floats(-1) for key in keys}
        stats = [_mean(self._precision(scorer)), *scorer.stats[1:]]
        figures = dict(zip(keys, map(_floats, stats), strict=True))
        if self.extended_summary:
            figures["ious"] = {cell: _floats(v) if len(v) else v for cell, v in scorer.ious.items()}
            figures |= {n: torch.tensor(scorer.eval[n]) for n in ("precision", "recall", "scores")}
        by_class: list[Any] = [-1, -1]
        if self.class_metrics:
            apart = scorer if is_macro else self._scorer(images, classes, kind) or scorer
            precision = self._precision(apart).transpose(2, 0, 1, 3)
            recall = apart.eval["recall"][..., 0, -1].T
            by_class = [list(map(_mean, table)) for table in (precision, recall)]
        names = "map_per_class", f"mar_{caps[-1]}_per_class"
        return figures | dict(zip(names, map(_floats, by_class), strict=True))

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Draw one or several results of `compute`, by default the present one."""
        return self._plot(val, ax)
