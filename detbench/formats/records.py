"""A JSON list of records, too large to decode whole, of which only some are needed."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import msgspec
import numpy as np

from detbench.base.arrays import Flags, Ints
from detbench.base.errors import DetbenchError
from detbench.base.parallel import stop_if_abandoned
from detbench.formats.folders import Member
from detbench.kernels.records import pick_records, sieve

Record = TypeVar("Record")

_PIECE_BYTES = 1 << 21
_RECORD_BYTES = 1 << 20


def _sieve(values: Iterable[str]) -> Flags:
    texts = [value.encode(errors="replace") for value in values]
    return sieve(np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)]))


def _picked(member: Member, wanted: Mapping[str, Iterable[str]]) -> Iterator[tuple[bytes, Ints]]:
    """Runs of records, each followed by a comma, with their row numbers from 1."""
    sieves = [(np.frombuffer(key.encode(), np.uint8), _sieve(own)) for key, own in wanted.items()]
    rest, before = None, 1
    for piece in member.pieces(_PIECE_BYTES):
        stop_if_abandoned()
        if rest is None:
            start = piece.removeprefix(codecs.BOM_UTF8).lstrip()
            if not start.startswith(b"["):
                raise DetbenchError(f"{member.where} is not a JSON list in UTF-8")
            rest, piece = b"", start[1:]
        text = rest + piece
        records, rows, whole, end = pick_records(np.frombuffer(text, np.uint8), *sieves[0])
        for further in sieves[1:]:
            records, kept, _, _ = pick_records(records, *further)
            rows = rows[kept]
        yield records.tobytes(), rows + before
        rest, before = text[end:], before + whole
        if len(rest) > _RECORD_BYTES:
            break
    if rest is None or rest.strip() != b"]":
        raise DetbenchError(f"{member.where}, row {before:,}: the list is damaged or cut short")


def whole_records(listing: bytes) -> tuple[bytes, bytes]:
    """The start of a list, cut anywhere, as a list of its whole records and a list of the rest."""
    inner = listing.partition(b"[")[2]
    end = pick_records(np.frombuffer(inner, np.uint8), np.zeros(1, np.uint8), _sieve(()))[3]
    return b"[" + inner[:end].rstrip().removesuffix(b",") + b"]", b"[" + inner[end:]


def read_records(
    member: Member, kind: type[Record], wanted: Mapping[str, Iterable[str]]
) -> tuple[list[Record], Ints]:
    """The records that hold a wanted text under each key, and perhaps others; and their rows."""
    decoder = msgspec.json.Decoder(list[kind], strict=False)  # type: ignore[valid-type]
    found: list[Record] = []
    numbers = []
    for text, rows in _picked(member, wanted):
        try:
            found += decoder.decode(b"[" + text[:-1] + b"]")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            cause, _, path = str(error).partition(" - at `$[")
            place, _, within = path.rstrip("`").partition("]")
            row = f"row {rows[int(place)]:,}" if place else f"from row {rows[0]:,} on"
            field = f" in {within.lstrip('.')}" * bool(within)
            raise DetbenchError(
                f"{member.where}, {row}: {cause.partition(' (byte')[0]}{field}"
            ) from error
        numbers.append(rows)
    return found, np.concatenate(numbers)
