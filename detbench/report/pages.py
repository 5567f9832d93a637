"""The HTML reports of a result, a comparison or a night, each one offline file."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any

import numpy as np

from detbench.analysis import identities
from detbench.analysis.causes import Outcomes, cutoff_words
from detbench.analysis.explanation import explained, explanation_of, quality_sheet
from detbench.analysis.object_tables import frame_errors
from detbench.analysis.plausibility import row_count_sheet
from detbench.analysis.suspects import suspect_sheet, suspects_in
from detbench.analysis.track_explanation import CAUSE_LINES, identity_sheet
from detbench.base.arrays import Columns
from detbench.base.errors import DetbenchError, expect, first_few, needs_extra, pluralise
from detbench.base.files import PathLike, write_file
from detbench.base.notes import Note
from detbench.base.version import VERSION
from detbench.benchmarks.registry import metric_specs_of
from detbench.core import text
from detbench.core.run import DetectionMatches, Run, TrackingMatches, caveats_of
from detbench.core.text import Cell, Sheet, in_words, now
from detbench.regression.comparison import RunComparison
from detbench.regression.history import History
from detbench.regression.night import Night, Verdict
from detbench.report import changes, charts, conclusions, drawings, nights
from detbench.report.charts import Chart, Series
from detbench.report.drawings import Drawing, Painter, Timeline, timelines, worst_tracked_frames
from detbench.report.nights import MOST_TRENDS, trend_charts
from detbench.report.summary import VERDICTS, findings

_FRAMES_DRAWN, _PAIRS_DRAWN, _ROWS_OF_LOSSES = 10, 5, 12
_FRAMES_LISTED, _SUSPECTS_LISTED, _IDS_LISTED, _ROWS_SHOWN = 5000, 5000, 5000, 10
_NIGHTS_DRAWN, _TRACKED_FRAMES_DRAWN = 60, 4


@dataclass
class Section:
    """A titled part of a page. It is false if it has nothing to show."""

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
    """One report. `answer` holds its opening sentences, and `footnotes` explains their figures."""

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
    view, cutoff = explanation_of(result)["view"], explanation_of(result)["cutoff"]
    outcomes = Outcomes.of(result, view)
    painter = Painter(outcomes, cutoff)
    fn, fp = frame_errors(outcomes.ledger, outcomes.view, painter.least)
    worst = np.argsort(-fn - fp, kind="stable")[: np.count_nonzero(fn + fp)]
    listed = (part[worst[:_FRAMES_LISTED]].tolist() for part in (outcomes.paired.frames, fn, fp))
    rows: list[list[Any]] = [list(row) for row in zip(*listed, strict=True)]
    names, faulty = [row[0] for row in rows[:_FRAMES_DRAWN]], pluralise(len(worst), "frame")
    images = drawings.read_pictures(pictures, names)
    title = f"All {faulty} with errors"
    title = title if len(rows) == len(worst) else f"The {len(rows):,} frames with most errors"
    lead = (
        f"The {len(names)} worst of {faulty} with errors, matched as {outcomes.view.title}, at "
        f"{cutoff_words(cutoff)}. Point at an error to see its box."
    )
    frames = Section(
        "Worst frames",
        drawings=[painter.draw(name, f"Frame {name}", images.get(name)) for name in names],
        folded=[Sheet(title, ["frame", "misses", "false positives"], rows, shown=_ROWS_SHOWN)],
        lead=lead if names else "",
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
    # A saved run of a table, or one reduced on a cluster, has no matches either, but has sheets.
    if result.matches is None and not result.sheets:
        raise DetbenchError("a report needs a run saved with --save, not a JSON result")
    result, cell = explained(result), metric_specs_of(result.signature).cell
    analyses, of_boxes = list(result.analyses), []
    match result.matches:
        case DetectionMatches(boxes=boxes) if boxes and "score_quality" in explanation_of(result):
            of_boxes = _of_detections(result, pictures)
        case TrackingMatches(outcomes=outcomes) if outcomes is not None:
            # The identities get a section of their own.
            analyses, of_boxes = analyses[:1], _of_tracks(result, outcomes)
    sliced = [sheet for sheet in result.sheets if sheet.by_slice]
    quality, rows = explanation_of(result).get("score_quality"), result.details.get("rows")
    # For a detector, how well the scores separate is a side question.
    aside = Run(result.signature, {}, plain_curves=result.plain_curves if quality else {})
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
        Section("Breakdown", sheets=analyses, charts=[c for c in drawn if c.kind == "matrix"]),
        Section("Curves", charts=[chart for chart in drawn if chart.kind in ("unit", "line")]),
        Section("Slices", sheets=sliced, charts=[chart for chart in drawn if chart.kind == "bars"]),
        *of_boxes,
        Section(
            "Quality of the scores",
            sheets=[quality_sheet(quality)] if quality else [],
            charts=charts.result_charts(aside),
            is_folded=True,
        ),
        Section("Rows", sheets=[row_count_sheet(rows)] if rows else []),
    ]
    quoted = {key.replace("/", " / "): cells[key] for key in result.headline[:6]}
    figures = {name: text.show(figure) for name, figure in quoted.items()}
    title = result.labels.get("name", f"Results: {result.signature['protocol']}")
    facts, answer = _facts(result, result.inputs), conclusions.of_result(result)
    footnotes = text.footnotes([quoted.values()])
    return Page(title, facts, sections, figures=figures, answer=answer, footnotes=footnotes)


def _before_and_after(comparison: RunComparison, pictures: PathLike | None, most: int) -> Section:
    section, where = Section("Before and after"), comparison.where
    if not where or len(comparison.runs) < 2:
        return section
    before, after = comparison.runs
    if before.boxes and after.boxes and where.units:
        names = [record["frame"] for record in where.units[:most]]
        images = drawings.read_pictures(pictures, names)
        old, new = (Painter(Outcomes.of(r, where.view), comparison.cutoff) for r in (before, after))
        section.lead = f"The {pluralise(len(names), 'frame')} with the most added errors."
        for name in names:
            section.drawings.append(old.draw(name, f"Frame {name}, baseline", images.get(name)))
            section.drawings.append(new.draw(name, f"Frame {name}, candidate", images.get(name)))
            drawings.share_bounds(section.drawings[-2:])
    if before.outcomes is not None and after.outcomes is not None and where.identities:
        worst: dict[tuple[str, str], list[int]] = {}
        for record in where.identities:
            worst.setdefault((record["sequence"], record["class"]), []).append(record["gt_id"])
        sides = timelines(before.outcomes, worst), timelines(after.outcomes, worst)
        section.lead = "The objects whose lost frames grew most, by sequence."
        section.timelines = [
            lines[place]._replace(title=f"{side}. {lines[place].title}")
            for place in worst
            for side, lines in zip(("Baseline", "Candidate"), sides, strict=True)
        ]
    return section


def _causes_before_and_after(before: Run, after: Run) -> list[Sheet]:
    """The table of which kind of loss grew, for trackers."""
    if before.outcomes is None or after.outcomes is None:
        return []
    old, new = (explanation_of(explained(run))["breakdown"] for run in (before, after))
    gains = [
        (name, cause, old[name][cause]["hota_gain"], errors["hota_gain"])
        for name in new.keys() & old.keys()
        for cause, errors in new[name].items()
    ]
    gains.sort(key=lambda row: (row[2] - row[3], row))
    rows: list[list[Cell]] = [[*row, row[3] - row[2]] for row in gains]
    lead = "The points of HOTA to gain by fixing only that cause. A rise means that it got worse."
    header = ["class", "cause", "baseline", "candidate", "change"]
    return [Sheet("Errors by cause", header, rows, "\n".join([lead, *CAUSE_LINES]))]


def _lead_footnotes(comparison: RunComparison) -> list[str]:
    """The caveats of the figure that the opening sentences quote."""
    key = comparison.lead
    notes = comparison.metric_specs.footnotes(key, caveats_of(*comparison.runs))
    return [f"{conclusions.in_words(key)}{note.mark}: {note.text}" for note in notes]


def comparison_page(comparison: RunComparison, pictures: PathLike | None) -> Page:
    before, after = comparison.runs[0], comparison.runs[-1]
    story, gate = findings(comparison), changes.gate_sheets(comparison, comparison.checks)
    sections = [
        Section("Gate", stories={"": story} if story else {}, sheets=gate),
        Section("Notes", notes=list(comparison.notes)),
        Section("Changes", sheets=[changes.changes_sheet(comparison, then_rest=True)]),
        Section("Causes", sheets=_causes_before_and_after(before, after)),
        Section("Where", sheets=changes.where_sheets(comparison, _ROWS_OF_LOSSES)),
        _before_and_after(comparison, pictures, _PAIRS_DRAWN),
        Section("Curves", charts=charts.paired_charts(before, after)),
    ]
    names = after.labels.get("name", "Candidate"), before.labels.get("name", "baseline")
    inputs = {"labels": after.inputs.get("labels", "")}
    for side, run in (("baseline", before), ("candidate", after)):
        inputs[side] = run.inputs.get("results") or run.inputs.get("table", "")
    page = Page(" against ".join(names), _facts(after, inputs), sections)
    page.answer, page.footnotes = conclusions.of_comparison(comparison), _lead_footnotes(comparison)
    if comparison.checks:
        page.status, page.verdict = comparison.status, VERDICTS[comparison.status]
    return page


def refusal_page(title: str, cause: str, time: str, labels: Mapping[str, str]) -> Page:
    facts = {"date": in_words(time), **labels}
    return Page(title, facts, [Section("Cause", lead=cause)], "error", VERDICTS["error"])


def _trends(night: Night, verdict: Verdict) -> list[Chart]:
    """Trends of the gated metrics, those that stopped tonight first, or else of the headline."""
    history = History(night.history)
    records = history.records(verdict.entry)[-_NIGHTS_DRAWN:] if history.has_runs() else []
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
    stories = {f"{v.entry}: {nights.verdict_word(v)}": nights.story(v) for v in verdicts}
    stories = {heading: lines for heading, lines in stories.items() if lines}
    sections = [
        Section("Verdicts", stories=stories, sheets=[nights.night_sheet(night, len(verdicts))]),
        Section("Trends", charts=[chart for v in verdicts for chart in _trends(night, v)]),
    ]
    for verdict in verdicts:
        if (comparison := verdict.comparison) is not None:
            has_failed = verdict.status == "fail"
            section = _before_and_after(comparison, None, 2) if has_failed else Section("")
            section.title, section.notes = verdict.entry, list(comparison.notes)
            section.lead = "; ".join(f"{k}: {v}" for k, v in comparison.runs[-1].inputs.items())
            section.sheets = changes.gate_sheets(comparison, verdict.checks)
            section.sheets.append(changes.changes_sheet(comparison, then_rest=True))
            section.folded = changes.where_sheets(comparison, _ROWS_OF_LOSSES)
            if verdict.objects:
                section.sheets.insert(0, nights.objects_sheet("Objects: ", verdict.objects))
            sections.append(section)
    words = Counter(nights.verdict_word(verdict).lower() for verdict in verdicts)
    counts = ", ".join(f"{size} {word}" for word, size in words.items())
    answer, footnotes = [f"{pluralise(len(verdicts), 'run')}: {counts}."], []
    for entry, comparison in ((v.entry, v.comparison) for v in verdicts[:3]):
        if comparison is None:
            continue
        if comparison.runs[1:]:
            answer.append(f"{entry}: {' '.join(conclusions.of_comparison(comparison)[:2])}")
        else:
            answer.append(f"{entry}: {conclusions.of_result(comparison.runs[0])[0]}")
        footnotes += [f"{entry}: {line}" for line in _lead_footnotes(comparison)]
    entries = first_few((verdict.entry for verdict in verdicts), 6)
    facts = {"date": in_words(night.time), "entries": entries, **night.labels}
    word = nights.night_word(night)
    style = night.status if word in VERDICTS.values() else "unjudged"
    return Page(title, facts, sections, style, word, answer=answer, footnotes=footnotes)


def _chart_data(chart: Chart) -> str:
    def short(values: list[Any] | None) -> list[Any] | None:
        return values and [
            (float(f"{v:.5g}") if np.isfinite(v) else None) if isinstance(v, float) else v
            for v in values
        ]

    def listed(series: Series) -> dict[str, object]:
        x, y, score = map(short, (series.x, series.y, series.score))
        return {"name": series.name, "x": x, "y": y, "score": score}

    lines = {"series": [*map(listed, chart.series)], "band": [*map(listed, chart.band)]}
    marks = chart.marks and listed(chart.marks)
    return json.dumps(chart._asdict() | lines | {"marks": marks, "colours": charts.COLOURS})


def write_html(
    subject: Run | RunComparison | Night, path: PathLike, *, pictures: PathLike | None = None
) -> None:
    """Write a report that needs no network. `pictures` is a folder of images named by frame."""
    expect("subject", subject, (Run, RunComparison, Night), "a result, a comparison or a night")
    if isinstance(subject, Run):
        write_page(result_page(subject, pictures), path)
    elif isinstance(subject, Night):
        write_page(night_page(subject), path)
    else:
        write_page(comparison_page(subject, pictures), path)


def write_page(page: Page, path: PathLike) -> None:
    with needs_extra("report"):
        import jinja2
        from plotly.offline import get_plotlyjs
    sections = [section for section in page.sections if section]
    templates = resources.files("detbench.report") / "templates"
    style, script, template = (
        (templates / name).read_text("utf-8") for name in ("report.css", "report.js", "report.html")
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "table": text.html_table,
        "caption_lines": text.caption_lines,
        "chart_data": _chart_data,
    }
    document = environment.from_string(template).render(
        page=page,
        sections=sections,
        style=style,
        script=script,
        plotly=get_plotlyjs() if any(section.charts for section in sections) else "",
        version=VERSION,
    )
    write_file(path, document)
