"""Errors that are planted in labels come to the top of the list of suspects."""

import numpy as np
import pytest
from support import COCO, MOT, refusal, run

import detbench

FRAMES = 40


def boxes(shift=0.0, score=None, change=lambda rows: rows):
    """A cat and a dog in each frame."""
    rows = [
        [frame, name, left] for frame in range(FRAMES) for name, left in (("cat", 0), ("dog", 300))
    ]
    frame, name, left = zip(*change(rows), strict=True)
    box = np.array(left)[:, None] * [1, 0, 1, 0] + np.array([0, 0, 100, 100]) + shift
    return detbench.Boxes.from_arrays(frame, name, box2d=box, score=score, frames=range(FRAMES))


def planted(rows):
    rows[6][2], rows[10][1] = 45, "dog"
    return rows[:-1]


def model(seed, ghost):
    """It finds everything, and with its highest score a cat that is not there."""
    score = np.append(np.random.default_rng(seed).uniform(0.5, 0.9, 2 * FRAMES), 0.99)
    score[[6, 10, 2 * FRAMES - 1]] = 0.85
    results = boxes(seed, score, lambda rows: [*rows, [ghost, "cat", 600]])
    return detbench.evaluate("voc", boxes(change=planted), results)


def test_each_kind_is_found_and_models_that_agree_outrank_one_that_is_sure():
    first, second = model(1, ghost=20), model(2, ghost=30)

    def listed(**options):
        table = first.table("suspects", **options).to_pylist()
        return [(r["kind"], r["frame"], r["label_class"], r["class"], r["runs"]) for r in table]

    errors = {
        ("misplaced", 3, "cat", "cat"),
        ("misnamed", 5, "dog", "cat"),
        ("missing", 39, None, "dog"),
    }
    alone, together = listed(), listed(others=[second])
    assert (
        alone[0] == ("missing", 20, None, "cat", 1) and {each[:4] for each in alone[1:]} == errors
    )
    assert set(together[:3]) == {(*each, 2) for each in errors} and len(together) == 5


def test_from_the_command_line(tmp_path):
    for seed in (1, 2):
        detbench.save_run(model(seed, 20 + seed), tmp_path / f"{seed}.run")
    shown = run(
        "suspects",
        tmp_path / "1.run",
        tmp_path / "2.run",
        "--top",
        3,
        "--suspects",
        tmp_path / "s.csv",
    )
    assert "the likeliest 3 of 5" in shown.stdout and "dog, row 10" in shown.stdout
    assert len((tmp_path / "s.csv").read_text().splitlines()) == 6
    run("coco", *COCO, "--save", tmp_path / "other.run", "--suspects", tmp_path / "c.parquet")
    assert "differ" in refusal("suspects", tmp_path / "1.run", tmp_path / "other.run")
    with pytest.raises(detbench.DetbenchError, match="of tracking"):
        detbench.evaluate_mot(*MOT).table("suspects")


def test_sound_labels_raise_no_suspicion():
    found = detbench.evaluate("voc", boxes(), boxes(1, np.linspace(0, 1, 2 * FRAMES)))
    assert len(found.table("suspects")) == 0
