"""Our COCOeval against pycocotools' own, in each way that frameworks call it."""

import copy
import pickle
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from coco_scenes import indexed, pycocotools, random_scene, summary
from pycocotools.cocoeval import COCOeval as Original
from support import close

import detbench
from detbench.compat.pycocotools import COCO, COCOeval

IOU_TYPES = ["bbox", "segm", "keypoints"]


def assert_same(ours, theirs):
    """To the last bit."""
    assert ours.stats.tolist() == theirs.stats.tolist()
    assert ours.eval.keys() == theirs.eval.keys()
    for name in ("counts", "precision", "recall", "scores"):
        np.testing.assert_array_equal(ours.eval[name], theirs.eval[name], strict=True)
    np.testing.assert_equal(vars(ours.params), vars(theirs.params))
    np.testing.assert_equal(vars(ours._paramsEval), vars(theirs._paramsEval))


def run_pair(gt, results, iou_type="bbox", **parameters):
    return [pycocotools(gt, results, iou_type, kind, **parameters) for kind in (COCOeval, Original)]


def assert_same_entries(ours, theirs):
    for own, other in zip(ours.evalImgs, theirs.evalImgs, strict=True):
        assert (own is None) == (other is None)
        for name, value in (other or {}).items():
            assert type(own[name]) is type(value) and np.array_equal(own[name], value), name


@pytest.mark.parametrize("iou_type", IOU_TYPES)
@pytest.mark.parametrize("seed", range(5))
def test_the_plain_calls(seed, iou_type, capsys):
    ours, theirs = run_pair(*random_scene(seed, iou_type), iou_type)
    assert "evalImgs" not in vars(ours), "the slow loop ran"
    assert_same(ours, theirs)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith(" Average")]
    assert lines[: len(ours.stats)] == lines[len(ours.stats) :] != []
    assert_same_entries(ours, theirs)
    np.testing.assert_equal(ours.ious, theirs.ious)
    for name, cell in product(("_gts", "_dts"), theirs.ious):
        own, other = ([each["id"] for each in getattr(s, name)[cell]] for s in (ours, theirs))
        assert own == other
    assert summary(ours.result()) == close(theirs.stats.tolist())


SETTINGS = {
    "images": {"imgIds": [*range(30, 12, -1), 20, 999]},
    "no images": {"imgIds": []},
    "categories": {"catIds": [9, 3, 3, 50]},
    "no categories": {"catIds": []},
    "proposals": {"useCats": 0, "maxDets": [5, 20, 100]},
    "proposals of some categories": {"useCats": 0, "catIds": [9, 3]},
    "a category twice": {"useCats": 0, "catIds": [9, 3, 9]},
    "thresholds": {"iouThrs": np.array([0.75, 0.1, 1.0, 0.5, 0.1])},
    "a threshold of 0": {"iouThrs": np.array([0, 0.5])},
    "recall levels": {"recThrs": np.array([0.3, 0, 0.1, 1.0, 0.2])},
    "caps": {"maxDets": [7, 1, 3]},
    "many caps": {"maxDets": [100, 300, 1000, 0]},
    "sizes": {
        "areaRng": [[0, np.inf], [1024, 1024], [600, 4000]],
        "areaRngLbl": ["all", "small", "b"],
    },
    "the old switch": {"useSegm": 0, "maxDets": [1, 10, 100]},
    "sigmas": {"kpt_oks_sigmas": np.linspace(0.02, 0.3, 17)},
}


@pytest.mark.parametrize("iou_type", IOU_TYPES)
@pytest.mark.parametrize("name", SETTINGS)
def test_every_parameter(name, iou_type):
    gt, results = random_scene(len(name), iou_type)
    ours, theirs = run_pair(gt, results, iou_type, **SETTINGS[name])
    assert_same(ours, theirs)
    assert_same_entries(ours, theirs)


@pytest.mark.parametrize("seed", range(6))
def test_boxes_off_the_grid(seed):
    gt, results = random_scene(seed)
    rng = np.random.default_rng(seed)
    for each in gt["annotations"] + results:
        each["bbox"] = (each["bbox"] + rng.normal(0, 6, 4)).astype(np.float32).tolist()
    assert_same(*run_pair(gt, [each | {"score": rng.random()} for each in results]))


