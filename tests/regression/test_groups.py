"""The groups that intervals resample: how they are found, and that every route finds the same."""

import json
import runpy
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import KITTI, ROOT, alone, codes, refusal, run, scored, write

import detbench
from detbench.formats import arrow_boxes
from detbench.pipeline import units
from detbench.regression.bootstrap import grouping
from detbench.regression.history import History

SIMULATION = runpy.run_path(str(ROOT / "scripts/simulate_video.py"))
CONFIG = {"metrics": ["3d"]}
DRIVES, LENGTH, CARS = 12, 10, 4
FRAMES = DRIVES * LENGTH
DRIVE = np.arange(FRAMES) // LENGTH
SHUFFLED = np.random.default_rng(0).permutation(FRAMES)
SIZES = np.random.default_rng(1).normal([1.5, 1.6, 3.9], 0.2, (DRIVES, CARS, 3)).round(2)[DRIVE]
TEMPLATE = np.broadcast_to([1.5, 1.6, 3.9], SIZES.shape)


def sides(names, sizes=TEMPLATE, place_of=DRIVE, **columns):
    """Labels, and results for most of them. Frames with one `place_of` have their cars alike."""
    rng, (frames, cars) = np.random.default_rng(2), sizes.shape[:2]
    frame, lane = np.divmod(np.arange(frames * cars), cars)
    x, y, height = rng.random((3, frames, cars))[:, place_of].reshape(3, -1)
    left, top, zeros = 200 * lane + 90 * x, 90 * y, np.zeros(len(frame))
    boxes = {
        "box2d": np.column_stack([left, top, left + 50, top + 50 + 50 * height]),
        "box3d": np.column_stack([8 * lane + x, zeros, 20 + y, sizes.reshape(-1, 3), zeros]),
    }
    names, seen = np.asarray(names), rng.random(len(frame)) < 0.8
    own = {name: values[seen] for name, values in boxes.items()} | {"score": rng.random(seen.sum())}
    return (
        detbench.Boxes.from_arrays(names[frame], "Car", **boxes, **columns),
        detbench.Boxes.from_arrays(names[frame[seen]], "Car", frames=names, **own),
    )


def evaluated(gt, results):
    return detbench.evaluate_kitti(gt, results, config=CONFIG, diagnose=False)


def partition(names, group):
    return {frozenset(np.asarray(names)[group == at].tolist()) for at in set(group.tolist())}


def groups_of(result, groups=None):
    found = grouping([result], groups)
    return partition(found.units, found.group)


def stills(names, sizes=TEMPLATE):
    return evaluated(*sides(names, sizes, np.arange(len(sizes))))


@pytest.mark.parametrize("place_of", [DRIVE, np.arange(FRAMES)], ids=["video", "far apart"])
@pytest.mark.parametrize(
    "form", ["{:04d}_{:06d}", "2011_09_26_drive_{}_sync_{}", "seq{}-frame{}", "{}/{}"]
)
def test_drives_in_the_names(form, place_of):
    names = [form.format(*divmod(at, LENGTH)) for at in range(FRAMES)]
    assert groups_of(evaluated(*sides(names, place_of=place_of))) == partition(names, DRIVE)


def test_drives_with_words_for_names_count_in_video():
    names = [f"{'abcdefghijkl'[at // LENGTH]}town_{at}" for at in range(FRAMES)]
    assert groups_of(evaluated(*sides(names))) == partition(names, DRIVE)


@pytest.mark.parametrize(
    "name",
    [
        lambda at: f"{2007 + at % 6}_{at:06d}",
        lambda at: f"COCO_val2014_{at:012d}",
        lambda at: f"COCO_{('train', 'val')[at % 2]}2014_{at:012d}",
        lambda at: f"IMG_{at:04d}",
        lambda at: f"P{at:04d}",
        lambda at: f"{('cat', 'dog', 'cow', 'owl', 'bat', 'eel')[at % 6]}_{at}",
        lambda at: at,
    ],
)
def test_independent_images_lose_nothing(name):
    result = stills([name(at) for at in range(FRAMES)])
    assert len(groups_of(result)) == FRAMES
    assert result.intervals(resamples=100) == result.intervals(groups=alone(result), resamples=100)


def test_sizes_join_the_shuffled_frames_of_a_drive():
    assert groups_of(evaluated(*sides(SHUFFLED, SIZES))) == partition(SHUFFLED, DRIVE)


