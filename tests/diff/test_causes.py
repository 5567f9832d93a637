"""Each cause is planted in real results and named, and none is named for plain noise."""

from functools import cache

import numpy as np
import pytest

import detbench
from detbench import Boxes, DetbenchError, geometry

SOURCES = {
    "kitti": "kitti-object/frustum-pointnets-a.zip",
    "kitti in the image": "kitti-object/frustum-pointnets-b.zip",
    "coco": "coco/val2017_100_yolact_base.json",
}


@cache
def _read(path):
    table = detbench.read(path, is_results=True).drop_null()
    return {name: table[name].to_numpy() for name in table.column_names}


@pytest.fixture(params=SOURCES)
def real(request, reference):
    """Real results as the arguments of `Boxes.from_arrays`. KITTI's are of its first 600 frames."""
    table = _read(reference / "data" / SOURCES[request.param])
    rows = {"frame": table["frame"].astype(int), "score": table["score"]}
    rows["label"] = np.array([name.removeprefix("category ") for name in table["class"]])
    rows["box2d"] = np.column_stack([table[name] for name in ("x1", "y1", "x2", "y2")])
    if request.param == "kitti":
        rows["box3d"] = np.column_stack([table[name] for name in [*"xyzhwl", "yaw"]])
    return taken(rows, np.isin(rows["frame"], np.unique(rows["frame"])[:600]))


def taken(rows, kept):
    return {name: values[kept] for name, values in rows.items()}


def noisy(rows, level=1.0, seed=0):
    """Boxes that move by half a per cent of their size, of which a few come and go."""
    random, rows = np.random.default_rng(seed), dict(rows)
    size = len(rows["frame"])
    sides = np.tile(rows["box2d"][:, 2:] - rows["box2d"][:, :2], 2)
    rows["box2d"] = rows["box2d"] + sides * random.normal(0, 0.002 * level, (size, 4))
    rows["score"] = rows["score"] * np.exp(random.normal(0, 0.005 * level, size))
    if "box3d" in rows:
        rows["box3d"] = rows["box3d"] + random.normal(0, 0.002 * level, (size, 7))
    return taken(rows, random.random(size) > 0.002 * level)


def cause_of(old, new, **options):
    result = detbench.diff(Boxes.from_arrays(**old), Boxes.from_arrays(**new), **options)
    return result.details["cause"]


def ranks(rows):
    rank = np.zeros(len(rows["frame"]), int)
    for frame in np.unique(rows["frame"]):
        own = np.flatnonzero(rows["frame"] == frame)
        rank[own[np.argsort(-rows["score"][own])]] = np.arange(len(own))
    return rank


def suppressed(rows, threshold):
    """Greedy non-maximum suppression of the image boxes within each frame and class."""
    kept = []
    for frame in np.unique(rows["frame"]):
        own = np.flatnonzero(rows["frame"] == frame)
        own = own[np.argsort(-rows["score"][own])]
        clash = geometry.iou_2d(rows["box2d"][own], rows["box2d"][own]) > threshold
        clash &= rows["label"][own, None] == rows["label"][own]
        chosen = []
        for place in range(len(own)):
            chosen += [] if clash[place, chosen].any() else [place]
        kept += own[chosen].tolist()
    return taken(rows, kept)


def boxes(change):
    return lambda rows: rows | {"box2d": change(rows["box2d"])}


def scores(change):
    return lambda rows: rows | {"score": change(rows["score"])}


def letterboxed_by_image(rows):
    scale = 0.6 + 0.1 * (rows["frame"] % 4)[:, None]
    return rows | {"box2d": rows["box2d"] * scale + (1 - scale) * (0, 200, 0, 200)}


def shifted_classes(rows):
    names = np.unique(rows["label"])
    if names[0].isdigit():
        return rows | {"label": (rows["label"].astype(int) - 1).astype(str)}
    return rows | {"label": np.roll(names, 1)[names.searchsorted(rows["label"])]}


def one_frame_later(rows):
    frames = np.unique(rows["frame"])
    rows = taken(rows, rows["frame"] < frames[-1])
    return rows | {"frame": frames[frames.searchsorted(rows["frame"]) + 1]}


