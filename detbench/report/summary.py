"""A verdict in a few sentences: what failed, by how much, against what, and where."""

from __future__ import annotations

from typing import TYPE_CHECKING

from detbench.base.errors import first_few, pluralise
from detbench.core.run import caveats_of
from detbench.core.text import footnotes, show

if TYPE_CHECKING:
    from detbench.regression.comparison import RunComparison
    from detbench.regression.gates import Check, Status

VERDICTS = {"pass": "PASS", "fail": "REGRESSED", "error": "COULD NOT EVALUATE"}
NO_BASELINE, NOT_GATED = "NO BASELINE", "NOT GATED"
_CHECKS_TOLD = 3


def verdict_word(status: Status, comparison: RunComparison | None) -> str:
    """PASS only if there were rules, and a baseline to judge them by."""
    if status == "pass" and comparison and not comparison.runs[1:]:
        return NO_BASELINE
    return (
        NOT_GATED if status == "pass" and comparison and not comparison.checks else VERDICTS[status]
    )


def _told(check: Check, comparison: RunComparison, name: str) -> str:
    is_metric = check.metric in comparison.changes
    return f"{name}{'' if is_metric else ':'} {check.message.rstrip('.')}"


def _seeds(comparison: RunComparison) -> str:
    key = comparison.lead
    if key not in comparison.deviations:
        return ""
    deviation = comparison.metric_specs[key].amount(comparison.deviations[key])
    told = f"Figures are means of {comparison.seeds} seeds; {key} has a deviation of {deviation}"
    if comparison.worst_seed and (value := comparison.runs[-1].metrics.get(key)) is not None:
        told += (
            f", and is worst in seed {comparison.worst_seed}, at "
            f"{comparison.metric_specs[key].show(value)}"
        )
    return f"{told}."


def _labels(comparison: RunComparison) -> str:
    changes, key = comparison.label_changes, comparison.lead
    if not changes:
        return ""
    told = (
        f"The labels changed: {changes}. Both runs were scored on the new labels, over the "
        f"{pluralise(changes.frames_shared, 'frame')} that both have."
    )
    if key not in comparison.due_to_labels:
        return told
    metric = comparison.metric_specs[key]
    if changes.frames_added and (value := comparison.values.get(key)) is not None:
        told += f" On all of its frames the candidate has {metric.show(value)}."
    due, own = comparison.due_to_labels[key], comparison.changes[key].delta or 0.0
    return (
        f"{told} Of the move in {key}, {metric.signed(due)} is due to the labels or frames, and "
        f"{metric.signed(own)} to the results."
    )


def _where(comparison: RunComparison) -> str:
    where, parts = comparison.where, []
    if not where or comparison.status != "fail":
        return ""
    kind = f"{where.focus} " if where.focus else ""
    if where.totals:
        lost, alarms = where.totals["lost_objects"], where.totals["new_false_positives"]
        parts.append(
            f"{pluralise(lost, f'{kind}label')} found before and missed now, and "
            f"{pluralise(alarms, 'new false positive')}"
        )
    if where.slice and where.slice_share:
        parts.append(f"{where.slice} carries about {where.slice_share:.0%} of the drop")
    if units := [record.get("frame", record.get("sequence")) for record in where.units]:
        parts.append(f"worst in {first_few(list(dict.fromkeys(units))[:3])}")
    return f"Where: {'; '.join(parts)}." if parts else ""


def findings(comparison: RunComparison) -> list[str]:
    """The sentences that open a report. A plain pass has none."""
    told = comparison.stopped or [check for check in comparison.checks if check.widened]
    told, caveats = told[:_CHECKS_TOLD], caveats_of(*comparison.runs)
    names = [comparison.metric_specs.footnoted(c.metric, c.metric, caveats) for c in told]
    lines = [f"{_told(c, comparison, show(name))}." for c, name in zip(told, names, strict=True)]
    if others := comparison.stopped[_CHECKS_TOLD:]:
        lines.append(f"{pluralise(len(others), 'more check')} did not pass.")
    if comparison.stopped and comparison.against:
        lines.append(f"Measured against {comparison.against}.")
    lines += filter(None, [_where(comparison), _labels(comparison), _seeds(comparison)])
    return lines + footnotes([names])


def one_line(comparison: RunComparison) -> str:
    """An entry's message in the history and the JSON."""
    stopped = comparison.stopped
    if stopped:
        line = _told(stopped[0], comparison, stopped[0].metric)
        if stopped[1:]:
            line += f" (and {len(stopped) - 1} more)"
    elif not comparison.runs[1:]:
        line = "first run, no baseline yet"
    else:
        line = f"against {comparison.against}" + "; no gate" * (not comparison.checks)
        widened = any(check.widened for check in comparison.checks)
        line += "; within the limit only as widened by the night-to-night spread" * widened
    changes = comparison.label_changes
    return f"{line}; the labels changed: {changes}" if changes else line
