"""How often two equally good detectors differ "beyond noise" on video. Seeded.

python scripts/simulate_video.py [PAIRS]
"""

import sys
from typing import NamedTuple

import numpy as np

import detbench

LANES = 6


class Footage(NamedTuple):
    """`clue` is what tells the drives apart: "scene", "names", "sizes" or "nothing"."""

    clue: str
    drives: int = 20
    is_3d: bool = True


CASES = {
    "a `scene` column": Footage("scene"),
    "names such as `0003_000017`": Footage("names"),
    "the same, with 8 drives": Footage("names", drives=8),
    "the labels' sizes, in shuffled frames": Footage("sizes"),
    "nothing: 3D boxes of one size, plain frame numbers": Footage("nothing"),
    "nothing: image boxes, plain frame numbers": Footage("nothing", is_3d=False),
    "the same, with 8 drives of video": Footage("nothing", drives=8, is_3d=False),
    "the same, with 60 drives of video": Footage("nothing", drives=60, is_3d=False),
}


def equally_good(footage: Footage, seed: int) -> list[detbench.Result]:
    """Two detectors on drives of 10 to 40 frames, in whose lanes cars come and go.

    Each detector is worse in some drives than in others, and misses a car for as long as it shows.
    """
    rng = np.random.default_rng(seed)
    lengths = rng.integers(10, 41, footage.drives)
    drive_of_frame = np.repeat(np.arange(footage.drives), lengths)
    time = np.concatenate([np.arange(length) for length in lengths])
    lane, frame = np.divmod(np.arange(LANES * len(time)), len(time))
    drive = drive_of_frame[frame]
    is_new = (time[frame] == 0) | (rng.random(len(frame)) < 0.05)
    car = np.cumsum(is_new) - 1
    cars, age = car[-1] + 1, np.arange(len(car)) - np.flatnonzero(is_new)[car]

    def of_cars(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, cars)[car]

    z = of_cars(15, 40) + age * of_cars(-0.2, 0.2)
    x, zeros = 6 * lane + of_cars(-1, 1), np.zeros(len(car))
    left, top = 200 * lane + of_cars(0, 50) + age * of_cars(-1, 1), of_cars(100, 200)
    boxes = {"box2d": np.column_stack([left, top, left + 900 / z, top + 2500 / z])}
    if footage.is_3d:
        spread = [0.14, 0.1, 0.43] if footage.clue == "sizes" else 0
        size = rng.normal([1.5, 1.6, 3.9], spread, (cars, 3)).round(2)[car]
        boxes["box3d"] = np.column_stack([x, zeros + 1.6, z, size, zeros])
    names = np.arange(len(time)) if footage.clue == "nothing" else rng.permutation(len(time))
    if footage.clue == "names":
        names = np.array([f"{d:04d}_{t:06d}" for d, t in zip(drive_of_frame, time, strict=True)])
    scene = drive if footage.clue == "scene" else None
    gt = detbench.Boxes.from_arrays(names[frame], "Car", scene=scene, **boxes)

    def detector() -> detbench.Result:
        seen = of_cars(0, 1) > rng.beta(2, 8, footage.drives)[drive]
        results = detbench.Boxes.from_arrays(
            names[frame[seen]],
            "Car",
            frames=names,
            score=rng.random(seen.sum()),
            **{name: values[seen] for name, values in boxes.items()},
        )
        if not footage.is_3d:
            return detbench.evaluate_voc(gt, results, diagnose=False)
        return detbench.evaluate_kitti(gt, results, diagnose=False, config={"metrics": ["3d"]})

    return [detector(), detector()]


def differs(runs: list[detbench.Result], resamples: int = 1000, by_frame: bool = False) -> bool:
    frames = runs[0].ledgers[""].units.tolist()
    groups = dict(zip(frames, frames, strict=True)) if by_frame else None
    changes = detbench.compare(*runs, groups=groups, resamples=resamples).changes
    change = changes.get("Car/3d/moderate/AP_all") or changes["Car/AP_all"]
    return not change.low <= 0 <= change.high


def main(pairs: int = 200) -> None:
    print("| what tells the drives apart | by default | resampling frames |\n|---|---|---|")
    for name, footage in CASES.items():
        trials = (equally_good(footage, seed) for seed in range(pairs))
        shares = np.mean([[differs(runs), differs(runs, 100, True)] for runs in trials], axis=0)
        print(f"| {name} | {shares[0]:.1%} | {shares[1]:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
