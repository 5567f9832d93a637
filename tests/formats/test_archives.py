"""Tars and zips, and file names in odd encodings."""

import gzip
import os
import shutil
import tarfile
import zipfile

import pytest
from support import KITTI, MOT, load, refusal, require, run, scored, write

import detbench
from detbench.base import limits
from detbench.formats.folders import open_folder

TRACK = "1,1,0,0,9,9\n2,1,0,0,9,9\n"


def contents(path):
    with open_folder(path) as folder:
        return {member.name: member.read() for member in reversed(folder.members)}


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "xztar"])
def test_a_tar_scores_as_its_folder_does(kind, tmp_path):
    for benchmark, folders in (("kitti", KITTI), ("mot", MOT)):
        tars = [shutil.make_archive(tmp_path / each.name, kind, each) for each in folders]
        assert scored(benchmark, *tars)["metrics"] == scored(benchmark, *folders)["metrics"]


def test_a_tar_has_links_and_stray_entries(tmp_path):
    os.link(write(tmp_path / "in/a.txt", "one"), tmp_path / "in/b.txt")
    (tmp_path / "in/c.txt").symlink_to("a.txt")
    write(tmp_path / "in/._a.txt", "stray")
    tar = shutil.make_archive(tmp_path / "out/in", "gztar", tmp_path / "in")
    expected = dict.fromkeys(["a.txt", "b.txt", "c.txt"], b"one")
    assert contents(tar) == contents(tmp_path / "out") == expected
    write(tmp_path / "out/results.json", "[]")
    with open_folder(tmp_path / "out") as folder:
        assert folder.ending(".json")


def test_a_tar_is_refused_at_the_header_that_passes_a_limit(tmp_path, monkeypatch):
    info = tarfile.TarInfo("huge.txt")
    info.size = limits.FILE_BYTES + 1
    # No data follows the header, so reading on would give another error.
    with pytest.raises(detbench.DetbenchError, match=r"huge\.txt holds more than 1 GiB"):
        contents(write(tmp_path / "a.tgz", gzip.compress(info.tobuf())))
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 1000)
    tar = shutil.make_archive(tmp_path / "b", "gztar", KITTI[1])
    with pytest.raises(detbench.DetbenchError, match=r"b\.tar\.gz holds more than"):
        contents(tar)


def test_a_damaged_tar_is_never_read_in_part(tmp_path):
    whole = b"".join(tarfile.TarInfo(f"{name}.txt").tobuf() for name in "abc") + bytes(1024)
    assert len(contents(write(tmp_path / "whole.tar", whole))) == 3
    packed = gzip.compress(whole)
    for name, data in {
        "cut.tar": whole[:1024],
        "header.tar": whole[:512] + b"x" + whole[513:],
        "cut.tgz": packed[:-20],
        "checksum.tgz": packed[:-8] + bytes(4) + packed[-4:],
        "text.tar": b"not a tar",
    }.items():
        with pytest.raises(detbench.DetbenchError, match="cannot read"):
            contents(write(tmp_path / name, data))


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_zip_names_without_the_flag(encoding, tmp_path):
    name = "café.txt".encode(encoding)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("x" * len(name), "row")
    write(path, path.read_bytes().replace(b"x" * len(name), name))
    assert contents(path) == {"café.txt": b"row"}


@pytest.mark.parametrize("odd", ["file", "folder"])
def test_a_name_that_is_not_utf_8_reaches_every_output(odd, tmp_path):
    name = os.fsdecode("café".encode("latin-1"))
    folder, stem = (tmp_path, name) if odd == "file" else (tmp_path / name, "cafe")
    try:
        for side in ("gt", "m"):
            write(folder / side / f"{stem}.txt", TRACK)
    except OSError:
        require(False, "this file system takes only UTF-8 names")
    write(folder / "gt/other.txt", TRACK)
    write(folder / "m/other.txt", "")
    files = {"json": "a.json", "save": "a.run", "events": "a.csv", "html": "a.html"}
    outputs = [part for flag, file in files.items() for part in (f"--{flag}", folder / file)]
    run("mot", folder / "gt", folder / "m", "--name", name, *outputs)
    # Two of the four labels are found.
    assert load(folder / "a.json")["metrics"]["pedestrian/COMBINED/MOTA"] == 0.5
    assert detbench.load_run(folder / "a.run").metrics["pedestrian/COMBINED/MOTA"] == 0.5
    run("mot", write(tmp_path / f"{stem}.txt", TRACK), folder / f"m/{stem}.txt", *outputs)
    run("leaderboard", "mot", folder / "gt", f"{name}={folder / 'm'}", *outputs[:2])

    suite = '[datasets.d]\nbenchmark = "mot"\ngt = "gt"\n[models.m]\nresults.d = "m"'
    nightly = "nightly", write(folder / "suite.toml", suite), "--first-run", "--name", name
    write(folder / "m/other.txt", TRACK)
    for _ in range(2):
        assert scored(*nightly, "--html", folder / "a.html")["status"] == "pass"
    write(folder / "m" / f"{stem}.txt", "1,1,oops,0,9,9")
    assert "oops" in scored(*nightly, status=2)["entries"][0]["message"]
    assert "oops" in refusal("mot", folder / "gt", folder / "m")
    (folder / "m" / f"{stem}.txt").unlink()
    assert scored(*nightly, status=2)["entries"][0]["run"] == 4


@pytest.mark.parametrize("kind", ["zip", "gztar", "plain", "gzip"])
def test_a_streamed_file_may_pass_the_limit_on_whole_files(kind, tmp_path, monkeypatch):
    content = bytes(range(256)) * 4
    path = write(tmp_path / "data/table.json", content)
    if kind == "gzip":
        path = write(tmp_path / "table.json.gz", gzip.compress(content))
    elif kind != "plain":
        path = shutil.make_archive(tmp_path / "packed", kind, path.parent)
    monkeypatch.setattr(limits, "FILE_BYTES", 500)
    with open_folder(path, streamed=True) as folder:
        pieces = list(folder.members[0].pieces(300))
        assert b"".join(pieces) == content and max(map(len, pieces)) == 300
        monkeypatch.setattr(limits, "STREAMED_BYTES", 1000)
        with pytest.raises(detbench.DetbenchError, match="limit"):
            list(folder.members[0].pieces(300))
