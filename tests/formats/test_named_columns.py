"""Tables with named columns: their spellings, their ambiguities, and what is done with them."""

import json
import math
import shlex
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from every_format import WRITERS, csv_of, records, video
from support import close, codes, cures, refusal, refused_for, run, scored, write

import detbench

# Three of four jars are found, with no false box.
JARS = [("a", 100), ("a", 300), ("b", 100), ("b", 300)]
LABELS = "frame,class,x1,y1,x2,y2\n" + "".join(f"{f},jar,{x},100,{x + 100},200\n" for f, x in JARS)
LABELS_3D, RESULTS_3D = video(["robot", "pallet"])


def found(header, row):
    rows = (row(frame, left, 0.9 - place / 10) for place, (frame, left) in enumerate(JARS[:3]))
    return "\n".join([header, *rows]) + "\n"


RESULTS = found(
    "frame,class,x1,y1,x2,y2,score", lambda f, x, s: f"{f},jar,{x},100,{x + 100},200,{s}"
)


def files(tmp_path, labels=LABELS, results=RESULTS):
    return write(tmp_path / "gt.csv", labels), write(tmp_path / "dt.csv", results)


def ap(tmp_path, labels=LABELS, results=RESULTS, *options):
    return scored("voc", *files(tmp_path, labels, results), *options)["metrics"]["all/AP_all"]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Image,Label,XMin,YMin,XMax,YMax,Conf", "img/{f}.JPG,Jar,{x},100,{r},200,{s}"),
        (
            "file_name,name,bb_left,bb_top,bb_width,bb_height,conf",
            "{f}.png,jar,{x},100,100,100,{s}",
        ),
        ("frame_id,category,cx,cy,w,h,probability", "{f},jar,{c},150,100,100,{s}"),
        (
            "frame,class,name,left (px),top (px),right (px),bottom (px),score",
            "{f},7,jar,{x},100,{r},200,{s}",
        ),
        (",frame,x1,y1,x2,y2,score,alpha,id", "0,{f},{x},100,{r},200,{s},n/a,"),
        ("# frame class x1 y1 x2 y2 score", "{f}  jar {x} 100 {r} 200 {s}"),
        ("frame | class | x1 | y1 | x2 | y2 | score", "{f} | jar | {x} | 100 | {r} | 200 | {s}"),
        ("frame,name,confidence,xyxy", '{f},jar,{s},"[{x}.0, 100.0, {r}.0, 2e+02]"'),
        (
            "frame,name,confidence,box",
            "{f},jar,{s},\"{{'x1': {x}, 'y1': 100.0, 'x2': {r}, 'y2': 200.0}}\"",
        ),
        ("frame, class, x1, y1, x2, y2, score", '{f}, "jar", {x}, 100, {r}, 200, {s},'),
    ],
)
def test_the_usual_spellings(header, row, tmp_path):
    text = found(header, lambda f, x, s: row.format(f=f, x=x, r=x + 100, c=x + 50, s=s))
    assert ap(tmp_path, LABELS, text) == 0.75


@pytest.mark.parametrize(
    "box",
    [
        lambda x: {"box": {"x1": x, "y1": 100, "x2": x + 100, "y2": 200}},
        lambda x: {"xyxy": [x, 100, x + 100, 200]},
        lambda x: {"tlwh": [x, 100, 100, 100]},
    ],
)
def test_nested_records(box, tmp_path):
    rows = [{"image": f, "name": "jar", "confidence": 1 / x} | box(x) for f, x in JARS[:3]]
    for results in (rows, write(tmp_path / "r.json", json.dumps(rows))):
        assert detbench.evaluate_voc(files(tmp_path)[0], results).metrics["all/AP_all"] == 0.75


def test_a_table_without_a_header_is_read_by_the_numbers_of_its_columns(tmp_path):
    results = RESULTS.partition("\n")[2]
    sides = files(tmp_path, LABELS, results)
    refusal("voc", *sides)
    columns = "frame=1,class=2,x1=3,y1=4,x2=5,y2=6,score=7"
    assert ap(tmp_path, LABELS, results, "--columns", columns) == 0.75
    labels = "".join(f"{f}.jpg,{x},100,{x + 100},200,jar\n" for f, x in JARS)
    assert ap(tmp_path, labels) == 0.75


