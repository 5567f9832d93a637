"""Which figures of a result would mislead without a footnote."""

from __future__ import annotations

from detbench.results.ledger import caveats_in
from detbench.results.metrics import Caveats
from detbench.results.result import Result


def caveats_of(*runs: Result) -> Caveats:
    """The keys that have each caveat in any of the runs. One without ledgers has them stored."""
    merged: dict[str, set[str]] = {}
    for run in runs:
        caveats = caveats_in(run.ledgers) if run.ledgers else run.details.get("caveats", {})
        for code, keys in caveats.items():
            merged.setdefault(code, set()).update(keys)
    return merged
