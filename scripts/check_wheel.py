"""Check an installed wheel: its kernels are compiled, and it equals the official evaluators.

    python scripts/check_wheel.py

A build goes on without the kernels if they do not compile, so only this stops such a wheel.
It needs the `argoverse2` extra and nothing else.
"""

import contextlib
import io
import json
import math
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

ROOT = Path(__file__).resolve().parents[1]
CASES, SAMPLES = ROOT / "tests/cases", ROOT / "data_samples"
# Cases whose expected.json names its inputs, and has the official figures under our keys.
COMMANDS = {
    "kitti-dialects/once-heading-limit": "kitti --config once",
    "motmetrics/most-pairs-first": "mot --protocol motmetrics",
    "bdd100k/crowd-regions": "bdd100k --protocol trackeval",
    "nuscenes/det-orientation-and-size": "nuscenes --split mini_val",
    "nuscenes/trk-switch": "nuscenes-tracking --split mini_val",
    "waymo/heading-weight": "waymo",
    "waymo/tracking-mismatches": "waymo-tracking",
    "argoverse2/region-of-interest": "argoverse2",
    "mots/mask-not-box": "mots --benchmark MOTSChallenge",
    "lvis/frequency-groups": "lvis",
    "dota/quadrilateral-overlap": "dota",
}
# What the VOC2012 devkit's VOCevaldet.m gives for the sample under GNU Octave 7.3.
VOC = {"Car/AP_all": 0.8814536140238537, "all/AP_all": 0.8679434189962439}


def detbench(*arguments: object) -> str:
    command = [sys.executable, "-m", "detbench", *map(str, arguments)]
    # From the checkout, Python would import the package there in place of the installed one.
    done = subprocess.run(command, cwd=SAMPLES, capture_output=True, errors="replace")
    if done.returncode:
        sys.exit(f"{' '.join(command[2:])} failed:\n{done.stderr}")
    return done.stdout


def by_pycocotools(gt: Path, results: Path) -> dict:
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO(str(gt))
        scorer = COCOeval(labels, labels.loadRes(str(results)), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {"all/AP": scorer.stats[0], "all/AR100": scorer.stats[8]}


def checks() -> Iterator[tuple[list, dict]]:
    """The arguments of each command, and the official figures."""

    def case(name: str) -> tuple[Path, dict]:
        return CASES / name, json.loads((CASES / name / "expected.json").read_text())

    for name, command in COMMANDS.items():
        folder, official = case(name)
        files = [folder / official.get(side, side) for side in ("gt", "results")]
        yield [*command.split(), *files], official["metrics"]
    folder, official = case("kitti-object/box-geometry")
    figures = {"Car/3d/moderate/AP_R40": official["ap"]["R40"]["Car"]["3d"][1] / 100}
    yield ["kitti", folder / "gt", folder / "det"], figures
    folder, official = case("mot/switch_after_gap")
    figures = {
        f"pedestrian/COMBINED/{f}": official["combined"][f] for f in ("HOTA", "MOTA", "IDF1")
    }
    yield ["mot", folder / "gt", folder / "tracker"], figures
    folder, official = case("kitti-tracking/switch-and-fragment")
    figures = {"car/COMBINED/HOTA": official["2d"]["classes"]["car"]["combined"]["HOTA"]}
    yield ["kitti-tracking", folder / "gt", folder / "tracker"], figures
    files = [SAMPLES / "coco/gt.json", SAMPLES / "coco/results.json"]
    yield ["coco", *files], by_pycocotools(*files)
    yield ["voc", SAMPLES / "voc/Annotations", SAMPLES / "voc/results"], VOC


def main() -> None:
    version = detbench("--version").strip()
    if "ahead of time" not in version:
        sys.exit(f"the wheel has no kernels that work here: {version}")
    for arguments, official in checks():
        found = json.loads(detbench(*arguments, "--as-is", "--json", "-"))["metrics"]
        for key, value in official.items():
            # Waymo's programs add in float32.
            if found[key] != value and not math.isclose(found[key], value, abs_tol=2e-6):
                sys.exit(f"detbench {arguments[0]}: {key} is {found[key]}, not {value}")
    print(f"{version} equals the official evaluator of every benchmark")


if __name__ == "__main__":
    main()