def test_a_table_for_each_frame(tmp_path):
    write(tmp_path / "dt/a.csv", "class,x1,y1,x2,y2,score\njar,100,100,200,200,0.9\n")
    write(tmp_path / "dt/b.csv", "score,class,x1,y1,x2,y2\n")
    metrics = scored("voc", files(tmp_path)[0], tmp_path / "dt")["metrics"]
    assert metrics["all/AP_all"] == 0.25


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("frame,class,x,y,w,h,score", "{f},jar,{c},150,100,100,{s}"),
        ("frame,class,x1,y1,x2,y2,conf,prob", "{f},jar,{x},100,{r},200,{s},{s}"),
        ("frame,label,category,x1,y1,x2,y2,score", "{f},jar,jar,{x},100,{r},200,{s}"),
    ],
)
def test_an_ambiguous_name_is_refused_and_a_cure_settles_it(header, row, tmp_path):
    text = found(header, lambda f, x, s: row.format(f=f, x=x, r=x + 100, c=x + 50, s=s))
    advice = cures(refused_for("ambiguous-columns", "voc", *files(tmp_path, LABELS, text)))
    assert advice and all(cure.startswith("--columns ") for cure in advice)
    assert 0.75 in [ap(tmp_path, LABELS, text, *shlex.split(cure)) for cure in advice]


@pytest.mark.parametrize(("share", "cure"), [(0, "left=x,top=y"), (0.5, "cx=x,cy=y")])
def test_a_reading_of_x_and_y_is_not_advised_with_a_format_that_undoes_it(share, cure, tmp_path):
    labels, results = video()
    rows = [
        {"x": x + share * w, "y": y + share * h, "w": w, "h": h, "frame": b.frame, "id": b.id}
        for b in results
        for x, y, w, h in [b.xywh]
    ]
    sides = files(tmp_path, csv_of(records(labels, False, ["image"])), csv_of(rows))
    assert cures(refused_for("ambiguous-columns", "mot", *sides)) == [f"--columns {cure}"]


def test_frames_that_start_again_under_another_column_are_not_merged_by_a_guess(tmp_path):
    rows = [(run, frame, 100 + 200 * run) for run in (0, 1) for frame in (0, 1)]
    labels = "take,frame,class,x1,y1,x2,y2\n" + "".join(
        f"{r},{f},jar,{x},0,{x + 90},90\n" for r, f, x in rows
    )
    # Each result lies on the other take's jar.
    results = "sequence,frame,class,x1,y1,x2,y2,score\n"
    results += "".join(f"{1 - r},{f},jar,{x},0,{x + 90},90,0.5\n" for r, f, x in rows)
    message = refused_for("ambiguous-columns", "voc", *files(tmp_path, labels, results))
    assert "--gt-columns sequence=take" in message
    assert ap(tmp_path, labels, results, "--gt-columns", "sequence=take") == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("a,jar,300,", "a,jar,,", "line 3: column 'x1' is empty"),
        ("a,jar,300,", "a,jar,3OO,", "line 3: column 'x1' is '3OO'"),
        ("a,jar,300,", "a,jar,inf,", "line 3: column 'x1'"),
        ("a,jar,300,", "a,,300,", "line 3: a box has no class"),
        ("a,jar,300,", ",jar,300,", "line 3: column 'frame' is empty"),
        ("a,jar,300,", "a,jar,300,5,", "line 3: 8 cells under 7 headings"),
        ("a,jar,300,", 'a,"jar,300,', "line 3"),
        (RESULTS, "", "is empty"),
        ("frame,", "which,", "no column for frame"),
        ("y2,", "x2,", "no column for y2"),
        (",score", ",x1", "several columns are named 'x1'"),
        ("x1,y1,x2,y2", "p,q,r,s", "none of its columns"),
    ],
)
def test_a_bad_table_is_refused_with_the_line_and_the_cause(old, new, words, tmp_path):
    assert words in refusal("voc", *files(tmp_path, LABELS, RESULTS.replace(old, new)))


def test_columns_are_obeyed_or_refused(tmp_path):
    sides = files(tmp_path)
    assert "there is no column 'nope'" in refusal("voc", *sides, "--columns", "score=nope")
    assert "'colour' is no such name" in refusal("voc", *sides, "--columns", "colour=class")
    boxes = detbench.Boxes.from_arrays(["a"], "jar", box2d=[[0, 0, 1, 1]])
    with pytest.raises(detbench.DetbenchError, match="there is none"):
        detbench.evaluate_voc(boxes, sides[1], gt_columns={"frame": "image"})


