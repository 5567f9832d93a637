"""`detbench convert`."""

from typing import Any

import click

from detbench.api.convert import conversion, formats
from detbench.base.errors import pluralise
from detbench.benchmarks.images.options import YOLO_FLAGS, ImageOptions
from detbench.cli import options
from detbench.cli.options import as_options, gathered
from detbench.cli.output import present
from detbench.formats.yolo import Yolo
from detbench.pipeline.options import LAYOUT_FLAGS

_READING = {
    name: benchmark.options.flags()[name]
    for benchmark, _ in reversed(formats().values())
    for name in benchmark.extras.reading_options
}


@click.command("convert")
@click.argument("text_format", type=click.Choice(list(formats())))
@click.argument("side", type=click.Choice(["gt", "results"]))
@click.argument("source")
@click.argument("target")
@options.path("--gt", "The labels, needed to read YOLO results and per-image VOC results.", "PATH")
@as_options(_READING | LAYOUT_FLAGS | YOLO_FLAGS)
def command(text_format: str, side: str, source: str, target: str, **given: Any) -> None:
    """Write labels or results as Parquet, to be scored in shards.

    The layout options describe SOURCE.

    \b
    Examples:
      detbench convert kitti gt label_2/ gt.parquet
      detbench convert kitti results pointpillars.zip results.parquet --size-order lhw
      detbench convert coco results detections.json results.parquet
      detbench convert nuscenes gt data/nuscenes val.parquet --split val
    """
    # A flag such as --names is an option of its own to some benchmarks, and a YOLO flag to others.
    own = (_READING.keys() - YOLO_FLAGS.keys()) | {
        *formats()[text_format][0].extras.reading_options
    }
    reading = {name: given[name] for name in own if given[name]}
    given |= dict.fromkeys(own)
    settings = gathered(ImageOptions, given)
    yolo = None if settings["yolo"] == Yolo() else settings["yolo"]
    done = conversion(
        source, target, text_format, side != "gt", settings["layout"], yolo, given["gt"], reading
    )
    lines = [f"Wrote {pluralise(done.written, 'box')} to {target}"]
    if done.left_out:
        lines.append(done.account())
    present("\n".join(lines), done.notes, None, str)
