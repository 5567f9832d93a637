"""The conventions of labelling tools that a plain rectangle does not show."""

import json
import math

import numpy as np
import pytest
from support import close, codes, refusal, scored, write

import detbench
from detbench import DetbenchError

QUAD = [f"quad_{axis}{corner}" for corner in "1234" for axis in "xy"]
# A box 40 wide and 20 high around (100, 50), turned clockwise until its width is along (0.8, 0.6).
DEGREES = math.degrees(math.atan2(3, 4))
TURNED = [90, 30, 122, 54, 110, 70, 78, 46]


def boxes(path, *columns, **options):
    rows = detbench.read(path, **options).to_pylist()
    return [[row[name] for name in columns] for row in rows if row["class"]]


def studio(regions, **more):
    return {"data": {"img": "s3://b/a%20b.jpg?sig=1"}, "annotations": [{"result": regions, **more}]}


def region(kind="rectanglelabels", **value):
    return {"id": "r", "type": kind, "original_width": 200, "original_height": 100, "value": value}


def coco(**entry):
    listed = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "ship"}],
    }
    return json.dumps(listed | {"annotations": [{"image_id": 1, "category_id": 1, **entry}]})


CVAT_BOX = (
    f'<box frame="0" label="ship" xtl="80" ytl="40" xbr="120" ybr="60" rotation="{DEGREES}"/>'
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.xml", f'<annotations><track id="0" label="ship">{CVAT_BOX}</track></annotations>'),
        (
            "a.json",
            json.dumps(
                [
                    studio(
                        [
                            region(
                                x=45,
                                y=30,
                                width=20,
                                height=20,
                                rotation=DEGREES,
                                rectanglelabels=["ship"],
                            )
                        ]
                    )
                ]
            ),
        ),
        ("a.json", coco(bbox=[100, 50, 40, 20, -DEGREES])),
        ("a.json", coco(bbox=[80, 40, 40, 20], attributes={"rotation": DEGREES})),
        ("a.json", coco(bbox=[78, 30, 44, 40], segmentation=[TURNED])),
    ],
)
def test_each_tool_turns_a_box_in_its_own_way(name, text, tmp_path):
    stated = {"format": "oriented-json"} if "images" in text else {}
    assert boxes(write(tmp_path / name, text), *QUAD, **stated) == [close(TURNED, 1e-9)]


def test_a_turned_box_is_scored_as_it_is_or_by_the_upright_one_around_it(tmp_path):
    gt = write(
        tmp_path / "a.xml", f'<annotations><image name="a.jpg">{CVAT_BOX}</image></annotations>'
    )
    write(tmp_path / "turned/Task1_ship.txt", f"a 0.9 {' '.join(map(str, TURNED))}")
    write(tmp_path / "upright/Task2_ship.txt", "a 0.9 78 30 122 70")
    assert scored("dota", gt, tmp_path / "turned")["metrics"]["all/AP50_95"] == 1
    for results in ("turned", "upright"):
        assert scored("coco", gt, tmp_path / results)["metrics"]["all/AP"] == close(1)


def test_angles_that_may_be_radians_are_refused(tmp_path):
    gt = write(tmp_path / "a.json", coco(bbox=[100, 50, 40, 20, 0.64]))
    assert "four corners" in refusal("dota", gt, gt)


