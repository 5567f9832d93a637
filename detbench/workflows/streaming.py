"""An evaluator for validation loops, fed a frame or a batch at a time on any number of ranks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError, count, some
from detbench.data.boxes import Boxes, concatenate, name_array
from detbench.results.result import Note, Result

Frame = Mapping[str, Any]
_FIELDS = [
    "label",
    "box2d",
    "box3d",
    "score",
    "alpha",
    "truncation",
    "occlusion",
    "difficult",
    "crowd",
    "area",
]


class Evaluator:
    """Collects frames, then scores them with `evaluate(gt, results, **options)`.

    `evaluate` is `evaluate_kitti`, `evaluate_coco` or `evaluate_voc`. An evaluator pickles, and
    the result does not depend on the order of the frames or on how they were shared out.
    """

    def __init__(self, evaluate: Callable[..., Result], **options: Any) -> None:
        if getattr(evaluate, "__name__", "") in ("evaluate_mot", "evaluate_kitti_tracking"):
            raise DetbenchError("tracks are scored by whole sequences, not frame by frame")
        self._evaluate, self._options = evaluate, options
        self._frames: dict[str | int, tuple[Boxes, Boxes]] = {}
        self._repeats: list[str | int] = []

    def update(
        self, frame: Any, gt: Frame | Sequence[Frame], results: Frame | Sequence[Frame]
    ) -> None:
        """Add one frame by name or number, or a batch as three equally long lists.

        `gt` and `results` map the column names of `Boxes.from_arrays` to arrays or CPU tensors.
        An empty mapping stands for no boxes.
        """
        truths = gt if isinstance(gt, Sequence) else [gt]
        answers = results if isinstance(results, Sequence) else [results]
        names = name_array(np.atleast_1d(np.asarray(frame)), "frame").tolist()
        if not len(names) == len(truths) == len(answers):
            raise DetbenchError("a batch needs as many frames as labels and results")
        batch = [
            (name, (_table(name, truth), _table(name, answer)))
            for name, truth, answer in zip(names, truths, answers, strict=True)
        ]
        for name, tables in batch:
            self._add(name, tables)

    def merge(self, *others: Evaluator) -> Evaluator:
        """Take in the frames of other evaluators with the same settings, and return this one."""
        for other in others:
            if other is self:
                continue
            if (other._evaluate, repr(other._options)) != (self._evaluate, repr(self._options)):
                raise DetbenchError("only evaluators with the same settings can be merged")
            self._repeats += other._repeats
            for name, tables in other._frames.items():
                self._add(name, tables)
        return self

    def compute(self) -> Result:
        if not self._frames:
            raise DetbenchError("no frames have been added")
        if len({type(name) for name in self._frames}) > 1:
            raise DetbenchError("frames must all have names or all have numbers")
        gt, results = (concatenate(side) for side in zip(*self._frames.values(), strict=True))
        result = self._evaluate(gt, results, **self._options)
        if not self._repeats:
            return result
        names = sorted(set(self._repeats))
        message = f"{count(len(names), 'frame')} came more than once ({some(names)}); counted once."
        return replace(result, notes=(*result.notes, Note("repeated-frames", message)))

    def _add(self, name: str | int, tables: tuple[Boxes, Boxes]) -> None:
        if name in self._frames:
            self._repeats.append(name)
            # Copies can differ in their last bits; which is kept must not depend on the order.
            tables = min(self._frames[name], tables, key=_fingerprint)
        self._frames[name] = tables


def _fingerprint(tables: tuple[Boxes, Boxes]) -> list[int]:
    return [table.digest(sorted(table.columns)) for table in tables]


def _table(frame: str | int, columns: Frame) -> Boxes:
    if not columns:
        columns = {"label": [], "box2d": []}
    if unknown := [name for name in columns if name not in _FIELDS]:
        raise DetbenchError(
            f"frame {frame}: unknown column {unknown[0]!r}; use {', '.join(_FIELDS)}"
        )
    if "label" not in columns:
        raise DetbenchError(f"frame {frame}: the column 'label' is missing")
    try:
        return Boxes.from_arrays(frame, frames=[frame], **columns)
    except DetbenchError as error:
        raise DetbenchError(f"frame {frame}: {error}") from error
