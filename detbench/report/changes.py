"""A comparison as sheets, terminal text and Markdown."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from detbench.analysis.causes import cause_lines
from detbench.benchmarks.registry import metric_specs_of
from detbench.core import text
from detbench.core.metrics import Metric, MetricSpecs
from detbench.core.run import caveats_of
from detbench.core.sheets import Cell, Number, Sheet
from detbench.core.text import in_words, now
from detbench.regression.regressed_items import LISTED
from detbench.report.summary import VERDICTS, findings

if TYPE_CHECKING:
    from detbench.regression.comparison import RunComparison
    from detbench.regression.gates import Change, Check
    from detbench.regression.regressed_items import Records

_ROWS_OF_CHANGES, _ROWS_OF_CHECKS = 60, 40
_COMMENT_BYTES = 60_000  # GitHub allows 65,536 characters


def signed(metric: Metric, value: float | None) -> str:
    return "n/a" if value is None else metric.signed(value)


def finding(metric: Metric, change: Change) -> str:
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


def main_keys(comparison: RunComparison) -> list[str]:
    """The headline figures, and then each of them in every slice."""
    changes, metric_specs = comparison.changes, comparison.metric_specs
    headline = [key for run in comparison.runs for key in run.headline]
    default_keys = {
        key for glob in metric_specs.default_keys for key in metric_specs.matching(glob, changes)
    }
    keys = dict.fromkeys(headline or [key for key in changes if key in default_keys] or changes)
    sliced = [key for key in changes if "@" in key and key.partition("@")[0] in keys]
    return [key for key in (*keys, *sliced) if key in changes]


def _shown_keys(comparison: RunComparison, metric_specs: MetricSpecs) -> list[str]:
    """What stopped a gate, and the main figures with their steadier fellows.

    Of too many, those that got worse beyond noise stay, whatever else goes.
    """
    changes, main = comparison.changes, main_keys(comparison)
    whole = [key for key in main if "@" not in key]
    wanted = [key for key in main if key in whole or key.partition("@")[0] in whole[:3]]
    worse = [key for key in main if finding(metric_specs[key], changes[key]) == "worse"]
    kept = {*[*dict.fromkeys([*whole[:3], *worse, *wanted])][: _ROWS_OF_CHANGES // 2]}
    keys = []
    for key in [check.metric for check in comparison.stopped] + [k for k in main if k in kept]:
        keys += [key, metric_specs.small_sample_key(key)] if key in changes else []
    return [key for key in dict.fromkeys(keys) if key in changes][:_ROWS_OF_CHANGES]


def changes_sheet(
    comparison: RunComparison, everything: bool = False, then_rest: bool = False
) -> Sheet:
    """With `then_rest`, every other metric follows the main ones, but is not shown at first."""
    metric_specs = metric_specs_of(comparison.runs[-1].signature)
    before, after = caveats_of(comparison.runs[0]), caveats_of(comparison.runs[-1])
    rows: list[list[Cell]] = []
    keys = [*comparison.changes] if everything else _shown_keys(comparison, metric_specs)
    for key in dict.fromkeys([*keys, *(comparison.changes if then_rest else ())]):
        change, metric = comparison.changes[key], metric_specs[key]
        bounds = (
            ""
            if change.low is None
            else f"{signed(metric, change.low)} to {signed(metric, change.high)}"
        )
        values = (
            metric_specs.cell(key, change.baseline, before),
            metric_specs.cell(key, change.candidate, after),
        )
        rows.append([key, *values, signed(metric, change.delta), bounds, finding(metric, change)])
    header = ["metric", "baseline", "candidate", "change", "95% interval", "beyond noise"]
    others, shown = len(comparison.changes) - len(rows), {row[0] for row in rows}
    unshown = (key for key in main_keys(comparison) if key not in shown)
    worse = sum(finding(metric_specs[key], comparison.changes[key]) == "worse" for key in unshown)
    caption = f"{others:,} more metrics are in the JSON, and shown by compare --all." * bool(others)
    caption += f" {worse:,} of them are main metrics that are worse beyond noise." * bool(worse)
    if then_rest:
        # On a narrow page the finding must be in view without a sideways scroll.
        order = (0, 3, 5, 4, 1, 2)
        header, rows = [header[at] for at in order], [[row[at] for at in order] for row in rows]
    title = "All changes" if everything else "Changes, ratios in per cent"
    return Sheet(title, header, rows, caption, shown=len(keys))


def gate_sheet(comparison: RunComparison, checks: Iterable[Check]) -> Sheet:
    metric_specs, caveats = comparison.metric_specs, caveats_of(*comparison.runs)
    rows: list[list[Cell]] = [
        [c.status.upper(), metric_specs.footnoted(c.metric, c.metric, caveats), c.message]
        for c in sorted(checks, key=lambda check: check.status == "pass")
    ]
    header = ["status", "metric", "finding"]
    return Sheet("Gate, ratios in per cent", header, rows, shown=_ROWS_OF_CHECKS)


def _records_sheet(title: str, records: Records, most: int, caption: str = "") -> Sheet:
    def value(name: str, given: Cell) -> Cell:
        return Number(given) if isinstance(given, float) and "score" in name else given

    rows = [[value(*pair) for pair in record.items()] for record in records]
    lines = [caption, *cause_lines(record.get("cause") for record in records[:most])]
    lines += [f"Only the worst {LISTED} are listed."] * (len(records) == LISTED)
    header = [name.replace("_", " ") for name in records[0]]
    return Sheet(title, header, rows, "\n".join(filter(None, lines)), shown=most)


def where_sheets(comparison: RunComparison, most: int) -> list[Sheet]:
    where = comparison.where
    if not where:
        return []
    at = (
        "each run's best-F1 cut-offs"
        if comparison.cutoff is None
        else f"score {comparison.cutoff:g}"
    )
    kinds = ("lost_objects", "gained_objects", "new_false_positives")
    lost, gained, alarms = (where.totals.get(kind, 0) for kind in kinds)
    by_frame = any("frame" in record for record in where.units)
    titles = [
        "Frames with the most added errors"
        if by_frame
        else "Sequences with the largest drop, ratios in per cent",
        f"Found before and missed now: {lost:,} (the other way round: {gained:,})",
        f"New false positives: {alarms:,}",
    ]
    titles.insert(1, f"Identities that got worse: {len(where.identities):,}")
    captions = [f"Matching: {where.view or 'as scored'}, at {at}." if by_frame else "", "", "", ""]
    captions[1] = (
        "'lost' counts an object's frames that the track assigned to it by IDF1 does not cover."
    )
    titles = [f"{where.focus}: {title}" if where.focus else title for title in titles]
    lists = where.units, list(where.identities), where.lost_objects, where.new_false_positives
    return [
        _records_sheet(title, records, most, caption)
        for title, records, caption in zip(titles, lists, captions, strict=True)
        if records
    ]


def comparison_sheets(comparison: RunComparison, everything: bool = False) -> list[Sheet]:
    gate = [gate_sheet(comparison, comparison.checks)] if comparison.checks else []
    return [changes_sheet(comparison, everything), *where_sheets(comparison, 5), *gate]


def detail_sheets(comparison: RunComparison) -> list[Sheet]:
    gate = [gate_sheet(comparison, comparison.stopped)] if comparison.stopped else []
    return [*gate, changes_sheet(comparison), *where_sheets(comparison, 10)]


def comparison_text(comparison: RunComparison, everything: bool = False) -> str:
    """On a terminal the verdict comes last as well, where the eye is."""
    verdict = VERDICTS[comparison.status] if comparison.checks else ""
    open_files = "\n".join(filter(None, [verdict, text.paragraphs(findings(comparison), "  ")]))
    tables = text.plain([changes_sheet(comparison, everything), *where_sheets(comparison, 5)])
    checks = gate_sheet(comparison, comparison.checks).rows[:_ROWS_OF_CHECKS]
    lines = [f"{status:5} {text.show(metric)}: {message}" for status, metric, message in checks]
    gate = text.paragraphs([*lines, *text.footnotes(checks)])
    return "\n\n".join(filter(None, [open_files, tables, gate, verdict]))


def stamp(time: str, labels: Mapping[str, str]) -> str:
    """When a report was made, and of what."""
    named = [
        f"{name} {text.clipped(labels[name], 60)}" for name in ("name", "commit") if name in labels
    ]
    return ", ".join([in_words(time), *named])


def folded(title: str, sheets: Iterable[Sheet]) -> str:
    summary = html.escape(text.printable(title)).replace("@", "@&#8203;")
    return f"<details><summary>{summary}</summary>\n\n{text.markdown(sheets)}\n\n</details>"


def within_comment(parts: Iterable[str]) -> str:
    """As many of the parts as fit in a comment on GitHub."""
    kept, room = [], _COMMENT_BYTES
    for part in filter(None, parts):
        room -= len(part.encode()) + 2
        if room < 0:
            kept.append("The rest does not fit in a comment; it is in the JSON and the HTML page.")
            break
        kept.append(part)
    return "\n\n".join(kept) + "\n"


def comparison_markdown(comparison: RunComparison) -> str:
    """For a pull request: the verdict and main table, with the rest folded away."""
    verdict = f": {VERDICTS[comparison.status]}" if comparison.checks else ""
    parts = [f"### detbench{verdict}", text.markdown_text(stamp(now(), comparison.runs[-1].labels))]
    parts += [text.bullets(findings(comparison)), text.markdown([changes_sheet(comparison)])]
    gate = [gate_sheet(comparison, comparison.stopped)] if comparison.stopped else []
    if details := gate + where_sheets(comparison, 10):
        parts.append(folded("Where", details))
    return within_comment([*parts, text.bullets(note.message for note in comparison.notes)])


def refusal_markdown(cause: str) -> str:
    head = f"### detbench: {VERDICTS['error']}"
    return within_comment([head, stamp(now(), {}), text.markdown_text(cause)])
