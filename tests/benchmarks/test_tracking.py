import csv
import shutil
from collections import Counter

import numpy as np
import pytest
import trackeval
from scipy.optimize import linear_sum_assignment
from support import (
    CASES,
    KITTI_TRACKING,
    MOT,
    SAMPLES,
    as_is,
    assert_has,
    close,
    codes,
    refusal,
    refused_for,
    rewritten,
    scored,
    write,
)

import detbench
from detbench.kernels.assignment import assign_frames, largest_total


def tied_matrix(rng):
    shape = rng.integers(1, 9, 2)
    return rng.choice([0.25, 0.5, 0.6, 1.0], shape) * (rng.random(shape) < rng.random())


@pytest.mark.parametrize("seed", range(4))
def test_the_solver_picks_scipys_pairs_ties_included(seed):
    rng = np.random.default_rng(seed)
    for _ in range(1500):
        weights = tied_matrix(rng) + (seed == 3) * rng.random()
        row, column = np.nonzero(weights)
        chosen = assign_frames(
            [0, len(row)], row, column, weights[row, column], *np.array([weights.shape]).T
        )
        expected = [
            pair for pair in zip(*linear_sum_assignment(-weights), strict=True) if weights[pair]
        ]
        assert list(zip(row[chosen], column[chosen], strict=True)) == expected


def test_the_sparse_solver_reaches_scipys_total():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        shape = rng.integers(1, 25, 2)
        weights = rng.integers(1, 9, shape) * (rng.random(shape) < rng.random())
        row, column = np.nonzero(weights)
        offsets = np.searchsorted(row, np.arange(shape[0] + 1))
        total, _ = largest_total(offsets, column, weights[row, column], shape[1])
        assert total == weights[linear_sum_assignment(-weights)].sum()


def random_rows(rng, ids, is_truth):
    """Boxes on a coarse grid, so that IoUs tie and sit on the thresholds."""
    rows = [
        [
            frame,
            item,
            *(rng.integers(4, size=2) * 10),
            30,
            40,
            rng.random() < 0.9 or not is_truth,
            rng.choice([1, 1, 1, 1, 2, 3, 6, 7]) if is_truth else -1,
            1,
        ]
        for frame in range(1, 13)
        for item in rng.permutation(ids)[: rng.integers(ids + 1)]
    ]
    return np.array(rows, float)


def trackeval_keys(data, sequences):
    metrics = [
        trackeval.metrics.HOTA(),
        trackeval.metrics.CLEAR(),
        trackeval.metrics.Identity(),
        trackeval.metrics.Count(),
    ]
    loaded = {
        name: data.get_preprocessed_seq_data(data.get_raw_seq_data("t", name), "pedestrian")
        for name in sequences
    }
    keys = {}
    for metric in metrics:
        found = {name: metric.eval_sequence(each) for name, each in loaded.items()}
        found["COMBINED"] = metric.combine_sequences(found)
        keys |= {
            f"pedestrian/{n}/{f}": np.mean(v)
            for n, fields in found.items()
            for f, v in fields.items()
        }
    return keys


@pytest.mark.parametrize("seed", range(30))
def test_random_scenes_agree_with_trackeval(seed, tmp_path):
    rng, benchmark = np.random.default_rng(seed), ["MOT15", "MOT17", "MOT20"][seed % 3]
    gt, results = ({name: random_rows(rng, 6, side) for name in "ab"} for side in (True, False))
    for name in gt:
        np.savetxt(write(tmp_path / f"gt/{name}/gt/gt.txt", ""), gt[name], "%d", ",")
        np.savetxt(write(tmp_path / f"t/data/{name}.txt", ""), results[name], "%d", ",")
        write(tmp_path / f"gt/{name}/seqinfo.ini", "[Sequence]\nseqLength=12\n")
    config = {
        "GT_FOLDER": str(tmp_path / "gt"),
        "TRACKERS_FOLDER": str(tmp_path),
        "TRACKERS_TO_EVAL": ["t"],
    }
    config |= {"SKIP_SPLIT_FOL": True, "SEQ_INFO": dict.fromkeys(gt), "BENCHMARK": benchmark}
    expected = trackeval_keys(trackeval.datasets.MotChallenge2DBox(config), gt)
    assert detbench.evaluate_mot(
        tmp_path / "gt", tmp_path / "t", benchmark=benchmark
    ).metrics == close(expected)
    timeless = {key: value for key, value in expected.items() if "rame" not in key}
    assert_has(detbench.evaluate_mot(gt, results, benchmark=benchmark).metrics, timeless)


