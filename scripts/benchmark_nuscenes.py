"""The nuScenes rows of benchmark.py. Run as a script, it is one run of the devkit:

python benchmark_nuscenes.py detection|tracking ROOT RESULTS
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

DEVKIT = ["nuscenes-devkit==1.2.0", "numpy<2", "motmetrics==1.4.0", "pandas"]


def devkit(task: str, root: str, results: str, out: str) -> dict:
    from nuscenes import NuScenes
    from nuscenes.eval.common.config import config_factory

    if task == "detection":
        from nuscenes.eval.detection.evaluate import DetectionEval

        given = NuScenes("v1.0-trainval", root, False), config_factory("detection_cvpr_2019")
        found = DetectionEval(*given, results, "val", out, False).main(render_curves=False)
        return {"all/NDS": found["nd_score"], "all/mAP": found["mean_ap"]}
    from nuscenes.eval.tracking.evaluate import TrackingEval

    given = config_factory("tracking_nips_2019"), results, "val", out, "v1.0-trainval", root
    found = TrackingEval(*given, verbose=False).main(render_curves=False)
    return {f"all/{name.upper()}": found[name] for name in ("amota", "amotp", "mota", "ids")}


def _workload(benchmark, scale: float) -> Path:
    from benchmark_workloads import made

    script = [sys.executable, benchmark.reference / "tools/make_nuscenes_workload.py"]
    return made(
        benchmark.work / f"nuscenes-x{scale}",
        lambda out: subprocess.check_output([*script, out, "--scale", str(scale)]),
    )


def against_the_devkit(benchmark, ours) -> None:
    root, labels = _workload(benchmark, 0.1), benchmark.work / "nuscenes-val.parquet"
    program = Path(sys.executable).with_name("detbench")
    subprocess.check_output([program, "convert", "nuscenes", "gt", root, labels])
    for task, command, file, targets in (
        ("detection", "nuscenes", "detections.json", {root: 10, labels: 20}),
        ("tracking", "nuscenes-tracking", "tracks.json", {root: 40}),
    ):
        peer = benchmark.installed("devkit", DEVKIT, __file__, task, root, root / file)
        mine = {gt: ours(command, gt, root / file) for gt in targets}
        benchmark.race(*mine.values(), peer)
        for gt, runner in mine.items():
            benchmark.agree(runner, peer, tolerance=1e-8)
            source = "tables" if gt == root else "converted labels"
            benchmark.versus(f"nuScenes {task}, a tenth, from {source}", runner, peer, targets[gt])


def at_full_size(benchmark, ours) -> None:
    root = _workload(benchmark, 1)
    for command, file in (("nuscenes", "detections.json"), ("nuscenes-tracking", "tracks.json")):
        mine = ours(command, root, root / file)
        mine.run()
        benchmark.row(f"{command}, full size", mine, "", "", "4 GB", mine.megabytes < 4000)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(devkit(*sys.argv[1:], folder)))
