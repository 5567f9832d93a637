"""`detbench diff` as users run it: any format in, and every kind of output."""

import csv
import json
import shutil
import zipfile
from xml.etree import ElementTree

import pytest
from every_format import HEIGHT, WIDTH, WRITERS, video
from support import (
    ARGOVERSE2,
    DOTA,
    KITTI,
    LVIS,
    MOT,
    MOTS,
    NUSCENES,
    NUSCENES_TRACKING,
    SAMPLES,
    VOC,
    WAYMO,
    WORSE,
    assert_has,
    codes,
    load,
    refusal,
    rewritten,
    run,
    scored,
    write,
)

import detbench

TWO = KITTI[1], SAMPLES / "kitti/export"
OF_RESULTS = [name for name, writer in WRITERS.items() if "results" in writer.sides]

TRACKED = {name for name, writer in WRITERS.items() if "id" in writer.has.split()} - {"labelme"}


def halved(target):
    return rewritten(KITTI[1], target, lambda row: [*row[:15], float(row[15]) / 2])


@pytest.mark.parametrize("name", OF_RESULTS)
def test_every_format_of_results_is_read_without_labels(name, tmp_path):
    boxes = video()[1]
    old, new = (
        WRITERS[name].write(tmp_path / side, rows, True)
        for side, rows in (("old", boxes), ("new", boxes[:40] + boxes[42:]))
    )
    metrics = detbench.diff(old, new).metrics
    assert_has(metrics, {"all/kept": len(boxes) - 2, "all/lost": 2, "all/new": 0, "all/IoU": 1})
    assert ("all/id_agreement" in metrics) == (name in TRACKED)


@pytest.mark.parametrize("name", [n for n in OF_RESULTS if "image" in WRITERS[n].has.split()])
def test_the_two_sides_may_be_in_different_formats(name, tmp_path):
    boxes = video()[1]
    old = WRITERS["csv"].write(tmp_path / "old", boxes, True)
    new = WRITERS[name].write(tmp_path / "new", boxes, True)
    size = (WIDTH, HEIGHT) if "fractions" in WRITERS[name].has else None
    rename = dict.fromkeys(["1", "2", "object"], "Pedestrian")
    layout = detbench.Layout(image_size=size, rename=rename)
    metrics = detbench.diff(old, new, geometry="bbox", layout=layout).metrics
    assert metrics["Pedestrian/kept"] == len(boxes) and metrics["all/IoU"] > 0.999


@pytest.mark.parametrize("sample", [NUSCENES, WAYMO, ARGOVERSE2, DOTA, MOTS, LVIS, VOC, MOT])
def test_each_benchmark_s_results_agree_with_themselves(sample, tmp_path):
    page = tmp_path / "diff.html"
    document = scored("diff", sample[1], sample[1], "--gate", "default", "--html", page)
    assert document["metrics"]["all/agreement"] == 1 and document["status"] == "pass"


def test_nuscenes_tracks_are_read_with_their_scenes():
    root, tracks = NUSCENES_TRACKING
    assert scored("diff", tracks, tracks, "--gt", root)["metrics"]["all/id_agreement"] == 1
    assert "map's frame" in refusal("diff", NUSCENES[1], NUSCENES[1], "--slice", "distance")


def test_yolo_files_have_their_score_in_either_place(tmp_path):
    old = WRITERS["yolo"].write(tmp_path / "old", video()[1], True)
    new = rewritten(old, tmp_path / "new", lambda row: [row[0], row[5], *row[1:5]])
    assert_has(scored("diff", old, new)["metrics"], {"all/agreement": 1, "all/score_change": 0})


