"""The compiled scan of Waymo's messages, against the protobuf library."""

import gzip
import tarfile

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from support import ARGOVERSE2, COCO, WAYMO, refusal, scored, write
from waymo_files import LidarObjects, Objects, Submission

from detbench import DetbenchError
from detbench.base import limits
from detbench.formats import waymo
from detbench.formats.folders import Member
from detbench.formats.waymo import Wanted, read_objects

GT, RESULTS = WAYMO
SIDES = ("x", "y", "z", "length", "width", "height", "heading")


def scan(data, wanted):
    def pieces(size):
        return (data[at : at + size] for at in range(0, len(data), size))

    frames, columns = read_objects([Member("a", "a", lambda: data, pieces)], wanted)
    columns = {name: values[np.argsort(columns["row"])] for name, values in columns.items()}
    numbers = np.column_stack([columns[name] for name in ("type", "level", "points", "zone")])
    rest = columns["box3d"].view(np.int64).tolist(), map(repr, columns["score"].tolist())
    return list(zip([frames[at] for at in columns["frame"]], numbers.tolist(), *rest, strict=True))


def by_the_library(data, wanted):
    rows = []
    for each in (Objects if wanted.camera_labels else LidarObjects).FromString(data).objects:
        label, key = each.label, (each.context.decode(errors="backslashreplace"), each.time)
        box = label.synced if wanted.camera_labels else label.box
        points = label.top_points if wanted.camera_labels else label.points
        level = label.tracking_level if wanted.tracks else label.level
        sides = np.array([getattr(box, side) for side in SIDES]).view(np.int64).tolist()
        score = "inf" if np.isnan(each.score) else repr(each.score)
        own = [label.type, level, points, each.zone]
        key += (0 if wanted.tracks else each.camera,)
        rows.append((key, own, sides, score if each.HasField("score") else "nan"))
    return rows


def random_message(random):
    objects = Objects()
    for _ in range(3):
        each = objects.objects.add(
            label={"box": dict(zip(SIDES, random.normal(size=7), strict=True))}
        )
        label = {"type": 4, "level": 2, "tracking_level": 1, "id": b"a", "camera": b"FRONT"}
        label |= {
            "points": int(random.integers(-300, 300)),
            "top_points": 70000,
            "synced": {"z": 1},
        }
        own = {"score": random.random(), "zone": True, "context": b"segment-17", "camera": 5}
        own |= {"time": int(random.integers(-(2**63), 2**63))}
        each.MergeFrom(type(each)(**{k: v for k, v in own.items() if random.random() < 0.7}))
        each.label.MergeFrom(
            type(each.label)(**{k: v for k, v in label.items() if random.random() < 0.7})
        )
    objects.zones.append(b"polygon")
    return objects.SerializeToString()


@pytest.mark.parametrize("wanted", [Wanted(), Wanted(tracks=True), Wanted(camera_labels=True)])
def test_whatever_the_scan_accepts_the_library_reads_alike(wanted, monkeypatch):
    random, accepted = np.random.default_rng(1), 0
    monkeypatch.setattr(waymo, "_ROWS_PER_SCAN", 2)
    for _ in range(30):
        whole = random_message(random)
        monkeypatch.setattr(waymo, "_PIECE", int(random.integers(40, 400)))
        assert scan(whole, wanted) == by_the_library(whole, wanted)
        for _ in range(25):
            at, noise = random.integers(len(whole)), random.bytes(random.integers(3))
            data = whole[:at] + noise + whole[at + random.choice([len(noise), 1], p=[0.8, 0.2]) :]
            try:
                found = scan(data, wanted)
            except DetbenchError:
                continue
            assert found == by_the_library(data, wanted)
            accepted += 1
    assert accepted > 300


def test_a_file_is_refused_wherever_it_is_cut_within_an_object():
    whole = random_message(np.random.default_rng(2))
    for size in range(1, len(whole)):
        try:
            expected = by_the_library(whole[:size], Wanted())
        except DecodeError:
            with pytest.raises(DetbenchError, match="cut short"):
                scan(whole[:size], Wanted())
        else:
            assert scan(whole[:size], Wanted()) == expected


def test_unknown_fields_are_skipped_and_repeated_messages_merge():
    # A box with x = 1; then an unknown field 99, type 9, and a second box with y = 2.
    box = b"\x0a\x09\x09" + np.float64(1).tobytes()
    label = box + b"\x98\x06\x07" + b"\x18\x01\x18\x09" + b"\x0a\x09\x11" + np.float64(2).tobytes()
    data = bytes([10, len(label) + 2, 10, len(label)]) + label
    columns = read_objects([Member("a", "a", None, lambda _: iter([data]))], Wanted()).columns
    assert (columns["box3d"][0, :3].tolist(), columns["type"][0]) == ([1, 2, 0], 1)


