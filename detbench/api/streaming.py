"""`Evaluator`, which validation loops feed on any number of ranks, and the dicts that it reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detbench.api.evaluate import benchmark_name
from detbench.api.evaluate import evaluate as evaluate_by_name
from detbench.api.result import Result
from detbench.base.arrays import as_array
from detbench.base.errors import DetbenchError, expect, first_few, pluralise
from detbench.base.notes import Note, warn_of
from detbench.benchmarks import registry
from detbench.data.boxes import Boxes, concatenate, name_array
from detbench.data.columns import column
from detbench.formats import bitmaps, coco_masks
from detbench.formats.bitmaps import Masked
from detbench.pipeline.options import as_builtins

# The keys of torchvision's models and data sets, and the columns that they are.
_SPELLINGS = {"boxes": "box2d", "labels": "label", "scores": "score", "iscrowd": "crowd"}
# Other keys of data sets and models, which no score of boxes or masks uses.
_PASSED_OVER = ("image_id", "size", "orig_size", "keypoints", "keypoints_scores")
Arrays = Mapping[str, Any]


class BufferedFrame(NamedTuple):
    """One side of a unit, with the encoded mask of each row if masks are matched."""

    boxes: Boxes
    masks: list[Any]


_Pair = tuple[BufferedFrame, BufferedFrame]  # the labels and the results


def checked_names(class_names: Any) -> dict[str, str]:
    """The name of each class number, from a mapping or from a list that counts from 0."""
    if class_names is None:
        return {}
    is_listed = np.iterable(class_names) and not isinstance(class_names, (str, set, Mapping))
    names = dict(enumerate(class_names)) if is_listed else class_names
    if not isinstance(names, Mapping) or not all(isinstance(n, str) for n in names.values()):
        raise DetbenchError("class_names must be a list of names, or a dict of numbers to names")
    # torchvision's and DETR's lists fill the gaps between COCO's ids with this.
    names = {number: name for number, name in names.items() if name != "N/A"}
    for name, uses in Counter(name.casefold() for name in names.values()).items():
        if uses > 1:
            raise DetbenchError(f"class_names gives {uses} classes the name {name!r}")
    numbers = name_array(list(names), "the keys of class_names").astype(str).tolist()
    return dict(zip(numbers, map(str, names.values()), strict=True))


@dataclass(frozen=True)
class LoopInput:
    """The reader of the dicts that an evaluator is given."""

    by_sequence: bool
    matches_masks: bool
    class_names: dict[str, str]

    def read(self, name: str | int, columns: Any) -> BufferedFrame:
        if not isinstance(columns, Mapping):
            raise DetbenchError(f"expected a dict of columns, not {type(columns).__name__}")
        needed = ["frame", "id", "label"] if self.by_sequence else ["label"]
        given = _rename_columns(columns or dict.fromkeys([*needed, "box2d", "masks"], ()))
        masks = given.pop("masks", None)
        for unknown in given.keys() - {"frame", "frames", "label"}:
            column(unknown)
        if missing := [key for key in needed if key not in given]:
            whole = "; tracks are scored by whole sequences" if self.by_sequence else ""
            raise DetbenchError(f"the column {missing[0]!r} is missing{whole}")
        if self.by_sequence:
            return BufferedFrame(self._named(Boxes.from_arrays(**given)), [])
        if given.keys() & {"frame", "frames"}:
            raise DetbenchError("the first argument names the frame, so no column may")
        if self.matches_masks and masks is None:
            raise DetbenchError("the column 'masks' is missing")
        masks = bitmaps.encoded(masks) if self.matches_masks else []
        if self.matches_masks:
            box, area = coco_masks.from_dicts(masks).measures(coco_masks.entries_of("masks"))
            given = {"box2d": np.hstack([box[:, :2], box[:, :2] + box[:, 2:]])} | given
        boxes = self._named(Boxes.from_arrays(name, frames=[name], **given))
        if not self.matches_masks:
            return BufferedFrame(boxes, [])
        if len(masks) != len(boxes):
            raise DetbenchError(f"masks has {len(masks)} rows, but there are {len(boxes)} boxes")
        return BufferedFrame(boxes if "area" in boxes else boxes.with_columns(area=area), masks)

    def _named(self, boxes: Boxes) -> Boxes:
        """A label that is a name already stays, and a number must have a name."""
        if not self.class_names:
            return boxes
        for label in boxes.classes:
            if label.lstrip("-").isdigit() and label not in self.class_names:
                raise DetbenchError(f"class_names has no name for the label {label}")
        return replace(boxes, classes=tuple(self.class_names.get(c, c) for c in boxes.classes))


def _rename_columns(columns: Mapping[str, Any]) -> dict[str, Any]:
    for other, ours in _SPELLINGS.items():
        if other in columns and ours in columns:
            raise DetbenchError(f"{other!r} and {ours!r} are the same column; give one")
    return {
        _SPELLINGS.get(key, key): value for key, value in columns.items() if key not in _PASSED_OVER
    }


class Evaluator:
    """Collects frames, or in tracking whole sequences, and then scores them with the options.

    `evaluate` is a benchmark's name, or a function such as `evaluate_kitti`. An evaluator pickles,
    and the result does not depend on the order of the frames or on how they were shared out.
    A frame that is given again replaces its earlier copy.

    class_names: the names of numbered classes, as a dict or as a list that counts from 0.
    """

    def __init__(
        self,
        evaluate: str | Callable[..., Result],
        *,
        class_names: Mapping[int, str] | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        name, by_sequence, matches_masks = benchmark_name(evaluate), False, False
        options = as_builtins(options)
        if name is not None:
            # Doubtful input must not end a training run.
            options = {"as_is": True, **options}
            benchmark = registry.find(name)
            by_sequence = benchmark.unit.is_sequence
            # A wrong option should show now, and not after the whole validation loop.
            matches_masks = benchmark.options.of(name, options).matches_masks
        self._evaluate: Any = name or evaluate
        self._options = options
        self._input = LoopInput(by_sequence, matches_masks, checked_names(class_names))
        if options.get("iou_type") == "keypoints":
            raise DetbenchError("an Evaluator takes no keypoints; use evaluate_coco or COCOeval")
        self.reset()

    def reset(self) -> None:
        """Forget all that was added, as between epochs. The options stay."""
        self._units: dict[str | int, _Pair] = {}
        self._repeats: list[str | int] = []

    @property
    def _word(self) -> str:
        return "sequence" if self._input.by_sequence else "frame"

    @property
    def _settings(self) -> tuple[object, ...]:
        return self._evaluate, self._options, self._input

    def update(
        self, frame: Any, gt: Arrays | Sequence[Arrays], results: Arrays | Sequence[Arrays]
    ) -> None:
        """Add one frame or sequence by name or number, or a batch as three equally long lists.

        `gt` and `results` map the argument names of `Boxes.from_arrays`, or torchvision's `boxes`,
        `labels`, `scores`, `iscrowd` and `masks`, to arrays or tensors. Only a sequence has
        `frame` among them. An empty mapping stands for no boxes.
        """
        gts = gt if isinstance(gt, Sequence) else [gt]
        dts = results if isinstance(results, Sequence) else [results]
        names = _unit_names(frame)
        if not len(names) == len(gts) == len(dts):
            raise DetbenchError(
                f"a batch needs as many {self._word}s as labels and results, but frame has "
                f"{len(names)}, gt {len(gts)} and results {len(dts)}"
            )
        batch = [self._read(*unit) for unit in zip(names, gts, dts, strict=True)]
        for name, tables in zip(names, batch, strict=True):
            self._add(name, tables)

    def merge(self, *others: Evaluator) -> Evaluator:
        """Take in what other evaluators with the same settings hold, and return this one."""
        for other in others:
            expect("each of others", other, Evaluator, "an Evaluator")
            if other._settings != self._settings:
                raise DetbenchError("only evaluators with the same settings can be merged")
        for other in others:
            if other is self:
                continue
            self._repeats += other._repeats
            for name, tables in other._units.items():
                # Neither copy is the later one, and which is kept must not depend on the order.
                held = self._units.get(name)
                self._add(name, min(held, tables, key=_fingerprint) if held else tables)
        return self

    def compute(self) -> Result:
        if not self._units:
            raise DetbenchError(f"no {self._word}s have been added")
        if len({type(name) for name in self._units}) > 1:
            raise DetbenchError(f"{self._word}s must all have names or all have numbers")
        self._check_columns()
        gt, results = (self._joined(place) for place in range(2))
        evaluate = self._evaluate
        evaluate = partial(evaluate_by_name, evaluate) if isinstance(evaluate, str) else evaluate
        result: Result = evaluate(gt, results, **self._options)
        warn_of(result.notes)
        if not self._repeats:
            return result
        names = sorted(set(self._repeats))
        message = (
            f"{pluralise(len(names), self._word)} came more than once ({first_few(names)}); "
            "counted once. In one evaluator the last copy replaces the others; call reset() "
            "between epochs."
        )
        return replace(result, notes=(*result.notes, Note("repeated-frames", message)))

    def _joined(self, place: int) -> Any:
        """The labels (0) or the results (1) of all units, as the benchmark takes them."""
        held = {name: pair[place] for name, pair in self._units.items()}
        if self._input.by_sequence:
            return {name: side.boxes for name, side in held.items()}
        boxes = concatenate([side.boxes for side in held.values()])
        if place == 0 and self._input.class_names:
            # A class that has a name is known, even if no label has it.
            classes = sorted({*boxes.classes, *self._input.class_names.values()})
            boxes = replace(boxes, classes=tuple(classes), label=boxes.class_index(classes))
        masks = {name: side.masks for name, side in held.items()}
        return Masked(boxes, masks) if self._input.matches_masks else boxes

    def _check_columns(self) -> None:
        """Refuse a column that only some give, since the others would get a made-up value."""
        for place, side in enumerate(("labels", "results")):
            every = {name: pair[place].boxes for name, pair in self._units.items()}
            tables = {name: boxes for name, boxes in every.items() if len(boxes)}
            for given in sorted({key for table in tables.values() for key in table.columns}):
                if lacking := [name for name in tables if given not in tables[name].columns]:
                    having = min(tables.keys() - lacking)
                    raise DetbenchError(
                        f"the {side} of {self._word} {min(lacking)} lack the column {given!r}, "
                        f"which those of {self._word} {having} have; give it for all or for none"
                    )

    def _add(self, name: str | int, tables: _Pair) -> None:
        if name in self._units:
            self._repeats.append(name)
        self._units[name] = tables

    def _read(self, name: str | int, gt: Arrays, results: Arrays) -> _Pair:
        def read(argument: str, columns: Arrays) -> BufferedFrame:
            try:
                return self._input.read(name, columns)
            except DetbenchError as error:
                raise DetbenchError(f"{argument} of {self._word} {name}: {error}") from error

        pair = read("gt", gt), read("results", results)
        sizes = [side.masks[0]["size"] for side in pair if side.masks]
        if sizes[1:] and sizes[0] != sizes[1]:
            raise DetbenchError(
                f"frame {name}: the masks of gt have the size {sizes[0]}, and those of results "
                f"{sizes[1]}; resize them to the labels'"
            )
        return pair


def _unit_names(frame: Any) -> list[Any]:
    """The names in one name or a batch. A data set may give each as a tensor of one element."""
    try:
        given = np.atleast_1d(as_array(frame))
    except (TypeError, ValueError, RuntimeError) as error:
        raise DetbenchError(f"frame must be a name, a number or a list of them: {error}") from error
    return list(name_array(given[:, 0] if given.shape[1:] == (1,) else given, "frame").tolist())


def _fingerprint(tables: _Pair) -> list[tuple[int, list[bytes]]]:
    return [(b.digest(sorted(b.columns)), [m["counts"] for m in masks]) for b, masks in tables]
