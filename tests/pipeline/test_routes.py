"""Routes that must agree, and what a benchmark must declare."""

import json
import shutil

import numpy as np
import pytest
import toy_benchmark
from support import (
    COCO,
    CONFIGS,
    KITTI,
    LIDAR,
    MOT,
    ROOT,
    VOC,
    WORSE,
    as_is,
    assert_has,
    close,
    codes,
    followed,
    load,
    refusal,
    rewritten,
    run,
    scored,
    squares,
    write,
)

import detbench
from detbench.core.metrics import SCORE, MetricSpecs
from detbench.pipeline import units

LIDAR_ONLY = ["--config", CONFIGS / "lidar-only.toml"]


def converted(text_format, sources, folder, *flags):
    paths = folder / "gt.parquet", folder / "results.parquet"
    for side, source, path in zip(("gt", "results"), sources, paths, strict=True):
        run("convert", text_format, side, source, path, *flags)
    return paths


def test_the_toy_benchmark_by_hand(tmp_path):
    """One result is 0.5 m and 2 m/s off, and the other, which scores lower, is 3 m off."""
    box = "0 4 2 1.5 0"
    write(tmp_path / "gt/0.txt", f"car 10 0 {box} 5 0 0\ncar 30 0 {box} 0 0 0\n")
    write(tmp_path / "near/0.txt", f"car 10.3 0.4 {box} 5 2 0 0.9\ncar 33 0 {box} 0 0 0 0.8\n")
    write(tmp_path / "far/0.txt", f"car 10.9 0 {box} 5 2 0 0.9\ncar 33 0 {box} 0 0 0 0.8\n")
    for name in ("near", "far"):
        table = run("toy", tmp_path / "gt", tmp_path / name, "--save", tmp_path / f"{name}.run")
    assert table.stdout.split()[-3:] == ["50.00", "0.9", "2"]
    near = detbench.load_run(tmp_path / "near.run").metrics
    assert near == close({"all/AP": 0.5, "all/ATE": 0.5, "all/AVE": 2.0})
    gate = write(tmp_path / "gate.toml", '[[rule]]\nmetric = "all/ATE"\nmax_drop = 0.1')
    run("compare", tmp_path / "near.run", tmp_path / "far.run", "--gate", gate, status=1)
    run("compare", tmp_path / "far.run", tmp_path / "near.run", "--gate", gate, status=0)


def test_a_benchmarks_own_column_is_part_of_the_hash(tmp_path):
    rows = [f"car 10 0 0 4 2 1.5 0 {speed} 0 0\n" for speed in (5, 6)]
    folders = [write(tmp_path / str(at) / "0.txt", row).parent for at, row in enumerate(rows)]
    hashes = {scored("toy", each, folders[0])["signature"]["ground_truth"] for each in folders}
    assert len(hashes) == 2


def test_an_undeclared_metric_is_an_error(monkeypatch, tmp_path):
    folder = write(tmp_path / "0.txt", "car 10 0 0 4 2 1.5 0 5 0 0\n").parent
    monkeypatch.setattr(toy_benchmark.Toy, "metric_specs", MetricSpecs(SCORE.of("AP AVE")))
    assert "does not declare the metric 'ATE'" in refusal("toy", folder, folder)


def test_an_undeclared_column_is_an_error():
    with pytest.raises(detbench.DetbenchError, match="unknown column 'scores'"):
        squares((0, "a", 0))["scores"]
    with pytest.raises(detbench.DetbenchError, match="unknown column 'scores'"):
        detbench.Boxes.from_arrays([0], ["a"], box2d=[[0, 0, 1, 1]], scores=[1])


def test_converted_openpcdet_rows_are_not_turned_a_second_time(tmp_path):
    stored = [ROOT / f"tests/release/stored/openpcdet-{side}.parquet" for side in ("gt", "results")]
    text = scored("kitti", *LIDAR, *LIDAR_ONLY)
    for sides in (converted("openpcdet", LIDAR, tmp_path), stored, (LIDAR[0], stored[1])):
        assert scored("kitti", *sides, *LIDAR_ONLY)["metrics"] == text["metrics"]


def test_a_layout_given_to_convert_and_again_when_scoring_applies_once(tmp_path):
    swapped = rewritten(KITTI[1], tmp_path / "lhw", lambda r: [*r[:8], r[10], r[8], r[9], *r[11:]])
    flags, expected = ["--size-order", "lhw"], scored("kitti", *KITTI)["metrics"]
    for when_converting, when_scoring in ((flags, flags), (flags, []), ([], flags)):
        run("convert", "kitti", "results", swapped, tmp_path / "r.parquet", *when_converting)
        assert (
            scored("kitti", KITTI[0], tmp_path / "r.parquet", *when_scoring)["metrics"] == expected
        )


