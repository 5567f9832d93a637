"""A drop-in for pycocotools' `COCOeval`. `COCO` is pycocotools' own class."""

import copy
import time
from types import SimpleNamespace
from typing import Any

import numpy as np
from pycocotools import cocoeval
from pycocotools.coco import COCO

from detbench.api.evaluate import evaluate
from detbench.api.result import Result
from detbench.base.errors import DetbenchError
from detbench.base.parallel import cached_property
from detbench.benchmarks.coco.benchmark import IOU_TYPES
from detbench.compat import coco_matches
from detbench.compat.coco_matches import DETECTIONS, Annotation, Irregular, Matches, chosen
from detbench.data.boxes import finite_array

__all__ = ["COCO", "COCOeval", "install"]

# What pycocotools' `evaluate` leaves behind. Here each is made only if someone reads it.
_ON_DEMAND = ("evalImgs", "ious", "_gts", "_dts")


def _check_type(name: str, iou_type: object) -> None:
    if iou_type not in IOU_TYPES:
        raise DetbenchError(f"{name} must be one of {', '.join(IOU_TYPES)}, not {iou_type!r}")


def _check_index(name: str, coco: object) -> None:
    if not hasattr(coco, "getAnnIds"):
        raise DetbenchError(f"{name} must be a COCO object, not {type(coco).__name__}")


def _check_params(params: Any) -> None:
    _check_type("params.iouType", params.iouType)
    for name in ("iouThrs", "recThrs", "maxDets"):
        if not len(finite_array(getattr(params, name), f"params.{name}")):
            raise DetbenchError(f"params.{name} is empty")
    try:
        np.array(params.areaRng, float).reshape(len(params.areaRng), 2)
    except (TypeError, ValueError) as error:
        raise DetbenchError("params.areaRng must be a list of pairs of numbers") from error


def _copied(params: Any) -> Any:
    """A deep copy that spares the many image ids, which cannot change."""
    return copy.deepcopy(params, {id(params.imgIds): list(params.imgIds)})


def _extent(params: Any) -> list[Any]:
    """The settings that decide which entry of `evalImgs` is which."""
    categories = params.catIds if params.useCats else [-1]
    lists = (params.imgIds, categories, params.areaRng, params.maxDets, params.iouThrs)
    return [np.asarray(values).tolist() for values in lists]


