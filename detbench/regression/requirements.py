"""A gate on one run alone, which checks its floors, ceilings and cases."""

from dataclasses import replace

import msgspec

from detbench.core.run import Run
from detbench.core.text import Cell, Sheet
from detbench.regression.comparing import Settings, compare_runs
from detbench.regression.gates import Gate
from detbench.regression.groups import Groups

_MOST_ROWS = 40


def with_gate(run: Run, gate: Gate, groups: Groups = None) -> Run:
    """The run with the gate's status and checks in its JSON, and as its last table."""
    comparison = compare_runs([], [run], Settings(gate, groups)).comparison
    passed = [check for check in comparison.checks if check.status == "pass"]
    rows: list[list[Cell]] = [
        ["SKIP" if check.skipped else check.status.upper(), check.metric, check.message]
        for check in [*comparison.stopped, *passed]
    ]
    title = f"Gate, ratios in per cent: {comparison.status.upper()}"
    sheet = Sheet(title, ["status", "metric or case", "finding"], rows, shown=_MOST_ROWS)
    details = {"status": comparison.status, "checks": msgspec.to_builtins(comparison.checks)}
    return replace(run, analyses=(*run.analyses, sheet), details=run.details | details)
