import os
from pathlib import Path

import pytest
from support import ROOT

from detbench.api.comparison import PULL_REQUEST_VARIABLES
from detbench.benchmarks import registry

registry.register("toy", "toy_benchmark")
# These tests may run for a pull request themselves, and their nights must still be recorded.
for name in ("GITHUB_EVENT_NAME", *PULL_REQUEST_VARIABLES):
    os.environ.pop(name, None)


def pytest_collection_modifyitems(items):
    for item in items:
        if {"reference", "browser"} & set(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def reference():
    """The folder of real data and the official evaluators' scores on it."""
    given = os.environ.get("DETBENCH_REFERENCE")
    folder = Path(given or ROOT.parent / "shared")
    if not (folder / "data").is_dir():
        (pytest.fail if given else pytest.skip)("no reference data; set DETBENCH_REFERENCE")
    return folder


@pytest.fixture(scope="session")
def kitti_real(reference):
    """Scores one of the real KITTI result sets on the validation split, once."""
    import detbench

    data, scored = reference / "data/kitti-object", {}

    def score(name):
        if name not in scored:
            scored[name] = detbench.evaluate_kitti(
                data / "label_2.zip",
                data / f"{name.removesuffix('-hwl')}.zip",
                split=data / "val.txt",
                layout=detbench.Layout(size_order="lhw" if name.endswith("-hwl") else "hwl"),
                as_is=name == "pointpillars",
            )
        return scored[name]

    return score
