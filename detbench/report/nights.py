"""A night's verdicts as terminal text and as report files."""

from __future__ import annotations

from detbench.base.files import replace_stale, write_file
from detbench.core import text
from detbench.core.sheets import Cell, Sheet
from detbench.regression.gates import EXIT_STATUS, Check
from detbench.regression.night import Night, Verdict
from detbench.report import changes
from detbench.report.junit import Suite, junit
from detbench.report.summary import VERDICTS, findings

UNFINISHED = "this run has not finished: it is still going, or it was killed"
# These keep a passing night's Markdown within 25 lines.
_PASSING_ROWS, _PASSING_REMARKS = 12, 4
_MOST_ROWS = 100
NO_BASELINE, NOT_GATED = "NO BASELINE", "NOT GATED"


def verdict_word(verdict: Verdict) -> str:
    """An entry's verdict, which is PASS only if there were rules and a baseline to judge by."""
    if verdict.status == "pass" and verdict.comparison:
        if not verdict.comparison.runs[1:]:
            return NO_BASELINE
        if not verdict.comparison.checks:
            return NOT_GATED
    return VERDICTS[verdict.status]


def night_word(night: Night) -> str:
    words = {verdict_word(verdict) for verdict in night.verdicts}
    if night.status == "pass" and NO_BASELINE in words:
        return NO_BASELINE
    return NOT_GATED if words == {NOT_GATED} else VERDICTS[night.status]


def worst_first(night: Night) -> list[Verdict]:
    def urgency(verdict: Verdict) -> tuple[int, bool]:
        return -EXIT_STATUS[verdict.status], verdict_word(verdict) == VERDICTS["pass"]

    return sorted(night.verdicts, key=urgency)


def story(verdict: Verdict) -> list[str]:
    """The sentences on one entry's night."""
    comparison = verdict.comparison
    return findings(comparison) if comparison else [f"{verdict.message.rstrip('.')}."]


def night_sheet(night: Night, most: int = _MOST_ROWS) -> Sheet:
    rows: list[list[Cell]] = []
    for verdict in worst_first(night)[:most]:
        figures: list[Cell] = ["", None, None, ""]
        if (comparison := verdict.comparison) and (key := comparison.lead):
            (figures,) = changes.change_cells(comparison, [key])
        rows.append([text.clipped(verdict.entry, 60), verdict.run, verdict_word(verdict), *figures])
    header = ["entry", "run", "verdict", "metric", "baseline", "tonight", "change"]
    others = len(night.verdicts) - len(rows)
    caption = f"{others:,} more are in nightly.json." if others else ""
    return Sheet("Entries, ratios in per cent", header, rows, caption)


def night_text(night: Night) -> str:
    parts = [f"{night_word(night)}: {changes.stamp(night.time, night.labels)}"]
    for verdict in worst_first(night):
        if lines := story(verdict):
            head = f"{text.printable(verdict.entry)}: {verdict_word(verdict)}"
            parts.append(f"{head}\n{text.paragraphs(lines, '  ')}")
    parts.append(text.plain([night_sheet(night, len(night.verdicts))]))
    return "\n\n".join([*parts, f"The reports are in {text.printable(str(night.reports))}"])


def night_markdown(night: Night) -> str:
    stamp = text.markdown_text(changes.stamp(night.time, night.labels))
    head = f"## detbench nightly: {night_word(night)}\n\n{stamp}"
    if night.error:
        return changes.within_comment([head, text.markdown_text(night.error)])
    if night.status == "pass":
        remarks = [f"{v.entry}: {' '.join(story(v))}" for v in night.verdicts if story(v)]
        table = text.markdown([night_sheet(night, _PASSING_ROWS)])
        return changes.within_comment([head, table, text.bullets(remarks[:_PASSING_REMARKS])])
    stopped = [verdict for verdict in worst_first(night) if verdict.status != "pass"]
    stories = [
        f"**{text.markdown_text(verdict.entry)}: {VERDICTS[verdict.status]}**\n\n"
        + text.bullets(story(verdict))
        for verdict in stopped
    ]
    details = [
        changes.folded(verdict.entry, changes.detail_sheets(verdict.comparison))
        for verdict in stopped
        if verdict.comparison and verdict.comparison.runs[1:]
    ]
    table = text.markdown([night_sheet(night)])
    return changes.within_comment([head, *stories[:3], table, *stories[3:], *details])


def write_reports(night: Night, only_stale: bool = False) -> None:
    """Write JSON, JUnit and Markdown. With `only_stale`, only replace an earlier night's files."""
    suites = [Suite(verdict.entry, verdict.checks, story(verdict)) for verdict in night.verdicts]
    if night.error:
        suites = [Suite("nightly", [Check("evaluation", "suite", "error", night.error)])]
    write = replace_stale if only_stale else write_file
    write(night.reports / "nightly.json", night.to_json())
    write(night.reports / "junit.xml", junit(suites, night.time, night.labels))
    write(night.reports / "nightly.md", night_markdown(night))
