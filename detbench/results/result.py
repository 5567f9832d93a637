"""What every evaluation returns: metrics, the settings behind them, notes and the ledger."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from detbench.base.arrays import Columns, Floats
from detbench.base.errors import DetbenchError, encodable, expect, some
from detbench.base.notes import Note
from detbench.results.ledger import Counts, Ledger, Metrics, needs_detections, needs_whole_ledger
from detbench.results.sheets import Sheet

if TYPE_CHECKING:
    import pyarrow as pa

    from detbench.data.batch import Batch
    from detbench.data.paired import Paired

FORMAT = 1


def defined(value: float) -> float | None:
    return value if math.isfinite(value) else None


class Replay(NamedTuple):
    """What it takes to score a result's boxes again. Those of frames are in `Result.paired`."""

    rules: Any
    slices: Sequence[Any]
    sequences: Sequence[Batch]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outcome of one evaluation.

    metrics: flat keys to unrounded values on the 0 to 1 scale, None where undefined.
    signature: the protocol, every setting that changes a score, and a hash of the ground truth.
    notes: what was odd about the input.
    labels: the name, commit and tags of a saved run.
    """

    signature: dict[str, Any]
    metrics: Metrics
    notes: tuple[Note, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    # The fields below are internal.
    sheets: tuple[Sheet, ...] = ()
    analyses: tuple[Sheet, ...] = ()  # the tables that `explain` adds
    headline: tuple[str, ...] = ()  # the keys that people quote, the ranking one first
    details: dict[str, Any] = field(default_factory=dict)  # further sections of the JSON
    ledgers: Mapping[str, Ledger] = field(default_factory=dict)  # by slice; "" is the whole
    reduced: Ledger | None = None  # in place of those, what a cluster has left of the whole's
    paired: Paired | None = None
    objects: Columns | None = None  # the outcome of every box
    plain_curves: Mapping[str, Columns] = field(default_factory=dict)  # not from a ledger
    replay: Replay | None = None
    of_rows: Callable[[Any], Metrics] | None = None  # a table's metrics on some of its rows
    inputs: Mapping[str, str] = field(default_factory=dict)  # the names of the files, by side

    def __post_init__(self) -> None:
        # Every report, saved run and history takes its notes from here.
        object.__setattr__(self, "notes", tuple(note.shared() for note in self.notes))

    def to_json(self) -> str:
        """The document that `--json` writes."""
        head = {"format": FORMAT, "signature": self.signature, "metrics": self.metrics}
        return as_json({**head, "notes": [note.stored() for note in self.notes], **self.details})

    def curve(self, name: str) -> dict[str, Floats]:
        """A curve's columns. `name` is a metric's key less the last part: "Car/3d/moderate"."""
        expect("name", name, str, "a string")
        if name in self.plain_curves:
            return self.plain_curves[name]
        refuse_reduced(self, "curves")
        if "" not in self.ledgers:
            raise DetbenchError(f"no curve named {name!r}; there are: {some(self.plain_curves)}")
        return self.ledgers[""].curve(name)

    def counts(self, name: str, cutoff: float | None = None) -> Counts:
        """TP, FP, FN, precision, recall and F1 at a score cut-off; by default the best for F1."""
        expect("name", name, str, "a string")
        if not (ledger := self.reduced or self.ledgers.get("")):
            raise needs_detections("counts at a cut-off")
        return ledger.counts_at(name, cutoff)

    def table(self, kind: str = "metrics", **options: Any) -> pa.Table:
        """An Arrow table of "metrics", "objects", "frames", "cutoffs", "identities" or "suspects".

        view: for detection, the matching to look at, as in `explain`.
        cutoff: for objects and frames, the least score kept: a number, a dict by class, or "best".
        precision, recall: for cutoffs, the least that is wanted; by default F1 decides.
        groups, resamples, seed: for the intervals of cutoffs, as in `compare`.
        others: for suspects, the results of other models on the same labels.
        """
        from detbench.report import tables

        return tables.table_of(self, tables.OF_RESULTS, kind, options)

    def intervals(
        self, *, groups: Any = None, resamples: int = 1000, seed: int = 0
    ) -> dict[str, list[float]]:
        """The low and high end of each metric's 95% interval. The arguments are as in `compare`."""
        from detbench.regression.intervals import intervals_of

        found = intervals_of(self, groups, resamples, seed)
        if not found.bounds:
            raise DetbenchError(found.notes[0].message)
        return {key: list(ends) for key, ends in found.bounds.items()}

    def scalars(self) -> dict[str, float]:
        """The defined metrics, under keys that MLflow, TensorBoard and W&B accept."""
        from detbench.results.scalars import scalars

        return scalars(self.metrics)

    def __repr__(self) -> str:
        return f"<Result {self.signature.get('protocol')}: {len(self.metrics)} metrics>"

    def __str__(self) -> str:
        from detbench.results.text import plain, with_notes

        return with_notes(plain(self.sheets + self.analyses), self.notes)

    def _repr_html_(self) -> str:
        from detbench.results.text import notebook

        return notebook(self.sheets + self.analyses, self.notes)


def expect_result(value: object) -> None:
    expect("result", value, Result, "a detbench.Result, as evaluate and load_run give")


def refuse_reduced(result: Result, purpose: str) -> None:
    if result.reduced:
        raise needs_whole_ledger(purpose)


def as_json(document: object) -> str:
    """Indented JSON, with null for NaN."""
    try:
        encoded = msgspec.json.encode(document)
    except UnicodeEncodeError:
        encoded = msgspec.json.encode(_encodable(msgspec.to_builtins(document)))
    return msgspec.json.format(encoded, indent=1).decode() + "\n"


def _encodable(value: object) -> object:
    """Plain data with any file name that is not UTF-8 spelt out."""
    if isinstance(value, dict):
        return {_encodable(key): _encodable(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_encodable(each) for each in value]
    return encodable(value) if isinstance(value, str) else value
