"""What the HTML reports hold, section by section."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from detbench.analysis import identities
from detbench.analysis.causes import Outcomes
from detbench.analysis.explanation import explained, quality_sheet
from detbench.analysis.row_counts import row_count_sheet
from detbench.analysis.suspects import suspect_sheet, suspects_in
from detbench.analysis.track_explanation import CAUSE_MEANINGS, identity_sheet
from detbench.base.arrays import Columns
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.benchmarks.registry import metric_specs_of
from detbench.core import text
from detbench.core.run import Run, caveats_of
from detbench.core.sheets import Sheet
from detbench.core.text import in_words, now
from detbench.regression.comparison import RunComparison
from detbench.regression.history import History
from detbench.regression.night import Night, Verdict
from detbench.regression.regressed_items import frame_errors
from detbench.report import changes, charts, conclusions, drawings, nights
from detbench.report.charts import Chart
from detbench.report.drawings import Drawing, Painter, worst_tracked_frames
from detbench.report.summary import VERDICTS, findings, verdict_word
from detbench.report.timelines import Timeline, timelines
from detbench.report.trends import MOST_TRENDS, trend_charts

_FRAMES_DRAWN, _PAIRS_DRAWN, _ROWS_OF_LOSSES = 10, 5, 12
_FRAMES_LISTED, _SUSPECTS_LISTED, _IDS_LISTED, _ROWS_SHOWN = 5000, 5000, 5000, 10
_NIGHTS_DRAWN, _TRACKED_FRAMES_DRAWN = 60, 4


@dataclass
class Section:
    title: str
    notes: list[Note] = field(default_factory=list)
    sheets: list[Sheet] = field(default_factory=list)
    folded: list[Sheet] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    drawings: list[Drawing] = field(default_factory=list)
    timelines: list[Timeline] = field(default_factory=list)
    lead: str = ""
    stories: dict[str, list[str]] = field(default_factory=dict)  # sentences, under headings
    is_folded: bool = False

    def __bool__(self) -> bool:
        shown = self.notes, self.sheets, self.charts, self.drawings, self.timelines, self.stories
        return any(shown) or bool(self.lead)


@dataclass
class Page:
    """`answer` holds the sentences that it opens with, and `footnotes` explains their figures."""

    title: str
    facts: dict[str, str]
    sections: list[Section]
    status: str | None = None
    verdict: str = ""
    figures: dict[str, str] = field(default_factory=dict)
    answer: list[str] = field(default_factory=list)
    footnotes: list[str] = field(default_factory=list)


def _facts(result: Run, inputs: Mapping[str, str]) -> dict[str, str]:
    simple = {k: v for k, v in result.signature.items() if v and isinstance(v, (str, int, float))}
    settings = simple | result.signature.get("layout", {})
    named = {name.replace("_", " "): str(value) for name, value in settings.items()}
    given = {name: value for name, value in inputs.items() if value}
    return {"date": in_words(now()), **given, **named, **result.labels}


def _of_detections(result: Run, pictures: PathLike | None) -> list[Section]:
    view, cutoff = (result.details["explanation"][name] for name in ("view", "cutoff"))
    outcomes = Outcomes.of(result, view)
    painter = Painter(outcomes, cutoff)
    missed, false = frame_errors(outcomes.ledger, outcomes.view, painter.least)
    worst = np.argsort(-missed - false, kind="stable")[: np.count_nonzero(missed + false)]
    listed = (
        each[worst[:_FRAMES_LISTED]].tolist() for each in (outcomes.paired.frames, missed, false)
    )
    rows: list[list[Any]] = [list(row) for row in zip(*listed, strict=True)]
    names = [row[0] for row in rows[:_FRAMES_DRAWN]]
    found = drawings.read_pictures(pictures, names)
    at = "each class's best-F1 cut-off" if cutoff is None else f"score {cutoff:g}"
    title = f"All {pluralise(len(worst), 'frame')} with errors"
    title = title if len(rows) == len(worst) else f"The {len(rows):,} frames with most errors"
    frames = Section(
        "Worst frames",
        drawings=[painter.draw(name, f"Frame {name}", found.get(name)) for name in names],
        folded=[Sheet(title, ["frame", "misses", "false positives"], rows, shown=_ROWS_SHOWN)],
        lead=f"The {len(names)} worst of {pluralise(len(worst), 'frame')} with errors, matched as "
        f"{outcomes.view.title}, at {at}. Point at an error to see its box." * bool(names),
    )
    suspects = suspect_sheet(suspects_in([outcomes]), _SUSPECTS_LISTED, _ROWS_SHOWN)
    return [frames, Section("Suspect labels", sheets=[suspects] if suspects.rows else [])]


def _of_tracks(result: Run, objects: Columns) -> list[Section]:
    records = identities.as_records(identities.identity_table(objects), _IDS_LISTED)
    sheet = identity_sheet(records, _ROWS_SHOWN)
    lines = list(timelines(objects).values())
    return [
        Section("Identities", sheets=[sheet] if sheet.rows else [], timelines=lines),
        Section("Worst frames", drawings=worst_tracked_frames(result, _TRACKED_FRAMES_DRAWN)),
    ]


def result_page(result: Run, pictures: PathLike | None) -> Page:
    if not result.sheets:
        raise DetbenchError("a report needs a run saved with --save, not a JSON result")
    result, cell = explained(result), metric_specs_of(result.signature).cell
    sliced = [sheet for sheet in result.sheets if sheet.by_slice]
    quality = result.details.get("explanation", {}).get("score_quality")
    # For a detector, how well the scores separate is a side question.
    aside = replace(
        result, matches=None, details={}, plain_curves=result.plain_curves if quality else {}
    )
    drawn = charts.result_charts(replace(result, plain_curves={}) if quality else result)
    caveats = caveats_of(result)
    cells = {key: cell(key, value, caveats) for key, value in result.metrics.items()}
    every = [[key, figure] for key, figure in cells.items()]
    title = f"All {len(every):,} metrics, ratios in per cent"
    sections = [
        Section("Notes", notes=list(result.notes)),
        Section(
            "Scores",
            sheets=[sheet for sheet in result.sheets if sheet not in sliced],
            folded=[Sheet(title, ["metric", "value"], every, shown=_ROWS_SHOWN)],
        ),
        Section(
            "Breakdown",
            sheets=list(result.analyses[: None if result.outcomes is None else 1]),
            charts=[chart for chart in drawn if chart.kind == "matrix"],
        ),
        Section("Curves", charts=[chart for chart in drawn if chart.kind in ("unit", "line")]),
        Section("Slices", sheets=sliced, charts=[chart for chart in drawn if chart.kind == "bars"]),
        *(_of_detections(result, pictures) if quality and result.boxes else []),
        *([] if result.outcomes is None else _of_tracks(result, result.outcomes)),
        Section(
            "Quality of the scores",
            sheets=[quality_sheet(quality)] if quality else [],
            charts=charts.result_charts(aside),
            is_folded=True,
        ),
        Section(
            "Rows", sheets=[row_count_sheet(rows)] if (rows := result.details.get("rows")) else []
        ),
    ]
    quoted = {key.replace("/", " / "): cells[key] for key in result.headline[:6]}
    figures = {name: text.show(figure) for name, figure in quoted.items()}
    title = result.labels.get("name", f"Results: {result.signature['protocol']}")
    facts = _facts(result, result.inputs)
    return Page(
        title,
        facts,
        sections,
        figures=figures,
        answer=conclusions.of_result(result),
        footnotes=text.footnotes([quoted.values()]),
    )


def _before_and_after(comparison: RunComparison, pictures: PathLike | None, most: int) -> Section:
    section, where = Section("Before and after"), comparison.where
    if not where or len(comparison.runs) < 2:
        return section
    before, after = comparison.runs
    if before.boxes and after.boxes and where.units:
        names = [record["frame"] for record in where.units[:most]]
        found = drawings.read_pictures(pictures, names)
        old, new = (
            Painter(Outcomes.of(run, where.view), comparison.cutoff) for run in comparison.runs
        )
        section.lead = f"The {pluralise(len(names), 'frame')} with the most added errors."
        for name in names:
            section.drawings += drawings.same_bounds(
                old.draw(name, f"Frame {name}, baseline", found.get(name)),
                new.draw(name, f"Frame {name}, candidate", found.get(name)),
            )
    if before.outcomes is not None and after.outcomes is not None and where.identities:
        worst: dict[tuple[str, str], list[int]] = {}
        for record in where.identities:
            worst.setdefault((record["sequence"], record["class"]), []).append(record["gt_id"])
        sides = timelines(before.outcomes, worst), timelines(after.outcomes, worst)
        section.lead = "The objects whose lost frames grew most, by sequence."
        section.timelines = [
            own[place]._replace(title=f"{side}. {own[place].title}")
            for place in worst
            for side, own in zip(("Baseline", "Candidate"), sides, strict=True)
        ]
    return section


def _causes_before_and_after(before: Run, after: Run) -> list[Sheet]:
    """For trackers: which kind of loss grew."""
    if before.outcomes is None or after.outcomes is None:
        return []
    old, new = (explained(run).details["explanation"]["breakdown"] for run in (before, after))
    gains = [
        (name, cause, old[name][cause]["hota_gain"], found["hota_gain"])
        for name in new.keys() & old.keys()
        for cause, found in new[name].items()
    ]
    gains.sort(key=lambda row: (row[2] - row[3], row))
    rows: list[list[Any]] = [[*row, row[3] - row[2]] for row in gains]
    lines = [
        "The points of HOTA to gain by fixing only that cause. A rise means that it got worse."
    ]
    lines += [f"{cause}: {meaning}." for cause, meaning in CAUSE_MEANINGS.items()]
    header = ["class", "cause", "baseline", "candidate", "change"]
    return [Sheet("Errors by cause", header, rows, "\n".join(lines))]


def _lead_footnotes(comparison: RunComparison) -> list[str]:
    """The caveats of the figure that the opening sentences quote."""
    key = comparison.lead
    notes = comparison.metric_specs.footnotes(key, caveats_of(*comparison.runs))
    return [f"{conclusions.in_words(key)}{note.mark}: {note.text}" for note in notes]


def comparison_page(comparison: RunComparison, pictures: PathLike | None) -> Page:
    before, after = comparison.runs[0], comparison.runs[-1]
    sections = [
        Section(
            "Gate",
            stories={"": told} if (told := findings(comparison)) else {},
            sheets=[changes.gate_sheet(comparison, comparison.checks)] if comparison.checks else [],
        ),
        Section("Notes", notes=list(comparison.notes)),
        Section("Changes", sheets=[changes.changes_sheet(comparison, then_rest=True)]),
        Section("Causes", sheets=_causes_before_and_after(before, after)),
        Section("Where", sheets=changes.where_sheets(comparison, _ROWS_OF_LOSSES)),
        _before_and_after(comparison, pictures, _PAIRS_DRAWN),
        Section("Curves", charts=charts.paired_charts(before, after)),
    ]
    title = (
        f"{after.labels.get('name', 'Candidate')} against {before.labels.get('name', 'baseline')}"
    )
    inputs = {"labels": after.inputs.get("labels", "")}
    for side, run in (("baseline", before), ("candidate", after)):
        inputs[side] = run.inputs.get("results") or run.inputs.get("table", "")
    status, answer = (
        comparison.status if comparison.checks else None,
        conclusions.of_comparison(comparison),
    )
    return Page(
        title,
        _facts(after, inputs),
        sections,
        status,
        VERDICTS[comparison.status],
        answer=answer,
        footnotes=_lead_footnotes(comparison),
    )


def refusal_page(title: str, cause: str, time: str, labels: Mapping[str, str]) -> Page:
    facts = {"date": in_words(time), **labels}
    return Page(title, facts, [Section("Cause", lead=cause)], "error", VERDICTS["error"])


def _trends(night: Night, verdict: Verdict) -> list[Chart]:
    """Of the gated metrics, those that stopped tonight first; without a gate, of the headline."""
    records = History(night.history).records(verdict.entry)[-_NIGHTS_DRAWN:]
    gated = [*records[-1].basis.stopped] if records else []
    gated += [key for record in reversed(records) for key in record.basis.bands]
    keys = gated + [key for record in reversed(records) for key in record.headline[:3] if not gated]
    charts = trend_charts(records, list(dict.fromkeys(keys)))[:MOST_TRENDS]
    return [chart._replace(title=f"{verdict.entry}: {chart.title}") for chart in charts]


def night_page(night: Night) -> Page:
    title = f"Nightly run of {night.time[:10]}"
    if night.error:
        return refusal_page(title, night.error, night.time, night.labels)
    verdicts = nights.worst_first(night)
    stories = {
        f"{each.entry}: {verdict_word(each.status, each.comparison)}": lines
        for each in verdicts
        if (lines := nights.story(each))
    }
    sections = [
        Section("Verdicts", stories=stories, sheets=[nights.night_sheet(night, len(verdicts))]),
        Section("Trends", charts=[chart for each in verdicts for chart in _trends(night, each)]),
    ]
    for verdict in verdicts:
        if comparison := verdict.comparison:
            section = (
                _before_and_after(comparison, None, 2) if verdict.status == "fail" else Section("")
            )
            section.title, section.notes = verdict.entry, list(comparison.notes)
            section.lead = "; ".join(f"{k}: {v}" for k, v in comparison.runs[-1].inputs.items())
            section.sheets = [
                changes.gate_sheet(comparison, verdict.checks),
                changes.changes_sheet(comparison, then_rest=True),
            ]
            section.folded = changes.where_sheets(comparison, _ROWS_OF_LOSSES)
            sections.append(section)
    word = nights.night_word(night)
    style = night.status if word in VERDICTS.values() else "unjudged"
    words = Counter(verdict_word(each.status, each.comparison).lower() for each in verdicts)
    answer = [
        f"{pluralise(len(verdicts), 'run')}: {', '.join(f'{n} {w}' for w, n in words.items())}."
    ]
    for each in verdicts[:3]:
        if (found := each.comparison) and found.runs[1:]:
            answer.append(f"{each.entry}: {' '.join(conclusions.of_comparison(found)[:2])}")
        elif found:
            answer.append(f"{each.entry}: {conclusions.of_result(found.runs[0])[0]}")
    footnotes = [
        f"{verdict.entry}: {line}"
        for verdict in verdicts[:3]
        if verdict.comparison
        for line in _lead_footnotes(verdict.comparison)
    ]
    facts = {
        "date": in_words(night.time),
        "entries": first_few((each.entry for each in verdicts), 6),
    }
    return Page(
        title, facts | dict(night.labels), sections, style, word, answer=answer, footnotes=footnotes
    )
