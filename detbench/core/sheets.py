"""Tables of results, before any rounding or drawing."""

from typing import NamedTuple, TypeAlias

import msgspec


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
    """A sheet whose figures have a heading in common, which a table without a title needs."""

    heading: str = ""


def bare(cell: Cell) -> Cell:
    return cell.cell if isinstance(cell, Footnoted) else cell


def number(value: float | None) -> Number | None:
    return None if value is None else Number(value)
