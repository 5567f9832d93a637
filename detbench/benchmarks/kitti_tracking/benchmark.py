"""KITTI tracking under the official, the 3D and AB3DMOT's protocol: its options and readers."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from detbench.base.errors import DetbenchError, expect
from detbench.base.files import PathLike
from detbench.base.notes import Cure, Finding, Unscorable
from detbench.base.parallel import cached_property
from detbench.benchmarks.kitti_tracking.ab3dmot import Ab3dmot
from detbench.benchmarks.kitti_tracking.rules import CLASSES, SIMILARITIES, KittiTracking
from detbench.benchmarks.readers import open_other
from detbench.benchmarks.text_sources import with_seqmap_lengths
from detbench.benchmarks.track_config import TrackOptions
from detbench.data.layout import CAMERA
from detbench.formats import kitti, mot
from detbench.formats.folders import Member, one_file
from detbench.formats.recognise import text_files
from detbench.formats.source import Files, LoadedBoxes, Source, of_sequences
from detbench.pipeline.benchmark import Benchmark, Extras, Input, labels_first
from detbench.pipeline.join import Selection, seqmap_names
from detbench.pipeline.options import BOXES_2D, BOXES_3D, Needs, option
from detbench.pipeline.units import Sequences

PROTOCOLS = ("official", "3d", "ab3dmot")
# Sequences 1, 6, 8, 10, 12 to 16, 18 and 19, as AB3DMOT has them.
_SPLITS = {"62ea42acf69a0bc5": "the usual validation sequences"}
HELP = """Score KITTI tracks, in 2D or 3D.

The protocol `official` ranks the leaderboard, `ab3dmot` gives sAMOTA as papers print it, and `3d`
gives HOTA, CLEAR and Identity on 3D boxes.

\b
Examples:
  detbench kitti-tracking label_02/ tracker/ --seqmap evaluate_tracking.seqmap.val
  detbench kitti-tracking label_02/ tracker/ --protocol ab3dmot --iou 0.25
  detbench kitti-tracking label_02/ tracker/ --protocol 3d --similarity distance
  detbench kitti-tracking labels.csv tracks.csv --config classes.toml