# How each fault is planted, its code, and words of its message.
FAULTS = {
    "offset": (boxes(lambda b: b + np.array([0, 80, 0, 80])), "scale", "moved by 80 in y"),
    "letterbox": (
        boxes(lambda b: b * (1, 0.75, 1, 0.75) + (0, 60, 0, 60)),
        "scale",
        "scaled by 0.75 in y, then moved by 60 in y",
    ),
    "slight scale": (boxes(lambda b: b * 1.02), "scale", "scaled by 1.02 in x and 1.02 in y"),
    "fractions": (boxes(lambda b: b / 1000), "scale", "scaled by 0.001 in x"),
    "letterbox by image": (letterboxed_by_image, "scale", "in each image"),
    "xywh": (boxes(lambda b: b - np.pad(b[:, :2], ((0, 0), (2, 0)))), "layout", "box_format xywh"),
    "flip": (
        boxes(lambda b: b[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1300, 0, 1300, 0)),
        "layout",
        "mirrored",
    ),
    "yxyx": (boxes(lambda b: b[:, [1, 0, 3, 2]]), "layout", "x and y exchanged"),
    "cap": (lambda rows: taken(rows, ranks(rows) < 5), "box-cap", "capped at 5 boxes"),
    "floor": (
        lambda rows: taken(rows, rows["score"] > np.quantile(rows["score"], 0.2)),
        "score-floor",
        "The candidate has a higher",
    ),
    "halved scores": (scores(lambda s: s / 2), "scores-rescaled", "0.5 times"),
    "per cent": (scores(lambda s: s * 100), "scores-rescaled", "100 times"),
    "sigmoid twice": (scores(lambda s: 1 / (1 + np.exp(-s))), "scores-rescaled", "sigmoid"),
    "classes": (shifted_classes, "classes-shifted", "classes are"),
    "suppression": (lambda rows: suppressed(rows, 0.2), "stronger-nms", "IoU of 0.2"),
    "frames": (
        lambda rows: taken(rows, ~np.isin(rows["frame"], np.unique(rows["frame"])[::6])),
        "frames-missing",
        "The candidate has nothing",
    ),
    "late": (one_frame_later, "frames-shifted", "one higher"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_cause_is_named_with_its_size(real, fault):
    plant, code, words = FAULTS[fault]
    cause = cause_of(real, plant(real))
    assert cause["code"] == code and words in cause["message"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_cause_is_named_through_noise(real, fault):
    plant, code, _ = FAULTS[fault]
    assert cause_of(real, plant(noisy(real)))["code"] == code


@pytest.mark.parametrize("fault", ["offset", "halved scores", "classes", "frames", "xywh"])
def test_a_planted_cause_is_named_at_a_cut_off(real, fault):
    plant, code, _ = FAULTS[fault]
    assert cause_of(real, plant(noisy(real)), cutoff=np.median(real["score"]))["code"] == code


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("suppression", "weaker-nms", "only the candidate"),
        ("cap", "box-cap", "The reference is capped"),
        ("floor", "score-floor", "The reference has a higher"),
    ],
)
def test_a_cause_in_the_reference_is_named_too(real, fault, code, words):
    cause = cause_of(FAULTS[fault][0](real), noisy(real))
    assert cause["code"] == code and words in cause["message"]


@pytest.mark.parametrize("real", ["kitti"], indirect=True)
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda b: b[:, [0, 1, 2, 5, 3, 4, 6]], "size_order lhw"),
        (lambda b: b - np.outer(b[:, 3], [0, 0.5, 0, 0, 0, 0, 0]), "origin center"),
        (lambda b: b * (1, 1, 1, 1, 1, 1, 180 / np.pi), "yaw_unit degrees"),
        (lambda b: b + np.array([0, 0, 0, 0, 0, 0, np.pi]), "yaw_offset 180"),
        (lambda b: b * (1, 1, 1, 1, 1, 1, -1), "turns the other way"),
        (lambda b: b + np.array([0, 0, 2.5, 0, 0, 0, 0]), "moved by 2.5 in z"),
        (lambda b: b * (1.1, 1, 1.1, 1, 1, 1, 1), "scaled by 1.1 in x (right) and 1.1 in z"),
    ],
)
def test_a_3d_layout_that_differs_is_a_finding(real, change, words):
    assert words in cause_of(real, real | {"box3d": change(real["box3d"])})["message"]


