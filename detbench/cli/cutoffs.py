"""`detbench cutoffs`."""

from typing import Any

import click

import detbench
from detbench.base.notes import kind_of
from detbench.cli import options
from detbench.cli.output import announce_files, present
from detbench.core.run import FORMAT, as_json
from detbench.core.sheets import Cell, Sheet
from detbench.core.text import plain, show
from detbench.regression.cutoffs import RATIOS, operating_points
from detbench.report.tables import as_arrow

_COUNTS = ("labels", "tp", "fp", "fn")


def _row(point: dict[str, Any]) -> list[Cell]:
    # A rounded cut-off would keep other boxes.
    row = [point["class"], "none" if point["cutoff"] is None else repr(point["cutoff"])]
    row += [point[name] for name in _COUNTS]
    for name in RATIOS:
        low, high = point[f"{name}_low"], point[f"{name}_high"]
        row += [point[name], "" if low is None else f"{show(low)} to {show(high)}"]
    return row


@click.command("cutoffs")
@click.argument("run", type=options.PATH)
@click.option("--precision", type=float, help="The minimum precision, above 0 and at most 1.")
@click.option("--recall", type=float, help="The minimum recall, above 0 and at most 1.")
@options.together(options.VIEW, options.RESAMPLING, options.JSON)
def command(run: str, json: str | None, **settings: Any) -> None:
    """Choose each class's score cut-off from a saved run, by default the best for F1.

    \b
    Examples:
      detbench cutoffs tonight.run
      detbench cutoffs tonight.run --precision 0.9 --json cutoffs.json
    """
    announce_files()
    result = detbench.load_run(run)
    view, table, notes = operating_points(result, **settings)
    notes = [note for note in result.notes if kind_of(note).topic != "intervals"] + notes
    points = as_arrow(table).to_pylist()
    wanted = {name: settings[name] for name in RATIOS[:2]}
    loose_matches = [f"{name} of at least {show(v)}" for name, v in wanted.items() if v is not None]
    title = (
        f"Cut-offs for {' and '.join(loose_matches) or 'the best F1'}, {view.title}, ratios in per "
        "cent"
    )
    ratios = [each for name in ("precision", "recall", "F1") for each in (name, "interval")]
    header = ["class", "cut-off", "labels", "TP", "FP", "FN", *ratios]
    document = {"format": FORMAT, "signature": result.signature, "view": view.name}
    document |= {"wanted": wanted, "cutoffs": points, "notes": notes}
    sheet = Sheet(title, header, list(map(_row, points)))
    present(plain([sheet]), notes, json, lambda: as_json(document))
