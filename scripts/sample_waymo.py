"""Made-up Waymo labels, detections and tracks, for make_samples.py."""

import struct
from pathlib import Path

import numpy as np

# By type: the length, width and height, and the speed.
KINDS = {1: ((4.6, 2.0, 1.7), 6.0), 2: ((0.9, 0.8, 1.8), 1.2), 3: ((0.1, 0.7, 0.7), 0.0)}
KINDS |= {4: ((1.8, 0.8, 1.8), 4.0)}
CAMERAS = {"FRONT": 0, "FRONT_LEFT": 45, "FRONT_RIGHT": -45, "SIDE_LEFT": 90, "SIDE_RIGHT": -90}
SEGMENTS, FRAMES = 6, 6


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def box(values: np.ndarray) -> bytes:
    """From x, y, z, length, width, height and heading. The message has the width first."""
    numbered = enumerate(values.round(2)[[0, 1, 2, 4, 3, 5, 6]].tolist(), 1)
    return b"".join(struct.pack("<Bd", number << 3 | 1, value) for number, value in numbered)


def label(rng: np.random.Generator, kind: int, name: str, state: np.ndarray) -> bytes:
    points = int(
        rng.lognormal(7.5 - 1.3 * np.log(np.hypot(*state[:2])), 1.0) * (rng.random() > 0.05)
    )
    bearing = float(np.degrees(np.arctan2(state[1], state[0])))
    camera = min(CAMERAS, key=lambda each: abs(CAMERAS[each] - bearing))
    marks = (field(5, 2) + field(6, 2)) * (rng.random() < 0.1)
    seen = (field(11, camera) + field(12, box(state))) * (abs(bearing) < 115)
    named = field(1, box(state)) + field(3, kind) + field(4, name)
    return field(1, named + marks + field(7, points) + seen + field(13, points))


def result(kind: int, track: int, state: np.ndarray, score: float) -> bytes:
    own = field(1, box(state)) + field(3, kind) + field(4, str(track))
    return field(1, own) + struct.pack("<Bf", 2 << 3 | 5, round(score, 3))


def waymo_sample(root: Path, rng: np.random.Generator) -> None:
    labels, results = [], []
    for segment in range(SEGMENTS):
        context = field(4, f"made_up_{segment}")
        for item, kind in enumerate([1, 1, 1, 2, 2, 3, 4]):
            size, speed = KINDS[kind]
            reach, bearing, heading = rng.uniform([8, -2.3, -3], [65, 2.3, 3])
            start = [reach * np.cos(bearing), reach * np.sin(bearing), size[2] / 2, *size, heading]
            step = speed / 10 * np.array([np.cos(heading), np.sin(heading), 0, 0, 0, 0, 0])
            track, sureness = item + 1, rng.uniform(0.4, 0.85)
            for frame in range(FRAMES):
                key = context + field(5, 1_550_000_000_000_000 + 10**9 * segment + 10**5 * frame)
                state = start + frame * step
                labels.append(label(rng, kind, f"object-{item}", state) + key)
                track += 100 * (rng.random() < 0.05)
                spread = np.array([*[0.06 * min(size[:2]) ** 0.6] * 3, *np.array(size) / 30, 0.05])
                guess = rng.normal(state, spread)
                guess[6] += np.pi * (rng.random() < 0.06)
                if rng.random() < 0.9:
                    results.append(result(kind, track, guess, sureness + rng.uniform(0, 0.1)) + key)
                if rng.random() < 0.15:
                    guess[:2] += rng.normal(0, 3, 2)
                    stray = 1000 + len(results)
                    results.append(result(kind, stray, guess, rng.uniform(0.1, 0.6)) + key)
    root.mkdir(parents=True, exist_ok=True)
    for name, rows in (("gt", labels), ("results", results)):
        (root / f"{name}.bin").write_bytes(b"".join(field(1, row) for row in rows))
