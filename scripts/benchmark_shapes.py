"""The DOTA, MOTS and LVIS rows of benchmark.py. Run as a script, it is one run of a peer:

python benchmark_shapes.py PEER ARGUMENT...
"""

import json
import sys
from pathlib import Path

LVIS_PEERS = ["lvis", "pycocotools", "hotcoco"]
PER_IMAGE = 300


def trackeval(gt: str, results: str) -> dict:
    import trackeval as te

    config = {"GT_FOLDER": gt, "SPLIT_TO_EVAL": "val", "TRACKER_SUB_FOLDER": ""}
    config |= {"TRACKERS_FOLDER": str(Path(results).parent)}
    data = te.datasets.KittiMOTS(config | {"TRACKERS_TO_EVAL": [Path(results).name]})
    outputs = dict.fromkeys(("OUTPUT_SUMMARY", "OUTPUT_DETAILED", "PLOT_CURVES"), False)
    metrics = [te.metrics.HOTA(), te.metrics.CLEAR(), te.metrics.Identity()]
    found = te.Evaluator(outputs | {"LOG_ON_ERROR": None}).evaluate([data], metrics)[0]
    scores = found[data.get_name()][Path(results).name]["COMBINED_SEQ"]["car"]
    return {
        "car/COMBINED/HOTA": scores["HOTA"]["HOTA"].mean(),
        "car/COMBINED/sMOTSA": scores["CLEAR"]["sMOTA"],
        "car/COMBINED/IDF1": scores["Identity"]["IDF1"],
    }


def motrics(gt: str, results: str) -> dict:
    import motrics as mt

    true = dict.fromkeys(("car", "pedestrian"), 0)
    for path in Path(gt, "label_02").iterdir():
        labels, regions = mt.load_kitti_mots_gt(path)
        tracks = mt.load_kitti_mots(Path(results, path.name))
        for name in true:
            frames = mt.preprocess_kitti_mots(labels, tracks, name, ignore_regions=regions)
            mt.compute_clear_from_similarity(*frames)
            mt.compute_hota_from_similarity(*frames)
            true[name] += mt.compute_identity_from_similarity(*frames).idtp
    return {f"{name}/COMBINED/IDTP": value for name, value in true.items()}


def lvis(package: str, gt: str, results: str, iou_type: str) -> dict:
    if package == "lvis":
        import numpy

        # The package's last release is older than the removal of this name.
        numpy.float = float  # noqa: NPY001
    module = __import__(package)
    truth = module.LVIS(gt)
    evaluation = module.LVISEval(truth, module.LVISResults(truth, results), iou_type)
    evaluation.run()
    return {f"all/{name}": evaluation.get_results()[name] for name in ("AP", "AP50", "APc", "APf")}


def _race(benchmark, work: str, mine, targets: dict) -> None:
    """The usual rows, each followed by its CPU time, which a busy machine disturbs less."""
    peers = [peer for peer, _ in targets.values()]
    benchmark.race(mine, *peers)
    for peer, least in targets.values():
        benchmark.versus(work, mine, peer, least)
        ratio = f"{peer.cpu_seconds / mine.cpu_seconds:.3g}x as fast"
        cells = f"{mine.cpu_seconds:.2f} s", "", f"{peer.cpu_seconds:.2f} s", ratio, ""
        print(f"| the same in CPU time | {' | '.join(cells)} |", flush=True)


def dota(benchmark, ours) -> None:
    gt = benchmark.data("dota/val458.synthetic-gt") / "labelTxt"
    results = benchmark.data("dota/val458.helton")
    split = benchmark.work / "dota-val458.txt"
    split.write_text("".join(f"{path.stem}\n" for path in sorted(gt.iterdir())))
    mine = ours("dota", gt, results)
    for kit in benchmark.outside("dota", gt=gt, results=results, split=split):
        _race(benchmark, "DOTA, 458 images", mine, {"kit": (kit, 10)})
        # The kit leaves the order of these results' many tied scores to an unstable sort.
        benchmark.agree(mine, kit, tolerance=5e-3)


