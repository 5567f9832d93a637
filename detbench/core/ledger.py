"""The interface of a ledger, which records the outcome of every box by frame or sequence."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns, IntTable
from detbench.base.errors import DetbenchError, first_few
from detbench.core.metrics import escape, in_slice
from detbench.data.batch import Paired

if TYPE_CHECKING:
    from detbench.base.notes import Note
    from detbench.data.drives import Clues

Metrics: TypeAlias = dict[str, float | None]
# Reads one of the tables that `Ledger.stored` gave.
Tables: TypeAlias = Callable[[str], Columns]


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


class Presence(NamedTuple):
    """The numbers of labels and results that take part."""

    labels: int
    results: int


class Plot(NamedTuple):
    """Curves that belong on one chart. `lines` gives each one's curve, and its x and y columns.

    main: the line that stands for the rest when two runs share the chart.
    caption: what must be said with the chart, if it would mislead on its own.
    """

    name: str
    title: str
    x_label: str
    y_label: str
    lines: dict[str, tuple[Columns, str, str]]
    main: str | None = None
    caption: str = ""


class Part:
    """The outcome of matching one batch. `Rules.combine` makes a ledger of all the parts."""

    def detached(self) -> Part:
        """This part without what describes single boxes."""
        return self


class Ledger(Part):
    """The record from which metrics, intervals and curves follow, without matching again."""

    units: Array  # the sorted names of the frames or sequences

    def equal_weights(self) -> IntTable:
        """The one row of weights that takes each unit once."""
        return np.ones((1, len(self.units)), np.int64)

    def metrics(self) -> Metrics:
        raise NotImplementedError

    def resample(self, weights: IntTable) -> dict[str, Array]:
        """Each metric that pools the units, for each row of weights; NaN where undefined."""
        raise NotImplementedError

    def scenes(self) -> Array | None:
        """The scene of each unit, if the labels tell which frames belong together."""
        return None

    def clues(self) -> Clues | None:
        """The labels' further clues to which frames belong together."""
        return None

    def support(self, key: str) -> int:
        """The number of labels that count towards a metric."""
        raise NotImplementedError

    def labels_by_unit(self, key: str) -> Array:
        """The number of labels in each unit that a metric of one class, or of all, rests on."""
        raise NotImplementedError

    def stored(self) -> tuple[dict[str, Any], dict[str, Columns]]:
        """The facts, for JSON, and the tables that a saved run keeps for `Rules.restore`."""
        raise NotImplementedError

    def attached(self, paired: Paired) -> Ledger:
        """This ledger with a saved run's boxes. Raise ValueError if it points at others."""
        return self

    def curves(self) -> dict[str, Columns]:
        """Every curve, by name."""
        raise NotImplementedError

    def curve(self, name: str) -> Columns:
        curves = self.curves()
        if name not in curves:
            raise DetbenchError(f"no curve named {name!r}; there are: {first_few(curves)}")
        return curves[name]

    def plots(self) -> Iterable[Plot]:
        """The curves that a report draws."""
        return ()

    def by_class(self) -> dict[str, Presence]:
        raise NotImplementedError

    def by_sequence(self) -> dict[str, Presence]:
        return {}

    def absent_keys(self) -> list[str]:
        """The keys that are left out because a labelled class has no usable result."""
        return []

    def caveats(self) -> dict[Note, list[str]]:
        """The keys of the figures that would mislead on their own, under the note that says why."""
        return {}

    def sequence_figures(self) -> dict[tuple[str, str], Metrics]:
        """The main figures of each sequence and class, by field, the ranking one first."""
        return {}

    def objects(self) -> Columns | None:
        """The outcome of every box, where no score cut-off is needed to tell it."""
        return None


class CountsLedger(Ledger):
    """A tracking ledger of counts that add up. Each count has the axes [class, sequence, ...]."""

    counts: Columns
    table: Columns | None  # the outcome of every box
    size_fields: ClassVar[tuple[str, str]]  # the counts of the labels and of the results

    if TYPE_CHECKING:

        @property
        def classes(self) -> list[str]: ...

    def pooled(self, weights: IntTable | None = None) -> Columns:
        """The counts with the axes [class, resample]; without weights, of the data as they are."""
        weights = self.equal_weights() if weights is None else weights
        return {name: np.einsum("rs,cs...->cr...", weights, v) for name, v in self.counts.items()}

    def support(self, key: str) -> int:
        labels = {escape(name): presence.labels for name, presence in self.by_class().items()}
        return labels.get(key.partition("/")[0], sum(labels.values()))

    def labels_by_unit(self, key: str) -> Array:
        labels, names = self.counts[self.size_fields[0]], [*map(escape, self.classes)]
        name = key.partition("/")[0]
        return np.asarray(labels[names.index(name)] if name in names else labels.sum(axis=0))

    def _presence(self, names: list[str], axis: int) -> dict[str, Presence]:
        labels, results = (self.counts[name].sum(axis).tolist() for name in self.size_fields)
        return dict(zip(names, map(Presence, labels, results), strict=True))

    def by_class(self) -> dict[str, Presence]:
        return self._presence(self.classes, 1)

    def by_sequence(self) -> dict[str, Presence]:
        return self._presence(self.units.tolist(), 0)

    def objects(self) -> Columns | None:
        return self.table


def defined(value: float) -> float | None:
    """The value of a metric, with None for NaN."""
    return value if math.isfinite(value) else None


def needs_whole_ledger(purpose: str) -> DetbenchError:
    return DetbenchError(
        f"{purpose}: this needs the whole ledger, and the run was reduced on the cluster. Score it "
        "with keep_ledger=True, on a machine with the memory for that or on fewer frames"
    )


def caveats_in(ledgers: Mapping[str, Ledger]) -> dict[str, list[str]]:
    """The keys that have each caveat, by its code, in the whole data set and its slices."""
    caveats: dict[str, list[str]] = {}
    for name, ledger in ledgers.items():
        for note, keys in ledger.caveats().items():
            caveats.setdefault(note.code, []).extend(in_slice(key, name) for key in keys)
    return caveats


def compute_metrics(ledgers: Mapping[str, Ledger]) -> Metrics:
    """The metrics of the whole data set and its slices."""
    return {
        in_slice(key, name): value
        for name, ledger in ledgers.items()
        for key, value in ledger.metrics().items()
    }
