"""Ledgers reduced on the workers give what one process gives, to the last bit."""

import json
import pickle
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    ARGOVERSE2,
    COCO,
    DOTA,
    KITTI,
    LVIS,
    NUSCENES,
    VOC,
    WAYMO,
    refusal,
    run,
    scored,
    write,
)

import detbench
from detbench.base import parallel
from detbench.benchmarks import registry
from detbench.benchmarks.voc.benchmark import Voc
from detbench.cluster import exchange, reduction, workers
from detbench.core.detection.rules import DetectionRules
from detbench.pipeline import units

# By protocol: the sample files, the options, and a slice.
PROTOCOLS = {
    "kitti": (KITTI, {}, "distance=0,25,900"),
    "coco": (COCO, {}, "size=0,60"),
    "voc": (VOC, {}, "size=0,60,9000"),
    "nuscenes": (NUSCENES, {}, "distance=0,25,900"),
    "waymo": (WAYMO, {}, "distance=0,25,900"),
    "waymo/camera-only": (WAYMO, {"camera_only": True}, "distance=30"),
    "argoverse2": (ARGOVERSE2, {}, "distance=0,25,900"),
    "dota": (DOTA, {}, "size=0,60"),
    "lvis/standard": (LVIS, {}, "size=60"),
}
SCORES = {
    "distinct": lambda random, size: random.random(size),
    "three values": lambda random, size: random.choice([0.0, 0.5, 0.9], size),
    "all equal": lambda random, size: np.ones(size),
}
CLUSTER = {"scheduler": "stand-in", "keep_ledger": False}


class AtOnce:
    """A cluster that runs each task as it is submitted. Its futures are the pickled outcomes."""

    def submit(self, task, *inputs, urgent=False):
        outcome = pickle.loads(pickle.dumps(task))(*map(pickle.loads, inputs))
        return pickle.dumps(outcome)

    def shared(self, value):
        return pickle.dumps(value)

    def finished(self, futures):
        return iter(futures)

    def outcomes(self, futures):
        return map(pickle.loads, futures)


@pytest.fixture(autouse=True)
def cluster(monkeypatch):
    monkeypatch.setattr(units, "SHARD_ROWS", 60)
    monkeypatch.setattr(exchange, "PIECE_ROWS", 12)
    monkeypatch.setattr(exchange, "FAN_OUT", 3)
    monkeypatch.setattr(workers, "connected", lambda address: nullcontext(stand_in))
    stand_in = AtOnce()
    return stand_in


@pytest.fixture
def parquet(converted, cluster, monkeypatch):
    def of(protocol):
        # Its sample is much the largest.
        if protocol == "kitti":
            monkeypatch.setattr(units, "SHARD_ROWS", 200)
            monkeypatch.setattr(exchange, "PIECE_ROWS", 60)
        return converted(protocol)

    return of


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    made = {}

    def of(protocol):
        if protocol not in made:
            (gt, results), options, _ = PROTOCOLS[protocol]
            name, folder = protocol.partition("/")[0], tmp_path_factory.mktemp("parquet")
            made[protocol] = paths = folder / "gt.parquet", folder / "results.parquet"
            run("convert", name, "gt", gt, paths[0], *["--camera-only"] * bool(options))
            run("convert", name, "results", results, paths[1], "--gt", gt)
        return made[protocol]

    return of


def replaced(table, name, values):
    column = pa.array(values, table[name].type, mask=table["class"].is_null().to_numpy(False))
    return table.set_column(table.column_names.index(name), name, column)