def test_runs_that_differ_only_in_how_they_were_written_compare_and_rank(tmp_path):
    swapped = rewritten(KITTI[1], tmp_path / "lhw", lambda r: [*r[:8], r[10], r[8], r[9], *r[11:]])
    run("kitti", *KITTI, "--save", tmp_path / "a.run")
    run("kitti", KITTI[0], swapped, "--size-order", "lhw", "--save", tmp_path / "b.run")
    changes = scored("compare", tmp_path / "a.run", tmp_path / "b.run", "--resamples", 0)["changes"]
    assert {change["delta"] for change in changes.values()} == {0}
    ranking = scored("leaderboard", "kitti", *WORSE, tmp_path / "b.run")["ranking"]
    expected = {"b": scored("kitti", *KITTI), "candidate": scored("kitti", *WORSE)}
    assert {e["name"]: e["metrics"] for e in ranking} == {
        n: e["metrics"] for n, e in expected.items()
    }
    assert "levels" in refusal("leaderboard", "kitti", *WORSE, tmp_path / "b.run", "--no-levels")


def test_cvats_class_names_reach_results_in_any_form(tmp_path):
    rows = [[frame, kind, 100 * kind, 0, 50, 50, 1, kind] for frame in (1, 2) for kind in (1, 2)]
    text = "".join(",".join(map(str, row)) + ",1\n" for row in rows)
    write(tmp_path / "export/clip/gt/gt.txt", text)
    write(tmp_path / "export/clip/gt/labels.txt", "boat\nbuoy\n")
    files = tmp_path / "export", write(tmp_path / "results/clip.txt", text).parent
    parquet = converted("mot", files, tmp_path)
    for gt in (files[0], parquet[0]):
        for results in (files[1], parquet[1], {"clip": np.array(rows)}):
            metrics = detbench.evaluate_mot(gt, results, multi_class=True).metrics
            assert_has(metrics, {f"{name}/COMBINED/HOTA": 1 for name in ("boat", "class_averaged")})


def test_a_leaderboards_callback_may_score_other_labels(tmp_path):
    other = load(COCO[0])
    other["annotations"] = other["annotations"][::2]
    path = write(tmp_path / "other.json", json.dumps(other))

    def on_other(gt, results):
        detbench.evaluate_coco(gt, results)
        return detbench.evaluate_coco(path, results)

    board = detbench.leaderboard(on_other, COCO[0], {"a": COCO[1]})
    assert board.results["a"].metrics == detbench.evaluate_coco(path, COCO[1]).metrics


def z_up_tracks(y):
    frames = np.repeat(np.arange(12), 2)
    box = [[10 + frame, y + 20 * (at % 2), 0, 1, 1, 1, 0] for at, frame in enumerate(frames)]
    label = ["traffic_cone", "fork_lift"] * 12
    return detbench.Boxes.from_arrays(frames, label, box3d=box, id=[1, 2] * 12)


@pytest.mark.parametrize("similarity", ["3d", "distance"])
@pytest.mark.parametrize(("apart", "hota"), [(0, 1), (50, 0)])
def test_z_up_tracks_of_ones_own_classes(similarity, apart, hota):
    lidar = detbench.Layout(axes="lidar", origin="center", size_order="lwh")
    result = detbench.evaluate(
        "kitti-tracking",
        z_up_tracks(0),
        z_up_tracks(apart),
        protocol="3d",
        similarity=similarity,
        classes=["traffic_cone", "fork_lift"],
        layout=lidar,
        gt_layout=lidar,
    )
    assert_has(
        result.metrics, {"traffic_cone/COMBINED/HOTA": hota, "fork_lift/COMBINED/HOTA": hota}
    )
    assert result.metrics["fork_lift/COMBINED/GT_Dets"] == 12


def test_the_advice_for_z_up_tracks_works_when_followed(tmp_path):
    def rows(y):
        return "".join(
            f"{frame} {track} Car 0 0 0 0 0 99 99 1.5 2 4 {frame} {y + 20 * track} 0 0\n"
            for frame in range(20)
            for track in range(3)
        )

    files = write(tmp_path / "gt.txt", rows(0)), write(tmp_path / "far.txt", rows(500))
    command = ["kitti-tracking", *files, "--protocol", "3d", "--similarity", "distance"]
    cured = followed("lidar-frame", *command)
    assert cured["metrics"]["car/COMBINED/HOTA"] == 0 and "lidar-frame" not in codes(cured)


