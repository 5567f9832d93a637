"""Leaderboards and published figures."""

import csv

import pytest
from support import (
    KITTI,
    MOT,
    SAMPLES,
    close,
    codes,
    refusal,
    run,
    scored,
    write,
)

import detbench

TRACKERS = [MOT[0], SAMPLES / "mot/jumpy", MOT[1]]


def test_a_leaderboard_ranks_by_the_metrics_direction():
    found = scored("leaderboard", "mot", *TRACKERS, "--metric", "IDSW")
    assert [row["name"] for row in found["ranking"]] == ["steady", "jumpy"]
    assert found["ranking"][0]["metrics"] == scored("mot", *MOT)["metrics"]


def test_a_leaderboard_reads_the_ground_truth_once(monkeypatch):
    from detbench.formats import folders

    read, names = folders._read_file, []
    monkeypatch.setattr(folders, "_read_file", lambda path: names.append(path) or read(path))
    run("leaderboard", "mot", *TRACKERS)
    run("leaderboard", "kitti", *KITTI, SAMPLES / "kitti/candidate")
    assert len(names) == len(set(names)) == 6 * 4 + 48 * 3


def test_rank_agreement_by_hand():
    values = {"a": (0.9, 1), "b": (0.8, 3), "c": (0.7, 2)}

    def evaluate(_, name):
        return detbench.Result({}, dict(zip(("x/HOTA", "x/IDSW"), values[name], strict=True)))

    board = detbench.leaderboard(evaluate, None, {name: name for name in values}, metrics=["x/*"])
    # Fewer switches are better, so two of the three pairs agree.
    assert board.agreement == [
        {"metrics": ["x/HOTA", "x/IDSW"], "kendall": close(1 / 3), "spearman": close(0.5)}
    ]


def test_names_stay_text_in_every_table():
    name = "-a|b_*&<i>\x1b[2J"
    tables = {
        style: run("leaderboard", "mot", "--format", style, "--", MOT[0], f"{name}={MOT[1]}").stdout
        for style in ("text", "markdown", "csv", "latex")
    }
    assert r"-a|b_*&<i>\x1b[2J" in tables["text"]
    assert r"-a\|b\_\*\&\<i\>" in tables["markdown"]
    assert r"-a\textbar{}b\_{*}\&\textless{}i" in tables["latex"]
    assert list(csv.reader(tables["csv"].splitlines()))[1][1].startswith("'-a|b")


@pytest.mark.parametrize(
    ("figure", "status"), [("67", 0), ("66.7", 0), ("66.67", 0), ("67.0", 1), ("66.6", 1)]
)
def test_published_figures_are_compared_at_their_digits(figure, status, tmp_path):
    # Two of three labels are found: MOTA is 66.666...
    gt = write(tmp_path / "gt.txt", "1,1,0,0,9,9\n2,1,0,0,9,9\n3,1,0,0,9,9")
    found = write(tmp_path / "mine.txt", "1,1,0,0,9,9\n2,1,0,0,9,9")
    rows = f'[[row]]\nname = "mine"\nfigures = {{ MOTA = "{figure}", CLR_FN = 1 }}\n'
    rows += '[[row]]\nname = "x"\nfigures = {}'
    arguments = ["--expect", write(tmp_path / "published.toml", rows)]
    document = scored("leaderboard", "mot", gt, found, *arguments, status=status)
    assert [row["reproduced"] for row in document["expected"]] == [not status, True]
    assert "row-not-checked" in codes(document)
    assert "name none" in refusal("leaderboard", "mot", gt, f"other={found}", *arguments)
