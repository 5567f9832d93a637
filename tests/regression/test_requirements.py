"""Metrics at a cut-off, groups, measurements and cases, on data whose figures can be counted."""

import json

import pytest
from nights import Nights, Streets
from support import KITTI, MOT, close, load, refusal, run, scored, write

import detbench

NEAR = "Pedestrian/3d/moderate/recall@distance=0-20"


def street(folder, name, missing=(), false=(), moved=0.0, hidden=False, score=0.8):
    """Two drives of five frames, with pedestrians 11, 20 and 29 m ahead. Returns both sides."""
    for frame in range(10):
        file = f"{frame // 5:04}_{frame % 5:06}.txt"
        rows = [Streets.row("Pedestrian", place, moved) for place in range(3)]
        rows[0] = rows[0].replace("0 0 0", "0 2 0", 1) if hidden else rows[0]
        write(folder / "labels" / file, "\n".join(rows[::-1] if moved else rows))
        found = [p for p in range(3) if (frame, p) not in missing]
        lines = [f"{Streets.row('Pedestrian', p)} {score - frame / 20:.2f}" for p in found]
        lines += [f"{Streets.row('Pedestrian', 4, -6)} {s}" for at, s in false if at == frame]
        write(folder / name / file, "\n".join(lines))
    return folder / "labels", folder / name


def gate(folder, kind, **keys):
    lines = [f"{name.rstrip('_')} = {json.dumps(value)}" for name, value in keys.items()]
    return write(folder / "gate.toml", "\n".join([f"[[{kind}]]", *lines]))


def test_metrics_at_a_cutoff_by_counting(tmp_path):
    """Frames 0 to 6 reach 0.5. They lack one near pedestrian and hold one false positive."""
    files = street(tmp_path, "dt", missing=[(0, 0)], false=[(1, 0.6), (2, 0.4)])
    tags = write(tmp_path / "tags.csv", "0000_000000,wet\n0000_000001,wet")
    slices = "--slice", "distance=0,20", "--slice", f"tags={tags}"
    metrics = scored("kitti", *files, "--cutoff", 0.5, *slices)["metrics"]
    found = [metrics[f"Pedestrian/3d/moderate/{name}"] for name in ("recall", "precision", "F1")]
    assert found == close([20 / 30, 20 / 21, 40 / 51])
    assert metrics["Pedestrian/3d/moderate/FP_per_frame"] == close(1 / 10)
    assert metrics["Pedestrian/3d/moderate/FP_per_frame@tag=wet"] == close(1 / 2)
    assert metrics[NEAR] == close(6 / 10)
    by_class = scored("kitti", *files, "--cutoff", "Pedestrian=0.5", *slices)["metrics"]
    options = {"cutoff": {"pedestrian": 0.5}, "slices": slices[1::2]}
    assert by_class == metrics == detbench.evaluate_kitti(*files, **options).metrics
    assert "Car=0.5" in refusal("kitti", *files, "--cutoff", "high")
    with pytest.raises(detbench.DetbenchError, match="applies to detection"):
        detbench.evaluate("mot", *MOT, cutoff=0.5)


def test_metrics_at_a_cutoff_equal_the_counts_of_every_curve():
    result = detbench.evaluate_kitti(*KITTI, cutoff=0.5)
    curves = [key.removesuffix("/F1") for key in result.metrics if key.endswith("/F1")]
    for curve in curves:
        counts = result.counts(curve, 0.5)
        found = [result.metrics[f"{curve}/{name}"] for name in ("recall", "precision", "F1")]
        assert found == close([counts.recall, counts.precision, counts.f1])
    low, high = result.intervals(resamples=100)[key := "Car/3d/moderate/recall"]
    assert len(curves) > 20 and low < result.metrics[key] < high


def test_a_scoring_command_checks_a_floor(tmp_path):
    command = ["kitti", *street(tmp_path, "dt"), "--slice", "distance=0,20", "--gate"]
    for floor, status in ((0.7, 0), (0.71, 1)):
        rule = gate(tmp_path, "rule", metric=NEAR, min=floor)
        assert scored(*command, rule, "--cutoff", 0.5, status=status)["checks"][0]["limit"] == floor
    assert "`cutoff`" in run(*command, rule, status=2).stdout
    for idle in (gate(tmp_path, "rule", metric="*/AP_all", max_drop=0.1), "default"):
        assert "nothing to judge" in run(*command, idle, status=2).stdout


