"""`evaluate`, and its shorthands for five benchmarks, which spell out their options."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from detbench.api.result import Result
from detbench.base.errors import DetbenchError, expect_path
from detbench.base.parallel import using_jobs
from detbench.benchmarks.registry import find
from detbench.cluster import executor
from detbench.pipeline.evaluation import Evaluation

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from detbench.analysis.object_tables import Cutoff
    from detbench.base.files import PathLike
    from detbench.data.boxes import Boxes
    from detbench.data.layout import Layout
    from detbench.formats.yolo import Yolo
    from detbench.pipeline.join import Split

    class HasColumns(Protocol):
        @property
        def columns(self) -> Any: ...

    DataFrame = HasColumns | Mapping[str, Any] | Sequence[Mapping[str, Any]]
    Tracks = PathLike | Boxes | DataFrame | ArrayLike | Mapping[str, Boxes | ArrayLike]

    class CocoIndex(Protocol):
        @property
        def dataset(self) -> Any: ...


def evaluate(
    name: str,
    gt: Any,
    results: Any,
    *,
    cutoff: Cutoff = None,
    gate: PathLike | None = None,
    **options: Any,
) -> Result:
    """Score results by the rules of the benchmark of this name, which is also its command's.

    gt, results: a path to any format that has the boxes which it scores, a data frame, or `Boxes`.
    cutoff: a detector's deployed score, or one for each class. It adds the metrics at that cut-off.
    gate: a TOML file of floors, ceilings and cases; see `Result.status`.
    options: the benchmark's own, and classes, common_frames, as_is, layout, gt_layout, columns,
        gt_columns, slices, diagnose, jobs and scheduler.
    keep_ledger: with a scheduler, whether to gather the ledger; by default if there is room for it.
    """
    benchmark = find(name)
    if cutoff is not None:
        options["keep_ledger"] = True
    settings = benchmark.options.of(name, options)
    with Evaluation(benchmark, gt, settings, cluster=executor(settings)) as evaluation:
        run = evaluation.score(results)
    if cutoff is not None:
        from detbench.analysis.deployed import with_cutoff

        run = with_cutoff(run, cutoff)
    if gate is not None:
        from detbench.regression.gates import read_gate
        from detbench.regression.requirements import with_gate

        expect_path("gate", gate)
        with using_jobs(settings.jobs):
            run = with_gate(run, read_gate(gate))
    return Result.of(run)


def evaluate_kitti(
    gt: PathLike | Boxes | DataFrame,
    results: PathLike | Boxes | DataFrame,
    *,
    split: Split | None = None,
    config: PathLike | dict[str, object] | None = None,
    no_levels: bool = False,
    text_format: str | None = None,
    yolo: Yolo | None = None,
    score_last: bool = False,
    by_file_name: bool = False,
    layout: Layout | None = None,
    gt_layout: Layout | None = None,
    columns: Mapping[str, str] | None = None,
    gt_columns: Mapping[str, str] | None = None,
    keep_unlabelled: bool = False,
    classes: Iterable[str] | None = None,
    common_frames: bool = False,
    as_is: bool = False,
    slices: Iterable[str] = (),
    cutoff: Cutoff = None,
    gate: PathLike | None = None,
    diagnose: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    keep_ledger: bool | None = None,
) -> Result:
    """Score 2D, bird's-eye and 3D detections by the rules of the KITTI devkit.

    gt, results: a folder, zip or file of KITTI text, a Parquet data set, or `Boxes`.
    split: the frames to score, or a file that lists them; by default those of the ground truth.
    config: a TOML file, or its contents as a dict, for other classes, levels or conventions.
    no_levels, text_format: shorthands for the config's `levels = "none"` and `format`.
    yolo, score_last, by_file_name: for a 2D detector's files, as in `evaluate_coco`.
    columns, gt_columns: in a table of the results or the labels, the heading for some names.
    layout, gt_layout: how the results and labels are written, over what the config says.
    keep_unlabelled: score frames that have no ground truth as frames without objects.
    """
    return evaluate("kitti", **locals())


def evaluate_mot(
    gt: Tracks,
    results: Tracks,
    *,
    protocol: str | None = None,
    benchmark: str | None = None,
    seqmap: PathLike | Iterable[str] | None = None,
    config: PathLike | dict[str, object] | None = None,
    frame_offset: int = 0,
    gt_frame_offset: int = 0,
    val_half: bool = False,
    shift: int = 0,
    multi_class: bool = False,
    iou: float = 0.5,
    gt_confidence: bool = False,
    max_distance: float | None = None,
    layout: Layout | None = None,
    gt_layout: Layout | None = None,
    columns: Mapping[str, str] | None = None,
    gt_columns: Mapping[str, str] | None = None,
    classes: Iterable[str] | None = None,
    common_frames: bool = False,
    as_is: bool = False,
    slices: Iterable[str] = (),
    gate: PathLike | None = None,
    diagnose: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    keep_ledger: bool | None = None,
) -> Result:
    """Score tracks with HOTA, CLEAR and Identity, as TrackEval does.

    gt, results: a file, folder or zip, a Parquet data set, an array whose rows are those of the
        text format, `Boxes` with ids, or a mapping of sequence names to arrays or `Boxes`.
    protocol: "motmetrics" for the rules of py-motmetrics in place of TrackEval's.
    benchmark: whose rules apply; by default the names and the ground truth decide.
    seqmap: the sequences to score, or a file that lists them.
    config: a TOML file, or its contents as a dict, with classes and a threshold for each.
    frame_offset, gt_frame_offset: added to the frame numbers, which must then count from 1.
    val_half: score the second half of each sequence; by default if the results are for it.
    shift: score each result on the labels this many frames later, to reproduce such a figure.
    multi_class: take column 8 as the class on both sides, and score each class apart.
    gt_confidence: score every label, since column 7 of the labels is no flag.
    max_distance: match by the world positions of columns 8 to 10, within this many metres.
    """
    return evaluate("mot", **locals())


def evaluate_kitti_tracking(
    gt: PathLike | Boxes | DataFrame | Mapping[str, Boxes],
    results: PathLike | Boxes | DataFrame | Mapping[str, Boxes],
    *,
    protocol: str | None = None,
    seqmap: PathLike | Mapping[str, int] | None = None,
    config: PathLike | dict[str, object] | None = None,
    iou: float | None = None,
    similarity: str | None = None,
    max_distance: float | None = None,
    drift_free: bool = False,
    frame_offset: int = 0,
    gt_frame_offset: int = 0,
    layout: Layout | None = None,
    gt_layout: Layout | None = None,
    columns: Mapping[str, str] | None = None,
    gt_columns: Mapping[str, str] | None = None,
    classes: Iterable[str] | None = None,
    common_frames: bool = False,
    as_is: bool = False,
    slices: Iterable[str] = (),
    gate: PathLike | None = None,
    diagnose: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    keep_ledger: bool | None = None,
) -> Result:
    """Score KITTI tracks under the protocol "official", "3d" or "ab3dmot".

    gt, results: a file, folder or zip, a Parquet data set, or `Boxes` by sequence name.
    seqmap: the sequences to score with their numbers of frames, or a seqmap file.
    config: a TOML file, or its contents as a dict, with classes and a threshold for each.
    iou: the matching threshold; 0.5 for "official" and 0.25 otherwise.
    similarity, max_distance: for "3d", match by "3d" or "bev" IoU, or by centre "distance".
    drift_free: for "ab3dmot", average each track's scores once, and not again in every pass.
    """
    return evaluate("kitti-tracking", **locals())


def evaluate_coco(
    gt: PathLike | Boxes | Mapping[str, Any] | CocoIndex | DataFrame,
    results: PathLike | Boxes | Sequence[Mapping[str, Any]] | CocoIndex | DataFrame,
    *,
    iou_type: str = "bbox",
    iou_thresholds: Iterable[float] | None = None,
    max_dets: Iterable[int] | None = None,
    sigmas: Iterable[float] | None = None,
    yolo: Yolo | None = None,
    score_last: bool = False,
    by_file_name: bool = False,
    layout: Layout | None = None,
    gt_layout: Layout | None = None,
    columns: Mapping[str, str] | None = None,
    gt_columns: Mapping[str, str] | None = None,
    classes: Iterable[str] | None = None,
    common_frames: bool = False,
    as_is: bool = False,
    slices: Iterable[str] = (),
    cutoff: Cutoff = None,
    gate: PathLike | None = None,
    diagnose: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    keep_ledger: bool | None = None,
) -> Result:
    """Score boxes, masks ("segm") or "keypoints" as pycocotools does.

    gt, results: a path to any format of image boxes, loaded COCO JSON, a `COCO` object of
        pycocotools, or `Boxes`.
    iou_thresholds, max_dets: in place of 0.5 to 0.95, and of the caps 1, 10 and 100.
    sigmas: each keypoint's spread, or one for all, in place of COCO's.
    score_last: in text results in pixels, the score follows the box.
    by_file_name: in JSON results, image_id is the picture's name and not the labels' id.
    """
    return evaluate("coco", **locals())


def evaluate_voc(
    gt: PathLike | Boxes | DataFrame,
    results: PathLike | Boxes | DataFrame,
    *,
    split: Split | None = None,
    iou: float = 0.5,
    yolo: Yolo | None = None,
    score_last: bool = False,
    by_file_name: bool = False,
    layout: Layout | None = None,
    gt_layout: Layout | None = None,
    columns: Mapping[str, str] | None = None,
    gt_columns: Mapping[str, str] | None = None,
    classes: Iterable[str] | None = None,
    common_frames: bool = False,
    as_is: bool = False,
    slices: Iterable[str] = (),
    cutoff: Cutoff = None,
    gate: PathLike | None = None,
    diagnose: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    keep_ledger: bool | None = None,
) -> Result:
    """Score boxes as the Pascal VOC development kit does.

    gt, results: as for `evaluate_coco`.
    split: the images to score, or a file that lists them; by default those of the ground truth.
    """
    return evaluate("voc", **locals())


_NAMES: dict[object, str] = {
    evaluate_kitti: "kitti",
    evaluate_mot: "mot",
    evaluate_kitti_tracking: "kitti-tracking",
    evaluate_coco: "coco",
    evaluate_voc: "voc",
}


def benchmark_name(given: object) -> str | None:
    """The benchmark that a name or one of these functions stands for; None for other callables."""
    if isinstance(given, str):
        return given
    if not callable(given):
        raise DetbenchError("evaluate must be a benchmark's name or a function")
    return next((name for function, name in _NAMES.items() if function is given), None)
