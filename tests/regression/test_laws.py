"""The seven laws of the nightly's judge, over seeded random histories.

Laws 3 to 5 are of the pure function. The others are of whole nights, with their history.
"""

import json

import numpy as np
import pytest
from nights import Nights
from support import load, run, write

import detbench
from detbench.regression.judge import Tolerance, judge

pytestmark = pytest.mark.slow

SEEDS = range(6)
RULE = "max_drop = 0.01\nspreads = 4"


def random_rule(random):
    max_drop = random.choice([0.002, 0.01, 0.03])
    tolerance = Tolerance(
        max_drop, max_drop * random.choice([1, 5, 9]), random.choice([0, 2, 4, 8])
    )
    return tolerance, int(random.integers(1, 12))


def limit_of(accepted, tolerance, window):
    judgement = judge(accepted, tolerance, window)
    return judgement.standard - judgement.allowance(tolerance)


def random_histories(seed, count=40):
    """The values that a rule accepted from nights of noise, steps and slides."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        tolerance, window = random_rule(random)
        size = int(random.integers(1, 30))
        steps = random.choice([0, -0.005, -0.1, 0.1], size, p=[0.6, 0.3, 0.05, 0.05])
        values = 0.5 + np.cumsum(steps) + random.normal(0, random.choice([0.001, 0.01, 0.04]), size)
        accepted = [values[0]]
        for value in values[1:]:
            accepted += [value] * bool(value >= limit_of(accepted, tolerance, window))
        yield accepted, tolerance, window, random


def naive_judge(accepted, tolerance, window):
    """The paragraph of docs/nightly.md, night by night."""
    values, squares, standard = [], [tolerance.max_drop**2], (-np.inf, 0)
    for value in dict.fromkeys(accepted):
        if values and value - values[-1] <= tolerance.ceiling:
            squares.append((value - values[-1]) ** 2 / 2)
        values.append(value)
        s = np.mean(squares) ** 0.5 if tolerance.spreads else tolerance.max_drop / 4
        most = min(window, len(values))
        for w in range(1, most + 1):
            standard = max(standard, (np.mean(values[-w:]) - (w < most) * 2 * s / w**0.5, w))
    allowance = tolerance.spreads * s * (1 + 1 / standard[1]) ** 0.5
    return standard[0] - min(max(allowance, tolerance.max_drop), tolerance.ceiling)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_judge_is_as_the_manual_says(seed):
    for *history, _ in random_histories(seed):
        assert limit_of(*history) == pytest.approx(naive_judge(*history), abs=1e-12)


def outcome(nights, found, **options):
    """A night's status, limit and baseline."""
    write(nights.folder / "tonight.txt", "".join(nights.rows[:found]))
    (verdict,) = nights.night(**options).verdicts
    return verdict.status, [(check.limit, check.baseline) for check in verdict.checks]


def random_nights(random, size=8):
    return (
        700 + np.cumsum(random.choice([-6, 0, 5, 40], size)) + random.integers(-8, 9, size)
    ).tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_law_1_a_run_that_was_not_accepted_changes_no_later_verdict(seed, tmp_path):
    random = np.random.default_rng(seed)
    plain, troubled = (Nights(tmp_path / name, RULE, "keep = 1") for name in "ab")
    for found in random_nights(random):
        assert outcome(plain, found) == outcome(troubled, found)
        trouble = random.integers(4)
        if trouble == 0:
            assert outcome(troubled, found - 200)[0] == "fail"
        elif trouble == 1:
            assert outcome(troubled, 0)[0] == "error"
        elif trouble == 2:
            assert outcome(troubled, 1000, record=False)[0] == "pass"
        else:
            assert outcome(troubled, 1000)[0] == "pass"
            (entry,) = load(troubled.folder / "reports/nightly.json")["entries"]
            run("history", "forget", troubled.history, entry["run"])


@pytest.mark.parametrize("seed", SEEDS)
def test_law_2_accepted_results_add_nothing_when_they_come_again(seed, tmp_path):
    random, accepted = np.random.default_rng(seed), []
    plain, repeating = (Nights(tmp_path / name, RULE) for name in "ab")
    for found in random_nights(random):
        expected = outcome(plain, found)
        if accepted:
            assert outcome(repeating, found, record=False) == expected
        assert outcome(repeating, found) == expected
        accepted += [found] * (expected[0] == "pass")
        outcome(repeating, int(random.choice(accepted)))


