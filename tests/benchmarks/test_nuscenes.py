"""nuScenes' rules against a naive twin and against arithmetic, and on data of one's own."""

import math

import naive_nuscenes as naive
import numpy as np
import pytest
from support import (
    CONFIGS,
    LIDAR,
    NUSCENES,
    NUSCENES_TRACKING,
    advice,
    assert_has,
    close,
    codes,
    followed,
    refusal,
    scored,
    write,
)

import detbench

AXES = detbench.Layout(axes="lidar", origin="center", size_order="lwh")
CARS = {"classes": {"car": {}}}


def table(frames, **more):
    rows = [(at, box) for at, frame in enumerate(frames) for box in frame]
    return detbench.Boxes.from_arrays(
        [at for at, _ in rows],
        [box.get("class", "car") for _, box in rows],
        frames=range(len(frames)),
        box3d=[[box["x"], box["y"], 0, 4, 2, 1.5, box.get("yaw", 0)] for _, box in rows],
        velocity=[[box.get("v", 0), 0] for _, box in rows],
        score=[box.get("score", 1) for _, box in rows],
        **{name: [box.get(name, 0) for _, box in rows] for name in more.get("columns", ())},
    )


def evaluate(name, gt, results, config=CARS, **options):
    return detbench.evaluate(
        name, gt, results, config=config, layout=AXES, gt_layout=AXES, **options
    )