def test_a_template_among_real_sizes_joins_nothing():
    sizes = SIZES.copy()
    sizes[:LENGTH, 0] = sizes[LENGTH : 2 * LENGTH, :2] = TEMPLATE[0, 0]
    assert groups_of(evaluated(*sides(SHUFFLED, sizes))) == partition(SHUFFLED, DRIVE)


def test_a_size_for_each_lane_is_a_template_though_no_frame_has_it_twice():
    assert len(groups_of(stills(SHUFFLED, np.broadcast_to(SIZES[0], SIZES.shape)))) == FRAMES


def test_single_equal_sizes_do_not_chain_all_the_drives_together():
    sizes = SIZES.copy()
    sizes[LENGTH:, 0] = SIZES[:-LENGTH, 1]
    assert groups_of(evaluated(*sides(SHUFFLED, sizes))) == partition(SHUFFLED, DRIVE)


def test_sizes_that_are_equal_by_chance_leave_stills_alone():
    sizes = np.random.default_rng(0).normal([1.5, 1.6, 3.9], 0.05, (2000, CARS, 3)).round(2)
    assert len(groups_of(stills(np.arange(2000), sizes))) == 2000


@pytest.mark.parametrize("form", ["{:06d}", "{}", "frame_{}", "IMG_{:04d}"])
def test_video_without_drives_is_cut_into_blocks_where_the_labels_jump(form):
    names = [form.format(at) for at in range(FRAMES)]
    place_of = np.searchsorted([10, 25, 35, 50, 59, 73, 80, 97, 110], np.arange(FRAMES), "right")
    assert groups_of(evaluated(*sides(names, place_of=place_of))) == partition(names, place_of)


def test_the_seconds_of_a_timestamp_are_no_drives():
    names = [f"20200101_{at // 2:06d}_{at % 2 * 500:03d}" for at in range(FRAMES)]
    assert "10 blocks" in grouping([evaluated(*sides(names))], None).what


def test_two_drives_give_no_interval():
    result = evaluated(*sides([f"{at // 60}_{at}" for at in range(FRAMES)]))
    assert codes(detbench.compare(result, result)) == {"too-few-units"}


def as_parquet(folder, gt, results, **columns):
    paths = folder / "gt.parquet", folder / "results.parquet"
    table = arrow_boxes.from_boxes(gt)
    for name, values in columns.items():
        table = table.append_column(name, pa.array(values).take(gt.frame))
    pq.write_table(table, paths[0])
    pq.write_table(arrow_boxes.from_boxes(results), paths[1])
    return paths


@pytest.mark.parametrize("column", ["scene", "sequence"])
@pytest.mark.parametrize("values", [DRIVE, DRIVE * 1.0, [f"log {at}" for at in DRIVE]])
def test_a_column_of_parquet_names_the_drives(column, values, tmp_path):
    paths = as_parquet(tmp_path, *sides(np.arange(FRAMES)), **{column: values})
    assert groups_of(evaluated(*paths)) == partition(np.arange(FRAMES), DRIVE)


@pytest.mark.parametrize(
    ("names", "sizes", "words"),
    [
        (SHUFFLED, SIZES, "12 groups of frames (joined by labels of equal size)"),
        (np.arange(FRAMES), TEMPLATE, "10 blocks of neighbouring frames"),
        ([f"{at // LENGTH}_{at}" for at in range(FRAMES)], TEMPLATE, "12 drives (by the frames'"),
    ],
    ids=["sizes", "blocks", "names"],
)
def test_every_route_finds_the_same_groups(names, sizes, words, tmp_path, monkeypatch):
    gt, results = sides(names, sizes)
    paths, whole = as_parquet(tmp_path, gt, results), evaluated(gt, results)
    monkeypatch.setattr(units, "SHARD_ROWS", 100)
    in_shards, expected = evaluated(*paths), groups_of(whole)
    assert not in_shards.boxes and groups_of(in_shards) == expected
    for result in (whole, in_shards):
        detbench.save_run(result, tmp_path / "a.run")
        loaded = detbench.load_run(tmp_path / "a.run")
        assert loaded.intervals(resamples=100) == whole.intervals(resamples=100)
        board = detbench.leaderboard(None, None, {"a": loaded, "b": loaded}, resamples=100)
        assert words in board.resampled and groups_of(board.results["a"]) == expected
        assert words in run("cutoffs", tmp_path / "a.run", "--resamples", 100).stderr
        assert words in str(detbench.compare(loaded, whole, resamples=100))
    assert words in run("kitti", *paths, "--interval", "--resamples", 100).stderr
    assert words in detbench.leaderboard("kitti", gt, {"a": results, "b": results}).resampled
    suite = write(
        tmp_path / "suite.toml",
        'resamples = 100\n[datasets.d]\nbenchmark = "kitti"\ngt = "gt.parquet"\n'
        '[models.m]\nresults = { d = "results.parquet" }\n',
    )
    run("nightly", suite, "--first-run")
    assert words in json.dumps(scored("nightly", suite))
    assert groups_of(History(tmp_path / "history.sqlite").load(1)[0]) == expected


