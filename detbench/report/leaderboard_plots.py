"""The curves of all the entries of a leaderboard, as the panels of one figure."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np

from detbench.base.errors import DetbenchError, first_few
from detbench.core.detection.ledger import DetectionLedger
from detbench.core.metrics import split
from detbench.core.run import DetectionMatches, Run, TrackingMatches, caveats_of
from detbench.regression.leaderboard import Ranking
from detbench.report.charts import Chart, Series, line_of, whole_charts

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


def _panels(result: Run, keys: list[str]) -> Iterator[Chart]:
    """A chart of one line for each of the keys' curves, or else for the main curves."""
    ledger = result.ledger
    if isinstance(ledger, DetectionLedger):
        cells, specs = ledger.rules.cells(ledger), ledger.rules.metric_specs
        caveats = caveats_of(result)
        curves = {name: key for key in keys if (name := key.rpartition("/")[0]) in cells}
        for name, key in curves.items():
            y = ledger.rules.plotted_column(name)
            line = line_of("", ledger.curve(name), "recall", y)
            # A limit on the sampling of a curve is no caveat of the curve itself.
            footnotes = specs.footnotes(specs.small_sample_key(key), caveats)
            caption = " ".join(note.text for note in footnotes)
            yield Chart(name, unquote(name.replace("/", " ")), "recall", y, [line], caption=caption)
        if not curves and ledger.rules.views(ledger):
            yield _mean_curve(ledger)
        return
    for chart in (chart for chart in whole_charts(result) if chart.kind == "unit"):
        for series in chart.main_lines:
            if chart.main:
                yield chart._replace(series=[series], y_label=chart.main)
            else:
                title = f"{chart.title}: {series.name}"
                yield chart._replace(title=title, series=[series])


def _panels_by_slice(result: Run, columns: list[str]) -> Iterator[Chart]:
    """The panels of each column, drawn from the slice that it scores."""
    matches, keys = result.matches, dict[str, list[str]]()
    for column in columns:
        keys.setdefault(split(column)[1], []).append(column.partition("@")[0])
    for name in keys:
        if not name:
            yield from _panels(result, keys[name])
        elif isinstance(matches, DetectionMatches | TrackingMatches) and name in matches.ledgers:
            ledgers: Any = {"": matches.ledgers[name]}
            sliced = Run(result.signature, {}, matches=matches._replace(ledgers=ledgers))
            for chart in _panels(sliced, keys[name]):
                yield chart._replace(subtitle=name)


def leaderboard_charts(board: Ranking) -> list[Chart]:
    """The panels, each with a line for every seed of every entry, under the entry's name."""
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
        caption = f"{first_few(captions)}: {' '.join(dict.fromkeys(captions.values()))}"
        charts[panel] = charts[panel]._replace(caption=caption)
    drawn = {series.name for chart in charts.values() for series in chart.series}
    if lacking := [name for name in board.seeds if name not in drawn]:
        raise DetbenchError(f"there is no curve of {first_few(lacking)} to draw in the figure")
    if len(charts) > _MOST_PANELS:
        raise DetbenchError(
            f"the figure would have {len(charts)} panels, and the limit is {_MOST_PANELS}; choose "
            "fewer columns with --metric"
        )
    return list(charts.values())
