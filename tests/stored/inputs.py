"""The evaluations behind the files in this folder, which stand for what users have stored."""

from support import COCO, KITTI, MOT, VOC

import detbench


def score(name):
    return {
        "kitti": lambda: detbench.evaluate_kitti(*KITTI, split=range(6), slices=["distance=0,30"]),
        "coco": lambda: detbench.explain(detbench.evaluate_coco(*COCO)),
        "voc": lambda: detbench.evaluate_voc(*VOC),
        "mot": lambda: detbench.evaluate_mot(*MOT),
    }[name]()
