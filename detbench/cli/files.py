"""`detbench convert`, `check` and `trackeval`, which work on a benchmark's own files."""

from typing import Any

import click

from detbench.api.files import check_submission, conversion, formats, submissions
from detbench.base.errors import pluralise
from detbench.base.files import without_paths
from detbench.benchmarks.images.options import YOLO_FLAGS, ImageOptions
from detbench.cli import COULD_NOT_EVALUATE, options
from detbench.cli.options import as_options, gathered
from detbench.cli.output import document, present
from detbench.compat.trackeval_scripts import run_script
from detbench.core.text import printable
from detbench.formats.yolo import Yolo
from detbench.pipeline.options import LAYOUT_FLAGS, Flag, Options

_READING = {
    name: benchmark.options.flags()[name]
    for benchmark, _ in reversed(formats().values())
    for name in benchmark.extras.reading_options
}
_READING["split"] = Flag(
    str, "nuScenes' split, or for KITTI a file that lists the frames.", "SPLIT"
)
_READING["columns"] = Options.flags()["columns"]
_READING["frame_offset"] = Flag(int, "Added to the frames of tracks.", "N")


@click.command()
@click.argument("text_format", type=click.Choice(list(formats())))
@click.argument("side", type=click.Choice(["gt", "results"]))
@click.argument("source")
@click.argument("target")
@options.path("--gt", "The labels, needed to read YOLO results and per-image VOC results.", "PATH")
@as_options(_READING | LAYOUT_FLAGS | YOLO_FLAGS)
def convert(text_format: str, side: str, source: str, target: str, **given: Any) -> None:
    """Write labels or results as Parquet, or as KITTI's or MOTChallenge's text.

    SOURCE is anything that the named benchmark reads, and the layout options describe it. TARGET
    is a .parquet file, to be scored in shards. For kitti, kitti-tracking and mot it may instead be
    a new folder or a .zip, which gets that benchmark's text files.

    \b
    Examples:
      detbench convert kitti gt label_2/ gt.parquet
      detbench convert kitti results pointpillars.zip submission.zip --size-order lhw
      detbench convert mot results tracks.csv tracks/ --frame-offset 1
      detbench convert coco results detections.json results.parquet
      detbench convert nuscenes gt data/nuscenes val.parquet --split val
    """
    # A flag such as --names is an option of its own to some benchmarks, and a YOLO flag to others.
    format_options = formats()[text_format][0].extras.reading_options
    reading_options = (_READING.keys() - YOLO_FLAGS.keys()).union(format_options)
    reading = {name: given[name] for name in reading_options if given[name]}
    given |= dict.fromkeys(reading_options)
    settings = gathered(ImageOptions, given)
    yolo = None if settings["yolo"] == Yolo() else settings["yolo"]
    done = conversion(
        source, target, text_format, side != "gt", settings["layout"], yolo, given["gt"], reading
    )
    lines = [f"Wrote {pluralise(done.written, 'box')} to {target}"]
    if done.left_out:
        lines.append(done.account())
    present("\n".join(lines), done.notes, None, str)


@click.command()
@click.argument("results")
@options.choice("--benchmark", tuple(submissions()), "The format. [default: from the files]")
@options.path("--split", "A split or seqmap: the frames or sequences that must have a file.")
@options.path("--gt", "For nuScenes: the data root, whose tables list the samples.", "PATH")
@options.path("--pack", "Write the upload, with the copies and stubs that it needs.", "ZIP")
@options.JSON
def check(results: str, json: str | None, **given: Any) -> None:
    """List every problem in a submission, without its labels.

    It applies the official parsers' strict rules, and exits with 2 if there is a problem.
    Notes warn of boxes that would score near 0, and of frames that are not the test set's.
    A KITTI tracking seqmap also gives each sequence's length. For nuScenes, --split is a name.

    \b
    Examples:
      detbench check submission.zip --split test.txt
      detbench check tracker/ --pack upload.zip
      detbench check results_nusc.json --split test --gt data/nuscenes
    """
    findings = check_submission(results, **given)
    sizes = f"{pluralise(findings.files, 'file')}, {pluralise(findings.boxes, 'box')}"
    summary = f"{findings.benchmark}: {sizes}, {pluralise(len(findings.problems), 'problem')}"
    if given["pack"]:
        summary += "; no zip was written" if findings.problems else f"; wrote {given['pack']}"
    lines = "\n".join(map(printable, [*findings.problems, summary]))
    shared = findings._replace(
        problems=list(map(without_paths, findings.problems)),
        notes=[note.shared() for note in findings.notes],
    )
    present(lines, findings.notes, json, document(**shared._asdict()))
    click.get_current_context().exit(COULD_NOT_EVALUATE if findings.problems else 0)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("script", type=click.Choice(["mot", "kitti"]))
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def trackeval(script: str, flags: tuple[str, ...]) -> None:
    """Stand in for TrackEval's run_mot_challenge.py or run_kitti.py.

    It takes their flags and folder trees, and writes their files and tables.

    \b
    Example:
      detbench trackeval mot --GT_FOLDER data/gt/mot_challenge \\
          --TRACKERS_FOLDER data/trackers/mot_challenge --BENCHMARK MOT17 --METRICS HOTA CLEAR
    """
    run_script(script, flags)
