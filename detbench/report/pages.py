"""What the HTML reports hold, section by section."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from detbench.analysis.causes import Outcomes
from detbench.analysis.explanation import explained
from detbench.analysis.tally import tally_sheet
from detbench.base.clock import in_words, now
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.benchmarks.registry import meanings_of
from detbench.regression.comparison import Comparison
from detbench.regression.history import History
from detbench.regression.losses import frame_errors
from detbench.regression.night import Night, Verdict
from detbench.report import changes, charts, drawings, nights
from detbench.report.charts import Chart
from detbench.report.drawings import Drawing, Painter, Timeline
from detbench.report.summary import VERDICTS, findings, verdict_word
from detbench.report.trends import MOST_TRENDS, trend_charts
from detbench.results import text
from detbench.results.result import Note, Result
from detbench.results.sheets import Sheet

_FRAMES_DRAWN, _PAIRS_DRAWN, _ROWS_OF_LOSSES = 10, 5, 20
_NIGHTS_DRAWN = 60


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

    def __bool__(self) -> bool:
        shown = self.notes, self.sheets, self.charts, self.drawings, self.timelines, self.stories
        return any(shown) or bool(self.lead)


@dataclass
class Page:
    title: str
    facts: dict[str, str]
    sections: list[Section]
    status: str | None = None
    verdict: str = ""
    figures: dict[str, str] = field(default_factory=dict)


def _facts(result: Result) -> dict[str, str]:
    simple = {k: v for k, v in result.signature.items() if v and isinstance(v, (str, int, float))}
    settings = simple | result.signature.get("layout", {})
    return {name.replace("_", " "): str(value) for name, value in settings.items()} | result.labels


def _worst_frames(result: Result, pictures: PathLike | None) -> Section:
    if "explanation" not in result.details:
        return Section("")
    view, cutoff = (result.details["explanation"][name] for name in ("view", "cutoff"))
    outcomes = Outcomes.of(result, view)
    errors = sum(frame_errors(outcomes.ledger, outcomes.view, cutoff), np.zeros(1, np.int64))
    worst = np.argsort(-errors, kind="stable")[:_FRAMES_DRAWN]
    names = outcomes.paired.frames[worst[errors[worst] > 0]].tolist()
    painter, found = Painter(outcomes, cutoff), drawings.read_pictures(pictures, names)
    at = "each class's best-F1 cut-off" if cutoff is None else f"score {cutoff:g}"
    return Section(
        "Worst frames",
        drawings=[painter.draw(name, f"Frame {name}", found.get(name)) for name in names],
        lead=f"The frames with the most errors, matched as {outcomes.view.title}, at {at}."
        if names
        else "",
    )


def result_page(result: Result, pictures: PathLike | None) -> Page:
    if not result.sheets:
        raise DetbenchError("a report needs a run saved with --save, not a JSON result")
    result = explained(result)
    sliced = [sheet for sheet in result.sheets if sheet.by_slice]
    tracks = [] if result.objects is None else list(drawings.timelines(result.objects).values())
    sections = [
        Section("Notes", notes=list(result.notes)),
        Section("Scores", sheets=[sheet for sheet in result.sheets if sheet not in sliced]),
        Section("Curves", charts=charts.result_charts(result)),
        Section("Breakdown", sheets=list(result.analyses)),
        Section("Slices", sheets=sliced),
        _worst_frames(result, pictures),
        Section("Identities", timelines=tracks),
        Section("Rows", sheets=[tally_sheet(rows)] if (rows := result.details.get("rows")) else []),
    ]
    cell = meanings_of(result.signature).cell
    figures = {key: text.show(cell(key, result.metrics[key])) for key in result.headline[:6]}
    figures = {key.replace("/", " / "): value for key, value in figures.items()}
    title = result.labels.get("name", f"Results: {result.signature['protocol']}")
    return Page(title, _facts(result), sections, figures=figures)


def _before_and_after(comparison: Comparison, pictures: PathLike | None, most: int) -> Section:
    section, where = Section("Before and after"), comparison.where
    if not where or len(comparison.runs) < 2:
        return section
    before, after = comparison.runs
    if before.paired and after.paired and where.units:
        names = [record["frame"] for record in where.units[:most]]
        found = drawings.read_pictures(pictures, names)
        old, new = (
            Painter(Outcomes.of(run, where.view), comparison.cutoff) for run in comparison.runs
        )
        for name in names:
            section.drawings += drawings.same_bounds(
                old.draw(name, f"Frame {name}, baseline", found.get(name)),
                new.draw(name, f"Frame {name}, candidate", found.get(name)),
            )
    if before.objects is not None and after.objects is not None:
        worst = [(record["sequence"], record["class"]) for record in where.units[:2]]
        now = drawings.timelines(after.objects, worst)
        for key, earlier in drawings.timelines(before.objects, list(now)).items():
            section.timelines.append(earlier._replace(title=f"Baseline. {earlier.title}"))
            section.timelines.append(now[key]._replace(title=f"Candidate. {now[key].title}"))
    return section


def comparison_page(comparison: Comparison, pictures: PathLike | None) -> Page:
    before, after = comparison.runs[0], comparison.runs[-1]
    every = changes.changes_sheet(comparison, everything=True)
    sections = [
        Section(
            "Gate",
            stories={"": told} if (told := findings(comparison)) else {},
            sheets=[changes.gate_sheet(comparison.checks)] if comparison.checks else [],
        ),
        Section("Notes", notes=list(comparison.notes)),
        Section("Changes", sheets=[changes.changes_sheet(comparison)], folded=[every]),
        Section("Curves", charts=charts.paired_charts(before, after)),
        Section("Where", sheets=changes.where_sheets(comparison, _ROWS_OF_LOSSES)),
        _before_and_after(comparison, pictures, _PAIRS_DRAWN),
    ]
    title = (
        f"{after.labels.get('name', 'Candidate')} against {before.labels.get('name', 'baseline')}"
    )
    facts, status = {"date": in_words(now())} | _facts(after), comparison.status
    return Page(title, facts, sections, status if comparison.checks else None, VERDICTS[status])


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
            section.sheets = [changes.gate_sheet(verdict.checks), changes.changes_sheet(comparison)]
            section.folded = changes.where_sheets(comparison, _ROWS_OF_LOSSES)
            sections.append(section)
    word = nights.night_word(night)
    style = night.status if word in VERDICTS.values() else "unjudged"
    return Page(title, {"date": in_words(night.time), **night.labels}, sections, style, word)
