"""The check of published figures, and the search for the variant of the rules that gives them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from itertools import combinations
from pkgutil import resolve_name
from typing import Any, NamedTuple

import msgspec

from detbench.base.errors import DetbenchError, expect, first_few
from detbench.base.notes import Note
from detbench.benchmarks.registry import benchmark_for, metric_specs_of
from detbench.core.metrics import field
from detbench.core.run import Run, caveats_of
from detbench.formats.settings import as_settings, read_settings
from detbench.pipeline.benchmark import Variant
from detbench.regression.columns import asks_for_means, keys_for, with_class_means

_MOST_TOGETHER = 3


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


class Reason(msgspec.Struct, frozen=True):
    """Variants that together give all the figures of a row, and how to get those figures."""

    name: str
    variants: list[str]
    options: dict[str, Any]
    how: str


class Checked(NamedTuple):
    """The figures, and for the rows that differ the reasons. `tried` has each such row's trials."""

    figures: Sequence[Reproduction] = ()
    reasons: Sequence[Reason] = ()
    tried: Mapping[str, int] = {}
    notes: Sequence[Note] = ()


class Rescoring(NamedTuple):
    """The means to score an entry again with further arguments, and to spell those for a user."""

    gt: Any
    score: Callable[[str, Mapping[str, Any]], Run | None]
    spell: Callable[[str, Mapping[str, Any]], str]


def read_published(given: Any) -> list[Published]:
    """The rows of a TOML file, or of a dict of figures, which may be by the name of a result."""
    expect("expect", given, (str, os.PathLike, Mapping), "a path or a dict of figures")
    if not isinstance(given, Mapping):
        return read_settings(given, Expectations).row
    by_name = given if all(isinstance(row, Mapping) for row in given.values()) else {"": given}
    rows = [{"name": name, "figures": figures} for name, figures in by_name.items()]
    return as_settings({"row": rows}, Expectations, "expect (write ratios as text)").row


def _reproduce(row: Published, key: str, figure: str, run: Run) -> Reproduction:
    try:
        published = Decimal(figure.replace(",", "") if "." in figure else figure)
        step = Decimal(1).scaleb(int(published.as_tuple().exponent))
    except (InvalidOperation, ValueError) as error:
        raise DetbenchError(f"{row.name}, {key}: {figure!r} is not a number") from error
    value = run.metrics.get(key)
    if value is not None and metric_specs_of(run.signature)[key].is_ratio:
        value *= 100
    # Half a unit of the last published digit, with room for either way of rounding a tie.
    agrees = value is not None and abs(value - float(published)) <= float(step) * (0.5 + 1e-9)
    codes = [code for code, marked in caveats_of(run).items() if key in marked]
    return Reproduction(row.name, key, figure, value, agrees, row.source, codes)


def _reproduced(row: Published, run: Run) -> Iterator[Reproduction]:
    """Each figure of a row. One such as 88.1/78.6/75.3 is for as many keys."""
    run = with_class_means(run) if asks_for_means(row.figures) else run
    for pattern, figure in row.figures.items():
        keys, figures = keys_for(pattern, run, row.figures), str(figure).split("/")
        if keys and len(keys) != len(figures):
            raise DetbenchError(
                f"{row.name}: {pattern!r} could mean {first_few(keys)}; give the whole key"
            )
        for key, text in zip(keys or [pattern] * len(figures), figures, strict=True):
            # MOTChallenge prints these as shares of the objects, and a count has no fraction.
            is_share = field(key) in ("MT", "PT", "ML") and not text.replace(",", "").isdigit()
            key = f"{key}R" if is_share and f"{key}R" in run.metrics else key
            yield _reproduce(row, key, text.removesuffix("%"), run)


def _together(variants: Sequence[Variant], size: int) -> Iterator[tuple[Variant, ...]]:
    for chosen in combinations(variants, size):
        if len({variant.kind for variant in chosen}) == size:
            yield chosen


def _reasons(row: Published, name: str, run: Run, rescoring: Rescoring) -> tuple[list[Reason], int]:
    """The smallest sets of variants that give every figure of the row, and the number tried."""
    benchmark = benchmark_for(run.signature)
    place = benchmark.extras.variants if benchmark else ""
    variants = list(resolve_name(place)(run, rescoring.gt)) if place else []
    scored: dict[str, Run | None] = {"{}": run}
    reasons, tried = list[Reason](), 0
    for size in range(1, _MOST_TOGETHER + 1):
        for chosen in _together(variants, size):
            options = {key: value for variant in chosen for key, value in variant.options.items()}
            try:
                if repr(options) not in scored:
                    scored[repr(options)] = None
                    scored[repr(options)] = rescoring.score(name, options)
                if not (other := scored[repr(options)]):
                    continue
                for variant in chosen:
                    other = variant.reading(other) if variant.reading else other
                fits = all(figure.reproduced for figure in _reproduced(row, other))
            except DetbenchError:
                # A variant need not apply to these files.
                continue
            tried += 1
            if fits:
                steps = [rescoring.spell(name, options)] if options else []
                how = ", and ".join(steps + [variant.how for variant in chosen if variant.how])
                stated = {key: value for key, value in options.items() if value is not None}
                reasons.append(Reason(row.name, [v.words for v in chosen], stated, how))
        if reasons:
            break
    return reasons, tried


def _names_for(row: Published, names: Sequence[str]) -> list[str]:
    """The results that a row is for: those of its name, or whose name ends in a dot and it."""
    if not row.name and len(names) > 1:
        raise DetbenchError("with several results, figures need a name, as in ours:HOTA=68.5")
    own = [n for n in names if f".{n}".casefold().endswith(f".{row.name}".casefold())]
    return own or (list(names) if not row.name else [])


def check(rows: Sequence[Published], runs: Mapping[str, Run], rescoring: Rescoring) -> Checked:
    """Check each row against its result, and look for the reason where it differs."""
    figures, reasons, tried, unused = list[Reproduction](), list[Reason](), dict[str, int](), []
    for row in rows:
        names = _names_for(row, list(runs))
        unused += [] if names else [row.name]
        for name in names:
            row = msgspec.structs.replace(row, name=row.name or name)
            figures += (own := list(_reproduced(row, runs[name])))
            if not all(figure.reproduced for figure in own):
                found, tried[row.name] = _reasons(row, name, runs[name], rescoring)
                reasons += found
    if not figures:
        raise DetbenchError(
            f"the published rows ({first_few(unused)}) name none of the results "
            f"({first_few(runs)}); rename a row, or give `detbench leaderboard` NAME=PATH"
        )
    message = f"Published rows with no result here: {first_few(dict.fromkeys(unused), 10)}."
    return Checked(figures, reasons, tried, [Note("row-not-checked", message)] if unused else [])