def test_a_rule_per_group_judges_each_drive(tmp_path):
    """The second drive finds 12 of its 15 pedestrians, and both together 27 of 30."""
    files = street(tmp_path, "dt", missing=[(7, 0), (8, 0), (9, 0)])
    drives = "".join(f"{f // 5:04}_{f % 5:06},{('dry', 'wet')[f // 5]}\n" for f in range(10))
    command = ["kitti", *files, "--groups", write(tmp_path / "drives.csv", drives), "--gate"]
    limits = {"metric": "Pedestrian/3d/moderate/AP_all", "min": 0.85}
    run(*command, gate(tmp_path, "rule", **limits))
    failed, _ = scored(*command, gate(tmp_path, "rule", **limits, per="group"), status=1)["checks"]
    assert failed["metric"].endswith("@group=wet") and "is 80.00" in failed["message"]


def test_measurements_are_gated_in_their_direction(tmp_path):
    nights = Nights(tmp_path)
    write(nights.suite, nights.suite.read_text() + 'measurements = { d = "timing.json" }')
    gate(tmp_path, "rule", metric="latency_ms", max_relative_drop=0.1, better="lower")
    statuses = []
    for text in ('{"latency_ms": 50}', '{"latency_ms": 54}', '{"latency_ms": 56}', "{}", "[1]"):
        write(tmp_path / "timing.json", text)
        statuses += nights.run(800)
    assert statuses == ["pass", "pass", "fail", "error", "error"]
    trend = scored("history", "trend", nights.history, "latency_ms")["runs"]
    assert [each["metrics"]["latency_ms"] for each in trend[:3]] == [50, 54, 56]
    write(tmp_path / "timing.json", '{"latency_ms": 50}')
    gate(tmp_path, "rule", metric="latency_ms", max_drop=1)
    assert "`better" in nights.night().verdicts[0].message


def test_a_measurement_that_starts_on_repeated_results_is_judged_from_then_on(tmp_path):
    nights = Nights(tmp_path)
    nights.run(800)
    write(nights.suite, nights.suite.read_text() + 'measurements = { d = "timing.json" }')
    rule = gate(tmp_path, "rule", metric="ms", max_drop=5, better="lower")
    write(rule, f"default = true\n{rule.read_text()}")
    for time, status in ((50, "pass"), (60, "fail")):
        write(tmp_path / "timing.json", json.dumps({"ms": time}))
        assert nights.run(800) == [status]


@pytest.mark.parametrize("labels", [{}, {"moved": 0.05}, {"hidden": True}])
def test_an_object_must_be_found_whatever_becomes_of_its_label(labels, tmp_path):
    def status(missing, **keys):
        case = gate(tmp_path, "case", name="child", expect="found", class_="pedestrian", **keys)
        return detbench.evaluate_kitti(*street(tmp_path, "dt", missing, **labels), gate=case).status

    frames, square = ["0000_000002", "0000_000003"], "POLYGON((-1 9, 1 9, 1 13, -1 13, -1 9))"
    for where in ({"near": [0, 11]}, {"region": square}):
        assert status([(2, 1), (4, 0)], frames=frames, **where) == "pass"
        assert status([(2, 0)], frames=frames, **where) == "fail"
        assert status([(2, 0)], frames=frames, min_share=0.5, **where) == "pass"
        assert status([], frames=frames, cutoff=0.68, **where) == "fail"
    assert status([], frames=frames, near=[9, 11]) == status([], frames=["nowhere"]) == "error"


def test_a_zone_must_stay_empty(tmp_path):
    files = street(tmp_path, "dt", false=[(3, 0.6)])
    zone = {
        "name": "kerb",
        "expect": "empty",
        "region": "POLYGON((-7 0, -5 0, -5 60, -7 60, -7 0))",
    }
    for keys, status in (({}, 1), ({"cutoff": 0.7}, 0), ({"frames": ["0000_000002"]}, 0)):
        run("kitti", *files, "--gate", gate(tmp_path, "case", **zone, **keys), status=status)
    pixels = "POLYGON((500 100, 700 100, 700 300, 500 100))"
    for mistake, words in (({"cutoff": 50}, "per cent"), ({"region": pixels}, "in metres")):
        case = gate(tmp_path, "case", **zone | mistake)
        assert words in run("kitti", *files, "--gate", case, status=2).stdout


