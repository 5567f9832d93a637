"""Our MeanAveragePrecision against torchmetrics' own."""

import copy
import inspect
import os
import pickle
import subprocess
import sys

import pytest
import torch
import torch_scenes
from torch_scenes import original, scene
from torchmetrics import MetricCollection
from torchmetrics.detection import mean_ap

import detbench
from detbench.compat.torchmetrics import MeanAveragePrecision

pytestmark = pytest.mark.filterwarnings("ignore:.*(more than .* detections|with no target)")


def assert_same(ours, theirs):
    """The same keys in the same order, with equal types, shapes and bits."""
    assert list(ours) == list(theirs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def computed(preds, target, **options):
    metric = MeanAveragePrecision(**options)
    for start in range(0, len(preds), 3):
        metric.update(preds[start : start + 3], target[start : start + 3])
    return metric.compute()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("iou_type", ["bbox", "segm", ("bbox", "segm")], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_metrics": True, "extended_summary": True},
        {"average": "micro", "extended_summary": True},
        {"iou_thresholds": [0.75, 0.3], "rec_thresholds": [0.0, 0.25, 0.5]},
        {"max_detection_thresholds": [5, 1, 2], "class_metrics": True},
        {"max_detection_thresholds": [2, 100, 300], "class_metrics": True},
    ],
    ids=str,
)
def test_every_option(options, iou_type, seed):
    options, sides = options | {"iou_type": iou_type}, scene(seed)
    assert_same(computed(*sides, **options), original(*sides, **options))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
def test_every_box_format_and_float_type(box_format, dtype):
    sides = scene(3, 12, box_format, dtype)
    options = {"box_format": box_format, "extended_summary": True}
    assert_same(computed(*sides, **options), original(*sides, **options))


def test_classes_apart_under_the_micro_average():
    options, sides = {"average": "micro", "class_metrics": True}, scene(4)
    assert_same(computed(*sides, **options), original(*sides, **options))


def test_the_other_backend_gives_ap_at_the_largest_cap():
    options, sides = {"max_detection_thresholds": [1, 2, 3], "extended_summary": True}, scene(0)
    precision = original(*sides, **options)["precision"][..., 0, -1]
    found = computed(*sides, **options, backend="faster_coco_eval")
    assert found["map"] == precision[precision > -1].mean().float()


NOTHING = {"boxes": torch.zeros(0), "labels": torch.zeros(0).long(), "scores": torch.zeros(0)}
NOTHING |= {"masks": torch.zeros(0, 160, 160).bool()}


@pytest.mark.filterwarnings("ignore:.*before the ``update``")
@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_empty_sides(iou_type):
    preds, target = scene(1)
    options, none = {"iou_type": iou_type, "class_metrics": True}, [NOTHING] * len(preds)
    for sides in ((none, target), (preds, none), (none, none), ([], [])):
        assert_same(computed(*sides, **options), original(*sides, **options))


def test_masks_on_an_image_without_targets_are_left_out_with_a_warning():
    preds, target = scene(1)
    sides = [*preds, max(preds, key=lambda each: len(each["labels"]))], [*target, NOTHING]
    with pytest.warns(UserWarning, match="with no target"):
        assert_same(computed(*sides, iou_type="segm"), original(*sides, iou_type="segm"))


def test_a_diverged_model_does_not_stop_the_run():
    preds, target = scene(2)
    for each in preds:
        each["boxes"][:1] = torch.nan
    assert_same(computed(preds, target), original(preds, target))


def test_it_is_a_metric_like_any_other():
    preds, target = scene(5)
    for each in preds:
        each["boxes"].requires_grad_()
    metric = MeanAveragePrecision().to("cpu", torch.float16)
    metric.update(*scene(6))
    metric.reset()
    assert_same(metric(preds[:4], target[:4]), original(preds[:4], target[:4]))
    several = MetricCollection({"map": pickle.loads(pickle.dumps(copy.deepcopy(metric)))})
    several.update(preds[4:], target[4:])
    assert_same(several.compute(), original(preds, target))
    own, other = (inspect.signature(kind) for kind in (type(metric), mean_ap.MeanAveragePrecision))
    assert [(p.name, p.default) for p in own.parameters.values()] == [
        (p.name, p.default) for p in other.parameters.values()
    ]


def test_two_lightning_processes_give_the_result_of_one(tmp_path):
    local = os.environ | {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, torch_scenes.__file__, tmp_path]
    subprocess.run(command, env=local, check=True, timeout=300)
    for images in torch_scenes.EPOCHS:
        expected = original(*scene(0, images), **torch_scenes.OPTIONS)
        for rank in range(2):
            assert_same(torch.load(tmp_path / f"{images}-{rank}.pt"), expected)


@pytest.mark.parametrize(
    "wrong",
    [
        {"box_format": "ltrb"},
        {"iou_type": None},
        {"iou_thresholds": 0.5},
        {"rec_thresholds": ["all"]},
        {"max_detection_thresholds": [100]},
        {"class_metrics": "yes"},
        {"average": "mean"},
        {"backend": "own"},
        {"iou_threshold": [0.5]},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(detbench.DetbenchError, match=next(iter(wrong))):
        MeanAveragePrecision(**wrong)


def test_a_bad_update_is_named_and_adds_nothing():
    preds, target = scene(0)
    metric, one = MeanAveragePrecision(), {"labels": torch.tensor([1]), "boxes": torch.ones(1, 4)}
    metric.update(preds, target)
    for words, sides in {
        "preds must be a list": (one, [one]),
        "preds has 8 images, and target 1": (preds, [one]),
        r"preds\[1\]: 'scores'": ([NOTHING, one], [one, one]),
        r"target\[0\]: boxes must have shape": ([NOTHING], [one | {"boxes": torch.ones(1, 5)}]),
        r"target\[0\]: boxes has 2 rows": ([NOTHING], [one | {"boxes": torch.ones(2, 4)}]),
    }.items():
        with pytest.raises(detbench.DetbenchError, match=words):
            metric.update(*sides)
    assert_same(metric.compute(), original(preds, target))
