"""Every row is accounted for, and odd values are named."""

import pytest
from support import (
    KITTI,
    KITTI_TRACKING,
    MOT,
    advice,
    as_is,
    assert_has,
    codes,
    followed,
    refusal,
    rewritten,
    run,
    scored,
    squares,
    write,
)

import detbench

ROW = "Car 0 0 0.5 100 100 200 160 1.5 1.6 4 0 1.6 20 0.3"
MOTA = "pedestrian/COMBINED/MOTA"


def test_a_kitti_tally_by_hand(tmp_path):
    low, far = (
        ROW.replace("160", "110"),
        ROW.replace("100 100 200", "600 100 700").replace(" 20 ", " 60 "),
    )
    labels = [
        ROW,
        low,
        far.replace("Car", "Van"),
        ROW.replace("Car", "DontCare"),
        ROW.replace("Car", "Tram"),
    ]
    results = [f"{row} 0.9" for row in (ROW, low, far, ROW.replace("Car", "Bus"))]
    for name in "ab":
        write(tmp_path / f"gt/{name}.txt", "\n".join(labels))
    for name in "abc":
        write(
            tmp_path / f"found/{name}.txt",
            "\n".join(["type t o a x y" + " z" * 10] * (name == "a") + results),
        )
    command = ["kitti", tmp_path / "gt", tmp_path / "found", "--split", write(tmp_path / "s", "a")]
    rows = scored(*command, "--html", tmp_path / "r.html")["rows"]
    left_out = {"class not scored": 2, "ignored region": 1, "level filter": 1}
    assert rows["gt"] == {"read": 5, "scored": 1, "left_out": left_out, "units_not_read": 1}
    left_out = {"outside the split": 4, "unpaired file": 4, "header": 1, "class not scored": 1}
    left_out |= {"level filter": 1, "on an ignored label or region": 1}
    assert rows["results"] == {"read": 13, "scored": 1, "left_out": left_out}
    assert "left out: unpaired file" in (tmp_path / "r.html").read_text()


def test_crowds_and_the_cap():
    gt = detbench.Boxes.from_arrays(
        0, "a", box2d=[[0, 0, 100, 100], [200, 0, 300, 100]], crowd=[0, 1]
    )
    results = squares((0, "a", 0, 0.9), (0, "a", 200, 0.8), (0, "a", 500, 0.7), (0, "b", 0, 0.9))
    rows = detbench.evaluate_coco(gt, results, max_dets=[2]).details["rows"]
    assert rows["gt"]["left_out"] == {"crowd": 1}
    assert rows["results"]["left_out"] == {
        "cap": 1,
        "class not scored": 1,
        "on a crowd or ignored label": 1,
    }
    assert "mark-ignored" in codes(detbench.evaluate_voc(gt, results))


def test_kitti_says_that_it_has_no_difficult_mark():
    gt = detbench.Boxes.from_arrays(0, "Car", box2d=[[0, 0, 99, 99]], difficult=[1])
    assert "mark-ignored" in codes(detbench.evaluate_kitti(gt, squares((0, "Car", 0, 0.9))))


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda row, at: [*row[:15], at + 2], "scores-like-ids", "as ids"),
        (lambda row, at: [*row, 7], "spare-fields", "more than 16"),
        (lambda row, at: [*row[:3], 170, *row[4:]], "odd-values", "alpha"),
    ],
)
def test_implausible_columns_are_named(change, code, words, tmp_path):
    place = iter(range(10_000))
    results = rewritten(KITTI[1], tmp_path, lambda row: change(row, next(place)))
    assert words in advice(as_is("kitti", KITTI[0], results), code)


@pytest.mark.parametrize("odd", ["nan", "None", "n/a", "1e999"])
def test_fields_that_no_score_uses_may_hold_anything(odd, tmp_path):
    for command, files, field, separator in (
        ("kitti", KITTI, 1, " "),
        ("kitti-tracking", KITTI_TRACKING, 4, " "),
        ("mot", MOT, 6, ","),
    ):
        results = rewritten(
            files[1],
            tmp_path / command,
            lambda r, at=field: [*r[:at], odd, *r[at + 1 :]],
            separator,
        )
        assert scored(command, files[0], results)["metrics"] == scored(command, *files)["metrics"]


def test_printed_tensors_are_no_header(tmp_path):
    row = "Car " + " ".join(f"tensor({value})" for value in [*ROW.split()[1:], 0.9])
    assert "float()" in refusal(
        "kitti", write(tmp_path / "a.txt", ROW), write(tmp_path / "b.txt", row)
    )


def test_decimal_commas_between_commas_are_refused(tmp_path):
    gt, row = (
        write(tmp_path / "a.txt", "1,1,10,20,30,60,1,1"),
        "1,1,10,50,20,25,30,75,60,50,1,-1,-1,-1",
    )
    assert "decimal commas" in refusal("mot", gt, write(tmp_path / "b.txt", row))


