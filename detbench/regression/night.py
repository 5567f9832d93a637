"""The outcome of a suite: each entry's verdict, and their JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from detbench.core.run import FORMAT, as_json
from detbench.core.text import now
from detbench.regression.comparison import RunComparison
from detbench.regression.gates import Check, Status, overall


class Verdict(NamedTuple):
    """One entry's night. `comparison` is None if it could not be scored or compared."""

    entry: str
    run: int | None
    status: Status
    message: str
    comparison: RunComparison | None

    @property
    def checks(self) -> tuple[Check, ...]:
        if self.comparison and self.comparison.checks:
            return self.comparison.checks
        skipped = self.status == "pass"
        return (Check("evaluation", self.entry, self.status, self.message, skipped=skipped),)

    def as_document(self) -> dict[str, object]:
        comparison = self.comparison
        sections = comparison.sections() if comparison else {"changes": {}, "notes": []}
        head = {name: getattr(self, name) for name in ("entry", "run", "status", "message")}
        baseline = comparison.against if comparison and comparison.runs[1:] else None
        return head | {"baseline": baseline} | sections | head | {"checks": self.checks}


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

    @property
    def status(self) -> Status:
        return "error" if self.error else overall(verdict.status for verdict in self.verdicts)

    def to_json(self) -> str:
        head = {"format": FORMAT, "status": self.status, "time": self.time, "labels": self.labels}
        entries = [verdict.as_document() for verdict in self.verdicts]
        return as_json(head | {"error": self.error, "entries": entries})
