"""`detbench check`."""

import click

from detbench.api.check import check_submission, submissions
from detbench.base.errors import pluralise
from detbench.base.files import without_paths
from detbench.cli import COULD_NOT_EVALUATE, options
from detbench.cli.output import present
from detbench.core.run import FORMAT, as_json
from detbench.core.text import printable


@click.command("check")
@click.argument("results")
@options.choice("--benchmark", tuple(submissions()), "The format. [default: from the files]")
@options.path("--split", "A split or seqmap: the frames or sequences that must have a file.")
@options.path("--gt", "For nuScenes: the data root, whose tables list the samples.", "PATH")
@options.JSON
def command(
    results: str, benchmark: str | None, split: str | None, gt: str | None, json: str | None
) -> None:
    """List every problem in a submission, without its labels.

    It applies the official parsers' strict rules, and exits with 2 if there is a problem.
    Notes warn of boxes that would score near 0, and of frames that are not the test set's.
    A KITTI tracking seqmap also gives each sequence's length. For nuScenes, --split is a name.

    \b
    Examples:
      detbench check submission.zip --split test.txt
      detbench check results_nusc.json --split test --gt data/nuscenes
    """
    found = check_submission(results, benchmark=benchmark, split=split, gt=gt)
    sizes = f"{pluralise(found.files, 'file')}, {pluralise(found.boxes, 'box')}"
    summary = f"{found.benchmark}: {sizes}, {pluralise(len(found.problems), 'problem')}"
    lines = "\n".join([*map(printable, found.problems), summary])
    shared = found._replace(
        problems=list(map(without_paths, found.problems)),
        notes=[note.shared() for note in found.notes],
    )
    present(lines, found.notes, json, lambda: as_json({"format": FORMAT, **shared._asdict()}))
    click.get_current_context().exit(COULD_NOT_EVALUATE if found.problems else 0)
