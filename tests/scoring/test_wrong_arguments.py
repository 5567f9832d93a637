"""Arguments of the wrong kind give a DetbenchError."""

import pytest
from support import KITTI, WORSE

import detbench


@pytest.fixture(scope="module")
def runs():
    return detbench.evaluate_kitti(*KITTI), detbench.evaluate_kitti(*WORSE)


@pytest.mark.parametrize("cutoff", [{"Car": 0.5}, "best", "0.5", [0.5]])
def test_a_cutoff_is_one_number(cutoff, runs):
    for call in (
        lambda: runs[0].counts("Car/3d/moderate", cutoff),
        lambda: detbench.explain(runs[0], cutoff=cutoff),
        lambda: detbench.compare(*runs, cutoff=cutoff, resamples=0),
    ):
        with pytest.raises(detbench.DetbenchError, match="must be a finite number"):
            call()


def test_a_comparison_has_no_plots(runs, tmp_path):
    with pytest.raises(detbench.DetbenchError, match="not a Comparison; write_html"):
        detbench.write_plots(detbench.compare(*runs, resamples=0), tmp_path)
