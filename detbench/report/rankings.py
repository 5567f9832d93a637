"""A leaderboard as tables for a terminal or a paper."""

from itertools import product
from urllib.parse import unquote

from detbench.base.errors import first_few
from detbench.core import text
from detbench.core.metrics import Caveats, escape, short_names
from detbench.core.run import caveats_of
from detbench.core.text import Best, Cell, Marked, Number, Sheet, Spanned, number
from detbench.regression.leaderboard import RANK_KINDS, Ranking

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


def _shared(keys: list[str], short: dict[str, str]) -> str:
    """The parts of the keys that their short names leave out."""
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
        if 2 in sizes:
            lines.append(_TWO_SEEDS)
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
    rows: list[list[Cell]] = []
    for value, name in zip(leading, board.results, strict=True):
        cells = [cell for key in columns for cell in _cells(board, name, key, style, caveats[name])]
        rows.append([leading.index(value) + 1, name, *cells])
    title, names = f"Ranked by {board.columns[0]}, ratios in per cent", list(short.values())
    if style != "latex":
        header = ["rank", "name", *_headings(board, names, style)]
        return Sheet(title, header, rows, _caption(board))
    names = [unquote(short[key]) + _arrow(board, key) for key in columns]
    rows, heading = [row[1:] for row in rows], _shared(columns, short)
    return Spanned(title, ["Method", *names], rows, _caption(board), heading=heading)


def _by_sequence(board: Ranking, keys: list[str], style: str) -> Sheet:
    """A row for each sequence, and a column for each entry, class and field of the keys."""
    parts = [key.split("/") for key in keys]
    sequences = sorted({name for _, name, _ in parts}, key=lambda name: (name == "COMBINED", name))
    kinds = list(dict.fromkeys(f"{name}/{field}" for name, _, field in parts))
    caveats = {name: caveats_of(*runs) for name, runs in board.seeds.items()}
    short, columns = short_names(kinds), list(product(kinds, board.results))
    rows: list[list[Cell]] = [[unquote(sequence)] for sequence in sequences]
    for row, sequence in zip(rows, sequences, strict=True):
        for kind, name in columns:
            row += _cells(board, name, kind.replace("/", f"/{sequence}/"), style, caveats[name])
    names = [f"{name} {short[kind]}" if kinds[1:] else name for kind, name in columns]
    heading = _shared(kinds, short) if kinds[1:] else unquote(kinds[0].replace("/", " "))
    header = ["sequence", *_headings(board, names, style)]
    title = f"{heading or 'Figures'} by sequence, ratios in per cent"
    caption = _caption(board) if "COMBINED" in sequences else ""
    return Spanned(title, header, rows, caption, heading=heading)


def _agreement_sheet(board: Ranking) -> Sheet:
    short = short_names(board.columns)
    rows: list[list[Cell]] = [
        [*(short[key] for key in pair["metrics"]), *(number(pair[kind]) for kind in RANK_KINDS)]
        for pair in board.agreement
        if board.columns[0] in pair["metrics"]
    ]
    caption = "1 means the same ranking, and -1 the reverse."
    return Sheet("Rank agreement", ["metric", "with", *RANK_KINDS], rows, caption)


def _reproduction_sheet(board: Ranking) -> Sheet:
    checked = board.reproductions
    rows: list[list[Cell]] = []
    for row in checked:
        measured, caveats = None, {code: [row.metric] for code in row.caveats}
        if row.measured is not None:
            measured = board.metric_specs.footnoted(Number(row.measured, 7), row.metric, caveats)
        verdict = "reproduced" if row.reproduced else "DIFFERS"
        rows.append([row.name, row.metric, row.published, measured, verdict])
    sources = dict.fromkeys(f"{row.name}: {row.source}" for row in checked if row.source)
    title = f"Published figures: {sum(row.reproduced for row in checked)} of {len(rows)} reproduced"
    header = ["name", "metric", "published", "measured", "verdict"]
    return Sheet(title, header, rows, "\n".join(sources))


def ranking_sheets(board: Ranking, style: str) -> list[Sheet]:
    """The tables of a leaderboard. `style` is one of `text.RENDERERS`."""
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
        sheets.append(_reproduction_sheet(board))
    return sheets
