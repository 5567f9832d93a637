"""The benchmarks by name, for callers whose options come flat: the command line and suites."""

from __future__ import annotations

import inspect
from typing import Any

import detbench
from detbench.base.errors import DetbenchError
from detbench.data.layout import Layout
from detbench.results.result import Result

BENCHMARKS = ("kitti", "mot", "kitti-tracking", "coco", "voc")
_YOLO_FIELDS = {"yolo": "results", "names": "names", "gt_names": "gt_names", "images": "images"}


def evaluate(benchmark: str, gt: Any, results: Any, /, **flat: Any) -> Result:
    """Call a benchmark's function. An option that is None was not given."""
    function = getattr(detbench, f"evaluate_{benchmark.replace('-', '_')}")
    accepted = inspect.signature(function).parameters
    options = {name: value for name, value in flat.items() if value is not None}
    if "yolo" in accepted:
        yolo = {field: options.pop(name) for name, field in _YOLO_FIELDS.items() if name in options}
        if "results" in yolo:
            yolo["image_size"] = options.pop("image_size", None)
        options["yolo"] = detbench.Yolo(**yolo)
    layout = {name: options.pop(name) for name in Layout.__struct_fields__ if name in options}
    if unknown := options.keys() - accepted.keys():
        raise DetbenchError(f"{benchmark} has no option {', '.join(sorted(unknown))}")
    result: Result = function(gt, results, layout=Layout(**layout), **options)
    return result
