"""nuScenes' tables and submissions: splits, spellings, and each mistake that users make."""

import gzip
import json
import math
import shutil

import msgspec
import numpy as np
import pytest
from support import (
    NUSCENES,
    NUSCENES_TRACKING,
    advice,
    as_is,
    codes,
    load,
    refusal,
    refused_for,
    run,
    scored,
    write,
)

import detbench
from detbench.benchmarks.nuscenes import tables
from detbench.formats.folders import one_file

ROOT = NUSCENES[0]
FILES = {"nuscenes": NUSCENES[1], "nuscenes-tracking": NUSCENES_TRACKING[1]}
both_tasks = pytest.mark.parametrize("task", FILES)


def changed(tmp_path, task, change):
    document = load(FILES[task])
    change(document)
    return write(tmp_path / "results.json", json.dumps(document))


def each_box(**changes):
    def change(document):
        for box in (box for boxes in document["results"].values() for box in boxes):
            box.update({field: how(box[field]) for field, how in changes.items()})

    return change


def first_box(**values):
    return lambda document: document["results"]["s12-0"][0].update(values)


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(ROOT / "v1.0-trainval", tmp_path / "data/v1.0-trainval")


def edit(path, change):
    rows = load(path)
    write(path, json.dumps(change(rows) or rows))


class Row(msgspec.Struct):
    key: object = None
    number: int = 0