@pytest.mark.parametrize("seed", SEEDS)
def test_law_3_if_a_value_fails_so_does_any_worse_one(seed, tmp_path):
    random, nights = np.random.default_rng(seed), Nights(tmp_path, RULE)
    nights.run(*(history := random_nights(random, 5)))
    outcomes = [outcome(nights, max(history) - drop, record=False) for drop in range(0, 120, 12)]
    statuses = [status for status, _ in outcomes]
    assert statuses == sorted(statuses, reverse=True) and {*statuses} == {"pass", "fail"}
    assert len({json.dumps(limits) for _, limits in outcomes}) == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_law_4_no_drop_or_series_of_drops_passes_the_ceiling(seed):
    for accepted, tolerance, window, random in random_histories(seed, 15):
        lowest = judge(accepted, tolerance, window).standard - tolerance.ceiling
        for _ in range(25):
            # Each night is as bad as it may be, or swings up to pass for noise.
            limit = limit_of(accepted, tolerance, window)
            assert limit >= lowest - 1e-12
            accepted.append(limit + random.choice([1e-6, 1]) * random.random() * tolerance.ceiling)


@pytest.mark.parametrize("seed", SEEDS)
def test_law_5_a_lasting_improvement_becomes_the_standard_which_never_falls(seed):
    for accepted, tolerance, window, random in random_histories(seed, 15):
        better = max(accepted) + random.uniform(0, 0.2)
        accepted += (better + random.uniform(0, 0.001, window)).tolist()
        standards = [
            judge(accepted[: n + 1], tolerance, window).standard for n in range(len(accepted))
        ]
        assert standards == sorted(standards) and standards[-1] >= better


def coco_night(folder, found, labels, **options):
    """A night on which each class has so many labels, and so many of them are found exactly."""

    def boxes(sizes):
        return [
            {
                "image_id": 37 * image % 100,
                "category_id": kind,
                "bbox": [50 * kind, 0, 40, 40],
                "area": 1600,
            }
            for kind, size in enumerate(sizes, 1)
            for image in range(size)
        ]

    gt = {"images": [{"id": image} for image in range(100)]}
    gt["categories"] = [{"id": kind, "name": name} for kind, name in enumerate("abc", 1)]
    gt["annotations"] = [box | {"id": at} for at, box in enumerate(boxes(labels), 1)]
    write(folder / "gt.json", json.dumps(gt))
    write(folder / "dt.json", json.dumps([box | {"score": 0.9} for box in boxes(found)]))
    write(folder / "gate.toml", '[[rule]]\nmetric = "all/AP"\nmax_drop = 0.03')
    suite = "gate = 'gate.toml'\nresamples = 0\n[datasets.d]\nbenchmark = 'coco'\ngt = 'gt.json'\n"
    suite += "options = { as_is = true }\n[models.m]\nresults = { d = 'dt.json' }"
    return detbench.run_suite(write(folder / "suite.toml", suite), **options).status


@pytest.mark.parametrize("seed", SEEDS)
def test_law_6_new_labels_or_a_new_class_turn_no_failure_into_a_pass(seed, tmp_path):
    random = np.random.default_rng(seed)
    a, b, drop = *random.integers(75, 80, 2).tolist(), int(random.integers(12, 20))
    # The third class has no labels at first, or has labels that the model does not detect yet.
    labels = [100, 100, int(random.choice([0, 100]))]
    assert coco_night(tmp_path, [a, b], labels, first_run=True) == "pass"
    assert coco_night(tmp_path, [a - drop, b], labels) == "fail"
    assert coco_night(tmp_path, [a - drop, b, 100], [100, 100, 100]) == "fail"
    assert coco_night(tmp_path, [a - drop, b], [100, 80, labels[2]]) == "fail"
    # Nor does a new class at which the model is poor fail it, or lower the standard for good.
    assert coco_night(tmp_path, [a, b, 25], [100, 100, 100]) == "pass"
    assert coco_night(tmp_path, [a, b, 25], [100, 100, 100]) == "pass"
    assert coco_night(tmp_path, [a - drop, b, 25], [100, 100, 100]) == "fail"


@pytest.mark.parametrize("seed", SEEDS)
def test_law_7_a_pass_means_that_something_was_judged(seed, tmp_path):
    random, nights = np.random.default_rng(seed), Nights(tmp_path)
    gates = ["default", "none", "gate.toml", "latency.toml"]
    write(tmp_path / "latency.toml", '[[rule]]\nmetric = "ms*"\nmax_drop = 1\nbetter = "lower"')
    suite = nights.suite.read_text() + 'measurements = { d = "ms.json" }'
    for night in range(12):
        gate, first_run = random.choice(gates), bool(random.random() < 0.4)
        if random.random() < 0.2:
            nights.history.unlink(missing_ok=True)
        write(nights.suite, suite.replace("gate.toml", gate))
        write(tmp_path / "ms.json", json.dumps({f"ms{night // 3}": 5}))
        write(tmp_path / "tonight.txt", "".join(nights.rows[:800]))
        (verdict,) = detbench.run_suite(nights.suite, first_run=first_run).verdicts
        judged = any(not check.skipped for check in verdict.checks)
        assert verdict.status != "pass" or judged or first_run or gate == "none"
        assert verdict.status == "pass" or not first_run or gate == "latency.toml"
