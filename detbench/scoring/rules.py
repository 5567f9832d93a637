"""What a benchmark's rules supply to the pipeline."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import msgspec
import numpy as np

from detbench.base.arrays import Flags
from detbench.base.notes import Cure, Note
from detbench.data.batch import Batch
from detbench.data.paired import Inside, Paired
from detbench.results.ledger import Ledger, Metrics, Tables
from detbench.results.metrics import Meanings
from detbench.results.sheets import Sheet

Reasons: TypeAlias = dict[str, Flags | bool]


class Uses(NamedTuple):
    """What the rules make of the boxes, so that the diagnoses know what to look at."""

    geometries: tuple[str, ...]
    classes: Sequence[str] | None  # those scored: all if empty, and None if classes play no part
    ranks_by_score: bool = True
    min_height: float | None = None  # of image boxes, where a filter has one
    small_is_excused: bool = False
    regions: Sequence[str] = ()  # the classes of labels that mark an area and not an object
    # Where the option `classes` may name any class of the labels, the ones that it replaces.
    official_classes: Sequence[str] = ()
    # The columns besides boxes that affect a score, each with what an odd value in it does.
    columns: Mapping[str, str] = {}
    ranges: Mapping[str, tuple[float, float]] = {}  # where they differ from the column's usual one
    by_centres: bool = False  # whether boxes match by distance, whatever their size
    takes_class_list: bool = False  # whether --names can name numbered classes
    cures_for_2d: tuple[Cure, ...] = ()  # for results that have only image boxes


class Fates(NamedTuple):
    """Which rows of one side are scored. Any other takes the first of the reasons that holds."""

    scored: Flags
    reasons: Reasons

    def counts(self) -> dict[str, int]:
        rest, counts = ~self.scored, {"scored": int(np.count_nonzero(self.scored))}
        for reason, holds in self.reasons.items():
            counts[reason], rest = int(np.count_nonzero(rest & holds)), rest & np.logical_not(holds)
        return counts


class ExclusionWarning(NamedTuple):
    """What to tell a user when a reason leaves out more than this share of a side's rows.

    cures: unless None, the loss of more than `refused_share` of them for this reason is refused.
    """

    share: float
    advice: str
    cures: tuple[Cure, ...] | None = None
    refused_share: float = 0.5


# By side ("gt" or "results") and reason.
ExclusionWarnings: TypeAlias = Mapping[tuple[str, str], ExclusionWarning]


class Prepared(NamedTuple):
    """A batch ready for matching: `match(inside, jobs)` takes a slice, or None for the whole.

    `fates` tells from the whole's ledger what became of the labels and of the results.
    """

    paired: Paired
    match: Callable[[Inside | None, int | None], Ledger]
    fates: Callable[[Any], tuple[Fates, Fates]]


class Rules(msgspec.Struct, frozen=True):
    """A protocol with its settings. Most extend `DetectionRules` or `TrackingRules`."""

    meanings: ClassVar[Meanings]
    # Those of "slices", "shards" and "intervals" that the protocol cannot have, and why.
    gaps: ClassVar[Mapping[str, str]] = {}
    exclusion_warnings: ClassVar[ExclusionWarnings] = {}
    slice_edges: ClassVar[Mapping[str, str]] = {}  # by kind, where the usual ones do not suit
    # What its intervals hold fixed, as a sentence for their note.
    interval_caveat: ClassVar[str] = ""

    @property
    def uses(self) -> Uses:
        raise NotImplementedError

    def prepare(self, batch: Batch) -> Prepared:
        raise NotImplementedError

    def signature(self, ledger: Any) -> dict[str, object]:
        """The protocol's name and every setting that changes a score.

        A setting added later must be left out at its default, or old runs would stop comparing.
        """
        raise NotImplementedError

    def headline(self, ledger: Any) -> list[str]:
        """The keys that people quote, the ranking one first."""
        raise NotImplementedError

    def sheets(self, ledger: Any, metrics: Metrics) -> list[Sheet]:
        raise NotImplementedError

    def tracks(self, batch: Batch, ledger: Any) -> tuple[Mapping[str, Any], float] | None:
        """For `explain`: a sequence's `Tracks` by class as scored, and the similarity that matches.

        Without them it goes by the matches in the table of outcomes.
        """
        return None

    def notes(self, ledger: Any) -> list[Note]:
        return []

    def details(self, ledger: Any) -> dict[str, object]:
        """Further sections of the JSON."""
        return {}

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> Ledger:
        """The ledger that `Ledger.stored` described. Raises ValueError if it is damaged."""
        raise NotImplementedError
