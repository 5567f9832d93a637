"""A night's verdicts as terminal text and as report files."""

from __future__ import annotations

from detbench.base.files import replace_stale, write_file
from detbench.core import text
from detbench.core.run import caveats_of
from detbench.core.sheets import Cell, Sheet
from detbench.regression.gates import EXIT_STATUS, Check
from detbench.regression.night import Night, Verdict
from detbench.report import changes
from detbench.report.junit import Suite, junit
from detbench.report.summary import NO_BASELINE, NOT_GATED, VERDICTS, findings, verdict_word

UNFINISHED = "this run has not finished: it is still going, or it was killed"
# These keep a passing night's Markdown within 25 lines.
_PASSING_ROWS, _PASSING_REMARKS = 12, 4
_MOST_ROWS = 100


def night_word(night: Night) -> str:
    words = {verdict_word(each.status, each.comparison) for each in night.verdicts}
    if night.status == "pass" and NO_BASELINE in words:
        return NO_BASELINE
    return NOT_GATED if words == {NOT_GATED} else VERDICTS[night.status]


def worst_first(night: Night) -> list[Verdict]:
    def urgency(verdict: Verdict) -> tuple[int, bool]:
        is_plain = verdict_word(verdict.status, verdict.comparison) == VERDICTS["pass"]
        return -EXIT_STATUS[verdict.status], is_plain

    return sorted(night.verdicts, key=urgency)


def story(verdict: Verdict) -> list[str]:
    return (
        findings(verdict.comparison) if verdict.comparison else [f"{verdict.message.rstrip('.')}."]
    )


def night_sheet(night: Night, most: int = _MOST_ROWS) -> Sheet:
    rows: list[list[Cell]] = []
    for each in worst_first(night)[:most]:
        figures: list[Cell] = ["", None, None, ""]
        if (comparison := each.comparison) and (key := comparison.lead):
            change, metric_specs = comparison.changes[key], comparison.metric_specs
            values = [
                metric_specs.cell(key, change.baseline, caveats_of(comparison.runs[0])),
                metric_specs.cell(key, change.candidate, caveats_of(comparison.runs[-1])),
            ]
            figures = [key, *values, changes.signed(metric_specs[key], change.delta)]
        word = verdict_word(each.status, each.comparison)
        rows.append([text.clipped(each.entry, 60), each.run, word, *figures])
    header = ["entry", "run", "verdict", "metric", "baseline", "tonight", "change"]
    others = len(night.verdicts) - len(rows)
    caption = f"{others:,} more are in nightly.json." * bool(others)
    return Sheet("Entries, ratios in per cent", header, rows, caption)


def night_text(night: Night) -> str:
    parts = [f"{night_word(night)}: {changes.stamp(night.time, night.labels)}"]
    for each in worst_first(night):
        if lines := story(each):
            word = verdict_word(each.status, each.comparison)
            parts.append(f"{text.printable(each.entry)}: {word}\n{text.paragraphs(lines, '  ')}")
    parts.append(text.plain([night_sheet(night, len(night.verdicts))]))
    return "\n\n".join([*parts, f"The reports are in {text.printable(str(night.reports))}"])


def night_markdown(night: Night) -> str:
    stamp = text.markdown_text(changes.stamp(night.time, night.labels))
    head = f"## detbench nightly: {night_word(night)}\n\n{stamp}"
    if night.error:
        return changes.within_comment([head, text.markdown_text(night.error)])
    if night.status == "pass":
        remarks = [
            f"{each.entry}: {' '.join(story(each))}" for each in night.verdicts if story(each)
        ]
        table = text.markdown([night_sheet(night, _PASSING_ROWS)])
        return changes.within_comment([head, table, text.bullets(remarks[:_PASSING_REMARKS])])
    stopped = [each for each in worst_first(night) if each.status != "pass"]
    stories = [
        f"**{text.markdown_text(each.entry)}: {VERDICTS[each.status]}**\n\n"
        + text.bullets(story(each))
        for each in stopped
    ]
    details = [
        changes.folded(each.entry, changes.detail_sheets(each.comparison))
        for each in stopped
        if each.comparison and each.comparison.runs[1:]
    ]
    table = text.markdown([night_sheet(night)])
    return changes.within_comment([head, *stories[:3], table, *stories[3:], *details])


def write_reports(night: Night, only_stale: bool = False) -> None:
    """With `only_stale`, just the files of an earlier night are replaced."""
    suites = [Suite(each.entry, each.checks, story(each)) for each in night.verdicts]
    if night.error:
        suites = [Suite("nightly", [Check("evaluation", "suite", "error", night.error)])]
    write = replace_stale if only_stale else write_file
    write(night.reports / "nightly.json", night.to_json())
    write(night.reports / "junit.xml", junit(suites, night.time, night.labels))
    write(night.reports / "nightly.md", night_markdown(night))
