"""A run as the history lists it, and which runs count as accepted."""

import zlib
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import msgspec

from detbench.core.ledger import Metrics
from detbench.core.run import HOW_WRITTEN
from detbench.regression.checks import Status


class GateState(msgspec.Struct, frozen=True, omit_defaults=True):
    """The outcome of a run's gate, as the history keeps it.

    lineage: shared by runs that have been compared with one another, across changes of labels.
    offsets: how much of each metric is due to changes of labels and classes within the lineage.
    bands: for each gated metric, its baseline and the worst value that would have passed.
    deviations: of the gated and headline metrics over the seeds, if there were several.
    faults: why the results were not whole.
    lead, stopped: the key that its summary showed, and those whose checks did not pass.
    caveats: the keys of the figures that need a footnote, by its code.
    digest: a hash of the results, by which a repeat is known.
    cutoffs: the score cut-off of each class at which it was judged.
    inherited, inherited_from: its baseline's value for each key that the history did not have yet,
        and that run.
    """

    lineage: str = ""
    offsets: dict[str, float] = {}
    bands: dict[str, tuple[float | None, float]] = {}
    deviations: dict[str, float] = {}
    faults: list[str] = []
    lead: str = ""
    stopped: list[str] = []
    caveats: dict[str, list[str]] = {}
    digest: str = ""
    cutoffs: dict[str, float] = {}
    inherited: dict[str, float] = {}
    inherited_from: int = 0


def own_lineage(signature: dict[str, Any]) -> str:
    """The lineage that a run starts: a checksum of its settings."""
    settings = {k: v for k, v in signature.items() if k not in (*HOW_WRITTEN, "slices")}
    return f"{zlib.crc32(msgspec.json.encode(settings, order='sorted')):08x}"


class Record(msgspec.Struct, frozen=True):
    """A run as listed. One that could not be scored has no metrics; with seeds they are means."""

    id: int
    entry: str
    recorded: str
    status: Status
    message: str
    labels: dict[str, str]
    signature: dict[str, Any]
    headline: list[str]
    metrics: Metrics
    pruned: bool
    pinned: bool
    basis: GateState = msgspec.field(default_factory=GateState)

    @property
    def gt_hash(self) -> object:
        return self.signature.get("ground_truth")

    @property
    def lineage(self) -> str:
        return self.basis.lineage or own_lineage(self.signature)

    @property
    def may_be_baseline(self) -> bool:
        # Schema 1 has no lineage, and let empty results pass.
        has_results = self.basis.lineage or any(self.metrics.get(key) for key in self.headline)
        return self.status == "pass" and bool(has_results)

    def stopped_on(self, key: str) -> bool:
        """Whether it did not pass because of this metric, or for no known metric's sake."""
        stopped = self.basis.stopped
        return self.status == "error" or (self.status == "fail" and (key in stopped or not stopped))

    def levelled(self, key: str) -> float | None:
        """A metric without what changes of labels have added to it."""
        value = self.metrics.get(key)
        return None if value is None else value - self.basis.offsets.get(key, 0)

    @property
    def commit(self) -> str | None:
        return self.labels.get("commit")

    @property
    def name(self) -> str:
        """The run's commit if it has one, and otherwise its number."""
        if self.commit:
            return f"commit {self.commit[:12]}"
        return f"run {self.id}" if self.id else "this run"

    def __str__(self) -> str:
        commit = f", {self.name}" if self.commit else ""
        return f"{self.id} ({self.recorded[:10]}{commit})"


def accepted_runs(records: Sequence[Record]) -> list[Record]:
    """An entry's pinned run and the passing runs after it. Only a pin makes any other count."""
    pinned = next((record for record in records if record.pinned), None)
    since = pinned.id if pinned else 0
    accepted = [r for r in records if r.pinned or (r.may_be_baseline and r.id > since)]
    return [record for record in accepted if record.lineage == (pinned or accepted[-1]).lineage]


def newest_distinct(accepted: Sequence[Record]) -> Record:
    """The newest of the accepted runs on the newest labels that is no repeat of an earlier one."""
    newest = [*takewhile(lambda record: record.gt_hash == accepted[-1].gt_hash, accepted[::-1])]
    firsts = {record.basis.digest or record.id: record for record in newest}
    return max(firsts.values(), key=lambda record: record.id)