@pytest.mark.parametrize("seed", range(10))
def test_random_kitti_scenes_agree_with_trackeval(seed, tmp_path):
    rng = np.random.default_rng(seed)
    kinds = ["Pedestrian"] * 4 + ["Person", "Car", "DontCare"]
    for path, names in (("gt/label_02", kinds), ("t/data", kinds[:-1])):
        lines = [
            f"{frame - 1:.0f} {item:.0f} {rng.choice(names)} {rng.choice([0, 0, 0, 1])} "
            f"{rng.integers(4)} 0 {x} {y} {x + 30} {y + rng.choice([25, 40])} 1 1 1 0 0 0 0"
            for frame, item, x, y in random_rows(rng, 7, False)[:, :4]
        ]
        write(tmp_path / path / "0000.txt", "\n".join(lines))
    write(tmp_path / "gt/evaluate_tracking.seqmap.training", "0000 empty 000000 000012\n")
    folders = {"GT_FOLDER": str(tmp_path / "gt"), "TRACKERS_FOLDER": str(tmp_path)}
    data = trackeval.datasets.Kitti2DBox(folders | {"TRACKERS_TO_EVAL": ["t"]})
    found = detbench.evaluate_kitti_tracking(tmp_path / "gt", tmp_path / "t")
    assert_has(found.metrics, trackeval_keys(data, ["0000"]))


def test_every_usual_layout_gives_the_same(tmp_path):
    expected = scored("mot", *MOT)["metrics"]
    shutil.copytree(MOT[0], tmp_path / "tree/gt/MOT17-train")
    write(tmp_path / "tree/gt/MOT20-train/other/gt/gt.txt", "1,1,0,0,9,9,1,1,1")
    write(tmp_path / "tree/gt/seqmaps/MOT17-train.txt", "name\n")
    shutil.copytree(MOT[1], tmp_path / "tree/steady/data")
    write(tmp_path / "tree/steady/pedestrian_summary.txt", "HOTA\n1\n")
    shutil.make_archive(tmp_path / "zipped/data", "zip", MOT[1])
    zipped = shutil.make_archive(tmp_path / "gt", "zip", tmp_path / "tree")
    for gt, results in [("tree/gt", "tree/steady"), (zipped, "zipped")]:
        assert scored("mot", tmp_path / gt, tmp_path / results)["metrics"] == expected
    bare = scored(
        "mot",
        MOT[0] / "street-2/gt/gt.txt",
        shutil.copy(MOT[1] / "street-2.txt", tmp_path / "x.txt"),
    )
    assert_has(
        bare["metrics"], {key: value for key, value in expected.items() if "street-2" in key}
    )


def test_six_columns_are_enough(tmp_path):
    results = rewritten(MOT[1], tmp_path, lambda row: row[:6], ",")
    assert scored("mot", MOT[0], results) == scored("mot", *MOT)


def test_frames_from_zero_stop_until_the_offset_is_given(tmp_path):
    results = rewritten(MOT[1], tmp_path, lambda row: [int(row[0]) - 1, *row[1:]], ",")
    assert "--frame-offset 1" in refusal("mot", MOT[0], results)
    assert (
        scored("mot", MOT[0], results, "--frame-offset", 1)["metrics"]
        == scored("mot", *MOT)["metrics"]
    )
    assert "has frames 1 to 30" in refusal("mot", *MOT, "--frame-offset", 9)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("1,5,0,0,9,9\n\n2,5,0,0,9,9\n1,5,3,3,9,9", "lines 1 and 4: id 5 is in frame 1 twice"),
        ("1,-1,0,0,9,9\n1,-1,3,3,9,9\n1,4,3,3,9,9", "2 such boxes"),
        ("1,-1,0,0,9,9\n1,-1,3,3,9,9", "`detbench voc` gives their AP"),
        ("1.5,1,0,0,9,9", "line 1: field 1 (frame) is 1.5, not a whole number"),
        ("1,1,0,0,9,9,1,-1\n2,1,0,0,9,9", "line 2: has 6 fields"),
    ],
)
def test_bad_tracks_are_named(rows, words, tmp_path):
    assert words in refusal(
        "mot", write(tmp_path / "gt.txt", "1,1,0,0,9,9"), write(tmp_path / "t.txt", rows)
    )