def test_one_scorer_serves_each_class_in_turn():
    ours, theirs = run_pair(*random_scene(1))
    for category in (3, 11, 9):
        for scorer in (ours, theirs):
            scorer.params.catIds = [category]
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
        assert_same(ours, theirs)
        np.testing.assert_equal(ours.ious, theirs.ious)


@pytest.mark.parametrize(
    "change", [{"catIds": [3, 7]}, {"maxDets": [1, 10, 50]}, {"recThrs": np.linspace(0, 1, 11)}]
)
def test_parameters_changed_after_the_matching(change):
    ours, theirs = run_pair(*random_scene(2))
    for scorer in (ours, theirs):
        vars(scorer.params).update(change)
        scorer.accumulate()
        scorer.summarize()
    assert_same(ours, theirs)


def by_evaluate(scorer):
    scorer.evaluate()
    return scorer.evalImgs


def by_the_internals(scorer):
    """As the callers do that carry a matching loop of their own."""
    p = scorer.params
    scorer._prepare()
    measure = scorer.computeOks if p.iouType == "keypoints" else scorer.computeIoU
    scorer.ious = {cell: measure(*cell) for cell in product(p.imgIds, p.catIds)}
    cells = product(p.catIds, p.areaRng, p.imgIds)
    return [scorer.evaluateImg(image, kind, size, p.maxDets[-1]) for kind, size, image in cells]


def in_batches(kind, match, gt, results, iou_type, batches):
    truth, blocks = indexed(gt), []
    scorer = kind(copy.deepcopy(truth), iouType=iou_type)
    for batch in batches:
        own = [copy.deepcopy(each) for each in results if each["image_id"] in batch]
        scorer.cocoDt = COCO.loadRes(truth, own) if own else COCO()
        scorer.params.imgIds = list(batch)
        block = np.asarray(match(scorer)).reshape(-1, len(scorer.params.areaRng), len(batch))
        blocks.append(pickle.loads(pickle.dumps(block)))
    images, first = np.unique(np.concatenate(batches), return_index=True)
    scorer.evalImgs = list(np.concatenate(blocks, axis=2)[..., first].ravel())
    scorer.params.imgIds = list(images)
    scorer._paramsEval = copy.deepcopy(scorer.params)
    scorer.accumulate()
    scorer.summarize()
    return scorer


@pytest.mark.parametrize("match", [by_evaluate, by_the_internals])
@pytest.mark.parametrize("iou_type", IOU_TYPES)
@pytest.mark.parametrize("seed", range(2))
def test_batches_gathered_from_ranks(seed, iou_type, match):
    gt, results = random_scene(seed, iou_type)
    images = np.array([image["id"] for image in gt["images"]])
    # One batch has no detections, and a sampler has padded the last with an earlier image.
    results = [each for each in results if each["image_id"] != images[2]]
    batches = [np.sort(images[part]) for part in ([0, 1], [2], [3, 4], [5, 0])]
    ours, theirs = (
        in_batches(kind, match, gt, results, iou_type, batches) for kind in (COCOeval, Original)
    )
    assert_same(ours, theirs)
    assert ours.stats.tolist() == pycocotools(gt, results, iou_type).stats.tolist()
    assert summary(ours.result()) == close(theirs.stats.tolist())
    assert pickle.loads(pickle.dumps(ours.eval))["params"].recThrs.shape == (101,)


def test_a_subclass_keeps_its_own_overlap():
    def halved(base):
        class Halved(base):
            def computeIoU(self, image, category):
                return np.multiply(super().computeIoU(image, category), 0.8)

        return Halved

    scene = random_scene(3)
    ours, theirs = (pycocotools(*scene, "bbox", halved(base)) for base in (COCOeval, Original))
    assert_same(ours, theirs)
    assert ours.stats[0] < pycocotools(*scene, "bbox").stats[0]
    with pytest.raises(detbench.DetbenchError, match="subclass"):
        ours.result()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("oddity", ["repeated ids", "NaN box", "NaN score", "negative size"])
