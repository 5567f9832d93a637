"""Waymo's tracking program gives zeros where MOTA is not above 0. No gate may take them as good."""

import pytest
from support import write

import detbench


def run(mota, miss):
    figures = {"MOTA": mota, "Miss": miss}
    metrics = {
        f"{name}/L2/{field}": v for name in ("all", "Vehicle") for field, v in figures.items()
    }
    return detbench.Result({"protocol": "waymo-tracking"}, metrics | {"Sign/L2/MOTA": 0.0})


@pytest.mark.parametrize("key", ["all/L2/Miss", "Vehicle/L2/Miss"])
def test_a_placeholder_is_not_judged(key, tmp_path):
    gate = write(tmp_path / "gate.toml", f'[[rule]]\nmetric = "{key}"\nmax_drop = 0.01')
    sound, better, collapsed = run(0.5, 0.3), run(0.6, 0.2), run(0.0, 0.0)
    pairs = (sound, better), (better, sound), (sound, collapsed), (collapsed, sound)
    statuses = [detbench.compare(*pair, gate=gate, resamples=0).status for pair in pairs]
    assert statuses == ["pass", "fail", "error", "error"]