def test_a_track_must_keep_its_id(tmp_path):
    def rows(ids):
        return "".join(f"{f},{ids(f)},{f},0,40,40\n{f},9,500,0,40,40\n" for f in range(1, 21))

    write(tmp_path / "dt.txt", rows(lambda frame: 1 if frame <= 15 else 2))
    for gt_id, where in ((1, {"id": 1}), (5, {"near": [21, 20]})):
        write(tmp_path / "gt.txt", rows(lambda frame, gt_id=gt_id: gt_id))
        for keys, status in (({}, 1), ({"frames": [1, 15]}, 0), ({"min_share": 0.75}, 0)):
            case = gate(tmp_path, "case", name="walker", expect="one_id", **where, **keys)
            run("mot", tmp_path / "gt.txt", tmp_path / "dt.txt", "--gate", case, status=status)


@pytest.mark.parametrize(
    ("fault", "expect"),
    [({"missing": [(2, 0), (3, 1)]}, "found"), ({"false": [(0, 0.9), (1, 0.9)]}, "empty")],
)
def test_a_failure_prints_the_case_that_would_guard_it(fault, expect, tmp_path):
    sides = street(tmp_path, "good"), street(tmp_path, "bad", **fault)
    for name, files in zip("ab", sides, strict=True):
        run("kitti", *files, "--save", tmp_path / name)
    printed = run("compare", tmp_path / "a", tmp_path / "b", "--gate", "default", status=1).stdout
    pasted = write(
        tmp_path / "gate.toml", printed.split("gate file:")[1].removesuffix("REGRESSED\n")
    )
    assert f'expect = "{expect}"' in pasted.read_text() and "default = true" in pasted.read_text()
    run("kitti", *sides[0], "--gate", pasted)
    run("kitti", *sides[1], "--gate", pasted, status=1)


def test_an_unset_variable_stops_the_night(tmp_path, monkeypatch):
    nights = Nights(tmp_path)
    write(nights.suite, nights.suite.read_text().replace("tonight.txt", "${TRACKS}.txt"))
    assert nights.run(800) == ["error"]
    assert "${TRACKS}" in load(tmp_path / "reports/nightly.json")["entries"][0]["message"]
    monkeypatch.setenv("TRACKS", "tonight")
    assert detbench.run_suite(nights.suite, first_run=True).status == "pass"


def test_a_comparison_lists_every_object_that_changed(tmp_path):
    before = street(tmp_path, "a", missing=[(0, 0)], false=[(1, 0.9), (2, 0.9)])
    after = street(tmp_path, "b", missing=[(3, 1), (4, 2)], false=[(2, 0.7), (5, 0.9)])
    comparison = detbench.compare(
        *(detbench.evaluate_kitti(*f) for f in (before, after)), cutoff=0.3
    )
    table = comparison.table("objects").to_pylist()
    assert [(row["change"], row["frame"], row["z"]) for row in table] == [
        ("lost", "0000_000003", 20),
        ("lost", "0000_000004", 29),
        ("gained", "0000_000000", 11),
        ("new_false", "0001_000000", 47),
        ("removed_false", "0000_000001", 47),
    ]
    assert "New false positives: 1 (removed: 1)" in str(comparison)


def test_no_false_positive_is_new_because_the_cutoffs_differ(tmp_path):
    """The baseline's best cut-off, 0.55, drops the false positive. The candidate's keeps it."""
    late = [(frame, place) for frame in range(6, 10) for place in range(3)]
    sides = [street(tmp_path, name, gone, [(1, 0.5)]) for name, gone in (("a", late), ("b", ()))]
    comparison = detbench.compare(*(detbench.evaluate_kitti(*files) for files in sides))
    assert set(comparison.table("objects")["change"].to_pylist()) == {"gained"}
    assert "Pedestrian 0.55 and 0.35" in str(comparison)


