"""A small nightly suite whose figures are easy to set."""

from support import write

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

    def run(self, *found):
        statuses = []
        for each in found:
            write(self.folder / "tonight.txt", "".join(self.rows[: round(each)]))
            statuses.append(detbench.run_suite(self.suite).status)
        return statuses