class COCOeval(cocoeval.COCOeval):  # type: ignore[misc]
    """pycocotools' scorer with a fast `evaluate` and `accumulate`, and with `result`."""

    def __init__(self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm") -> None:
        _check_type("iouType", iouType)
        if cocoGt is not None:
            _check_index("cocoGt", cocoGt)
        super().__init__(cocoGt, cocoDt, iouType)

    def evaluate(self) -> None:
        """Take in the annotations of the images and categories in `params`."""
        start, params = time.perf_counter(), self.params
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm == 1 else "bbox"
        _check_index("cocoGt", self.cocoGt)
        _check_index("cocoDt", self.cocoDt)
        _check_params(params)
        params.imgIds, params.maxDets = list(np.unique(params.imgIds)), sorted(params.maxDets)
        params.catIds = list(np.unique(params.catIds)) if params.useCats else params.catIds
        try:
            if self._has_own_steps():
                raise Irregular
            self._matches = Matches.of(self.cocoGt, self.cocoDt, _copied(params))
        except Irregular:
            super().evaluate()
            return
        for name in (*_ON_DEMAND, "_prepared"):
            self.__dict__.pop(name, None)
        self._paramsEval, self.eval = _copied(params), dict[str, Any]()
        print(f"Measured the {params.iouType} overlaps in {time.perf_counter() - start:.2f} s.")

    def _has_own_steps(self) -> bool:
        """Whether a caller has replaced a step of the matching, which must then be called."""
        return any(
            getattr(getattr(self, name), "__func__", None) is not step
            for name, step in _STEPS.items()
        )

    @cached_property
    def evalImgs(self) -> Any:
        return self._matches.entries()

    @cached_property
    def _prepared(self) -> Any:
        """A scorer of pycocotools' that has grouped the annotations of the last `evaluate`."""
        twin = copy.copy(self)
        twin.cocoGt, twin.cocoDt = self._matches.gt.coco, self._matches.dt.coco
        twin.params = self._matches.params
        twin._prepare()
        return twin

    @cached_property
    def _gts(self) -> Any:
        return self._prepared._gts

    @cached_property
    def _dts(self) -> Any:
        return self._prepared._dts

    @cached_property
    def ious(self) -> Any:
        twin, params = self._prepared, self._matches.params
        measure = twin.computeOks if params.iouType == "keypoints" else twin.computeIoU
        categories = params.catIds if params.useCats else [-1]
        cells = ((image, category) for image in params.imgIds for category in categories)
        return {cell: measure(*cell) for cell in cells}

    def evaluateImg(self, imgId: Any, catId: Any, aRng: Any, maxDet: int) -> Any:
        entry = super().evaluateImg(imgId, catId, aRng, maxDet)
        return entry and entry | {DETECTIONS: self.cocoDt.loadAnns(entry["dtIds"])}

    def accumulate(self, p: Any = None) -> None:
        """Fill `eval` from the last `evaluate`, or from `evalImgs` if that was read or set."""
        start, params = time.perf_counter(), self.params if p is None else p
        if not self._paramsEval:
            raise DetbenchError("call evaluate() before accumulate()")
        _check_params(params)
        if _extent(params) != _extent(self._paramsEval):
            super().accumulate(p)
            return
        params.catIds = params.catIds if params.useCats else [-1]
        axes = params.iouThrs, params.recThrs, params.catIds, params.areaRng, params.maxDets
        counts, images = [len(axis) for axis in axes], len(params.imgIds)
        groups: Any
        if "evalImgs" not in vars(self):
            groups = self._matches.ranked()
        elif len(self.evalImgs) == (wanted := counts[2] * counts[3] * images):
            groups = coco_matches.from_entries(self.evalImgs, images)
        else:
            raise DetbenchError(
                f"evalImgs has {len(self.evalImgs):,} entries, but the categories, size ranges "
                f"and images of params make {wanted:,}"
            )
        self.eval = {"params": params, "counts": counts, "date": time.strftime("%Y-%m-%d %H:%M:%S")}
        self.eval |= coco_matches.curves(groups, params, counts)
        print(f"Accumulated in {time.perf_counter() - start:.2f} s.")

    def summarize(self) -> None:
        """Print pycocotools' summary, and fill `stats`."""
        if not self.eval:
            raise DetbenchError("call accumulate() before summarize()")
        if self.params.iouType != "keypoints" and len(self.params.maxDets) < 3:
            raise DetbenchError("the summary needs three caps in params.maxDets")
        super().summarize()

    def result(self) -> Result:
        """detbench's result for the images, categories, thresholds and caps that were matched."""
        params = self._paramsEval or self.params
        _check_index("cocoGt", self.cocoGt)
        _check_params(params)
        usual = cocoeval.Params(params.iouType)
        for name in ("useCats", "areaRng", "recThrs"):
            if not np.array_equal(getattr(params, name), getattr(usual, name)):
                raise DetbenchError(f"result() needs params.{name} at its default")
        for name in ("imgIds", "catIds", "iouThrs", "maxDets"):
            if set(getattr(params, name)) != set(getattr(self.params, name)):
                raise DetbenchError(f"params.{name} has changed; call evaluate() before result()")
        if self._has_own_steps():
            raise DetbenchError("result() cannot follow a matching that a subclass has changed")
        images, categories = (np.unique(ids).tolist() for ids in (params.imgIds, params.catIds))
        gt = {
            "images": [self.cocoGt.imgs.get(image, {"id": image}) for image in images],
            "categories": [self.cocoGt.cats.get(number, {"id": number}) for number in categories],
            "annotations": _among(self.cocoGt.dataset["annotations"], images, categories),
        }
        dt = _among(self._detections(params), images, categories)
        options = {"iou_thresholds": params.iouThrs, "max_dets": params.maxDets}
        if params.iouType == "keypoints":
            is_usual = np.array_equal(params.kpt_oks_sigmas, usual.kpt_oks_sigmas)
            options["sigmas"] = None if is_usual else params.kpt_oks_sigmas
        results = SimpleNamespace(dataset={"annotations": dt})
        return evaluate("coco", gt, results, iou_type=params.iouType, as_is=True, **options)

    def _detections(self, params: Any) -> list[Annotation]:
        """The matched detections. After batches, `cocoDt` has only the last, and `evalImgs` all."""
        entries = vars(self).get("evalImgs")
        if entries is None or not len(entries):
            _check_index("cocoDt", self.cocoDt)
            return chosen(self.cocoDt, params)
        whole = list(params.areaRng[0])
        of_any_size = [entry for entry in entries if entry and list(entry["aRng"]) == whole]
        if not all(DETECTIONS in entry for entry in of_any_size):
            raise DetbenchError("result() needs the evalImgs that this class makes")
        return [detection for entry in of_any_size for detection in entry[DETECTIONS]]


_STEP_NAMES = ("_prepare", "computeIoU", "computeOks", "evaluateImg")
_STEPS = {name: getattr(COCOeval, name) for name in _STEP_NAMES}


def _among(annotations: list[Annotation], images: list[Any], categories: list[Any]) -> list[Any]:
    on, of = set(images), set(categories)
    return [a for a in annotations if a["image_id"] in on and a["category_id"] in of]


def install() -> None:
    """Make `pycocotools.cocoeval.COCOeval` ours. Call it before importing a framework."""
    cocoeval.COCOeval = COCOeval
