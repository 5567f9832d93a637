"""One run of a peer, or of detbench's Python API, for benchmark.py.

    python benchmark_peers.py FUNCTION ARGUMENT...

The last line printed is JSON with the scores to compare, and `seconds` if the call timed itself.
Each function imports its own packages, since they are in different environments and are timed.
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path

COCO_STATS = "AP AP50 AP75 AP_small AP_medium AP_large AR1 AR10 AR100 AR_small AR_medium AR_large"


def trackeval(benchmark: str, gt: str, results: str) -> dict:
    import trackeval as te

    tracker = Path(results)
    config = {"GT_FOLDER": gt, "TRACKER_SUB_FOLDER": ""}
    config |= {"TRACKERS_FOLDER": str(tracker.parent), "TRACKERS_TO_EVAL": [tracker.name]}
    if benchmark == "mot":
        config |= {"SKIP_SPLIT_FOL": True, "SEQ_INFO": dict.fromkeys(os.listdir(gt))}
        data = te.datasets.MotChallenge2DBox(config)
    elif benchmark == "mots":
        data = te.datasets.KittiMOTS(config | {"SPLIT_TO_EVAL": "val"})
    elif benchmark == "bdd100k":
        data = te.datasets.BDD100K(config)
    else:
        data = te.datasets.Kitti2DBox(config)
    outputs = dict.fromkeys(("OUTPUT_SUMMARY", "OUTPUT_DETAILED", "PLOT_CURVES"), False)
    metrics = [te.metrics.HOTA(), te.metrics.CLEAR(), te.metrics.Identity()]
    found = te.Evaluator(outputs | {"LOG_ON_ERROR": None}).evaluate([data], metrics)[0]
    scores = found[data.get_name()][tracker.name]["COMBINED_SEQ"]["pedestrian"]
    own_name, its_name = ("sMOTSA", "sMOTA") if benchmark == "mots" else ("MOTA", "MOTA")
    return {
        "pedestrian/COMBINED/HOTA": scores["HOTA"]["HOTA"].mean(),
        f"pedestrian/COMBINED/{own_name}": scores["CLEAR"][its_name],
        "pedestrian/COMBINED/IDF1": scores["Identity"]["IDF1"],
    }


def motrics(gt: str, results: str) -> dict:
    """Only its IDTP is compared: its CLEAR counts differ from TrackEval's."""
    import motrics as mt

    true = 0
    for sequence in Path(gt).iterdir():
        labels = mt.load_motchallenge_gt(sequence / "gt/gt.txt")
        tracks = mt.load_motchallenge(Path(results, f"{sequence.name}.txt"))
        gt_ids, gt_boxes, ids, boxes = mt.preprocess_motchallenge(labels, tracks)
        found = mt.evaluate(mt.Frames(ids=gt_ids, boxes=gt_boxes), mt.Frames(ids=ids, boxes=boxes))
        true += found.identity.idtp
    return {"pedestrian/COMBINED/IDTP": true}


def motrics_masks(gt: str, results: str) -> dict:
    import motrics as mt

    true = dict.fromkeys(("car", "pedestrian"), 0)
    for path in Path(gt, "label_02").iterdir():
        labels, regions = mt.load_kitti_mots_gt(path)
        tracks = mt.load_kitti_mots(Path(results, path.name))
        for name in true:
            frames = mt.preprocess_kitti_mots(labels, tracks, name, ignore_regions=regions)
            mt.compute_clear_from_similarity(*frames)
            mt.compute_hota_from_similarity(*frames)
            true[name] += mt.compute_identity_from_similarity(*frames).idtp
    return {f"{name}/COMBINED/IDTP": value for name, value in true.items()}


def _coco_scores(scorer) -> dict:
    return {f"all/{n}": value for n, value in zip(COCO_STATS.split(), scorer.stats, strict=True)}