def mots(benchmark, ours) -> None:
    gt, results = (benchmark.data(f"mots/KITTI-MOTS-val.{side}") for side in ("gt", "TrackRCNN"))
    seqmap = gt / "evaluate_mots.seqmap.val"
    seqmap.write_bytes((benchmark.reference / "data/mots" / seqmap.name).read_bytes())
    mine, targets = ours("mots", gt, results, "--seqmap", seqmap), {}
    for name, least in (("TrackEval", 5), ("motrics", 1)):
        packages = [name.lower(), "pycocotools"]
        targets[name] = (
            benchmark.installed(name, packages, __file__, name.lower(), gt, results),
            least,
        )
    _race(benchmark, "KITTI MOTS val, Track R-CNN", mine, targets)
    benchmark.agree(mine, *(peer for peer, _ in targets.values()))


def _lvis_workload(benchmark, copies: int, iou_type: str) -> list[Path]:
    """Copies of the 100 images, whose results are filled up to 300 with those of other classes."""
    import gzip

    import numpy as np
    from benchmark_workloads import made

    def make(folder: Path) -> None:
        gt, results = (
            json.loads(gzip.decompress((benchmark.reference / "data/lvis" / name).read_bytes()))
            for name in ("val100_gt.json.gz", "val100_synthetic.json.gz")
        )
        rng, listed = np.random.default_rng(0), []
        for image in gt["images"]:
            own = [each for each in results if each["image_id"] == image["id"]][:PER_IMAGE]
            for at in rng.integers(len(own) or 1, size=(PER_IMAGE - len(own)) * bool(own)):
                other = {"category_id": int(rng.integers(1, 1231)), "score": rng.random() / 10}
                own.append(own[at] | other)
            for each in own:
                # Detectors write their single-precision numbers out in full.
                box = (each["bbox"] + rng.random(4) / 2).astype(np.float32).tolist()
                score = float(np.float32(each["score"]))
                outline = {"segmentation": each["segmentation"]} if iou_type == "segm" else {}
                place = {"image_id": f"@{image['id']:06}@", "category_id": each["category_id"]}
                listed.append({**place, "bbox": box, "score": score, **outline})
        text = json.dumps(listed)[1:-1].replace('@",', ",")
        numbers = range(1, copies + 1)
        with open(folder / "results.json", "w") as file:
            for n in numbers:
                file.write(("," if n > 1 else "[") + text.replace('"@', str(n)))
            file.write("]")
        gt["images"] = [i | {"id": n * 10**6 + i["id"]} for n in numbers for i in gt["images"]]
        gt["annotations"] = [
            each | {"id": n * 10**6 + place, "image_id": n * 10**6 + each["image_id"]}
            for n in numbers
            for place, each in enumerate(gt["annotations"])
        ]
        (folder / "gt.json").write_text(json.dumps(gt))

    folder = made(benchmark.work / f"lvis-{iou_type}-x{copies}", make)
    return [folder / "gt.json", folder / "results.json"]


def lvis_tenth(benchmark, ours) -> None:
    for iou_type in ("bbox", "segm"):
        files = _lvis_workload(benchmark, 20, iou_type)
        mine = ours("lvis", *files, "--iou-type", iou_type)
        targets = {
            name: (
                benchmark.installed(name, LVIS_PEERS, __file__, "lvis", name, *files, iou_type),
                least,
            )
            for name, least in (("lvis", 20), ("hotcoco", None))
        }
        _race(benchmark, f"LVIS {iou_type}, 2,000 images", mine, targets)
        benchmark.agree(mine, *(peer for peer, _ in targets.values()))


def lvis_full(benchmark, ours) -> None:
    for iou_type in ("bbox", "segm"):
        files = _lvis_workload(benchmark, 200, iou_type)
        for protocol in ("standard", "fixed"):
            mine = ours("lvis", *files, "--iou-type", iou_type, "--protocol", protocol)
            mine.run()
            work = f"LVIS {iou_type}, {protocol}, 20,000 images"
            cpu = f"CPU time {mine.cpu_seconds:.1f} s"
            benchmark.row(work, mine, cpu, "", "3 GB", mine.megabytes < 3000)


if __name__ == "__main__":
    scores = globals()[sys.argv[1]](*sys.argv[2:])
    print("\n" + json.dumps({key: float(value) for key, value in scores.items()}))
