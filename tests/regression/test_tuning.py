"""A run cut to some sequences, and the worth of choosing the best of many settings."""

import numpy as np
import pytest
from support import BDD100K, KITTI, KITTI_TRACKING, MOT, SAMPLES, close, refusal, run, scored

import detbench

LENGTH = 1 + int(np.loadtxt(KITTI_TRACKING[0] / "0001.txt", usecols=0).max())


@pytest.mark.parametrize(
    ("name", "files", "options", "names"),
    [
        ("mot", MOT, {"slices": ["size"]}, ["street-2", "street-5"]),
        ("mot", MOT, {"protocol": "motmetrics"}, ["street-1"]),
        ("bdd100k", BDD100K, {}, ["road-1", "road-4"]),
        ("kitti-tracking", KITTI_TRACKING, {}, {"0001": LENGTH}),
        ("kitti-tracking", KITTI_TRACKING, {"protocol": "ab3dmot"}, {"0001": LENGTH}),
    ],
)
def test_a_cut_run_equals_a_run_of_those_sequences(name, files, options, names, tmp_path):
    detbench.save_run(detbench.evaluate(name, *files, **options), tmp_path / "a.run")
    cut = detbench.load_run(tmp_path / "a.run").subset(names)
    alone = detbench.evaluate(name, *files, **options, seqmap=names)
    assert (cut.metrics, cut.signature) == (close(alone.metrics), alone.signature)


def test_the_command_cuts_a_saved_run(tmp_path):
    run("mot", *MOT, "--save", tmp_path / "a.run")
    found = scored("report", tmp_path / "a.run", "--sequences", "street-[12]")
    assert found["signature"]["sequences"] == 2
    assert "street-1" in refusal("report", tmp_path / "a.run", "--sequences", "avenue")
    with pytest.raises(detbench.DetbenchError, match="only a tracker's"):
        detbench.evaluate_kitti(*KITTI).subset(["000001"])


def walk(frames):
    return np.array([[frame, 1, 10, 10, 40, 80] for frame in range(1, frames + 1)], float)


def test_a_setting_that_wins_by_luck_is_worth_less_on_sequences_left_out():
    # Of ten labels in each video, a setting finds so many. MOTA is the share that is found.
    found = {"lucky": (10, 4, 4), "even": (5, 6, 6), "poor": (1, 1, 1)}
    entries = {n: dict(zip("abc", map(walk, sizes), strict=True)) for n, sizes in found.items()}
    gt = dict.fromkeys("abc", walk(10))
    board = detbench.leaderboard("mot", gt, entries, metrics=["MOTA"], held_out=True, as_is=True)
    # Without a, "even" leads by 12 to 8. Without b or c, "lucky" leads by 14 to 11.
    assert board.held_out.chosen == {"a": "even", "b": "lucky", "c": "lucky"}
    figures = board.held_out.best, board.held_out.median, board.held_out.held_out
    assert list(figures) == close([18 / 30, 17 / 30, (5 + 4 + 4) / 30])


def test_held_out_needs_trackers_to_choose_from():
    assert "two or more" in refusal("leaderboard", "mot", *MOT, "--held-out")
    detectors = *KITTI, SAMPLES / "kitti/candidate"
    assert "needs trackers" in refusal("leaderboard", "kitti", *detectors, "--held-out")
