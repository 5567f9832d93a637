"""`Run`, the plain record of one evaluation, and the check that two runs can be compared."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import msgspec

from detbench.base.errors import DetbenchError, encodable, expect
from detbench.core.ledger import caveats_in, needs_whole_ledger

if TYPE_CHECKING:
    from detbench.base.arrays import Columns, Ints
    from detbench.base.notes import Note
    from detbench.core.detection.ledger import DetectionLedger
    from detbench.core.detection.rules import DetectionRules
    from detbench.core.diff.pairing import Pairing
    from detbench.core.ledger import Ledger, Metrics
    from detbench.core.metrics import Caveats
    from detbench.core.rules import AnyRules
    from detbench.core.slices import Slice
    from detbench.core.text import Sheet
    from detbench.data.batch import Batch, Paired

FORMAT = 1
DIFF = "diff"  # the protocol of a run that compares two models' outputs
# Keys of a signature that say how the files were written, and not what was scored.
HOW_WRITTEN = ("layout", "label_layout", "yolo", "frame_offset")
_OF_THE_LABELS = ("ground_truth", "frames", "sequences")


class DetectionMatches(NamedTuple):
    """A detector's ledgers by slice, with the whole under "". Shards keep no `boxes`."""

    rules: DetectionRules
    slices: Sequence[Slice]
    ledgers: Mapping[str, DetectionLedger]
    boxes: Paired | None


class TrackingMatches(NamedTuple):
    """A tracker's ledgers by slice, with the whole under "".

    rules: None in a run saved by detbench 0.1.
    ledgers: empty if the protocol cannot be resampled.
    outcomes: the outcome of every box. Shards keep neither this nor `sequences`.
    """

    rules: AnyRules | None
    slices: Sequence[Slice]
    ledgers: Mapping[str, Ledger]
    outcomes: Columns | None
    sequences: Sequence[Batch]


class ClusterTotals(NamedTuple):
    """A detection ledger that a cluster has reduced to its metrics and totals.

    errors: the errors by class and cause in the usual view, if the causes were kept.
    """

    ledger: DetectionLedger
    errors: dict[str, dict[str, dict[str, float]]]


class TableRows(NamedTuple):
    """The table behind a classifier or a correlation. `metrics_of` scores some of its rows."""

    metrics_of: Callable[[Ints], Metrics]


class DiffMatches(NamedTuple):
    """The pairs of two models' boxes."""

    pairing: Pairing
    slices: Sequence[Slice]


Matches: TypeAlias = DetectionMatches | TrackingMatches | ClusterTotals | TableRows | DiffMatches


def matches_of(
    rules: AnyRules,
    slices: Sequence[Slice],
    ledgers: Mapping[str, Any],
    boxes: Paired | None,
    sequences: Sequence[Batch],
) -> Matches:
    """The record of a scoring by these rules. Detection keeps `boxes`, and tracking `sequences`."""
    if rules.is_detection:
        return DetectionMatches(cast("DetectionRules", rules), slices, ledgers, boxes)
    kept = {} if "intervals" in rules.unsupported else ledgers
    return TrackingMatches(rules, slices, kept, ledgers[""].objects(), sequences)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The outcome of one evaluation. `detbench.Result` adds the methods that users call.

    analyses: the tables that `explain` adds.
    headline: the keys that people quote, the ranking one first.
    details: further sections of the JSON.
    plain_curves: the curves that do not come from a ledger.
    inputs: the names of the files, by side.
    scenes, file_names: as in the labels' `Origin`. Only pictures use them.
    matches: the record behind the metrics. A run that was loaded from JSON has none.
    """

    signature: dict[str, Any]
    metrics: Metrics
    notes: tuple[Note, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    sheets: tuple[Sheet, ...] = ()
    analyses: tuple[Sheet, ...] = ()
    headline: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    plain_curves: Mapping[str, Columns] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)
    scenes: Sequence[str] = ()
    file_names: Mapping[str, str] = field(default_factory=dict)
    matches: Matches | None = None

    def __post_init__(self) -> None:
        # Every report, saved run and history takes its notes from here.
        object.__setattr__(self, "notes", tuple(note.shared() for note in self.notes))

    @property
    def ledgers(self) -> Mapping[str, Ledger]:
        """The ledgers that can be resampled, by slice."""
        if isinstance(self.matches, DetectionMatches | TrackingMatches):
            return self.matches.ledgers
        return {}

    @property
    def ledger(self) -> Ledger | None:
        """The ledger of the whole data set, if it can be resampled."""
        return self.ledgers.get("")

    @property
    def totals(self) -> Ledger | None:
        """The ledger of the whole data set, even if a cluster has reduced it."""
        return self.matches.ledger if isinstance(self.matches, ClusterTotals) else self.ledger

    @property
    def boxes(self) -> Paired | None:
        """A detector's labels and results, if they were kept."""
        return self.matches.boxes if isinstance(self.matches, DetectionMatches) else None

    @property
    def outcomes(self) -> Columns | None:
        """The outcome of every box of a tracker, if they were kept."""
        return self.matches.outcomes if isinstance(self.matches, TrackingMatches) else None


