"""Tables of unrounded results, and their rendering as plain text, Markdown, CSV, LaTeX or HTML.

Users' text stays text in each.
"""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone
from itertools import groupby
from typing import NamedTuple, TypeAlias

import msgspec

from detbench.base.errors import pluralise
from detbench.base.notes import Note

_TERMINAL_WIDTH = 100
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


class Number(msgspec.Struct, frozen=True):
    """A figure in a sheet that is neither a count nor a ratio."""

    value: float
    digits: int = 4


class Footnote(NamedTuple):
    """The mark of a figure that would mislead on its own, and the sentence that explains it."""

    mark: str
    text: str


class Footnoted(NamedTuple):
    """A cell with marks. Every renderer prints their footnotes with the table."""

    cell: str | int | float | Number
    footnotes: tuple[Footnote, ...]


# In a sheet an int is a count, a float is a ratio that prints in per cent, and None is undefined.
Cell: TypeAlias = str | int | float | Number | Footnoted | None


# A text in pieces, each with the address that it links to, or "".
Parts: TypeAlias = list[tuple[str, str]]


class Sheet(msgspec.Struct, frozen=True):
    """A table of unrounded values. Rules lay it out; `text` and `report` round and draw it."""

    title: str
    header: list[str]
    rows: list[list[Cell]]
    caption: str = ""
    by_slice: bool = False  # the report draws a chart beside such a table
    shown: int | None = None  # how many of the rows to show until more are asked for


class Marked(str):
    """A figure that has been written out, with its deviation or marks. It is never stored."""

    __slots__ = ()


class Best(Marked):
    """A written figure that is set in bold."""

    __slots__ = ()


class Spanned(Sheet, frozen=True):
    """A sheet with headings above its header, for LaTeX.

    heading: what all its figures have in common, which a table without a title needs.
    groups: for each column, the heading that it shares with its neighbours, or "".
    legend: the lines of the caption without which the table would mislead.
    """

    heading: str = ""
    groups: Sequence[str] = ()
    legend: Sequence[str] = ()


def bare(cell: Cell) -> Cell:
    return cell.cell if isinstance(cell, Footnoted) else cell


def number(value: float | None) -> Number | None:
    return None if value is None else Number(value)


