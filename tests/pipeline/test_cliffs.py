"""Input that is large in one way takes no time or memory out of proportion, or is refused."""

import json
import os
import signal
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from pycocotools import mask
from support import COCO, refusal, scored, write

import detbench
from detbench import Boxes
from detbench.data import overlaps
from detbench.formats import coco_masks


@pytest.mark.parametrize("pad", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_the_search_of_a_crowded_frame_finds_every_pair(seed, pad, monkeypatch):
    rng = np.random.default_rng(seed)

    def side(size):
        corner = rng.integers(0, 300, (size, 2))
        # Some boxes are empty or upside down, and a few cover nearly everything.
        extent = rng.integers(-1, 20, (size, 2)) * rng.choice([1, 20], (size, 1), p=[0.98, 0.02])
        frame = np.sort(rng.choice(4, size, p=[0.9, 0, 0.098, 0.002]))
        return Boxes.from_arrays(frame, "a", frames=range(4), box2d=np.c_[corner, corner + extent])

    first, second, groups = side(700), side(900), (rng.integers(2, size=n) for n in (700, 900))
    (a, b), groups = (first["box2d"][:, None], second["box2d"]), tuple(groups)
    sides = np.minimum(a[..., 2:], b[:, 2:]) - np.maximum(a[..., :2], b[:, :2]) + pad
    alike = (first.frame[:, None] == second.frame) & (groups[0][:, None] == groups[1])
    rows = np.nonzero((sides > 0).all(axis=2) & alike)
    monkeypatch.setattr(overlaps, "_CROWDED", 0)
    found = overlaps.shared_rectangles(first, second, pad, groups)
    assert [part.tolist() for part in found] == [p.tolist() for p in (*rows, sides.prod(2)[rows])]


def test_the_confusion_of_thousands_of_classes_keeps_the_most_confused():
    names = np.array([f"c{k:04}" for k in range(3000)])
    frame, box = np.arange(3000), np.tile([0, 0, 9, 9], (3000, 1))
    # The last two classes are taken for each other.
    taken = np.append(names[:-2], names[:-3:-1])
    sides = (
        Boxes.from_arrays(frame, names, box2d=box),
        Boxes.from_arrays(frame, taken, box2d=box, score=np.ones(3000)),
    )
    result = detbench.evaluate("voc", *sides)
    tracemalloc.start()
    confusion = detbench.explain(result, cutoff=0.5).details["confusion"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert confusion["classes"][-3:-1] == ["c2998", "c2999"] and len(confusion["matrix"]) == 1501
    assert [row[-3:] for row in confusion["matrix"][-3:-1]] == [[0, 1, 0], [1, 0, 0]]
    # The whole matrix alone would take 72 MB, and as much again as lists.
    assert peak < 120e6


@pytest.mark.parametrize("command", ["waymo", "waymo-tracking"])
def test_a_pile_of_waymo_boxes_is_refused(command, tmp_path):
    rows = [f"0,{n},Vehicle,{10 + n / 1000},0,0,4,2,2,0,0.5" for n in range(200)]
    table = write(tmp_path / "pile.csv", "\n".join(["frame,id,class,x,y,z,l,w,h,yaw,score", *rows]))
    assert "30,000 pairs" in refusal(command, table, table, "--as-is")


def zigzag(corners):
    return [value for n in range(corners) for value in (n % 2 * 999, n / 2)]


def test_a_polygon_that_is_too_long_is_refused_by_its_entry(tmp_path):
    entry = {"id": 1, "image_id": 1, "category_id": 1, "area": 9, "segmentation": [zigzag(1100)]}
    images, categories = [{"id": 1, "width": 1000, "height": 1000}], [{"id": 1, "name": "a"}]
    document = {"images": images, "categories": categories, "annotations": [entry]}
    files = write(tmp_path / "gt.json", json.dumps(document)), write(tmp_path / "r.json", "[]")
    message = refusal("coco", *files, "--iou-type", "segm")
    assert "entry 0" in message and "1,000,000 px" in message


def test_many_long_polygons_are_filled_a_few_at_a_time():
    outlines = [[zigzag(900 + n)] for n in range(13)]
    found = coco_masks.encode(outlines, np.full((13, 2), 1000.0), str).texts()
    assert list(found) == [mask.frPyObjects(o, 1000, 1000)[0]["counts"].decode() for o in outlines]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_can_score_while_a_thread_of_its_parent_was_reading(tmp_path):
    expected = scored("coco", *COCO)["metrics"]
    os.mkfifo(pipe := tmp_path / "gt.json")
    reader = threading.Thread(target=detbench.evaluate, args=("coco", pipe, COCO[1]), daemon=True)
    reader.start()
    with open(pipe, "wb") as stream:
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            try:
                os._exit(detbench.evaluate("coco", *COCO).metrics != expected)
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        stream.write(COCO[0].read_bytes())
    reader.join()
    assert status == 0


INTERRUPTED = """
import os, signal, sys, threading
from detbench import cli
from detbench.base import files, parallel

def work(_):
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()

def main():
    with files.replacing("kept.txt") if sys.argv[1] == "writing" else open(os.devnull) as scratch:
        sys.argv[1] == "writing" and scratch.write_text("half")
        with parallel.using_jobs(2):
            parallel.in_threads(work, range(2))

signal.signal(signal.SIGINT, signal.default_int_handler)
cli.main = main
cli.run()
"""


@pytest.mark.parametrize("stage", ["scoring", "writing"])
def test_ctrl_c_ends_work_that_never_returns_and_leaves_no_part_of_a_file(stage, tmp_path):
    kept = write(tmp_path / "kept.txt", "old")
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, stage], cwd=tmp_path, timeout=60)
    assert done.returncode == -signal.SIGINT
    assert (list(tmp_path.iterdir()), kept.read_text()) == ([kept], "old")