def test_a_sequence_without_results_is_refused_or_counts_as_missed(tmp_path):
    results = shutil.copytree(MOT[1], tmp_path / "results")
    (results / "street-3.txt").unlink()
    assert "street-3" in refused_for("partial-results", "mot", MOT[0], results)
    found = as_is("mot", MOT[0], results)
    labels = len((MOT[0] / "street-3/gt/gt.txt").read_text().splitlines())
    assert found["metrics"]["pedestrian/street-3/CLR_FN"] == labels
    assert "partial-results" in codes(found)


def test_the_rules_and_what_they_removed_are_printed():
    case = CASES / "mot/distractor_classes"
    found = scored("mot", case / "gt", case / "tracker")
    rows = len((case / "tracker/seq.txt").read_text().splitlines())
    removed = rows - found["metrics"]["pedestrian/COMBINED/Dets"]
    assert removed and f"removed {removed} tracker boxes" in found["notes"][-1]["message"]
    assert found["signature"]["benchmark"] == "MOT17"


def test_val_half_file_beside_an_unchanged_seqinfo(tmp_path):
    write(tmp_path / "gt/a/seqinfo.ini", "[Sequence]\nseqLength=10\n")
    write(tmp_path / "gt/a/gt/gt.txt", "".join(f"{f},1,{f * 50},0,9,9\n" for f in range(1, 11)))
    half = "".join(f"{f - 6},1,{f * 50},0,9,9\n" for f in range(7, 11))
    arguments = ["mot", tmp_path / "gt", write(tmp_path / "t/a.txt", half).parent, "--val-half"]
    expected = {"pedestrian/a/MOTA": 1, "pedestrian/a/Frames": 4}
    assert_has(scored(*arguments)["metrics"], expected)
    write(tmp_path / "gt/a/gt/gt_val_half.txt", half)
    write(tmp_path / "gt/a/gt/gt.txt", "")
    assert_has(scored(*arguments)["metrics"], expected)


def test_multi_class_totals_by_hand(tmp_path):
    # Three cars, all found; one bus, missed. Both classes use the id 1.
    cars = "".join(f"{frame},1,0,0,9,9,1,1,1\n" for frame in (1, 2, 3))
    write(tmp_path / "gt/a/gt/gt.txt", cars + "1,1,50,0,9,9,1,2,1\n")
    write(tmp_path / "gt/a/gt/labels.txt", "car\nbus\n")
    arguments = ["mot", tmp_path / "gt", write(tmp_path / "t/a.txt", cars).parent]
    assert "--multi-class" in refusal(*arguments)
    expected = {"car/COMBINED/MOTA": 1, "bus/COMBINED/MOTA": 0, "class_averaged/COMBINED/MOTA": 0.5}
    expected |= {
        "detection_averaged/COMBINED/MOTA": 0.75,
        "detection_averaged/COMBINED/IDF1": 6 / 7,
    }
    assert_has(scored(*arguments, "--multi-class")["metrics"], expected)


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        (
            ["mot", MOT[0], SAMPLES / "mot/jumpy"],
            ("COMBINED/CLR_FN", "COMBINED/CLR_FP", "COMBINED/IDSW"),
        ),
        (
            ["kitti-tracking", *KITTI_TRACKING],
            ("COMBINED/CLR_FN", "COMBINED/CLR_FP", "COMBINED/IDSW"),
        ),
        (["kitti-tracking", *KITTI_TRACKING, "--protocol", "ab3dmot"], ("/FN", "/FP", "/IDS")),
    ],
)
def test_event_totals_equal_the_counts(arguments, fields, tmp_path):
    metrics = scored(*arguments, "--events", tmp_path / "events.csv")["metrics"]
    kinds = Counter(
        row["outcome"] for row in csv.DictReader((tmp_path / "events.csv").read_text().splitlines())
    )
    totals = [
        sum(value for key, value in metrics.items() if key.endswith(field)) for field in fields
    ]
    assert kinds == Counter(dict(zip(("miss", "false_positive", "switch"), totals, strict=True)))
    assert kinds["switch"]


def test_labels_that_all_vanish_and_classes_that_match_none_are_noted(tmp_path):
    cars = [[1, 1, 0, 0, 9, 9, 1, 2]]
    assert detbench.evaluate_mot(cars, cars).metrics["pedestrian/COMBINED/HOTA"] == 1
    assert "no-labels" in codes(detbench.evaluate_mot(cars, cars, benchmark="MOT17"))
    assert "-1" in refused_for("unknown-class", "mot", *MOT, "--multi-class")
    flat = rewritten(KITTI_TRACKING[1], tmp_path, lambda row: row[:10])
    assert "3D boxes" in refusal("kitti-tracking", KITTI_TRACKING[0], flat, "--slice", "distance")


