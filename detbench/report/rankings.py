"""A leaderboard as tables for a terminal or a paper."""

from collections.abc import Iterable
from itertools import product
from urllib.parse import unquote

from detbench.base.errors import first_few
from detbench.core import text
from detbench.core.metrics import Caveats, MetricSpecs, escape, short_names
from detbench.core.run import caveats_of
from detbench.core.text import Best, Cell, Marked, Number, Sheet, Spanned, number
from detbench.regression.held_out import HeldOut
from detbench.regression.leaderboard import RANK_KINDS, Ranking
from detbench.regression.published import Checked

_LEAST_FOR_AGREEMENT = 5
_TWO_SEEDS = "With only two seeds their spread is uncertain, so the margin is very wide."
# Parts of keys that say nothing above a column.
_MUTE = ("all", "COMBINED")


def _cells(board: Ranking, name: str, key: str, style: str, caveats: Caveats) -> list[Cell]:
    """One figure. CSV has no bold or †, and the deviation in a column of its own."""
    specs, spread = board.metric_specs, board.deviations.get(name, {}).get(key)
    value = board.results[name].metrics.get(key)
    if style == "csv":
        figure = specs.cell(key, value, caveats)
        return [figure, specs.cell(key, spread)] if board.deviations else [figure]
    if value is None:
        return [None]
    shown = text.show(specs.cell(key, value))
    if spread is not None:
        shown += f" ± {specs[key].show(spread)}"
    if key in board.tied.get(name, ()):
        shown += "†"
    elif style == "text" and any(key in keys for keys in board.tied.values()):
        shown += " "  # so that the digits of a column stay in line
    is_best = len(board.results) > 1 and name in board.best(key)
    return [specs.footnoted(Best(shown) if is_best else Marked(shown), key, caveats)]


def _headings(board: Ranking, names: list[str], style: str) -> list[str]:
    if style == "csv" and board.deviations:
        return [heading for name in names for heading in (name, f"{name} deviation")]
    return names


def _words(board: Ranking, parts: Iterable[str], style: str) -> str:
    """Parts of keys as a paper has them. CSV keeps the keys' own."""
    if style == "csv":
        return " ".join(parts)
    headings = board.metric_specs.headings
    return " ".join(headings.get(part, unquote(part)) for part in parts)


def _classes(board: Ranking) -> list[str]:
    """The classes that have labels."""
    ledger = next(iter(board.results.values())).ledger
    return [name for name, sizes in ledger.by_class().items() if sizes.labels] if ledger else []


def _in_levels(board: Ranking, keys: list[str], style: str) -> tuple[str, list[str], list[str]]:
    """The heading that all the keys share, and each one's upper and lower heading."""
    short = short_names(keys)
    shared = [part for part in keys[0].split("/") if f" {part} " not in f" {short[keys[0]]} "]
    own = [[p for p in key.split("/") if f" {p} " in f" {short[key]} "] for key in keys]
    if style != "csv":
        own = [
            ["mean" if parts[0] == "all" == key[:3] else parts[0], *parts[1:]]
            for key, parts in zip(keys, own, strict=True)
        ]
    upper = [_words(board, parts[:-1], style) for parts in own]
    lower = [_words(board, parts[-1:], style) for parts in own]
    # The only class that there is goes without saying too.
    mute = [*_MUTE, *(classes if len(classes := _classes(board)) == 1 else ())]
    return _words(board, (part for part in shared if part not in mute), style), upper, lower


def _change_cells(board: Ranking, name: str, style: str) -> list[Cell]:
    """An entry's change from the baseline with its interval. CSV has a column for each."""
    specs, key, change = board.metric_specs, board.ranked_by, board.changes.get(name)
    figures = (change.delta, change.low, change.high) if change else (None,) * 3
    if style == "csv":
        return [specs.cell(key, figure) for figure in figures]
    signed = [specs[key].signed(figure) for figure in figures if figure is not None]
    words = "{} ({} to {})".format(*signed) if signed[1:] else "".join(signed)
    return [Marked(words.replace("-", "\N{MINUS SIGN}") if style == "latex" else words)]


def _arrow(board: Ranking, key: str) -> str:
    return ("", " ↑", " ↓")[board.metric_specs[key].direction]


