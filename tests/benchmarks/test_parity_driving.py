"""Waymo's and Argoverse's official scores: on the small cases, and on real data where at hand."""

import pytest
from support import CASES, MISTAKES, close, codes, load, scored

WAYMO_SETS = [
    *(f"argoverse2.{task}" for task in ("detection", "let", "tracking")),
    *(f"{name}.detection" for name in ("kitti-object", "kitti-tracking", "sample-parquet")),
    *("sample-stable.detection", "sample-stable.tracking", "kitti-tracking.tracking", "sample.let"),
]
ARGOVERSE_SETS = ["kitti", "one-log", "one-log.roi", "two-logs", "two-logs.50m", "two-logs.roi"]
COMMANDS = {
    "waymo-detection": ["waymo"],
    "waymo-let": ["waymo", "--camera-only"],
    "waymo-tracking": ["waymo-tracking"],
    "argoverse2-detection": ["argoverse2"],
}


def assert_official(expected, folder, as_is):
    options, files = expected["options"], [folder / expected[side] for side in ("gt", "results")]
    flags = ["--max-range", options["max_range_m"]] if options else []
    flags += [] if options.get("roi", True) else ["--no-roi"]
    found = scored(*COMMANDS[expected["task"]], *files, *flags, *["--as-is"] * as_is)
    official = {key: found["metrics"][key] for key in expected["metrics"]}
    assert official == close(expected["metrics"], expected["tolerance"])
    # Waymo's AP and MOTA follow the programs' float32 steps, so they have no error at all.
    exact = [key for key in official if key.endswith(("AP", "MOTA")) and key[:4] != "all/"]
    assert options or all(official[key] == expected["metrics"][key] for key in exact)
    return found


@pytest.mark.parametrize(
    "case",
    sorted([*(CASES / "waymo").iterdir(), *(CASES / "argoverse2").iterdir()]),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_cases(case):
    assert_official(load(case / "expected.json"), case, as_is=case.name == "frame-keys")


@pytest.mark.parametrize(
    "name", [f"waymo/{n}" for n in WAYMO_SETS] + [f"argoverse2/{n}" for n in ARGOVERSE_SETS]
)
def test_real(name, reference):
    expected = load(reference / f"expected/{name}.json")
    # Waymo's own sample repeats ids within frames.
    is_mistaken = "stable.tracking" in name
    found = assert_official(expected, reference / "data" / name.partition("/")[0], is_mistaken)
    assert codes(found) & MISTAKES == ({"most-left-out"} if is_mistaken else set())
