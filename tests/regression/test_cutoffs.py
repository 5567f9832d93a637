"""Operating points, and the intervals on what they achieve."""

import numpy as np
import pytest
from scipy.stats import binomtest
from support import KITTI, MOT, alone, close, codes, refusal, run, scored, squares, write

import detbench


def ranked(hits, scores, labels, frames):
    """One class whose detections hit or not as given; box i lies in frame i modulo `frames`."""
    gt = squares(*[(at % frames, "a", 200 * at) for at in range(labels)], frames=range(frames))
    places = np.where(hits, np.cumsum(hits) - 1, labels + np.arange(len(hits))).tolist()
    found = [(at % frames, "a", 200 * at, s) for at, s in zip(places, scores, strict=True)]
    return detbench.evaluate_voc(gt, squares(*found), diagnose=False)


def point(result, **options):
    (row,) = result.table("cutoffs", **options).to_pylist()
    return row


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({}, (0.5, 4, 1, 2)),
        ({"precision": 0.9}, (0.8, 2, 0, 4)),
        ({"precision": 0.5}, (0.1, 5, 4, 1)),
        # 0.6 would reach this recall too, but 0.5 is more precise.
        ({"recall": 0.5}, (0.5, 4, 1, 2)),
        ({"precision": 0.5, "recall": 0.7}, (0.1, 5, 4, 1)),
        ({"recall": 0.9}, (None, 0, 0, 6)),
    ],
)
def test_by_hand(wanted, expected):
    scores = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1]
    row = point(ranked([1, 1, 0, 1, 1, 0, 0, 0, 1], scores, 6, 6), **wanted)
    assert tuple(row[name] for name in ("cutoff", "tp", "fp", "fn")) == expected
    assert row["recall"] == expected[1] / 6
    assert (row["recall_low"] is None) == (expected[0] is None)


@pytest.mark.parametrize("seed", range(10))
def test_no_other_cutoff_does_better(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(1, 12, 40) / 12
    hits = rng.random(40) < scores
    labels = int(hits.sum()) + 3
    result, tried = ranked(hits, scores, labels, 7), {}
    for cutoff in sorted(set(scores), reverse=True):
        true, kept = hits[scores >= cutoff].sum(), (scores >= cutoff).sum()
        ratios = true / kept, true / labels, 2 * true / (kept + labels)
        tried[cutoff] = dict(zip(("precision", "recall", "f1"), ratios, strict=True))
    for wanted, merit in (
        ({}, "f1"),
        ({"precision": 0.75}, "recall"),
        ({"recall": 0.6}, "precision"),
    ):
        fit = [c for c, own in tried.items() if all(own[k] >= v for k, v in wanted.items())]
        best, row = max(fit, key=lambda c: tried[c][merit], default=None), point(result, **wanted)
        assert row["cutoff"] == best
        assert best is None or {name: row[name] for name in tried[best]} == close(tried[best])


def test_a_class_with_no_hit_has_no_cutoff():
    row = point(ranked([0, 0], [0.9, 0.8], 3, 6))
    assert (row["cutoff"], row["fp"], row["fn"]) == (None, 0, 3)


def test_a_few_hits_and_no_error_do_not_make_a_sure_thing():
    row = point(ranked([1] * 6, [0.9] * 6, 6, 6))
    low = binomtest(6, 6).proportion_ci(method="wilson").low
    assert (row["precision_low"], row["recall_low"], row["recall_high"]) == close((low, low, 1))
    assert row["f1_low"] == close(2 * low / (1 + low))


def test_the_intervals_hold_the_true_values():
    rng, held = np.random.default_rng(0), []
    for _ in range(100):
        # Each of 60 labels is found with a chance of 0.7, and 14 false alarms are expected.
        hits = [1] * rng.binomial(60, 0.7) + [0] * rng.poisson(14)
        result = ranked(hits, [0.5] * len(hits), 60, 60)
        row = point(result, groups=alone(result), resamples=100)
        truth = {"precision": 42 / 56, "recall": 0.7, "f1": 84 / 116}
        held.append([row[f"{n}_low"] <= v <= row[f"{n}_high"] for n, v in truth.items()])
        assert row["recall_high"] - row["recall_low"] < 0.35
    assert (np.mean(held, axis=0) >= 0.9).all()


def test_frames_that_fail_together_widen_the_interval():
    result = ranked([1] * 100, [0.5] * 100, 200, 200)
    # Five of ten drives are found whole, so a resample's recall is Binomial(10, 1/2) / 10. For ten
    # groups the tails are Phi(-2.262 sqrt(10 / 9)) = 0.86%, and 1.07% of it lies at 0.1 or below.
    drives = point(result, groups={frame: frame // 20 for frame in range(200)}, resamples=20_000)
    assert (drives["recall_low"], drives["recall_high"]) == close((0.1, 0.9))
    assert 0.42 < point(result, groups=alone(result))["recall_low"] < 0.44
    assert point(result, groups={frame: frame // 50 for frame in range(200)})["f1_low"] is None


def test_the_command_gives_the_table_with_cutoffs_that_can_be_copied(tmp_path):
    saved = tmp_path / "a.run"
    run("kitti", *KITTI, "--save", saved)
    flags = "--precision", 0.95, "--view", "bbox"
    document, result = scored("cutoffs", saved, *flags), detbench.evaluate_kitti(*KITTI)
    assert document["cutoffs"] == result.table("cutoffs", precision=0.95, view="bbox").to_pylist()
    assert (document["view"], codes(document)) == ("bbox/moderate", {"interval"})
    printed = run("cutoffs", saved, *flags).stdout
    car = next(line for line in printed.splitlines() if line.startswith("Car")).split()
    counts = result.counts("Car/bbox/moderate", float(car[1]))
    assert counts.precision >= 0.95 and car[3:6] == list(
        map(str, (counts.tp, counts.fp, counts.fn))
    )
    assert "no-cutoff" in codes(scored("cutoffs", saved, "--recall", 1))
    groups = write(tmp_path / "groups.csv", "".join(f"{at},{at % 2}\n" for at in range(48)))
    assert codes(scored("cutoffs", saved, "--groups", groups)) == {"too-few-units"}
    before = saved.read_bytes()
    refusal("cutoffs", saved, "--json", saved)
    assert saved.read_bytes() == before
    run("mot", *MOT, "--save", saved)
    assert "detection benchmark" in refusal("cutoffs", saved)
