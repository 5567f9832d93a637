"""The known ways in which a published MOTChallenge figure differs from TrackEval's."""

from collections.abc import Iterator
from dataclasses import replace

from detbench.benchmarks import published_tracks
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.run import Run
from detbench.pipeline.benchmark import Variant
from detbench.pipeline.subsets import sequences_of

_DETECTORS = ("DPM", "FRCNN", "SDP")


def _tripled(run: Run) -> Run:
    specs = metric_specs_of(run.signature)
    counts = {
        key: 3 * value
        for key, value in run.metrics.items()
        if value and "/COMBINED/" in key and specs[key].unit == "count"
    }
    return replace(run, metrics=run.metrics | counts)


def variants(run: Run, gt: object) -> Iterator[Variant]:
    names, rules = sequences_of(run), run.signature.get("benchmark", "")
    if run.signature["protocol"] == "mot":
        yield Variant(
            "py-motmetrics' rules", "rules", {"protocol": "motmetrics", "benchmark": None}
        )
    else:
        yield Variant("TrackEval's rules", "rules", {"protocol": "trackeval"})
    if rules in ("", "MOT16", "MOT17", "MOT20"):
        kept = {"protocol": None, "benchmark": "MOT15"}
        yield Variant("the boxes on distractors kept as false positives", "rules", kept)
    is_halved = any(note.code == "val-half" for note in run.notes)
    if not is_halved:
        yield Variant("the second half of each video", "split", {"val_half": True})
    for step, word in ((1, "later"), (-1, "earlier")):
        options = {"shift": step, "diagnose": False} | ({"val_half": True} if is_halved else {})
        yield Variant(f"each result on the labels of one frame {word}", "shift", options)
    copies = [name for name in _DETECTORS if any(n.endswith(f"-{name}") for n in names)]
    for name in copies if copies[1:] else ():
        yield published_tracks.of_some_sequences(f"only the {name} copies", [f"*-{name}"])
    yield from published_tracks.variants(run, gt)
    if not copies[1:] and any("MOT17" in name for name in names):
        how = "copy each result file to the names of DPM, FRCNN and SDP"
        yield Variant("each video three times", "sequences", {}, _tripled, how)
