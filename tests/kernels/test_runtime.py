"""The kernel boundary, threads, forks, imports and the progress bar."""

import io
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import COCO, KITTI, KITTI_TRACKING, MOT, VOC, run

import detbench
from detbench.base import parallel
from detbench.cli import cli, progress
from detbench.kernels import boundary
from detbench.kernels.overlap import rectangle_pairs

SCORING = [
    ["kitti", *KITTI],
    ["mot", *MOT],
    ["coco", *COCO],
    ["voc", *VOC],
    ["kitti-tracking", *KITTI_TRACKING, "--protocol", "ab3dmot"],
]


@pytest.mark.parametrize("command", SCORING)
def test_any_number_of_jobs_gives_the_same_bytes(command):
    assert len({run(*command, "--jobs", jobs, "--json", "-").stdout for jobs in (1, 2, 7)}) == 1


@pytest.mark.parametrize("command", SCORING)
def test_a_normal_run_imports_nothing_heavy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "detbench", *command],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    heavy = {"sklearn", "matplotlib", "shapely", "pandas", "distributed", "rich"}
    assert "numpy" in imported
    assert not imported & (heavy | ({"numba", "scipy"} if boundary.compiled_module() else set()))


def test_the_version_names_the_kernels_in_use():
    assert ("ahead of time" in run("--version").stdout) == bool(boundary.compiled_module())
    forced = os.environ | {"DETBENCH_KERNELS": "jit"}
    assert "JIT" in subprocess.check_output(
        [sys.executable, "-m", "detbench", "--version"], env=forced, text=True
    )


def test_a_module_older_than_the_sources_is_never_used(monkeypatch):
    monkeypatch.delenv("DETBENCH_KERNELS", raising=False)
    for age, is_used in ((0, True), (1, False)):
        module = SimpleNamespace(fingerprint=lambda age=age: boundary.fingerprint() - age)
        monkeypatch.setitem(sys.modules, "detbench.kernels._compiled", module)
        assert (boundary.compiled_module.__wrapped__() is module) == is_used


@pytest.mark.parametrize(
    ("built", "running", "is_used"),
    [("1.26", "1.26", True), ("1.26", "2.0", False), ("2.0", "1.26", True), ("2.0", "2.4", True)],
)
def test_a_module_built_against_numpy_1_is_not_imported_on_2(monkeypatch, built, running, is_used):
    monkeypatch.delenv("DETBENCH_KERNELS", raising=False)
    for name in ("_compiled", "_compiled_numpy1"):
        monkeypatch.setitem(sys.modules, f"detbench.kernels.{name}", None)
    module = SimpleNamespace(fingerprint=boundary.fingerprint)
    monkeypatch.setattr(np, "__version__", built)
    monkeypatch.setitem(sys.modules, f"detbench.kernels.{boundary.module_name()}", module)
    monkeypatch.setattr(np, "__version__", running)
    assert (boundary.compiled_module.__wrapped__() is module) == is_used


def test_the_boundary_refuses_the_wrong_dimensions():
    with pytest.raises(TypeError, match="dimensions"):
        rectangle_pairs([0, 1], np.zeros(4), [0], [0, 1], np.zeros((1, 4)), [0], 0, 9)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [("a", np.zeros((1, 2))), ("group_a", [0, 0]), ("offsets_a", [0, 5]), ("offsets_b", [0, 0, 1])],
)
def test_the_boundary_refuses_shapes_that_would_read_past_an_array(name, wrong):
    side = {"offsets_{}": [0, 1], "{}": [[0, 0, 1, 1]], "group_{}": [0]}
    arguments = {key.format(each): value for each in "ab" for key, value in side.items()}
    assert len(rectangle_pairs(*arguments.values(), 0, 9)[0]) == 1
    with pytest.raises(TypeError, match="which is not"):
        rectangle_pairs(*(arguments | {name: wrong}).values(), 0, 9)


def test_kernels_release_the_gil():
    """Python never switches threads here, so this one runs only if a kernel lets go."""
    boxes, offsets, groups = (
        np.array([[0.0, 0, 1, 1]] * 300),
        np.array([0, 300]),
        np.zeros(300, int),
    )
    arguments = offsets, boxes, groups, offsets, boxes + 5, groups, 0, 9
    rectangle_pairs(*arguments)
    deadline, has_run = time.monotonic() + 20, []

    def call_until_the_other_has_run():
        while not has_run and time.monotonic() < deadline:
            rectangle_pairs(*arguments)

    thread, interval = (
        threading.Thread(target=call_until_the_other_has_run),
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(100)
    try:
        thread.start()
        has_run.append(True)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert time.monotonic() < deadline


def score(_):
    return detbench.evaluate_kitti(*KITTI, jobs=2).to_json()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_give_the_same():
    expected = score(None)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(score, range(4)).get(120) == [expected] * 4


def test_long_work_on_a_terminal_draws_a_line_and_takes_it_away(monkeypatch):
    drawn = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "shards: 2 of 5" in text:
                drawn.set()
            return super().write(text)

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 60)
    with progress.shown():
        pass
    assert not sys.stderr.getvalue()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.shown(), parallel.using_jobs(1):
        assert all(parallel.in_threads(lambda at: at < 2 or drawn.wait(60), range(5), "shards"))
        progress.say("done", err=True)
    assert "\r\x1b[K\rdone\n" in sys.stderr.getvalue()


@pytest.mark.parametrize("command", cli.list_commands(None))
def test_every_command_has_help_with_an_example(command):
    assert f"  detbench {command} " in run(command, "--help").stdout


def test_the_help_is_grouped_and_leads_with_the_usual_options():
    groups = run("--help").stdout
    assert groups.index("Score a tracker") < groups.index("  bdd100k ") < groups.index("  nightly ")
    usual = run("kitti", "--help").stdout.partition("What is scored")[0]
    assert "  --split" in usual and "  --explain" in usual and "  --yaw-unit" not in usual
