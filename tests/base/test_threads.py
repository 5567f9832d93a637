"""What the threads of a pool share with their caller."""

import threading
import time

import numpy as np
import pytest
from support import write

import detbench
from detbench.base.files import one_command, write_file
from detbench.base.parallel import as_they_come, in_threads, run_pair, using_jobs
from detbench.data import overlaps
from detbench.formats.folders import Member


def test_a_file_read_on_a_thread_cannot_be_written(tmp_path):
    members = [Member(name, str(write(tmp_path / name, "kept"))) for name in "ab"]
    with one_command(), using_jobs(2):
        in_threads(lambda _: in_threads(Member.read, members), range(2), inner_jobs=2)
        with pytest.raises(detbench.DetbenchError, match="also an input"):
            write_file(tmp_path / "b", "lost")
    assert (tmp_path / "b").read_text() == "kept"


def test_a_crowded_frame_stops_the_search_for_overlaps_beside_it():
    crowd, one = (
        detbench.Boxes.from_arrays(0, "Car", box2d=np.tile([0, 0, 9, 9], (size, 1)))
        for size in (1001, 1)
    )
    deadline = time.monotonic() + 20

    def search():
        while time.monotonic() < deadline:
            overlaps.ious(one, one, "bbox")

    with pytest.raises(detbench.DetbenchError, match="1,000,000 overlapping pairs"), using_jobs(2):
        run_pair(lambda: overlaps.ious(crowd, crowd, "bbox"), search)
    assert time.monotonic() < deadline


def test_closing_unfinished_work_does_not_wait_for_its_threads():
    started, released, finished = threading.Event(), threading.Event(), threading.Event()

    def work(item):
        if item:
            started.set()
            released.wait(30)
            finished.set()
        return item

    with using_jobs(2):
        outcomes = as_they_come(work, range(10))
        assert next(outcomes) == 0
    started.wait(30)
    outcomes.close()
    assert not finished.is_set()
    released.set()