@pytest.mark.parametrize("seed", range(6))
def test_picking_records_loses_none_that_json_would_find(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    texts = ["a", "key", '"', "\\", "}{", 'x", "key": "a', "é", "", "b"]

    def value(depth):
        text = texts[random.integers(len(texts))]
        return [text, 7, None, [text, "key", "a"], depth and {"key": value(depth - 1)}][
            random.integers(5)
        ]

    rows = [
        {str(name): value(2) for name in random.permutation(texts)[:5]}
        | {"key": texts[random.integers(len(texts))], "number": at + 1}
        for at in range(300)
    ]
    text = json.dumps(rows, indent=[None, 0, 3][seed % 3], ensure_ascii=seed < 3)
    monkeypatch.setattr(tables, "_PIECE_BYTES", int(random.integers(5, 400)))
    wanted = ["a", '"', "é", ""]
    member = one_file(write(tmp_path / "t.json", text))
    records, numbers = tables.read_records(member, Row, "key", set(wanted))
    expected = [row["number"] for row in rows if row.get("key") in wanted]
    assert [record.number for record in records] == numbers.tolist() == expected
    rows[250]["number"] = "x"
    write(tmp_path / "t.json", json.dumps(rows))
    with pytest.raises(detbench.DetbenchError, match=r"row 251: Expected `int`.* in number"):
        tables.read_records(member, Row, "key", set(texts))


@both_tasks
def test_every_way_to_give_the_files_scores_alike(task, root, tmp_path):
    expected = scored(task, ROOT, FILES[task])
    for table in root.iterdir():
        write(
            table,
            "\ufeff" + json.dumps(load(table), indent=2, sort_keys=True).replace("\n", "\r\n"),
        )
    results = write(
        tmp_path / "r.json.gz", gzip.compress(b"\xef\xbb\xbf" + FILES[task].read_bytes())
    )
    archives = [
        shutil.make_archive(tmp_path / "meta", kind, root.parent) for kind in ("zip", "gztar")
    ]
    for gt in (root, root.parent, *archives):
        assert scored(task, gt, results) == expected


@pytest.mark.parametrize(
    ("table", "change", "cause"),
    [
        ("sample_annotation", lambda rows: rows[7].update(size=[1, 2]), "row 8: Expected `array`"),
        ("sample_annotation", lambda rows: rows[0].update(next="gone"), "'gone'"),
        ("sample_annotation", lambda r: r[2]["attribute_tokens"].append("vehicle.parked"), "row 3"),
        ("ego_pose", lambda rows: rows[1].update(rotation=[math.inf] * 4), "got an infinite"),
        ("sample_data", lambda rows: rows[1:], "no LIDAR_TOP key frame for s12-0"),
        ("ego_pose", lambda rows: rows[1:], "which ego_pose.json lacks"),
        ("instance", lambda rows: rows[1:], "which instance.json lacks"),
        ("ego_pose", lambda rows: {"rows": rows}, "not a JSON list"),
    ],
)
def test_damaged_tables_are_refused(table, change, cause, root):
    edit(root / f"{table}.json", change)
    assert cause in refusal("nuscenes", root, FILES["nuscenes"])


def test_a_table_that_is_cut_short_or_absent_is_refused(root):
    path = root / "sample_annotation.json"
    write(path, "\n".join(path.read_text().splitlines()[:100]))
    assert "row 101: the list is damaged or cut short" in refusal("nuscenes", root, NUSCENES[1])
    path.unlink()
    assert "lacks the table sample_annotation.json" in refusal("nuscenes", root, NUSCENES[1])


@both_tasks
def test_splits(task, root, tmp_path):
    write(root / "splits.json", json.dumps({"two": ["scene-0012", "scene-0013", "scene-9999"]}))
    units = {"nuscenes": ("frames", 10), "nuscenes-tracking": ("sequences", 2)}[task]
    part = scored(task, root, FILES[task], "--split", "two")
    assert units in part["signature"].items()
    assert "not in the split two" in advice(part, "no-ground-truth")

    def first_two(document):
        document["results"] = dict(list(document["results"].items())[:10])

    few = changed(tmp_path, task, first_two)
    assert "scene-9999" in advice(part, "unknown-scenes")
    assert "--subset" in refused_for("partial-results", task, root, few)
    assert "split val" in run(task, root, few, "--as-is").stdout
    assert "missing-results" in codes(scored(task, root, few, "--split", "val"))
    assert scored(task, root, few, "--split", "two")["metrics"] == part["metrics"]
    assert "it has val, two, all" in refusal(task, root, few, "--split", "mini_val")
    assert "only v1.0-trainval" in refusal(task, root.parent, few, "--version", "v1.0-mini")

    run("convert", task, "gt", root, tmp_path / "two.parquet", "--split", "two")
    converted = scored(task, tmp_path / "two.parquet", few, "--split", "two")
    assert converted["metrics"] == part["metrics"]
    assert "from the split two" in refusal(task, tmp_path / "two.parquet", few, "--split", "val")

    edit(root / "scene.json", lambda rows: rows[5].update(name="scene-0001"))
    assert "--split" in refusal(task, root, FILES[task])
    assert scored(task, root, FILES[task], "--split", "all")["metrics"][
        "car/GT" if "-" in task else "car/AP"
    ]


def test_a_custom_split_breaks_ties_by_the_table_and_a_built_in_one_by_the_file(root, tmp_path):
    write(root / "splits.json", json.dumps({"own": [f"scene-00{n}" for n in range(12, 18)]}))
    level, scores = each_box(detection_score=lambda score: 0.5), {}

    def backwards(document):
        level(document)
        document["results"] = dict(reversed(document["results"].items()))

    for change in (level, backwards):
        results = changed(tmp_path, "nuscenes", change)
        for split in ("val", "own"):
            scores[change, split] = scored("nuscenes", root, results, "--split", split)["metrics"]
    assert scores[level, "val"] == scores[level, "own"] == scores[backwards, "own"]
    assert scores[backwards, "val"] != scores[level, "val"]


@both_tasks
def test_missing_and_unknown_samples_are_named(task, tmp_path):
    def renamed(document):
        del document["results"]["s13-2"]
        document["results"]["stranger"] = []

    results = changed(tmp_path, task, renamed)
    found = scored(task, ROOT, results)
    assert "1 of 30 samples (s13-2)" in advice(found, "missing-results")
    assert "stranger" in advice(found, "no-ground-truth")
    problems = detbench.check_submission(results, gt=ROOT).problems
    assert ["s13-2 of val is missing" in problems[0], "stranger" in problems[1]] == [True, True]
    assert "but val has 6,019" in detbench.check_submission(results, split="val").problems[0]


@both_tasks
def test_a_file_without_boxes_gets_the_worst_scores(task, tmp_path):
    results = changed(tmp_path, task, lambda d: d.update(results=dict.fromkeys(d["results"], ())))
    found = scored(task, ROOT, results)
    assert "empty-results" in codes(found) and next(iter(found["metrics"].values())) == 0
    assert "there is no box" in run("check", results, status=2).stdout


@pytest.mark.parametrize(
    ("task", "change", "code", "is_problem"),
    [
        ("nuscenes", first_box(size=[0, 4, 1]), "invalid-boxes", True),
        ("nuscenes-tracking", first_box(size=[0, 4, 1]), "invalid-boxes", False),
        ("nuscenes", first_box(detection_score=-2), "negative-scores", True),
        ("nuscenes", each_box(detection_score=str), "text-scores", False),
        ("nuscenes", first_box(rotation=[0, 0, 0, 0]), "zero-rotation", False),
        ("nuscenes", each_box(rotation=lambda q: [*q[1:], q[0]]), "quaternion-order", False),
        ("nuscenes", each_box(size=lambda s: [s[1], s[0], s[2]]), "size-order", False),
        ("nuscenes", each_box(velocity=lambda v: [math.nan] * 2), "no-velocity", False),
        ("nuscenes", each_box(velocity=lambda v: [None] * 2), "no-velocity", True),
        ("nuscenes", each_box(velocity=lambda v: [0, 0]), "poor-velocities", False),
        ("nuscenes", each_box(rotation=lambda q: [*q[:3], -q[3]]), "poor-headings", False),
        ("nuscenes", each_box(attribute_name=lambda name: ""), "no-attribute", False),
        ("nuscenes", lambda document: document.pop("meta"), "no-meta", True),
        ("nuscenes-tracking", first_box(tracking_name="barrier"), "class-not-scored", True),
        ("nuscenes-tracking", first_box(tracking_id="1"), "repeated-ids", True),
        *(
            (task, each_box(translation=lambda t: [v % 40 - 20 for v in t]), "sensor-frame", False)
            for task in FILES
        ),
    ],
)
def test_a_mistake_that_can_be_scored_gets_its_note(task, change, code, is_problem, tmp_path):
    results = changed(tmp_path, task, change)
    assert code in codes(as_is(task, ROOT, results))
    assert bool(detbench.check_submission(results).problems) == is_problem


def test_the_advice_on_sizes_mends_the_score(tmp_path):
    results = changed(tmp_path, "nuscenes", each_box(size=lambda s: [s[1], s[0], s[2]]))
    assert "--size-order lwh" in refused_for("size-order", "nuscenes", ROOT, results)
    mended = scored("nuscenes", ROOT, results, "--size-order", "lwh")
    assert mended["metrics"] == scored("nuscenes", *NUSCENES)["metrics"]
    assert "size-order" in codes(detbench.check_submission(results))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (first_box(attribute_name="None"), "s12-0: the attribute 'None'"),
        (first_box(velocity=[0, 0, 0]), "s12-0, box 1, velocity: Expected `array` of length 2"),
        (first_box(translation=[math.nan, 0, 0]), "got NaN or null"),
        (first_box(size=[1, 1, -math.inf]), "box 1, size[2]: Expected `float`, got an infinite"),
        (first_box(detection_score="high"), "'high' is no number"),
        (first_box(sample_token="s12-1"), "s12-0: a box has the sample_token of another, s12-1"),
        (lambda d: d["results"]["s12-0"][1].pop("detection_score"), "box 2: Object missing"),
        (lambda d: d["results"]["s12-0"].extend(d["results"]["s12-0"] * 99), "limit is 500"),
        (lambda d: d.update(d.pop("results")), 'expected {"meta"'),
    ],
)
def test_a_mistake_that_cannot_be_scored_is_refused(change, cause, tmp_path):
    results = changed(tmp_path, "nuscenes", change)
    assert cause in refusal("nuscenes", ROOT, results)
    assert cause in run("check", results, status=2).output


