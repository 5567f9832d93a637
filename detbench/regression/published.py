"""The check that results reproduce the figures that were published for them."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation

import msgspec

from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.run import Run, caveats_of


class Published(msgspec.Struct, forbid_unknown_fields=True):
    """Figures as a paper prints them: ratios in per cent, and in quotes to keep trailing zeros."""

    name: str
    figures: dict[str, str | int]
    source: str = ""


class Expectations(msgspec.Struct, forbid_unknown_fields=True):
    row: list[Published]


class Reproduction(msgspec.Struct, frozen=True, omit_defaults=True):
    """One published figure beside the measured one."""

    name: str
    metric: str
    published: str
    measured: float | None  # in the published unit
    reproduced: bool
    source: str
    caveats: list[str] = []  # their codes


def keys_for(pattern: str, result: Run) -> list[str]:
    """The keys for a glob, or for a bare field such as MOTA in the headline rows."""
    prefixes = dict.fromkeys(key.rpartition("/")[0] for key in result.headline)
    beside = [key for prefix in prefixes if (key := f"{prefix}/{pattern}") in result.metrics]
    return metric_specs_of(result.signature).matching(pattern, result.metrics) or beside


def _reproduce(row: Published, key: str, figure: str | int, result: Run) -> Reproduction:
    try:
        published = Decimal(str(figure).replace(",", "") if "." in str(figure) else figure)
        step = Decimal(1).scaleb(int(published.as_tuple().exponent))
    except (InvalidOperation, ValueError) as error:
        raise DetbenchError(f"{row.name}, {key}: {figure!r} is not a number") from error
    keys = keys_for(key, result)
    if len(keys) > 1:
        raise DetbenchError(f"{row.name}: {key!r} could mean {first_few(keys)}; give the whole key")
    value = result.metrics[keys[0]] if keys else None
    if value is not None and metric_specs_of(result.signature)[keys[0]].is_ratio:
        value *= 100
    # Half a unit of the last published digit, with room for either way of rounding a tie.
    agrees = value is not None and abs(value - float(published)) <= float(step) * (0.5 + 1e-9)
    key = keys[0] if keys else key
    codes = [code for code, marked in caveats_of(result).items() if key in marked]
    return Reproduction(row.name, key, str(figure), value, agrees, row.source, codes)


def reproduce(
    rows: list[Published], results: Mapping[str, Run]
) -> tuple[list[Reproduction], list[Note]]:
    """Check each row against the result of its name, or one whose name ends in a dot and it."""
    checked, unused = [], []
    for row in rows:
        names = [n for n in results if f".{n}".casefold().endswith(f".{row.name}".casefold())]
        unused += [] if names else [row.name]
        for name in names:
            checked += [_reproduce(row, *pair, results[name]) for pair in row.figures.items()]
    if not checked:
        raise DetbenchError(
            f"the published rows ({first_few(unused)}) name none of the results "
            f"({first_few(results)}); name a result with NAME=PATH"
        )
    message = f"Published rows with no result here: {first_few(dict.fromkeys(unused), 10)}."
    return checked, [Note("row-not-checked", message)] if unused else []
