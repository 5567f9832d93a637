"""A small nightly suite whose figures are easy to set."""

import numpy as np
from support import load, run, write

import detbench

SUITE = """
gate = "gate.toml"
{settings}
[datasets.d]
benchmark = "mot"
gt = "gt.txt"
[models.m]
results = {{ d = "tonight.txt" }}
"""


class Nights:
    """A suite whose tracker finds a chosen number of 1,000 labels, so MOTA is that over 1,000."""

    def __init__(self, folder, rule="max_drop = 0.02", settings=""):
        self.folder, self.history = folder, folder / "history.sqlite"
        self.rows = [f"{frame},1,0,0,9,9\n" for frame in range(1, 1001)]
        write(folder / "gt.txt", "".join(self.rows))
        write(folder / "gate.toml", f'[[rule]]\nmetric = "*/COMBINED/MOTA"\n{rule}')
        self.suite = write(folder / "suite.toml", SUITE.format(settings=settings))

    def night(self, **options):
        return detbench.run_suite(self.suite, first_run=not self.history.exists(), **options)

    def run(self, *found):
        statuses = []
        for each in found:
            write(self.folder / "tonight.txt", "".join(self.rows[: round(each)]))
            statuses.append(self.night().status)
        return statuses


STREETS = """gate = "gate.toml"
resamples = 200
[datasets.streets]
benchmark = "kitti"
gt = "labels"
[models.detector]
results = { streets = "results" }
"""


class Streets:
    """Frames of five cars and five pedestrians, 10 to 50 m away. Each result is exact or absent."""

    def __init__(self, folder):
        self.folder, self.frames, self.misplaced = folder, 100, 0
        self.suite = write(folder / "suite.toml", STREETS)
        rule = '[[rule]]\nmetric = "*/3d/moderate/AP_all"\nmax_drop = 0.01\nspreads = 4'
        write(folder / "gate.toml", rule)
        self.random = np.random.default_rng(3)

    @staticmethod
    def row(name, place, aside=0):
        x = 5 * (name == "Car") + aside
        return (
            f"{name} 0 0 0 {100 * place} 0 {100 * place + 60} 60 1.5 1 1 {x} 1 {11 + 9 * place} 0"
        )

    def night(self, status, recall=0.9, far_pedestrians=1.0, *flags):
        """`misplaced` frames have a pedestrian labelled 3 m from where it stands."""
        for frame in range(self.frames):
            labels, results = "", ""
            for name in ("Car", "Pedestrian"):
                for place in range(5):
                    is_wrong = (name, place) == ("Pedestrian", 0) and frame < self.misplaced
                    labels += f"{self.row(name, place, -3 * is_wrong)}\n"
                    chance = recall * (far_pedestrians if name != "Car" and place > 2 else 1)
                    if self.random.random() < chance:
                        results += f"{self.row(name, place)} {self.random.random():.3f}\n"
            write(self.folder / f"labels/{frame:03}.txt", labels)
            write(self.folder / f"results/{frame:03}.txt", results)
        outputs = ["--json", self.folder / "out.json", "--commit", "c0ffee"]
        outputs += [] if (self.folder / "history.sqlite").exists() else ["--first-run"]
        self.printed = run("nightly", self.suite, *outputs, *flags, status=status).stdout
        self.page = (self.folder / "reports/nightly.md").read_text()
        night = load(self.folder / "reports/nightly.json")
        assert night == load(self.folder / "out.json") | {"time": night["time"]}
        assert night["status"] == ("pass", "fail", "error")[status]
        assert night["labels"] == {"commit": "c0ffee"} and night["time"][:10] in self.page
        return (night["entries"] or [None])[0]
