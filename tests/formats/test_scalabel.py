"""Scalabel's JSON as people save it."""

import json

import pytest
from support import BDD100K, load, refusal, scored, write


def test_a_byte_order_mark_and_a_score_of_nan_change_nothing(tmp_path):
    frames = load(BDD100K[1])
    frames[0]["labels"][0]["score"] = float("nan")
    results = write(tmp_path / "results.json", "\ufeff" + json.dumps({"frames": frames}))
    assert scored("bdd100k", BDD100K[0], results) == scored("bdd100k", *BDD100K)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda frame: frame["labels"][0]["box2d"].update(x1=float("nan")), "NaN or null at"),
        (lambda frame: frame.pop("videoName"), "needs a videoName"),
        (lambda frame: frame.pop("frameIndex"), "has no frameIndex"),
        (lambda frame: frame.update(frameIndex=1), "frame 1 of road-1 twice"),
    ],
)
def test_a_faulty_frame_is_refused_with_its_cause(change, words, tmp_path):
    frames = load(BDD100K[1])
    change(frames[0])
    assert words in refusal("bdd100k", BDD100K[0], write(tmp_path / "r.json", json.dumps(frames)))
