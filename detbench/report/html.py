"""One offline HTML file for a result, a comparison or a night."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import numpy as np

from detbench.analysis.causes import Outcomes
from detbench.analysis.explanation import explained
from detbench.base.errors import DetbenchError, needs_extra
from detbench.base.files import PathLike, write_file
from detbench.base.version import VERSION
from detbench.benchmarks.registry import meanings_of
from detbench.regression.comparison import Comparison
from detbench.regression.history import History
from detbench.regression.losses import frame_errors
from detbench.regression.night import Night
from detbench.report import changes, charts, drawings, nights
from detbench.report.charts import Chart
from detbench.report.drawings import Drawing, Painter, Timeline
from detbench.results import text
from detbench.results.result import Note, Result
from detbench.results.sheets import Sheet

_FRAMES_DRAWN, _PAIRS_DRAWN, _ROWS_OF_LOSSES = 10, 5, 20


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

    def __bool__(self) -> bool:
        return any((self.notes, self.sheets, self.charts, self.drawings, self.timelines, self.lead))


@dataclass
class Page:
    title: str
    facts: dict[str, str]
    sections: list[Section]
    status: str | None = None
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


def _result_page(result: Result, pictures: PathLike | None) -> Page:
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


def _comparison_page(comparison: Comparison, pictures: PathLike | None) -> Page:
    before, after = comparison.runs[0], comparison.runs[-1]
    every = changes.changes_sheet(comparison, everything=True)
    sections = [
        Section(
            "Gate", sheets=[changes.gate_sheet(comparison.checks)] if comparison.checks else []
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
    return Page(title, _facts(after), sections, comparison.status if comparison.checks else None)


def _night_page(night: Night) -> Page:
    sections = [Section("Summary", sheets=[nights.night_sheet(night)])]
    for verdict in night.verdicts:
        section = Section(verdict.entry)
        if comparison := verdict.comparison:
            if verdict.status == "fail":
                section = _before_and_after(comparison, None, 2)
            section.notes = list(comparison.notes)
            section.sheets = [changes.gate_sheet(verdict.checks), changes.changes_sheet(comparison)]
            section.folded = changes.where_sheets(comparison, _ROWS_OF_LOSSES)
            records = History(night.history).records(verdict.entry)
            section.charts = charts.trend_charts(records, list(comparison.runs[-1].headline[:3]))
        section.title, section.lead = (
            verdict.entry,
            f"{changes.VERDICTS[verdict.status]}: {verdict.message}",
        )
        sections.append(section)
    labels = next((v.comparison.runs[-1].labels for v in night.verdicts if v.comparison), {})
    return Page("Nightly run", labels, sections, night.status)


def _chart_data(chart: Chart) -> str:
    def short(values: list[Any] | None) -> list[Any] | None:
        return values and [
            (float(f"{v:.5g}") if np.isfinite(v) else None) if isinstance(v, float) else v
            for v in values
        ]

    series = [
        {"name": s.name, "x": short(s.x), "y": short(s.y), "score": short(s.score)}
        for s in chart.series
    ]
    return json.dumps(chart._asdict() | {"series": series, "colours": charts.COLOURS})


def write_html(
    subject: Result | Comparison | Night, path: PathLike, *, pictures: PathLike | None = None
) -> None:
    """Write a report that needs no network. `pictures` is a folder of images named by frame."""
    with needs_extra("report"):
        import jinja2
        from plotly.offline import get_plotlyjs
    if isinstance(subject, Result):
        page = _result_page(subject, pictures)
    else:
        page = (
            _night_page(subject)
            if isinstance(subject, Night)
            else _comparison_page(subject, pictures)
        )
    sections = [section for section in page.sections if section]
    templates = resources.files("detbench.report") / "templates"
    style, script, template = (
        (templates / name).read_text("utf-8") for name in ("report.css", "report.js", "report.html")
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"table": text.html_table, "chart_data": _chart_data}
    document = environment.from_string(template).render(
        page=page,
        sections=sections,
        verdicts=changes.VERDICTS,
        style=style,
        script=script,
        plotly=get_plotlyjs() if any(section.charts for section in sections) else "",
        version=VERSION,
    )
    write_file(path, document)
