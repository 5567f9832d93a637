"""`convert` to KITTI's and MOTChallenge's text, which the servers' own checks must accept."""

import zipfile

import pytest
from every_format import csv_of, records, video
from support import KITTI, KITTI_TRACKING, MOT, close, refusal, rewritten, run, scored, write

import detbench


def test_a_layout_that_was_diagnosed_is_put_right_for_a_submission(tmp_path):
    wrong = rewritten(KITTI[1], tmp_path / "lhw", lambda r: [*r[:8], r[10], r[8], r[9], *r[11:]])
    assert "--size-order lhw" in refusal("kitti", KITTI[0], wrong)
    run("convert", "kitti", "results", wrong, tmp_path / "up.zip", "--size-order", "lhw")
    assert not detbench.check_submission(tmp_path / "up.zip", benchmark="kitti").problems
    assert scored("kitti", KITTI[0], tmp_path / "up.zip") == scored("kitti", *KITTI)


@pytest.mark.parametrize(
    ("command", "sides"), [("kitti", KITTI), ("kitti-tracking", KITTI_TRACKING), ("mot", MOT)]
)
def test_both_sides_score_as_before(command, sides, tmp_path):
    for side, source in zip(("gt", "results"), sides, strict=True):
        run("convert", command, side, source, tmp_path / side)
    written = scored(command, tmp_path / "gt", tmp_path / "results")["metrics"]
    assert written == close(scored(command, *sides)["metrics"], 1e-9)


def test_a_table_becomes_motchallenges_rows(tmp_path):
    table = write(
        tmp_path / "walk.csv",
        "frame,track_id,label,x1,y1,x2,y2,conf\n0,7,person,10,20,40.5,80,0.25\n",
    )
    command = ["convert", "mot", "results", table, tmp_path / "walk.txt"]
    assert "--frame-offset 1" in refusal(*command)
    run(*command, "--frame-offset", "1")
    assert (tmp_path / "walk.txt").read_text() == "1,7,10,20,30.5,60,0.25,-1,-1,-1\n"
    run("convert", "mot", "results", table, tmp_path / "out", "--frame-offset", "1")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["walk.txt"]


def test_a_split_gets_a_file_for_each_frame_and_no_other(tmp_path):
    rows = [row for row in records(video()[1], True) if row["Frame"] in (1, 2)]
    table, split = (
        write(tmp_path / "r.csv", csv_of(rows)),
        write(tmp_path / "s.txt", "000002\n000003\n"),
    )
    done = run("convert", "kitti", "results", table, tmp_path / "r.zip", "--split", split)
    with zipfile.ZipFile(tmp_path / "r.zip") as archive:
        lines = {name: archive.read(name).count(b"\n") for name in archive.namelist()}
    assert lines == {"000002.txt": sum(row["Frame"] == 2 for row in rows), "000003.txt": 0}
    assert "outside the split" in done.stdout


def test_nothing_is_written_over_files_or_outside_the_folder(tmp_path):
    kept = write(tmp_path / "out/notes.md", "mine")
    assert "in the way" in refusal("convert", "kitti", "results", KITTI[1], kept.parent)
    table = write(tmp_path / "r.csv", "frame,class,x1,y1,x2,y2,score\n/tmp/x,Car,0,0,9,9,1\n")
    assert "no name for a file" in refusal("convert", "kitti", "results", table, tmp_path / "new")
    assert {path.name for path in tmp_path.rglob("*")} == {"out", "notes.md", "r.csv"}


def test_times_are_not_written_as_frame_numbers(tmp_path):
    table = "timestamp,id,class,x1,y1,x2,y2,score\n1700000000.1,1,1,0,0,9,9,0.5\n"
    source = write(tmp_path / "a.csv", table)
    assert "looks like a time" in refusal("convert", "mot", "results", source, tmp_path / "a.txt")
