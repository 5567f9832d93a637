"""`Page`, the contents of an HTML report, and its writing through `templates/`."""

import json
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from detbench.base.errors import needs_extra
from detbench.base.files import PathLike, write_file
from detbench.base.notes import Note
from detbench.base.version import VERSION
from detbench.core import text
from detbench.core.text import Parts, Sheet
from detbench.report import charts
from detbench.report.browser import Browser
from detbench.report.charts import Chart, Series
from detbench.report.links import EntryLinks, Links
from detbench.report.timelines import Timeline

_TEMPLATES = ("report.css", "report.js", "objects.js", "drawing.js", "report.html")


class Story(NamedTuple):
    """Some sentences under a heading."""

    heading: Parts
    lines: list[Parts]


@dataclass
class Section:
    """A titled part of a page. It is false if it has nothing to show.

    browser: the list of objects with its drawing. gallery: a browser whose worst frames it draws.
    links: those of its tables and notes, if they are not the page's.
    """

    title: str
    notes: list[Note] = field(default_factory=list)
    sheets: list[Sheet] = field(default_factory=list)
    folded: list[Sheet] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    browser: Browser | None = None
    gallery: Browser | None = None
    timelines: list[Timeline] = field(default_factory=list)
    lead: str = ""
    stories: list[Story] = field(default_factory=list)
    is_folded: bool = False
    links: Links | EntryLinks | None = None

    def __bool__(self) -> bool:
        shown = self.notes, self.sheets, self.charts, self.browser, self.timelines, self.stories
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
    answer: list[Parts] = field(default_factory=list)
    footnotes: list[str] = field(default_factory=list)
    links: Links | None = None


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
    return json.dumps(
        chart._asdict()
        | lines
        | {"per_cent": chart.per_cent, "marks": marks, "colours": charts.COLOURS}
    )


def _browser_data(browser: Browser) -> str:
    # With no < in it, no name can end the script that holds it.
    return json.dumps(browser.document(), separators=(",", ":")).replace("<", r"\u003c")


def write_page(page: Page, path: PathLike) -> None:
    with needs_extra("report"):
        import jinja2
        from plotly.offline import get_plotlyjs
    sections = [section for section in page.sections if section]
    templates = resources.files("detbench.report") / "templates"
    style, *scripts, template = ((templates / name).read_text("utf-8") for name in _TEMPLATES)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "table": text.html_table,
        "caption_lines": text.caption_lines,
        "chart_data": _chart_data,
        "browser_data": _browser_data,
    }
    document = environment.from_string(template).render(
        page=page,
        sections=sections,
        style=style,
        script="\n".join(scripts),
        plotly=get_plotlyjs() if any(section.charts for section in sections) else "",
        version=VERSION,
    )
    write_file(path, document)