def test_cvat_counts_frames_from_0_and_motchallenge_from_1(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="{}" ytl="0" xbr="{}" ybr="90"/>'
    shapes = "".join(box.format(n, int(n == 2), 100 * n, 100 * n + 50) for n in range(3))
    track = f'<track id="0" label="person">{shapes}</track>'
    track += '<track id="1" label="lane"><polyline frame="0"/></track>'
    gt = write(tmp_path / "annotations.xml", f"<annotations>{track}</annotations>")
    results = write(tmp_path / "a.txt", "1,5,0,0,50,90,0.9\n2,5,100,0,50,90,0.8\n")
    tracked = scored("mot", gt, results)
    assert tracked["metrics"]["pedestrian/COMBINED/MOTA"] == 1
    assert tracked["rows"]["gt"] == {"read": 3, "scored": 2, "left_out": {"not a box": 1}}
    assert scored("voc", gt, results)["metrics"]["person/AP_all"] == 1


def test_labelme_gives_a_box_for_a_circle_and_a_polygon_and_none_for_a_line(tmp_path):
    shapes = [
        {"label": "a", "shape_type": "circle", "points": [[50, 50], [53, 54]]},
        {"label": "a", "shape_type": "polygon", "points": [[0, 0], [9, 2], [4, 8]]},
        {"label": "a", "shape_type": "line", "points": [[0, 0], [9, 2]]},
    ]
    write(tmp_path / "gt/a.json", json.dumps({"shapes": shapes}))
    with pytest.warns(UserWarning, match="1 shape of another kind: line"):
        assert boxes(tmp_path / "gt", "x1", "y1", "x2", "y2") == [[45, 45, 55, 55], [0, 0, 9, 8]]


def test_label_studio_scores_only_what_somebody_has_finished(tmp_path):
    box = {"x": 10, "y": 10, "width": 10, "height": 20}
    done = studio([region("rectangle", **box), region("labels", **box, labels=["jar"])])
    skipped = studio([], was_cancelled=True) | {"data": {"image": "c.jpg"}}
    path = write(tmp_path / "a.json", json.dumps([done, skipped]))
    assert detbench.read(path)["frame"].to_pylist() == ["/a b.jpg"]
    assert boxes(path, "class", "x1", "y1", "x2", "y2") == [["jar", 20, 10, 40, 30]]
    done["annotations"] *= 2
    with pytest.raises(DetbenchError, match="task 1: it has several annotations"):
        detbench.read(write(path, json.dumps([done])))


@pytest.mark.parametrize(
    ("written", "kind", "radians"),
    [
        (90, None, math.pi / 2),
        (-1, None, -1),
        (1, "centroid_abs", math.pi / 180),
        (1, "centroid_rel", 1),
        (1, None, None),
    ],
)
def test_labelclouds_angle_is_in_degrees_or_radians(written, kind, radians, tmp_path):
    item = {
        "name": "a",
        "centroid": dict.fromkeys("xyz", 1),
        "rotations": {"x": 0, "y": 0, "z": written},
    }
    item["dimensions"] = {"length": 4, "width": 2, "height": 1}
    write(tmp_path / "0.json", json.dumps({"filename": "0.pcd", "objects": [item]}))
    if kind:
        write(tmp_path / "_classes.json", json.dumps({"classes": [], "format": kind}))
    options = {}
    if radians is None:
        with pytest.raises(DetbenchError, match="could be either"):
            detbench.read(tmp_path)
        options, radians = {"layout": detbench.Layout(yaw_unit="radians")}, 1
    assert boxes(tmp_path, "l", "w", "h", "yaw", **options) == [
        close([4, 2, 1, -radians - np.pi / 2])
    ]


def test_sustechpoints_scenes_are_sequences(tmp_path):
    psr = {
        "position": {"x": 9, "y": 0, "z": 0},
        "scale": dict.fromkeys("xyz", 2),
        "rotation": dict.fromkeys("xyz", 0),
    }
    for scene in ("one", "two"):
        write(
            tmp_path / scene / "label/000000.json",
            json.dumps([{"obj_id": "1", "obj_type": "Car", "psr": psr}]),
        )
        write(tmp_path / scene / "label/000001.json", "[]")
        write(tmp_path / scene / "calib/camera/front.json", json.dumps({"extrinsic": [0] * 16}))
    result = scored("kitti-tracking", tmp_path, tmp_path)
    assert [result["metrics"][f"car/{scene}/HOTA"] for scene in ("one", "two")] == [1, 1]
    assert "only-3d" in codes(result)
