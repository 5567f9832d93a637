"""The COCO, LVIS and DOTA rows of benchmark.py."""

import functools

import benchmark_workloads as workloads
from benchmark_harness import Benchmark, NotMeasured, Runner, ours, ours_in_python

RUST_PEERS = ["hotcoco", "ultrafast-pycocotools"]


@functools.cache
def _pycocotools(benchmark: Benchmark, pattern: str) -> Runner:
    """Cached, so that one slow run serves the command's row and the drop-in's."""
    files = workloads.coco(benchmark.reference, benchmark.work, 1)
    return benchmark.peer("pycocotools", "cocoeval", "pycocotools.cocoeval", pattern, *files)


def coco(benchmark: Benchmark) -> None:
    files = workloads.coco(benchmark.reference, benchmark.work, 1)
    mine, official = ours("coco", *files), _pycocotools(benchmark, "plain")
    hot, ultrafast = (benchmark.peer(n, "coco_in_rust", n, *files, "bbox") for n in RUST_PEERS)
    benchmark.race(mine, hot, ultrafast, official)
    benchmark.agree(mine, hot, ultrafast, official)
    benchmark.versus("COCO boxes", mine, official, 15, 500)
    benchmark.versus("COCO boxes", mine, hot, None)
    benchmark.versus("COCO boxes", mine, ultrafast, 1 / 0.9)


def coco_masks(benchmark: Benchmark) -> None:
    files = workloads.coco_masks(benchmark.reference, benchmark.work)
    mine = ours("coco", *files, "--iou-type", "segm")
    peers = [benchmark.peer(name, "coco_in_rust", name, *files, "segm") for name in RUST_PEERS]
    benchmark.race(mine, *peers)
    benchmark.agree(mine, *peers)
    for peer in peers:
        benchmark.versus("COCO masks", mine, peer, 1 / 1.2)


def cocoeval(benchmark: Benchmark) -> None:
    files = workloads.coco(benchmark.reference, benchmark.work, 1)
    for pattern, work, least in (
        ("plain", "COCO boxes, `evaluate` and `accumulate` alone", 15),
        ("batched", "the same in batches of 8 images", None),
    ):
        mine = ours_in_python("cocoeval", "detbench.compat.pycocotools", pattern, *files)
        peer = _pycocotools(benchmark, pattern)
        benchmark.race(mine, peer)
        if mine.scores["checksum"] != peer.scores["checksum"]:
            raise NotMeasured(f"the `eval` arrays of the {pattern} calls differ from pycocotools'")
        benchmark.versus(work, mine.call_alone, peer.call_alone, least)


def _lvis_rows(benchmark: Benchmark, copies: int, iou_type: str, targets: dict) -> None:
    files = workloads.lvis(benchmark.reference, benchmark.work, copies, iou_type)
    mine = ours("lvis", *files, "--iou-type", iou_type)
    peers = [benchmark.peer(name, "lvis", name, *files, iou_type) for name in targets]
    benchmark.race(mine, *peers)
    benchmark.agree(mine, *peers)
    work = f"LVIS {workloads.SHAPES[iou_type]}, {100 * copies:,} images"
    for peer in peers:
        benchmark.versus(work, mine, peer, targets[peer.name])


def lvis(benchmark: Benchmark) -> None:
    _lvis_rows(benchmark, 200, "bbox", {"hotcoco": 1 / 1.2})


def lvis_tenth(benchmark: Benchmark) -> None:
    """The official package would need some 20 minutes and 20 GB for the whole."""
    _lvis_rows(benchmark, 20, "bbox", {"lvis": 20})
    _lvis_rows(benchmark, 20, "segm", {"lvis": 20, "hotcoco": None})


def dota(benchmark: Benchmark) -> None:
    gt = benchmark.data("dota/val458.synthetic-gt") / "labelTxt"
    results = benchmark.data("dota/val458.helton")
    split = benchmark.work / "dota-val458.txt"
    split.write_text("".join(f"{path.stem}\n" for path in sorted(gt.iterdir())))
    mine = ours("dota", gt, results)
    for kit in benchmark.outside("dota", gt=gt, results=results, split=split):
        kit.name = "the DOTA kit"
        benchmark.race(mine, kit)
        # The kit leaves the order of these results' many tied scores to an unstable sort.
        benchmark.agree(mine, kit, tolerance=5e-3)
        benchmark.versus("DOTA, 458 images", mine, kit, 10)


def voc(benchmark: Benchmark) -> None:
    gt, results = (benchmark.data(f"voc/voc2007_test{end}") for end in ("", "_yolov2"))
    mine, work = ours("voc", gt, results), "Pascal VOC 2007 test, YOLOv2"
    peers = benchmark.outside("voc", gt=gt, results=results)
    benchmark.race(mine, *peers)
    # It orders tied scores by an unstable sort.
    benchmark.agree(mine, *peers, tolerance=1e-3)
    if peers:
        peers[0].name = "voc_eval.py"
        benchmark.versus(work, mine, *peers, None)
    else:
        benchmark.row(work, mine, "", "", "", None)
