"""The HTML reports of a result, a comparison or a night, each one offline file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detbench.analysis import identities
from detbench.analysis.causes import Outcomes
from detbench.analysis.explanation import explained, explanation_of, quality_sheet
from detbench.analysis.object_tables import FALSE_POSITIVE, MISS
from detbench.analysis.plausibility import row_count_sheet
from detbench.analysis.suspects import suspect_sheet, suspects_in
from detbench.analysis.track_explanation import CAUSE_LINES, identity_sheet
from detbench.base.arrays import Columns
from detbench.base.errors import DetbenchError, expect, first_few, pluralise
from detbench.base.files import PathLike
from detbench.benchmarks.registry import metric_specs_of
from detbench.core import text
from detbench.core.diff.metrics import frames_sheets
from detbench.core.run import DiffMatches, Run, caveats_of
from detbench.core.text import Cell, Parts, Sheet, in_words, now
from detbench.regression.comparison import RunComparison
from detbench.regression.history import History
from detbench.regression.night import Night, Verdict
from detbench.report import changes, charts, conclusions, diffs, nights
from detbench.report.browser import Browser
from detbench.report.charts import Chart
from detbench.report.judged import Judged
from detbench.report.judging import has_boxes, judged, judged_pair
from detbench.report.links import EntryLinks, Links
from detbench.report.nights import MOST_TRENDS, trend_charts
from detbench.report.page import Page, Section, Story, write_page
from detbench.report.summary import VERDICTS, findings
from detbench.report.timelines import timelines

_FRAMES_DRAWN, _PAIRS_DRAWN, _ROWS_OF_LOSSES = 10, 5, 12
_FRAMES_LISTED, _SUSPECTS_LISTED, _IDS_LISTED, _ROWS_SHOWN = 2000, 2000, 5000, 10
_NIGHTS_DRAWN, _TRACKED_FRAMES_DRAWN = 60, 4
_PAIRS_OF_A_NIGHT = 2


class Sharing(NamedTuple):
    """What a page shows of the data.

    data: the root of the images and scans that its worst frames are drawn on.
    boxes: whether it holds any box, or names the place of any.
    """

    data: PathLike | None = None
    boxes: bool = True


def _linked(lines: Iterable[str], links: Links | None) -> list[Parts]:
    return [links.sentence(line) if links else [(line, "")] for line in lines]


def _facts(result: Run, inputs: Mapping[str, str]) -> dict[str, str]:
    simple = {k: v for k, v in result.signature.items() if v and isinstance(v, (str, int, float))}
    settings = simple | result.signature.get("layout", {})
    named = {name.replace("_", " "): str(value) for name, value in settings.items()}
    given = {name: value for name, value in inputs.items() if value}
    return {"date": in_words(now()), **given, **named, **result.labels}


def _browser(
    sides: Sequence[Judged], drawn: int, data: PathLike | None, focus: str | None = None
) -> Browser:
    """A browser whose worst frames have most errors, or in a comparison most new ones."""
    last = sides[-1]
    rows = last.is_worse
    if focus in last.classes:
        rows = rows & (last.boxes["class"] == last.classes.index(focus))
    worst = last.worst_frames(last.by_frame(rows) if sides[1:] else last.errors, drawn)
    return Browser(
        0, sides, [(last.sequences[frame], last.frames[frame]) for frame in worst], data, focus
    )


def _objects(browser: Browser) -> Section:
    return Section("Objects", lead=browser.left_out, browser=browser)


def _worst_frames(browser: Browser) -> Section:
    run = browser.sides[0]
    fn, fp = (run.by_frame(run.kind == kind) for kind in (MISS, FALSE_POSITIVE))
    worst = np.argsort(-fn - fp, kind="stable")[: np.count_nonzero(fn + fp)]
    table = {"sequence": run.sequences} if any(run.sequences) else {}
    table |= {"frame": run.frames, "misses": fn, "false positives": fp}
    listed = (values[worst[:_FRAMES_LISTED]].tolist() for values in table.values())
    rows: list[list[Any]] = [list(row) for row in zip(*listed, strict=True)]
    title = f"All {pluralise(len(worst), 'frame')} with misses or false positives"
    title = title if len(rows) == len(worst) else f"The {len(rows):,} frames with most errors"
    lead = (
        "The frames with most errors, without those that look alike. Point at an error to see it."
    )
    sheet = Sheet(title, list(table), rows, shown=_ROWS_SHOWN)
    return Section("Worst frames", gallery=browser, folded=[sheet], lead=lead * bool(browser.worst))


def _of_detections(result: Run, data: PathLike | None) -> tuple[Browser, list[Section]]:
    view, cutoff = explanation_of(result)["view"], explanation_of(result)["cutoff"]
    run = judged(result, view, result.details.get("cutoff") if cutoff is None else cutoff)
    browser = _browser([run], _FRAMES_DRAWN, data)
    suspects = suspect_sheet(
        suspects_in([Outcomes.of(result, view)]), _SUSPECTS_LISTED, _ROWS_SHOWN
    )
    sheets = [suspects] if suspects.rows else []
    return browser, [_worst_frames(browser), Section("Suspect labels", sheets=sheets)]


def _of_tracks(
    result: Run, objects: Columns, sharing: Sharing
) -> tuple[Browser | None, list[Section]]:
    records = identities.as_records(identities.identity_table(objects), _IDS_LISTED)
    sheet = identity_sheet(records, _ROWS_SHOWN)
    section = Section("Identities", sheets=[sheet] if sheet.rows else [])
    section.timelines = list(timelines(objects).values())
    if not (sharing.boxes and has_boxes(result)):
        return None, [section]
    browser = _browser([judged(result)], _TRACKED_FRAMES_DRAWN, sharing.data)
    return browser, [section, _worst_frames(browser)]


def _diff_page(result: Run, matches: DiffMatches, sharing: Sharing) -> Page:
    sheets = [sheet for sheet in result.sheets if sheet.header[0] != "frame"]
    sections = [
        Section("Gate", sheets=list(result.analyses)),
        Section("Notes", notes=list(result.notes)),
        Section("Agreement", sheets=sheets),
    ]
    page = Page("The candidate against the reference", _facts(result, result.inputs), sections)
    if sharing.boxes:
        browser = _browser([judged(result)], _FRAMES_DRAWN, sharing.data)
        listed = frames_sheets(matches.pairing, _FRAMES_LISTED)
        listed = [msgspec.structs.replace(sheet, shown=_ROWS_SHOWN) for sheet in listed]
        lead = "The frames that differ most, without those that look alike." if listed else ""
        sections += [
            Section("Frames", gallery=browser, folded=listed, lead=lead),
            _objects(browser),
        ]
        page.links = Links(browser)
    cell = metric_specs_of(result.signature).cell
    page.figures = {key[4:]: text.show(cell(key, result.metrics[key])) for key in result.headline}
    page.answer = _linked(diffs.sentences(result), page.links)
    if status := result.details.get("status"):
        page.status, page.verdict = status, VERDICTS[status]
    return page


def result_page(result: Run, sharing: Sharing) -> Page:
    if isinstance(result.matches, DiffMatches):
        return _diff_page(result, result.matches, sharing)
    # A saved run of a table, or one reduced on a cluster, has no matches either, but has sheets.
    if result.matches is None and not result.sheets:
        raise DetbenchError("a report needs a run saved with --save, not a JSON result")
    result, cell = explained(result), metric_specs_of(result.signature).cell
    analyses, browser, of_boxes = list(result.analyses), None, list[Section]()
    if result.outcomes is not None:
        # The identities get a section of their own.
        analyses, (browser, of_boxes) = analyses[:1], _of_tracks(result, result.outcomes, sharing)
    elif sharing.boxes and result.boxes and "score_quality" in explanation_of(result):
        browser, of_boxes = _of_detections(result, sharing.data)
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
        *([_objects(browser)] if browser else []),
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
    page = Page(title, _facts(result, result.inputs), sections, figures=figures)
    page.links = Links(browser) if browser else None
    page.answer = _linked(conclusions.of_result(result), page.links)
    page.footnotes = text.footnotes([quoted.values()])
    return page


def _browser_of(comparison: RunComparison, sharing: Sharing, drawn: int) -> Browser | None:
    """A browser of both runs, or of the candidate alone if the baseline has no boxes."""
    runs, where = comparison.runs, comparison.where
    if not (sharing.boxes and has_boxes(runs[-1])):
        return None
    if where and runs[1:] and has_boxes(runs[0]) and (where.view or where.totals):
        view = where.view or None
        sides = judged_pair(runs[0], runs[1], view, comparison.cutoff, where.cutoffs)
        return _browser(sides, drawn, sharing.data, where.focus)
    return _browser([judged(runs[-1])], drawn, sharing.data)


def _before_and_after(comparison: RunComparison, browser: Browser | None) -> Section:
    section, where = Section("Before and after"), comparison.where
    if browser and browser.sides[1:] and browser.worst:
        section.gallery = browser
        section.lead = "The frames with most new errors. Those that the baseline had too are faint."
    before, after = comparison.runs[0].outcomes, comparison.runs[-1].outcomes
    if where and before is not None and after is not None and where.identities:
        worst: dict[tuple[str, str], list[int]] = {}
        for record in where.identities:
            worst.setdefault((record["sequence"], record["class"]), []).append(record["gt_id"])
        sides = timelines(before, worst), timelines(after, worst)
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


def comparison_page(comparison: RunComparison, sharing: Sharing) -> Page:
    before, after = comparison.runs[0], comparison.runs[-1]
    browser = _browser_of(comparison, sharing, _PAIRS_DRAWN)
    links = Links(browser) if browser else None
    story = _linked(findings(comparison), links)
    gate = changes.gate_sheets(comparison, comparison.checks)
    sections = [
        Section("Gate", stories=[Story([], story)] if story else [], sheets=gate),
        Section("Notes", notes=list(comparison.notes)),
        Section("Changes", sheets=[changes.changes_sheet(comparison, then_rest=True)]),
        Section("Causes", sheets=_causes_before_and_after(before, after)),
        Section("Where", sheets=changes.where_sheets(comparison, _ROWS_OF_LOSSES)),
        *([_objects(browser)] if browser else []),
        _before_and_after(comparison, browser),
        Section("Curves", charts=charts.paired_charts(before, after)),
    ]
    names = after.labels.get("name", "Candidate"), before.labels.get("name", "baseline")
    inputs = {"labels": after.inputs.get("labels", "")}
    for side, run in (("baseline", before), ("candidate", after)):
        inputs[side] = run.inputs.get("results") or run.inputs.get("table", "")
    page = Page(" against ".join(names), _facts(after, inputs), sections, links=links)
    page.answer = _linked(conclusions.of_comparison(comparison), links)
    page.footnotes = _lead_footnotes(comparison)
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


def _entry_section(verdict: Verdict, comparison: RunComparison, browser: Browser | None) -> Section:
    is_failed = verdict.status == "fail"
    section = _before_and_after(comparison, browser) if is_failed else Section("")
    section.title, section.notes = verdict.entry, list(comparison.notes)
    inputs = "; ".join(f"{side}: {name}" for side, name in comparison.runs[-1].inputs.items())
    section.lead = f"{inputs}. {browser.left_out}".strip() if browser else inputs
    section.sheets = changes.gate_sheets(comparison, verdict.checks)
    section.sheets.append(changes.changes_sheet(comparison, then_rest=True))
    section.folded = changes.where_sheets(comparison, _ROWS_OF_LOSSES)
    if verdict.objects:
        section.sheets.insert(0, nights.objects_sheet("Objects: ", verdict.objects))
    section.browser, section.links = browser, Links(browser) if browser else None
    return section


def _night_browsers(verdicts: Sequence[Verdict], sharing: Sharing) -> dict[str, Browser]:
    """A browser for each entry that failed. They share the room of one."""
    failed = [
        (v, v.comparison) for v in verdicts if v.status == "fail" and v.comparison is not None
    ]
    browsers: dict[str, Browser] = {}
    for verdict, comparison in failed:
        own = sharing._replace(data=sharing.data or verdict.data)
        if browser := _browser_of(comparison, own, _PAIRS_OF_A_NIGHT):
            browsers[verdict.entry] = replace(
                browser, number=len(browsers), share=1 / len(failed), needs_data=False
            )
    return browsers


def night_page(night: Night, sharing: Sharing) -> Page:
    title = f"Nightly run of {night.time[:10]}"
    if night.error:
        return refusal_page(title, night.error, night.time, night.labels)
    verdicts = nights.worst_first(night)
    browsers = _night_browsers(verdicts, sharing)
    links = {entry: Links(browser) for entry, browser in browsers.items()}
    compared = [(v, v.comparison) for v in verdicts if v.comparison is not None]
    failures = EntryLinks(
        {v.entry: links[v.entry].metric(c.lead) for v, c in compared if v.entry in links}
    )
    stories = [
        Story(
            [(f"{v.entry}: {nights.verdict_word(v)}", failures.by_entry.get(v.entry, ""))],
            _linked(lines, links.get(v.entry)),
        )
        for v in verdicts
        if (lines := nights.story(v))
    ]
    sheet = nights.night_sheet(night, len(verdicts))
    sections = [
        Section("Verdicts", stories=stories, sheets=[sheet], links=failures),
        Section("Trends", charts=[chart for v in verdicts for chart in _trends(night, v)]),
        *(_entry_section(v, comparison, browsers.get(v.entry)) for v, comparison in compared),
    ]
    words = Counter(nights.verdict_word(verdict).lower() for verdict in verdicts)
    counts = ", ".join(f"{size} {word}" for word, size in words.items())
    answer, footnotes = _linked([f"{pluralise(len(verdicts), 'run')}: {counts}."], None), []
    for entry, comparison in ((v.entry, c) for v, c in compared[:3]):
        if comparison.runs[1:]:
            line = " ".join(conclusions.of_comparison(comparison)[:2])
        else:
            line = conclusions.of_result(comparison.runs[0])[0]
        answer.append([(entry, failures.by_entry.get(entry, "")), (f": {line}", "")])
        footnotes += [f"{entry}: {line}" for line in _lead_footnotes(comparison)]
    entries = first_few((verdict.entry for verdict in verdicts), 6)
    facts = {"date": in_words(night.time), "entries": entries, **night.labels}
    word = nights.night_word(night)
    style = night.status if word in VERDICTS.values() else "unjudged"
    return Page(title, facts, sections, style, word, answer=answer, footnotes=footnotes)


def write_html(
    subject: Run | RunComparison | Night,
    path: PathLike,
    *,
    data: PathLike | None = None,
    pictures: PathLike | None = None,
    boxes: bool = True,
) -> None:
    """Write a report that needs no network.

    data, pictures: a data root, or a folder of images, on which to draw the worst frames.
    boxes: False leaves out every box and picture, so that the page does not give the labels away.
    """
    expect("subject", subject, (Run, RunComparison, Night), "a result, a comparison or a night")
    expect("boxes", boxes, bool, "True or False")
    sharing = Sharing(data or pictures, boxes)
    if sharing.data and not boxes:
        raise DetbenchError("--no-boxes leaves out the drawings, so there is no use for --data")
    if isinstance(subject, Run):
        write_page(result_page(subject, sharing), path)
    elif isinstance(subject, Night):
        write_page(night_page(subject, sharing), path)
    else:
        write_page(comparison_page(subject, sharing), path)