def expect_result(value: object) -> None:
    expect("result", value, Run, "a detbench.Result, as evaluate and load_run give")


def refuse_reduced(run: Run, purpose: str) -> None:
    if isinstance(run.matches, ClusterTotals):
        raise needs_whole_ledger(purpose)


def detection_ledger(run: Run, purpose: str, may_be_reduced: bool = False) -> DetectionLedger:
    """The ledger of a detection run. Any other run is refused, with `purpose` in the message."""
    if isinstance(run.matches, DetectionMatches):
        return run.matches.ledgers[""]
    if isinstance(run.matches, ClusterTotals) and may_be_reduced:
        return run.matches.ledger
    refuse_reduced(run, purpose)
    raise DetbenchError(
        f"{purpose}: this needs the result of a detection benchmark, with its ledger"
    )


def refuse_for_tracking(run: Run, **options: object) -> None:
    """Refuse options that only a scored detector has."""
    for name, value in options.items():
        if value is not None and isinstance(run.matches, TrackingMatches):
            raise DetbenchError(f"{name} applies to detection, and this result is of tracking")
        if value is not None and isinstance(run.matches, DiffMatches):
            raise DetbenchError(
                f"a diff keeps the pairs that it was made with, so it has no {name}"
            )


def caveats_of(*runs: Run) -> Caveats:
    """The keys that have each caveat in any of the runs. One without ledgers has them stored."""
    merged: dict[str, set[str]] = {}
    for run in runs:
        caveats = caveats_in(run.ledgers) if run.ledgers else run.details.get("caveats", {})
        for code, keys in caveats.items():
            merged.setdefault(code, set()).update(keys)
    return merged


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
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_encodable(item) for item in value]
    return encodable(value) if isinstance(value, str) else value


class NotComparable(DetbenchError):
    """Two runs differ in their ground truth or in the settings of the protocol."""


class OtherLabels(NotComparable):
    """Two runs differ in their ground truth alone."""


def _differences(before: Any, after: Any, path: str) -> Iterator[tuple[str, str, str]]:
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        # A slice that only one run has is a new or vanished metric, not another setting.
        keys = [k for k in before if k in after] if path == "slices" else list(before | after)
        for key in keys:
            absent: object = {} if key == "slices" else None
            inner = f"{path}.{key}".lstrip(".")
            yield from _differences(before.get(key, absent), after.get(key, absent), inner)
    elif before != after:
        old, new = ("not set" if value is None else str(value)[:60] for value in (before, after))
        yield path, old, new


def check_comparable(
    first: dict[str, Any],
    second: dict[str, Any],
    names: tuple[str, str] = ("the baseline", "the candidate"),
    other_labels: bool = False,
) -> None:
    """Refuse signatures that differ, naming how. How the files were written is no difference.

    With `other_labels` the ground truths may differ, as long as the settings do not.
    """
    same = first.get("protocol") == second.get("protocol")
    keys = [key for key in first | second if key not in HOW_WRITTEN] if same else ["protocol"]
    before, after = ({key: side[key] for key in keys if key in side} for side in (first, second))
    differences = {
        path: f"{path} is {old} in {names[0]} and {new} in {names[1]}"
        for path, old, new in _differences(before, after, "")
    }
    settings = [text for path, text in differences.items() if path not in _OF_THE_LABELS]
    if settings:
        raise NotComparable(f"the runs differ in their settings: {'; '.join(settings[:6])}")
    if differences and not other_labels:
        raise OtherLabels(
            f"the runs differ in their ground truth: {'; '.join(differences.values())}"
        )