def crowd(random, frames, most):
    """On a coarse grid and with few scores, so that distances and scores often tie."""
    return [
        [
            {"x": random.integers(12) / 2, "y": random.integers(6) / 2}
            | {"score": random.integers(1, 9) / 8, "v": random.choice([0, 1, 2.5, math.nan])}
            for _ in range(random.integers(most))
        ]
        for _ in range(frames)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_detection_and_its_resamples_equal_the_twin(seed):
    random = np.random.default_rng(seed)
    labels, results = crowd(random, 8, 6), crowd(random, 8, 9)
    found = evaluate("nuscenes", table(labels), table(results))
    for limit in (0.5, 1.0, 4.0):
        assert found.metrics[f"car/AP_{limit}m"] == close(
            naive.detection(labels, results, limit)[0]
        )
    keys = ("car/AP_2.0m", "car/ATE", "car/AVE")
    assert [found.metrics[key] for key in keys] == close(naive.detection(labels, results, 2))

    # With distinct scores, a weight on a frame is the same as that many copies of it.
    for box in (box for frame in results for box in frame):
        box["score"] = random.random()
    ledger = evaluate("nuscenes", table(labels), table(results)).ledgers[""]
    weights = random.integers(3, size=(3, 8))
    resampled = ledger.resample(weights)
    for row, own in enumerate(weights):
        sides = [[side[at] for at in np.repeat(range(8), own)] for side in (labels, results)]
        assert [resampled[key][row] for key in keys] == close(naive.detection(*sides, 2))


def wandering(random, frames, ids, times):
    paths = random.uniform(0, 6, (ids, 2)) + random.normal(0, 0.5, (frames, ids, 2)).cumsum(axis=0)
    return [
        [
            {"x": x, "y": y, "id": own, "score": random.random(), "timestamp": times[at]}
            for own, (x, y) in enumerate(paths[at])
            if random.random() < 0.75 or own == 0
        ]
        for at in range(frames)
    ]


@pytest.mark.parametrize("devkit", ["1.1", "1.2"])
@pytest.mark.parametrize("seed", range(4))
def test_tracking_equals_the_twin(seed, devkit):
    random, scenes, gt, results = np.random.default_rng(seed), [], {}, {}
    for name in "ab":
        times = random.integers(400_000, 600_000, 14).cumsum().tolist()
        sides = wandering(random, 14, 5, times), wandering(random, 14, 7, times)
        scenes.append([naive.prepared(side, times) for side in sides])
        gt[name] = table(sides[0], columns=("id", "timestamp"))
        results[name] = table(sides[1], columns=("id",))
    found = evaluate("nuscenes-tracking", gt, results, devkit=devkit).metrics
    assert_has(found, {f"car/{k}": v for k, v in naive.tracking(scenes, devkit == "1.1").items()})


def test_resampled_scenes_come_near_to_scoring_them_afresh(reference):
    data = reference / "data/nuscenes"
    files = data / "synthetic.gt.zip", data / "synthetic.tracks.zip"
    ledger = detbench.evaluate("nuscenes-tracking", *files).ledgers[""]
    weights = np.eye(len(ledger.units), dtype=np.int64)
    for scene, resampled in zip(ledger.units, ledger.resample(weights)["car/AMOTA"], strict=True):
        afresh = detbench.evaluate("nuscenes-tracking", *files, subset=[scene], diagnose=False)
        # One step of the 40 recalls.
        assert resampled == pytest.approx(afresh.metrics["car/AMOTA"], abs=1 / 40)


def test_hota_and_idf1_by_centre_distance():
    labels = [[{"x": 0, "y": 0, "id": 1}]] * 4
    results = [[{"x": 0.9, "y": 0, "id": at // 2}] for at in range(4)]
    sides = (table(side, columns=("id",)) for side in (labels, results))
    found = evaluate("nuscenes-tracking", *sides).metrics
    # The similarity, 1 - 0.9 / 4, passes 15 of the 19 thresholds. Each track covers half.
    expected = {"DetA": 15 / 19, "AssA": 0.5 * 15 / 19, "HOTA": 0.5**0.5 * 15 / 19, "IDF1": 0.5}
    assert_has(found, {f"all/unofficial/{name}": value for name, value in expected.items()})


@pytest.mark.parametrize("name", ["nuscenes", "nuscenes-tracking"])
def test_slices_are_seen_from_the_ego_vehicle(name):
    # It stands at (100, 200) and looks along y. One car is 10 m ahead, and one 25 m to its right.
    ego = {"class": "ego_pose", "x": 100, "y": 200, "yaw": math.pi / 2}
    ahead, right = {"x": 100, "y": 210, "v": 9, "id": 1}, {"x": 125, "y": 200, "id": 2}
    gt = table([[ego, ahead | {"points": 80}, right | {"points": 3}]], columns=("id", "points"))
    lane = "region=POLYGON ((-2 0, 2 0, 2 50, -2 50, -2 0))"
    slices = ["distance", "speed", "points", lane]
    found = evaluate(name, gt, table([[ahead]], columns=("id",)), slices=slices).metrics
    key = "all/mAP" if name == "nuscenes" else "all/AMOTA"
    expected = dict.fromkeys(("distance=0-15", "speed=5+", "points=50+", "region=roi"), 1)
    expected |= dict.fromkeys(("distance=15-30", "speed=0-0.5", "points=0-5"), 0)
    assert_has(found, {f"{key}@{k}": v for k, v in (expected | {"distance=30+": None}).items()})


def test_a_tag_may_name_a_scene(tmp_path):
    tags = write(tmp_path / "tags.csv", "scene,weather\nscene-0012,rain\nscene-0013,rain\n")
    for name, files, key, units in (
        ("nuscenes", NUSCENES, "car/AP", [f"s{s}-{at}" for s in (12, 13) for at in range(5)]),
        ("nuscenes-tracking", NUSCENES_TRACKING, "car/AMOTA", ["scene-0012", "scene-0013"]),
    ):
        sliced = detbench.evaluate(name, *files, slices=[f"tags={tags}"]).metrics
        alone = detbench.evaluate(name, *files, subset=units).metrics
        assert sliced[f"{key}@weather=rain"] == close(alone[key])


def test_intervals_resample_scenes():
    result = detbench.evaluate("nuscenes", *NUSCENES)
    notes = {note.code: note.message for note in detbench.compare(result, result).notes}
    assert "resamples of 6 scenes" in notes["interval"] and "--groups" not in notes["interval"]


def test_own_classes_errors_and_distances():
    labels = [[{"x": 5, "y": 0, "class": "cart"}, {"x": 5, "y": 9, "class": "post"}]]
    results = [[{"x": 5.25, "y": 0, "yaw": math.pi - 0.5, "class": "cart"}]]
    classes = {"cart": {"half_turn": True}, "post": {"range": 8, "errors": ["ATE"]}}
    config = {
        "classes": classes,
        "distances": [0.2, 0.3],
        "distance": 0.3,
        "errors": ["ATE", "AOE"],
    }
    found = evaluate("nuscenes", table(labels), table(results), config)
    # The post is out of range, so it has AP 0 and an ATE of 1.
    expected = {
        "cart/AP": 0.5,
        "all/mAP": 0.25,
        "all/mATE": 0.625,
        "all/mAOE": 0.5,
        "post/AOE": None,
    }
    assert_has(found.metrics, expected | {"all/NDS": (5 * 0.25 + 0.375 + 0.5) / 7})
    ceiling = next(note.message for note in found.notes if note.code == "absent-classes")
    assert f"cannot pass 50.0 here, nor NDS {100 * (2.5 + 0.5 + 1) / 7:.1f}" in ceiling
    assert found.signature["distances"] == [0.2, 0.3]


def test_text_files_without_velocities_say_what_holds_nds_down(tmp_path):
    assert not codes(scored("nuscenes", *LIDAR, "--config", CONFIGS / "centre-distance.toml"))
    config = write(tmp_path / "own.toml", "[classes.Vehicle]")
    found = scored("nuscenes", *LIDAR, "--config", config, "--text-format", "openpcdet")
    assert "AVE is 1" in advice(found, "no-velocity") and found["metrics"]["all/mAVE"] == 1
    own = followed("own-classes", "nuscenes", *LIDAR)["metrics"]
    assert own["Vehicle/AP"] == found["metrics"]["Vehicle/AP"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("distances = [1.0]", "one of the distances"),
        ("distances = [2, 2]", "twice"),
        ("[classes.car]\nrange = -1", "range"),
        ('errors = ["APE"]', "APE"),
        ("rnage = 3", "unknown field"),
    ],
)
def test_a_wrong_config_is_refused(text, cause, tmp_path):
    assert cause in refusal("nuscenes", *NUSCENES, "--config", write(tmp_path / "c.toml", text))


def test_own_classes_under_kitti_rules_have_a_mean():
    labels = [[{"x": 5 * at, "y": 0, "class": name} for at, name in enumerate("aabc")]]
    results = [[labels[0][0], labels[0][2]]]
    config = {"classes": {name: {"iou": 0.5} for name in "abcd"}, "levels": "none"}
    found = evaluate("kitti", table(labels), table(results), config)
    # Half of a, all of b and none of c; d has no label.
    assert found.metrics["all/3d/all/AP_all"] == close((0.5 + 1 + 0) / 3)
    assert "mean" in str(found)


def test_a_frame_without_the_ego_pose_of_the_others_is_refused():
    ego, car = {"class": "ego_pose", "x": 500, "y": 0}, {"x": 505, "y": 0}
    with pytest.raises(detbench.DetbenchError, match="frame 1 has no label of class ego_pose"):
        evaluate("nuscenes", table([[ego, car], [car]]), table([[car], []]))
