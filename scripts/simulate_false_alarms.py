"""How often detbench's gate raises a false alarm, and how soon it sees a real drop. Seeded.

python scripts/simulate_false_alarms.py [TRIALS [SERIES]]
"""

import sys
from collections.abc import Iterator

import numpy as np

import detbench
from detbench.regression.baseline import Baseline
from detbench.regression.comparing import Past, Settings, compare_runs
from detbench.regression.gates import Gate, Rule
from detbench.regression.records import GateState, Record

NIGHTS, QUIET_NIGHTS, WINDOW = 30, 5, 10
CLASSES = np.array(["Car", "Pedestrian", "Cyclist"])
FRAMES, PER_FRAME = 300, 6


def equally_good(seed: int) -> tuple[detbench.Result, detbench.Result]:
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

    return detector(), detector()


def alarms(seed: int) -> dict[tuple[str, str], bool]:
    """Whether each gate calls a drop between two equally good detectors."""
    before, after = equally_good(seed)
    watched = {
        "1: `Car/3d/moderate/AP_R40`": ["Car/3d/moderate/AP_R40"],
        "3: `*/3d/moderate/AP_R40`": ["*/3d/moderate/AP_R40"],
        "27: every strict `AP_R40`": [f"*/{kind}/*/AP_R40" for kind in ("bbox", "bev", "3d")],
    }
    found = {}
    for name, globs in watched.items():
        rules = [
            Rule(glob, max_drop=0, significant=way, always_fail_drop=0.5)
            for way in (True, "family")
            for glob in globs
        ]
        checks = compare_runs([before], [after], Settings(Gate(rules), seed=seed)).comparison.checks
        failed = {"family" in check.rule for check in checks if check.status == "fail"}
        found |= {(name, "true"): False in failed, (name, "family"): True in failed}
    return found


def failures(values: np.ndarray) -> Iterator[bool]:
    """Whether each night fails, given its three metrics, by the nightly's baseline and gate."""
    keys = [f"{name}/3d/moderate/AP_R40" for name in CLASSES]
    gate = Gate([Rule("*/3d/moderate/AP_R40", max_drop=0.01, spreads=4)])
    signature, records = {"protocol": "kitti"}, []
    for night, row in enumerate(values.tolist(), 1):
        tonight, status = detbench.Result(signature, dict(zip(keys, row, strict=True))), "pass"
        if baseline := Baseline.of(records, "auto"):
            past = Past(baseline.values, baseline.run.metrics, {}, WINDOW)
            runs = [detbench.Result(signature, baseline.run.metrics)], [tonight]
            status = compare_runs(*runs, Settings(gate, resamples=0), past).comparison.status
        figures, basis = (signature, keys, tonight.metrics), GateState("one lineage")
        records.append(Record(night, "entry", "", status, "", {}, *figures, False, False, basis))
        yield status != "pass"


def nights(deviation: float, series: int) -> list[float]:
    """The shares of harmless nights that fail, and of the real drops caught."""
    random, harmless, stepped, slid = np.random.default_rng(0), [], [], []
    for _ in range(series):
        noise = 0.7 + random.normal(0, deviation, (NIGHTS, 3))
        harmless.append(list(failures(noise)))
        # One of the metrics gets worse from a random night, the sixth at the earliest.
        start = int(random.integers(QUIET_NIGHTS, NIGHTS - 11))
        age = np.outer(np.maximum(np.arange(NIGHTS) - start + 1, 0), [deviation, 0, 0])
        stepped.append(
            any(list(failures((noise - 5 * deviation * (age > 0))[: start + 2]))[start:])
        )
        slid.append(any(list(failures((noise - age / 2)[: start + 11]))[start:]))
    return [np.array(harmless)[:, 1:].mean(), np.mean(stepped), np.mean(slid)]


def main(trials: int = 400, series: int = 1000) -> None:
    outcomes = [alarms(seed) for seed in range(trials)]
    print('| metrics watched | `significant = true` | `"family"` |\n|---|---|---|')
    for name in dict.fromkeys(name for name, _ in outcomes[0]):
        shares = [np.mean([each[name, way] for each in outcomes]) for way in ("true", "family")]
        print(f"| {name} | {shares[0]:.1%} | {shares[1]:.1%} |")
    print(
        "\n| noise s, in points | harmless nights that fail "
        "| drops of 5 s caught in two nights | slides caught before 6 s |\n|---|---|---|---|"
    )
    for deviation in (0.005, 0.01, 0.025):
        shares = " | ".join(f"{share:.1%}" for share in nights(deviation, series))
        print(f"| {100 * deviation:g} | {shares} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
