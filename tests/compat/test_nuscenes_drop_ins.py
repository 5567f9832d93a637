"""The drop-ins for the nuScenes devkit, against the files that the devkit wrote."""

import json
import math
import shutil
from types import SimpleNamespace

import pytest
from support import NUSCENES, NUSCENES_TRACKING, close, load, scored, write

import detbench
from detbench.compat.nuscenes import NuScenesEval, TrackingEval, config_factory

NUSC = SimpleNamespace(dataroot=str(NUSCENES[0]), version="v1.0-trainval")


def flat(value, path=""):
    if not isinstance(value, (dict, list)):
        return {path: None if isinstance(value, float) and math.isnan(value) else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for name, each in items for k, v in flat(each, f"{path}/{name}").items()}


@pytest.mark.parametrize("name", ["pointpillars", "probabilistic-tracking"])
def test_both_files_equal_the_devkit_s(name, reference, tmp_path, capsys):
    shutil.unpack_archive(reference / "expected/nuscenes/official-output.zip", tmp_path)
    root, results = (str(reference / f"data/nuscenes/mini-val.{n}.zip") for n in ("gt", name))
    given = {"result_path": results, "eval_set": "mini_val", "output_dir": str(tmp_path / "ours")}
    if name == "pointpillars":
        nusc = SimpleNamespace(dataroot=root, version="v1.0-mini")
        evaluator = NuScenesEval(nusc, config=config_factory("detection_cvpr_2019"), **given)
    else:
        data = {"nusc_version": "v1.0-mini", "nusc_dataroot": root}
        evaluator = TrackingEval(config=config_factory("tracking_nips_2019"), **given, **data)
    with pytest.warns(UserWarning):
        summary = evaluator.main(render_curves=False)
    assert flat(summary) == flat(load(tmp_path / "ours/metrics_summary.json"))
    for file in ("metrics_summary.json", "metrics_details.json"):
        ours, theirs = (flat(load(tmp_path / each / file)) for each in ("ours", f"mini-val.{name}"))
        assert ours.keys() == theirs.keys()
        for key in theirs.keys() - {"/eval_time"}:
            # The devkit's own distances are rounded differently from machine to machine.
            tolerance = 1e-8 if "motp" in key else 1e-11
            assert ours[key] == theirs[key] or ours[key] == close(theirs[key], tolerance), key
    assert name != "pointpillars" or "NDS: 0.1034\n" in capsys.readouterr().out


def test_a_changed_config_is_followed(tmp_path):
    config = config_factory("detection_cvpr_2019")
    config.class_range, config.dist_ths = {"car": 20}, [1, 2]
    with pytest.warns(UserWarning, match="unscored class"):
        summary = NuScenesEval(NUSC, config, NUSCENES[1], "val", tmp_path).main()
    own = write(tmp_path / "own.toml", "distances = [1, 2]\n[classes.car]\nrange = 20")
    assert (
        summary["nd_score"] == scored("nuscenes", *NUSCENES, "--config", own)["metrics"]["all/NDS"]
    )
    assert list(summary["label_aps"]["car"]) == [1, 2]


def test_what_the_devkit_refuses_is_refused_by_name(tmp_path):
    document, config = load(NUSCENES_TRACKING[1]), config_factory("tracking_nips_2019")
    del document["results"]["s14-1"]
    results = write(tmp_path / "results.json", json.dumps(document))
    with pytest.raises(detbench.DetbenchError, match=r"\(s14-1\)$"):
        TrackingEval(config, results, "val", tmp_path, NUSC.version, NUSC.dataroot).main()
    with pytest.raises(detbench.DetbenchError, match="nusc must"):
        NuScenesEval("data", config, results, "val", tmp_path)
    with pytest.raises(detbench.DetbenchError, match="configuration_name"):
        config_factory("detection")
