"""Every reader under every protocol that it has the columns for, against arrays of its boxes."""

import re
import warnings
from functools import cache

import pytest
from every_format import CLASSES, FRAMES, HEIGHT, WIDTH, WRITERS, camera_table, records, video
from support import MOTS, NUSCENES, close, write

import detbench
from detbench import Boxes, DetbenchError, Layout
from detbench.benchmarks.formats import FORMATS

LABELS, RESULTS = video()
# What each needs, its options, and the figures to compare.
PROTOCOLS = {
    "voc": ("image", {}, r"all/AP_all"),
    "coco": ("image", {}, r"all/(AP|AP75|AR100)"),
    "kitti 2D": ("image", {}, r"Pedestrian/bbox/moderate/AP_all"),
    "dota": ("quad", {}, r"all/AP(_all|50_95)"),
    "kitti 3D": ("solid", {"no_levels": True}, r"Pedestrian/(3d|bev)/all/AP_all"),
    "nuscenes": ("solid", {"classes": ["pedestrian"]}, r"pedestrian/(AP|ATE|ASE|AOE)"),
    "waymo": ("solid", {}, r"Pedestrian/L2/APH?"),
    "argoverse2": ("solid", {"no_roi": True}, r"PEDESTRIAN/(AP|CDS)"),
    "mot": ("image id", {}, r"pedestrian/COMBINED/(HOTA|MOTA|IDF1|IDSW)"),
    "mot py-motmetrics": ("image id", {"protocol": "motmetrics"}, r".*/COMBINED/(MOTA|IDF1|IDSW)"),
    "bdd100k": ("image id", {}, r"pedestrian/COMBINED/(MOTA|IDF1|IDSW)"),
    "kitti-tracking 2D": ("image id", {}, r"pedestrian/COMBINED/(HOTA|MOTA|IDF1|IDSW)"),
    "kitti-tracking 3D": ("solid id", {"protocol": "3d"}, r"pedestrian/COMBINED/(HOTA|IDSW)"),
    "kitti-tracking AB3DMOT": ("image solid id", {"protocol": "ab3dmot"}, r"pedestrian/sAMOTA"),
    "nuscenes-tracking": ("solid id", {"classes": ["pedestrian"]}, r"pedestrian/(AMOTA|IDS)"),
    "waymo-tracking": ("solid id", {}, r"Pedestrian/L2/(MOTA|MOTP)"),
}


def figures(protocol, gt, results, **more):
    _, options, keys = PROTOCOLS[protocol]
    metrics = detbench.evaluate(protocol.split()[0], gt, results, **options, **more).metrics
    return {key: value for key, value in metrics.items() if re.fullmatch(keys, key)}


@cache
def expected(protocol):
    """The figures of arrays, which no reader has touched."""
    needs = PROTOCOLS[protocol][0]

    def arrays(boxes, scored):
        columns = {"box2d": [b.image for b in boxes]} if "image" in needs else {}
        if "solid" in needs:
            columns["box3d"] = [(*b.camera[3:6], *b.camera[:3], b.camera[6]) for b in boxes]
        columns |= {"quad": [b.corners for b in boxes]} if "quad" in needs else {}
        columns |= {"id": [b.id for b in boxes]} if "id" in needs.split() else {}
        columns |= {"score": [b.score for b in boxes]} if scored else {}
        return Boxes.from_arrays([b.frame for b in boxes], "Pedestrian", frames=FRAMES, **columns)

    found = figures(protocol, arrays(LABELS, False), arrays(RESULTS, True))
    assert found and all(0 < value < 1 or value == int(value) > 0 for value in found.values())
    return found


def has_columns(writer, protocol):
    needs, has = set(PROTOCOLS[protocol][0].split()), set(writer.has.split())
    return needs <= has and ("tracks-only" not in has or "id" in needs)


def reading_options(writer, protocol, is_results, tmp_path):
    """What a format leaves unsaid: the names of its class numbers, and the image's size."""
    names = write(tmp_path / "classes.names", "\n".join(CLASSES))
    size = (WIDTH, HEIGHT) if "fractions" in writer.has else None
    if "tracks-only" in writer.has or protocol == "dota":
        listed = {"names": names} if protocol == "dota" and "numbered" in writer.has else {}
        return {"layout": Layout(image_size=size), **listed}
    if "numbered" in writer.has and (is_results or size):
        way = "score-last" if size and is_results else None
        return {"yolo": detbench.Yolo(way, names, image_size=size)}
    return {}


CASES = [
    (name, side, protocol)
    for name, writer in WRITERS.items()
    for side in writer.sides.split()
    for protocol in PROTOCOLS
]


def sides(name, side, protocol, tmp_path):
    """One side in this format, and the other as a table."""
    writer, is_results = WRITERS[name], side == "results"
    own = writer.write(tmp_path / "own", RESULTS if is_results else LABELS, is_results)
    table = WRITERS["csv of corners" if protocol == "dota" else "csv"].write
    table = camera_table if "camera" in writer.has and protocol != "dota" else table
    boxes = LABELS if is_results else RESULTS
    other = table(tmp_path / "other", boxes, not is_results)
    if name == protocol in ("waymo", "argoverse2"):
        # Their own files are paired by drive.
        other = [row | {"sequence": "video"} for row in records(boxes, not is_results)]
    return (other, own) if is_results else (own, other)


