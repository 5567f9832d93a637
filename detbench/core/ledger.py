"""What every ledger offers. A ledger records what became of every box, by unit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import msgspec

from detbench.base.arrays import Array, Columns, IntTable
from detbench.base.errors import DetbenchError, first_few
from detbench.core.metrics import in_slice
from detbench.data.batch import Paired

if TYPE_CHECKING:
    from detbench.base.notes import Note
    from detbench.data.clues import Clues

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
    """How many labels and results take part."""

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

    def detached(self) -> Ledger:
        return self

    def metrics(self) -> Metrics:
        raise NotImplementedError

    def resample(self, weights: IntTable) -> dict[str, Array]:
        """Each metric that pools the units, for each row of weights; NaN where undefined."""
        raise NotImplementedError

    def scenes(self) -> Array | None:
        """The scene of each unit, if the labels tell which frames belong together."""
        return None

    def clues(self) -> Clues | None:
        """What else the labels tell of which frames belong together."""
        return None

    def support(self, key: str) -> int:
        """How many labels count towards a metric."""
        raise NotImplementedError

    def stored(self) -> tuple[dict[str, Any], dict[str, Columns]]:
        """What a saved run keeps: facts for its JSON, and tables. `Rules.restore` reads them."""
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
        """For each sequence and class, its main figures by field, the ranking one first."""
        return {}

    def objects(self) -> Columns | None:
        """The outcome of every box, where no score cut-off is needed to tell it."""
        return None


def defined(value: float) -> float | None:
    """The value of a metric, with None for NaN."""
    return value if math.isfinite(value) else None


def needs_detections(purpose: str) -> DetbenchError:
    return DetbenchError(
        f"{purpose}: this needs the result of a detection benchmark, with its ledger"
    )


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
