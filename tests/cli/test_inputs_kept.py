"""No command writes over anything that it reads."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import COCO, KITTI, MOT, ROOT, SAMPLES, load, refusal, require, run, write

import detbench

SUITE = """
gate = "gate.toml"
[datasets.d]
benchmark = "kitti"
gt = "labels"
groups = "drives.csv"
options = { split = "val.txt", slices = ["tags=tags.csv"] }
[models.m]
results.d = "found"
"""
READ_BY_THE_SUITE = [
    "labels/000001.txt",
    "found/000001.txt",
    "gate.toml",
    "drives.csv",
    "val.txt",
    "tags.csv",
]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source, name in zip([*KITTI, *MOT], ["labels", "found", "gt", "m"], strict=True):
        shutil.copytree(source, name)
    for name in ("tags.csv", "drives.csv", "val.txt"):
        shutil.copy(SAMPLES / "kitti" / name, name)
    shutil.copy(COCO[0], "gt.json")
    write(tmp_path / "d/results.json", COCO[1].read_bytes())
    write(tmp_path / "gate.toml", '[[rule]]\nmetric = "Car/3d/moderate/AP_R40"\nmin = 0')
    write(tmp_path / "suite.toml", SUITE)


def assert_refused(command, words="also an input"):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = contents()
    assert words in refusal(*command.split())
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "coco gt.json d --json d/results.json",
        "coco gt.json d --json new.json --save ./m/../gt.json",
        "leaderboard coco gt.json mine=d/results.json --json d/results.json",
        "kitti labels found --slice tags=tags.csv --json new.json --objects tags.csv",
        "kitti labels found --split val.txt --json val.txt",
        "kitti labels found --jobs 2 --devkit-stats stats --json found/000047.txt",
        "mot gt m --jobs 2 --events m/street-1.txt",
        "compare a.run b.run --gate gate.toml --markdown gate.toml",
        "compare a.run b.run --groups drives.csv --json drives.csv",
        "nightly suite.toml --json history.sqlite",
        *(f"nightly suite.toml --json {path}" for path in READ_BY_THE_SUITE),
    ],
)
def test_an_output_onto_an_input_is_refused_and_nothing_is_written(command):
    assert_refused(command)


@pytest.mark.parametrize("fault", ["gait = 1", "not TOML"])
def test_a_broken_suite_keeps_its_inputs_too(fault):
    write(Path("suite.toml"), f"{fault}\n{SUITE}")
    for path in READ_BY_THE_SUITE:
        assert_refused(f"nightly suite.toml --json {path}")


def test_a_mistyped_command_keeps_its_inputs_too():
    assert_refused("nightly --frist-run suite.toml --json found/000001.txt", "frist")
    assert_refused("compare a.run b.run --gat gate.toml --json gate.toml", "gat")


def test_links_are_seen_through():
    Path("alias.json").symlink_to("d/results.json")
    assert_refused("coco gt.json d --json alias.json")
    assert_refused("coco gt.json alias.json --json d/results.json")
    Path("m/street-1.txt").rename("kept.dat")
    Path("m/street-1.txt").symlink_to("../kept.dat")
    Path("latest").symlink_to("m")
    assert_refused("mot gt latest --json kept.dat")
    assert_refused("mot gt latest --json m/street-2.txt")


def test_archives_parquet_and_pictures_are_inputs():
    shutil.make_archive("packed/m", "gztar", "m")
    assert_refused("mot gt packed --json packed/m.tar.gz")
    run("convert", "mot", "results", "m", "set/part.parquet")
    assert_refused("mot gt set --events set/part.parquet")
    assert_refused("convert mot results set set/part.parquet")
    write(Path("pictures/000001.png"), "a picture")
    assert_refused(
        "kitti labels found --html a.html --pictures pictures --save pictures/000001.png"
    )


def test_two_outputs_cannot_share_a_path():
    assert_refused("mot gt m --json out --save ./out", "another output")
    run("mot", "gt", "m", "--json", os.devnull, "--save", os.devnull)


@pytest.mark.parametrize(
    "command",
    [
        "mot gt m --json m/scores.json --events m/events.csv",
        "kitti labels runs --devkit-stats runs",
        "nightly suite.toml --first-run --json found/night.json --reports found/reports",
    ],
)
def test_outputs_beside_the_inputs_can_be_written_again(command):
    shutil.copytree("found", "runs/data")
    run(*command.split())
    run(*command.split())


def test_the_record_ends_with_the_command():
    run("mot", "gt", "m", "--save", "a.run")
    run("compare", "a.run", "a.run", "--resamples", 0)
    detbench.save_run(detbench.load_run("a.run"), "a.run", labels={"name": "again"})
    assert detbench.load_run("a.run").labels == {"name": "again"}
    run("mot", "gt", "m", "--json", "a.run")
    assert "metrics" in load("a.run")


@pytest.mark.parametrize("command", ["mot gt m", "nightly suite.toml --first-run"])
def test_json_to_dev_stdout_is_appended_to_a_log(command):
    require(os.path.exists("/dev/stdout"), "there is no /dev/stdout")
    log = write(Path("log"), "earlier\n")
    with log.open("a") as stream:
        subprocess.run(
            [sys.executable, "-m", "detbench", *command.split(), "--json", "/dev/stdout"],
            stdout=stream,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            check=True,
        )
    first, _, rest = log.read_text().partition("\n")
    document, end = json.JSONDecoder().raw_decode(rest)
    assert (first, document["format"], document.get("error")) == ("earlier", 1, None)
    assert rest[end:].strip()


@pytest.mark.parametrize("flag", ["--html", "--save", "--objects"])
def test_a_dash_is_not_taken_for_the_name_of_a_file(flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "only --json takes -" in refusal("kitti", *KITTI, flag, "-")
    run("kitti", *KITTI, "--save", "a.run")
    assert "only --json takes -" in refusal("compare", "a.run", "a.run", "--html", "-")
    assert not (tmp_path / "-").exists()
