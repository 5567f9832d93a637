"""Made-up nuScenes tables with detections and tracks, for make_samples.py."""

import json
from pathlib import Path

import numpy as np

# Each class's category, width, length and height, attribute and speed.
KINDS = {
    "car": ("vehicle.car", (1.9, 4.6, 1.7), "vehicle.moving", 7.0),
    "truck": ("vehicle.truck", (2.5, 6.9, 2.8), "vehicle.moving", 4.0),
    "bus": ("vehicle.bus.rigid", (2.9, 11.0, 3.5), "vehicle.stopped", 0.0),
    "trailer": ("vehicle.trailer", (2.9, 12.0, 3.9), "vehicle.parked", 0.0),
    "pedestrian": ("human.pedestrian.adult", (0.7, 0.7, 1.8), "pedestrian.moving", 1.3),
    "motorcycle": ("vehicle.motorcycle", (0.8, 2.1, 1.5), "cycle.with_rider", 6.0),
    "bicycle": ("vehicle.bicycle", (0.6, 1.7, 1.3), "cycle.with_rider", 3.0),
    "construction_vehicle": ("vehicle.construction", (2.8, 6.4, 3.2), "vehicle.parked", 0.0),
    "traffic_cone": ("movable_object.trafficcone", (0.4, 0.4, 1.1), "", 0.0),
    "barrier": ("movable_object.barrier", (2.5, 0.5, 1.0), "", 0.0),
}
TRACKED = list(KINDS)[:7]
SCENES, SAMPLES = range(12, 18), 5
META = {"use_lidar": True} | {f"use_{x}": False for x in ("camera", "radar", "map", "external")}


def pose(position: np.ndarray, yaw: float) -> dict:
    turn = np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])
    return {"translation": position.round(2).tolist(), "rotation": turn.round(4).tolist()}


def guess(rng: np.random.Generator, name: str, sample: str, state: tuple) -> dict:
    position, yaw, velocity = state
    size = KINDS[name][1] * rng.normal(1, 0.06, 3)
    return {
        "sample_token": sample,
        **pose(position + rng.normal(0, 0.12 + size[1] / 30, 3), yaw + rng.normal(0, 0.12)),
        "size": size.round(2).tolist(),
        "velocity": (velocity[:2] + rng.normal(0, 0.3, 2)).round(2).tolist(),
    }


def add_object(rng: np.random.Generator, name: str, tokens: list, centre: np.ndarray, out: dict):
    category, size, attribute, speed = KINDS[name]
    instance, yaw = f"i{len(out['instance'])}", rng.uniform(-3, 3)
    velocity = speed * np.array([np.cos(yaw), np.sin(yaw), 0])
    start, track = centre + np.array([*rng.uniform(-24, 24, 2), size[2] / 2]), len(out["instance"])
    out["instance"].append({"token": instance, "category_token": category})
    chain = ["", *(f"{instance}-{at}" for at in range(SAMPLES)), ""]
    sureness = rng.uniform(0.4, 0.9)
    for at, sample in enumerate(tokens):
        state = start + velocity * at / 2, yaw, velocity
        links = {"token": chain[at + 1], "prev": chain[at], "next": chain[at + 2]}
        label = {"sample_token": sample, "instance_token": instance, **pose(*state[:2])}
        label |= {"size": size, "attribute_tokens": [attribute] if attribute else []}
        label |= {"num_lidar_pts": int(rng.lognormal(3, 1.3)), "num_radar_pts": 0}
        out["sample_annotation"].append(links | label)
        track += 1000 * (rng.random() < 0.04)
        seen = [(guess(rng, name, sample, state), sureness, track)] * (rng.random() < 0.88)
        if rng.random() < 0.15:
            astray = state[0] + np.array([*rng.normal(0, 4, 2), 0]), *state[1:]
            seen.append((guess(rng, name, sample, astray), 0.4, track + 100_000 * (at + 1)))
        for box, mean, own_id in seen:
            score = round(mean + rng.uniform(-0.1, 0.1), 3)
            told = attribute if rng.random() < 0.9 else ""
            more = {"detection_name": name, "detection_score": score, "attribute_name": told}
            out["detections"][sample].append(box | more)
            more = {"tracking_name": name, "tracking_score": score, "tracking_id": str(own_id)}
            out["tracks"][sample] += [box | more] * (name in TRACKED)


def nuscenes_sample(root: Path, rng: np.random.Generator) -> None:
    tables = ("scene", "sample", "sample_data", "ego_pose", "instance", "sample_annotation")
    out: dict = {name: [] for name in tables} | {"detections": {}, "tracks": {}}
    for scene in SCENES:
        name, heading = f"scene-{scene:04}", rng.uniform(-3, 3)
        origin = np.array([*rng.uniform(400, 1600, 2), 0])
        step = 2.5 * np.array([np.cos(heading), np.sin(heading), 0])
        tokens = [f"s{scene}-{at}" for at in range(SAMPLES)]
        out["scene"].append({"token": name, "name": name})
        for at, token in enumerate(tokens):
            time = 1_533_000_000_000_000 + 10**9 * scene + 500_000 * at
            out["sample"].append({"token": token, "scene_token": name, "timestamp": time})
            out["ego_pose"].append({"token": token, **pose(origin + at * step, heading)})
            links = {"sample_token": token, "ego_pose_token": token, "is_key_frame": True}
            out["sample_data"].append({"token": token, "calibrated_sensor_token": "roof", **links})
            out["detections"][token], out["tracks"][token] = [], []
        for kind in ["car", "car", "pedestrian", *list(KINDS)[scene % 2 :: 2]]:
            add_object(rng, kind, tokens, origin + 2 * step, out)
    out["sensor"] = [{"token": "lidar", "channel": "LIDAR_TOP"}]
    out["calibrated_sensor"] = [{"token": "roof", "sensor_token": "lidar"}]
    for table, place in (("category", 0), ("attribute", 2)):
        names = sorted({kind[place] for kind in KINDS.values()} - {""})
        out[table] = [{"token": name, "name": name} for name in names]
    (root / "v1.0-trainval").mkdir(parents=True, exist_ok=True)
    for name, rows in out.items():
        if name in ("detections", "tracks"):
            path, text = root / f"{name}.json", json.dumps({"meta": META, "results": rows})
        else:
            path, text = root / f"v1.0-trainval/{name}.json", json.dumps(rows)
        path.write_text(text.replace("}, {", "},\n{") + "\n")
