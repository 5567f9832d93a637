"""BDD100K box tracking: its options, its reader and its registration."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from detbench.base.files import PathLike
from detbench.base.parallel import cached_property
from detbench.benchmarks.bdd100k.rules import CLASSES, Scalabel, TrackEval
from detbench.benchmarks.readers import open_other
from detbench.benchmarks.text_sources import seqmap_selection
from detbench.data.columns import column
from detbench.data.layout import renamed
from detbench.formats import scalabel
from detbench.formats.source import InMemory, LoadedBoxes, Source, of_sequences
from detbench.pipeline.benchmark import Benchmark, Extras, Input, labels_first
from detbench.pipeline.join import Selection
from detbench.pipeline.options import Needs, SequenceOptions, option
from detbench.pipeline.units import Sequences

# The further names that Scalabel takes.
_NAMES = {"person": "pedestrian", "van": "car", "caravan": "car"}
_NAMES |= {"motor": "motorcycle", "bike": "bicycle"}
HELP = """Score BDD100K box tracks: mMOTA and mIDF1, or HOTA.

GT and RESULTS are folders or zips with a JSON file for each video, or one JSON file of all frames.

\b
Examples:
  detbench bdd100k box_track_20/val/ results.json
  detbench bdd100k box_track_20/val/ results/ --protocol trackeval
"""


@dataclass(frozen=True, kw_only=True)
class BddOptions(SequenceOptions):
    protocol: str | None = option(
        None, ("scalabel", "trackeval"), "Whose rules; trackeval has HOTA. [default: scalabel]"
    )
    seqmap: PathLike | Iterable[str] | None = option(
        None, Path, "The videos to score, one a line. [default: those of GT]"
    )

    @property
    def needs(self) -> Needs:
        return Needs(("box2d",), ("flag",), region="other vehicle")

    @cached_property
    def selection(self) -> Selection:
        return seqmap_selection(self.seqmap)


def _with_official_names(loaded: LoadedBoxes) -> LoadedBoxes:
    boxes = loaded.boxes
    return loaded._replace(boxes=replace(boxes, classes=renamed(boxes.classes, _NAMES)))


def _open(side: Input, options: BddOptions, labels: Source | None = None) -> Source:
    if source := open_other(side, options, ["scalabel"], labels):
        return source.amended(_with_official_names)
    videos = scalabel.read_videos(side.folder(), side.is_results)
    readers = {name: partial(_with_official_names, loaded) for name, loaded in videos.items()}
    return of_sequences(readers, InMemory())


def _rules(options: BddOptions, labels: Source) -> TrackEval:
    rules = TrackEval if options.protocol == "trackeval" else Scalabel
    return rules(tuple(options.among(CLASSES)), with_totals=True)


BENCHMARK = Benchmark(
    name="bdd100k",
    help=HELP,
    unit=Sequences(first_frame=0),
    options=BddOptions,
    open=labels_first(_open, _open),
    rules=_rules,
    protocols={"bdd100k/scalabel": Scalabel, "bdd100k/trackeval": TrackEval},
    columns=(column("crowd"),),
    extras=Extras(variants="detbench.benchmarks.bdd100k.published:variants"),
)
