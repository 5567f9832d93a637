"""The known ways in which a published BDD100K figure differs from Scalabel's."""

from collections.abc import Iterator

from detbench.core.run import Run
from detbench.pipeline.benchmark import Variant


def variants(run: Run, gt: object) -> Iterator[Variant]:
    if run.signature["protocol"] == "bdd100k/scalabel":
        yield Variant("TrackEval's rules", "rules", {"protocol": "trackeval"})
    else:
        yield Variant("Scalabel's rules", "rules", {"protocol": "scalabel"})
