"""Matplotlib figures in one style, which a notebook shows without pyplot."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import figure

_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
    "savefig.dpi": 300,
    "svg.hashsalt": "detbench",
    # Users' names are text, even with dollar signs in them.
    "text.parse_math": False,
}


@contextmanager
def _in_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        yield


class Figure(figure.Figure):
    """A figure that keeps its style when it is saved, since ticks are made only then."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _in_style():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(out := io.BytesIO(), format="png", dpi=130)
        return out.getvalue()


@contextmanager
def styled_figure(size: tuple[float, float]) -> Iterator[Figure]:
    with _in_style():
        yield Figure(figsize=size, layout="constrained")
