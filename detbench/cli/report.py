"""`detbench report`."""

from pathlib import Path
from typing import Any

import click

import detbench
from detbench.cli import options
from detbench.cli.output import Outputs
from detbench.cli.progress import say


@click.command("report")
@click.argument("run")
@options.path("--html", "Where to write the report. [default: beside RUN, ending in .html]")
@options.together(options.PLOTS, options.OBJECTS, options.IDENTITIES, options.SUSPECTS)
@options.together(options.EXPLAINING, options.INTERVAL)
def command(run: str, **given: Any) -> None:
    """Write the HTML report, figures or tables of a saved run.

    \b
    Examples:
      detbench report tonight.run
      detbench report tonight.run --html report.html --pictures image_2/ --view bbox
      detbench report tonight.run --plots figures/ --plot-format pdf
    """
    if not any(given[name] for name in ("html", "plots", "objects", "identities", "suspects")):
        given["html"] = f"{Path(run).with_suffix('')}.html"
    Outputs.take(dict(given)).deliver(detbench.load_run(run))
    if given["html"]:
        say(f"Wrote {given['html']}", err=True)
