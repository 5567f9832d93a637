"""Scalabel's JSON as people save it."""

import json
import random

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
        (lambda frame: frame.update(frameIndex=-1), "whole number from 0"),
        (lambda frame: frame.update(frameIndex=0.5), "whole number from 0"),
        (lambda frame: frame["labels"][0].update(id=1.5), "got `float` at $[0].labels[0].id"),
        (lambda frame: frame["labels"][0].pop("category"), "missing required field `category`"),
        (lambda frame: frame["labels"][0]["box2d"].pop("y2"), "missing required field `y2`"),
        (lambda frame: frame.update(frameIndex=1), "frame 1 of road-1 twice"),
    ],
)
def test_a_faulty_frame_is_refused_with_its_cause(change, words, tmp_path):
    frames = load(BDD100K[1])
    change(frames[0])
    assert words in refusal("bdd100k", BDD100K[0], write(tmp_path / "r.json", json.dumps(frames)))


@pytest.mark.parametrize(
    "spell",
    [
        lambda label: label,
        lambda label: label | {"attributes": {"crowd": False, "occluded": True}},
        lambda label: label | {"attributes": {}, "id": int(label["id"])},
        lambda label: label | {"attributes": None, "poly2d": [{"vertices": [[1, 2]]}]},
    ],
)
def test_frames_in_any_order_and_labels_in_any_spelling_score_alike(spell, tmp_path):
    frames = [frame | {"labels": [*map(spell, frame["labels"])]} for frame in load(BDD100K[1])]
    random.Random(0).shuffle(frames)
    results = write(tmp_path / "results.json", json.dumps(frames))
    assert scored("bdd100k", BDD100K[0], results) == scored("bdd100k", *BDD100K)


def test_labels_without_a_box_are_counted_in_a_note_unless_none_has_one(tmp_path):
    frames = load(BDD100K[1])
    for frame in (frames[0], frames[-1]):
        frame["labels"].append({"id": "lane", "category": "car"})
    found = scored("bdd100k", BDD100K[0], write(tmp_path / "r.json", json.dumps(frames)))
    assert found["metrics"] == scored("bdd100k", *BDD100K)["metrics"]
    assert sum("2 labels without a box2d" in note["message"] for note in found["notes"]) == 1
    renamed = write(tmp_path / "r.json", json.dumps(frames).replace("box2d", "bbox"))
    assert "has a box2d" in refusal("bdd100k", BDD100K[0], renamed)
