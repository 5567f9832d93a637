"""When labels change, the baseline is scored again, and no drop hides behind them."""

import pytest
from nights import Nights, Streets
from support import (
    KITTI,
    MOT,
    ROOT,
    WORSE,
    close,
    refusal,
    rewritten,
    run,
    scored,
    write,
)

import detbench


def test_a_rescored_baseline_equals_scoring_its_files_on_the_new_labels(tmp_path):
    def edit(row):
        return [*row[:11], float(row[11]) + 0.1 * (row[0] == "Car"), *row[12:]]

    labels = rewritten(KITTI[0], tmp_path / "labels", edit)
    slices, frames = {"slices": ["distance"]}, [f"{frame:06}" for frame in range(48)]
    detbench.save_run(
        detbench.evaluate_kitti(*KITTI, split=frames[:40], **slices), tmp_path / "a.run"
    )
    candidate = detbench.evaluate_kitti(labels, WORSE[1], split=frames[1:], **slices)
    with pytest.raises(detbench.DetbenchError, match="--rescore"):
        detbench.compare(tmp_path / "a.run", candidate)
    changes = detbench.compare(tmp_path / "a.run", candidate, rescore=True, resamples=0).changes
    for side, results in (("baseline", KITTI[1]), ("candidate", WORSE[1])):
        expected = detbench.evaluate_kitti(labels, results, split=frames[1:40], **slices).metrics
        assert {key: getattr(change, side) for key, change in changes.items()} == expected


def test_tracks_are_rescored_on_the_sequences_and_frames_that_both_have(tmp_path):
    def save(name, lengths, found, missing=()):
        for sequence, length in lengths.items():
            rows = [f"{frame},1,0,0,9,9\n" for frame in range(1, length + 1)]
            labels = [row for at, row in enumerate(rows) if at not in missing]
            write(tmp_path / name / "gt" / f"{sequence}.txt", "".join(labels))
            write(tmp_path / name / "found" / f"{sequence}.txt", "".join(rows[:found]))
        run(
            "mot",
            tmp_path / name / "gt",
            tmp_path / name / "found",
            "--save",
            tmp_path / f"{name}.run",
        )

    save("a", {"s": 100}, 80)
    save("b", {"s": 150, "t": 30}, 70, missing=range(10))
    found = scored("compare", tmp_path / "a.run", tmp_path / "b.run", "--rescore")
    # Of the 90 labels left in the first 100 frames, each run has 10 false and misses 20 or 30.
    change = found["changes"]["pedestrian/COMBINED/MOTA"]
    assert [change["baseline"], change["candidate"]] == close([1 - 30 / 90, 1 - 40 / 90])
    assert [found["label_changes"][name] for name in ("frames_added", "labels_removed")] == [80, 10]


def test_labels_that_fit_nothing_are_no_pass(tmp_path):
    nights = Nights(tmp_path)
    nights.run(800)
    write(tmp_path / "gt.txt", "".join(nights.rows).replace(",0,0,", ",500,0,"))
    assert nights.run(800) == ["error"]


def test_an_old_tracking_run_says_why_it_cannot_be_rescored(tmp_path):
    run("mot", *MOT, "--seqmap", write(tmp_path / "map", "street-1"), "--save", tmp_path / "a.run")
    old = ROOT / "tests/release/stored/format-1-mot.run"
    assert "do not hold" in refusal("compare", old, tmp_path / "a.run", "--rescore")


def test_a_class_that_loses_its_labels_cannot_hide_a_drop(tmp_path):
    streets = Streets(tmp_path)
    streets.night(0)
    rewritten(tmp_path / "labels", tmp_path / "labels", lambda row: row[0] == "Car" and row)
    assert "most of those of Pedestrian" in run("nightly", streets.suite, status=2).stdout.replace(
        "\n   ", ""
    )


def test_added_frames_on_which_the_model_was_not_run_are_no_pass(tmp_path):
    streets = Streets(tmp_path)
    streets.night(0)
    for frame in range(100, 110):
        write(tmp_path / f"labels/{frame}.txt", Streets.row("Car", 0))
        write(tmp_path / f"results/{frame}.txt", "")
    (entry,) = scored("nightly", streets.suite, status=2)["entries"]
    assert "10 of the added frames" in entry["message"]


def test_frames_that_go_a_few_at_a_time_add_up(tmp_path):
    streets = Streets(tmp_path)
    streets.night(0)
    for names, status in (("09[6-9]", 0), ("09[2-5]", 2)):
        for path in tmp_path.glob(f"*/{names}.txt"):
            path.unlink()
        run("nightly", streets.suite, status=status)


def test_under_a_pin_added_frames_are_judged_from_the_next_night(tmp_path):
    nights = Nights(tmp_path)
    write(tmp_path / "gt.txt", "".join(nights.rows[:500]))
    nights.run(500)
    run("history", "pin", nights.history, 1)
    write(tmp_path / "gt.txt", "".join(nights.rows))
    assert nights.run(900, 900, 600) == ["pass", "pass", "fail"]
