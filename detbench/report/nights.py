"""A night's verdicts and a history's records, as sheets and report files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from detbench.base.errors import DetbenchError, some
from detbench.base.files import write_file
from detbench.benchmarks.registry import meanings_of
from detbench.report.changes import VERDICTS, comparison_markdown, junit
from detbench.results import text
from detbench.results.result import Result
from detbench.results.sheets import Cell, Sheet

if TYPE_CHECKING:
    from detbench.regression.history import Record
    from detbench.regression.night import Night

_MOST_TRENDS = 8


def _cell(run: Result | Record, key: str) -> Cell:
    return meanings_of(run.signature).cell(key, run.metrics.get(key))


def night_sheet(night: Night) -> Sheet:
    rows: list[list[Cell]] = []
    for each in night.verdicts:
        result = each.comparison.runs[-1] if each.comparison else None
        key = result.headline[0] if result and result.headline else ""
        value = _cell(result, key) if result else None
        rows.append([each.entry, each.run, each.status.upper(), key, value, each.message])
    return Sheet("Tonight", ["entry", "run", "status", "metric", "value", "detail"], rows)


def write_reports(night: Night) -> None:
    parts = [
        f"## detbench nightly: {VERDICTS[night.status]}\n",
        text.markdown([night_sheet(night)]) + "\n",
    ]
    parts += [comparison_markdown(v.comparison, v.entry) for v in night.verdicts if v.comparison]
    write_file(night.reports / "nightly.md", "\n".join(parts))
    write_file(night.reports / "nightly.json", night.to_json())
    write_file(night.reports / "junit.xml", junit({v.entry: v.checks for v in night.verdicts}))


def _described(record: Record) -> list[Cell]:
    return [record.id, record.recorded, record.entry, record.status + " (pinned)" * record.pinned]


def records_sheet(records: list[Record]) -> Sheet:
    rows: list[list[Cell]] = []
    for record in records:
        key = (record.headline or [""])[0]
        labels = " ".join(f"{name}={value}" for name, value in record.labels.items())
        rows.append([*_described(record), key, _cell(record, key), labels])
    return Sheet("Runs", ["run", "recorded", "entry", "status", "metric", "value", "labels"], rows)


def trend_keys(records: list[Record], pattern: str | None) -> list[str]:
    """The metrics that a glob matches; by default each entry's headline one."""
    if pattern is None:
        return list(dict.fromkeys(key for record in records for key in record.headline[:1]))
    known = dict.fromkeys(key for record in records for key in record.metrics)
    protocols = {record.signature.get("protocol"): record.signature for record in records}
    found = [meanings_of(each).matching(pattern, known) for each in protocols.values()]
    keys = list(dict.fromkeys(key for own in found for key in own))
    if not keys or len(keys) > _MOST_TRENDS:
        raise DetbenchError(
            f"{pattern!r} matches {len(keys)} metrics, and a trend shows 1 to {_MOST_TRENDS}; "
            f"there are: {some(keys or known)}"
        )
    return keys


def trend_sheet(records: list[Record], keys: list[str]) -> Sheet:
    rows = [
        [*_described(record), *(_cell(record, key) for key in keys)]
        for record in records
        if not record.metrics.keys().isdisjoint(keys)
    ]
    return Sheet("Trend, ratios in per cent", ["run", "recorded", "entry", "status", *keys], rows)