def test_coco_results_convert_without_their_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "SHARD_ROWS", 40)
    paths, expected = converted("coco", COCO, tmp_path), scored("coco", *COCO)
    for gt in (COCO[0], paths[0]):
        assert scored("coco", gt, paths[1]) == expected
    assert "needs COCO JSON" in refusal("coco", *paths, "--iou-type", "segm")


def test_voc_shards_keep_the_order_of_tied_scores(tmp_path, monkeypatch):
    """The miss stands first in the file, so the one find has precision 1/2 at recall 1/2."""
    monkeypatch.setattr(units, "SHARD_ROWS", 1)
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    for image in "ab":
        xml = f"<annotation><object><name>cat</name>{box}</object></annotation>"
        write(tmp_path / f"labels/{image}.xml", xml)
    write(tmp_path / "found/comp4_det_test_cat.txt", "b 0.5 50 50 60 60\na 0.5 1 1 9 9\n")
    files = tmp_path / "labels", tmp_path / "found"
    for sides in (files, converted("voc", files, tmp_path)):
        assert scored("voc", *sides)["metrics"]["cat/AP_all"] == close(0.25)


def test_results_that_need_their_labels_to_be_converted_say_so(tmp_path):
    results = shutil.copytree(VOC[1], tmp_path / "results")
    assert "pass --gt" in refusal("convert", "voc", "results", results, tmp_path / "r.parquet")
    assert not (tmp_path / "r.parquet").exists()


@pytest.fixture
def gaps_in_ids(tmp_path):
    """The COCO sample with category ids 7, 14, 21, as real ones have gaps."""
    gt, results = map(load, COCO)
    for each in gt["categories"]:
        each["id"] *= 7
    for each in gt["annotations"] + results:
        each["category_id"] *= 7
    names = [each["name"] for each in gt["categories"]]
    return (
        write(tmp_path / "g.json", json.dumps(gt)),
        write(tmp_path / "r.json", json.dumps(results)),
        names,
    )


def test_category_ids_and_renames_mean_the_same_on_every_route(gaps_in_ids, tmp_path):
    *files, names = gaps_in_ids
    labels, results = converted("coco", files, tmp_path)
    plain = scored("coco", *COCO)["metrics"]
    assert scored("coco", labels, files[1])["metrics"] == plain
    renamed = scored("coco", *files, "--gt-rename", f"{names[0]}=other")["metrics"]
    assert (renamed["other/AP"], renamed["all/AP"]) == (plain[f"{names[0]}/AP"], plain["all/AP"])
    swap = ["--rename", f"{names[0]}={names[1]}", "--rename", f"{names[1]}={names[0]}"]
    expected = as_is("coco", *files, *swap)["metrics"]
    assert expected["all/AP"] < plain["all/AP"]
    run("convert", "coco", "results", files[1], results, *swap)
    for again in ([], swap):
        assert as_is("coco", labels, results, *again)["metrics"] == expected


@pytest.mark.parametrize(("name", "files"), [("coco", COCO), ("mot", MOT)])
def test_a_box_format_means_the_sources_on_converted_files(name, files, tmp_path):
    paths = converted(name, files, tmp_path)
    own = ["--box-format", "xywh", "--gt-box-format", "xywh"]
    assert scored(name, *paths, *own)["metrics"] == scored(name, *files)["metrics"]
    assert "convert again" in refusal(name, *paths, "--box-format", "xyxy")


def test_labels_in_another_layout_compare_despite_rounding(tmp_path):
    def labels(folder, *boxes):
        text = "".join(f"{at},1,{box},1,1,1\n" for at, box in enumerate(boxes, 1))
        return write(tmp_path / folder / "a.txt", text)

    found = labels("found", "0.1,0.1,0.2,0.2", "5,5,1,1")
    run("mot", found, found, "--save", tmp_path / "a.run")
    for last, status in (("5,5,6,6", 0), ("5,5,6,7", 2)):
        corners = labels("corners", "0.1,0.1,0.3,0.3", last)
        run("mot", corners, found, "--gt-box-format", "xyxy", "--save", tmp_path / "b.run")
        done = run("compare", tmp_path / "a.run", tmp_path / "b.run", status=status)
    assert "1 label edited" in done.stderr


def test_an_evaluator_refuses_wrong_options_and_rows_at_once():
    with pytest.raises(detbench.DetbenchError, match="coco has no option bogus"):
        detbench.Evaluator("coco", bogus=1)
    with pytest.raises(detbench.DetbenchError, match="expected a dict of columns, not ndarray"):
        detbench.Evaluator("mot").update("a", np.ones((2, 9)), np.ones((2, 9)))
