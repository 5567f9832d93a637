"""How often the paired interval tells two equally good detectors apart. Seeded.

python scripts/simulate_false_alarms.py [TRIALS]
"""

import sys

import numpy as np

import detbench

CLASSES = np.array(["Car", "Pedestrian", "Cyclist"])
FRAMES, PER_FRAME = 300, 6


def trial(seed: int) -> dict[str, int]:
    """For each metric: -1, 0 or 1, as its interval lies below, across or above zero."""
    rng, size = np.random.default_rng(seed), FRAMES * PER_FRAME
    frame, place = np.divmod(np.arange(size), PER_FRAME)
    names, heights = rng.choice(CLASSES, size), rng.uniform(26, 90, size)
    image = np.column_stack([place * 100, np.zeros(size), place * 100 + 60, heights])
    solid = np.tile([0, 1.6, 20, 1.5, 1.6, 3.0, 0], (size, 1)) + np.outer(place * 8, np.eye(7)[0])
    occlusion, difficulty = rng.integers(3, size=size), rng.uniform(0.3, 1.7, size)
    gt = detbench.Boxes.from_arrays(frame, names, box2d=image, box3d=solid, occlusion=occlusion)

    def detector() -> detbench.Result:
        """Both share which objects are hard, and differ only in their luck."""
        error = (difficulty * rng.uniform(0.5, 1.5, size))[:, None]
        results = detbench.Boxes.from_arrays(
            frame,
            names,
            box2d=image + rng.normal(0, 5, image.shape) * error,
            box3d=solid
            + rng.normal(0, [0.25, 0.1, 0.2, 0.05, 0.05, 0.1, 0.05], solid.shape) * error,
            score=rng.normal(-error[:, 0], 0.4),
        )
        return detbench.evaluate_kitti(gt, results, diagnose=False)

    changes = detbench.compare(detector(), detector(), seed=seed).changes
    return {key: (each.low > 0) - (each.high < 0) for key, each in changes.items()}


def main(trials: int) -> None:
    outcomes = [trial(seed) for seed in range(trials)]
    print("| metrics watched | any interval excludes 0 | any shows a drop |\n|---|---|---|")
    for kind in ("AP_R40", "AP_all"):
        strict = [key for key in outcomes[0] if key.endswith(kind) and "loose" not in key]
        signs = {key: np.array([each[key] for each in outcomes]) for key in strict}
        every = np.array(list(signs.values()))
        three = np.array([signs[key] for key in strict if "/3d/moderate/" in key])
        shares = f"{(every != 0).mean():.1%} | {(every < 0).mean():.1%}"
        print(f"| one `{kind}` (mean over the {len(every)}) | {shares} |")
        for name, group in (
            (f"3: `*/3d/moderate/{kind}`", three),
            (f"all {len(every)} strict `{kind}`", every),
        ):
            shares = f"{group.any(axis=0).mean():.1%} | {(group < 0).any(axis=0).mean():.1%}"
            print(f"| {name} | {shares} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