def test_a_tracker_s_false_positives_go_by_position(tmp_path):
    def tracks(name, found, false_at):
        rows = [f"{frame},1,0,0,40,40\n" for frame in range(1, found + 1)]
        rows += [f"1,{ord(name[0]) + at},{x},0,40,40\n" for at, x in enumerate(false_at)]
        return write(tmp_path / name / "s.txt", "".join(rows))

    gt, sides = tracks("gt", 9, []), [tracks("a", 9, [200, 400]), tracks("b", 8, [201, 600])]
    table = detbench.compare(*(detbench.evaluate_mot(gt, side) for side in sides)).table("objects")
    assert [(row["change"], row["frame"], row["track_id"]) for row in table.to_pylist()] == [
        ("lost", 9, 1),
        ("new_false", 1, ord("b") + 1),
        ("removed_false", 1, ord("a") + 1),
    ]


def test_a_score_floor_and_shifted_scores_are_named(tmp_path):
    def codes(name, **changes):
        runs = (
            detbench.evaluate_kitti(*street(tmp_path, n, **c))
            for n, c in (("a", {}), (name, changes))
        )
        return {note.code: note.message for note in detbench.compare(*runs, resamples=0).notes}

    low = [(frame, place) for frame in range(7, 10) for place in range(3)]
    assert "no score below 0.5," in codes("floor", missing=low)["score-floor"]
    assert list(codes("shift", score=0.6)) == ["scores-shifted"]
    assert not codes("lost", missing=[(2, 0), (3, 0), (9, 0)])


def test_a_failed_comparison_is_false_and_raises(tmp_path):
    good, bad = (
        detbench.evaluate_kitti(*street(tmp_path, name, missing))
        for name, missing in (("a", ()), ("b", [(0, 0), (1, 0)]))
    )
    assert detbench.compare(good, good, gate="default")
    comparison = detbench.compare(good, bad, gate="default")
    assert not comparison and not detbench.compare(good, bad) and detbench.compare(bad, good)
    with pytest.raises(detbench.DetbenchError, match=r"REGRESSED.*fell by 6\.67 points"):
        comparison.raise_for_status()


def test_a_drop_past_the_ceiling_fails_whatever_the_interval(tmp_path):
    """One frame of ten loses its three pedestrians, so a third of the resamples see no drop."""
    sides = [street(tmp_path, n, m) for n, m in (("a", ()), ("b", [(0, p) for p in range(3)]))]
    runs = [detbench.evaluate_kitti(*files) for files in sides]
    groups = {f"{f // 5:04}_{f % 5:06}": str(f) for f in range(10)}
    rule = {"metric": "*/3d/moderate/AP_all", "max_drop": 0.01, "significant": "family"}
    assert not detbench.compare(*runs, gate=gate(tmp_path, "rule", **rule), groups=groups)
    lenient = gate(tmp_path, "rule", **rule, always_fail_drop=0.2)
    comparison = detbench.compare(*runs, gate=lenient, groups=groups)
    (check,) = comparison.checks
    low, high = map(float, check.message.split("interval (")[1].split(")")[0].split(" to "))
    own = comparison.changes[check.metric]
    assert comparison and -100 <= low <= round(100 * own.low, 2) and high >= 100 * own.high


@pytest.mark.parametrize(
    ("before", "after", "key"),
    [
        (
            lambda s, f: not 40 <= f < 50,
            lambda s, f: f % 10 != 5,
            "pedestrian/COMBINED/Frag@frames=all",
        ),
        (lambda s, f: True, lambda s, f: s != 7 or f < 85, "pedestrian/COMBINED/HOTA@group=s07"),
    ],
)
def test_the_default_gate_sees_what_overall_hota_hides(before, after, key, tmp_path):
    def tracks(name, keep, aside):
        for s in range(20):
            boxes = ((f, i) for f in range(100) for i in range(4) if keep(s, f))
            rows = [f"{f + 1},{i + 1},{100 * i + f + aside},50,60,120\n" for f, i in boxes]
            write(tmp_path / name / f"s{s:02}.txt", "".join(rows))
        return tmp_path / name

    gt = tracks("gt", lambda s, f: True, 0)
    runs = [
        detbench.evaluate_mot(gt, tracks(n, keep, 1)) for n, keep in (("a", before), ("b", after))
    ]
    assert [check.metric for check in detbench.compare(*runs, gate="default").stopped] == [key]
    # Each of the 80 tracks is broken once by the long gap, and ten times by the flicker.
    change = detbench.compare(*runs, gate="default", resamples=0).changes[key]
    assert (change.baseline, change.candidate) == ((80, 800) if "Frag" in key else close((1, 0.85)))
