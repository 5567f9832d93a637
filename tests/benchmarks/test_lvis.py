import gzip
import json
import tracemalloc

import naive_shapes
import numpy as np
import pytest
from pycocotools import mask
from support import (
    COCO,
    LVIS,
    assert_has,
    close,
    codes,
    load,
    refusal,
    refused_for,
    run,
    scored,
    write,
)

import detbench
from detbench.benchmarks.lvis import rules
from detbench.formats import coco_results

GT, RESULTS = map(load, LVIS)


def shape(box):
    """A triangle within the box, so that masks and boxes overlap differently."""
    x, y, width, height = box
    encoded = mask.frPyObjects([[x, y, x + width, y, x, y + height]], 64, 64)[0]
    return {"bbox": box, "segmentation": {**encoded, "counts": encoded["counts"].decode()}}


def random_scene(seed):
    random = np.random.default_rng(seed)

    def lists():
        chosen = random.integers(1, 5, 3).tolist()
        return {"neg_category_ids": chosen[:2], "not_exhaustive_category_ids": chosen[2:]}

    def entry(box):
        image, category = random.integers(1, 5, 2).tolist()
        return {"image_id": image, "category_id": category, **shape(box.round(1).tolist())}

    images = [{"id": n, "height": 64, "width": 64, **lists()} for n in range(1, 5)]
    labels = [
        {"id": n, "area": 9 * (n % 9), "ignore": int(n % 5 == 0)}
        | entry(random.uniform([0, 0, 25, 25], [8, 8, 35, 35]))
        for n in range(1, 19)
    ]
    results = [
        entry(random.uniform([0, 0, 25, 25], [8, 8, 35, 35])) | {"score": round(random.random(), 1)}
        for _ in range(60)
    ]
    categories = [{"id": n, "name": f"c{n}", "frequency": "rcff"[n - 1]} for n in range(1, 5)]
    return {"images": images, "categories": categories, "annotations": labels}, results


def saved(path, document):
    return write(path, json.dumps(document))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_random_scenes_score_as_the_naive_twin(seed, iou_type, monkeypatch):
    gt, results = random_scene(seed)
    monkeypatch.setattr(rules, "PER_IMAGE", 12)
    fixed = {"protocol": "fixed", "dets_per_category": 12}
    for options, capped_by in (({}, "image_id"), (fixed, "category_id")):
        result = detbench.evaluate("lvis", gt, results, iou_type=iou_type, **options)
        expected = naive_shapes.lvis(gt, results, iou_type, capped_by, 12)
        assert_has(result.metrics, expected | {"all/APr": expected["c1/AP"]})
        assert "detection-cap" in codes(result)


@pytest.mark.parametrize("piece", [7, 90, 1000])
def test_a_list_is_the_same_in_pieces_of_any_size(piece, tmp_path, monkeypatch):
    """A cut may fall within a string or a list of objects, and is then taken back."""
    expected = scored("lvis", *LVIS, "--iou-type", "segm")["metrics"]
    odd = [{**each, "note": "}, {", "parts": [{}, {}]} for each in RESULTS]
    text = "\ufeff" + json.dumps(odd, indent=1)
    path = write(tmp_path / "results.json.gz", gzip.compress(text.encode()))
    monkeypatch.setattr(coco_results, "PIECE_BYTES", piece)
    assert scored("lvis", LVIS[0], path, "--iou-type", "segm")["metrics"] == expected
    assert "truncated" in refusal("lvis", LVIS[0], write(tmp_path / "cut.json", text[:-40]))


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("protocol", ["standard", "fixed"])
def test_masks_without_boxes_by_every_route(iou_type, protocol, tmp_path):
    """The sample's boxes are those of its masks, so only the sizes change without them."""
    options = ["--iou-type", iou_type, "--protocol", protocol]
    bare = [{k: v for k, v in each.items() if k != "bbox"} for each in RESULTS]
    found = scored("lvis", LVIS[0], saved(tmp_path / "bare.json", bare), *options)["metrics"]
    assert found["all/AP"] == scored("lvis", *LVIS, *options)["metrics"]["all/AP"]
    whole = saved(tmp_path / "whole.json", {"annotations": bare})
    assert scored("lvis", LVIS[0], whole, *options)["metrics"] == found
    paths = tmp_path / "gt.parquet", tmp_path / "results.parquet"
    run("convert", "lvis", "gt", LVIS[0], paths[0], *options[:2])
    run("convert", "lvis", "results", tmp_path / "bare.json", paths[1], *options[:2])
    assert scored("lvis", *paths, *options)["metrics"] == found


