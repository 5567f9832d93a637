"""A comparison as sheets, terminal text and Markdown."""

import html
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from detbench.analysis.causes import cause_lines
from detbench.base.errors import first_few
from detbench.core import text
from detbench.core.metrics import Metric, MetricSpecs
from detbench.core.run import caveats_of
from detbench.core.text import Cell, Number, Sheet, in_words, now
from detbench.regression.checks import Check, is_derived
from detbench.regression.comparison import Change, RunComparison
from detbench.regression.regressed_items import LISTED, Losses
from detbench.report.summary import VERDICTS, findings

_ROWS_OF_CHANGES, _ROWS_OF_CHECKS, _ROWS_OF_STOPPED = 60, 40, 10
_CHANGES_ON_SCREEN, _LOSSES_ON_SCREEN = 10, 3
_LOST_MEANING = (
    "'lost' counts an object's frames that the track assigned to it by IDF1 does not cover."
)
CASE_LEAD = "To guard against this from now on, add this case to the data set's gate file:"
_COMMENT_BYTES = 60_000  # GitHub allows 65,536 characters


def _signed(metric: Metric, value: float | None) -> str:
    return "n/a" if value is None else metric.signed(value)


def finding(metric: Metric, change: Change) -> str:
    """One word for a change that is beyond noise or that only one run has, if it is either."""
    if change.delta is None and change.baseline is not change.candidate:
        return "new" if change.baseline is None else "vanished"
    if change.low is None or change.high is None or change.low <= 0 <= change.high:
        return ""
    return ("worse", "changed", "better")[1 + metric.direction * (1 if change.low > 0 else -1)]


def main_keys(comparison: RunComparison) -> list[str]:
    """The headline figures, and then each of them in every slice."""
    changes, specs = comparison.changes, comparison.metric_specs
    headline = [key for run in comparison.runs for key in run.headline]
    default_keys = {key for glob in specs.default_keys for key in specs.matching(glob, changes)}
    keys = dict.fromkeys(headline or [key for key in changes if key in default_keys] or changes)
    sliced = [k for k in changes if "@" in k and k.partition("@")[0] in keys and not is_derived(k)]
    return [key for key in (*keys, *sliced) if key in changes]


