"""One's own tracks under a config, and the best tracks that some detections allow."""

import numpy as np
import pytest
from every_format import WRITERS, records, video
from scipy.optimize import linear_sum_assignment
from support import KITTI_TRACKING, MOT, close, refusal, rewritten, scored, write

import detbench
from detbench import DetbenchError, geometry

LABELS, RESULTS = video(["robot", "pallet", "cart"])
TABLES = records(LABELS, False), records(RESULTS, True)


@pytest.mark.parametrize(
    ("command", "options", "key", "flag", "limits"),
    [
        ("mot", {}, "iou", "iou", (0.85, 0.3)),
        ("kitti-tracking", {}, "iou", "iou", (0.85, 0.3)),
        ("kitti-tracking", {"protocol": "3d"}, "iou", "iou", (0.7, 0.1)),
        (
            "kitti-tracking",
            {"protocol": "3d", "similarity": "distance"},
            "max_distance",
            "max_distance",
            (0.1, 3),
        ),
    ],
)
def test_each_class_is_scored_as_it_would_be_alone_and_the_mean_is_theirs(
    command, options, key, flag, limits, tmp_path
):
    limits = dict(zip(("robot", "pallet"), limits, strict=True))
    config = {"classes": {name: {key: limit} for name, limit in limits.items()}}
    result = detbench.evaluate(command, *TABLES, config=config, **options)
    alone = {
        name: detbench.evaluate(
            command, *TABLES, classes=[name], **{flag: limit}, **options
        ).metrics
        for name, limit in limits.items()
    }
    for field in ("HOTA", "MOTA", "IDF1"):
        values = [alone[name][f"{name}/COMBINED/{field}"] for name in limits]
        assert [result.metrics[f"{name}/COMBINED/{field}"] for name in limits] == values
        assert result.metrics[f"class_averaged/COMBINED/{field}"] == close(np.mean(values))
    usual = detbench.evaluate(command, *TABLES, classes=list(limits), **options)
    assert usual.metrics["robot/COMBINED/MOTA"] > result.metrics["robot/COMBINED/MOTA"]
    assert usual.signature != result.signature and "cart/COMBINED/HOTA" not in result.metrics
    detbench.save_run(result, tmp_path / "a.run")
    assert str(detbench.explain(detbench.load_run(tmp_path / "a.run"))) == str(
        detbench.explain(result)
    )


@pytest.mark.parametrize("command", ["mot", "kitti-tracking"])
def test_a_result_on_a_neighbour_is_no_false_positive(command):
    box = {"frame": 1, "id": 1, "x1": 0, "y1": 0, "x2": 50, "y2": 50}
    labels = [box | {"class": "car"}, box | {"class": "bus", "id": 2, "x1": 100, "x2": 150}]
    results = [row | {"class": "car"} for row in labels]
    for neighbours, false in (([], 1), (["bus"], 0)):
        config = {"classes": {"car": {"iou": 0.5, "neighbours": neighbours}}}
        metrics = detbench.evaluate(command, labels, results, config=config).metrics
        assert (metrics["car/COMBINED/CLR_TP"], metrics["car/COMBINED/CLR_FP"]) == (1, false)


def test_one_config_serves_detection_and_tracking(tmp_path):
    text = (
        'levels = "none"\nmetrics = ["3d"]\n[classes.robot]\niou = { 3d = 0.6 }\nloose_iou = 0.1\n'
    )
    config = write(tmp_path / "own.toml", text)
    assert detbench.evaluate_kitti(*TABLES, config=config).metrics["robot/3d/all/AP_all"] > 0
    tracks = detbench.evaluate_kitti_tracking(*TABLES, config=config)
    assert (tracks.signature["similarity"], tracks.signature["thresholds"]) == (
        "3d",
        {"robot": 0.6},
    )


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("mot", {"benchmark": "MOT17"}, "score one class"),
        ("mot", {"classes": ["cart"]}, "none of robot"),
        ("mot", {"iou": 0.7}, "contradict"),
        ("kitti-tracking", {"iou": 0.7}, "contradict"),
        ("kitti-tracking", {"protocol": "ab3dmot"}, "takes no classes"),
        ("kitti-tracking", {"protocol": "3d", "similarity": "distance"}, "no max_distance"),
    ],
)
def test_a_config_that_cannot_be_obeyed_is_refused(command, options, words):
    with pytest.raises(DetbenchError, match=words):
        detbench.evaluate(command, *TABLES, config={"classes": {"robot": {"iou": 0.5}}}, **options)


