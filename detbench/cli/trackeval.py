"""`detbench trackeval`."""

import click

from detbench.compat.trackeval_scripts import run_script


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
