"""A folder, its zip and its tar have one listing, and give one result."""

import gzip
import os
import random
import shutil
import stat
import tarfile
import warnings
import zipfile

import pytest
from support import ARGOVERSE2, COCO, MOT, NUSCENES, scored, write

import detbench
from detbench.base import limits
from detbench.formats.folders import open_folder

FOLDERS = ("", "a/", "a/b/", "c d/", "é/", ".git/", "a/.cache/", "__MACOSX/a/")
NAMES = ("1.txt", "2.txt", "3.txt.gz", "_4.txt", "LICENSE", ".DS_Store", "._1.txt", "é.json")


def contents(path):
    def read(member):
        try:
            assert b"".join(member.pieces(3)) == member.read()
            return member.read()
        except detbench.DetbenchError:
            return None

    with open_folder(path) as folder:
        return [(member.name, read(member)) for member in folder.members]


def walked(root):
    """What the operating system finds, by the rules of the manual."""
    found = []
    for folder, _, names in os.walk(root, followlinks=True):
        for path in (root / folder / name for name in names):
            name = path.relative_to(root).as_posix()
            if not any(part[0] == "." or part == "__MACOSX" for part in name.split("/")):
                data = path.read_bytes() if path.exists() else None
                data = gzip.decompress(data) if name.endswith(".gz") else data
                found.append((name.removesuffix(".gz"), data))
    return sorted(found)


def random_tree(root, rng):
    """Write files, some of them twice, and links. Yields each path as soon as it is written."""
    files = [rng.choice(FOLDERS) + rng.choice(NAMES) for _ in range(rng.randint(1, 25))]
    for name in [*files, *rng.sample(files, len(files) // 3)]:
        data = rng.randbytes(rng.randint(0, 9))
        yield write(root / name, gzip.compress(data) if name.endswith(".gz") else data)
    (links := root / "links").mkdir()
    yield links
    (root / "empty").mkdir()
    yield root / "empty"
    targets = [f"../{name}" for name in files if not name.endswith(".gz")]
    targets += ["../a", "../a/b/", "../.git", "../empty", "nowhere"]
    for number in range(rng.choice([0, 1, 6])):
        (links / f"to{number}").symlink_to(rng.choice(targets))
        targets += [f"to{number}", f"../links/./to{number}"]
        yield links / f"to{number}"


def add_to_zip(archive, path, name):
    info = zipfile.ZipInfo(name)
    if path.is_symlink():
        info.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(info, os.readlink(path))
    elif path.is_dir():
        archive.writestr(f"{name}/", b"")
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Duplicate name")
            archive.writestr(info, path.read_bytes())


@pytest.mark.parametrize("seed", range(60))
def test_random_trees(seed, tmp_path):
    rng, root = random.Random(seed), tmp_path / "tree"
    parent, kept = rng.choice(
        [("", ""), ("./", ""), ("../../", ""), ("/x/y/", "x/y/"), ("../top/", "top/")]
    )
    paths = tmp_path / "a.zip", tmp_path / "a.tgz"
    with zipfile.ZipFile(paths[0], "w") as zipped, tarfile.open(paths[1], "w:gz") as tarred:
        for path in random_tree(root, rng):
            name = parent + path.relative_to(root).as_posix()
            add_to_zip(zipped, path, name)
            tarred.add(path, name, recursive=False)
    expected = walked(root)
    assert contents(root) == expected
    for archive in paths:
        assert contents(archive) == [(kept + name, data) for name, data in expected]


def in_three_ways(folder):
    return [folder, *(shutil.make_archive(folder, kind, folder) for kind in ("zip", "gztar"))]


def test_an_updated_tar_gives_the_later_labels(tmp_path):
    with tarfile.open(tmp_path / "gt.tar", "w") as archive:
        archive.add(write(tmp_path / "old", "1,1,0,0,9,9,1,1,1\n"), "gt/street-1/gt/gt.txt")
        archive.add(MOT[0], "gt")
    assert scored("mot", tmp_path / "gt.tar", MOT[1]) == scored("mot", *MOT)


def test_neither_a_file_nor_its_gzipped_namesake_is_read(tmp_path):
    write(tmp_path / "in/gt.txt", "new")
    write(tmp_path / "in/gt.txt.gz", gzip.compress(b"old"))
    write(tmp_path / "in/other.txt", "fine")
    for path in in_three_ways(tmp_path / "in"):
        assert contents(path) == [("gt.txt", None), ("gt.txt", None), ("other.txt", b"fine")]


def test_a_lone_zip_stands_for_what_holds_it_unless_such_data_lies_beside_it(tmp_path):
    write(tmp_path / "old/results.json", "[]")
    shutil.make_archive(tmp_path / "in/upload", "zip", tmp_path / "old")
    for path in in_three_ways(tmp_path / "in"):
        assert contents(path) == [("results.json", b"[]")]
    shutil.copy(COCO[1], tmp_path / "in")
    for path in in_three_ways(tmp_path / "in"):
        assert scored("coco", COCO[0], path) == scored("coco", *COCO)


def test_links_without_end_are_refused(tmp_path, monkeypatch):
    write(tmp_path / "in/a/1.txt", "")
    (tmp_path / "in/b").symlink_to("a")
    monkeypatch.setattr(limits, "LINKED_FILES", -1)
    with pytest.raises(detbench.DetbenchError, match="limit"):
        contents(shutil.make_archive(tmp_path / "wide", "tar", tmp_path / "in"))
    monkeypatch.undo()
    (tmp_path / "in/a/up").symlink_to(".")
    for path in (tmp_path / "in", shutil.make_archive(tmp_path / "deep", "tar", tmp_path / "in")):
        with pytest.raises(detbench.DetbenchError, match="deeper than the limit"):
            contents(path)


def test_an_archive_has_the_name_of_its_folder(tmp_path):
    log, version = min(ARGOVERSE2[0].iterdir()), next(NUSCENES[0].glob("v1.0*"))
    subset = "--subset", write(tmp_path / "logs.txt", log.name)
    for name, folder, rest in (
        ("argoverse2", log, (ARGOVERSE2[1], *subset)),
        ("nuscenes", version, NUSCENES[1:]),
    ):
        archive = shutil.make_archive(tmp_path / folder.name, "zip", folder)
        assert scored(name, archive, *rest) == scored(name, folder, *rest)


def test_a_gzipped_log_is_not_passed_over(tmp_path):
    shutil.copytree(ARGOVERSE2[0], tmp_path / "val", copy_function=shutil.copyfile)
    table = min(tmp_path.glob("val/*/annotations.feather"))
    write(table.with_suffix(".feather.gz"), gzip.compress(table.read_bytes()))
    table.unlink()
    for path in in_three_ways(tmp_path / "val"):
        assert scored("argoverse2", path, ARGOVERSE2[1]) == scored("argoverse2", *ARGOVERSE2)