def perfect_tracks(labels, results, least):
    """The results that SciPy assigns to labels, under those labels' ids."""
    tracks = []
    for frame in {box.frame for box in results}:
        gt, dt = ([box for box in side if box.frame == frame] for side in (labels, results))
        iou = geometry.iou_2d([box.image for box in gt], [box.image for box in dt])
        iou[iou < least] = 0
        pairs = zip(*linear_sum_assignment(iou, maximize=True), strict=True)
        tracks += [dt[j]._replace(id=gt[i].id) for i, j in pairs if iou[i, j]]
    return tracks


@pytest.mark.parametrize("seed", range(3))
def test_the_best_figures_are_those_of_a_perfect_tracker(seed, tmp_path):
    labels, results = video(seed=seed)
    random = np.random.default_rng(seed)
    shifts = random.normal(0, 20, len(results))
    results = [
        b._replace(image=tuple(np.add(b.image, [s, 0, s, 0])))
        for b, s in zip(results, shifts, strict=True)
    ]
    write_mot = WRITERS["mot"].write
    gt = write_mot(tmp_path / "gt", labels, False)
    detections = write_mot(tmp_path / "det", [box._replace(id=-1) for box in results], True)

    def tracked(least):
        path = write_mot(tmp_path / "tracks", perfect_tracks(labels, results, least), True)
        return detbench.evaluate_mot(gt, path, as_is=True).metrics

    best = scored("voc", gt, detections)["best_tracks"]["pedestrian"]
    hota = [tracked(least / 20)["pedestrian/COMBINED/HOTA"] for least in range(1, 11)]
    assert best["HOTA"] == close(max(hota), 1e-9)
    assert best["MOTA"] == close(tracked(0.5)["pedestrian/COMBINED/MOTA"])


@pytest.mark.parametrize(
    ("detection", "tracking", "sides", "name"),
    [("voc", "mot", MOT, "pedestrian"), ("kitti", "kitti-tracking", KITTI_TRACKING, "Car")],
)
def test_no_tracker_does_better_with_its_own_boxes_and_the_same_labels_count(
    detection, tracking, sides, name
):
    best = scored(detection, *sides)["best_tracks"][name]
    metrics = scored(tracking, *sides)["metrics"]
    assert best["labels"] == metrics[f"{name.lower()}/COMBINED/GT_Dets"]
    for field in ("HOTA", "MOTA"):
        assert metrics[f"{name.lower()}/COMBINED/{field}"] < best[field] <= 1


def test_detections_are_refused_as_tracks_and_scored_where_the_refusal_points(tmp_path):
    detections = rewritten(MOT[1], tmp_path, lambda row: [row[0], -1, *row[2:]], ",")
    assert "`detbench voc`" in refusal("mot", MOT[0], detections)
    assert scored("voc", MOT[0], detections)["metrics"] == scored("voc", *MOT)["metrics"]


@pytest.mark.parametrize("command", ["voc", "coco", "kitti"])
def test_a_detection_on_a_distractor_is_not_false(command, tmp_path):
    # A pedestrian, a static person and a car, each with a detection. Only the car's is false.
    gt = write(
        tmp_path / "gt.txt", "1,1,0,0,50,90,1,1,1\n1,2,100,0,50,90,0,7,1\n1,3,200,0,50,90,0,3,1\n"
    )
    rows = [
        f"1,-1,{left},0,50,90,{score},-1,-1,-1\n"
        for left, score in ((0, 0.7), (100, 0.8), (200, 0.9))
    ]
    metrics = scored(command, gt, write(tmp_path / "det.txt", "".join(rows)))["metrics"]
    key = {"voc": "all/AP_all", "coco": "all/AP50", "kitti": "Pedestrian/bbox/easy/AP_all"}[command]
    assert metrics[key] == 0.5


def test_tracks_without_a_class_are_of_the_labels_only_one(tmp_path):
    solid = "1.5 1.6 4 0 1.6 20 0"
    labels = (f"{frame} 1 Car 0 0 0 {frame} 100 {80 + frame} 160 {solid}\n" for frame in range(10))
    tracks = (
        f"{frame + 1},7,{frame},100,80,60,0.9,-1,-1,-1\n" for frame in range(10) if frame != 4
    )
    sides = (
        write(tmp_path / "gt/0000.txt", "".join(labels)),
        write(tmp_path / "dt/0000.txt", "".join(tracks)),
    )
    assert scored("kitti-tracking", *sides)["metrics"]["car/COMBINED/MOTA"] == 0.9
