"""Charts as PNG, SVG or PDF files, sized for one column of a paper."""

import textwrap
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from detbench.analysis.explanation import explained
from detbench.base.errors import DetbenchError, needs_extra
from detbench.base.files import PathLike, file_name, replacing
from detbench.core.run import Run, refuse_reduced
from detbench.core.text import printable
from detbench.report.charts import COLOURS, Chart, result_charts

_MOST_PARTS = 4
_CAPTION_WIDTH = 38  # characters, to fit the narrowest panel
_DASHES = ("-", "--", "-.", ":")


def _mark_trend(axes: Any, chart: Chart) -> None:
    if chart.marks:
        axes.plot(chart.marks.x, chart.marks.y, "kx")
    if chart.band:
        # A bar for each night, which has a limit of its own.
        baseline, limit = (np.array(edge.y, float) for edge in chart.band)
        axes.use_sticky_edges = False
        axes.bar(chart.band[0].x, baseline - limit, 1, limit, color=COLOURS[2], alpha=0.2)
        axes.plot(chart.band[1].x, limit, "_", color=COLOURS[2])
    ticks = axes.get_xticks()
    axes.set_xticks(ticks[:: -(-len(ticks) // 6)])
    axes.tick_params("x", labelrotation=30)


def _draw_lines(axes: Any, chart: Chart, looks: Sequence[int] = ()) -> list[Any]:
    """Draw a chart's lines. `looks` numbers the style of each, if that is not its place."""
    handles = []
    for place, series in zip(looks or range(len(chart.series)), chart.series, strict=True):
        turn, colour = divmod(place, len(COLOURS))
        style = {"color": COLOURS[colour], "linestyle": _DASHES[(place + turn) % len(_DASHES)]}
        if chart.kind == "trend" or len(series.x) == 1:
            style["marker"] = "."
        handles += axes.plot(series.x, series.y, linewidth=1.4, **style)
    if chart.kind == "unit":
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
    if chart.kind == "trend":
        _mark_trend(axes, chart)
    axes.grid()
    return handles


def _draw_bars(axes: Any, chart: Chart) -> list[Any]:
    width, names = 0.8 / len(chart.series), chart.series[0].x
    handles = [
        axes.bar(
            np.arange(len(names)) + (place + 0.5) * width - 0.4,
            np.array(series.y, float),
            width,
            color=COLOURS[place],
            hatch=("", "//", "..")[place % 3],
            edgecolor="white",
        )
        for place, series in enumerate(chart.series)
    ]
    axes.set_xticks(range(len(names)), map(printable, names))
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.grid(axis="y")
    return handles


def _draw_matrix(axes: Any, chart: Chart) -> list[Any]:
    counts = np.array([series.y for series in chart.series])
    share = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    axes.imshow(share, cmap="Blues", vmin=0, vmax=1)
    names = [printable(series.name) for series in chart.series]
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    for (row, column), size in np.ndenumerate(counts):
        colour = "white" if share[row, column] > 0.6 else "black"
        axes.text(column, row, size or "", ha="center", va="center", color=colour, fontsize=7)
    return []


def new_figure(size: tuple[float, float]) -> AbstractContextManager[Any]:
    with needs_extra("report"):
        from detbench.report.canvas import styled_figure
    return styled_figure(size)


def check_format(file_format: str) -> None:
    if file_format not in ("png", "svg", "pdf"):
        raise DetbenchError(f"figures are png, svg or pdf, not {file_format!r}")


def save_figure(figure: Any, path: PathLike) -> None:
    check_format(file_format := Path(path).suffix[1:].lower())
    with replacing(path) as scratch:
        figure.savefig(scratch, format=file_format)


def _legend(figure: Any, handles: list[Any], names: list[str]) -> None:
    names = [printable(name) for name in names]
    room = int(11.6 * figure.get_figwidth()) // (max(map(len, names)) + 5)
    figure.legend(handles, names, loc="outside lower center", ncols=max(1, min(6, room)))


def _label(axes: Any, chart: Chart) -> None:
    title = "\n".join(map(printable, filter(None, [chart.title, chart.subtitle])))
    axes.set(title=title, xlabel=printable(chart.x_label), ylabel=chart.y_label)
    for name in chart.per_cent:
        axis = getattr(axes, f"{name}axis")
        axis.set_major_formatter(lambda value, _: f"{100 * value:g}")
        axis.set_label_text(f"{axis.get_label_text()} (%)")
    if chart.caption:
        caption = textwrap.fill(printable(chart.caption), _CAPTION_WIDTH)
        place = {"xycoords": axes.xaxis.label, "xytext": (0, -3), "textcoords": "offset points"}
        axes.annotate(caption, (0.5, 0), ha="center", va="top", fontsize=7, **place)


def chart_figure(chart: Chart) -> Any:
    side = 1.8 + 0.33 * len(chart.series)
    size = (max(side, 3.8), max(side, 3.8) - 0.2) if chart.kind == "matrix" else (3.8, 3.3)
    with new_figure(size) as figure:
        axes = figure.subplots()
        draw = {"bars": _draw_bars, "matrix": _draw_matrix}.get(chart.kind, _draw_lines)
        if handles := draw(axes, chart):
            _legend(figure, handles, [series.name for series in chart.series])
        _label(axes, chart)
    return figure


def save_panels(charts: Sequence[Chart], names: list[str], path: PathLike) -> None:
    """Write one figure, a column wide for one chart and else a page.

    A line's colour goes by the place of its name among `names`.
    """
    columns = 2 if len(charts) == 4 else min(len(charts), 3)
    rows, width = -(-len(charts) // columns), 3.4 if columns == 1 else 7.0
    height = rows * (2.0 if columns == 3 else 2.6) + 0.2 * -(-len(names) // 3) + 0.1
    if any(chart.caption or chart.subtitle for chart in charts):
        height += 0.3 * rows
    with new_figure((width, height)) as figure:
        handles: dict[str, Any] = {}
        for place, chart in enumerate(charts, 1):
            axes = figure.add_subplot(rows, columns, place)
            lines = _draw_lines(axes, chart, [names.index(series.name) for series in chart.series])
            handles |= {series.name: line for series, line in zip(chart.series, lines, strict=True)}
            _label(axes, chart)
            axes.title.set_fontsize(9)
        _legend(figure, [handles[name] for name in names], names)
    save_figure(figure, path)


def _name(chart: Chart) -> str:
    return file_name(chart.name.replace(",", "").replace(" ", "-"))


def save_charts(charts: Iterable[Chart], folder: PathLike, file_format: str) -> list[Path]:
    check_format(file_format)
    paths = []
    for chart in charts:
        paths.append(Path(folder) / f"{_name(chart)}.{file_format}")
        save_figure(chart_figure(chart), paths[-1])
    return paths


def _charts_of(result: Run) -> list[Chart]:
    if not isinstance(result, Run):
        raise DetbenchError(
            f"plots are of one Result, not a {type(result).__name__}; "
            "write_html draws a comparison or a night"
        )
    refuse_reduced(result, "plots")
    return [chart for chart in result_charts(explained(result)) if chart.part < _MOST_PARTS]


def plots(result: Run) -> dict[str, Any]:
    """Every chart that the result has, as a Matplotlib figure, by the name of its file."""
    return {_name(chart): chart_figure(chart) for chart in _charts_of(result)}


def write_plots(result: Run, folder: PathLike, *, file_format: str = "png") -> list[Path]:
    """Draw every chart that the result has into `folder`, as "png", "svg" or "pdf"."""
    return save_charts(_charts_of(result), folder, file_format)
