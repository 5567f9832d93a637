"""The curves of all the entries of a leaderboard, as the panels of one figure."""

from __future__ import annotations

from collections.abc import Iterator
from urllib.parse import unquote

import numpy as np

from detbench.base.errors import DetbenchError, some
from detbench.regression.leaderboard import Leaderboard
from detbench.report.charts import Chart, Series, line_of, whole_charts
from detbench.results.caveats import caveats_of
from detbench.results.metrics import split
from detbench.results.result import Result
from detbench.scoring.detection.ledger import DetectionLedger

_MOST_PANELS = 12
_RECALLS = np.linspace(0, 1, 201)


def _mean_curve(ledger: DetectionLedger) -> Chart:
    """Interpolated precision by recall, as a mean over the classes that have labels."""
    view, curves = ledger.rules.views(ledger)[0], []
    for index, _ in ledger.view_cells(view):
        if ledger.label_count(index, view.variant):
            points = ledger.points(index, view.variant)
            best = np.fmax.accumulate(np.append(points["precision"], 0)[::-1])[::-1]
            curves.append(best[np.searchsorted(points["recall"], _RECALLS)])
    series = [Series("", _RECALLS.tolist(), np.mean(curves or [0 * _RECALLS], axis=0).tolist())]
    return Chart("mean", f"Mean of the classes, {view.title}", "recall", "precision", series)


def _panels(result: Result, keys: list[str]) -> Iterator[Chart]:
    """A chart of one line for each of the keys' curves, or else for the main curves."""
    ledger = result.ledgers.get("")
    if isinstance(ledger, DetectionLedger):
        cells, meanings, caveats = (
            ledger.rules.cells(ledger),
            ledger.rules.meanings,
            caveats_of(result),
        )
        curves = {name: key for key in keys if (name := key.rpartition("/")[0]) in cells}
        for name, key in curves.items():
            y = "orientation" if "/aos/" in name else "precision"
            line = line_of("", ledger.curve(name), "recall", y)
            # What only limits the sampling of a curve is no caveat of the curve.
            footnotes = meanings.footnotes(meanings.steady(key), caveats)
            caption = " ".join(note.text for note in footnotes)
            yield Chart(name, unquote(name.replace("/", " ")), "recall", y, [line], caption=caption)
        if not curves and ledger.rules.views(ledger):
            yield _mean_curve(ledger)
        return
    for chart in (chart for chart in whole_charts(result) if chart.kind == "unit"):
        for series in [each for each in chart.series if each.name == chart.main] or chart.series:
            if chart.main:
                yield chart._replace(series=[series], y_label=chart.main)
            else:
                title = f"{chart.title}: {series.name}"
                yield chart._replace(title=title, series=[series])


def _panels_by_slice(result: Result, columns: list[str]) -> Iterator[Chart]:
    """The panels of each column, drawn from the slice that it scores."""
    keys: dict[str, list[str]] = {}
    for column in columns:
        keys.setdefault(split(column)[1], []).append(column.partition("@")[0])
    for name in keys:
        if not name:
            yield from _panels(result, keys[name])
        elif name in result.ledgers:
            sliced = Result(result.signature, {}, ledgers={"": result.ledgers[name]})
            for chart in _panels(sliced, keys[name]):
                yield chart._replace(subtitle=name)


def rival_charts(board: Leaderboard) -> list[Chart]:
    """Each chart has a line for every seed of every entry, under the entry's name."""
    charts: dict[tuple[str, str], Chart] = {}
    captioned: dict[tuple[str, str], dict[str, str]] = {}
    for name, runs in board.seeds.items():
        for chart in (chart for run in runs for chart in _panels_by_slice(run, board.columns)):
            panel = chart.title, chart.subtitle
            together = charts.setdefault(panel, chart._replace(series=[]))
            together.series.append(chart.series[0]._replace(name=name))
            if chart.caption:
                captioned.setdefault(panel, {})[name] = chart.caption
    for panel, captions in captioned.items():
        caption = f"{some(captions)}: {' '.join(dict.fromkeys(captions.values()))}"
        charts[panel] = charts[panel]._replace(caption=caption)
    drawn = {series.name for chart in charts.values() for series in chart.series}
    if lacking := [name for name in board.seeds if name not in drawn]:
        raise DetbenchError(f"there is no curve of {some(lacking)} to draw in the figure")
    if len(charts) > _MOST_PANELS:
        raise DetbenchError(
            f"the figure would have {len(charts)} panels, and the limit is {_MOST_PANELS}; choose "
            "fewer columns with --metric"
        )
    return list(charts.values())
