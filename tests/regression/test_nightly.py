import runpy
import shutil

import numpy as np
from nights import Nights
from support import CONFIGS, ROOT, SAMPLES, close, load, refusal, run, scored, write

import detbench
from detbench.regression.history import History


def test_ten_noisy_nights_pass_and_a_real_drop_fails(tmp_path):
    nights = Nights(tmp_path, "max_drop = 0.01\nspreads = 4")
    assert nights.run(*np.random.default_rng(0).normal(800, 6, 10)) == ["pass"] * 10
    assert nights.run(750) == ["fail"]
    run("nightly", nights.suite, status=1)
    assert "REGRESSED" in (tmp_path / "reports/nightly.md").read_text()


def test_the_tolerance_follows_the_spread(tmp_path):
    rule = "max_drop = 0.01\nspreads = 4"
    calm = Nights(tmp_path / "calm", rule)
    assert calm.run(800, 801, 799, 802, 798, 803, 797, 804, 770)[-1] == "fail"
    assert Nights(tmp_path / "noisy", rule).run(800, 820, 806, 815, 770)[-1] == "pass"


def test_neither_a_real_step_nor_wild_swings_open_the_gate(tmp_path):
    rule = "max_drop = 0.01\nspreads = 4"
    assert Nights(tmp_path / "step", rule).run(650, 650, 650, 830, 660) == ["pass"] * 4 + ["fail"]
    assert Nights(tmp_path / "wild", rule).run(600, 900, 800, 990, 750)[2::2] == ["fail"] * 2


def test_the_baseline_does_not_sink_while_the_window_fills(tmp_path):
    assert Nights(tmp_path).run(800, 800, 800, 785, 785, 778) == ["pass"] * 5 + ["fail"]


def test_no_output_overwrites_the_history(tmp_path):
    nights = Nights(tmp_path)
    nights.run(800)
    assert "not overwritten" in refusal("history", "export", nights.history, 1, nights.history)
    assert "also an input" in refusal("nightly", nights.suite, "--json", nights.suite)
    assert len(History(nights.history).records()) == 1


def test_a_slow_slide_is_caught_even_with_pruning(tmp_path):
    nights, statuses = Nights(tmp_path, settings="window = 3"), []
    for found in [800] * 3 + [795, 790, 785, 780, 775]:
        statuses += nights.run(found)
        run("history", "prune", nights.history, "--keep", 1)
    assert statuses == ["pass"] * 7 + ["fail"]
    assert [each["id"] for each in scored("history", "list", nights.history)["runs"]] == [7, 8]
    trend = scored("history", "trend", nights.history, "*/COMBINED/MOTA")["runs"]
    assert [each["metrics"]["pedestrian/COMBINED/MOTA"] for each in trend][2:5] == [
        0.8,
        0.795,
        0.79,
    ]


def test_a_failed_run_becomes_the_baseline_only_by_a_pin(tmp_path):
    nights = Nights(tmp_path)
    assert nights.run(800, 700, 700, 700) == ["pass", "fail", "fail", "fail"]
    run("history", "pin", nights.history, 3)
    assert nights.run(700, 690, 670, 900, 700) == ["pass", "pass", "fail", "pass", "fail"]
    run("history", "prune", nights.history, "--keep", 0)
    run("history", "export", nights.history, 3, tmp_path / "pinned.run")
    assert detbench.load_run(tmp_path / "pinned.run").metrics["pedestrian/COMBINED/MOTA"] == 0.7
    assert "pruned" in refusal("history", "pin", nights.history, 2)


def test_unpinning_brings_the_earlier_standard_back(tmp_path):
    nights = Nights(tmp_path, settings="keep = 1")
    nights.run(800, 700)
    run("history", "pin", nights.history, 2)
    assert nights.run(701, 702) == ["pass", "pass"]
    run("history", "unpin", nights.history, "m/d")
    assert nights.run(700) == ["fail"]


def test_a_pinned_suite_never_raises_its_standard(tmp_path):
    nights = Nights(tmp_path, settings='baseline = "pinned"')
    nights.run(700)
    run("history", "pin", nights.history, 1)
    assert nights.run(900, 690, 670) == ["pass", "pass", "fail"]


def test_a_pinned_suite_and_new_ground_truth_wait_for_a_pin(tmp_path):
    assert Nights(tmp_path / "a", settings='baseline = "pinned"').run(800) == ["error"]
    nights = Nights(tmp_path / "b")
    nights.run(800)
    write(nights.folder / "gt.txt", "".join(nights.rows[:900]))
    assert nights.run(800, 800) == ["error", "error"]
    run("history", "pin", nights.history, 3)
    assert nights.run(800) == ["pass"]