_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {mark: "\\" + mark for mark in "&%$#_{}"}
_LATEX |= {"±": r"$\pm$", "†": r"$^\dagger$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
# After a row's end, a star or a bracket would be read as an argument of it.
_LATEX |= {"*": "{*}", "Δ": r"$\Delta$", "\N{MINUS SIGN}": "$-$"}
_LATEX |= {"‡": r"$^\ddagger$", "§": r"$^\S$"}
_LATEX_FOOTNOTE_WIDTH = 55  # characters; a longer line would stretch the last column
# Rows that begin with one of these describe or sum up the others, and are not sorted among them.
_SUMMARIES = {"COMBINED", "labels", "mean", "overall", "all", "all classes", "everything"}


def printable(text: str) -> str:
    """The text with control characters spelt out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in text)


def _marks(cell: Cell) -> str:
    return "".join(note.mark for note in cell.footnotes) if isinstance(cell, Footnoted) else ""


def footnotes(rows: Iterable[Iterable[Cell]]) -> list[str]:
    """A line for each mark among the cells."""
    marked = (cell for row in rows for cell in row if isinstance(cell, Footnoted))
    return list(dict.fromkeys(" ".join(note) for cell in marked for note in cell.footnotes))


def caption_lines(sheet: Sheet) -> list[str]:
    return [*footnotes(sheet.rows), *sheet.caption.splitlines()]


def show(cell: Cell) -> str:
    """A cell as text, rounded."""
    if isinstance(cell, Footnoted):
        return show(cell.cell) + printable(_marks(cell))
    if cell is None:
        return "n/a"
    if isinstance(cell, str):
        return printable(cell)
    if isinstance(cell, Number):
        return f"{cell.value:.{cell.digits if abs(cell.value) < 1000 else 8}g}"
    return str(cell) if isinstance(cell, int) else f"{100 * cell:.2f}"


def numeric_columns(sheet: Sheet) -> list[bool]:
    def is_figure(cell: Cell) -> bool:
        return isinstance(cell, Marked) or not isinstance(cell, str)

    columns = range(len(sheet.header))
    return [any(is_figure(bare(row[column])) for row in sheet.rows) for column in columns]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(mark) in "WF") for mark in text)


def _cut(sheet: Sheet) -> Sheet:
    """The sheet with only the rows that are shown at first, and the number of the others."""
    if sheet.shown is None or len(sheet.rows) <= sheet.shown:
        return sheet
    more = f"The HTML report has {pluralise(len(sheet.rows) - sheet.shown, 'more row')}."
    return Sheet(sheet.title, sheet.header, sheet.rows[: sheet.shown], f"{more}\n{sheet.caption}")


def _plain(sheet: Sheet) -> str:
    numeric = numeric_columns(sheet)
    # Two-word headings of figures take two lines, which keeps wide tables narrow.
    headings = [
        printable(name).rpartition(" ")[::2] if right else ("", printable(name))
        for name, right in zip(sheet.header, numeric, strict=True)
    ]
    head = [list(line) for line in zip(*headings, strict=True) if any(line)]
    # Room for a column's marks keeps its digits in line.
    rooms = [max(map(len, map(_marks, column))) for column in zip(*sheet.rows, strict=True)]
    body = [
        [
            show(cell) + " " * (room - len(_marks(cell)))
            for cell, room in zip(row, rooms, strict=True)
        ]
        for row in sheet.rows
    ]
    widths = [max(map(_width, column)) for column in zip(*head, *body, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = []
        for text, width, right in zip(cells, widths, numeric, strict=True):
            padding = " " * (width - _width(text))
            padded.append(padding + text if right else text + padding)
        return "  ".join(padded).rstrip()

    rule = ["-" * width for width in widths]
    lines = [printable(sheet.title), *map(line, [*head, rule, *body])]
    return "\n".join(lines + [printable(part) for part in caption_lines(sheet)])


def plain(sheets: Iterable[Sheet]) -> str:
    return "\n\n".join(_plain(_cut(sheet)) for sheet in sheets)


def markdown_text(text: str) -> str:
    """Escape markup, and what a code host would turn into a mention, reference or link."""
    escaped = re.sub(r"([\\`*\[\]<>|~&$!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))
    return re.sub(r"((?<!\w)@|#(?=\d)|:(?=//)|(?<=www)\.)", "\\1&#8203;", escaped)


def _markdown(sheet: Sheet) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def text(cell: Cell) -> str:
        is_best = isinstance(bare(cell), Best)
        return f"**{show(cell)}**" if is_best else markdown_text(show(cell))

    lines = [f"**{markdown_text(sheet.title)}**", "", line(map(markdown_text, sheet.header))]
    lines.append(line("---:" if right else "---" for right in numeric_columns(sheet)))
    lines += [line(map(text, row)) for row in sheet.rows]
    caption = " ".join(map(markdown_text, caption_lines(sheet)))
    return "\n".join([*lines, "", caption]).rstrip()


def markdown(sheets: Iterable[Sheet]) -> str:
    return "\n\n".join(_markdown(_cut(sheet)) for sheet in sheets)


def spreadsheet_text(text: str) -> str:
    """The text with a leading quote, if a spreadsheet would take it for a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _row_caveats(header: Sequence[str], row: Sequence[Cell]) -> str:
    """Each footnote of a row, after the names of the columns that have it."""
    columns: dict[str, list[str]] = {}
    for name, cell in zip(header, row, strict=True):
        for note in cell.footnotes if isinstance(cell, Footnoted) else ():
            columns.setdefault(note.text, []).append(name)
    return " ".join(f"{', '.join(names)}: {text}" for text, names in columns.items())


def comma_separated(sheets: Iterable[Sheet]) -> str:
    """The first sheet only, since a CSV file is one table.

    Figures stay numbers, so footnotes go in a last column.
    """
    import csv
    import io

    def text(cell: Cell) -> str:
        if cell is None:
            return ""
        return spreadsheet_text(show(cell)) if isinstance(cell, str) else show(cell)

    sheet, out = next(iter(sheets)), io.StringIO()
    rows: list[list[Cell]] = [[*sheet.header], *sheet.rows]
    if footnotes(sheet.rows):
        rows = [[*map(bare, row), _row_caveats(sheet.header, row)] for row in sheet.rows]
        rows.insert(0, [*sheet.header, "caveats"])
    csv.writer(out, lineterminator="\n").writerows(map(text, row) for row in rows)
    return out.getvalue().rstrip("\n")


def _latex(sheet: Sheet) -> str:
    def text(cell: Cell) -> str:
        escaped = show(cell).translate(str.maketrans(_LATEX))
        return rf"\textbf{{{escaped}}}" if isinstance(bare(cell), Best) else escaped

    def line(cells: Iterable[Cell]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    def spans(groups: Sequence[str]) -> list[str]:
        """A row of headings, each over the columns that have it, and the rules below them."""
        cells, rules, start = [], [], 1
        for name, members in groupby(groups):
            size = len(list(members))
            cells += [rf"\multicolumn{{{size}}}{{c}}{{{text(name)}}}"] if name else [""] * size
            rules += [rf"\cmidrule(lr){{{start}-{start + size - 1}}}"] if name else []
            start += size
        return [" & ".join(cells).strip() + r" \\", " ".join(rules)]

    columns = "".join("r" if right else "l" for right in numeric_columns(sheet))
    remarks = [sheet.title, *sheet.caption.splitlines(), r"Needs \usepackage{booktabs}."]
    lines = [f"% {printable(remark)}" for remark in remarks]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    if isinstance(sheet, Spanned):
        first = columns.rindex("l") + 1
        for groups in ([""] * first + [sheet.heading] * (len(columns) - first), sheet.groups):
            lines += spans(groups) if any(groups) else []
    lines += [line(sheet.header), r"\midrule", *map(line, sheet.rows), r"\bottomrule"]
    lines += [
        rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {text(part)}}} \\"
        for footnote in [
            *(sheet.legend if isinstance(sheet, Spanned) else ()),
            *footnotes(sheet.rows),
        ]
        for part in textwrap.wrap(footnote, _LATEX_FOOTNOTE_WIDTH)
    ]
    return "\n".join([*lines, r"\end{tabular}"])


