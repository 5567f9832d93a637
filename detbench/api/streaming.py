"""An evaluator for validation loops, fed a unit or a batch at a time on any number of ranks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detbench.api.evaluate import benchmark_name
from detbench.api.evaluate import evaluate as evaluate_by_name
from detbench.api.loop_input import BufferedFrame, LoopInput, checked_names
from detbench.api.result import Result
from detbench.base.arrays import as_array
from detbench.base.errors import DetbenchError, expect, first_few, pluralise
from detbench.base.notes import Note, warn_of
from detbench.benchmarks import registry
from detbench.data.boxes import concatenate, name_array
from detbench.formats.bitmaps import Masked
from detbench.pipeline.options import as_builtins

Arrays = Mapping[str, Any]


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
        self._units: dict[str | int, tuple[BufferedFrame, BufferedFrame]] = {}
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
        truths = gt if isinstance(gt, Sequence) else [gt]
        answers = results if isinstance(results, Sequence) else [results]
        names = _unit_names(frame)
        if not len(names) == len(truths) == len(answers):
            raise DetbenchError(
                f"a batch needs as many {self._word}s as labels and results, but frame has "
                f"{len(names)}, gt {len(truths)} and results {len(answers)}"
            )
        batch = [self._read(*each) for each in zip(names, truths, answers, strict=True)]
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
                own = self._units.get(name)
                self._add(name, min(own, tables, key=_fingerprint) if own else tables)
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
            return {name: each.boxes for name, each in held.items()}
        boxes = concatenate([each.boxes for each in held.values()])
        if place == 0 and self._input.class_names:
            # A class that has a name is known, even if no label has it.
            classes = sorted({*boxes.classes, *self._input.class_names.values()})
            boxes = replace(boxes, classes=tuple(classes), label=boxes.class_index(classes))
        masks = {name: each.masks for name, each in held.items()}
        return Masked(boxes, masks) if self._input.matches_masks else boxes

    def _check_columns(self) -> None:
        """Refuse a column that only some give, since the others would get a made-up value."""
        for place, side in enumerate(("labels", "results")):
            every = {name: pair[place].boxes for name, pair in self._units.items()}
            tables = {name: boxes for name, boxes in every.items() if len(boxes)}
            for given in sorted({each for table in tables.values() for each in table.columns}):
                if lacking := [name for name in tables if given not in tables[name].columns]:
                    having = min(tables.keys() - lacking)
                    raise DetbenchError(
                        f"the {side} of {self._word} {min(lacking)} lack the column {given!r}, "
                        f"which those of {self._word} {having} have; give it for all or for none"
                    )

    def _add(self, name: str | int, tables: tuple[BufferedFrame, BufferedFrame]) -> None:
        if name in self._units:
            self._repeats.append(name)
        self._units[name] = tables

    def _read(
        self, name: str | int, gt: Arrays, results: Arrays
    ) -> tuple[BufferedFrame, BufferedFrame]:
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
    """From one name or a batch of them. A data set may give each as a tensor of one element."""
    try:
        given = np.atleast_1d(as_array(frame))
    except (TypeError, ValueError, RuntimeError) as error:
        raise DetbenchError(f"frame must be a name, a number or a list of them: {error}") from error
    names: list[Any] = name_array(
        given[:, 0] if given.shape[1:] == (1,) else given, "frame"
    ).tolist()
    return names


def _fingerprint(tables: tuple[BufferedFrame, BufferedFrame]) -> list[Any]:
    return [side.fingerprint() for side in tables]
