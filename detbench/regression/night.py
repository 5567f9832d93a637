"""What a run of a suite found."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from detbench.regression.comparison import Comparison
from detbench.regression.gates import Check, Status, overall
from detbench.results.result import FORMAT, as_json


class Verdict(NamedTuple):
    """One entry's night. `comparison` is None if it could not be scored."""

    entry: str
    run: int | None
    status: Status
    message: str
    comparison: Comparison | None

    @property
    def checks(self) -> tuple[Check, ...]:
        found = self.comparison.checks if self.comparison else ()
        return found or (Check("evaluation", self.entry, self.status, self.message),)


@dataclass(frozen=True)
class Night:
    """The verdicts of a suite. `status` is the worst of them."""

    verdicts: list[Verdict]
    history: Path
    reports: Path

    @property
    def status(self) -> Status:
        return overall([verdict.status for verdict in self.verdicts])

    def to_json(self) -> str:
        entries = [
            {"entry": each.entry, "run": each.run, "status": each.status, "message": each.message}
            | {"checks": each.checks, "changes": each.comparison.changes if each.comparison else {}}
            | {"notes": each.comparison.notes if each.comparison else []}
            for each in self.verdicts
        ]
        return as_json({"format": FORMAT, "status": self.status, "entries": entries})
