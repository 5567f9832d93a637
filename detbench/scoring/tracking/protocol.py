"""What a tracking benchmark supplies: the rules that turn a sequence into tracks."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from detbench.base.errors import DetbenchError
from detbench.data.paired import Paired
from detbench.results.result import Note
from detbench.scoring.tracking.sequence import Sequence, Tracks


class Prepared(NamedTuple):
    """A sequence after preprocessing. `tallies` add up across sequences."""

    paired: Paired
    frames: int
    by_class: dict[str, Tracks]
    rules: str
    tallies: dict[str, int]


class TrackingProtocol(Protocol):
    @property
    def threshold(self) -> float:
        """The least similarity that CLEAR and Identity take for a match."""

    @property
    def with_totals(self) -> bool: ...

    def prepare(self, sequence: Sequence) -> Prepared: ...

    def settings(self, rules: list[str]) -> dict[str, object]:
        """The protocol's part of the signature, given the rules that the sequences got."""

    def notes(self, rules: list[str], tallies: dict[str, int]) -> list[Note]: ...


def frame_count(sequence: Sequence, first: int, spare: int = 0) -> int:
    """The sequence's length, after checking that every box lies within it, or `spare` beyond."""
    last = first - 1
    for boxes, where, option in (
        (sequence.gt, sequence.gt_where, "--gt-frame-offset"),
        (sequence.results, sequence.results_where, "--frame-offset"),
    ):
        if not len(boxes):
            continue
        low, high = boxes.frames[boxes.frame[[0, -1]]].tolist()
        if low < first:
            raise DetbenchError(
                f"{where}, line {boxes.row[0]}: frame {low}, but frames count from {first}. If all "
                f"are numbered that way, pass {option} {first - low} (--frame-offset moves results)"
            )
        if sequence.length is not None and high >= first + sequence.length + spare:
            raise DetbenchError(
                f"{where}, line {boxes.row[-1]}: frames run from {low} to {high}, but "
                f"{sequence.name} has frames {first} to {first + sequence.length - 1}. "
                f"Check the split (--val-half halves it), or shift them with {option}"
            )
        last = max(last, high)
    return last - first + 1 if sequence.length is None else sequence.length
