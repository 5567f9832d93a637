"""What every evaluation returns: metrics, the settings behind them, notes and the ledger."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import msgspec

from detbench.base.arrays import Array, Columns, Floats, IntTable
from detbench.base.errors import DetbenchError, some
from detbench.results.metrics import in_slice, is_ratio

if TYPE_CHECKING:
    from detbench.data.paired import Paired

FORMAT = 1
Metrics: TypeAlias = dict[str, float | None]


class Note(msgspec.Struct, frozen=True):
    """Something that the user should know. `code` is stable; the wording is not."""

    code: str
    message: str


class Number(msgspec.Struct, frozen=True):
    """A figure in a sheet that is neither a count nor a ratio."""

    value: float
    digits: int = 4


# In a sheet an int is a count, a float is a ratio that prints in per cent, and None is undefined.
Cell: TypeAlias = str | int | float | Number | None


class Sheet(msgspec.Struct, frozen=True):
    """A table of unrounded values. Protocols lay it out; `report` rounds and draws it."""

    title: str
    header: list[str]
    rows: list[list[Cell]]
    caption: str = ""


def cell(key: str, value: float | None) -> Cell:
    """A metric's value as a sheet holds it."""
    if value is None:
        return None
    if is_ratio(key):
        return float(value)
    return value if isinstance(value, int) else Number(value)


class Ledger(Protocol):
    """What became of every box, kept by unit: frames in detection, sequences in tracking."""

    @property
    def units(self) -> Array: ...

    def metrics(self, jobs: int | None = 1) -> Metrics: ...

    def resample(self, weights: IntTable) -> dict[str, Array]:
        """Each metric that pools the units, for each row of weights; NaN where undefined."""

    def labels_behind(self, key: str) -> int:
        """How many labels count towards a metric."""

    def curves(self) -> dict[str, Columns]:
        """Every curve, by name."""

    def curve(self, name: str) -> Columns: ...


def measure(ledgers: Mapping[str, Ledger], jobs: int | None = 1) -> Metrics:
    """The metrics of the whole data set and its slices."""
    return {
        in_slice(key, name): value
        for name, ledger in ledgers.items()
        for key, value in ledger.metrics(jobs).items()
    }


def defined(value: float) -> float | None:
    return value if math.isfinite(value) else None


class Counts(msgspec.Struct, frozen=True):
    """Outcomes of the detections that score at least `cutoff`. Recall is tp / labels."""

    cutoff: float | None
    labels: int
    tp: int
    fp: int
    fn: int
    precision: float | None
    recall: float | None
    f1: float | None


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
    paired: Paired | None = None
    objects: Columns | None = None  # the outcome of every box
    plain_curves: Mapping[str, Columns] = field(default_factory=dict)  # not from a ledger

    def to_json(self) -> str:
        """The document that `--json` writes."""
        head = {"format": FORMAT, "signature": self.signature, "metrics": self.metrics}
        return as_json({**head, "notes": self.notes, **self.details})

    def curve(self, name: str) -> dict[str, Floats]:
        """A curve's columns. `name` is a metric's key less the last part: "Car/3d/moderate"."""
        if name in self.plain_curves:
            return self.plain_curves[name]
        if "" not in self.ledgers:
            raise DetbenchError(f"no curve named {name!r}; there are: {some(self.plain_curves)}")
        return self.ledgers[""].curve(name)

    def counts(self, name: str, cutoff: float | None = None) -> Counts:
        """TP, FP, FN, precision, recall and F1 at a score cut-off; by default the best for F1."""
        from detbench.scoring.detection.ledger import detection_ledger

        ledger = detection_ledger(self, "counts at a cut-off")
        return ledger.counts(*ledger.find(name), cutoff)

    def __repr__(self) -> str:
        return f"<Result {self.signature.get('protocol')}: {len(self.metrics)} metrics>"

    def __str__(self) -> str:
        from detbench.results.text import plain

        return plain(self.sheets + self.analyses)

    def _repr_html_(self) -> str:
        from detbench.results.text import notebook

        return notebook(self.sheets + self.analyses, self.notes)


def as_json(document: object) -> str:
    """Indented JSON, with null for NaN."""
    return msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n"