def coco_in_rust(package: str, gt: str, results: str, iou_type: str) -> dict:
    """Given paths, these packages read the files without making Python objects."""
    module = importlib.import_module(package.replace("-", "_"))
    truth = module.COCO(gt)
    scorer = module.COCOeval(truth, truth.loadRes(results), iou_type)
    scorer.run()
    return _coco_scores(scorer)


def _evaluate_in_batches(scorer, size: int = 8) -> None:
    """As training loops do it: a few images at a time, with `evalImgs` put together at the end."""
    import copy

    import numpy as np

    params, blocks = scorer.params, []
    images = params.imgIds
    for start in range(0, len(images), size):
        params.imgIds = images[start : start + size]
        scorer.evaluate()
        blocks.append(np.asarray(scorer.evalImgs).reshape(-1, len(params.imgIds)))
    scorer.evalImgs, params.imgIds = list(np.hstack(blocks).ravel()), images
    scorer._paramsEval = copy.deepcopy(params)


def cocoeval(module: str, pattern: str, gt: str, results: str) -> dict:
    """pycocotools' scorer or our drop-in for it. Both load the files with the same class."""
    import zlib

    from pycocotools.coco import COCO

    truth = COCO(gt)
    scorer = importlib.import_module(module).COCOeval(truth, truth.loadRes(results), "bbox")
    start = time.perf_counter()
    _evaluate_in_batches(scorer) if pattern == "batched" else scorer.evaluate()
    scorer.accumulate()
    seconds = time.perf_counter() - start
    scorer.summarize()
    arrays = b"".join(scorer.eval[name].tobytes() for name in ("precision", "recall", "scores"))
    return {"seconds": seconds, "checksum": zlib.crc32(arrays), **_coco_scores(scorer)}


def lvis(package: str, gt: str, results: str, iou_type: str) -> dict:
    if package == "lvis":
        import numpy

        # The package's last release is older than the removal of this name.
        numpy.float = float  # noqa: NPY001
    module = importlib.import_module(package)
    truth = module.LVIS(gt)
    # hotcoco has an LVISResults too, but its own loader is faster.
    found = module.LVISResults(truth, results) if package == "lvis" else truth.load_res(results)
    evaluation = module.LVISEval(truth, found, iou_type)
    evaluation.run()
    return {f"all/{name}": evaluation.get_results()[name] for name in ("AP", "AP50", "APc", "APf")}


def nuscenes(root: str, results: str) -> dict:
    from tempfile import TemporaryDirectory

    from nuscenes import NuScenes
    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.detection.evaluate import DetectionEval

    given = NuScenes("v1.0-trainval", root, False), config_factory("detection_cvpr_2019")
    with TemporaryDirectory() as out:
        found = DetectionEval(*given, results, "val", out, False).main(render_curves=False)
    return {"all/NDS": found["nd_score"], "all/mAP": found["mean_ap"]}


def nuscenes_tracking(root: str, results: str) -> dict:
    from tempfile import TemporaryDirectory

    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.tracking.evaluate import TrackingEval

    with TemporaryDirectory() as out:
        given = config_factory("tracking_nips_2019"), results, "val", out, "v1.0-trainval", root
        found = TrackingEval(*given, verbose=False).main(render_curves=False)
    return {f"all/{name.upper()}": found[name] for name in ("amota", "amotp", "mota", "ids")}


def av2(split: str, results: str) -> dict:
    import pandas as pd
    from av2.evaluation.detection.eval import evaluate
    from av2.evaluation.detection.utils import DetectionCfg

    logs = sorted(Path(split).glob("*/annotations.feather"))
    gt = pd.concat([pd.read_feather(path).assign(log_id=path.parent.name) for path in logs])
    config, cores = DetectionCfg(dataset_dir=Path(split)), len(os.sched_getaffinity(0))
    table = evaluate(pd.read_feather(results), gt, config, cores)[2]
    scores = table.rename({"AVERAGE_METRICS": "all"}).stack()
    return {"/".join(key): value for key, value in scores.items()}


