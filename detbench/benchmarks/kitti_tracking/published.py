"""The known ways in which a published figure of KITTI tracking differs from the official one."""

from collections.abc import Iterator

from detbench.benchmarks import published_tracks
from detbench.core.run import Run
from detbench.pipeline.benchmark import Variant

_SPLITS = {
    "AB3DMOT's validation sequences": "1 6 8 10 12 13 14 15 16 18 19",
    "KITTI MOTS's validation sequences": "2 6 7 8 10 13 14 16 18",
}


def variants(run: Run, gt: object) -> Iterator[Variant]:
    if run.signature["protocol"] != "kitti-tracking/official":
        for iou in sorted({0.25, 0.5, 0.7} - {run.signature.get("iou")}):
            yield Variant(f"a 3D IoU of {iou}", "iou", {"iou": iou})
    for words, names in _SPLITS.items():
        yield published_tracks.of_some_sequences(words, names.split())
    yield from published_tracks.variants(run, gt)