def _caption(board: Ranking, keys: list[str], best: str = "Each column's best") -> str:
    lines = []
    if sizes := sorted({len(board.seeds[name]) for name in board.deviations}):
        lines.append(f"Mean ± standard deviation over {' or '.join(map(str, sizes))} seeds.")
    if any(board.tied.values()):
        lines.append(f"† is not significantly worse than the best (95%, {board.resampled}).")
        if 2 in sizes:
            lines.append(_TWO_SEEDS)
    elif board.resampled and not board.tied:
        lines.append(board.resampled)
    elif board.judged:
        others = [key for key in keys if key not in board.judged]
        but = f", except in {first_few(others)}" if others else ""
        lines.append(f"{best} is ahead beyond noise{but}, at 95% by {board.resampled}.")
    return "\n".join(lines)


def _by_entry(board: Ranking, columns: list[str], style: str, names: list[str]) -> Sheet:
    caveats = {name: caveats_of(*runs) for name, runs in board.seeds.items()}
    leading = [result.metrics.get(board.ranked_by) for result in board.results.values()]
    rows: list[list[Cell]] = []
    for name in names:
        cells = [cell for key in columns for cell in _cells(board, name, key, style, caveats[name])]
        cells += _change_cells(board, name, style) if board.baseline else []
        rows.append(
            [leading.index(board.results[name].metrics.get(board.ranked_by)) + 1, name, *cells]
        )
    title, caption = f"Ranked by {board.ranked_by}, ratios in per cent", _caption(board, columns)
    heading, upper, lower = _in_levels(board, columns, style)
    classes, shown = _classes(board), {unquote(key.partition("/")[0]) for key in columns}
    if "all" in shown and shown - {"all"} and (hidden := [c for c in classes if c not in shown]):
        caption = (
            f"{caption}\nThe mean is also over the classes not shown: {first_few(hidden)}.".lstrip()
        )
    if board.baseline:
        caption = f"{caption}\nThe change is in {board.ranked_by}, from {board.baseline}".lstrip()
        caption += ", with its 95% interval." if board.tied else "."
    if style != "latex":
        joined = [" ".join(filter(None, pair)) for pair in zip(upper, lower, strict=True)]
        change = ["change", "change low", "change high"] if style == "csv" else ["change"]
        header = ["rank", "name", *_headings(board, joined, style)]
        return Sheet(title, header + change * bool(board.baseline), rows, caption)
    header = [name + _arrow(board, key) for name, key in zip(lower, columns, strict=True)]
    if board.baseline:
        place = columns.index(board.ranked_by) if board.ranked_by in columns else None
        header.append("Δ" if place is None else f"Δ {lower[place]}")
        upper.append("" if place is None or upper[place] == upper[-1] else upper[place])
    rows = [row[1:] for row in rows]
    legend = [line for line in caption.splitlines() if line.startswith(("†", "The mean is"))]
    header, upper = ["Method", *header], ["", *upper]
    return Spanned(title, header, rows, caption, heading=heading, groups=upper, legend=legend)


def _by_sequence(board: Ranking, keys: list[str], style: str, entries: list[str]) -> Sheet:
    """A row for each sequence, and a column for each entry, class and field of the keys."""
    parts = [key.split("/") for key in keys]
    sequences = sorted({name for _, name, _ in parts}, key=lambda name: (name == "COMBINED", name))
    kinds = list(dict.fromkeys(f"{name}/{field}" for name, _, field in parts))
    caveats = {name: caveats_of(*runs) for name, runs in board.seeds.items()}
    shared, *levels = _in_levels(board, kinds, style)
    short = {kind: " ".join(filter(None, pair)) for kind, *pair in zip(kinds, *levels, strict=True)}
    columns = list(product(kinds, entries))
    rows: list[list[Cell]] = [[unquote(sequence)] for sequence in sequences]
    for row, sequence in zip(rows, sequences, strict=True):
        for kind, name in columns:
            row += _cells(board, name, kind.replace("/", f"/{sequence}/"), style, caveats[name])
    names = [f"{name} {short[kind]}" if kinds[1:] else name for kind, name in columns]
    heading = shared if kinds[1:] else _words(board, kinds[0].split("/"), style)
    header = ["sequence", *_headings(board, names, style)]
    title = f"{heading or 'Figures'} by sequence, ratios in per cent"
    combined = [key for key in keys if key.split("/")[1] == "COMBINED"]
    caption = _caption(board, combined, "In the row COMBINED the best") if combined else ""
    return Spanned(title, header, rows, caption, heading=heading)


