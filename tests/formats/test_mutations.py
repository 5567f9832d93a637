"""Seeded damage to each format that our own parsers read gives a score or a clear error.

Compiled code checks no index, so `.ci/run` also runs this with the JIT and its bounds checks.
"""

import contextlib
import random
import shutil

import pytest
from support import BDD100K, COCO, DOTA, KITTI, KITTI_TRACKING, LVIS, MOT, MOTS, NUSCENES, WAYMO

import detbench

PIECES = [b"", b"\0", b"\xff", b"\n", b" ", b",", b'"', b"\\", b"[", b"]", b"{", b"}", b"-", b"."]
PIECES += [b"e999", b"1e-999", b"9" * 30, b"-1", b"0", b"nan", b"null", b"\x80" * 11, b"o" * 14]
INPUTS = {
    "kitti": (KITTI, {}),
    "kitti-tracking": (KITTI_TRACKING, {}),
    "mot": (MOT, {}),
    "mots": (MOTS, {}),
    "dota": (DOTA, {}),
    "coco": (COCO, {}),
    "lvis": (LVIS, {"iou_type": "segm"}),
    "nuscenes": (NUSCENES, {}),
    "waymo": (WAYMO, {}),
    "bdd100k": (BDD100K, {}),
}


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, other, size = *(rng.randrange(len(data) + 1) for _ in "ab"), rng.choice([0, 1, 1, 9])
        pieces = [rng.choice(PIECES), rng.randbytes(1), data[other : other + rng.randrange(40)]]
        data[at : at + size] = rng.choice([*pieces, b"%d" % rng.randrange(10)])
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data


@pytest.mark.parametrize(
    ("name", "side"),
    [(name, side) for name in INPUTS for side in (0, 1) if side or name != "nuscenes"],
)
def test_a_damaged_file_is_scored_or_refused(name, side, tmp_path):
    (*sides,), options = INPUTS[name]
    copy = shutil.copytree if sides[side].is_dir() else shutil.copyfile
    sides[side] = copy(sides[side], tmp_path / sides[side].name)
    files = sorted(p for p in tmp_path.rglob("*") if p.suffix in (".txt", ".json", ".bin"))
    rng, scored = random.Random(f"{name} {side}"), 0
    for _ in range(40):
        path = rng.choice(files)
        sound = path.read_bytes()
        path.write_bytes(mutated(sound, rng))
        with contextlib.suppress(detbench.DetbenchError):
            detbench.evaluate(name, *sides, **options, diagnose=False, jobs=1)
            scored += 1
        path.write_bytes(sound)
    # Some damage must get past the parser, and some must not.
    assert 0 < scored < 40
