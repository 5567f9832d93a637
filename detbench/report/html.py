"""One offline HTML file for a result, a comparison or a night."""

from __future__ import annotations

import json
from importlib import resources
from typing import Any

import numpy as np

from detbench.base.errors import expect, needs_extra
from detbench.base.files import PathLike, write_file
from detbench.base.version import VERSION
from detbench.core import text
from detbench.core.run import Run
from detbench.regression.comparison import RunComparison
from detbench.regression.night import Night
from detbench.report import charts, pages
from detbench.report.charts import Chart, Series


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
        write_page(pages.result_page(subject, pictures), path)
    elif isinstance(subject, Night):
        write_page(pages.night_page(subject), path)
    else:
        write_page(pages.comparison_page(subject, pictures), path)


def write_page(page: pages.Page, path: PathLike) -> None:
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