def _agreement_sheet(board: Ranking) -> Sheet:
    short = short_names(board.columns)
    rows: list[list[Cell]] = [
        [*(short[key] for key in pair["metrics"]), *(number(pair[kind]) for kind in RANK_KINDS)]
        for pair in board.agreement
        if board.ranked_by in pair["metrics"]
    ]
    caption = "1 means the same ranking, and -1 the reverse."
    return Sheet("Rank agreement", ["metric", "with", *RANK_KINDS], rows, caption)


def _reason_lines(checked: Checked) -> Iterable[str]:
    for name, tried in checked.tried.items():
        reasons = [reason for reason in checked.reasons if reason.name == name]
        for reason in reasons:
            yield f"{name}: every figure is reproduced with {' and '.join(reason.variants)}."
            yield f"  To get them, {reason.how}."
        figures = [figure for figure in checked.figures if figure.name == name]
        if reasons[1:] or (reasons and len(figures) == 1):
            yield "  A few figures may fit by chance, and more of them would tell."
        if not tried:
            yield f"{name}: no variant of these rules is known that could be tried."
        elif not reasons:
            yield f"{name}: none of {tried:,} known variants gives all of its figures."
        if not reasons and (absent := [f.metric for f in figures if f.measured is None]):
            yield f"  These rules and files give no {first_few(absent)}."
        if any(f.published.startswith("0.") and (f.measured or 0) > 10 for f in figures):
            yield "  Write ratios in per cent."


def published_sheet(checked: Checked, specs: MetricSpecs) -> Sheet:
    """Each published figure beside the measured one, with the reasons for those that differ."""
    rows: list[list[Cell]] = []
    for row in checked.figures:
        measured, caveats = None, {code: [row.metric] for code in row.caveats}
        if row.measured is not None:
            measured = specs.footnoted(Number(row.measured, 7), row.metric, caveats)
        verdict = "reproduced" if row.reproduced else "DIFFERS"
        rows.append([row.name, row.metric, row.published, measured, verdict])
    sources = dict.fromkeys(f"{row.name}: {row.source}" for row in checked.figures if row.source)
    reproduced = sum(row.reproduced for row in checked.figures)
    title = f"Published figures: {reproduced} of {len(rows)} reproduced"
    header = ["name", "metric", "published", "measured", "verdict"]
    return Sheet(title, header, rows, "\n".join([*sources, *_reason_lines(checked)]))


def _held_out_sheet(board: Ranking, held_out: HeldOut) -> Sheet:
    key = held_out.metric
    figures: dict[str, float | None] = {"the best on all sequences": held_out.best}
    figures["each video with the best on the others"] = held_out.held_out
    figures["the median"] = held_out.median
    if board.baseline:
        figures[board.baseline] = board.results[board.baseline].metrics.get(key)
    rows: list[list[Cell]] = [
        [name, board.metric_specs.cell(key, v)] for name, v in figures.items()
    ]
    caption = (
        "The first figure was chosen on the data that it is measured on. The second is what to "
        "expect on new videos."
    )
    return Sheet(f"Choosing among {len(board.results)} results", ["choice", key], rows, caption)


def ranking_sheets(board: Ranking, style: str, order: str | None = None) -> list[Sheet]:
    """The tables of a leaderboard. `style` is one of `text.RENDERERS`.

    order: "rank", or "given" for that of the arguments, which a paper's table has by default.
    """
    is_given = order == "given" or (order is None and style == "latex")
    names = list(board.seeds if is_given else board.results)
    ledger = next(iter(board.results.values())).ledger
    sequences = set(map(escape, ledger.by_sequence() if ledger else ()))
    middles = {
        k: parts[1] for k in board.columns if len(parts := k.split("/")) == 3 and "@" not in k
    }
    if len(sequences.intersection(middles.values())) > 1:
        keys = [key for key, part in middles.items() if part == "COMBINED" or part in sequences]
        others = [key for key in board.columns if key not in keys]
        sheets = [_by_sequence(board, keys, style, names)]
        sheets += [_by_entry(board, others, style, names)] if others else []
    else:
        sheets = [_by_entry(board, board.columns, style, names)]
        if board.agreement and len(board.results) >= _LEAST_FOR_AGREEMENT and style != "latex":
            sheets.append(_agreement_sheet(board))
    if board.held_out:
        sheets.append(_held_out_sheet(board, board.held_out))
    if board.checked.figures:
        sheets.append(published_sheet(board.checked, board.metric_specs))
    return sheets