def test_odd_input_scores_as_in_the_original(oddity, seed):
    gt, results = random_scene(seed)
    for label in gt["annotations"] if oddity == "repeated ids" else ():
        label["id"] = label["id"] % 30 + 1
    for each in results[::9]:
        each |= {"NaN box": {"bbox": [np.nan, 0, np.nan, 9]}, "NaN score": {"score": np.nan}}.get(
            oddity, {"bbox": [40, 40, -30, 30]} if oddity == "negative size" else {}
        )
    assert_same(*run_pair(gt, results))


def test_a_label_of_id_0_is_lost_as_in_the_original_with_a_warning():
    gt, results = random_scene(0)
    first = gt["annotations"][0]
    first |= {"id": 0, "iscrowd": 0}
    with pytest.warns(UserWarning, match="id 0"):
        ours, theirs = run_pair(gt, [first | {"score": 2}, *results])
    assert_same(ours, theirs)
    assert_same_entries(ours, theirs)
    assert ours.result().metrics["all/AP"] > ours.stats[0]


@pytest.mark.parametrize("first_id", [0, 1])
def test_detections_that_never_passed_through_load_res(first_id):
    gt, results = random_scene(4)
    numbered = [each | {"id": n, "area": 2000} for n, each in enumerate(results, first_id)]
    scorers = [
        kind(indexed(gt), indexed({"annotations": numbered}), "bbox")
        for kind in (COCOeval, Original)
    ]
    for scorer in scorers:
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    assert_same(*scorers)


@pytest.mark.parametrize("iou_type", IOU_TYPES)
def test_evaluate_coco_takes_coco_objects(iou_type):
    gt, results = random_scene(5, iou_type)
    for image in gt["images"]:
        image["file_name"] = f"{image['id']}/frame.jpg"
    truth = indexed(gt)
    found = detbench.evaluate_coco(truth, truth.loadRes(copy.deepcopy(results)), iou_type=iou_type)
    assert summary(found) == close(pycocotools(gt, results, iou_type).stats.tolist())
    assert detbench.evaluate_coco(truth, COCO(), iou_type=iou_type).metrics["all/AP"] == 0


def test_the_result_follows_the_parameters():
    gt, results = random_scene(6)
    settings = {"imgIds": [image["id"] for image in gt["images"][:4]], "catIds": [3, 9]}
    ours, theirs = run_pair(gt, results, **settings, iouThrs=np.array([0.5, 0.6]))
    assert summary(ours.result()) == close(theirs.stats.tolist())
    with pytest.raises(detbench.DetbenchError, match=r"params\.useCats"):
        pycocotools(gt, results, "bbox", COCOeval, useCats=0).result()


def test_install_reaches_code_that_imports_pycocotools():
    program = (
        "import detbench.compat.pycocotools as ours; ours.install(); ours.install()\n"
        "from pycocotools.cocoeval import COCOeval\n"
        "import pycocotools.cocoeval\n"
        "assert COCOeval is pycocotools.cocoeval.COCOeval is ours.COCOeval\n"
        "print(COCOeval(iouType='bbox').params.maxDets)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1, 10, 100]\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [("iouThrs", 0.5), ("maxDets", 100), ("recThrs", []), ("areaRng", [0, 9]), ("iouType", "box")],
)
def test_a_wrong_parameter_is_named(name, value):
    with pytest.raises(detbench.DetbenchError, match=f"params.{name}"):
        pycocotools(*random_scene(0), "bbox", COCOeval, **{name: value})


def test_wrong_calls_are_named():
    gt, results = random_scene(0)
    truth = indexed(gt)
    del results[5]["score"]
    for words, call in {
        "iouType": lambda: COCOeval(truth, truth, "boxes"),
        "cocoGt must be a COCO object": lambda: COCOeval("gt.json"),
        "cocoDt must be a COCO object": COCOeval(truth, results).evaluate,
        "cocoDt: an annotation has no score": COCOeval(truth, truth.loadRes(results)).evaluate,
        r"evaluate\(\) before": COCOeval(truth, truth).accumulate,
        r"accumulate\(\) before": COCOeval(truth, truth).summarize,
    }.items():
        with pytest.raises(detbench.DetbenchError, match=words):
            call()
