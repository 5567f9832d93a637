"""The drop-ins for the nuScenes devkit, against the files that the devkit wrote."""

import json
import math
import shutil
import sys
from types import ModuleType, SimpleNamespace

import pytest
from support import NUSCENES, NUSCENES_TRACKING, close, load, scored, write

import detbench
from detbench.compat.nuscenes import NuScenesEval, TrackingEval, config_factory, install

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


def detection(config, folder, kind=NuScenesEval):
    return kind(NUSC, config, NUSCENES[1], "val", folder, False)


def tracking(config, folder, kind=TrackingEval):
    return kind(config, NUSCENES_TRACKING[1], "val", folder, NUSC.version, NUSC.dataroot, False)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("names", [["pedestrian", "car"], ["traffic_cone"]])
def test_detection_scores_the_config_s_class_names(names, tmp_path):
    config = config_factory("detection_cvpr_2019")
    whole = detection(config, tmp_path).main()
    config.class_names = names
    summary = detection(config, tmp_path).main()
    mean_ap = sum(whole["mean_dist_aps"][name] for name in names) / len(names)
    # The devkit's NDS, in which an error that is NaN scores 0.
    scores = [
        max(0.0, 1 - sum(whole["label_tp_errors"][name][error] for name in names) / len(names))
        for error in whole["tp_errors"]
    ]
    assert list(summary["label_aps"]) == names and summary["mean_ap"] == close(mean_ap)
    assert summary["nd_score"] == close((5 * mean_ap + sum(scores)) / 10)
    config.class_names = ["tram"]
    with pytest.raises(detbench.DetbenchError, match="range for tram"):
        detection(config, tmp_path).main()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tracking_scores_the_config_s_class_names(tmp_path):
    config = config_factory("tracking_nips_2019")
    car = tracking(config, tmp_path).main()["label_metrics"]["amota"]["car"]
    config.class_names = ["car"]
    summary = tracking(config, tmp_path).main()
    assert summary["label_metrics"]["amota"] == {"car": car} and summary["amota"] == car


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "base", "config", "key"),
    [
        (detection, NuScenesEval, "detection_cvpr_2019", "nd_score"),
        (tracking, TrackingEval, "tracking_nips_2019", "amota"),
    ],
)
def test_main_reports_what_a_subclass_evaluates(make, base, config, key, tmp_path, capsys):
    class Fixed(base):
        def evaluate(self):
            metrics, details = super().evaluate()
            setattr(metrics, key, 0.125)
            return metrics, details

    summary = make(config_factory(config), tmp_path, Fixed).main()
    assert summary[key] == load(tmp_path / "metrics_summary.json")[key] == 0.125
    assert "use_lidar" in summary["meta"]
    assert base is TrackingEval or "NDS: 0.1250\n" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("command", "make", "config"),
    [
        (("nuscenes", *NUSCENES), detection, "detection_cvpr_2019"),
        (("nuscenes-tracking", *NUSCENES_TRACKING), tracking, "tracking_nips_2019"),
    ],
)
def test_the_command_writes_the_files_of_the_drop_in(command, make, config, tmp_path):
    make(config_factory(config), tmp_path / "class").main()
    scored(*command, "--devkit-json", tmp_path / "command")
    for file in ("metrics_summary.json", "metrics_details.json"):
        ours, theirs = (load(tmp_path / folder / file) for folder in ("command", "class"))
        theirs.pop("meta", None)
        assert flat(ours | {"eval_time": 0}) == flat(theirs | {"eval_time": 0})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_devkit_s_table_and_its_spelling_of_whole_thresholds(tmp_path, capsys):
    config = config_factory("detection_cvpr_2019")
    config.dist_ths = [1, 2, 4.0]
    summary = detection(config, tmp_path).main()
    assert list(load(tmp_path / "metrics_summary.json")["label_aps"]["car"]) == ["1", "2", "4.0"]
    assert "car:1" in load(tmp_path / "metrics_details.json")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    figures = summary["mean_dist_aps"]["car"], *summary["label_tp_errors"]["car"].values()
    assert ["car", *(f"{figure:.3f}" for figure in figures)] in rows


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_box_at_infinity_is_out_of_range(tmp_path):
    document, config = load(NUSCENES[1]), config_factory("detection_cvpr_2019")
    boxes = next(filter(None, document["results"].values()))
    boxes.append(boxes[0] | {"translation": [-math.inf, 0, 0], "size": [math.inf, 1, 1]})
    results = write(tmp_path / "results.json", json.dumps(document))
    summary = NuScenesEval(NUSC, config, results, "val", tmp_path, False).main()
    assert summary["nd_score"] == detection(config, tmp_path).main()["nd_score"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_sums_over_no_class_are_0(tmp_path):
    document = load(NUSCENES_TRACKING[1])
    token, (box, *_) = next(item for item in document["results"].items() if item[1])
    moved = box | {"translation": [value + 3.1 for value in box["translation"]]}
    document["results"] = {sample: [] for sample in document["results"]} | {token: [moved]}
    results, config = write(tmp_path / "r.json", json.dumps(document)), "tracking_nips_2019"
    data = NUSC.version, NUSC.dataroot, False
    summary = TrackingEval(config_factory(config), results, "val", tmp_path, *data).main()
    assert [summary[name] for name in ("amota", "fp", "ids", "frag")] == [0, 0, 0, 0]


def test_the_devkit_s_boxes_are_refused_and_its_distance_is_there(tmp_path):
    scorer = detection(config_factory("detection_cvpr_2019"), tmp_path)
    with pytest.raises(detbench.DetbenchError, match="--subset"):
        scorer.gt_boxes.boxes.clear()
    with pytest.raises(detbench.DetbenchError, match="--subset"):
        scorer.pred_boxes = []
    boxes = (SimpleNamespace(translation=place) for place in ([0, 0, 0], [3, 4, 9]))
    assert scorer.cfg.dist_fcn_callable(*boxes) == 5


def test_install_replaces_the_classes_in_the_devkit_s_module(monkeypatch):
    module = ModuleType("nuscenes.eval.detection.evaluate")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    install()
    assert module.NuScenesEval is NuScenesEval