def test_halved_scores_fail_with_their_cause_in_every_output(tmp_path):
    files = {name: tmp_path / f"out.{name}" for name in ("json", "markdown", "junit", "html")}
    flags = [part for name, path in files.items() for part in (f"--{name}", path)]
    done = run("diff", KITTI[1], halved(tmp_path / "new"), "--gate", "default", *flags, status=1)
    for text in (done.stdout, *(path.read_text() for path in files.values())):
        assert "0.5 times the reference" in text
    document = load(files["json"])
    assert (document["status"], document["cause"]["code"]) == ("fail", "scores-rescaled")
    failed = ElementTree.parse(files["junit"]).findall(".//testcase[failure]")
    assert any(case.get("name").startswith("all/score_shift") for case in failed)

    refusal("diff", KITTI[1], tmp_path / "absent", "--gate", "default", *flags)
    assert load(files["json"])["status"] == "error"
    assert all("0.5 times" not in path.read_text() for path in files.values())


def test_a_gate_s_floors_and_ceilings_judge_a_diff(tmp_path):
    lost = scored("diff", *TWO)["metrics"]["Car/lost"]
    for most, status in ((lost, 0), (lost - 1, 1)):
        gate = write(tmp_path / "gate.toml", f'[[rule]]\nmetric = "Car/lost"\nmax = {most}')
        run("diff", *TWO, "--gate", gate, status=status)


def test_one_file_that_is_missing_fails_the_default_gate(tmp_path):
    old, new = (shutil.copytree(KITTI[1], tmp_path / side) for side in ("old", "new"))
    for folder in (old, new):
        write(folder / "000900.txt", "")
    write(old / "000901.txt", next(old.glob("000001.txt")).read_text().splitlines()[0])
    document = scored("diff", old, new, "--gate", "default", status=1)
    assert document["metrics"]["all/frames_missing"] == 1 and "sparse-results" in codes(document)
    run("diff", old, new, "--gate", "default", "--common-frames")


def test_slices_add_up_to_the_whole():
    tags = f"tags={SAMPLES / 'kitti/tags.csv'}"
    metrics = scored("diff", *TWO, "--slice", "distance=0,25", "--slice", tags)["metrics"]
    for count in ("kept", "lost", "new"):
        parts = [metrics[f"all/{count}@distance={edges}"] for edges in ("0-25", "25+")]
        assert sum(parts) == metrics[f"all/{count}"] and (min(parts) > 0 or count == "new")
    assert any("@" in key and "distance" not in key and metrics[key] for key in metrics)


def test_a_saved_diff_has_its_tables_and_draws_the_frame_that_differs_most(tmp_path):
    saved, objects = tmp_path / "diff.run", tmp_path / "objects.csv"
    run("diff", *TWO, "--cutoff", 0.5, "--slice", "distance", "--save", saved, "--objects", objects)
    fresh, loaded = detbench.diff(*TWO, cutoff=0.5, slices=["distance"]), detbench.load_run(saved)
    assert loaded.to_json() == fresh.to_json()
    for kind in ("objects", "frames", "metrics"):
        assert loaded.table(kind).equals(fresh.table(kind))
    outcomes = [row["outcome"] for row in csv.DictReader(objects.read_text().splitlines())]
    assert outcomes.count("crossed_down") == fresh.metrics["all/crossed_down"] > 0
    worst, *others = loaded.table("frames").to_pylist()
    assert worst["change"] > others[0]["change"] >= others[1]["change"]
    title = detbench.draw(saved).axes[0].get_title()
    assert title.startswith(f"Frame {worst['frame']}: kept {worst['kept']}, ")
    run("report", saved)
    assert "only one run" in refusal("draw", saved, saved, "--out", tmp_path / "two.png")


@pytest.mark.parametrize("member", ["frames", "overlaps/pairs", "gt"])
def test_a_saved_diff_without_one_of_its_tables_is_refused(member, tmp_path):
    run("diff", *TWO, "--save", tmp_path / "whole.run")
    whole = zipfile.ZipFile(tmp_path / "whole.run")
    with whole, zipfile.ZipFile(tmp_path / "cut.run", "w") as cut:
        for name in set(whole.namelist()) - {f"{member}.parquet"}:
            cut.writestr(name, whole.read(name))
    assert "not a saved run" in refusal("report", tmp_path / "cut.run")


