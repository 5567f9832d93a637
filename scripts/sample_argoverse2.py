"""Made-up Argoverse 2 logs, with maps and detections, for make_samples.py."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

# Categories of about one length, width and height.
SIZES = {
    "ARTICULATED_BUS BUS SCHOOL_BUS": (12.0, 2.9, 3.3),
    "BOX_TRUCK LARGE_VEHICLE TRUCK TRUCK_CAB VEHICULAR_TRAILER": (7.5, 2.6, 3.2),
    "REGULAR_VEHICLE MESSAGE_BOARD_TRAILER": (4.4, 1.9, 1.7),
    "BICYCLE BICYCLIST MOTORCYCLE MOTORCYCLIST WHEELED_DEVICE WHEELED_RIDER": (1.7, 0.7, 1.5),
    "PEDESTRIAN DOG STROLLER WHEELCHAIR": (0.9, 0.7, 1.3),
    "BOLLARD CONSTRUCTION_BARREL CONSTRUCTION_CONE": (0.5, 0.4, 1.0),
    "MOBILE_PEDESTRIAN_CROSSING_SIGN SIGN STOP_SIGN": (0.5, 0.9, 2.6),
}
KINDS = [(name, size) for names, size in SIZES.items() for name in names.split()]
LOGS, FRAMES = 6, 4


def write_table(path: Path, rows: list[dict]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def pose(position: np.ndarray, yaw: float) -> dict:
    turn = np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]).round(4)
    names = ("qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m")
    return dict(zip(names, [*turn.tolist(), *position.round(2).tolist()], strict=True))


def cuboid(time: int, name: str, size: np.ndarray, position: np.ndarray, yaw: float) -> dict:
    sides = zip(("length_m", "width_m", "height_m"), size.round(2).tolist(), strict=True)
    return {"timestamp_ns": time, "category": name, **dict(sides), **pose(position, yaw)}


def write_map(folder: Path, origin: np.ndarray) -> None:
    """A road along the city's x, with a side street that widens the raster."""
    areas = {}
    for number, (x, y) in enumerate([(125, 6), (4, 25)]):
        corners = origin[:2] + np.array([[x, y], [-x, y], [-x, -y], [x, -y]])
        boundary = [{"x": a, "y": b, "z": 0.0} for a, b in corners.tolist()]
        areas[str(number)] = {"id": number, "area_boundary": boundary}
    chart = {"drivable_areas": areas, "lane_segments": {}, "pedestrian_crossings": {}}
    (folder / "map").mkdir(exist_ok=True)
    (folder / f"map/log_map_archive_{folder.name}.json").write_text(json.dumps(chart) + "\n")


def argoverse2_sample(root: Path, rng: np.random.Generator) -> None:
    results = []
    for number in range(LOGS):
        log, origin = f"made-up-{number}", np.array([*rng.uniform(500, 3000, 2).round(), 0])
        times = [315_970_000_000_000_001 + 10**12 * number + 10**8 * at for at in range(FRAMES)]
        steps = np.outer(range(FRAMES), [1.0, 0, 0])
        labels = []
        for name, size in [*KINDS[number % 3 :: 3], KINDS[8], KINDS[8], KINDS[16]]:
            place = np.array([*rng.uniform([-110, -9], [110, 9]), size[2] / 2])
            place[1] *= 2 if name in ("REGULAR_VEHICLE", "PEDESTRIAN") else 1
            yaw, sureness = rng.uniform([-3, 0.4], [3, 0.85])
            for time, step in zip(times, steps, strict=True):
                points = {"num_interior_pts": int(rng.lognormal(3, 1.5))}
                labels.append(cuboid(time, name, np.array(size), place - step, yaw) | points)
                for chance, spread, score in ((0.9, 0.05 + size[1] / 12, sureness), (0.15, 3, 0.4)):
                    if rng.random() < chance:
                        position = rng.normal(place - step, [spread, spread, 0.05])
                        guess = size * rng.normal(1, 0.05, 3), position, rng.normal(yaw, 0.1)
                        own = {"log_id": log, "score": round(score + rng.uniform(-0.1, 0.1), 3)}
                        results.append(cuboid(time, name, *guess) | own)
        write_table(root / f"val/{log}/annotations.feather", labels)
        poses = [
            {"timestamp_ns": t, **pose(origin + s, 0)} for t, s in zip(times, steps, strict=True)
        ]
        write_table(root / f"val/{log}/city_SE3_egovehicle.feather", poses)
        write_map(root / f"val/{log}", origin)
    write_table(root / "detections.feather", results)
