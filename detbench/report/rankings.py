"""A leaderboard as tables for a terminal or a paper."""

from __future__ import annotations

from itertools import product
from urllib.parse import unquote

from detbench.base.errors import first_few
from detbench.core import text
from detbench.core.metrics import Caveats, escape, short_names
from detbench.core.run import caveats_of
from detbench.core.sheets import Best, Cell, Marked, Sheet, Spanned, number
from detbench.regression.leaderboard import RANK_KINDS, Ranking
from detbench.regression.published import reproduction_sheet

_LEAST_FOR_AGREEMENT = 5
# Parts of keys that say nothing above a column.
_MUTE = ("all", "COMBINED")


def _cells(board: Ranking, name: str, key: str, style: str, caveats: Caveats) -> list[Cell]:
    """One figure. CSV has no bold or †, and the deviation in a column of its own."""
    metric_specs, spread = board.metric_specs, board.deviations.get(name, {}).get(key)
    value = board.results[name].metrics.get(key)
    if style == "csv":
        figure = metric_specs.cell(key, value, caveats)
        return [figure, metric_specs.cell(key, spread)] if board.deviations else [figure]
    if value is None:
        return [None]
    shown = text.show(metric_specs.cell(key, value))
    if spread is not None:
        shown += f" ± {metric_specs[key].show(spread)}"
    if key in board.tied.get(name, ()):
        shown += "†"
    elif style == "text" and any(key in keys for keys in board.tied.values()):
        shown += " "  # so that the digits of a column stay in line
    is_best = len(board.results) > 1 and name in board.best(key)
    return [metric_specs.footnoted(Best(shown) if is_best else Marked(shown), key, caveats)]


def _headings(board: Ranking, names: list[str], style: str) -> list[str]:
    if style == "csv" and board.deviations:
        return [each for name in names for each in (name, f"{name} deviation")]
    return names


def _shared(keys: list[str], short: dict[str, str]) -> str:
    """What the short names leave out."""
    parts = (part for part in keys[0].split("/") if part not in short[keys[0]].split())
    return unquote(" ".join(part for part in parts if part not in _MUTE))


def _arrow(board: Ranking, key: str) -> str:
    return ("", " ↑", " ↓")[board.metric_specs[key].direction]


def _caption(board: Ranking) -> str:
    lines = []
    if sizes := sorted({len(board.seeds[name]) for name in board.deviations}):
        lines.append(f"Mean ± standard deviation over {' or '.join(map(str, sizes))} seeds.")
    if any(board.tied.values()):
        lines.append(f"† is not significantly worse than the best (95%, {board.resampled}).")
        lines += ["With only two seeds their spread is uncertain, so the margin is very wide."] * (
            2 in sizes
        )
    elif board.resampled and not board.tied:
        lines.append(board.resampled)
    elif board.judged:
        others = [key for key in board.columns if key not in board.judged]
        but = f", except in {first_few(others)}" if others else ""
        lines.append(f"Each column's best is ahead beyond noise{but}, at 95% by {board.resampled}.")
    return "\n".join(lines)


def _by_entry(board: Ranking, columns: list[str], style: str) -> Sheet:
    short = short_names(columns)
    caveats = {name: caveats_of(*runs) for name, runs in board.seeds.items()}
    leading = [result.metrics.get(board.columns[0]) for result in board.results.values()]
    rows: list[list[Cell]] = [
        [
            leading.index(value) + 1,
            name,
            *(c for k in columns for c in _cells(board, name, k, style, caveats[name])),
        ]
        for value, name in zip(leading, board.results, strict=True)
    ]
    title, names = f"Ranked by {board.columns[0]}, ratios in per cent", list(short.values())
    if style != "latex":
        return Sheet(
            title, ["rank", "name", *_headings(board, names, style)], rows, _caption(board)
        )
    names = [unquote(short[key]) + _arrow(board, key) for key in columns]
    rows, heading = [row[1:] for row in rows], _shared(columns, short)
    return Spanned(title, ["Method", *names], rows, _caption(board), heading=heading)


def _by_sequence(board: Ranking, keys: list[str], style: str) -> Sheet:
    """The keys are class/sequence/field. There is a column for each entry, class and field."""
    parts = [key.split("/") for key in keys]
    sequences = sorted({each[1] for each in parts}, key=lambda name: (name == "COMBINED", name))
    kinds = list(dict.fromkeys(f"{name}/{field}" for name, _, field in parts))
    caveats = {name: caveats_of(*runs) for name, runs in board.seeds.items()}
    short, columns = short_names(kinds), list(product(kinds, board.results))
    rows: list[list[Cell]] = [
        [
            unquote(sequence),
            *(
                c
                for k, n in columns
                for c in _cells(board, n, k.replace("/", f"/{sequence}/"), style, caveats[n])
            ),
        ]
        for sequence in sequences
    ]
    names = [f"{name} {short[kind]}" if kinds[1:] else name for kind, name in columns]
    heading = _shared(kinds, short) if kinds[1:] else unquote(kinds[0].replace("/", " "))
    header = ["sequence", *_headings(board, names, style)]
    title = f"{heading or 'Figures'} by sequence, ratios in per cent"
    caption = _caption(board) if "COMBINED" in sequences else ""
    return Spanned(title, header, rows, caption, heading=heading)


def _agreement_sheet(board: Ranking) -> Sheet:
    short = short_names(board.columns)
    rows: list[list[Cell]] = [
        [*(short[key] for key in each["metrics"]), *(number(each[kind]) for kind in RANK_KINDS)]
        for each in board.agreement
        if board.columns[0] in each["metrics"]
    ]
    caption = "1 means the same ranking, and -1 the reverse."
    return Sheet("Rank agreement", ["metric", "with", *RANK_KINDS], rows, caption)


def ranking_sheets(board: Ranking, style: str) -> list[Sheet]:
    """`style` is one of `text.RENDERERS`."""
    ledger = next(iter(board.results.values())).ledger
    sequences = set(map(escape, ledger.by_sequence() if ledger else ()))
    middles = {
        k: parts[1] for k in board.columns if len(parts := k.split("/")) == 3 and "@" not in k
    }
    if len(sequences.intersection(middles.values())) > 1:
        keys = [key for key, part in middles.items() if part == "COMBINED" or part in sequences]
        others = [key for key in board.columns if key not in keys]
        sheets = [_by_sequence(board, keys, style)]
        sheets += [_by_entry(board, others, style)] if others else []
    else:
        sheets = [_by_entry(board, board.columns, style)]
        if board.agreement and len(board.results) >= _LEAST_FOR_AGREEMENT and style != "latex":
            sheets.append(_agreement_sheet(board))
    if board.reproductions:
        sheets.append(reproduction_sheet(board.reproductions, board.metric_specs))
    return sheets
