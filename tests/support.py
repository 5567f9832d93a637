"""What several test modules need: paths, running the command, and building inputs."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from detbench import Boxes
from detbench.base.notes import FINDINGS
from detbench.cli import cli

ROOT = Path(__file__).parents[1]
CASES, SAMPLES, CONFIGS = ROOT / "tests/cases", ROOT / "data_samples", ROOT / "configs"
KITTI = (SAMPLES / "kitti/label_2", SAMPLES / "kitti/baseline")
WORSE = (SAMPLES / "kitti/label_2", SAMPLES / "kitti/candidate")
MOT = (SAMPLES / "mot/gt", SAMPLES / "mot/steady")
KITTI_TRACKING = (SAMPLES / "kitti-tracking/label_02", SAMPLES / "kitti-tracking/tracker")
COCO = (SAMPLES / "coco/gt.json", SAMPLES / "coco/results.json")
VOC = (SAMPLES / "voc/Annotations", SAMPLES / "voc/results")
BDD100K = (SAMPLES / "bdd100k/labels", SAMPLES / "bdd100k/results.json")
NUSCENES = (SAMPLES / "nuscenes", SAMPLES / "nuscenes/detections.json")
NUSCENES_TRACKING = (SAMPLES / "nuscenes", SAMPLES / "nuscenes/tracks.json")
WAYMO = (SAMPLES / "waymo/gt.bin", SAMPLES / "waymo/results.bin")
ARGOVERSE2 = (SAMPLES / "argoverse2/val", SAMPLES / "argoverse2/detections.feather")
DOTA = (SAMPLES / "dota/labelTxt", SAMPLES / "dota/results")
MOTS = (SAMPLES / "mots/label_02", SAMPLES / "mots/tracker")
LVIS = (SAMPLES / "lvis/gt.json", SAMPLES / "lvis/results.json")
LIDAR = (SAMPLES / "lidar/labels", SAMPLES / "lidar/results")
LEVELS = ("easy", "moderate", "hard")
KITTI_SETS = [
    "frustum-pointnets-a",
    "frustum-pointnets-b",
    "point-gnn",
    "pointpillars",
    "pointpillars-hwl",
]
MISTAKES = {code for code, kind in FINDINGS.items() if kind.doubtful}


def require(available, reason):
    """Skip visibly. Where the reference data is present, .ci/run allows no skip."""
    if not available:
        pytest.skip(reason)


def run(*arguments, status=0):
    done = CliRunner().invoke(cli, [str(each) for each in arguments], catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    assert "DETBENCH_TRACEBACK" not in done.stderr, done.stderr
    return done


def printed(*arguments):
    """The tables and then the notes, as `print` shows a saved run."""
    done = run(*arguments)
    return f"{done.stdout}\n{done.stderr}".rstrip("\n")


def scored(*arguments, status=0):
    return json.loads(run(*arguments, "--json", "-", status=status).stdout)


def as_is(*arguments):
    return scored(*arguments, "--as-is")


def refusal(*arguments):
    return run(*arguments, status=2).stderr


def codes(result):
    if isinstance(result, dict):
        return {note["code"] for note in result["notes"]}
    return {note.code for note in result.notes}


def load(path):
    return json.loads(Path(path).read_text())


def close(expected, tolerance=1e-11):
    """Equal to within rounding; None equals only None."""
    if isinstance(expected, dict):
        return {key: close(value, tolerance) for key, value in expected.items()}
    if isinstance(expected, list) and None in expected:
        return [close(value, tolerance) for value in expected]
    return expected if expected is None else pytest.approx(expected, 1e-12, tolerance, nan_ok=True)


def assert_has(actual, expected):
    assert expected
    assert {key: actual.get(key, "absent") for key in expected} == close(expected)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def rewritten(folder, target, change, separator=" "):
    """A copy of a folder of text files, with `change` applied to each row's fields."""
    for path in folder.glob("*.txt"):
        rows = [change(line.split(separator)) for line in path.read_text().splitlines()]
        write(target / path.name, "".join(separator.join(map(str, r)) + "\n" for r in rows if r))
    return target


def kitti_boxes(frames, is_result):
    """Boxes from a list of frames, each a list of (type, the numbers of a KITTI row)."""
    rows = [(at, name, numbers) for at, frame in enumerate(frames) for name, numbers in frame]
    values = np.array([row[2] for row in rows], float).reshape(-1, 14 + is_result)
    own = {"truncation": values[:, 0], "occlusion": values[:, 1]}
    return Boxes.from_arrays(
        [row[0] for row in rows],
        [row[1] for row in rows],
        frames=range(len(frames)),
        alpha=values[:, 2],
        box2d=values[:, 3:7],
        box3d=values[:, [10, 11, 12, 7, 8, 9, 13]],
        **({"score": values[:, 14]} if is_result else own),
    )


def kitti_frames(folder):
    def frame(path):
        rows = [line.split() for line in path.read_text().splitlines() if line.strip()]
        return [(row[0], [float(value) for value in row[1:]]) for row in rows]

    return [frame(path) for path in sorted(folder.glob("*.txt"))]


def squares(*rows, frames=None):
    """Boxes from (frame, class, left[, score]), each 100 pixels square."""
    scores = {"score": [row[3] for row in rows]} if rows and len(rows[0]) > 3 else {}
    return Boxes.from_arrays(
        [row[0] for row in rows],
        [row[1] for row in rows],
        frames=frames,
        box2d=[[row[2], 0, row[2] + 100, 100] for row in rows],
        **scores,
    )


def alone(result):
    """The groups under which each frame is resampled on its own."""
    return {frame: frame for frame in result.ledgers[""].units.tolist()}


def advice(document, code):
    return next(note["message"] for note in document["notes"] if note["code"] == code)


def refused_for(code, *arguments):
    """The message of a refusal that has this code."""
    message = refusal(*arguments)
    assert code in re.search(r"\[(.*?)\]", message)[1].split(", "), message
    return message


def cures(message):
    """What a refusal tells its caller to pass, for each of its cures."""
    return re.findall(r"\bTo [^.]*?, pass (.*?)\.(?= To |\s*$)", message)


def followed(code, *command, cure=0):
    """The result once the command has been refused, and the advice taken word for word."""
    return scored(*command, *shlex.split(cures(refused_for(code, *command))[cure]))
