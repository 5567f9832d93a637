"""A nightly suite as users write it in TOML: data sets, and models with their results on them."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.formats.settings import read_settings
from detbench.results.metrics import escape

# The scoring commands' options, by type.
_OPTION_TYPES: list[tuple[Any, str]] = [
    (Path, "split config seqmap names gt_names images"),
    (str, "size_order axes origin yaw_unit box_format benchmark protocol similarity iou_type"),
    (str, "text_format yolo"),
    (bool, "no_levels keep_unlabelled val_half multi_class drift_free diagnose"),
    (int, "frame_offset gt_frame_offset"),
    (float, "iou max_distance yaw_offset"),
    (list[str], "classes slices"),
    (list[float], "iou_thresholds"),
    (list[int], "max_dets"),
    (tuple[float, float], "image_size"),
    (dict[str, str], "rename"),
]
_OPTIONS = {name: kind for kind, names in _OPTION_TYPES for name in names.split()}


class Dataset(msgspec.Struct, forbid_unknown_fields=True):
    benchmark: Literal["kitti", "mot", "kitti-tracking", "coco", "voc"]
    gt: str
    gate: str | None = None
    groups: str | None = None
    options: dict[str, Any] = {}


class Model(msgspec.Struct, forbid_unknown_fields=True):
    results: dict[str, str]
    gate: str | None = None
    options: dict[str, Any] = {}


class Suite(msgspec.Struct, forbid_unknown_fields=True):
    datasets: dict[str, Dataset]
    models: dict[str, Model]
    history: str = "history.sqlite"
    reports: str = "reports"
    gate: str | None = None
    baseline: Literal["auto", "pinned", "recent"] = "auto"
    window: Annotated[int, msgspec.Meta(ge=1)] = 10
    resamples: int = 1000
    scheduler: str | None = None


class Entry(NamedTuple):
    """One model on one data set. Paths are relative to `folder`, which holds the suite."""

    name: str
    folder: Path
    dataset: Dataset
    model: Model
    results: str
    gate: str | None

    def path(self, given: str) -> Path:
        return self.folder / Path(given).expanduser()

    def options(self) -> dict[str, Any]:
        """The data set's options and then the model's, checked, with paths resolved."""
        options: dict[str, Any] = {}
        for written, value in (self.dataset.options | self.model.options).items():
            name = written.replace("-", "_")
            if name not in _OPTIONS:
                raise DetbenchError(f"unknown option {written!r}")
            try:
                value = msgspec.convert(value, str if _OPTIONS[name] is Path else _OPTIONS[name])
            except msgspec.ValidationError as error:
                raise DetbenchError(f"option {written!r}: {error}") from error
            options[name] = self.path(value) if _OPTIONS[name] is Path else value
        return options | {"slices": [self._slice(each) for each in options.get("slices", ())]}

    def _slice(self, request: str) -> str:
        kind, _, value = request.partition("=")
        return (
            f"{kind}={self.path(value)}"
            if kind in ("tags", "region") and "(" not in value
            else request
        )


def read_suite(path: PathLike) -> tuple[Suite, list[Entry]]:
    suite, entries = read_settings(path, Suite), []
    for name, model in suite.models.items():
        for dataset_name, results in model.results.items():
            if dataset_name not in suite.datasets:
                raise DetbenchError(
                    f"{path}: model {name!r} names no data set with {dataset_name!r}"
                )
            dataset = suite.datasets[dataset_name]
            gate = model.gate or dataset.gate or suite.gate
            entry = f"{escape(name)}/{escape(dataset_name)}"
            entries.append(Entry(entry, Path(path).parent, dataset, model, results, gate))
    if not entries:
        raise DetbenchError(f"{path}: no model has any results")
    return suite, entries
