"""One run of a peer, for benchmark.py. The last line printed is JSON with the scores to compare.

python benchmark_peers.py PEER ARGUMENT...
"""

import importlib
import json
import sys
import time
from pathlib import Path


def read_only(gt: str, results: str, split: str) -> dict:
    """The floor for any NumPy program: import it and read the files."""
    importlib.import_module("numpy")
    for frame in Path(split).read_text().split():
        for folder in (gt, results):
            with open(f"{folder}/{frame}.txt") as file:
                file.read()
    return {}


def trackeval(benchmark: str, gt: str, results: str) -> dict:
    import trackeval as te

    config = {
        "TRACKERS_FOLDER": str(Path(results).parent),
        "TRACKERS_TO_EVAL": [Path(results).name],
    }
    config |= {"TRACKER_SUB_FOLDER": "", "GT_FOLDER": gt}
    if benchmark == "mot":
        sequences = dict.fromkeys(path.name for path in Path(gt).iterdir())
        data = te.datasets.MotChallenge2DBox(
            config | {"SKIP_SPLIT_FOL": True, "SEQ_INFO": sequences}
        )
    else:
        data = te.datasets.Kitti2DBox(config)
    outputs = dict.fromkeys(("OUTPUT_SUMMARY", "OUTPUT_DETAILED", "PLOT_CURVES"), False)
    metrics = [te.metrics.HOTA(), te.metrics.CLEAR(), te.metrics.Identity()]
    found = te.Evaluator(outputs | {"LOG_ON_ERROR": None}).evaluate([data], metrics)[0]
    scores = found[data.get_name()][Path(results).name]["COMBINED_SEQ"]["pedestrian"]
    return {
        "pedestrian/COMBINED/HOTA": scores["HOTA"]["HOTA"].mean(),
        "pedestrian/COMBINED/MOTA": scores["CLEAR"]["MOTA"],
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


def coco(package: str, gt: str, results: str) -> dict:
    if package == "pycocotools":
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval
    else:
        module = importlib.import_module(package.replace("-", "_"))
        COCO, COCOeval = module.COCO, module.COCOeval
    truth = COCO(gt)
    load = truth.load_res if package == "hotcoco" else truth.loadRes
    evaluation = COCOeval(truth, load(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    names = "AP AP50 AP75 AP_small AP_medium AP_large AR1 AR10 AR100 AR_small AR_medium AR_large"
    return {
        f"all/{name}": value for name, value in zip(names.split(), evaluation.stats, strict=True)
    }


def rotated_iou(library: str, spread: str) -> dict:
    """A 2,000 x 2,000 matrix, of boxes whose centres lie in a square `spread` metres wide."""
    import numpy as np

    rng = np.random.default_rng(0)
    a, b = rng.uniform([0, 0, 3, 1.5, -3], [float(spread)] * 2 + [5, 2, 3], (2, 2000, 5))
    if library == "none":
        return {}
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