def test_numbered_frames_pair_with_padded_names_beside_an_unlabelled_one():
    gt = squares((2, "a", 0), (10, "a", 0))
    for extra in ("03", "other"):
        results = squares(("02", "a", 0, 0.9), ("10", "a", 0, 0.8), (extra, "a", 0, 0.1))
        assert_has(detbench.evaluate_voc(gt, results).metrics, {"a/AP_all": 1})


def test_a_rename_that_matches_nothing_is_noted():
    assert "Carr" in advice(scored("kitti", *KITTI, "--rename", "Carr=Van"), "rename-unused")
    assert "rename-unused" not in codes(scored("kitti", *KITTI, "--gt-rename", "van=Car"))


def test_a_message_about_parquet_says_row(tmp_path):
    twice = write(tmp_path / "a.txt", "1,1,0,0,9,9\n" * 2)
    run("convert", "mot", "results", twice, tmp_path / "a.parquet")
    gt = write(tmp_path / "labels/a.txt", "1,1,0,0,9,9")
    assert "rows 1 and 2" in refusal("mot", gt, tmp_path / "a.parquet")
    assert "lines 1 and 2" in refusal("mot", gt, twice)


def tracks(*rows):
    """Three frames of each (id, left, flag, class)."""
    return "".join(
        f"{f},{i},{x},0,50,50,{flag},{kind},1\n" for f in (1, 2, 3) for i, x, flag, kind in rows
    )


def test_a_labels_txt_does_not_switch_off_mot17s_rules(tmp_path):
    write(tmp_path / "gt/clip/gt/gt.txt", tracks((1, 0, 1, 1), (2, 100, 0, 7)))
    write(tmp_path / "gt/clip/gt/labels.txt", "\n".join(["pedestrian", *"bcdef", "static person"]))
    results = write(tmp_path / "clip.txt", tracks((1, 0, 1, -1), (2, 100, 1, -1)))
    for flags in ([], ["--benchmark", "MOT17"]):
        assert scored("mot", tmp_path / "gt", results, *flags)["metrics"][MOTA] == 1


def test_a_windows_folder_does_not_name_the_rules(tmp_path):
    gt = write(tmp_path / "a.txt", tracks((1, 0, 1, 1)))
    found = scored("mot", gt, write(tmp_path / "mot17-model\\MOT20-01.txt", tracks((1, 0, 1, -1))))
    assert found["signature"]["benchmark"] == "MOT20" and "names" in advice(found, "rules")


def test_ones_own_class_numbers(tmp_path):
    gt = write(tmp_path / "a.txt", tracks((1, 0, 1, 1), (2, 100, 1, 3), (3, 200, 1, 4)))
    command = ["mot", gt, write(tmp_path / "b.txt", tracks((1, 0, 1, 1), (2, 100, 1, 3)))]
    assert_has(followed("own-classes", *command, cure=1)["metrics"], {MOTA: 2 / 3})
    assert_has(scored(*command, "--classes", "3,4")["metrics"], {MOTA: 1 / 2})
    found = scored(*command, "--classes", "1,3", "--multi-class")
    assert_has(found["metrics"], {"class_averaged/COMBINED/MOTA": 1})
    assert found["rows"]["gt"]["left_out"] == {"class not scored": 3}


def test_uavdt_drops_only_what_lies_wholly_inside_a_region(tmp_path):
    write(tmp_path / "GT/M1_gt.txt", tracks((1, 0, 1, 1)))
    write(
        tmp_path / "GT/M1_gt_ignore.txt",
        "".join(f"{f},1,90,-9,100,99,1,-1,-1\n" for f in (1, 2, 3)),
    )
    write(tmp_path / "found/M1.txt", tracks((1, 0, 1, -1), (2, 100, 1, -1), (3, 150, 1, -1)))
    for gt, results in (("GT", "found"), ("GT/M1_gt.txt", "found/M1.txt")):
        found = scored("mot", tmp_path / gt, tmp_path / results)
        assert found["metrics"]["pedestrian/COMBINED/CLR_FP"] == 3
        assert "_gt_ignore" in advice(found, "rules")


def test_classes_that_leave_no_result_are_refused(tmp_path):
    gt, results = (write(tmp_path / f"{n}.txt", tracks((1, 0, 1, n))) for n in (1, 0))
    assert followed("unknown-class", "mot", gt, results, "--classes", 1)["metrics"][MOTA] == 1


def test_a_class_and_a_visibility_are_no_world_position(tmp_path):
    gt, results = write(tmp_path / "a.txt", tracks((1, 0, 1, 1))), "1,1,-1,-1,-1,-1,1,6,6,0"
    assert "no world position" in refusal(
        "mot", gt, write(tmp_path / "b.txt", results), "--max-distance", 1
    )