def test_no_results_give_an_event_file_with_a_header(tmp_path):
    sides = KITTI_TRACKING[0] / "0000.txt", write(tmp_path / "empty.txt", "")
    scored("kitti-tracking", *sides, "--protocol", "ab3dmot", "--events", tmp_path / "e.csv")
    assert (tmp_path / "e.csv").read_text().startswith('"sequence","class","frame"')


def test_events_name_the_frame_and_ids(tmp_path):
    gt = [[1, 7, 0, 0, 9, 9], [2, 7, 0, 0, 9, 9], [3, 7, 0, 0, 9, 9]]
    found = [[1, 4, 0, 0, 9, 9], [2, 5, 50, 0, 9, 9], [3, 5, 0, 0, 9, 9]]
    detbench.write_objects(
        detbench.evaluate_mot({"=x": gt}, {"=x": found}), tmp_path / "e.csv", errors_only=True
    )
    assert list(csv.reader((tmp_path / "e.csv").read_text().splitlines()))[1:] == [
        ["'=x", "pedestrian", "2", "miss", "7", "", "", ""],
        ["'=x", "pedestrian", "2", "false_positive", "", "5", "", ""],
        ["'=x", "pedestrian", "3", "switch", "7", "5", "4", "1"],
    ]


@pytest.mark.parametrize(
    ("similarity", "expected"),
    # A 4 x 2 x 2 box, 1 m along and 1 m up: 6 of 10 from above, 6 of 26 in 3D, and 1 - 1 / 4.
    [("bev", 6 / 10), ("3d", 6 / 26), ("distance", 3 / 4)],
)
def test_3d_similarities_by_hand(similarity, expected):
    gt = detbench.Boxes.from_arrays([0], "Car", id=[1], box3d=[[0, 2, 20, 2, 2, 4, 0]])
    found = detbench.Boxes.from_arrays(
        [0, 0], "Car", id=[1, 2], box3d=[[1, 1, 20, 2, 2, 4, 0], [30, 1, 20, 2, 2, 4, 0]]
    )
    options = {} if similarity == "distance" else {"iou": 0.2}
    metrics = detbench.evaluate_kitti_tracking(
        gt, found, protocol="3d", similarity=similarity, **options
    ).metrics
    # With no image box, the stray result is not excused.
    assert_has(metrics, {"car/COMBINED/MOTP": expected, "car/COMBINED/CLR_FP": 1})


def test_ids_and_frames_are_only_labels():
    rows = np.array([[1, 1, 0, 0, 9, 9], [2, 2, 0, 0, 9, 9], [3, 2, 0, 0, 9, 9]], float)
    huge = rows * [3e8, 4e15, 1, 1, 1, 1]
    small, large = (detbench.evaluate_mot(each[:2], each).metrics for each in (rows, huge))
    assert_has(large, {key: value for key, value in small.items() if "rame" not in key})


def test_copies_of_a_label_file_keep_their_own_boxes_and_names(tmp_path):
    def box(frame, left):
        return f"{frame},1,{left},0,10,10,1,1,1\n"

    same = box(1, 0) + box(2, 0)
    for detector, labels in {"DPM": same, "FRCNN": same, "SDP": box(1, 0) + box(2, 9)}.items():
        write(tmp_path / f"gt/MOT17-02-{detector}/gt/gt.txt", labels)
        write(tmp_path / f"found/MOT17-02-{detector}.txt", same)
    command = "mot", tmp_path / "gt", tmp_path / "found", "--jobs", 1
    metrics = scored(*command)["metrics"]
    hits = [metrics[f"pedestrian/MOT17-02-{each}/CLR_TP"] for each in ("DPM", "FRCNN", "SDP")]
    assert hits == [2, 2, 1]
    write(tmp_path / "gt/MOT17-02-FRCNN/seqinfo.ini", "seqLength=1")
    assert "MOT17-02-FRCNN" in refusal(*command)


def test_val_half_refuses_results_that_may_be_for_whole_videos(tmp_path):
    rows = "".join(f"{frame},1,{frame},0,10,10,1,1,1\n" for frame in range(1, 41))
    gt, tracks = (write(tmp_path / side / "walk.txt", rows).parent for side in ("gt", "tracks"))
    assert "span all its labelled frames" in refusal("mot", gt, tracks, "--val-half")