def test_masks_from_arrays():
    results = detbench.Boxes.from_arrays(
        [each["image_id"] for each in RESULTS],
        [each["category_id"] for each in RESULTS],
        score=[each["score"] for each in RESULTS],
        mask=[each["segmentation"]["counts"] for each in RESULTS],
        mask_size=[each["segmentation"]["size"] for each in RESULTS],
    )
    options = {"iou_type": "segm", "protocol": "fixed"}
    expected = detbench.evaluate("lvis", *LVIS, **options).metrics
    assert detbench.evaluate("lvis", GT, results, **options).metrics == close(expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_masks_from_a_validation_loop():
    """The masks share 8 of 13 columns, which passes the thresholds 0.5, 0.55 and 0.6."""
    label, guess, nothing = (np.tile(np.arange(20) < width, (8, 1)) for width in (13, 8, 0))
    evaluator = detbench.Evaluator("lvis", iou_type="segm")
    evaluator.update(
        1,
        {"label": ["cup", "wok"], "masks": [label, nothing], "listing": [0, 1]},
        {"label": ["cup", "wok", "fork"], "masks": [guess] * 3, "score": [0.9, 0.8, 0.7]},
    )
    assert_has(evaluator.compute().metrics, {"cup/AP": 0.3, "wok/AP": None})


def test_each_command_points_to_the_other():
    assert "`detbench lvis`" in refused_for("lvis-labels", "coco", *LVIS)
    assert "`detbench coco`" in refusal("lvis", *COCO)
    assert "lvis-labels" not in codes(scored("coco", *COCO))


def test_results_for_a_larger_set_are_cut_before_the_cap():
    part = GT | {"images": GT["images"][:8]}
    own = [each for each in RESULTS if each["image_id"] <= 8]
    options = {"protocol": "fixed", "dets_per_category": 4}
    whole, cut = (detbench.evaluate("lvis", part, each, **options) for each in (RESULTS, own))
    assert whole.metrics == cut.metrics and codes(whole) - codes(cut) == {"larger-set"}
    left_out = json.loads(whole.to_json())["rows"]["results"]["left_out"]
    assert left_out["image not in the labels"] == len(RESULTS) - len(own)
    with pytest.raises(detbench.DetbenchError, match="no image in common"):
        detbench.evaluate("lvis", part, [each | {"image_id": 99} for each in own])


def with_classes(size):
    """The sample with its categories at the end of a longer list."""
    spare = [{"id": -n, "name": f"spare {n}", "frequency": "r"} for n in range(size - 8)]
    return GT | {"categories": GT["categories"] + spare}


def test_ids_of_another_version_or_of_coco_are_diagnosed():
    def diagnosis(gt, shift):
        results = [
            each | {"category_id": each["category_id"] + shift, "bbox": []} for each in RESULTS
        ]
        with pytest.raises(detbench.DetbenchError, match="category-ids") as refused:
            detbench.evaluate("lvis", gt, results, iou_type="segm")
        return str(refused.value)

    assert "another version" in diagnosis(with_classes(1203), 1)
    assert "COCO's" in diagnosis(with_classes(1203), -1190)


def test_a_large_vocabulary_costs_neither_lines_nor_memory(tmp_path):
    gt = with_classes(1203)
    gt["images"] = GT["images"] + [GT["images"][0] | {"id": n} for n in range(100, 10_000)]
    path = saved(tmp_path / "gt.json", gt)
    assert len(run("lvis", path, LVIS[1]).stdout.splitlines()) < 25
    tracemalloc.start()
    metrics = scored("lvis", path, LVIS[1])["metrics"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # One float for each image and class would be 95 MB.
    assert peak < 30e6 and len(metrics) == 1203 + 13


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score": None}, "score"),
        ({"bbox": [1, 2, 3]}, "entry 3 (from 0) has no bbox"),
        (
            {"segmentation": {"size": [240, 320], "counts": "0o"}},
            "entry 3: the mask has run lengths",
        ),
        (
            {"segmentation": {"size": [320, 240], "counts": "0"}},
            "entry 3 (from 0) has a mask of size",
        ),
        ({"segmentation": 7}, "Expected"),
    ],
)
def test_a_bad_result_is_named(change, message, tmp_path):
    path = saved(tmp_path / "results.json", [RESULTS[0]] * 3 + [RESULTS[0] | change])
    assert message in refusal("lvis", LVIS[0], path, "--iou-type", "segm")


def test_bad_labels_and_options(tmp_path):
    unranked = GT | {"categories": [{"id": 1, "name": "apple"}]}
    assert "frequency of category 1" in refusal(
        "lvis", saved(tmp_path / "gt.json", unranked), LVIS[1]
    )
    assert "goes with --protocol fixed" in refusal("lvis", *LVIS, "--dets-per-category", 5)
    assert "at least 1" in refusal("lvis", *LVIS, "--protocol", "fixed", "--dets-per-category", 0)
    run("convert", "lvis", "gt", LVIS[0], tmp_path / "gt.parquet")
    assert "needs masks" in refusal("lvis", tmp_path / "gt.parquet", LVIS[1], "--iou-type", "segm")


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_no_results_score_0_where_there_are_labels(iou_type):
    metrics = detbench.evaluate("lvis", GT, [], iou_type=iou_type).metrics
    assert_has(metrics, {"all/AP": 0, "cup/AP": 0, "wok/AP": None})


def test_a_baseline_is_scored_again_when_classes_are_newly_known_to_be_absent():
    every = [image | {"neg_category_ids": list(range(1, 9))} for image in GT["images"]]
    old, new = (detbench.evaluate("lvis", gt, RESULTS) for gt in (GT, GT | {"images": every}))
    change = detbench.compare(old, new, resamples=0, rescore=True).changes["all/AP"]
    assert change.baseline == new.metrics["all/AP"] < old.metrics["all/AP"]


def test_a_saved_run_draws_masks_and_not_their_boxes(tmp_path):
    run("lvis", *LVIS, "--iou-type", "segm", "--save", tmp_path / "a.run")
    (axes,) = detbench.draw(tmp_path / "a.run", frame=1, cutoff=0.0).axes
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 320), (240, 0))
    # An ignored box, which is drawn thinnest, keeps no mask.
    counted = (shape for shape in axes.collections if shape.get_linewidth()[0] > 0.5)
    lines = [line for shape in counted for line in shape.get_segments()]
    assert len(lines) > 4 and min(map(len, lines)) > 6
