"""`detbench cutoffs`, `report`, `draw`, `view` and `suspects`, which look into saved runs."""

from pathlib import Path
from typing import Any

import click

import detbench
from detbench.analysis.suspects import suspect_sheet, suspect_table
from detbench.base.notes import kind_of
from detbench.cli import options
from detbench.cli.output import Outputs, announce_files, document, parse_cutoff, present
from detbench.cli.progress import say
from detbench.core.text import Cell, Sheet, plain, printable, show
from detbench.regression.cutoffs import RATIOS, operating_points
from detbench.report.figures import check_format, save_figure
from detbench.report.tables import as_arrow, write_table

_COUNTS = ("labels", "tp", "fp", "fn")


def _cutoff_row(point: dict[str, Any]) -> list[Cell]:
    # A rounded cut-off would keep other boxes.
    row = [point["class"], "none" if point["cutoff"] is None else repr(point["cutoff"])]
    row += [point[name] for name in _COUNTS]
    for name in RATIOS:
        low, high = point[f"{name}_low"], point[f"{name}_high"]
        row += [point[name], "" if low is None else f"{show(low)} to {show(high)}"]
    return row


@click.command()
@click.argument("run", type=options.PATH)
@click.option("--precision", type=float, help="The minimum precision, above 0 and at most 1.")
@click.option("--recall", type=float, help="The minimum recall, above 0 and at most 1.")
@options.together(options.VIEW, options.RESAMPLING, options.JSON)
def cutoffs(run: str, json: str | None, **settings: Any) -> None:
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
    demands = [f"{name} of at least {show(v)}" for name, v in wanted.items() if v is not None]
    aim = " and ".join(demands) or "the best F1"
    ratios = [word for name in ("precision", "recall", "F1") for word in (name, "interval")]
    header = ["class", "cut-off", "labels", "TP", "FP", "FN", *ratios]
    rows = list(map(_cutoff_row, points))
    sheet = Sheet(f"Cut-offs for {aim}, {view.title}, ratios in per cent", header, rows)
    sections = {"signature": result.signature, "view": view.name, "wanted": wanted}
    present(plain([sheet]), notes, json, document(**sections, cutoffs=points, notes=notes))


@click.command()
@click.argument("run")
@options.path("--html", "Where to write the report. [default: beside RUN, ending in .html]")
@options.together(options.PLOTS, options.OBJECTS, options.IDENTITIES, options.SUSPECTS)
@options.together(options.DATA, options.NO_BOXES, options.EXPLAINING, options.INTERVAL)
@options.together(options.SEQUENCES, options.JSON, options.SAVE)
def report(run: str, sequences: list[str] | None, **given: Any) -> None:
    """Write the HTML report, figures or tables of a saved run.

    \b
    Examples:
      detbench report tonight.run
      detbench report tonight.run --html report.html --data kitti/ --view bbox
      detbench report tonight.run --plots figures/ --plot-format pdf
      detbench report tracks.run --sequences '*-FRCNN' --save frcnn.run
    """
    outputs = "html", "plots", "objects", "identities", "suspects", "json", "save"
    if not (sequences or any(map(given.get, outputs))):
        given["html"] = f"{Path(run).with_suffix('')}.html"
    wanted, result = Outputs.take(dict(given)), detbench.load_run(run)
    wanted.deliver(result if sequences is None else result.subset(sequences))
    if given["html"]:
        say(f"Wrote {given['html']}", err=True)


_SHOWING = options.together(
    click.argument("run", type=options.PATH),
    click.argument("other", type=options.PATH, required=False, metavar="[RUN]"),
    options.DATA,
    options.VIEW,
    click.option(
        "--cutoff",
        metavar="SCORE",
        help="The least score drawn; for one run also as in Car=0.5,Van=0.3. [default: best F1]",
    ),
)


@click.command()
@_SHOWING
@click.option("--frame", help="The frame to draw. [default: the one with most errors]")
@click.option("--sequence", help="The sequence of the frame or the object.")
@click.option(
    "--id",
    type=int,
    help="A labelled object, for a strip around its identity switch nearest to --frame.",
)
@click.option(
    "--out",
    required=True,
    type=options.PATH,
    metavar="FILE",
    help="The figure: .pdf, .svg or .png.",
)
def draw(run: str, other: str | None, out: str, cutoff: str | None, **given: Any) -> None:
    """Draw a frame, or a strip around an identity switch, of one saved run or of two.

    \b
    Examples:
      detbench draw tonight.run --frame 000008 --data kitti/ --out frame.pdf
      detbench draw main.run branch.run --sequence MOT17-04-SDP --id 12 --data MOT17/ --out ids.png
    """
    announce_files()
    check_format(Path(out).suffix[1:].lower())
    save_figure(detbench.draw(run, other, cutoff=parse_cutoff(cutoff), **given), out)


@click.command()
@_SHOWING
@click.option("--sequence", help="The sequence to play. [default: the one with most errors]")
@click.option("--most", default=300, help="In detection, the number of frames. [default: 300]")
@options.path("--out", "Write the recording to this .rrd file, in place of opening the viewer.")
def view(run: str, other: str | None, cutoff: str | None, **given: Any) -> None:
    """Show one saved run, or two, in Rerun: points, images and boxes by outcome, on a timeline.

    Rerun's viewer sends usage data unless you run `rerun analytics disable` once.

    \b
    Examples:
      detbench view tonight.run --data kitti/
      detbench view tracks.run --sequence PETS09-S2L1 --data MOT15/ --out tracks.rrd
    """
    announce_files()
    held = detbench.view(run, other, cutoff=parse_cutoff(cutoff), **given)
    say(printable(f"The recording has {held}."), err=True)


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option("--top", default=20, type=click.IntRange(min=1), help="Rows to print. [default: 20]")
@options.together(options.SUSPECTS, options.VIEW)
def suspects(runs: tuple[str, ...], top: int, suspects: str | None, view: str | None) -> None:
    """Rank the labels that are probably missing, misplaced or misnamed.

    Each RUN is a detection run written by --save, all on the same labels. The more models agree
    against a label, the higher it ranks.

    \b
    Example:
      detbench suspects pillars.run second.run voxel.run --suspects suspects.csv
    """
    announce_files()
    first, *others = map(detbench.load_run, runs)
    table = suspect_table(first, others=others, view=view)
    if suspects:
        write_table(table, suspects)
    say(plain([suspect_sheet(table, top)]))
