"""Seeded COCO scenes, and what pycocotools makes of them."""

import copy

import numpy as np
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def random_scene(seed, iou_type="bbox"):
    """Coarse boxes with few scores, crowds, and areas on the borders of the size ranges."""
    rng = np.random.default_rng(seed)
    images = [{"id": int(n), "width": 200, "height": 200} for n in rng.permutation(30)[:6] + 1]

    def entry():
        x, y, width, height = (
            *(rng.integers(3, size=2) * 8.0),
            *rng.choice([16.0, 32, 40, 96, 104], 2),
        )
        points = np.column_stack(
            [rng.normal(50, 3, (17, 2)), rng.integers(3, size=17) * (rng.random() < 0.8)]
        )
        return {
            "image_id": images[rng.integers(6)]["id"],
            "category_id": int(rng.choice([3, 7, 9])),
            "bbox": [x, y, width, height],
            "segmentation": [[x, y, x + width, y, x + width, y + height, x + 4, y + height]],
            "keypoints": points.ravel().tolist(),
            "num_keypoints": int((points[:, 2] > 0).sum()),
            "area": width * height,
        }

    labels = [entry() | {"id": n + 1, "iscrowd": int(rng.random() < 0.15)} for n in range(40)]
    results = [entry() | {"score": int(rng.integers(5)) / 4} for _ in range(220)]
    for each in results:
        each["segmentation"] = mask.frPyObjects(each["segmentation"], 200, 200)[0]
        for field in {"bbox": [], "segm": ["bbox"], "keypoints": ["bbox", "segmentation"]}[
            iou_type
        ]:
            del each[field]
    categories = [{"id": n, "name": f"c{n}"} for n in (9, 3, 7, 11)]
    return {"info": {}, "images": images, "categories": categories, "annotations": labels}, results


def indexed(document):
    coco = COCO()
    coco.dataset = copy.deepcopy(document)
    coco.createIndex()
    return coco


def pycocotools(gt, results, iou_type, scorer=COCOeval, **parameters):
    truth = indexed(gt)
    evaluation = scorer(truth, truth.loadRes(copy.deepcopy(results)), iou_type)
    vars(evaluation.params).update(copy.deepcopy(parameters))
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


def summary(result):
    return [-1 if v is None else v for key, v in result.metrics.items() if key.startswith("all/")]
