"""Saved runs, intervals and gates."""

import json
import shutil
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
from support import (
    COCO,
    CONFIGS,
    KITTI,
    KITTI_TRACKING,
    MOT,
    SAMPLES,
    VOC,
    WORSE,
    alone,
    assert_has,
    close,
    codes,
    kitti_boxes,
    kitti_frames,
    printed,
    refusal,
    rewritten,
    run,
    scored,
    squares,
    write,
)

import detbench

COMMANDS = {
    "kitti": ["kitti", *KITTI, "--slice", "distance"],
    "coco": ["coco", *COCO, "--explain"],
    "voc": ["voc", *VOC],
    "mot": ["mot", *MOT, "--slice", "size"],
    "ab3dmot": ["kitti-tracking", *KITTI_TRACKING, "--protocol", "ab3dmot"],
    "classify": ["classify", SAMPLES / "classifier.csv", "--label", "is_car", "--score", "p_car"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_saved_run_is_whole_and_equals_itself(name, tmp_path):
    path = tmp_path / "a.run"
    document = run(
        *COMMANDS[name], "--save", path, "--name", "n", "--tag", "k=v", "--json", "-"
    ).stdout
    loaded = detbench.load_run(path)
    assert (loaded.to_json(), loaded.labels) == (document, {"name": "n", "k": "v"})
    assert str(loaded) == printed(*COMMANDS[name])
    detbench.save_run(loaded, tmp_path / "again.run")
    assert (tmp_path / "again.run").read_bytes() == path.read_bytes()
    gate = write(tmp_path / "gate.toml", '[[rule]]\nmetric = "*"\nmax_drop = 0\nsignificant = true')
    found = scored("compare", path, path, "--gate", gate, "--resamples", 100)
    assert {
        change[part] for change in found["changes"].values() for part in ("delta", "low", "high")
    } <= {0, None}
    assert (
        not found["where"]["units"]
        + found["where"]["lost_objects"]
        + found["where"]["new_false_positives"]
    )


def test_a_newer_or_damaged_run_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.run", "w") as archive:
        archive.writestr("run.json", '{"format": 2}')
    assert "upgrade detbench" in refusal("report", tmp_path / "new.run")
    assert "not a saved run" in refusal(
        "report", write(tmp_path / "cut.run", (tmp_path / "new.run").read_bytes()[:30])
    )


@pytest.mark.parametrize(
    "evaluate", [detbench.evaluate_kitti, detbench.evaluate_coco, detbench.evaluate_voc]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_weighted_ledger_equals_scoring_the_resample_afresh(evaluate, seed):
    rng = np.random.default_rng(seed)
    gt, results = (kitti_frames(folder) for folder in WORSE)
    if evaluate is not detbench.evaluate_kitti:
        results = [
            [(name, [*n[:14], n[14] + rng.random() / 1e4]) for name, n in frame]
            for frame in results
        ]
    drawn = rng.integers(len(gt), size=len(gt))
    afresh = evaluate(
        kitti_boxes([gt[i] for i in drawn], False), kitti_boxes([results[i] for i in drawn], True)
    )
    ledger = evaluate(kitti_boxes(gt, False), kitti_boxes(results, True)).ledgers[""]
    weighted = ledger.resample(np.bincount(drawn, minlength=len(gt))[None])
    assert {key: values[0] for key, values in weighted.items()} == close(
        {k: np.nan if v is None else v for k, v in afresh.metrics.items()}
    )


def sequences(folder, pattern):
    return [np.loadtxt(path, delimiter=",") for path in sorted(folder.glob(pattern))]


def test_weighted_sequences_equal_scoring_them_afresh():
    gt, results, drawn = (
        sequences(MOT[0], "*/gt/gt.txt"),
        sequences(MOT[1], "*.txt"),
        [0, 0, 0, 2, 5, 5],
    )
    ledger = detbench.evaluate_mot(dict(enumerate(gt)), dict(enumerate(results))).ledgers[""]
    afresh = detbench.evaluate_mot(
        *({n: side[i] for n, i in enumerate(drawn)} for side in (gt, results))
    )
    assert_has(
        afresh.metrics, {k: v[0] for k, v in ledger.resample(np.bincount(drawn)[None]).items()}
    )


def test_the_two_frustum_runs(kitti_real, tmp_path):
    runs = kitti_real("frustum-pointnets-a"), kitti_real("frustum-pointnets-b")
    rule = '[[rule]]\nmetric = "Pedestrian/*/medium/AP_R40"\nmax_drop = 0\nsignificant = true'
    gate = write(tmp_path / "gate.toml", rule)
    comparison = detbench.compare(*runs, gate=gate, groups=alone(runs[0]))
    solid, above = (
        comparison.changes[f"Pedestrian/{metric}/moderate/AP_R40"] for metric in ("3d", "bev")
    )
    assert (solid.delta, above.delta) == close((-0.0217, -0.0028), 5e-5)
    assert (solid.low, solid.high) == close((-0.046, -0.006), 0.004)
    assert above.low < 0 < above.high
    status = {check.metric.split("/")[1]: check.status for check in comparison.checks}
    assert (status["3d"], status["bev"]) == ("fail", "pass")
    cars = [
        abs(comparison.changes[f"Car/3d/moderate/{kind}"].delta) for kind in ("AP_R40", "AP_all")
    ]
    assert cars == close([0.0211, 0.0114], 5e-5)


def test_intervals_depend_on_the_seed_and_not_on_the_jobs():
    runs = detbench.evaluate_kitti(*KITTI), detbench.evaluate_kitti(*WORSE)
    first, same, other = (
        detbench.compare(*runs, resamples=200, **options).to_json()
        for options in ({"jobs": 1}, {"jobs": 3}, {"seed": 1})
    )
    assert first == same != other


def test_copies_of_a_video_are_one_unit():
    gt = sequences(MOT[0], "*/gt/gt.txt")

    def changes(copies, videos=6, **options):
        def named(side):
            return {f"MOT17-{n:02d}-{copy}": side[n] for n in range(videos) for copy in copies}

        runs = [
            detbench.evaluate_mot(named(gt), named(sequences(SAMPLES / "mot" / t, "*.txt")))
            for t in ("steady", "jumpy")
        ]
        comparison = detbench.compare(*runs, **options)
        change = comparison.changes["pedestrian/COMBINED/MOTA"]
        return (change.low, change.high), codes(comparison)

    copies = ["DPM", "FRCNN", "SDP"]
    (low, high), notes = changes(copies)
    assert (low, high) == close(changes(["DPM"])[0]) and "few-units" in notes
    apart = changes(
        copies, groups={f"MOT17-{n:02d}-{c}": f"{n}{c}" for n in range(6) for c in copies}
    )[0]
    assert apart[1] - apart[0] < high - low
    assert changes(copies, videos=4) == ((None, None), {"too-few-units"})
    with pytest.raises(detbench.DetbenchError, match="leaves out 17"):
        changes(copies, groups={"MOT17-00-DPM": "a"})


def test_other_ground_truth_or_settings_are_refused(tmp_path):
    base = detbench.evaluate_kitti(*KITTI)
    gt = shutil.copytree(KITTI[0], tmp_path / "gt")
    write(gt / "000007.txt", (gt / "000007.txt").read_text().replace("0.00", "0.01", 1))
    for other, words in [
        (detbench.evaluate_kitti(gt, KITTI[1]), "ground_truth is"),
        (detbench.evaluate_kitti(*KITTI, split=range(9)), "frames is 48 in the baseline and 9"),
        (detbench.evaluate_kitti(*KITTI, no_levels=True), "levels"),
        (detbench.evaluate_mot(*MOT), "protocol is kitti in the baseline and mot"),
    ]:
        with pytest.raises(detbench.DetbenchError, match=words):
            detbench.compare(base, other)


def test_where_it_got_worse():
    gt = squares((0, "a", 0), (1, "a", 0), (1, "a", 200))
    before = squares((0, "a", 0, 0.9), (0, "a", 500, 0.9), (1, "a", 0, 0.8), (1, "a", 200, 0.7))
    after = squares((0, "a", 0, 0.9), (0, "a", 505, 0.9), (1, "a", 0, 0.8), (1, "a", 900, 0.6))
    where = json.loads(
        detbench.compare(
            *(detbench.evaluate_voc(gt, r) for r in (before, after)), cutoff=0.5
        ).to_json()
    )["where"]
    assert [(row["frame"], row["more_errors"]) for row in where["units"]] == [(1, 2)]
    assert [(row["label_row"], row["cause"]) for row in where["lost_objects"]] == [
        (2, "not_detected")
    ]
    assert [(row["result_row"], row["cause"]) for row in where["new_false_positives"]] == [
        (3, "background")
    ]


def test_where_a_tracker_got_worse():
    gt = [[frame, 7, 0, 0, 9, 9] for frame in (1, 2, 3)]
    worse = [gt[0], [2, 9, 50, 0, 9, 9]]
    where = detbench.compare(
        *(detbench.evaluate_mot({"s": gt}, {"s": rows}) for rows in (gt, worse))
    ).where
    assert where.lost_objects == [
        {"sequence": "s", "class": "pedestrian", "gt_id": 7, "frames": 2, "first_frame": 2}
    ]
    assert (where.new_false_positives[0]["track_id"], where.units[0]["MOTA_change"]) == (9, -1)


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ('metric = "a/AP"\nmax_drop = 0.1', 0),
        ('metric = "a/AP"\nmax_drop = 0.09', 1),
        ('metric = "a/AP"\nmax_relative_drop = 0.13', 0),
        ('metric = "a/AP"\nmax_relative_drop = 0.12', 1),
        ('metric = "a/AP"\nmin = 0.7', 0),
        ('metric = "a/AP"\nmin = 0.71', 1),
        ('metric = "a/IDSW"\nmax = 11', 1),
        ('metric = "a/IDSW"\nmax_drop = 1', 1),
        ('metric = "a/CLR_FP"\nmax_drop = 0', 0),
        ('metric = "[au]/AP"\nmax_drop = 0.5', 0),
        ('metric = "a/AP"\nmax_drop = 0.5\nsignificant = true', 0),
        ('metric = "a/AP"\nmax_drop = 0\nsignificant = true', 1),
        ('metric = "a/AP"\nmax_drop = 0\nsignificant = true\nalways_fail_drop = 0.2', 2),
        ('metric = "a/AP"\nmax_drop = 0.2\nalways_fail_drop = 0.1', 2),
        ('metric = "typo/*"\nmin = 0', 2),
        ('metric = "gone/AP"\nmin = 0', 2),
        ('metric = "[an]/AP"\nmax_drop = 0.5', 2),
        ('metric = "u/AP"\nmin = 0', 2),
        ('metric = "a/Dets"\nmax_drop = 0', 2),
        ('metric = "a/AP"\nmax_drop = 2', 2),
        ('metric = "a/AP"\nmax_relative_drop = 5', 2),
        ('metric = "a/IDSW"\nmax_relative_drop = 5', 0),
        ('metric = "a/AP"\nmin = nan', 2),
        ('metric = "a/AP"\nmaxdrop = 0.1', 2),
        ('metric = "a/AP"', 2),
    ],
)
def test_gate_rules(rule, status, tmp_path):
    before = {
        "a/AP": 0.8,
        "a/IDSW": 10,
        "a/CLR_FP": 9,
        "a/Dets": 5,
        "gone/AP": 0.5,
        "n/AP": 0.5,
        "u/AP": None,
    }
    after = {"a/AP": 0.7, "a/IDSW": 12, "a/CLR_FP": 3, "a/Dets": 4, "n/AP": None, "u/AP": None}
    runs = [
        write(tmp_path / f"{n}.json", json.dumps({"format": 1, "signature": {}, "metrics": m}))
        for n, m in enumerate((before, after))
    ]
    run(
        "compare",
        *runs,
        "--gate",
        write(tmp_path / "gate.toml", f"[[rule]]\n{rule}"),
        "--junit",
        tmp_path / "j.xml",
        status=status,
    )
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert (suite.get("failures") != "0", suite.get("errors") != "0") == (status == 1, status == 2)


def test_missing_result_files_stop_a_gate(tmp_path):
    results = shutil.copytree(KITTI[1], tmp_path / "results")
    (results / "000001.txt").unlink()
    runs = detbench.evaluate_kitti(*KITTI), detbench.evaluate_kitti(KITTI[0], results)
    gate = write(tmp_path / "gate.toml", '[[rule]]\nmetric = "Car/*"\nmin = 0')
    assert detbench.compare(*runs, gate=gate, resamples=0).status == "error"
    with pytest.raises(detbench.DetbenchError, match="rule"):
        detbench.compare(*runs, gate=write(gate, ""))


def test_a_class_without_results_is_not_spared_its_floor(tmp_path):
    no_cars = rewritten(KITTI[1], tmp_path / "results", lambda row: row[0] != "Car" and row)
    run("kitti", KITTI[0], no_cars, "--json", path := tmp_path / "a.json")
    for metric, status in (("*/3d/moderate/AP_R40", 2), ("Cyclist/3d/moderate/AP_R40", 0)):
        gate = write(tmp_path / "gate.toml", f'[[rule]]\nmetric = "{metric}"\nmin = 0.5')
        run("compare", path, path, "--gate", gate, status=status)
    assert "also an input" in refusal("compare", path, path, "--json", path)


def test_one_dominant_group_gives_no_interval():
    runs = detbench.evaluate_kitti(*KITTI), detbench.evaluate_kitti(*WORSE)
    groups = {f"{frame:06d}": min(frame, 5) for frame in range(48)}
    comparison = detbench.compare(*runs, groups=groups)
    assert {change.low for change in comparison.changes.values()} == {None}
    assert "holds most of the data" in comparison.notes[-1].message


def test_markdown_leads_with_the_verdict(tmp_path):
    run("kitti", *KITTI, "--save", tmp_path / "a.run")
    run("kitti", *WORSE, "--save", tmp_path / "b.run")
    run(
        "compare",
        tmp_path / "a.run",
        tmp_path / "b.run",
        "--gate",
        CONFIGS / "gate.toml",
        "--markdown",
        tmp_path / "c.md",
        status=1,
    )
    text = (tmp_path / "c.md").read_text()
    assert text.startswith("### detbench: REGRESSED")
    assert (
        "| FAIL | Pedestrian/3d/moderate/AP_all |" in text
        and "| Pedestrian/3d/moderate/AP_R40 |" in text
    )
    assert "not training seeds" in text


def test_the_terminal_shows_one_screen_and_no_unchanged_row(tmp_path):
    paths = tmp_path / "a.run", tmp_path / "b.run"
    for files, path in zip((KITTI, WORSE), paths, strict=True):
        run("kitti", *files, "--slice", "distance", "--slice", "occlusion", "--save", path)
    shown = run("compare", *paths).stdout
    # The candidate differs on pedestrians alone.
    assert len(shown.splitlines()) <= 36 and "Pedestrian/3d" in shown and "Car/" not in shown
    assert "Car/3d" in run("compare", *paths, "--all").stdout
    assert "No main metric changed" in run("compare", paths[0], paths[0]).stdout


def test_folders_of_results_are_pointed_to_save():
    assert "--save" in refusal("compare", KITTI[1], WORSE[1])
