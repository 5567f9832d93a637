"""`Rules`, the interface of a protocol, and the records that it gives to the pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np

from detbench.base.arrays import Columns, Flags
from detbench.base.notes import Cure, Note
from detbench.core.ledger import Ledger, Metrics, Part, Plot, Tables
from detbench.core.metrics import MetricSpecs
from detbench.core.text import Sheet
from detbench.data.batch import Batch, Inside, Paired

if TYPE_CHECKING:
    from detbench.core.tracking.sequence import Tracks

P = TypeVar("P", bound=Part)
L = TypeVar("L", bound=Ledger)
Geometry: TypeAlias = Literal["bbox", "3d"]  # image boxes, or 3D boxes
Reasons: TypeAlias = dict[str, Flags | bool]


class InputRequirements(NamedTuple):
    """The rules' use of the boxes, so that the diagnoses know what to look at."""

    geometries: tuple[Geometry, ...]
    classes: Sequence[str] | None  # those scored: all if empty, and None if classes play no part
    ranks_by_score: bool = True
    min_height: float | None = None  # of image boxes, where a filter has one
    small_is_excused: bool = False  # whether a result below `min_height` is never a false positive
    regions: Sequence[str] = ()  # the classes of labels that mark an area and not an object
    # Where the option `classes` may name any class of the labels, the ones that it replaces.
    official_classes: Sequence[str] = ()
    # The columns besides boxes that affect a score, each with what an odd value in it does.
    columns: Mapping[str, str] = {}
    ranges: Mapping[str, tuple[float, float]] = {}  # where they differ from the column's usual one
    by_centres: bool = False  # whether boxes match by distance, whatever their size
    takes_class_list: bool = False  # whether --names can name numbered classes
    cures_for_2d: tuple[Cure, ...] = ()  # for results that have only image boxes
    cures_for_3d: tuple[Cure, ...] = ()  # for a side whose image boxes are only placeholders


class RowStatus(NamedTuple):
    """The rows of one side that are scored. Any other takes the first of the reasons that holds."""

    scored: Flags
    reasons: Reasons

    def counts(self) -> dict[str, int]:
        rest, counts = ~self.scored, {"scored": int(np.count_nonzero(self.scored))}
        for reason, holds in self.reasons.items():
            counts[reason] = int(np.count_nonzero(rest & holds))
            rest = rest & np.logical_not(holds)
        return counts


class ExclusionWarning(NamedTuple):
    """The advice for a user when a reason leaves out more than this share of a side's rows.

    cures: unless None, the loss of more than `refused_share` of them for this reason is refused.
    """

    share: float
    advice: str
    cures: tuple[Cure, ...] | None = None
    refused_share: float = 0.5


# By side ("gt" or "results") and reason.
ExclusionWarnings: TypeAlias = Mapping[tuple[str, str], ExclusionWarning]


class Prepared(msgspec.Struct, Generic[P], frozen=True):
    """A batch ready for matching: `match(inside)` takes a slice, or None for the whole.

    `row_status` tells from the match of the whole what became of the labels and of the results.
    """

    paired: Paired
    match: Callable[[Inside | None], P]
    row_status: Callable[[P], tuple[RowStatus, RowStatus]]


class Report(NamedTuple):
    """The tables, notes and JSON sections that the rules make of a ledger.

    headline: the keys that people quote, the ranking one first.
    details: further sections of the JSON.
    """

    headline: Sequence[str]
    sheets: Sequence[Sheet]
    notes: Sequence[Note] = ()
    details: Mapping[str, object] = {}


class Rules(msgspec.Struct, Generic[P, L], frozen=True):
    """A protocol with its settings. It matches each batch into a `P`, and combines those as an `L`.

    Most extend `DetectionRules`, `TrackingRules` or `SweepRules`.
    """

    is_detection: ClassVar[bool] = False
    metric_specs: ClassVar[MetricSpecs]
    # Those of "slices", "shards" and "intervals" that the protocol cannot have, and why.
    unsupported: ClassVar[Mapping[str, str]] = {}
    exclusion_warnings: ClassVar[ExclusionWarnings] = {}
    slice_edges: ClassVar[Mapping[str, str]] = {}  # by kind, where the usual ones do not suit
    # What its intervals hold fixed, as a sentence for their note.
    interval_caveat: ClassVar[str] = ""

    @property
    def requirements(self) -> InputRequirements:
        raise NotImplementedError

    def prepare(self, batch: Batch) -> Prepared[P]:
        raise NotImplementedError

    def combine(self, parts: Sequence[P]) -> L:
        """The ledger of all the batches' units. The parts may be emptied, to save memory."""
        raise NotImplementedError

    def signature(self, ledger: L) -> dict[str, object]:
        """The protocol's name and every setting that changes a score.

        A setting added later must be left out at its default, or old runs would stop comparing.
        """
        raise NotImplementedError

    def report(self, ledger: L, metrics: Metrics) -> Report:
        raise NotImplementedError

    def tracks(self, batch: Batch, ledger: L) -> Mapping[str, tuple[Tracks, float]]:
        """A sequence's tracks by class as scored, and the similarity that matches, for `explain`.

        Without them it goes by the matches in the table of outcomes.
        """
        return {}

    @classmethod
    def plots_without_ledger(cls, curves: Mapping[str, Columns]) -> Iterable[Plot]:
        """The charts of a protocol without intervals, whose runs keep curves and no ledger."""
        return ()

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> L:
        """The ledger that `Ledger.stored` described. Raises ValueError if it is damaged."""
        raise NotImplementedError


AnyRules: TypeAlias = Rules[Any, Any]
