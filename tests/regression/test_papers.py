"""Intervals of one run, and the table and figure of a paper."""

import csv
import io
import re
import statistics

import numpy as np
import pytest
from PIL import Image
from support import (
    COCO,
    KITTI,
    KITTI_TRACKING,
    MOT,
    SAMPLES,
    WORSE,
    alone,
    close,
    codes,
    refusal,
    rewritten,
    run,
    scored,
)

import detbench

KEY = "Pedestrian/3d/moderate/AP_R40"
TRACKERS = [SAMPLES / "mot" / name for name in ("steady", "jumpy")]


def test_the_interval_of_an_accuracy_is_the_binomial_one():
    found = detbench.evaluate_classifier([1] * 1000 + [0] * 1000, predicted=[1] * 1400 + [0] * 600)
    reach = 1.96 * (0.8 * 0.2 / 2000) ** 0.5
    assert found.intervals()["all/accuracy"] == pytest.approx([0.8 - reach, 0.8 + reach], abs=0.003)


def test_the_interval_of_a_recall_over_frames_is_the_binomial_one():
    def boxes(size, **more):
        return detbench.Boxes.from_arrays(
            np.arange(size), "cat", box2d=[[0, 0, 9, 9]] * size, **more
        )

    found = detbench.evaluate("voc", boxes(400), boxes(200, score=np.ones(200)), as_is=True)
    assert found.intervals(groups=alone(found))["cat/AP_all"] == pytest.approx(
        [0.451, 0.549], abs=0.008
    )
    halves = {str(at): at // 20 for at in range(400)}
    low, high = found.intervals(groups=halves)["cat/AP_all"]
    assert high - low == pytest.approx(2 * 1.96 * (0.25 / 20) ** 0.5, abs=0.06)


def test_one_object_gives_no_interval_and_no_claim_of_a_lead():
    def boxes(size, **more):
        classes = ["cat"] * 99 + ["dog"]
        return detbench.Boxes.from_arrays(
            np.arange(size), classes[:size], box2d=[[0, 0, 9, 9]] * size, **more
        )

    entries = {"all": boxes(100, score=np.ones(100)), "half": boxes(50, score=np.ones(50))}
    runs = {
        name: detbench.evaluate("voc", boxes(100), each, as_is=True)
        for name, each in entries.items()
    }
    assert runs["all"].intervals().keys() & {"cat/AP_all", "dog/AP_all"} == {"cat/AP_all"}
    board = detbench.leaderboard(None, None, runs, metrics=["cat/AP_all", "dog/AP_all"])
    assert "ahead beyond noise, except in dog/AP_all" in " ".join(str(board).split())


@pytest.mark.parametrize(
    "command",
    [
        ("kitti", *KITTI, "--slice", "distance"),
        ("mot", *MOT),
        ("coco", *COCO),
        ("classify", SAMPLES / "classifier.csv", "--label", "is_car", "--score", "p_car"),
        ("correlate", SAMPLES / "classifier.csv", "p_car", "p_bus"),
    ],
    ids=lambda command: command[0],
)
def test_every_scoring_command_takes_interval(command):
    found = scored(*command, "--interval", "--resamples", 100)
    assert found["intervals"] and "interval" in codes(found)
    assert all(
        low <= high and found["metrics"][key] is not None
        for key, (low, high) in found["intervals"].items()
    )
    assert "intervals" not in scored(*command)


def test_where_there_is_no_interval_the_reason_is_given():
    assert "too-few-units" in codes(scored("kitti-tracking", *KITTI_TRACKING, "--interval"))
    with pytest.raises(detbench.DetbenchError, match="passes share state across sequences"):
        detbench.evaluate_kitti_tracking(*KITTI_TRACKING, protocol="ab3dmot").intervals()
    assert "--interval" in refusal("kitti", *KITTI, "--groups", SAMPLES / "kitti/drives.csv")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The baseline, the same without one pedestrian, and a model that is far worse."""
    folder, seen = tmp_path_factory.mktemp("runs"), []

    def thinned(row):
        seen.append(row[0] == "Pedestrian" and float(row[15]) > 0.8)
        return None if seen[-1] and sum(seen) == 1 else row

    results = KITTI[1], rewritten(KITTI[1], folder / "thinned", thinned), WORSE[1]
    for name, path in zip("abc", results, strict=True):
        run("kitti", KITTI[0], path, "--save", folder / f"{name}.run")
    return [folder / f"{name}.run" for name in "abc"]


def test_a_table_for_a_paper(runs, tmp_path):
    columns = "--metric", "Pedestrian/3d/moderate/AP_all", "--metric", "Car/3d/moderate/AP_all"
    table = run(
        "leaderboard", *runs, *columns, "--format", "latex", "--figure", tmp_path / "f.png"
    ).stdout
    lines = [line for line in table.splitlines() if not line.startswith("%")]
    assert lines[:2] == [r"\begin{tabular}{lrr}", r"\toprule"] and r"{3D Mod. AP\_all}" in lines[2]
    cells = {line.split(" & ")[0]: line.split(" & ")[1] for line in lines if " & " in line}
    assert cells["Method"] == r"Pedestrian $\uparrow$" and cells["a"].startswith(r"\textbf{")
    assert cells["b"].endswith(r"$^\dagger$") and cells["c"].replace(".", "").isdigit()
    assert Image.open(tmp_path / "f.png").width == 7 * 300


def latex(*arguments):
    lines = run("leaderboard", *arguments, "--format", "latex").stdout.splitlines()
    return [line.removesuffix(r" \\").split(" & ") for line in lines if "&" in line]


def test_a_paper_has_its_own_order_and_two_levels_of_headings(runs):
    *_, upper, lower, first, second = latex(
        f"old={runs[2]}", f"*new={runs[0]}", "--metric", "Car/3d", "--metric", "mean/3d"
    )
    assert [cell.lstrip("& ") for cell in upper] == [
        r"\multicolumn{3}{c}{Car}",
        r"\multicolumn{3}{c}{mean}",
    ]
    assert [cell.split()[0] for cell in lower] == ["Method", *["Easy", "Mod.", "Hard"] * 2]
    # After the row before it, LaTeX would take a bare star for a part of that row's end.
    assert (first[0], second[0]) == ("old", "{*}new")
    metrics = detbench.load_run(runs[2]).metrics
    classes = [metrics[f"{name}/3d/moderate/AP_R40"] for name in ("Car", "Pedestrian", "Cyclist")]
    assert first[5] == f"{100 * statistics.mean(classes):.2f}"


@pytest.mark.parametrize(
    ("typed", "first", "size"),
    [
        ("Car/3d/R11", "Car/3d/easy/AP_R11", 3),
        ("Car/BEV/Mod./AP_R11", "Car/bev/moderate/AP_R11", 1),
        ("3d", "Car/3d/easy/AP_R40", 9),
        ("Cyclist,Car", "Cyclist/3d/moderate/AP_R40", 2),
    ],
)
def test_columns_as_people_type_them(typed, first, size, runs):
    shown = run("leaderboard", runs[0], "--metric", typed, "--format", "csv").stdout
    figures = [cell for cell in list(csv.reader(io.StringIO(shown)))[1][2:] if cell[:1].isdigit()]
    value = detbench.load_run(runs[0]).metrics[first]
    assert (figures[0], len(figures)) == (f"{100 * value:.2f}", size)


def test_a_change_whose_interval_holds_0_is_marked_as_a_tie(kitti_real):
    entries = {name: kitti_real(f"frustum-pointnets-{name}") for name in "ab"}
    board = detbench.leaderboard(None, None, entries, metrics=["Car/3d"], baseline="a")
    assert board.changes["b"].low < 0 < board.changes["b"].delta
    assert "Car/3d/moderate/AP_R40" in board.tied["a"]


def test_levels_rank_by_moderate(runs):
    assert f"Ranked by {KEY}" in run("leaderboard", *runs, "--metric", "Pedestrian/3d").stdout


def test_the_change_from_a_baseline_is_that_of_compare(runs):
    ranking = scored("leaderboard", *runs, "--metric", KEY, "--baseline", "a")["ranking"]
    changes = {entry["name"]: entry.get("change") for entry in ranking}
    compared = scored("compare", runs[0], runs[2])["changes"][KEY]
    assert changes["a"] is None and changes["c"] == close(compared)
    assert "none of" in refusal("leaderboard", *runs, "--baseline", "z")


def test_the_field_s_headings_are_taken_and_printed():
    columns = [word for name in ("FP", "FN", "IDs") for word in ("--metric", name)]
    *_, header, row = latex("mot", MOT[0], TRACKERS[1], *columns)
    metrics = detbench.evaluate_mot(MOT[0], TRACKERS[1]).metrics
    assert [cell.split()[0] for cell in header[1:]] == ["FP", "FN", "IDs"]
    assert row[1:] == [
        str(metrics[f"pedestrian/COMBINED/{f}"]) for f in ("CLR_FP", "CLR_FN", "IDSW")
    ]
    assert "heading" in codes(scored("leaderboard", "mot", MOT[0], TRACKERS[1], *columns))


def test_a_model_keeps_its_colour_whatever_its_rank(runs, tmp_path):
    def colours(metric):
        run("leaderboard", runs[2], runs[0], "--metric", metric, "--figure", tmp_path / "f.svg")
        legend = (tmp_path / "f.svg").read_text().partition('id="legend')[2]
        pairs = re.findall(r"stroke: (#\w+).*?(?:<!-- |>)([ac])(?: -->|<)", legend, re.S)
        return {name: colour for colour, name in pairs}

    # The two tie on cars, so the order given ranks them there.
    assert colours(KEY) == colours("Car/3d/moderate/AP_R40") and len(colours(KEY)) == 2


def test_seeds_have_a_mean_and_a_deviation(runs):
    values = [detbench.load_run(path).metrics[KEY] for path in runs]
    entries = f"one={runs[0]}", f"two={runs[1]}", f"two={runs[2]}", "--metric", KEY
    second = scored("leaderboard", *entries)["ranking"][1]
    assert second["metrics"][KEY] == close(statistics.mean(values[1:]))
    assert (second["seeds"], second["deviations"][KEY]) == (2, close(statistics.stdev(values[1:])))
    # Two seeds that lie so far apart say next to nothing about their mean.
    assert second["tied"] == [KEY] and " ± " in run("leaderboard", *entries).stdout
    header = next(csv.reader(io.StringIO(run("leaderboard", *entries, "--format", "csv").stdout)))
    assert header == ["rank", "name", "AP_R40", "AP_R40 deviation"]


def test_each_result_may_have_its_own_layout(tmp_path):
    turned = rewritten(KITTI[1], tmp_path / "lhw", lambda r: [*r[:8], r[10], r[8], r[9], *r[11:]])
    command = "leaderboard", "kitti", *KITTI, turned, "--resamples", 0, "--layout"
    first, second = scored(*command, "lhw:size-order=lhw")["ranking"]
    assert first["metrics"] == second["metrics"]
    assert "no such result" in refusal(*command, "other:size-order=lhw")
    assert "size_order" in refusal(*command, "lhw:size-order=tall")


def test_a_table_by_sequence_has_a_row_for_each(tmp_path):
    command = "leaderboard", "mot", MOT[0], *TRACKERS, "--metric", "pedestrian/*/HOTA"
    shown = run(*command, "--format", "csv", "--figure", tmp_path / "f.pdf").stdout
    header, *rows = csv.reader(io.StringIO(shown))
    metrics = detbench.evaluate_mot(MOT[0], TRACKERS[1]).metrics
    assert (
        header == ["sequence", "steady", "jumpy"] and len(rows) == 7 and rows[-1][0] == "COMBINED"
    )
    assert all(row[2] == f"{100 * metrics[f'pedestrian/{row[0]}/HOTA']:.2f}" for row in rows)


def test_rank_agreement_needs_five_entries_and_stays_out_of_latex(runs):
    entries = [f"{name}={runs[at % 3]}" for at, name in enumerate("vwxyz")]
    for size, style, shown in ((4, "text", False), (5, "text", True), (5, "latex", False)):
        printed = run("leaderboard", *entries[:size], "--resamples", 0, "--format", style).stdout
        assert ("Rank agreement" in printed) == shown
