"""A verdict in a few sentences, and its checks as JUnit XML, which CI systems show as tests."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from detbench.base.errors import first_few, pluralise
from detbench.core.run import caveats_of
from detbench.core.text import footnotes, printable, show
from detbench.regression.cases import CASE
from detbench.regression.checks import Check
from detbench.regression.comparison import RunComparison

VERDICTS = {"pass": "PASS", "fail": "REGRESSED", "error": "COULD NOT EVALUATE"}

_CHECKS_QUOTED = 3


def _check_words(check: Check, comparison: RunComparison, name: str) -> str:
    if check.rule == CASE:
        return f'The case "{name}" {check.message.rstrip(".")}'
    is_metric = check.metric in comparison.changes
    return f"{name}{'' if is_metric else ':'} {check.message.rstrip('.')}"


def _seeds(comparison: RunComparison) -> str:
    key = comparison.lead
    if key not in comparison.deviations:
        return ""
    deviation = comparison.metric_specs[key].amount(comparison.deviations[key])
    line = f"Figures are means of {comparison.seeds} seeds; {key} has a deviation of {deviation}"
    if comparison.worst_seed and (value := comparison.runs[-1].metrics.get(key)) is not None:
        worst = comparison.metric_specs[key].show(value)
        line += f", and is worst in seed {comparison.worst_seed}, at {worst}"
    return f"{line}."


def _labels(comparison: RunComparison) -> str:
    changes, key = comparison.label_changes, comparison.lead
    if not changes:
        return ""
    line = (
        f"The labels changed: {changes}. Both runs were scored on the new labels, over the "
        f"{pluralise(changes.frames_shared, 'frame')} that both have."
    )
    if key not in comparison.due_to_labels:
        return line
    metric = comparison.metric_specs[key]
    if changes.frames_added and (value := comparison.values.get(key)) is not None:
        line += f" On all of its frames the candidate has {metric.show(value)}."
    due, delta = comparison.due_to_labels[key], comparison.changes[key].delta or 0.0
    return (
        f"{line} Of the move in {key}, {metric.signed(due)} is due to the labels or frames, and "
        f"{metric.signed(delta)} to the results."
    )


def _where(comparison: RunComparison) -> str:
    where, parts = comparison.where, []
    if not where or comparison.status != "fail" or not comparison.worst_seed:
        return ""
    kind = f"{where.focus} " if where.focus else ""
    if where.totals:
        lost, alarms = where.totals["lost_objects"], where.totals["new_false_positives"]
        parts.append(
            f"{pluralise(lost, f'{kind}label')} found before and missed now, and "
            f"{pluralise(alarms, 'new false positive')}"
            + (", at each run's best-F1 cut-off" if comparison.cutoff is None else "")
        )
    if where.slice and where.slice_share:
        parts.append(f"{where.slice} carries about {where.slice_share:.0%} of the drop")
    if units := [record.get("frame", record.get("sequence")) for record in where.units]:
        parts.append(f"worst in {first_few(list(dict.fromkeys(units))[:3])}")
    return f"Where: {'; '.join(parts)}." if parts else ""


def findings(comparison: RunComparison, objects: Iterable[str] = ()) -> list[str]:
    """The sentences that open a report, with those on lost `objects`. A plain pass has none."""
    quoted = comparison.stopped or [check for check in comparison.checks if check.widened]
    quoted, caveats = quoted[:_CHECKS_QUOTED], caveats_of(*comparison.runs)
    names = [comparison.metric_specs.footnoted(c.metric, c.metric, caveats) for c in quoted]
    lines = [f"{_check_words(c, comparison, show(n))}." for c, n in zip(quoted, names, strict=True)]
    if others := comparison.stopped[_CHECKS_QUOTED:]:
        lines.append(f"{pluralise(len(others), 'more check')} did not pass.")
    if cause := comparison.runs[-1].details.get("cause"):
        lines.append(cause["message"])
    lines += objects
    if comparison.against and any(check.rule != CASE for check in comparison.stopped):
        lines.append(f"Measured against {comparison.against}.")
    lines += filter(None, [_where(comparison), _labels(comparison), _seeds(comparison)])
    return lines + footnotes([names])


def one_line(comparison: RunComparison) -> str:
    """An entry's message in the history and the JSON."""
    stopped = comparison.stopped
    if stopped:
        line = _check_words(stopped[0], comparison, stopped[0].metric)
        if stopped[1:]:
            line += f" (and {len(stopped) - 1} more)"
    elif not comparison.runs[1:]:
        line = "first run, no baseline yet"
    else:
        line = f"against {comparison.against}{'' if comparison.checks else '; no gate'}"
        if any(check.widened for check in comparison.checks):
            line += "; within the limit only as widened by the night-to-night spread"
    changes = comparison.label_changes
    return f"{line}; the labels changed: {changes}" if changes else line


class Suite(NamedTuple):
    """A named list of checks. `story` is added to the text of each that did not pass."""

    name: str
    checks: Iterable[Check]
    story: Iterable[str] = ()


def junit(suites: Iterable[Suite], time: str, labels: Mapping[str, str]) -> bytes:
    """A test case for each check. A failure is a regression; an error could not be evaluated."""
    root = Element("testsuites", name="detbench", timestamp=time)
    for name, given, story in suites:
        checks = list(given)
        sizes = {
            "tests": len(checks),
            "failures": sum(check.status == "fail" for check in checks),
            "errors": sum(check.status == "error" for check in checks),
            "skipped": sum(check.status == "pass" and check.skipped for check in checks),
        }
        counts = {kind: str(size) for kind, size in sizes.items()}
        suite = SubElement(root, "testsuite", counts, name=printable(name), timestamp=time)
        properties = SubElement(suite, "properties")
        for key, value in labels.items():
            SubElement(properties, "property", name=printable(key), value=printable(value))
        for check in checks:
            label = printable(f"{check.metric} [{check.rule}]")
            case = SubElement(suite, "testcase", classname=printable(name), name=label)
            if check.status != "pass" or check.skipped:
                tag = {"fail": "failure", "error": "error", "pass": "skipped"}[check.status]
                # GitHub's reporters show the attribute, and GitLab the text.
                lines = [f"{check.metric}: {check.message}"]
                lines += [line for line in story if tag != "skipped" and check.message not in line]
                element = SubElement(case, tag, message=printable(check.message))
                element.text = "\n".join(map(printable, lines))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"
