"""A comparison as sheets, terminal text, Markdown and JUnit XML."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from detbench.benchmarks.registry import meanings_of
from detbench.results import text
from detbench.results.metrics import Meanings, Metric
from detbench.results.sheets import Cell, Number, Sheet

if TYPE_CHECKING:
    from detbench.regression.comparison import Comparison
    from detbench.regression.gates import Change, Check
    from detbench.regression.losses import Records

VERDICTS = {"pass": "PASS", "fail": "REGRESSED", "error": "COULD NOT EVALUATE"}
_ROWS_OF_CHANGES, _ROWS_OF_CHECKS = 60, 40


def _signed(metric: Metric, value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{100 * value:+.2f}" if metric.is_ratio else f"{value:+.6g}"


def _finding(metric: Metric, change: Change) -> str:
    if change.delta is None:
        return (
            ""
            if change.baseline is change.candidate
            else "new"
            if change.baseline is None
            else "vanished"
        )
    if change.low is None or change.high is None or change.low <= 0 <= change.high:
        return ""
    return ("worse", "changed", "better")[1 + metric.direction * (1 if change.low > 0 else -1)]


def _shown_keys(comparison: Comparison, meanings: Meanings) -> list[str]:
    """The headline figures with their slices and steadier fellows, and what stopped a gate."""
    changes = comparison.changes
    headline = [key for run in comparison.runs for key in run.headline]
    quoted = {key for glob in meanings.quoted for key in meanings.matching(glob, changes)}
    headline = headline or [key for key in changes if key in quoted] or [*changes]
    wanted = headline + [
        key for key in changes if "@" in key and key.partition("@")[0] in headline[:3]
    ]
    stopped = [check.metric for check in comparison.checks if check.status != "pass"]
    keys = []
    for key in wanted[: _ROWS_OF_CHANGES // 2] + stopped:
        keys += [key, meanings.steady(key)] if key in changes else []
    return [key for key in dict.fromkeys(keys) if key in changes][:_ROWS_OF_CHANGES]


def changes_sheet(comparison: Comparison, everything: bool = False) -> Sheet:
    meanings = meanings_of(comparison.runs[-1].signature)
    rows: list[list[Cell]] = []
    for key in comparison.changes if everything else _shown_keys(comparison, meanings):
        change, metric = comparison.changes[key], meanings[key]
        bounds = (
            ""
            if change.low is None
            else f"{_signed(metric, change.low)} to {_signed(metric, change.high)}"
        )
        values = meanings.cell(key, change.baseline), meanings.cell(key, change.candidate)
        rows.append([key, *values, _signed(metric, change.delta), bounds, _finding(metric, change)])
    header = ["metric", "baseline", "candidate", "change", "95% interval", "beyond noise"]
    others = len(comparison.changes) - len(rows)
    caption = (
        f"{others:,} more metrics are in the JSON, and shown by compare --all." if others else ""
    )
    return Sheet(
        "All changes" if everything else "Changes, ratios in per cent", header, rows, caption
    )


def gate_sheet(checks: Iterable[Check]) -> Sheet:
    ordered = sorted(checks, key=lambda check: check.status == "pass")
    rows: list[list[Cell]] = [
        [c.status.upper(), c.metric, c.message] for c in ordered[:_ROWS_OF_CHECKS]
    ]
    caption = (
        f"{len(ordered) - len(rows):,} more checks are in the JSON." if ordered[len(rows) :] else ""
    )
    return Sheet("Gate, on the 0 to 1 scale", ["status", "metric", "finding"], rows, caption)


def _records_sheet(title: str, records: Records, most: int, caption: str = "") -> Sheet:
    def value(name: str, given: Cell) -> Cell:
        return Number(given) if isinstance(given, float) and "score" in name else given

    rows = [[value(*pair) for pair in record.items()] for record in records[:most]]
    return Sheet(title, [name.replace("_", " ") for name in records[0]], rows, caption)


def where_sheets(comparison: Comparison, most: int) -> list[Sheet]:
    where = comparison.where
    if not where:
        return []
    at = (
        "each run's best-F1 cut-offs"
        if comparison.cutoff is None
        else f"score {comparison.cutoff:g}"
    )
    by_frame = any("frame" in record for record in where.units)
    titles = [
        "Frames that lost most" if by_frame else "Sequences that lost most, ratios in per cent",
        "Found before and missed now: {lost_objects:,} (the other way round: {gained_objects:,})",
        "New false positives: {new_false_positives:,}",
    ]
    captions = [f"Matching: {where.view or 'as scored'}, at {at}." if by_frame else "", "", ""]
    lists = where.units, where.lost_objects, where.new_false_positives
    return [
        _records_sheet(title.format(**where.totals), records, most, caption)
        for title, records, caption in zip(titles, lists, captions, strict=True)
        if records
    ]


def comparison_sheets(comparison: Comparison, everything: bool = False) -> list[Sheet]:
    gate = [gate_sheet(comparison.checks)] if comparison.checks else []
    return [changes_sheet(comparison, everything), *where_sheets(comparison, 5), *gate]


def comparison_text(comparison: Comparison, everything: bool = False) -> str:
    verdict = f"\n\n{VERDICTS[comparison.status]}" if comparison.checks else ""
    return text.plain(comparison_sheets(comparison, everything)) + verdict


def comparison_markdown(comparison: Comparison, title: str = "detbench") -> str:
    """For a pull request: the verdict and main table, with the rest folded away."""
    verdict = f": {VERDICTS[comparison.status]}" if comparison.checks else ""
    stopped = [check for check in comparison.checks if check.status != "pass"]
    parts = [f"### {text.markdown_text(title)}{verdict}"]
    parts.append(text.markdown([gate_sheet(stopped)] * bool(stopped) + [changes_sheet(comparison)]))
    if where := where_sheets(comparison, 10):
        parts.append(f"<details><summary>Where</summary>\n\n{text.markdown(where)}\n\n</details>")
    parts.append("\n".join(f"- {text.markdown_text(note.message)}" for note in comparison.notes))
    return "\n\n".join(parts).rstrip() + "\n"


def refusal_markdown(cause: str) -> str:
    return f"### detbench: {VERDICTS['error']}\n\n{text.markdown_text(cause)}\n"


def junit(suites: Mapping[str, Iterable[Check]]) -> bytes:
    """A test case for each check. A failure is a regression; an error could not be evaluated."""
    root = ElementTree.Element("testsuites", name="detbench")
    for name, given in suites.items():
        checks = list(given)
        sizes = {
            "tests": str(len(checks)),
            "failures": str(sum(check.status == "fail" for check in checks)),
            "errors": str(sum(check.status == "error" for check in checks)),
        }
        suite = ElementTree.SubElement(root, "testsuite", sizes, name=text.printable(name))
        for check in checks:
            label = text.printable(f"{check.metric} [{check.rule}]")
            case = ElementTree.SubElement(
                suite, "testcase", classname=text.printable(name), name=label
            )
            if check.status != "pass":
                tag = "failure" if check.status == "fail" else "error"
                ElementTree.SubElement(case, tag, message=text.printable(check.message))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"
