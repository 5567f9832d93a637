"""A capped R40 or an AOS from a placeholder is marked wherever it shows, and slices are drawn."""

import csv
import io

import pytest
from support import COCO, MOT, advice, close, codes, run, scored, write

import detbench
from detbench.report.leaderboard_plots import leaderboard_charts

CAP, ALPHA = "‡ R40 and R11 cannot reach 100", "§ Every alpha is the same"
R40 = "Car/3d/moderate/AP_R40"


def cars(folder, frames, alpha=None, is_result=True, kept=range(5), name="Car"):
    """Five cars a frame, of which the last is 55 m away and the others within 30 m."""
    for frame in range(frames):
        rows = [
            f"{name} 0 0 {at / 4 if alpha is None else alpha} {200 * at} 0 {200 * at + 80} 60 "
            f"1.5 1.6 4 0 1.6 {(10, 15, 20, 25, 55)[at]} 0"
            + (f" {1 - (5 * frame + at) / 1000}\n" if is_result else "\n")
            for at in kept
        ]
        write(folder / f"{frame:06d}.txt", "".join(rows))
    return folder


@pytest.fixture
def gt(tmp_path):
    """60 cars, of which 12 are far. With n < 41 labels a perfect R40 is 2.5 (n - 1)."""
    return cars(tmp_path / "gt", 12, is_result=False)


@pytest.mark.parametrize(("labels", "shown"), [(40, "97.50‡"), (41, "100.00")])
def test_the_mark_ends_at_41_labels(labels, shown, tmp_path):
    gt = cars(tmp_path / "gt", labels, is_result=False, kept=[0])
    table = run("kitti", gt, cars(tmp_path / "dt", labels, kept=[0])).stdout
    row = next(line.split() for line in table.splitlines() if " 3d " in line)
    assert row[3:6] == [shown] * 3 and row[-3:] == ["100.00"] * 3
    assert (CAP in table) == ("‡" in row[6]) == (labels == 40)


def test_a_mean_over_a_capped_class_is_marked(tmp_path):
    gt = cars(tmp_path / "gt", 2, is_result=False, name="Bus")
    config = {"classes": {"Bus": {"iou": 0.5}, "Tram": {"iou": 0.5}}}
    result = detbench.evaluate_kitti(gt, cars(tmp_path / "dt", 2, name="Bus"), config=config)
    assert all("22.50‡" in line for line in str(result).splitlines() if line.startswith("mean"))
    assert "all/3d/easy/AP_R40" in result.details["caveats"]["few-labels"]


def test_a_capped_slice_is_marked_in_every_table(gt, tmp_path):
    command = "kitti", gt, cars(tmp_path / "dt", 12), "--slice", "distance=0,50"
    saved, document, page = (tmp_path / name for name in ("a.run", "a.json", "a.html"))
    tables = run(*command, "--interval", "--save", saved, "--json", document, "--html", page).stdout
    whole, intervals, slices = tables.split("\n\n")
    assert "‡" not in whole
    assert (scores := scored(*command))["metrics"][f"{R40}@distance=50+"] == close(0.275)
    assert "In distance=50+: " in advice(scores, "few-labels")
    assert "Car moderate has 12, so at most 27.5" in advice(scores, "few-labels")
    ranking = "--metric", f"{R40}@*", "--format"
    shown = [intervals, slices, page.read_text(), str(detbench.load_run(saved))]
    for path in (saved, document):
        shown += [
            run("leaderboard", "runs", saved, *ranking, s).stdout for s in ("text", "markdown")
        ]
        shown.append(run("compare", path, path, "--all", "--markdown", tmp_path / "a.md").stdout)
        shown.append((tmp_path / "a.md").read_text())
    for text in shown:
        assert text.count("27.50") == text.count("27.50‡") > 0 and CAP in text
        assert "100.00‡" not in text.replace(intervals, "")

    latex = run("leaderboard", saved, *ranking, "latex").stdout
    assert r"100.00 & 27.50$^\ddagger$" in latex
    assert r"$^\ddagger$ R40 and R11 cannot" in latex.partition(r"\bottomrule")[2]
    (row,) = csv.DictReader(io.StringIO(run("leaderboard", saved, *ranking, "csv").stdout))
    assert float(row["AP_R40@distance=50+"]) == 27.5
    assert row["caveats"].startswith(f"AP_R40@distance=50+: {CAP[2:]}")
    assert "caveats" not in run("leaderboard", saved, "--format", "csv").stdout
    figures = f'[[row]]\nname = "a"\nfigures = {{ "{R40}@distance=50+" = "27.5" }}'
    checked = run("leaderboard", saved, "--expect", write(tmp_path / "a.toml", figures)).stdout
    assert "27.5‡" in checked and CAP in checked


