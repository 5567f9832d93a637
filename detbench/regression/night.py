"""The outcome of a suite: each entry's verdict, and their JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from detbench.core.run import FORMAT, as_json
from detbench.core.text import now
from detbench.regression.checks import Check, Status, overall
from detbench.regression.comparison import RunComparison
from detbench.regression.object_history import LOST, UNSTEADY
from detbench.regression.records import Record, accepted_runs
from detbench.regression.regressed_items import LISTED


class Streak(NamedTuple):
    """Where a failure began.

    newly_failed: the metrics and cases that had not stopped the run before this one.
    """

    last_good: Record | None
    first_bad: Record
    newly_failed: list[str]

    @classmethod
    def of(cls, earlier: Sequence[Record], tonight: Record) -> "Streak":
        accepted = accepted_runs(earlier)
        last_good = accepted[-1] if accepted else None
        since = [r for r in earlier if r.id > (last_good.id if last_good else 0)]
        # A night that could not be evaluated does not tell whether the model had already broken.
        alike = [record for record in since if record.status == tonight.status]
        known = alike[-1].basis.stopped if alike else []
        new = [key for key in dict.fromkeys(tonight.basis.stopped) if key not in known]
        return cls(last_good, [*alike, tonight][0], new)


def _named(record: Record | None) -> dict[str, object] | None:
    return {"run": record.id or None, "commit": record.commit} if record else None


class Verdict(NamedTuple):
    """One entry's night. `comparison` is None if it could not be scored or compared.

    run: its number in the history, or None if it was not recorded.
    same_as: an earlier run of another commit with the very same results.
    objects: if it regressed, the missed objects that earlier nights found.
    data: the root of its images and scans, if the suite names one.
    """

    entry: str
    run: int | None
    status: Status
    message: str
    comparison: RunComparison | None
    streak: Streak | None = None
    same_as: Record | None = None
    objects: Sequence[dict[str, Any]] = ()
    data: Path | None = None

    @property
    def checks(self) -> tuple[Check, ...]:
        if self.comparison is not None and self.comparison.checks:
            return self.comparison.checks
        skipped = self.status == "pass"
        return (Check("evaluation", self.entry, self.status, self.message, skipped=skipped),)

    def as_document(self) -> dict[str, object]:
        comparison = self.comparison
        sections = {"changes": {}, "notes": []} if comparison is None else comparison.sections()
        head = {name: getattr(self, name) for name in ("entry", "run", "status", "message")}
        baseline = comparison.against if comparison is not None and comparison.runs[1:] else None
        streak, kinds = self.streak, Counter(record["kind"] for record in self.objects)
        past = {
            "last_good": streak and _named(streak.last_good),
            "first_bad": streak and _named(streak.first_bad),
            "newly_failed": streak.newly_failed if streak else [],
            "same_results_as": _named(self.same_as),
            "objects": {kind: kinds[kind] for kind in (LOST, UNSTEADY)}
            | {"listed": self.objects[:LISTED]},
        }
        return head | {"baseline": baseline} | past | sections | head | {"checks": self.checks}


@dataclass(frozen=True)
class Night:
    """The verdicts of a suite. `status` is the worst of them.

    `error` says why the suite as a whole could not be run, and then there are no verdicts.
    """

    verdicts: list[Verdict]
    history: Path
    reports: Path
    labels: dict[str, str] = field(default_factory=dict)
    time: str = field(default_factory=now)
    error: str | None = None
    recorded: bool = True

    @property
    def status(self) -> Status:
        return "error" if self.error else overall(verdict.status for verdict in self.verdicts)

    def to_json(self) -> str:
        head = {"format": FORMAT, "status": self.status, "time": self.time, "labels": self.labels}
        entries = [verdict.as_document() for verdict in self.verdicts]
        return as_json(head | {"error": self.error, "recorded": self.recorded, "entries": entries})
