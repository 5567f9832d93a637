"""A night's verdicts as terminal text and report files, and a history as sheets and charts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import replace_stale, write_file
from detbench.base.notes import kind_of
from detbench.benchmarks.registry import metric_specs_of
from detbench.core import text
from detbench.core.text import Cell, Sheet
from detbench.regression.checks import EXIT_STATUS, Check
from detbench.regression.night import Night, Verdict
from detbench.regression.object_history import LOST
from detbench.regression.records import Record
from detbench.report import changes
from detbench.report.charts import Chart, Series
from detbench.report.summary import VERDICTS, Suite, findings, junit

# These keep a passing night's Markdown within 25 lines.
_PASSING_ROWS, _PASSING_REMARKS = 10, 4
_MOST_ROWS = 100
NO_BASELINE, NOT_GATED = "NO BASELINE", "NOT GATED"
MOST_TRENDS = 8
_OBJECT_ROWS = 20
_COULD_BE_CHANCE = 5  # times the allowed drop
# The notes of a comparison that explain a verdict.
_TOLD = ("new-classes", "score-floor", "scores-shifted")
_NOT_RECORDED = "This run was not recorded in the history."


def verdict_word(verdict: Verdict) -> str:
    """An entry's verdict, which is PASS only if there were rules and a baseline to judge by."""
    if verdict.status == "pass" and verdict.comparison is not None:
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


def _object_words(record: Mapping[str, Any]) -> str:
    if "gt_id" in record:
        return f"{record['class']} {record['gt_id']} of {record['sequence']}"
    return f"the {record['class']} in row {record['label_row']} of frame {record['frame']}"


def _objects(verdict: Verdict) -> list[str]:
    """The missed objects that were always found, and then those that come and go."""
    lost = [record for record in verdict.objects if record["kind"] == LOST]
    lines, unsteady = [], len(verdict.objects) - len(lost)
    if lost:
        starts = Counter((record["since_run"], record["since_commit"]) for record in lost)
        # The newest losses come first.
        ((run, commit), size), *others = starts.items()
        since = f"commit {commit[:12]}" if commit else f"run {run}" if run else "this run"
        own = [r for r in lost if (r["since_run"], r["since_commit"]) == (run, commit)]
        nights = pluralise(own[0]["nights_found"], "night")
        lines.append(
            f"Always found before ({nights}) and lost since {since}: "
            f"{pluralise(size, 'object')}, such as {' and '.join(map(_object_words, own[:2]))}."
        )
        if others:
            lines[-1] += f" Lost earlier: {len(lost) - size:,}."
    if unsteady:
        lines.append(f"Missed now, but known to come and go: {pluralise(unsteady, 'object')}.")
    return lines


def _streak(verdict: Verdict) -> list[str]:
    if not (streak := verdict.streak) or not streak.last_good:
        return []
    good, bad = streak.last_good.name, streak.first_bad.name
    line = f"The last good is {good}, and the first bad is {bad}."
    if streak.first_bad.id == (verdict.run or 0):
        return [line]
    new = f"Newly failed: {first_few(streak.newly_failed)}." if streak.newly_failed else ""
    already = "" if verdict.run else " The recorded runs were failing before this one."
    return [f"{line}{already} {new or 'Nothing new has failed since.'}"]


def _advice(verdict: Verdict) -> list[str]:
    comparison = verdict.comparison
    if comparison is None or not (drops := [c for c in comparison.stopped if c.exceeded]):
        return []
    check, lines = drops[0], []
    allowed = abs((check.baseline or 0) - (check.limit or 0))
    if abs(comparison.changes[check.metric].delta or 0) <= _COULD_BE_CHANCE * allowed:
        lines.append(f"If the model varies this much by chance, raise {check.exceeded} in a gate.")
    advice = f"To accept the drop, pin run {verdict.run} with `detbench history pin`."
    return lines + ([advice] if verdict.run else [])


def story(verdict: Verdict) -> list[str]:
    """The sentences on one entry's night."""
    lines = [f"{verdict.message.rstrip('.')}."]
    if (comparison := verdict.comparison) is not None:
        lines = findings(comparison, _objects(verdict))
        lines += [note.message for note in comparison.notes if note.code in _TOLD]
    if verdict.same_as:
        lines.append(f"The results are identical to those of run {verdict.same_as}.")
    return lines + _streak(verdict) + _advice(verdict)


