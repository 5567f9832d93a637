"""A tracker's loss by cause and by identity, on scenes that can be counted by hand."""

import numpy as np
import pytest
from support import KITTI_TRACKING, MOT, SAMPLES, close, load, run, scored

import detbench


def rows(*spells):
    """MOT rows from (id, left edge, frames)."""
    listed = [
        [frame, item, left, 0, 100, 100, 1, 1, 1]
        for item, left, frames in spells
        for frame in frames
    ]
    return np.array(listed, float).reshape(-1, 9)


def gains(labels, tracks):
    result = detbench.explain(detbench.evaluate_mot(rows(*labels), rows(*tracks)))
    causes = result.details["explanation"]["breakdown"]["pedestrian"]
    return {cause: [own["hota_gain"], own["idf1_gain"]] for cause, own in causes.items()}


TEN = range(1, 11)
NONE = dict.fromkeys(("detection", "localisation", "association"), (0, 0))


@pytest.mark.parametrize(
    ("tracks", "cause", "hota", "idf1"),
    [
        # Half is found, so DetA and AssA are both 1/2, and IDF1 is 2 * 5 / 15.
        ([(7, 0, range(1, 6))], "detection", 0.5, 2 / 3),
        # As many boxes again lie on nothing.
        ([(7, 0, TEN), (8, 500, TEN)], "detection", 0.5**0.5, 2 / 3),
        # An IoU of 3/7 passes 8 of the 19 thresholds, and not that of IDF1.
        ([(7, 40, TEN)], "localisation", 8 / 19, 0),
        ([(7, 0, range(1, 6)), (8, 0, range(6, 11))], "association", 0.5**0.5, 0.5),
    ],
)
def test_one_fault_has_the_whole_gain(tracks, cause, hota, idf1):
    expected = {name: list(zeros) for name, zeros in NONE.items()} | {cause: [1 - hota, 1 - idf1]}
    assert gains([(1, 0, TEN)], tracks) == close(expected)


def test_splits_merges_swaps_and_the_kinds_of_switch():
    early, late = range(1, 7), range(7, 11)
    labels = [(item, 200 * item, TEN) for item in (1, 2, 3, 4)] + [
        (5, 1000, early),
        (6, 1200, late),
    ]
    tracks = [(11, 200, early), (12, 400, early), (11, 400, late), (12, 200, late)]
    tracks += [(13, 600, early), (14, 600, late), (15, 800, range(1, 4)), (16, 800, late)]
    tracks += [(17, 1000, early), (17, 1200, late)]
    table = detbench.evaluate_mot(rows(*labels), rows(*tracks)).table("identities").to_pylist()
    found = {
        row["id"]: (
            row["idfn"],
            row["track_id"],
            *(f"{name} {v}" for name, v in [*row.items()][8:] if v),
        )
        for row in table
    }
    assert found == {
        1: (4, 11, "swaps 7", "switches_between_neighbours 1"),
        2: (4, 12, "swaps 7", "switches_between_neighbours 1"),
        3: (4, 13, "splits 7", "switches_in_place 1"),
        4: (6, 16, "splits 7", "switches_after_gap 1", "missed 3"),
        5: (0, 17),
        6: (4, None, "merges 7"),
    }
    assert table[0]["tracks"] == "15 (1-3), 16 (7-10)"


@pytest.mark.parametrize(
    "command", [("mot", MOT[0], SAMPLES / "mot/jumpy"), ("kitti-tracking", *KITTI_TRACKING)]
)
def test_the_losses_add_up_to_idfn_and_the_switches_to_idsw(command, tmp_path):
    metrics = scored(*command, "--save", tmp_path / "a.run")["metrics"]
    run("report", tmp_path / "a.run", "--identities", tmp_path / "ids.csv")
    table = detbench.load_run(tmp_path / "a.run").table("identities").to_pylist()
    assert len((tmp_path / "ids.csv").read_text().splitlines()) == len(table) + 1
    for name, sequence in {(row["class"], row["sequence"]) for row in table}:
        own = [row for row in table if (row["class"], row["sequence"]) == (name, sequence)]
        switches = sum(
            value for row in own for key, value in row.items() if key.startswith("switches")
        )
        expected = [metrics[f"{name}/{sequence}/{field}"] for field in ("IDFN", "IDSW")]
        assert [sum(row["idfn"] for row in own), switches] == expected


def test_a_comparison_finds_the_identity_that_was_split(reference, tmp_path):
    data = reference / "data/mot"
    runs = [
        detbench.evaluate_mot(
            data / "MOT17-train.gt.zip", data / f"MOT17-train.{name}.zip", seqmap=["MOT17-04-FRCNN"]
        )
        for name in ("Lif_T", "MPNTrack")
    ]
    (tmp_path / "c.json").write_text(detbench.compare(*runs, resamples=0).to_json())
    worst = load(tmp_path / "c.json")["where"]["identities"][0]
    assert (worst["gt_id"], worst["more_lost"]) == (74, 547)
