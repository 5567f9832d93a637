"""The streaming evaluator."""

import pickle

import numpy as np
import pytest
from support import (
    KITTI,
    assert_has,
    codes,
    kitti_boxes,
    kitti_frames,
)

import detbench


class Tensor:
    """Stands for a framework's CPU tensor, which offers only `__array__`."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    "evaluate", [detbench.evaluate_kitti, detbench.evaluate_coco, detbench.evaluate_voc]
)
@pytest.mark.parametrize("seed", range(3))
def test_any_order_and_sharding_gives_the_one_shot_result(evaluate, seed):
    rng = np.random.default_rng(seed)
    gt, results = (kitti_frames(folder) for folder in KITTI)
    gt[3], results[5] = [], []

    def columns(frame, is_result):
        table = kitti_boxes([frame], is_result)
        return {"label": [name for name, _ in frame]} | {
            k: Tensor(v) for k, v in table.columns.items()
        }

    ranks = [detbench.Evaluator(evaluate, slices=["distance"]) for _ in range(3)]
    for batch in np.array_split(rng.permutation([*range(48), 0, 7]), 20):
        labels, found = (
            [columns(side[i], side is results) for i in batch] for side in (gt, results)
        )
        ranks[rng.integers(3)].update(Tensor(batch), labels, found)
    streamed = ranks[0].merge(*pickle.loads(pickle.dumps(ranks[1:]))).compute()
    whole = evaluate(kitti_boxes(gt, False), kitti_boxes(results, True), slices=["distance"])
    assert (streamed.metrics, streamed.signature) == (whole.metrics, whole.signature)
    assert codes(streamed) - codes(whole) == {"repeated-frames"}


def test_a_bad_update_adds_nothing():
    evaluator, box = (
        detbench.Evaluator(detbench.evaluate_voc),
        {"label": "a", "box2d": [[0, 0, 9, 9]]},
    )
    evaluator.update("x", box, box | {"score": [1]})
    with pytest.raises(detbench.DetbenchError, match="frame z: unknown column 'box'"):
        evaluator.update(["y", "z"], [box, box], [{}, {"box": []}])
    assert_has(evaluator.compute().metrics, {"a/AP_all": 1})
    with pytest.raises(detbench.DetbenchError, match="same settings"):
        evaluator.merge(detbench.Evaluator(detbench.evaluate_voc, iou=0.7))


CAR = {"label": "car", "box2d": [[0, 0, 50, 50]]}
HIT, MISS = CAR | {"score": [1]}, CAR | {"box2d": [[90, 0, 140, 50]], "score": [0.5]}


def fed(*answers):
    evaluator = detbench.Evaluator("voc")
    for frame, answer in answers:
        evaluator.update(frame, CAR, answer)
    return evaluator


@pytest.mark.parametrize(("first", "last", "expected"), [(HIT, MISS, 0.5), (MISS, HIT, 1)])
def test_a_frame_given_again_replaces_its_copy(first, last, expected):
    result = fed((0, HIT), (1, first), (1, last)).compute()
    assert result.metrics["car/AP_all"] == expected
    assert "repeated-frames" in codes(result)


def test_reset_starts_a_new_epoch():
    evaluator = fed((0, MISS), (1, MISS), (1, MISS))
    evaluator.reset()
    evaluator.update(0, CAR, HIT)
    assert evaluator.compute().metrics["car/AP_all"] == 1
    assert "repeated-frames" not in codes(evaluator.compute())


def test_merging_copies_that_differ_does_not_depend_on_the_order():
    one, other = fed((0, HIT)).merge(fed((0, MISS))), fed((0, MISS)).merge(fed((0, HIT)))
    assert one.compute().to_json() == other.compute().to_json()


def test_a_column_is_given_for_all_frames_with_boxes_or_for_none():
    with pytest.raises(detbench.DetbenchError, match="results of frame 1 lack the column 'score'"):
        fed((0, HIT)).merge(fed((1, CAR))).compute()
    evaluator = fed((0, HIT), (1, {}))
    assert evaluator.compute().metrics["car/AP_all"] == 0.5
    evaluator.update(2, CAR | {"area": [9]}, HIT)
    with pytest.raises(detbench.DetbenchError, match="labels of frame 0 lack the column 'area'"):
        evaluator.compute()