def _column_sums(boxes, start: float) -> dict:
    seconds = time.perf_counter() - start
    return {"seconds": seconds} | {str(at): total for at, total in enumerate(abs(boxes).sum(0))}


def waymo_by_scan(results: str) -> dict:
    from detbench.formats.folders import one_file
    from detbench.formats.waymo import Wanted, read_objects

    start = time.perf_counter()
    return _column_sums(read_objects([one_file(results)], Wanted()).columns["box3d"], start)


def waymo_by_protobuf(results: str) -> dict:
    from operator import attrgetter

    import numpy as np

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from waymo_files import Objects

    sides = attrgetter("x", "y", "z", "length", "width", "height", "heading")
    others = attrgetter("label.type", "score", "zone", "context", "time")
    start = time.perf_counter()
    objects = Objects.FromString(Path(results).read_bytes()).objects
    rows = [(sides(each.label.box), others(each)) for each in objects]
    return _column_sums(np.array([box for box, _ in rows]), start)


def rotated_iou(library: str, spread: str) -> dict:
    """A 2,000 x 2,000 matrix, of boxes whose centres lie in a square `spread` metres wide."""
    import numpy as np

    rng = np.random.default_rng(0)
    a, b = rng.uniform([0, 0, 3, 1.5, -3], [float(spread)] * 2 + [5, 2, 3], (2, 2000, 5))
    if library == "detbench":
        from detbench.geometry import iou_bev

        start = time.perf_counter()
        return {"sum": iou_bev(a, b).sum(), "seconds": time.perf_counter() - start}
    import shapely

    def polygons(boxes: np.ndarray) -> np.ndarray:
        x, y, length, width, angle = boxes.T[..., None]
        u, v = length / 2 * [1, -1, -1, 1], width / 2 * [1, 1, -1, -1]
        cos, sin = np.cos(angle), np.sin(angle)
        return shapely.polygons(np.stack([x + u * cos - v * sin, y + u * sin + v * cos], axis=-1))

    start = time.perf_counter()
    first, second = polygons(a), polygons(b)
    shared = np.array([shapely.area(shapely.intersection(each, second)) for each in first])
    matrix = shared / (shapely.area(first)[:, None] + shapely.area(second) - shared)
    return {"sum": matrix.sum(), "seconds": time.perf_counter() - start}


def kitti_in_memory(gt: str, results: str, split: str) -> dict:
    """detbench in a running process: from flat arrays, checks included, to a result."""
    import numpy as np

    import detbench

    frames, sides = Path(split).read_text().split(), []
    for folder in (gt, results):
        lines = {frame: Path(folder, f"{frame}.txt").read_text().splitlines() for frame in frames}
        rows = np.array([[frame, *line.split()] for frame in frames for line in lines[frame]])
        values = rows[:, 2:].astype(float)
        columns = {"frame": rows[:, 0].astype(int), "label": rows[:, 1], "alpha": values[:, 2]}
        columns |= {"box2d": values[:, 3:7], "box3d": values[:, [10, 11, 12, 7, 8, 9, 13]]}
        states = {"truncation": values[:, 0], "occlusion": values[:, 1]}
        sides.append(columns | (states if folder == gt else {"score": values[:, 14]}))
    numbers, seconds = [int(frame) for frame in frames], []
    for _ in range(6):
        start = time.perf_counter()
        tables = [detbench.Boxes.from_arrays(frames=numbers, **side) for side in sides]
        result = detbench.evaluate_kitti(*tables, layout=detbench.Layout(size_order="lhw"))
        seconds.append(time.perf_counter() - start)
    return {"seconds": np.median(seconds[1:]), **result.metrics}


if __name__ == "__main__":
    scores = globals()[sys.argv[1]](*sys.argv[2:])
    print("\n" + json.dumps({key: float(value) for key, value in scores.items()}))