def _with_diagnoses(verdict: Verdict) -> list[str]:
    """The story with the doubts about the files, which a terminal shows as notes."""
    notes = () if verdict.comparison is None else verdict.comparison.runs[-1].notes
    lines = story(verdict)
    untold = (note for note in notes if not any(note.message[:-1] in line for line in lines))
    return lines + [f"[{n.code}] {n.message}" for n in untold if kind_of(n).doubtful]


def objects_sheet(prefix: str, objects: Sequence[Mapping[str, Any]]) -> Sheet:
    """The table of an entry's lost and unsteady objects."""
    lost = sum(record["kind"] == LOST for record in objects)
    title = (
        f"{prefix}{lost:,} lost that were always found, {len(objects) - lost:,} that come and go"
    )
    names = [name for name in objects[0] if name != "found_now"]
    rows: list[list[Cell]] = [
        ["" if record[name] is None else record[name] for name in names]
        for record in objects[:_OBJECT_ROWS]
    ]
    caption = "The JSON of history objects has them all." if objects[_OBJECT_ROWS:] else ""
    return Sheet(title, [name.replace("_", " ") for name in names], rows, caption)


def night_sheet(night: Night, most: int = _MOST_ROWS) -> Sheet:
    rows: list[list[Cell]] = []
    for verdict in worst_first(night)[:most]:
        figures: list[Cell] = ["", None, None, ""]
        if (comparison := verdict.comparison) is not None and (key := comparison.lead):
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
        if verdict.comparison is not None and verdict.comparison.new_case:
            parts.append(changes.case_text(verdict.comparison))
    parts.append(text.plain([night_sheet(night, len(night.verdicts))]))
    parts += [] if night.recorded else [_NOT_RECORDED]
    return "\n\n".join([*parts, f"The reports are in {text.printable(str(night.reports))}"])


def night_markdown(night: Night) -> str:
    stamp = text.markdown_text(changes.stamp(night.time, night.labels))
    head = f"## detbench nightly: {night_word(night)}\n\n{stamp}"
    if night.error:
        return changes.within_comment([head, text.markdown_text(night.error)])
    head += "" if night.recorded else f". {_NOT_RECORDED}"
    passed = [(v.entry, _with_diagnoses(v)) for v in night.verdicts if v.status == "pass"]
    # A diagnosis matters more than a remark on noise or on a repeat.
    passed.sort(key=lambda pair: not any(line.startswith("[") for line in pair[1]))
    remarks = [f"{entry}: {' '.join(lines)}" for entry, lines in passed if lines]
    if len(remarks) > _PASSING_REMARKS:
        remarks[_PASSING_REMARKS - 1] += (
            f" Remarks on {len(remarks) - _PASSING_REMARKS:,} more entries are left out."
        )
    if night.status == "pass":
        table = text.markdown([night_sheet(night, _PASSING_ROWS)])
        return changes.within_comment([head, table, text.bullets(remarks[:_PASSING_REMARKS])])
    stopped = [verdict for verdict in worst_first(night) if verdict.status != "pass"]
    stories = [
        f"**{text.markdown_text(verdict.entry)}: {VERDICTS[verdict.status]}**\n\n"
        + text.bullets(_with_diagnoses(verdict))
        for verdict in stopped
    ]
    details = []
    for verdict in stopped:
        if (comparison := verdict.comparison) is not None and comparison.runs[1:]:
            sheets = [objects_sheet("Objects: ", verdict.objects)] if verdict.objects else []
            details.append(
                changes.folded(verdict.entry, sheets + changes.detail_sheets(comparison))
            )
            details.append(changes.case_markdown(comparison))
    table, others = text.markdown([night_sheet(night)]), text.bullets(remarks[:_PASSING_REMARKS])
    return changes.within_comment([head, *stories[:3], table, *stories[3:], others, *details])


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


def _trend(records: Sequence[Record], key: str, dates: Mapping[int, str]) -> Chart:
    specs = metric_specs_of(records[-1].signature)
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
    return [_trend(runs, key, _dates(records)) for key, runs in known.items() if runs]