def test_ids_are_equal_only_if_their_texts_are(tmp_path):
    texts = [
        b"7",
        b"07",
        b"7 ",
        b"",
        b"0",
        b"9" * 15,
        b"9" * 16,
        b"a" * 22,
        b"a" * 21 + b"b",
        b"\0",
    ]
    message = Objects(objects=[{"label": {"box": {}, "id": text}} for text in texts * 2])
    path = write(tmp_path / "a.bin", message.SerializeToString())
    ids = read_objects([Member("a", str(path))], Wanted(tracks=True)).columns["id"].tolist()
    assert ids[:10] == ids[10:] and len(set(ids)) == 10
    assert (ids[0], ids[4], ids[5]) == (7, 0, 10**15 - 1) and max(map(abs, ids)) < 2**53


def submission(objects, task=2):
    more = {"name": b"mine", "description": b"d" * 300, "account": b"me", "kind": 1, "latency": 0.1}
    return Submission(task=task, results={"objects": objects}, **more).SerializeToString()


def test_every_way_of_saving_the_results_scores_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(waymo, "_PIECE", 257)
    data, expected = RESULTS.read_bytes(), scored("waymo", *WAYMO)
    objects = list(Objects.FromString(data).objects)
    for shard in range(3):
        write(tmp_path / f"shards/model{shard}", submission(objects[shard::3]))
    with tarfile.open(tmp_path / "upload.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "shards", "tmp/my_model")
    by_score = Objects(objects=sorted(objects, key=lambda each: each.score)).SerializeToString()
    for path in (
        write(tmp_path / "a.bin.gz", gzip.compress(data)),
        write(tmp_path / "submission.bin", submission(objects)),
        write(tmp_path / "ranked/results.bin", by_score).parent,
        tmp_path / "shards",
        tmp_path / "upload.tar.gz",
    ):
        assert scored("waymo", GT, path) == expected


@pytest.mark.parametrize("prefix", ["model", "epoch30", "voxel_0.1_"])
@pytest.mark.parametrize(
    ("shards", "lacking"),
    [
        (range(12), None),
        (range(4), None),
        ([1, 2, 3], 0),
        ([3], 0),
        ([0, 1, 3], 2),
        (range(1, 12), 0),
    ],
)
def test_a_submission_needs_every_shard(prefix, shards, lacking, tmp_path):
    objects = list(Objects.FromString(RESULTS.read_bytes()).objects)
    for shard in shards:
        write(tmp_path / f"{prefix}{shard}", submission(objects[shard :: max(shards) + 1]))
    if lacking is None:
        assert scored("waymo", GT, tmp_path) == scored("waymo", *WAYMO)
    else:
        assert f"lacks shard {lacking} " in refusal("waymo", GT, tmp_path)


def test_what_is_not_a_whole_message_gets_no_score(tmp_path):
    data = RESULTS.read_bytes()
    objects = list(Objects.FromString(data).objects)
    last = len(Objects(objects=objects[-1:]).SerializeToString())
    bare = Submission(results={"objects": objects}).SerializeToString()
    for content, words in [
        (b"", "holds no objects"),
        (data[:-5], "cut short"),
        (bare[:-last], "cut short"),
        (data[:500] + bytes(50) + data[550:], "not a whole Waymo"),
        (gzip.compress(data), "not a whole Waymo"),
        (submission(objects, task=1), "image boxes"),
        (b"\x0a\x02\x20\x01", "cannot be read"),
        (b"\x0a\x00", "without a box"),
        (b"\x0a\xff\xff\xff\xff\x07" + data, "impossible length"),
        (b"\x80\x04pickled", "pickle"),
        (COCO[1].read_bytes(), "JSON"),
        (ARGOVERSE2[1].read_bytes(), "no sequence in common"),
        (b"\nCar 0 0 0 1 2 3 4\n" * 20, "not a whole Waymo"),
    ]:
        assert words in refusal("waymo", GT, write(tmp_path / "results.bin", content))
    assert "give one .bin file" in refusal("waymo", GT, GT.parent)
    assert "no such file" in refusal("waymo", GT, tmp_path / "absent.bin")


def test_the_limit_on_objects(monkeypatch):
    monkeypatch.setattr(limits, "OBJECTS_PER_FILE", 100)
    assert "limit of 100 objects" in refusal("waymo", *WAYMO)
