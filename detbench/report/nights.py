"""A night's verdicts as terminal text and report files, and a history as sheets and charts."""

from collections import Counter
from collections.abc import Sequence

from detbench.base.errors import DetbenchError, first_few
from detbench.base.files import replace_stale, write_file
from detbench.benchmarks.registry import metric_specs_of
from detbench.core import text
from detbench.core.text import Cell, Sheet
from detbench.regression.gates import EXIT_STATUS, Check
from detbench.regression.history import Record
from detbench.regression.night import Night, Verdict
from detbench.report import changes
from detbench.report.charts import Chart, Series
from detbench.report.summary import VERDICTS, Suite, findings, junit

UNFINISHED = "this run has not finished: it is still going, or it was killed"
# These keep a passing night's Markdown within 25 lines.
_PASSING_ROWS, _PASSING_REMARKS = 12, 4
_MOST_ROWS = 100
NO_BASELINE, NOT_GATED = "NO BASELINE", "NOT GATED"
MOST_TRENDS = 8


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


def _cell(record: Record, key: str) -> Cell:
    specs = metric_specs_of(record.signature)
    return specs.cell(key, record.metrics.get(key), record.basis.caveats)


def _described(record: Record) -> list[Cell]:
    status = f"{record.status} (pinned)" if record.pinned else record.status
    return [record.id, record.recorded, record.entry, status]


def records_sheet(records: list[Record]) -> Sheet:
    rows: list[list[Cell]] = []
    for record in records:
        key = record.basis.lead or (record.headline or [""])[0]
        labels = " ".join(f"{name}={value}" for name, value in record.labels.items())
        rows.append([*_described(record), key, _cell(record, key), labels])
    return Sheet("Runs", ["run", "recorded", "entry", "status", "metric", "value", "labels"], rows)


def trend_keys(records: list[Record], pattern: str | None) -> list[str]:
    """The metrics that a glob matches; by default each entry's headline one."""
    if pattern is None:
        return list(dict.fromkeys(key for record in records for key in record.headline[:1]))
    known = dict.fromkeys(key for record in records for key in record.metrics)
    protocols = {record.signature.get("protocol"): record.signature for record in records}
    specs = map(metric_specs_of, protocols.values())
    keys = list(dict.fromkeys(key for spec in specs for key in spec.matching(pattern, known)))
    if not keys or len(keys) > MOST_TRENDS:
        raise DetbenchError(
            f"{pattern!r} matches {len(keys)} metrics, and a trend shows 1 to {MOST_TRENDS}; "
            f"there are: {first_few(keys or known)}"
        )
    return keys


def trend_sheet(records: list[Record], keys: list[str]) -> Sheet:
    rows = [
        [*_described(record), *(_cell(record, key) for key in keys)]
        for record in records
        if not record.metrics.keys().isdisjoint(keys)
    ]
    return Sheet("Trend, ratios in per cent", ["run", "recorded", "entry", "status", *keys], rows)


def _dates(records: Sequence[Record]) -> dict[int, str]:
    """Each run's day. An entry's further runs on one day are numbered."""
    seen: Counter[tuple[str, str]] = Counter()
    dates = {}
    for record in records:
        day = record.recorded[:10]
        seen[record.entry, day] += 1
        number = seen[record.entry, day]
        dates[record.id] = f"{day} ({number})" if number > 1 else day
    return dates


def _trend(records: Sequence[Record], key: str) -> Chart:
    specs, dates = metric_specs_of(records[-1].signature), _dates(records)
    metric = specs[key]
    footnotes = (note for r in records for note in specs.footnotes(key, r.basis.caveats))
    scale = 100 if metric.is_ratio else 1

    def line(name: str, runs: Sequence[Record], values: Sequence[float | None]) -> Series:
        scaled = [None if value is None else scale * value for value in values]
        return Series(name, [dates[record.id] for record in runs], scaled)

    entries = dict.fromkeys(record.entry for record in records)
    groups = {entry: [record for record in records if record.entry == entry] for entry in entries}
    series = [line(name, runs, [r.metrics[key] for r in runs]) for name, runs in groups.items()]
    stopped = [record for record in records if record.stopped_on(key)]
    banded = [record for record in records if key in record.basis.bands and len(entries) == 1]
    ends = zip(*(record.basis.bands[key] for record in banded), strict=True)
    return Chart(
        f"trend {key.replace('/', ' ')}",
        key,
        "date",
        "per cent" if metric.is_ratio else metric.unit,
        series,
        "trend",
        marks=line("did not pass", stopped, [r.metrics[key] for r in stopped]),
        band=[line(name, banded, y) for name, y in zip(("baseline", "limit"), ends, strict=False)],
        caption=" ".join(dict.fromkeys(note.text for note in footnotes)),
    )


def trend_charts(records: Sequence[Record], keys: Sequence[str]) -> list[Chart]:
    """A chart for each metric, with a line for each entry and, for one entry, the allowed band."""
    known = {key: [run for run in records if run.metrics.get(key) is not None] for key in keys}
    return [_trend(runs, key) for key, runs in known.items() if runs]