def test_one_broken_entry_does_not_stop_the_others(tmp_path):
    broken = '[models."x\'; DROP TABLE runs"]\nresults = { d = "absent" }\n'
    broken += '[models.typo]\nresults = { d = "tonight.txt" }\noptions = { frame_ofset = 1 }'
    nights = Nights(tmp_path, settings=broken)
    assert nights.run(800) == ["error"]
    entries = load(tmp_path / "reports/nightly.json")["entries"]
    assert [each["status"] for each in entries] == ["error", "error", "pass"]
    assert "frame_ofset" in entries[1]["message"]
    assert scored("history", "list", nights.history)["runs"][0]["entry"] == "x'; DROP TABLE runs/d"


def test_the_example_suite_catches_the_worse_detector(tmp_path):
    shutil.copytree(CONFIGS, tmp_path / "configs")
    shutil.copytree(SAMPLES, tmp_path / "data_samples")
    suite = tmp_path / "configs/nightly.toml"
    run("nightly", suite, "--first-run")
    write(suite, suite.read_text().replace("kitti/baseline", "kitti/candidate"))
    entries = scored("nightly", suite, status=1)["entries"]
    assert [entry["status"] for entry in entries] == ["fail", "pass"]


def test_a_lucky_first_night_does_not_fail_the_ordinary_ones(tmp_path):
    found = [5 * each for each in (176, 169, 171, 164, 173, 167, 170, 163, 175, 168, 140)]
    assert Nights(tmp_path, "max_drop = 0.02\nspreads = 4").run(*found) == ["pass"] * 10 + ["fail"]


def test_the_manual_s_example_by_hand(tmp_path):
    """s = sqrt((1 + 2 + 0.5) / 3) = 1.080. The standard is 81, the mean of the three nights."""
    nights = Nights(tmp_path, "max_drop = 0.01\nspreads = 3")
    nights.run(800, 820, 810, 770)
    (entry,) = load(tmp_path / "reports/nightly.json")["entries"]
    allowance = 3 * (3.5e-4 / 3) ** 0.5 * (1 + 1 / 3) ** 0.5
    assert (entry["status"], entry["checks"][0]["limit"]) == ("fail", close(0.81 - allowance))
    assert entry["changes"]["pedestrian/COMBINED/MOTA"]["baseline"] == close(0.81)
    (_, _, _, last) = History(nights.history).records()
    assert last.basis.bands["pedestrian/COMBINED/MOTA"][1] == entry["checks"][0]["limit"]


def test_a_pin_that_accepts_a_drop_forgets_the_level_before_it(tmp_path):
    nights = Nights(tmp_path, "max_drop = 0.01\nspreads = 4")
    assert nights.run(800, 804, 797, 802, 799, 760, 764)[-2:] == ["fail", "fail"]
    run("history", "pin", nights.history, 7)
    assert nights.run(758, 700) == ["pass", "fail"]


def test_a_lasting_drop_goes_on_failing(tmp_path):
    nights = Nights(tmp_path, "max_drop = 0.01\nspreads = 4")
    nights.run(800, 804, 797, 802, 799)
    assert nights.run(760, 763, 758, 761, 759, 762) == ["fail"] * 6


def test_seeds_are_gated_on_their_mean(tmp_path):
    nights = Nights(tmp_path)
    write(
        nights.suite,
        nights.suite.read_text().replace('"tonight.txt"', '["a.txt", "b.txt", "c.txt"]'),
    )
    statuses = []
    for seeds in ((780, 800, 820), (750, 800, 850), (770, 770, 770), (800, 800, 0)):
        for name, found in zip("abc", seeds, strict=True):
            write(tmp_path / f"{name}.txt", "".join(nights.rows[:found]))
        statuses.append(nights.night().status)
        if len(statuses) == 2:
            (entry,) = load(tmp_path / "reports/nightly.json")["entries"]
            page = (tmp_path / "reports/nightly.md").read_text()
    assert statuses == ["pass", "pass", "fail", "error"]
    key = "pedestrian/COMBINED/MOTA"
    assert [entry["changes"][key]["candidate"], entry["deviations"][key]] == close([0.8, 0.05])
    assert "means of 3 seeds" in page and "deviation of 5.00 points" in page
    run("history", "export", nights.history, 2, tmp_path / "c.run", "--seed", 3)
    assert detbench.load_run(tmp_path / "c.run").metrics[key] == 0.85


def test_the_simulation_meets_its_figures():
    simulation = runpy.run_path(str(ROOT / "scripts/simulate_false_alarms.py"))
    harmless, stepped, slid = simulation["nights"](0.01, 120)
    assert harmless <= 0.02 and stepped >= 0.9 and slid >= 0.9