def test_a_column_that_no_metric_uses_is_not_checked_in_parquet_either(tmp_path):
    table = detbench.read(files(tmp_path)[1]).replace_schema_metadata()
    for name in ("id", "alpha", "w", "z"):
        table = table.append_column(name, pa.array([None, 0.5, math.inf]))
    pq.write_table(table, tmp_path / "dt.parquet")
    assert (
        scored("voc", tmp_path / "gt.csv", tmp_path / "dt.parquet")["metrics"]["all/AP_all"] == 0.75
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_results_in_a_frame_that_the_labels_do_not_name_are_false(suffix, tmp_path):
    def command(results):
        paths = files(tmp_path, LABELS, results)
        for path in paths if suffix == "parquet" else ():
            pq.write_table(pa.csv.read_csv(path), path.with_suffix(".parquet"))
        return ["voc", *(path.with_suffix(f".{suffix}") for path in paths)]

    plain = scored(*command(RESULTS))
    # The false box comes first, so the precision at each of the three true ones is at most 3/4.
    with_false = scored(*command(RESULTS + "c,jar,0,0,50,50,0.99\n"))
    assert with_false["metrics"]["all/AP_all"] == 0.75 * 0.75
    assert with_false["signature"] == plain["signature"]
    many = RESULTS + "".join(f"c{n},jar,0,0,50,50,0.99\n" for n in range(30))
    assert "--common-frames" in refused_for("partial-labels", *command(many))


def lidar_files(tmp_path, change=lambda row: row, names=("l", "w", "h", "yaw")):
    paths = []
    for side, boxes in (("gt", LABELS_3D), ("dt", RESULTS_3D)):
        rows = [change(row) for row in records(boxes, side == "dt", ["solid"])]
        text = csv_of(rows).replace("dx,dy,dz,heading", ",".join(names))
        paths.append(write(tmp_path / f"{side}.csv", text))
    return paths


def test_a_table_of_lidar_boxes_needs_no_option(tmp_path):
    paths = lidar_files(tmp_path)
    spelt_out = (
        "--axes lidar --gt-axes lidar --origin center --gt-origin center --classes pallet,robot"
    )
    for command, option in (("kitti", ["--no-levels"]), ("kitti-tracking", ["--protocol", "3d"])):
        plain = scored(command, *paths, "--slice", "distance")
        stated = scored(command, *paths, "--slice", "distance", *spelt_out.split(), *option)
        assert (plain["signature"], plain["metrics"]) == (stated["signature"], stated["metrics"])
        assert "LiDAR axes" in run(command, *paths).stdout.splitlines()[0]
    assert 0 < plain["metrics"]["class_averaged/COMBINED/HOTA"] < 1


def test_a_yaw_in_degrees_is_told_by_its_heading_or_by_the_labels_numbers(tmp_path):
    def in_degrees(row):
        return row | {"heading": math.degrees(row["heading"])}

    expected = scored("kitti", *lidar_files(tmp_path))["metrics"]
    for heading in ("yaw", "yaw (deg)"):
        paths = lidar_files(tmp_path, in_degrees, ("length", "width", "height", heading))
        assert scored("kitti", *paths)["metrics"] == close(expected, 1e-9)


def test_boxes_of_a_lidar_are_not_scored_on_a_cameras_labels_unasked(tmp_path):
    labels, results = video()
    gt = WRITERS["kitti"].write(tmp_path / "gt", labels, False)
    dt = WRITERS["csv"].write(tmp_path / "dt", results, True)
    assert "calibration" in refused_for("sensor-frame", "kitti", gt, dt)
    assert scored("kitti", gt, dt, "--axes", "lidar")["metrics"]["Pedestrian/3d/easy/AP_all"] > 0.5


@pytest.mark.parametrize(
    "frame",
    [
        lambda n: n - 1,
        lambda n: 1_700_000_000_000_000_000 + 100_000_000 * n,
        lambda n: round(1_700_000_000 + n / 10, 1),
        lambda n: f"scans/cloud_{n:04}.pcd",
        lambda n: f"{1_700_000_000 + n / 10:.6f}.pcd",
        lambda n: f"2026-03-01T10:00:{n / 10:06.3f}Z",
        lambda n: f"2026-03-01 10:00:{n / 10:04.1f}",
    ],
)
@pytest.mark.parametrize("command", ["mot", "kitti-tracking"])
def test_tracks_may_number_their_frames_in_any_way(frame, command, tmp_path):
    def metrics(numbered):
        tables = [
            [row | {"Frame": numbered(row["Frame"])} for row in records(boxes, True)]
            for boxes in (LABELS_3D, RESULTS_3D)
        ]
        result = detbench.evaluate(command, *tables)
        detbench.save_run(result, tmp_path / "a.run")
        detbench.explain(detbench.load_run(tmp_path / "a.run"))
        return [result.metrics[f"robot/COMBINED/{field}"] for field in ("HOTA", "IDSW", "Frag")]

    assert metrics(frame) == metrics(lambda n: n)
    assert metrics(frame)[1] == 1


def test_ids_may_be_any_text():
    def hota(name):
        tables = [
            [row | {"tracker_id": name(int(row["tracker_id"][1:]))} for row in records(boxes, True)]
            for boxes in (LABELS_3D, RESULTS_3D)
        ]
        return detbench.evaluate_mot(*tables).metrics["class_averaged/COMBINED/HOTA"]

    assert hota(int) == hota(lambda n: f"{'abcdefghijklm'[n]}1") == hota(lambda n: str(2**70 + n))


def with_column(boxes, scored, name, value):
    return [
        row | {name: value(box)} for row, box in zip(records(boxes, scored), boxes, strict=True)
    ]


def test_a_column_of_frames_gives_the_figures_of_those_frames_alone(tmp_path):
    labels = with_column(LABELS_3D, False, "Weather", lambda b: "rain" if b.frame > 10 else "sun")
    results = records(RESULTS_3D, True)
    for command, key in (("voc", "all/AP_all"), ("mot", "robot/COMBINED/CLR_FP")):
        result = detbench.evaluate(command, labels, results, slices=["weather"])
        alone = [[row for row in rows if row["Frame"] > 10] for rows in (labels, results)]
        assert (
            result.metrics[f"{key}@weather=rain"] == detbench.evaluate(command, *alone).metrics[key]
        )
        detbench.save_run(result, tmp_path / "a.run")
        assert detbench.compare(tmp_path / "a.run", result).changes[f"{key}@weather=sun"].delta == 0


def test_a_column_of_objects_ignores_the_other_labels_and_their_results(tmp_path):
    labels = LABELS.replace("y2\n", "y2,visible\n").replace(",200,200\n", ",200,200,0.9\n")
    labels = labels.replace(",400,200\n", ",400,200,0.2\n")
    sides = files(tmp_path, labels)
    metrics = scored("voc", *sides, "--slice", "visible", "--slice", "column=visible=0,0.5")[
        "metrics"
    ]
    # Both jars on the left are found, and one of the two on the right.
    assert (metrics["all/AP_all@visible=0.9"], metrics["all/AP_all@visible=0-0.5"]) == (1, 0.5)
    assert "there is no column 'visibel'" in refusal("voc", *sides, "--slice", "visibel")
    assert "holds words" in refusal("voc", *sides, "--slice", "class=0,1")


def test_sequences_are_resampled_whole_and_a_missing_one_is_refused():
    def table(boxes, scored, videos):
        return [row | {"clip": f"c{n}"} for n in videos for row in records(boxes, scored)]

    labels = table(LABELS_3D, False, range(6))
    result = detbench.evaluate_voc(labels, table(RESULTS_3D, True, range(6)))
    # Every sequence is the same, so resampling them changes nothing, as resampling frames would.
    assert np.ptp(result.intervals(resamples=100)["all/AP_all"]) < 1e-9
    with pytest.raises(detbench.DetbenchError, match="partial-results"):
        detbench.evaluate_voc(labels, table(RESULTS_3D, True, range(4)))
    common = detbench.evaluate_voc(labels, table(RESULTS_3D, True, range(4)), common_frames=True)
    assert common.metrics["all/AP_all"] == close(result.metrics["all/AP_all"])
    spare = detbench.evaluate_voc(labels, table(RESULTS_3D, True, range(7)))
    assert spare.metrics == result.metrics and "no-ground-truth" in codes(spare)


def test_infinity_in_json_is_no_number_and_a_class_must_be_named(tmp_path):
    rows = records(RESULTS_3D, True)
    rows[3]["x"] = math.inf
    paths = lidar_files(tmp_path)[0], write(tmp_path / "r.json", json.dumps(rows))
    assert "row 3: column 'x'" in refusal("kitti", *paths)
    write(paths[1], json.dumps(records(RESULTS_3D, True)).replace('"label"', '"what"'))
    assert "--columns class=COLUMN" in refusal("kitti", *paths)
    assert scored("kitti", *paths, "--columns", "class=what")["metrics"]["all/3d/all/AP_all"] > 0.5


def retimed(boxes, is_results, time):
    return [row | {"Frame": time(row["Frame"])} for row in records(boxes, is_results)]


@pytest.mark.parametrize("command", ["kitti", "kitti-tracking"])
@pytest.mark.parametrize(
    ("of_labels", "of_results"),
    [
        (lambda n: n / 10, lambda n: sum([0.1] * n)),
        (lambda n: f"2026-03-01T10:00:{n:02}Z", lambda n: f"2026-03-01 12:00:{n:02}.000+02:00"),
        (lambda n: f"2026-03-01T10:00:{n:02}", lambda n: datetime(2026, 3, 1, 10, 0, n)),
    ],
)
def test_one_time_is_one_frame_however_it_is_written(command, of_labels, of_results):
    numbered = (
        retimed(LABELS_3D, False, lambda n: n - 1),
        retimed(RESULTS_3D, True, lambda n: n - 1),
    )
    expected = detbench.evaluate(command, *numbered)
    sides = retimed(LABELS_3D, False, of_labels), retimed(RESULTS_3D, True, of_results)
    assert detbench.evaluate(command, *sides).metrics == close(expected.metrics)


@pytest.mark.parametrize("command", ["kitti", "kitti-tracking"])
def test_results_with_times_of_their_own_are_refused(command):
    labels = retimed(LABELS_3D, False, lambda n: 1000 + n / 10)
    with pytest.raises(detbench.DetbenchError, match="paired by equal names or times"):
        detbench.evaluate(command, labels, retimed(RESULTS_3D, True, lambda n: 1000.003 + n / 10))


def test_detections_that_count_their_frames_from_another_number_are_refused():
    def moving(boxes, is_results, first):
        rows = records(boxes, is_results, ["solid"])
        return [r | {"x": r["x"] + r["Frame"], "Frame": r["Frame"] - 1 + first} for r in rows]

    assert detbench.evaluate("kitti", moving(LABELS_3D, False, 0), moving(RESULTS_3D, True, 0))
    with pytest.raises(detbench.DetbenchError, match="one frame earlier"):
        detbench.evaluate("kitti", moving(LABELS_3D, False, 0), moving(RESULTS_3D, True, 1))


def test_a_column_without_which_ids_would_recur_may_be_the_sequence():
    def table(boxes, is_results):
        return [row | {"take": take} for row in records(boxes, is_results) for take in "ab"]

    with pytest.raises(detbench.DetbenchError, match=r"ambiguous-columns.*'take' differs"):
        detbench.evaluate("kitti", table(LABELS_3D, False), table(RESULTS_3D, True))


def test_an_id_that_numbers_the_rows_is_not_taken_for_the_track_unasked(tmp_path):
    rows = [f"{frame},{frame},7,0,0,50,50" for frame in range(1, 31)]
    labels = write(tmp_path / "gt.csv", "\n".join(["frame,id,person_id,x1,y1,x2,y2", *rows]))
    results = write(tmp_path / "dt.csv", "\n".join(["frame,n,track,x1,y1,x2,y2", *rows]))
    message = refused_for("ambiguous-columns", "mot", labels, results)
    document = scored("mot", labels, results, *shlex.split(cures(message)[0]))
    assert {v for key, v in document["metrics"].items() if key.endswith("COMBINED/HOTA")} == {1}


@pytest.mark.parametrize("frame", [lambda clip, n: n, lambda clip, n: 100 * clip + n])
def test_a_frame_without_labels_is_resampled_with_its_sequence(frame, tmp_path):
    def table(name, boxes, is_results):
        rows = records(boxes, is_results)
        rows = [r | {"clip": c, "Frame": frame(c, r["Frame"])} for c in range(6) for r in rows]
        return write(tmp_path / name, csv_of(rows))

    labels = table("gt.csv", [box for box in LABELS_3D if box.frame not in (9, 24)], False)
    assert "6 scenes" in run("voc", labels, table("dt.csv", RESULTS_3D, True), "--interval").stderr


def test_read_keeps_a_column_of_times(tmp_path):
    table = write(tmp_path / "a.csv", "frame,timestamp,class,x1,y1,x2,y2\n1,2.5,jar,0,0,9,9\n")
    assert detbench.read(table)["timestamp"].to_pylist() == [2_500_000]