def shaken(paths, folder, scores, seed):
    """With duplicates and wrong classes, a class without labels and another without results."""
    random, (gt, results) = np.random.default_rng(seed), map(pq.read_table, paths)
    rows = np.arange(len(results))
    results = results.take(np.sort(np.append(rows, random.choice(rows, len(rows) // 2))))
    names = np.array(results["class"].to_pylist(), object)
    known, sizes = np.unique(names[np.not_equal(names, None)], return_counts=True)
    rarest, second = known[np.argsort(sizes, kind="stable")[:2]]
    names = np.where(random.random(len(names)) < 0.15, random.choice(known, len(names)), names)
    results = replaced(results, "class", np.where(names == second, rarest, names))
    results = replaced(results, "score", SCORES[scores](random, len(results)))
    pq.write_table(results, folder / "results.parquet")
    pq.write_table(gt.filter(np.array(gt["class"].to_pylist()) != rarest), folder / "gt.parquet")
    return folder / "gt.parquet", folder / "results.parquet"


def assert_same(found, expected):
    assert found.totals and not found.ledgers
    found, expected = detbench.explain(found), detbench.explain(expected)
    assert json.loads(found.to_json()) == json.loads(expected.to_json())
    assert (found.to_json(), str(found)) == (expected.to_json(), str(expected))


def test_every_detection_protocol_with_shards_is_tried():
    protocols = [registry.find(name).protocols.items() for name in registry.MODULES]
    assert set(PROTOCOLS) | {"toy"} == {
        protocol
        for own in protocols
        for protocol, rules in own
        if issubclass(rules, DetectionRules) and "shards" not in rules.unsupported
    }


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.slow
def test_a_reduced_run_equals_one_process(protocol, scores, parquet, tmp_path, monkeypatch):
    name, (_, options, slices) = protocol.partition("/")[0], PROTOCOLS[protocol]
    paths = shaken(parquet(protocol), tmp_path, scores, seed=len(protocol))
    options = options | {"as_is": True, "slices": [slices] * (scores == "three values")}
    found = detbench.evaluate(name, *paths, **options, **CLUSTER)
    assert found.totals.class_sizes()[0].max() > exchange.PIECE_ROWS
    assert_same(found, detbench.evaluate(name, *paths, **options))
    monkeypatch.setattr(units, "SHARD_ROWS", 10**9)
    assert found.metrics == detbench.evaluate(name, *paths, **options).metrics


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_samples_score_as_their_files_do(protocol, parquet, monkeypatch):
    name, (files, options, _) = protocol.partition("/")[0], PROTOCOLS[protocol]
    # So that few rows are sampled, as in a large run.
    monkeypatch.setattr(exchange, "SAMPLES_OF_A_PIECE", 4)
    found = detbench.evaluate(name, *parquet(protocol), **options, **CLUSTER)
    assert found.metrics == detbench.evaluate(name, *files, **options).metrics


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_results_without_a_box(protocol, parquet, tmp_path):
    name, options = protocol.partition("/")[0], PROTOCOLS[protocol][1]
    gt, results = parquet(protocol)
    table = pq.read_table(results)
    marks = {n: pa.nulls(len(table), table[n].type) for n in table.column_names}
    marks = pa.table(marks | {"frame": table["frame"]}, schema=table.schema)
    pq.write_table(marks, tmp_path / "none.parquet")
    paths = gt, tmp_path / "none.parquet"
    found = detbench.evaluate(name, *paths, **options, **CLUSTER)
    assert found.to_json() == detbench.evaluate(name, *paths, **options).to_json()


def test_kitti_s_mean_over_custom_classes(parquet, tmp_path):
    paths = shaken(parquet("kitti"), tmp_path, "three values", seed=1)
    classes = {name: {"iou": 0.5} for name in ("Car", "Van", "Pedestrian", "Cyclist", "Unicorn")}
    options = {"config": {"classes": classes}, "slices": ["distance=30"], "as_is": True}
    found = detbench.evaluate("kitti", *paths, **options, **CLUSTER)
    assert found.metrics["all/3d/moderate/AP_R40"] is not None
    assert_same(found, detbench.evaluate("kitti", *paths, **options))


def test_equal_scores_in_one_class_still_make_small_pieces(parquet, tmp_path, monkeypatch):
    def watched(*arguments):
        pieces.extend(ranked := ranked_pieces(*arguments))
        return ranked

    pieces, ranked_pieces = [], exchange.ranked_pieces
    monkeypatch.setattr(exchange, "ranked_pieces", watched)
    paths = shaken(parquet("kitti"), tmp_path, "all equal", seed=0)
    found = detbench.evaluate("kitti", *paths, as_is=True, **CLUSTER)
    assert found.totals.class_sizes()[0].max() > 5 * exchange.PIECE_ROWS
    assert max(len(pickle.loads(piece)["score"]) for piece in pieces) < 1.5 * exchange.PIECE_ROWS


def test_each_stage_shows_progress(parquet):
    stages = []

    def show(outcomes, total, label):
        outcomes = list(outcomes)
        stages.append((label, len(outcomes) == total > 1))
        return outcomes

    token = parallel.progress.set(show)
    try:
        detbench.evaluate("voc", *parquet("voc"), **CLUSTER)
    finally:
        parallel.progress.reset(token)
    assert stages == [("shards", True), ("ranking", True), ("summing", True)]


def test_the_command_reduces_unless_an_output_needs_the_ledger(parquet, tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "ranked_pieces", sorts := Mock(wraps=exchange.ranked_pieces))
    command, remotely = ["voc", *parquet("voc")], ["--scheduler", "stand-in"]
    assert scored(*command, *remotely, "--explain") == scored(*command, "--explain")
    assert sorts.called
    sorts.reset_mock()
    for flags in (["--interval", "--resamples", 100], ["--cutoff", 0.5]):
        assert scored(*command, *remotely, *flags) == scored(*command, *flags)
    for flag, name in (("--save", "a.run"), ("--curves", "a.csv"), ("--html", "a.html")):
        run(*command, *remotely, flag, tmp_path / name)
        written = (tmp_path / name).read_bytes()
        run(*command, flag, tmp_path / name)
        assert written == (tmp_path / name).read_bytes()
    assert not sorts.called


def test_python_gathers_the_ledger_if_there_is_room(parquet, monkeypatch):
    paths = parquet("voc")
    expected = detbench.evaluate("voc", *paths)
    found = detbench.evaluate("voc", *paths, scheduler="stand-in")
    assert found.intervals(resamples=100) == expected.intervals(resamples=100)
    monkeypatch.setattr(reduction, "client_memory", lambda: 1000)
    assert_same(detbench.evaluate("voc", *paths, scheduler="stand-in"), expected)
    assert "whole ledger would take" in refusal("voc", *paths, "--scheduler", "x", "--interval")
    with pytest.raises(detbench.DetbenchError, match="keep_ledger must be"):
        detbench.evaluate("voc", *paths, keep_ledger="no")


def test_rules_without_measures_are_gathered(parquet, monkeypatch):
    monkeypatch.setattr(Voc, "curve_specs", DetectionRules.curve_specs)
    assert detbench.evaluate("voc", *parquet("voc"), **CLUSTER).ledgers


def test_a_reduced_result_refuses_what_it_cannot_know(parquet, tmp_path):
    whole, name = detbench.evaluate("kitti", *parquet("kitti")), "Car/3d/moderate"
    found = pickle.loads(pickle.dumps(detbench.evaluate("kitti", *parquet("kitti"), **CLUSTER)))
    assert found.counts(name) == whole.counts(name)
    for ask in (
        lambda: found.curve(name),
        lambda: found.counts(name, 0.5),
        lambda: found.intervals(),
        lambda: found.table("cutoffs"),
        lambda: found.table("frames"),
        lambda: found.totals.curves(),
        lambda: detbench.explain(found, cutoff=0.5),
        lambda: detbench.write_plots(found, tmp_path),
    ):
        with pytest.raises(detbench.DetbenchError, match=r"reduced on (a|the) cluster"):
            ask()


def test_a_reduced_result_is_saved_compared_and_reported(parquet, tmp_path):
    whole = detbench.evaluate("kitti", *parquet("kitti"))
    found = detbench.evaluate("kitti", *parquet("kitti"), **CLUSTER)
    for place, result in enumerate((found, detbench.explain(found))):
        detbench.save_run(result, tmp_path / "a.run")
        loaded = detbench.load_run(tmp_path / "a.run")
        assert (loaded.to_json(), str(loaded)) == (result.to_json(), str(result))
        for each in (result, loaded):
            detbench.write_html(each, tmp_path / "a.html")
            has_errors = "Errors by cause" in (tmp_path / "a.html").read_text()
            assert has_errors == (each is result or bool(place))
    for pair in ((whole, found), (loaded, whole), (loaded, found)):
        comparison = detbench.compare(*pair)
        assert {(each.delta, each.low) for each in comparison.changes.values()} == {(0, None)}
        assert "reduced on a cluster" in str(comparison)
        detbench.write_html(comparison, tmp_path / "b.html")


def test_a_nightly_without_room_still_gates(parquet, tmp_path, monkeypatch):
    monkeypatch.setattr(reduction, "client_memory", lambda: 1000)
    gt, results = parquet("voc")
    worse = shaken((gt, results), tmp_path, "distinct", seed=0)[1]
    write(tmp_path / "gate.toml", '[[rule]]\nmetric = "all/AP_all"\nmax_drop = 0.01')
    for path, status in ((results, 0), (results, 0), (worse, 1)):
        suite = f"gate = 'gate.toml'\n[datasets.d]\nbenchmark = 'voc'\ngt = '{gt}'\n"
        suite += f"[models.m]\nresults.d = '{path}'"
        run(
            "nightly",
            write(tmp_path / "suite.toml", suite),
            "--scheduler",
            "x",
            "--first-run",
            status=status,
        )