@pytest.mark.parametrize(
    ("name", "side", "protocol"), [case for case in CASES if has_columns(WRITERS[case[0]], case[2])]
)
def test_equal_boxes_give_equal_results(name, side, protocol, tmp_path):
    options = reading_options(WRITERS[name], protocol, side == "results", tmp_path)
    found = figures(protocol, *sides(name, side, protocol, tmp_path), **options)
    assert found == close(expected(protocol), 1e-6)


@pytest.mark.parametrize(
    ("name", "side", "protocol"),
    [
        (name, side, protocol)
        for name, side, protocol in CASES
        if protocol in ("voc", "dota", "waymo", "mot", "waymo-tracking")
        and not has_columns(WRITERS[name], protocol)
        and not ("tracks-only" in WRITERS[name].has and protocol == "voc")
    ],
)
def test_a_refused_file_is_pointed_to_a_command_that_takes_it(name, side, protocol, tmp_path):
    with pytest.raises(DetbenchError) as refusal:
        figures(protocol, *sides(name, side, protocol, tmp_path))
    # Rows of only numbers can pass for these benchmarks' own, and are refused for what they hold.
    if (name, protocol) not in [("mot", "dota"), ("ab3dmot", "mot")]:
        assert re.search("looks like|five numbers|no oriented box", str(refusal.value))
    for command in re.findall(r"`detbench ([a-z-]+)`", str(refusal.value)):
        [other] = {"kitti": ["kitti 3D"], "kitti-tracking": ["kitti-tracking 3D"]}.get(
            command, [command]
        )
        if "tracks-only" not in WRITERS[name].has or "id" in PROTOCOLS[other][0].split():
            options = reading_options(WRITERS[name], other, side == "results", tmp_path)
            assert figures(other, *sides(name, side, other, tmp_path), **options)


@pytest.mark.parametrize(("name", "side"), sorted({case[:2] for case in CASES}))
def test_read_gives_a_table_that_scores_as_the_source_does(name, side, tmp_path):
    writer, is_results = WRITERS[name], side == "results"
    protocol = next(p for p in ("kitti 3D", "dota", "voc", "mot") if has_columns(writer, p))
    protocol = "voc" if name == "cvat" else protocol
    pair = list(sides(name, side, protocol, tmp_path))
    options = reading_options(writer, protocol, is_results, tmp_path)
    if "numbered" in writer.has and is_results and name != "yolo-obb":
        options = {"yolo": options["yolo"]} if "yolo" in options else {}
    if name in ("yolo", "coco", "pixel results") and is_results:
        options["gt"] = pair[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pair[is_results] = table = detbench.read(
            pair[is_results],
            **{k: v for k, v in options.items() if k != "names" or name == "yolo-obb"},
        )
    assert table["class"].null_count + len(RESULTS if is_results else LABELS) == len(table)
    assert ("score" in table.column_names) == is_results
    assert figures(protocol, *pair) == close(expected(protocol), 1e-6)


def test_every_format_of_the_registry_is_tested():
    # These two have no form that holds the video, and have tests of their own below.
    assert {writer.format for writer in WRITERS.values()} | {"mots", "nuscenes"} == FORMATS.keys()


def test_masks_serve_as_a_table_and_as_boxes():
    tables = [detbench.read(path) for path in MOTS]
    assert detbench.evaluate("mots", *tables).metrics == detbench.evaluate("mots", *MOTS).metrics
    boxes = [table.drop_columns(["mask"]).replace_schema_metadata() for table in tables]
    assert detbench.evaluate("mot", *MOTS).metrics == detbench.evaluate("mot", *boxes).metrics


def test_nuscenes_results_serve_as_a_table_and_only_under_its_own_rules():
    table = detbench.read(NUSCENES[1])
    assert detbench.evaluate("nuscenes", NUSCENES[0], table).metrics == close(
        detbench.evaluate("nuscenes", *NUSCENES).metrics
    )
    with pytest.raises(DetbenchError, match="map's frame"):
        detbench.evaluate("kitti", *NUSCENES)


@pytest.mark.parametrize("protocol", [name for name in PROTOCOLS if name != "dota"])
def test_one_table_with_sequences_serves_every_command(protocol):
    """Two copies of the video, whose frames have the same numbers, give the same ratios."""
    tables = [
        [row | {"video": video} for video in ("0001", "0002") for row in records(boxes, scored)]
        for boxes, scored in ((LABELS, False), (RESULTS, True))
    ]
    ratios = {key: value for key, value in expected(protocol).items() if value < 1}
    found = figures(protocol, *tables)
    # Sampling a curve at the scores of twice as many boxes may move it a little.
    is_sampled = protocol in ("nuscenes", "argoverse2", "nuscenes-tracking") or "AB3" in protocol
    assert {key: found[key] for key in ratios} == close(ratios, 0.03 if is_sampled else 1e-6)