def test_a_nightly_and_its_history_carry_the_marks(tmp_path):
    cars(tmp_path / "gt", 4, is_result=False)
    write(tmp_path / "gate.toml", f'[[rule]]\nmetric = "{R40}"\nmin = 0.4')
    suite = write(
        tmp_path / "suite.toml",
        'gate = "gate.toml"\n[datasets.d]\nbenchmark = "kitti"\ngt = "gt"\n'
        '[models.m]\nresults = { d = "dt" }',
    )
    cars(tmp_path / "dt", 4)
    run("nightly", suite, "--first-run")
    cars(tmp_path / "dt", 4, kept=range(3))
    shown = [run("nightly", suite, "--html", tmp_path / "night.html", status=1).stdout]
    shown += [next(tmp_path.rglob(name)).read_text() for name in ("nightly.md", "night.html")]
    shown += [run("history", c, tmp_path / "history.sqlite").stdout for c in ("list", "trend")]
    for text in shown:
        assert "47.50‡" in text and "27.50‡" in text and CAP in text
    assert CAP in next(tmp_path.rglob("junit.xml")).read_text()


def test_only_aos_from_one_alpha_is_marked(gt, tmp_path):
    flat, real = cars(tmp_path / "flat", 12, alpha=0), cars(tmp_path / "real", 12)
    table = run("kitti", gt, flat).stdout
    assert [line.split()[1] for line in table.splitlines() if line.endswith("§")] == ["aos"]
    assert ALPHA in table and "§" not in run("kitti", gt, real).stdout
    assert "0 in all the results" in advice(scored("kitti", gt, flat), "constant-alpha")
    flat_gt = cars(tmp_path / "flat_gt", 12, alpha=1, is_result=False)
    assert "1 in all the labels" in advice(scored("kitti", flat_gt, real), "constant-alpha")
    unknown = cars(tmp_path / "unknown", 12, alpha=-10)
    assert "constant-alpha" not in codes(scored("kitti", gt, unknown))

    entries = {"flat": flat, "real": real}
    board = detbench.leaderboard("kitti", gt, entries, metrics=["Car/aos/moderate/AP_R40"])
    rows = {line.split()[1]: line for line in str(board).splitlines()}
    assert "§" in rows["flat"] and "§" not in rows["real"] and ALPHA in str(board)
    assert leaderboard_charts(board)[0].caption.startswith(f"flat: {ALPHA[2:]}")


def test_a_slice_s_figure_draws_that_slice(gt, tmp_path):
    """Of a frame's five cars, one model finds the four near ones and the other the far one."""
    entries = {"near": cars(tmp_path / "a", 12, kept=range(4))}
    entries["far"] = cars(tmp_path / "b", 12, kept=[4])
    board = detbench.leaderboard(
        "kitti", gt, entries, metrics=[f"{R40}*"], slices=["distance=0,50"], resamples=0
    )
    recalls = {
        chart.subtitle: {line.name: max(line.x, default=0) for line in chart.series}
        for chart in leaderboard_charts(board)
    }
    assert recalls == {
        "": {"near": 0.8, "far": 0.2},
        "distance=0-50": {"near": 1, "far": 0},
        "distance=50+": {"near": 0, "far": 1},
    }


@pytest.mark.parametrize(
    ("benchmark", "files", "key"),
    [("coco", COCO, "all/AP"), ("mot", MOT, "pedestrian/COMBINED/HOTA")],
)
def test_other_benchmarks_draw_their_slices_too(benchmark, files, key):
    board = detbench.leaderboard(
        benchmark, files[0], {"a": files[1]}, metrics=[f"{key}@*"], slices=["size=0,64"]
    )
    small, large = (
        [chart.series for chart in leaderboard_charts(board) if chart.subtitle == name]
        for name in ("size=0-64", "size=64+")
    )
    assert small and large and small != large