@pytest.mark.parametrize("level", [0.1, 1, 5, 30])
def test_plain_noise_has_no_cause(real, level):
    for seed, cutoff in enumerate([None, np.median(real["score"])] * 2):
        assert cause_of(noisy(real, level, seed), noisy(real, level, 9), cutoff=cutoff) is None


def test_noise_at_a_floor_and_random_losses_have_no_cause(real):
    floor, random = np.median(real["score"]), np.random.default_rng(0)
    old, new = (taken(rows, rows["score"] > floor) for rows in (real, noisy(real, 10)))
    assert cause_of(old, new) is None
    for share in (0.003, 0.05, 0.4):
        assert cause_of(real, taken(real, random.random(len(real["score"])) > share)) is None
    names = np.where(random.random(len(real["score"])) < 0.05, real["label"][::-1], real["label"])
    assert cause_of(real, real | {"label": names}) is None


def test_the_default_gate_passes_noise_and_fails_every_fault(real):
    def status(new):
        sides = Boxes.from_arrays(**real), Boxes.from_arrays(**new)
        return detbench.diff(*sides, gate="default").status

    assert status(noisy(real, 3)) == "pass"
    assert {status(plant(noisy(real))) for plant, _, _ in FAULTS.values()} == {"fail"}


def test_two_models_differ_for_no_one_cause(reference):
    for first, second in [
        ("kitti-object/frustum-pointnets-a.zip", "kitti-object/frustum-pointnets-b.zip"),
        ("coco/val2017_100_yolact_base.json", "coco/val2017_100_yolact_resnet50.json"),
    ]:
        result = detbench.diff(reference / "data" / first, reference / "data" / second)
        assert result.details["cause"] is None


def test_results_of_other_frames_are_refused(real):
    frames = np.unique(real["frame"])
    shuffled = np.random.default_rng(0).permutation(frames)[frames.searchsorted(real["frame"])]
    with pytest.raises(DetbenchError, match="no better than chance"):
        cause_of(real, real | {"frame": shuffled})


def test_the_default_gate_measures_scores_on_their_own_scale(real):
    old, new = (Boxes.from_arrays(**r | {"score": 100 * r["score"]}) for r in (real, noisy(real)))
    assert detbench.diff(old, new, gate="default").status == "pass"


def test_waymo_s_detections_have_no_identities(reference):
    results = reference / "data/waymo/kitti-object.pointpillars.bin.gz"
    metrics = detbench.diff(results, results).metrics
    assert metrics["all/kept"] == len(detbench.read(results, is_results=True).drop_null())
    assert "all/id_agreement" not in metrics


@pytest.mark.parametrize(
    "faults", [("letterbox", "floor"), ("letterbox", "classes"), ("floor", "halved scores")]
)
def test_two_faults_are_named_together(real, faults):
    first, second = (FAULTS[fault] for fault in faults)
    message = cause_of(real, second[0](first[0](real)))["message"]
    words = {"letterbox": "letterboxing", "halved scores": "0.5 times"}
    assert all(words.get(fault, FAULTS[fault][2]) in message for fault in faults)


def test_a_floor_below_the_cut_off_hides_no_cause(real):
    new = FAULTS["letterbox"][0](taken(real, real["score"] > np.median(real["score"])))
    assert cause_of(real, new, cutoff=np.quantile(real["score"], 0.7))["code"] == "scale"


def test_a_filter_on_size_is_no_score_floor(real):
    area = (real["box2d"][:, 2:] - real["box2d"][:, :2]).prod(axis=1)
    assert cause_of(real, taken(real, area > np.median(area))) is None


@pytest.mark.parametrize("step", [-1, 1])
def test_tracks_that_are_a_frame_off_are_called_so(reference, step):
    tracks = detbench.read(reference / "data/mot/MOT15-train.SORT.zip", is_results=True).drop_null()
    frames = [tracks["frame"].to_numpy() + step]
    shifted = tracks.set_column(tracks.column_names.index("frame"), "frame", frames)
    cause = detbench.diff(tracks, shifted).details["cause"]
    assert cause["code"] == "frames-shifted" and cause["share"] > 0.95


def test_a_few_boxes_cut_to_whole_pixels_have_no_cause(real):
    is_top = ranks(real) < 5
    for frame in np.unique(real["frame"])[:20]:
        rows = taken(real, (real["frame"] == frame) & is_top)
        assert cause_of(rows, rows | {"box2d": np.trunc(rows["box2d"])}) is None