def test_empty_and_unrelated_inputs_are_refused(tmp_path):
    blank = rewritten(KITTI[1], tmp_path / "blank", lambda row: None)
    (tmp_path / "nothing").mkdir()
    for empty in (blank, tmp_path / "nothing", write(tmp_path / "none.json", "[]")):
        assert "the candidate" in (message := refusal("diff", KITTI[1], empty))
        assert "holds no box" in message and "the reference" in refusal("diff", empty, KITTI[1])
    assert "no frame in common" in refusal("diff", KITTI[1], DOTA[1])
    flat = rewritten(
        KITTI[1], tmp_path / "flat", lambda r: [*r[:8], *[-1] * 3, *[-1000] * 3, *r[14:]]
    )
    assert "the candidate has no 3D boxes" in refusal("diff", KITTI[1], flat)


def test_a_nightly_entry_is_judged_against_its_reference_even_a_new_one(tmp_path):
    suite = write(
        tmp_path / "suite.toml",
        '[datasets.logs]\nbenchmark = "diff"\nreference = "original"\noptions = { cutoff = 0.3 }\n'
        '[models.int8]\nresults = { logs = "export" }\n',
    )

    def night(original, export, *flags, status):
        for name, source in (("original", original), ("export", export)):
            shutil.rmtree(tmp_path / name, ignore_errors=True)
            shutil.copytree(source, tmp_path / name)
        return run(
            "nightly", suite, "--html", tmp_path / "night.html", *flags, status=status
        ).stdout

    night(KITTI[1], halved(tmp_path / "half"), "--first-run", status=1)
    night(KITTI[1], tmp_path / "half", status=1)
    night(KITTI[1], KITTI[1], status=0)
    night(WORSE[1], WORSE[1], status=0)
    assert "0.5 times the reference" in night(KITTI[1], tmp_path / "half", status=1)
    assert "crossed_down" in (tmp_path / "night.html").read_text()
    night(KITTI[1], KITTI[1], status=0)
    write(suite, suite.read_text().replace("reference =", "gt ="))
    assert "needs `reference`" in refusal("nightly", suite)


def test_fractions_against_pixels_ask_for_the_image_size(tmp_path):
    sides = (WRITERS[name].write(tmp_path / name, video()[1], True) for name in ("csv", "yolo"))
    assert "--image-size" in refusal("diff", *sides, "--geometry", "bbox")


def test_a_candidate_that_has_lost_its_ids_fails_the_default_gate(tmp_path):
    untracked = rewritten(MOT[1], tmp_path / "new", lambda row: [row[0], -1, *row[2:]], ",")
    document = scored("diff", MOT[1], untracked, "--gate", "default", status=1)
    assert_has(document["metrics"], {"all/agreement": 1, "all/fields_missing": 1})


def test_velocities_are_compared(tmp_path):
    document = load(NUSCENES[1])
    for box in (box for boxes in document["results"].values() for box in boxes):
        box["velocity"] = [box["velocity"][0] + 3, box["velocity"][1] - 4]
    moved = write(tmp_path / "moved.json", json.dumps(document))
    metrics = scored("diff", NUSCENES[1], moved, "--gate", "default", status=1)["metrics"]
    assert_has(metrics, {"all/velocity_change": 5})


def test_a_limit_of_one_s_own_replaces_the_default_for_its_key(tmp_path):
    rule = 'default = true\n[[rule]]\nmetric = "all/IoU"\nmin = 0.5'
    checks = scored("diff", *TWO, "--cutoff", 0.5, "--gate", write(tmp_path / "gate.toml", rule))
    assert [check["limit"] for check in checks["checks"] if check["metric"] == "all/IoU"] == [0.5]
