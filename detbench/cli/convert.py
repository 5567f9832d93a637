"""`detbench convert`."""

from typing import Any

import click

from detbench.base.errors import count
from detbench.cli import options
from detbench.data.layout import Layout
from detbench.workflows.convert import FORMATS, convert


@click.command("convert")
@click.argument("text_format", type=click.Choice(FORMATS))
@click.argument("side", type=click.Choice(["gt", "results"]))
@click.argument("source")
@click.argument("target")
@options.SOLID_LAYOUT
def command(text_format: str, side: str, source: str, target: str, **layout: Any) -> None:
    """Write text labels or results as Parquet, to be scored in shards.

    The layout options describe SOURCE.

    \b
    Examples:
      detbench convert kitti gt label_2/ gt.parquet
      detbench convert kitti results pointpillars.zip results.parquet --size-order lhw
    """
    given = Layout(**{name: value for name, value in layout.items() if value is not None})
    boxes = convert(source, target, text_format=text_format, is_results=side != "gt", layout=given)
    click.echo(f"Wrote {count(boxes, 'box')} to {target}")
