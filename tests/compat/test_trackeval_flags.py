"""TrackEval's documented commands and flags."""

import shutil

import pytest
import trackeval
from support import MOT, run, write

from detbench.compat.trackeval_scripts import parse_flags


@pytest.fixture
def command(tmp_path):
    """A run on the tracker "good", beside which "empty" has no files."""
    shutil.copytree(MOT[1], tmp_path / "good/data")
    (tmp_path / "empty/data").mkdir(parents=True)
    flags = ["--SKIP_SPLIT_FOL", True, "--SEQ_INFO", "street-1", "--PLOT_CURVES", False]
    flags += ["--GT_FOLDER", MOT[0], "--TRACKERS_FOLDER", tmp_path]
    return ["trackeval", "mot", *flags, "--TRACKERS_TO_EVAL"]


@pytest.mark.parametrize(
    ("script", "dataset"),
    [("mot", trackeval.datasets.MotChallenge2DBox), ("kitti", trackeval.datasets.Kitti2DBox)],
)
def test_every_setting_of_trackeval_is_a_flag(script, dataset):
    settings = trackeval.Evaluator.get_default_eval_config() | dataset.get_default_dataset_config()
    for name, default in settings.items():
        words = default if isinstance(default, list) else [str(default)]
        assert name in parse_flags(script, [f"--{name}", *words])


def test_a_metric_that_is_left_out_is_named(command):
    done = run(*command, "good", "--METRICS", "HOTA", "CLEAR", "Identity", "VACE")
    assert "note [metric-left-out] Left out VACE;" in done.stderr
    assert all(f"\n{name}: good-" in done.stdout for name in ("HOTA", "CLEAR", "Identity"))


def test_metrics_may_be_spelt_as_in_the_scripts_help():
    flags = parse_flags("kitti", ["--METRICS", "Hota", "Clear", "ID", "Count"])
    assert flags["METRICS"] == ["HOTA", "CLEAR", "Identity", "Count"]


@pytest.mark.parametrize(
    ("breaks", "returns", "goes_on"),
    [(True, False, False), (False, True, False), (False, False, True)],
)
def test_what_follows_an_error(breaks, returns, goes_on, command, tmp_path):
    log = write(tmp_path / "errors.txt", "earlier\n")
    flags = ["--BREAK_ON_ERROR", breaks, "--RETURN_ON_ERROR", returns, "--LOG_ON_ERROR", log]
    run(*command, "empty", "good", *flags, status=2)
    assert (tmp_path / "good/pedestrian_summary.txt").exists() == goes_on
    assert log.read_text().startswith("earlier\nempty\n") and "street-1" in log.read_text()


def test_a_log_that_cannot_be_written_does_not_hide_the_error(command, tmp_path):
    done = run(*command, "empty", "--LOG_ON_ERROR", tmp_path, status=2)
    assert "[no-log]" in done.stderr and "street-1" in done.stderr
