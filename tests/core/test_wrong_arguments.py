"""Arguments of the wrong kind give a DetbenchError."""

import inspect

import pytest
from support import COCO, KITTI, KITTI_TRACKING, MOT, VOC, WORSE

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


def test_every_argument_of_the_wrong_type_is_named(runs, tmp_path):
    result, path = runs[0], tmp_path / "out"
    calls = {
        detbench.evaluate_kitti: KITTI,
        detbench.evaluate_mot: MOT,
        detbench.evaluate_kitti_tracking: KITTI_TRACKING,
        detbench.evaluate_coco: COCO,
        detbench.evaluate_voc: VOC,
        detbench.write_objects: (result, path),
        detbench.save_run: (result, path),
        detbench.load_run: (path,),
        detbench.history_table: (path,),
        detbench.explain: (result,),
        detbench.compare: runs,
        detbench.leaderboard: ("coco", COCO[0], {"a": COCO[1]}),
        detbench.Layout: (),
        result.counts: ("Car/3d/moderate",),
        result.curve: ("Car/3d/moderate",),
    }
    # Messages about these speak of the ground truth, the results or the cut-off.
    in_words = {"gt", "results", "cutoff"}
    for function, arguments in calls.items():
        signature = inspect.signature(function)
        for name, parameter in signature.parameters.items():
            if parameter.kind != parameter.VAR_KEYWORD:
                with pytest.raises(
                    detbench.DetbenchError, match=None if name in in_words else name
                ):
                    function(**signature.bind(*arguments).arguments | {name: object()})