def test_the_other_task_s_file_names_its_command():
    assert "use `detbench nuscenes-tracking`" in refusal("nuscenes", *NUSCENES_TRACKING)
    assert "use `detbench nuscenes`" in refusal("nuscenes-tracking", *NUSCENES)
    for task, path in FILES.items():
        found = detbench.check_submission(path, gt=ROOT)
        assert (found.benchmark, found.problems, found.notes) == (task, [], [])


@pytest.mark.parametrize("degrees", [90, -90])
def test_the_advice_on_a_quarter_turn_has_the_right_sign(degrees, tmp_path):
    def turned(quaternion):
        half = math.atan2(quaternion[3], quaternion[0]) + math.radians(degrees) / 2
        return [math.cos(half), 0, 0, math.sin(half)]

    results = changed(tmp_path, "nuscenes", each_box(rotation=turned))
    assert f"--yaw-offset {-degrees}." in refused_for("yaw-turned", "nuscenes", ROOT, results)


def test_other_sizes_make_no_new_false_positives(tmp_path):
    results = changed(tmp_path, "nuscenes", each_box(size=lambda s: [s[1], s[0], s[2]]))
    runs = (
        detbench.evaluate("nuscenes", ROOT, each, as_is=True) for each in (NUSCENES[1], results)
    )
    assert detbench.compare(*runs, resamples=0).where.totals["new_false_positives"] == 0


