"""Check an installed wheel: its kernels are compiled, and it scores every sample as expected.

    python scripts/check_wheel.py

A build goes on without the kernels if they do not compile, so only this stops such a wheel.
It needs the `argoverse2` extra and nothing else.
"""

import json
import subprocess
import sys
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "data_samples"
# What the build that passes the parity tests gives, to six decimals.
EXPECTED = {
    "kitti kitti/label_2 kitti/baseline": ("Car/3d/moderate/AP_R40", 0.872964),
    "nuscenes nuscenes nuscenes/detections.json": ("all/NDS", 0.769819),
    "nuscenes-tracking nuscenes nuscenes/tracks.json": ("all/AMOTA", 0.846227),
    "waymo waymo/gt.bin waymo/results.bin": ("Vehicle/L2/APH", 0.695303),
    "waymo-tracking waymo/gt.bin waymo/results.bin": ("Vehicle/L2/MOTA", 0.750000),
    "argoverse2 argoverse2/val argoverse2/detections.feather": ("all/CDS", 0.752470),
    "mot mot/gt mot/steady": ("pedestrian/COMBINED/HOTA", 0.829564),
    "mots mots/label_02 mots/tracker": ("car/COMBINED/HOTA", 0.628070),
    "kitti-tracking kitti-tracking/label_02 kitti-tracking/tracker": (
        "car/COMBINED/HOTA",
        0.728426,
    ),
    "coco coco/gt.json coco/results.json": ("all/AP", 0.704293),
    "lvis lvis/gt.json lvis/results.json": ("all/AP", 0.662145),
    "voc voc/Annotations voc/results": ("all/AP_11point", 0.861300),
    "dota dota/labelTxt dota/results": ("all/AP_11point", 0.822129),
}


def detbench(*arguments: str) -> str:
    command = [sys.executable, "-m", "detbench", *arguments]
    done = subprocess.run(command, cwd=SAMPLES, capture_output=True, errors="replace")
    if done.returncode:
        sys.exit(f"detbench {' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout


def main() -> None:
    version = detbench("--version").strip()
    if "ahead of time" not in version:
        sys.exit(f"the wheel has no kernels that work here: {version}")
    for command, (metric, expected) in EXPECTED.items():
        found = json.loads(detbench(*command.split(), "--json", "-"))["metrics"][metric]
        if round(found, 6) != expected:
            sys.exit(f"detbench {command}: {metric} is {found}, not {expected}")
    print(f"{version} scores all {len(EXPECTED)} samples as expected")


if __name__ == "__main__":
    main()