def test_a_run_without_boxes_or_clues_takes_the_groups_of_the_other(tmp_path):
    """The first release kept nothing of the labels of a run in shards."""
    fresh = evaluated(*as_parquet(tmp_path, *sides(SHUFFLED, SIZES)))
    detbench.save_run(fresh, tmp_path / "a.run")
    with (
        zipfile.ZipFile(tmp_path / "a.run") as new,
        zipfile.ZipFile(tmp_path / "b.run", "w") as old,
    ):
        for name in new.namelist():
            with old.open(name, "w") as file:
                if name.endswith("units.parquet"):
                    pq.write_table(pq.read_table(new.open(name), columns=["name"]), file)
                else:
                    file.write(new.read(name))
    assert "labels were not saved" in run("report", tmp_path / "b.run", "--interval").stderr
    assert detbench.compare(tmp_path / "b.run", fresh, resamples=100).resampling["groups"] == DRIVES


def test_the_mapping_of_the_devkit(tmp_path):
    """Line n is of drive (n - 1) // 6, and frame i is line 48 - i, but for the first and last."""
    lines = [f"2011_09_26 2011_09_26_drive_{n // 6:04d}_sync {n:010d}\n" for n in range(48)]
    write(tmp_path / "mapping/train_mapping.txt", "".join(lines))
    order = write(
        tmp_path / "mapping/train_rand.txt", ",".join(map(str, [1, *range(47, 1, -1), 48]))
    )
    result, drive = detbench.evaluate_kitti(*KITTI), np.array([7, *np.arange(1, 47) // 6, 0])
    for folder in (tmp_path, tmp_path / "mapping"):
        assert groups_of(result, folder) == partition(result.ledgers[""].units, drive)
    command = "kitti", *KITTI, "--interval", "--groups", tmp_path / "mapping"
    assert "8 groups of frames (as given)" in run(*command).stderr
    order.write_text("1,0,49")
    assert "lists 0, 49" in refusal(*command)
    order.unlink()
    assert "lacks train_mapping.txt or train_rand.txt" in refusal(*command)


@pytest.mark.parametrize(
    ("clue", "is_3d"), [("scene", True), ("names", True), ("sizes", True), ("nothing", False)]
)
def test_equally_good_models_seldom_differ_on_video(clue, is_3d):
    """At a true rate of 7%, more than 4 of 20 has a chance of 1%. Frames give about 14."""
    footage = SIMULATION["Footage"](clue, drives=12, is_3d=is_3d)
    pairs = (SIMULATION["equally_good"](footage, seed) for seed in range(20))
    assert sum(SIMULATION["differs"](runs, 200) for runs in pairs) <= 4


def test_kitti_val_is_about_as_uncertain_as_its_real_drives_make_it(kitti_real):
    """The 45 drives of the devkit's mapping give an interval of 20 points."""
    low, high = kitti_real("frustum-pointnets-a").intervals()["Car/3d/moderate/AP_R40"]
    assert 0.15 < high - low < 0.26


@pytest.mark.parametrize(
    ("benchmark", "gt", "results"),
    [
        ("coco", "val2014_100_gt.json", "val2014_100_fakebbox.json"),
        ("voc", "voc2007_test.zip", "voc2007_test_yolov2.zip"),
        ("dota", "val458.synthetic-gt.zip", "val458.helton.zip"),
        ("lvis", "val100_gt.json.gz", "val100_yolov2.json.gz"),
    ],
)
def test_real_stills_are_resampled_one_by_one(benchmark, gt, results, reference):
    folder = reference / "data" / benchmark
    found = grouping([detbench.evaluate(benchmark, folder / gt, folder / results)], None)
    assert found.group.tolist() == list(range(len(found.units))) and found.widening == 1