def test_a_repeated_id_covers_a_label_once(tmp_path):
    def doubled(document):
        document["results"] = {token: 2 * boxes for token, boxes in document["results"].items()}

    found = scored("nuscenes-tracking", ROOT, changed(tmp_path, "nuscenes-tracking", doubled))
    # At best every label is covered, by half of the boxes.
    assert max(value for key, value in found["metrics"].items() if key.endswith("IDF1")) <= 0.7
    assert "So too" not in str(found["notes"])


def test_labels_and_options_that_do_not_suit_the_task_are_named(root, tmp_path):
    turned = changed(tmp_path, "nuscenes", each_box(size=lambda s: [s[2], s[0], s[1]]))
    assert "--size-order hwl" in refused_for("size-order", "nuscenes", ROOT, turned)
    mended = scored("nuscenes", ROOT, turned, "--size-order", "hwl")
    assert mended["metrics"] == scored("nuscenes", *NUSCENES)["metrics"]
    scenes = write(tmp_path / "scenes.txt", "scene-0012")
    assert "sample tokens" in refusal("nuscenes", *NUSCENES, "--subset", scenes)
    for task, other in zip(FILES, reversed(FILES), strict=True):
        run("convert", task, "gt", ROOT, tmp_path / "gt.parquet")
        assert "converted for" in refusal(other, tmp_path / "gt.parquet", FILES[other])
    config = write(tmp_path / "own.toml", '[classes."human.pedestrian.adult"]')
    assert "same --config" in refusal(
        task, tmp_path / "gt.parquet", FILES[task], "--config", config
    )


def test_a_leaderboard_refuses_entries_of_different_splits(root, tmp_path):
    mini = shutil.copytree(root, root.with_name("v1.0-mini"))
    for version in (root, mini):
        edit(version / "scene.json", lambda rows: rows[0].update(name="scene-0103"))
    few = changed(
        tmp_path, "nuscenes", lambda d: d.update(results=dict([*d["results"].items()][:5]))
    )
    assert "different frames" in refusal("leaderboard", "nuscenes", root.parent, NUSCENES[1], few)
