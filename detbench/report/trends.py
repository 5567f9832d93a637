"""A history's records as sheets and charts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from detbench.base.errors import DetbenchError, first_few
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.sheets import Cell, Sheet
from detbench.regression.records import Record
from detbench.report.charts import Chart, Series

MOST_TRENDS = 8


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