"""


@dataclass(frozen=True, kw_only=True)
class KittiTrackingOptions(TrackOptions):
    layout_fields: ClassVar[tuple[str, ...]] = (*BOXES_3D, *BOXES_2D)

    protocol: str | None = option(None, PROTOCOLS, "The rules to score by. [default: official]")
    seqmap: PathLike | Mapping[str, int] | None = option(
        None, Path, "The sequences to score, and their lengths. [default: those of GT]"
    )
    iou: float | None = option(None, float, "Matching threshold. [default: 0.5 in 2D, 0.25 in 3D]")
    similarity: str | None = option(
        None, SIMILARITIES, "What --protocol 3d matches by. [default: 3d]"
    )
    max_distance: float | None = option(
        None, float, "With --similarity distance, the farthest match. [default: 2]", "METRES"
    )
    drift_free: bool = option(False, bool, "For ab3dmot: average each track's scores only once.")

    def __post_init__(self) -> None:
        super().__post_init__()
        protocol, iou, by_distance = self.protocol, self.iou, self.similarity == "distance"
        faults = {
            "the IoU threshold must be above 0 and at most 1": iou is not None and not 0 < iou <= 1,
            "--similarity goes with --protocol 3d": self.similarity and protocol != "3d",
            "--max-distance goes with --similarity distance": self.max_distance is not None
            and not by_distance,
            "--similarity distance takes --max-distance, not --iou": iou and by_distance,
            "--drift-free goes with --protocol ab3dmot": self.drift_free and protocol != "ab3dmot",
            "--protocol ab3dmot takes no classes from a config": protocol == "ab3dmot"
            and self.own_classes,
            "--iou and a config's thresholds contradict each other": iou
            and any(rule.iou for rule in self.own_classes.values()),
        }
        for message, holds in faults.items():
            if holds:
                raise DetbenchError(message)

    @property
    def needs(self) -> Needs:
        of_levels = () if self.settings.levels == "none" else ("truncation", "occlusion")
        ranked = ("score",) if self.protocol == "ab3dmot" else ()
        return Needs(("box2d", "box3d"), ("flag", *of_levels, *ranked), "DontCare")

    @cached_property
    def lengths(self) -> Mapping[str, int] | None:
        seqmap = self.seqmap
        expect("seqmap", seqmap or {}, (str, os.PathLike, Mapping), "a path or a dict of lengths")
        if isinstance(seqmap, (str, os.PathLike)):
            return kitti.read_seqmap(one_file(seqmap))
        return seqmap

    @cached_property
    def selection(self) -> Selection:
        return Selection(seqmap_names(self.lengths), "--seqmap", known=_SPLITS)


def _read(member: Member, is_result: bool, length: int | None) -> LoadedBoxes:
    boxes, rows = kitti.parse_tracks(member, is_result)
    mot.reject_high_frames(rows)
    like_results = not is_result and kitti.has_scores(rows, kitti.TRACK_ROWS[0])
    return rows.as_read(boxes, member.where, length=length, like_results=like_results)


def _open(side: Input, options: KittiTrackingOptions, labels: Source | None = None) -> Source:
    if source := open_other(side, options, ["kitti-tracking"], labels):
        return source
    wanted = labels.units.tolist() if labels else () if side.is_results else options.lengths or ()
    folder, is_result = side.folder(), side.is_results
    files = text_files(folder, kitti.RESULT_FOLDERS if is_result else kitti.LABEL_FOLDERS, wanted)
    lengths: dict[str, int] = {}
    for member in () if is_result else folder.ending("evaluate_tracking.seqmap.training"):
        lengths |= kitti.read_seqmap(member)
    readers = {name: partial(_read, m, is_result, lengths.get(name)) for name, m in files.items()}
    return of_sequences(readers, Files(files, folder.is_one_file), implied=CAMERA)


def _open_labels(side: Input, options: KittiTrackingOptions) -> Source:
    return with_seqmap_lengths(_open(side, options), options.lengths or {})


def _rules(options: KittiTrackingOptions, labels: Source) -> KittiTracking | Ab3dmot:
    official, own = options.protocol in (None, "official"), options.own_classes
    listed = own or options.classes or (CLASSES[:2] if official else CLASSES)
    classes = tuple(dict.fromkeys(str(name).lower() for name in listed))
    threshold = options.iou or (0.5 if official or options.similarity == "distance" else 0.25)
    if options.protocol == "ab3dmot":
        return Ab3dmot(classes, threshold, options.drift_free)
    similarity = "bbox" if official else options.similarity or "3d"
    reach = 2.0 if options.max_distance is None else options.max_distance
    distances = {name: rule.max_distance for name, rule in own.items() if rule.max_distance}
    by_distance = similarity == "distance"
    # Until the labels have shown that they hold no image boxes, a config for 3D has none for those.
    is_undecided = options.protocol is None and any(
        isinstance(rule.iou, dict) and "bbox" not in rule.iou for rule in own.values()
    )
    if is_undecided:
        message = "The config has no thresholds for image boxes."
        raise Unscorable(
            Finding(
                "only-3d", message, (Cure("score the 3D boxes", {"protocol": "3d"}, "3D boxes"),)
            )
        )
    if by_distance and (lacking := [n for n in own if own[n].iou and not own[n].max_distance]):
        raise DetbenchError(f"the config gives {lacking[0]} an iou, and no max_distance")
    if distances and not by_distance and not options.thresholds(similarity):
        raise DetbenchError("a config's max_distance goes with --protocol 3d --similarity distance")
    return KittiTracking(
        classes,
        similarity,
        reach,
        distances if by_distance else {},
        has_levels=options.settings.levels != "none",
        threshold=threshold,
        with_totals=len(classes) > 1 and bool(own or set(classes) - set(CLASSES)),
        thresholds={} if by_distance else options.thresholds(similarity),
        neighbours=options.neighbours(),
    )


BENCHMARK = Benchmark(
    name="kitti-tracking",
    help=HELP,
    unit=Sequences(first_frame=0),
    options=KittiTrackingOptions,
    open=labels_first(_open_labels, _open),
    rules=_rules,
    protocols={
        "kitti-tracking/official": KittiTracking,
        "kitti-tracking/3d": KittiTracking,
        "kitti-tracking/ab3dmot": Ab3dmot,
    },
    extras=Extras(
        variants="detbench.benchmarks.kitti_tracking.published:variants",
        writer="detbench.formats.writers:kitti_tracks",
        submission="detbench.benchmarks.kitti_tracking.check:SUBMISSION",
    ),
)