def _shown_keys(comparison: RunComparison, specs: MetricSpecs) -> list[str]:
    """The keys that stopped a gate, and the main ones with their small-sample keys.

    Of too many, those that got worse beyond noise stay, whatever else goes.
    """
    changes, main = comparison.changes, main_keys(comparison)
    whole = [key for key in main if "@" not in key]
    wanted = [key for key in main if key in whole or key.partition("@")[0] in whole[:3]]
    worse = [key for key in main if finding(specs[key], changes[key]) == "worse"]
    kept = {*[*dict.fromkeys([*whole[:3], *worse, *wanted])][: _ROWS_OF_CHANGES // 2]}
    keys = []
    for key in [check.metric for check in comparison.stopped[:_ROWS_OF_STOPPED]] + [
        k for k in main if k in kept
    ]:
        keys += [key, specs.small_sample_key(key)] if key in changes else []
    return [key for key in dict.fromkeys(keys) if key in changes][:_ROWS_OF_CHANGES]


def _keys_on_screen(comparison: RunComparison) -> list[str]:
    """The few keys for a terminal: those that stopped a gate, got worse or lead, if they moved."""
    changes, specs, main = comparison.changes, comparison.metric_specs, main_keys(comparison)
    stopped = [check.metric for check in comparison.stopped if check.metric in changes]
    worse = [key for key in main if finding(specs[key], changes[key]) == "worse"]
    found = [key for key in main if finding(specs[key], changes[key])]
    wanted = dict.fromkeys([*stopped[:4], *main[:3], *worse, *found, *main])
    moved = [key for key in wanted if changes[key].baseline != changes[key].candidate]
    kept = moved[:_CHANGES_ON_SCREEN]
    return [key for key in dict.fromkeys([*stopped, *main]) if key in kept]


def change_cells(comparison: RunComparison, keys: Iterable[str]) -> Iterator[list[Cell]]:
    """A row for each key, with its baseline, its candidate and its change."""
    specs = comparison.metric_specs
    before, after = caveats_of(comparison.runs[0]), caveats_of(comparison.runs[-1])
    for key in keys:
        change = comparison.changes[key]
        values = specs.cell(key, change.baseline, before), specs.cell(key, change.candidate, after)
        yield [key, *values, _signed(specs[key], change.delta)]


def changes_sheet(
    comparison: RunComparison, keys: Sequence[str] | None = None, then_rest: bool = False
) -> Sheet:
    """The table of these keys' changes, or the main ones'. `then_rest` adds all others, hidden."""
    specs = comparison.metric_specs
    keys = _shown_keys(comparison, specs) if keys is None else keys
    listed = dict.fromkeys([*keys, *(comparison.changes if then_rest else ())])
    rows = list(change_cells(comparison, listed))
    for key, row in zip(listed, rows, strict=True):
        change, metric = comparison.changes[key], specs[key]
        bounds = f"{_signed(metric, change.low)} to {_signed(metric, change.high)}"
        row += ["" if change.low is None else bounds, finding(metric, change)]
    header = ["metric", "baseline", "candidate", "change", "95% interval", "beyond noise"]
    unshown = (key for key in main_keys(comparison) if key not in listed)
    caption = ""
    if others := len(comparison.changes) - len(rows):
        caption = f"{others:,} more metrics are in the JSON, and shown by compare --all."
    if worse := sum(finding(specs[key], comparison.changes[key]) == "worse" for key in unshown):
        caption += f" {worse:,} of them are main metrics that are worse beyond noise."
    if then_rest:
        # On a narrow page the finding must be in view without a sideways scroll.
        order = (0, 3, 5, 4, 1, 2)
        header, rows = [header[i] for i in order], [[row[i] for i in order] for row in rows]
    return Sheet("Changes, ratios in per cent", header, rows, caption, shown=len(keys))


def gate_sheets(comparison: RunComparison, checks: Iterable[Check]) -> list[Sheet]:
    """The table of these checks, unless there are none."""
    specs, caveats = comparison.metric_specs, caveats_of(*comparison.runs)
    rows: list[list[Cell]] = [
        [c.status.upper(), specs.footnoted(c.metric, c.metric, caveats), c.message]
        for c in sorted(checks, key=lambda check: check.status == "pass")
    ]
    header = ["status", "metric", "finding"]
    return [Sheet("Gate, ratios in per cent", header, rows, shown=_ROWS_OF_CHECKS)] if rows else []


def _records_sheet(
    title: str, records: Sequence[Mapping[str, Any]], most: int, caption: str
) -> Sheet:
    def value(name: str, given: Cell) -> Cell:
        return Number(given) if isinstance(given, float) and "score" in name else given

    rows = [[value(*pair) for pair in record.items()] for record in records]
    lines = [caption, *cause_lines(record.get("cause") for record in records[:most])]
    if len(records) == LISTED:
        lines.append(f"Only the worst {LISTED} are listed.")
    header = [name.replace("_", " ") for name in records[0]]
    return Sheet(title, header, rows, "\n".join(filter(None, lines)), shown=most)


def _cutoff_words(where: Losses, cutoff: float | None) -> str:
    if cutoff is not None:
        return f"score {cutoff:g}"
    known = {name: pair for name, pair in where.cutoffs.items() if max(pair) < math.inf}
    pairs = first_few((f"{name} {old:.3g} and {new:.3g}" for name, (old, new) in known.items()), 4)
    return f"the baseline's and the candidate's best-F1 cut-offs: {pairs or 'none'}"


def case_text(comparison: RunComparison) -> str:
    """The case that would guard against a failure, for a terminal."""
    lines = map(text.printable, comparison.new_case.splitlines())
    return "\n".join([CASE_LEAD, "", *lines]) if comparison.new_case else ""


def case_markdown(comparison: RunComparison) -> str:
    # Every line is a key and a value, so a name in it cannot close the fence.
    return f"{CASE_LEAD}\n\n```toml\n{comparison.new_case}\n```" if comparison.new_case else ""


def where_sheets(comparison: RunComparison, most: int, is_brief: bool = False) -> list[Sheet]:
    """The lists of what the candidate lost, each showing `most` rows at first.

    is_brief: whether to give only two, with no more rows, and with their notes at the end. That of
        frames is then left out, since the objects in them tell more.
    """
    where, cutoff = comparison.where, comparison.cutoff
    if not where:
        return []
    kinds = ("lost_objects", "gained_objects", "new_false_positives", "removed_false_positives")
    lost, gained, added, removed = (where.totals.get(kind, 0) for kind in kinds)
    units, matching = "Sequences with the largest drop, ratios in per cent", ""
    if where.cutoffs:
        units = "Frames with the most added errors"
        matching = f"Matching: {where.view or 'as scored'}, at {_cutoff_words(where, cutoff)}."
    missed = f"Found before and missed now: {lost:,} (the other way round: {gained:,})"
    lists = [
        (units, [] if is_brief and where.cutoffs else where.units, matching),
        (f"Identities that got worse: {len(where.identities):,}", where.identities, _LOST_MEANING),
        (missed, where.lost_objects, "" if where.units else matching),
        (f"New false positives: {added:,} (removed: {removed:,})", where.new_false_positives, ""),
    ]
    focus = f"{where.focus}: " if where.focus else ""
    sheets = [
        _records_sheet(focus + title, rows, most, note) for title, rows, note in lists if rows
    ]
    if (gained and not lost) or (removed and not added):
        rows: list[list[Cell]] = [
            ["labels found", gained, lost],
            ["false positives", added, removed],
        ]
        caption = "" if where.units or lost else matching
        sheets.append(Sheet(f"{focus}Objects", ["outcome", "added", "removed"], rows, caption))
    if not is_brief:
        return sheets
    notes = "\n".join(filter(None, [matching, _LOST_MEANING if where.identities else ""]))
    short = sheets[:2]
    return [Sheet(s.title, s.header, s.rows[:most], notes if s is short[-1] else "") for s in short]


def comparison_sheets(comparison: RunComparison) -> list[Sheet]:
    gate = gate_sheets(comparison, comparison.checks)
    return [changes_sheet(comparison), *where_sheets(comparison, 5), *gate]


def detail_sheets(comparison: RunComparison) -> list[Sheet]:
    gate = gate_sheets(comparison, comparison.stopped)
    return [*gate, changes_sheet(comparison), *where_sheets(comparison, 10)]


def comparison_text(comparison: RunComparison, everything: bool = False) -> str:
    """A comparison for a terminal, where the verdict also comes last, where the eye is.

    Without `everything` it fits one screen.
    """
    verdict = VERDICTS[comparison.status] if comparison.checks else ""
    opening = "\n".join(filter(None, [verdict, text.paragraphs(findings(comparison), "  ")]))
    keys = [*comparison.changes] if everything else _keys_on_screen(comparison)
    tables = text.plain([changes_sheet(comparison, keys)]) if keys else "No main metric changed."
    where = where_sheets(comparison, 5 if everything else _LOSSES_ON_SCREEN, not everything)
    shown = comparison.checks if everything else comparison.stopped
    checks = [row for sheet in gate_sheets(comparison, shown) for row in sheet.rows]
    checks = checks if everything else checks[:_LOSSES_ON_SCREEN]
    lines = [f"{status:5} {text.show(metric)}: {message}" for status, metric, message in checks]
    if len(checks) < len(comparison.checks):
        lines.append(
            f"{len(comparison.checks) - len(shown):,} of {len(comparison.checks):,} checks pass."
        )
    gate = text.paragraphs([*lines, *text.footnotes(checks)])
    parts = opening, tables, text.plain(where), gate, case_text(comparison), verdict
    return "\n\n".join(filter(None, parts))


def stamp(time: str, labels: Mapping[str, str]) -> str:
    """The time of a report, with the name and commit of its run."""
    named = [f"{k} {text.clipped(labels[k], 60)}" for k in ("name", "commit") if k in labels]
    return ", ".join([in_words(time), *named])


def folded(title: str, sheets: Iterable[Sheet]) -> str:
    summary = html.escape(text.printable(title)).replace("@", "@&#8203;")
    return f"<details><summary>{summary}</summary>\n\n{text.markdown(sheets)}\n\n</details>"


def within_comment(parts: Iterable[str]) -> str:
    """The first of the parts, as many as fit in a comment on GitHub."""
    kept, room = [], _COMMENT_BYTES
    for part in filter(None, parts):
        room -= len(part.encode()) + 2
        if room < 0:
            kept.append("The rest does not fit in a comment; it is in the JSON and the HTML page.")
            break
        kept.append(part)
    return "\n\n".join(kept) + "\n"


def comparison_markdown(comparison: RunComparison) -> str:
    """A comment for a pull request: the verdict and main table, with the rest folded away."""
    verdict = f": {VERDICTS[comparison.status]}" if comparison.checks else ""
    parts = [f"### detbench{verdict}", text.markdown_text(stamp(now(), comparison.runs[-1].labels))]
    parts += [text.bullets(findings(comparison)), text.markdown([changes_sheet(comparison)])]
    if details := gate_sheets(comparison, comparison.stopped) + where_sheets(comparison, 10):
        parts.append(folded("Where", details))
    parts.append(case_markdown(comparison))
    return within_comment([*parts, text.bullets(note.message for note in comparison.notes)])


def refusal_markdown(cause: str) -> str:
    head = f"### detbench: {VERDICTS['error']}"
    return within_comment([head, stamp(now(), {}), text.markdown_text(cause)])