def latex(sheets: Iterable[Sheet]) -> str:
    return "\n\n".join(map(_latex, sheets))


def html_table(
    sheet: Sheet, linked: Callable[[Sheet, list[Cell], int], Parts] | None = None
) -> str:
    """A table in HTML. `linked` gives the text and the links of a row's cell."""
    from html import escape

    kinds = [' class="figure"' if right else "" for right in numeric_columns(sheet)]

    def part(text: str, link: str) -> str:
        # A long key may break after a slash, which keeps it from filling a narrow screen.
        text = re.sub(r"(?<=\w\w[/@])(?=\w)", "<wbr>", escape(text))
        return f'<a href="{escape(link)}">{text}</a>' if link else text

    def line(tag: str, cells: list[Cell]) -> str:
        html = ""
        for column, (kind, cell) in enumerate(zip(kinds, cells, strict=True)):
            parts = linked(sheet, cells, column) if linked and tag == "td" else [(show(cell), "")]
            html += f"<{tag}{kind}>{''.join(part(*each) for each in parts)}</{tag}>"
        is_summary = tag == "td" and not _SUMMARIES.isdisjoint(cells[:2])
        return f"<tr{' class=summary' if is_summary else ''}>{html}</tr>"

    body = "".join(line("td", row) for row in sheet.rows)
    return (
        f"<table><caption>{escape(printable(sheet.title))}</caption>"
        f"<thead>{line('th', [*sheet.header])}</thead><tbody>{body}</tbody></table>"
    )


def notebook(sheets: Iterable[Sheet], notes: Iterable[Note]) -> str:
    from html import escape

    remarks = (f"<p><b>{escape(note.code)}</b>: {escape(note.message)}</p>" for note in notes)
    tables = (
        f"{html_table(sheet)}<p>{'<br>'.join(map(escape, caption_lines(sheet)))}</p>"
        for sheet in map(_cut, sheets)
    )
    # The classes keep a notebook from typesetting dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join([*remarks, *tables])}</div>'


def note_lines(notes: Iterable[Note]) -> list[str]:
    """A line for each message, with the codes of all notes that share it."""
    codes: dict[str, dict[str, None]] = {}
    for note in notes:
        codes.setdefault(note.message, {})[note.code] = None
    return [f"note [{', '.join(names)}] {printable(text)}" for text, names in codes.items()]


def with_notes(tables: str, notes: Iterable[Note]) -> str:
    return "\n\n".join(filter(None, [tables, "\n".join(note_lines(notes))]))


RENDERERS: dict[str, Callable[[Iterable[Sheet]], str]] = {
    "text": plain,
    "markdown": markdown,
    "csv": comma_separated,
    "latex": latex,
}


def clipped(line: str, most: int = 600) -> str:
    return line if len(line) <= most else f"{line[: most - 3]}..."


def paragraphs(lines: Iterable[str], indent: str = "") -> str:
    """Sentences wrapped for a terminal."""
    wrapper = textwrap.TextWrapper(
        _TERMINAL_WIDTH, indent, f"{indent}  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(printable(line)) for line in lines)


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_text(clipped(line))}" for line in lines)


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def in_words(time: str) -> str:
    return f"{time[:10]} {time[11:16]} UTC"
