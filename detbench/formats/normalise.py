"""Second readings of a line that the strict parser refused. Clean files never come this way."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from detbench.base import limits

if TYPE_CHECKING:
    from detbench.formats.delimited import RowFormat

# What the strict parser takes for a finite number.
_NUMBER = re.compile(r" *[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)? *")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?")
_WORD = re.compile(r"(?!(nan|inf|infinity|none|null|n/?a|true|false)$)[^\W\d][\w'’/&.-]*", re.I)  # noqa: RUF001
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_QUOTED, _QUOTED_OR_PLAIN = re.compile(r'"[^"]*"'), re.compile(r'"[^"]*"|\S+')


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if _QUOTED.fullmatch(text) else text


def _split(line: str) -> list[str]:
    """Split at the strongest separator outside quotes. A comma in a number is then a decimal."""
    # A spreadsheet that has a whole row in one cell quotes it all.
    line = _unquoted(line)
    separator = next((mark for mark in ";\t," if mark in _QUOTED.sub("", line)), None)
    if separator is None:
        parts = [part.strip('"') for part in _QUOTED_OR_PLAIN.findall(line)]
    else:
        cell = rf'( *"[^"]*" *|[^{separator}]*){separator}'
        cells = re.findall(cell, line.rstrip(separator) + separator)
        parts = [_unquoted(written) for written in cells]

    def is_decimal(part: str) -> bool:
        if separator in (";", "\t"):
            return bool(_DECIMAL_COMMA.fullmatch(part))
        is_quoted = f'"{part}"' in line
        return is_quoted and bool(_DECIMAL_COMMA.fullmatch(part)) and not THOUSANDS.fullmatch(part)

    return [part.replace(",", ".") if is_decimal(part) else part for part in parts]


def _with_whole_name(fields: list[str], form: RowFormat) -> list[str]:
    """Join the words of a name, if that leaves just as many fields as such a row usually has."""
    start = end = form.text_field or 0
    while form.text_field is not None and end < len(fields) and _WORD.fullmatch(fields[end]):
        end += 1
    joined = [*fields[:start], " ".join(fields[start:end]), *fields[end:]]
    return joined if end > start + 1 and len(joined) in form.usual else fields


def normalise_line(line: str, form: RowFormat) -> tuple[str, bool]:
    """The line as the strict parser takes it, and whether `form.reshape` changed its meaning.

    A line with no such reading comes back as it is, so that its error quotes what was written.
    """
    fields = _with_whole_name(_split(line), form)
    if sum(map(is_number, fields)) < 4:
        return line, False
    fields[1:] = [form.words.get(text.lower(), text) for text in fields[1:]]
    reshaped = form.reshape(fields)
    if len(line) > limits.LINE_BYTES and not reshaped:
        return line, False
    fields = reshaped or fields
    for index, text in enumerate(fields):
        if index == form.text_field or is_number(text):
            continue
        # A word with a blank in it may be two numbers that lack their separator.
        if (index not in form.unused and index < len(form.fields)) or len(text.split()) > 1:
            return line, False
        if index < len(form.fields) - 1 and form.usual and len(fields) not in form.usual:
            return line, False
        fields[index] = "-1"
    if form.text_field is not None and form.text_field < len(fields):
        fields[form.text_field] = f'"{fields[form.text_field]}"'
    return " ".join(fields), reshaped is not None
