"""A team's month under default settings: thirty nights, each with the true verdict."""

import shutil

import numpy as np
import pytest
from nights import Streets
from support import load, run, scored, write

pytestmark = pytest.mark.slow

SUITE = """
history = "${STORE}/history.sqlite"
keep = 2
resamples = 0
[datasets.streets]
benchmark = "kitti"
gt = "labels"
[models.detector]
results = { streets = "results" }
"""
AP = "Pedestrian/3d/moderate/AP_all"


class Team:
    """Forty drives of five frames, each with five cars and five pedestrians.

    The model finds a fixed set of the 2,000 objects exactly, so AP is the share that it finds.
    """

    def __init__(self, folder):
        self.folder, self.history = folder, folder / "store/history.sqlite"
        self.suite = write(folder / "suite.toml", SUITE)
        self.rank = np.random.default_rng(0).permutation(1000).reshape(200, 5)
        self.nights, self.moved = 0, 0.0

    def night(self, status, found, *flags, scale=1.0, blind=(), flicker=False, sizes="1.5 1 1"):
        self.nights += 1
        for frame, ranks in enumerate(self.rank):
            labels, results = "", ""
            for name in ("Car", "Pedestrian"):
                for place, rank in enumerate(ranks):
                    labels += Streets.row(name, place, self.moved * (name == "Car")) + "\n"
                    is_found = rank < (900 if name == "Car" else found) and frame not in blind
                    if is_found and not (flicker and rank == 0 and name != "Car"):
                        score = scale * (0.99 - rank / 2500)
                        row = Streets.row(name, place).replace("1.5 1 1", sizes)
                        results += f"{row} {score:.5f}\n"
            file = f"{frame // 5:04}_{frame % 5:06}.txt"
            write(self.folder / "labels" / file, labels)
            write(self.folder / "results" / file, results)
        commit = "--commit", f"c{self.nights}"
        self.printed = run("nightly", self.suite, *commit, *flags, status=status).stdout
        self.page = (self.folder / "reports/nightly.md").read_text().replace("\\", "")
        return load(self.folder / "reports/nightly.json")["entries"][0]


def test_thirty_nights(tmp_path, monkeypatch):
    monkeypatch.setenv("STORE", str(tmp_path / "store"))
    team = Team(tmp_path)
    assert "--first-run" in team.night(2, 800)["message"] and not team.history.exists()
    team.night(2, 800, "--first-run", sizes="1 1 1.5")  # 2: a broken first night
    assert "size-order" in team.page
    team.night(0, 800, "--first-run")
    team.night(0, 803, flicker=True)
    team.night(0, 801)
    assert team.night(0, 801)["same_results_as"]["commit"] == "c5"  # 6: the prediction job died
    assert "identical" in team.page

    first = team.night(1, 720, flicker=True)  # 7: a bug, of 8 points
    assert (first["last_good"]["commit"], first["first_bad"]["commit"]) == ("c6", "c7")
    assert AP in first["newly_failed"]
    # Ranks 720 to 799 were always found, and 0 and 800 come and go. 801 is below the cut-off.
    assert (first["objects"]["lost"], first["objects"]["comes_and_goes"]) == (80, 2)
    assert "lost since commit c7: 80 objects" in team.page and "```toml" in team.page
    second = team.night(1, 720, flicker=True)
    assert (second["first_bad"]["commit"], second["newly_failed"]) == ("c7", [])
    listed = scored("history", "objects", team.history)["objects"]
    assert [each["since_commit"] for each in listed] == ["c7"] * 80 + [None] * 2
    team.night(0, 802)  # 9: reverted
    again = team.night(1, 720)  # 10: and landed again
    assert again["checks"][1]["limit"] == first["checks"][1]["limit"]
    team.night(0, 800)

    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request")  # 12 and 13: branches
    assert team.night(0, 950)["run"] is None
    team.night(1, 700)
    monkeypatch.delenv("GITHUB_EVENT_NAME")
    team.night(0, 800)
    by_mistake = team.night(0, 950)["run"]  # 15: a branch that was recorded
    run("history", "forget", team.history, by_mistake)
    team.night(0, 799)

    team.night(0, 900)  # 17: an improvement, which night 18 loses
    assert team.night(1, 800)["changes"][AP]["delta"] < -0.09
    assert "cutoff=" in team.night(1, 900, scale=0.5)["message"]  # 19: the scores are halved
    assert "scores have shifted" in team.page
    entry = team.night(1, 900, blind=[0, 1, 2])  # 20: most of a drive is dark
    assert f"{AP}@group=0000" in entry["newly_failed"]

    shutil.move(team.history, tmp_path / "safe.sqlite")  # 21: the history is lost
    team.night(2, 500)
    run("history", "copy", tmp_path / "safe.sqlite", team.history)
    team.moved = 0.01  # 22 and 23: new labels hide no drop, and raise no alarm
    team.night(1, 850)
    assert team.night(0, 900)["label_changes"]["labels_edited"] == 1000

    sliced = SUITE.replace('"labels"', '"labels"\noptions = { slices = ["distance=0,20"] }')
    write(team.suite, f'gate = "gate.toml"{sliced}')  # 24: a rule on a new slice
    rule = f'[[rule]]\nmetric = "{AP}@distance=0-20"\nmax_drop = 0.03'
    write(tmp_path / "gate.toml", f"default = true\n{rule}")
    assert not team.night(0, 901)["checks"][0].get("skipped")

    # 25 to 27: a slide. The standard is the mean of 90.0 and 90.1, less 0.35 for luck.
    for status, found in ((0, 897), (0, 891), (1, 886)):
        entry = team.night(status, found)
    run("history", "pin", team.history, entry["run"])
    team.night(0, 885)
    team.night(1, 870)
    team.night(0, 886)
    assert team.nights == 30 and len(team.page.splitlines()) <= 25
