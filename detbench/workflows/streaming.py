"""An evaluator for validation loops, fed a unit or a batch at a time on any number of ranks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError, count, some
from detbench.benchmarks import registry
from detbench.benchmarks.shorthands import benchmark_name
from detbench.data.boxes import Boxes, concatenate, name_array
from detbench.data.columns import column
from detbench.results.result import Note, Result

Arrays = Mapping[str, Any]


class Evaluator:
    """Collects frames, or in tracking whole sequences, and then scores them with the options.

    `evaluate` is a benchmark's name, or a function such as `evaluate_kitti`. An evaluator pickles,
    and the result does not depend on the order of the frames or on how they were shared out.
    A frame that is given again replaces its earlier copy.
    """

    def __init__(self, evaluate: str | Callable[..., Result], **options: Any) -> None:
        name = benchmark_name(evaluate)
        self._evaluate: Any = name or evaluate
        self._options = options
        self._by_sequence = name is not None and registry.find(name).unit.is_sequence
        if name:
            # A wrong option should show now, and not after the whole validation loop.
            registry.find(name).options.of(name, options)
        self.reset()

    def reset(self) -> None:
        """Forget all that was added, as between epochs. The options stay."""
        self._units: dict[str | int, tuple[Boxes, Boxes]] = {}
        self._repeats: list[str | int] = []

    @property
    def _word(self) -> str:
        return "sequence" if self._by_sequence else "frame"

    def update(
        self, frame: Any, gt: Arrays | Sequence[Arrays], results: Arrays | Sequence[Arrays]
    ) -> None:
        """Add one frame or sequence by name or number, or a batch as three equally long lists.

        `gt` and `results` map the argument names of `Boxes.from_arrays` to arrays or CPU tensors;
        only a sequence has `frame` among them. An empty mapping stands for no boxes.
        """
        truths = gt if isinstance(gt, Sequence) else [gt]
        answers = results if isinstance(results, Sequence) else [results]
        names = name_array(np.atleast_1d(np.asarray(frame)), self._word).tolist()
        if not len(names) == len(truths) == len(answers):
            raise DetbenchError(f"a batch needs as many {self._word}s as labels and results")
        batch = [
            (name, (self._table(name, truth), self._table(name, answer)))
            for name, truth, answer in zip(names, truths, answers, strict=True)
        ]
        for name, tables in batch:
            self._add(name, tables)

    def merge(self, *others: Evaluator) -> Evaluator:
        """Take in what other evaluators with the same settings hold, and return this one."""
        for other in others:
            if other is self:
                continue
            if (other._evaluate, repr(other._options)) != (self._evaluate, repr(self._options)):
                raise DetbenchError("only evaluators with the same settings can be merged")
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
        gt, results = (
            dict(zip(self._units, side, strict=True)) if self._by_sequence else concatenate(side)
            for side in zip(*self._units.values(), strict=True)
        )
        evaluate = self._evaluate
        evaluate = partial(registry.evaluate, evaluate) if isinstance(evaluate, str) else evaluate
        result: Result = evaluate(gt, results, **self._options)
        if not self._repeats:
            return result
        names = sorted(set(self._repeats))
        message = (
            f"{count(len(names), self._word)} came more than once ({some(names)}); counted once. "
            "In one evaluator the last copy replaces the others; call reset() between epochs."
        )
        return replace(result, notes=(*result.notes, Note("repeated-frames", message)))

    def _check_columns(self) -> None:
        """Refuse a column that only some give, since the others would get a made-up value."""
        for place, side in enumerate(("labels", "results")):
            tables = {name: pair[place] for name, pair in self._units.items() if len(pair[place])}
            for given in sorted({each for table in tables.values() for each in table.columns}):
                if lacking := [name for name in tables if given not in tables[name].columns]:
                    having = min(tables.keys() - lacking)
                    raise DetbenchError(
                        f"the {side} of {self._word} {min(lacking)} lack the column {given!r}, "
                        f"which those of {self._word} {having} have; give it for all or for none"
                    )

    def _add(self, name: str | int, tables: tuple[Boxes, Boxes]) -> None:
        if name in self._units:
            self._repeats.append(name)
        self._units[name] = tables

    def _table(self, name: str | int, columns: Arrays) -> Boxes:
        if not isinstance(columns, Mapping):
            kind = type(columns).__name__
            raise DetbenchError(f"{self._word} {name}: expected a dict of columns, not {kind}")
        needed = ["frame", "id", "label"] if self._by_sequence else ["label"]
        given: dict[str, Any] = dict(columns or dict.fromkeys([*needed, "box2d"], ()))
        try:
            for unknown in given.keys() - {"frame", "frames", "label"}:
                column(unknown)
            if missing := [each for each in needed if each not in given]:
                whole = "; tracks are scored by whole sequences" * self._by_sequence
                raise DetbenchError(f"the column {missing[0]!r} is missing{whole}")
            if self._by_sequence:
                return Boxes.from_arrays(**given)
            if given.keys() & {"frame", "frames"}:
                raise DetbenchError("the first argument names the frame, so no column may")
            return Boxes.from_arrays(name, frames=[name], **given)
        except DetbenchError as error:
            raise DetbenchError(f"{self._word} {name}: {error}") from error


def _fingerprint(tables: tuple[Boxes, Boxes]) -> list[int]:
    return [table.digest(sorted(table.columns)) for table in tables]
