"""Calibrations, scans and projections on KITTI's own files, and the search of a data root."""

import io

import numpy as np
import pytest
from support import SAMPLES, write

from detbench import DetbenchError
from detbench.data import projection
from detbench.formats.folders import one_file, open_folder
from detbench.formats.sensors import DataRoot, Frames, read_calibration, read_scan

# The frame, its points, those in the image, the first point in the camera's frame, and its pixel.
SCANS = [
    ("000001", 120_268, 18_630, (-22.6796, -1.3689, 49.2694), (278.318, 152.802)),
    ("000002", 126_891, 20_210, (-0.1856, -2.1228, 78.5326), (608.404, 153.348)),
    ("000008", 17_238, 17_238, (-0.0356, -0.7875, 21.2905), (610.380, 146.157)),
]
# For each label, the points within it and the box around its projection.
LABELS = {
    "000001": [
        (70, 599.85, 157.34, 629.84, 189.85),
        (9, 387.88, 181.46, 423.77, 203.29),
        (18, 676.86, 164.16, 688.89, 194.10),
    ],
    "000002": [(1351, 806.23, 168.86, 995.75, 329.99), (67, 657.52, 189.82, 700.28, 223.72)],
    "000008": [
        (1424, 0.00, 191.33, 402.70, 374.00),
        (1940, 335.78, 178.69, 624.54, 374.00),
        (878, 938.81, 195.87, 1241.00, 374.00),
        (668, 598.07, 176.35, 721.28, 262.64),
        (53, 741.67, 169.36, 792.29, 208.92),
        (164, 885.38, 178.24, 956.12, 240.95),
    ],
}
CAMERA = np.array([[700.0, 0, 600, 0], [0, 700, 200, 0], [0, 0, 1, 0]])


def root_of(path, **frames):
    with open_folder(path) as folder:
        return DataRoot(folder, Frames(**frames))


def pixels_of(sensors):
    """The points in the image, with NaN for those behind the camera."""
    image = np.c_[sensors.points, np.ones(len(sensors.points))] @ sensors.projection.T
    return image[:, :2] / np.where(image[:, 2:] > 0, image[:, 2:], np.nan)


def rows_in(archive, name):
    with open_folder(archive) as folder:
        (member,) = (member for member in folder.members if member.stem == name)
        return [line.split() for line in member.text().splitlines() if "DontCare" not in line]


def solids(rows):
    return np.array([row[-7:] for row in rows], float)[:, [3, 4, 5, 0, 1, 2, 6]]


def hulls(box3d, camera, size=(1242, 375)):
    ends = projection.edges_in_image(box3d, camera).reshape(len(box3d), -1, 2)
    return np.hstack([np.nanmin(ends, axis=1), np.nanmax(ends, axis=1)]).clip(
        0, np.tile(size, 2) - 1
    )


@pytest.mark.parametrize(("frame", "size", "seen", "first", "pixel"), SCANS)
def test_points_and_boxes_land_where_kittis_calibration_puts_them(
    frame, size, seen, first, pixel, reference
):
    sensors = root_of(reference / "data/kitti-sensors").sensors("", frame)
    pixels = pixels_of(sensors)
    assert (
        len(pixels) == size and ((pixels >= 0) & (pixels < (1242, 375))).all(axis=1).sum() == seen
    )
    assert sensors.points[0] == pytest.approx(first, abs=1e-4)
    assert pixels[0] == pytest.approx(pixel, abs=1e-3)
    box3d = solids(rows_in(reference / "data/kitti-object/label_2.zip", frame))
    expected = np.array(LABELS[frame])
    assert projection.points_within(box3d, sensors.points).tolist() == expected[:, 0].tolist()
    assert hulls(box3d, sensors.projection) == pytest.approx(expected[:, 1:], abs=0.006)


@pytest.mark.parametrize(
    ("sequence", "frame", "size", "least"),
    [
        ("0001", 10, (1242, 375), 0.965),
        ("0001", 20, (1242, 375), 0.977),
        ("0016", 7, (1224, 370), 0.973),
    ],
)
def test_a_sequences_cars_project_onto_their_image_boxes(sequence, frame, size, least, reference):
    sensors = root_of(reference / "data/kitti-sensors", recur=True).sensors(sequence, str(frame))
    assert sensors.image.name.endswith(f"{sequence}/{frame:06}.png") and sensors.points is None
    rows = rows_in(reference / "data/kitti-tracking/label_02.zip", sequence)
    rows = [row for row in rows if row[0] == str(frame) and row[2] in ("Car", "Van")]
    a, b = hulls(solids(rows), sensors.projection, size), np.array([r[6:10] for r in rows], float)
    shared = (np.minimum(a, b)[:, 2:] - np.maximum(a, b)[:, :2]).prod(axis=1)
    areas = sum((box[:, 2:] - box[:, :2]).prod(axis=1) for box in (a, b))
    assert (shared / (areas - shared)).min() == pytest.approx(least, abs=1e-3)


def test_an_edge_is_cut_off_at_the_camera():
    # From 1 m behind the camera to 3 m ahead, on its right; and wholly behind it.
    box3d = np.array([[3, 1, 1, 1, 2, 4, np.pi / 2], [0, 1, -9, 1, 2, 4, 0]])
    beside, behind = projection.edges_in_image(box3d, CAMERA)
    assert np.nanmin(beside[..., 0]) == pytest.approx(600 + 700 * 2 / 3)
    assert np.isnan(behind).all()


def test_the_keys_of_tracking_files_need_no_colon(tmp_path):
    usual = SAMPLES / "kitti/calib/000029.txt"
    text = usual.read_text().replace("R0_rect:", "R_rect").replace("Tr_velo_to_cam:", "Tr_velo_cam")
    ours, theirs = (
        read_calibration(one_file(p)) for p in (usual, write(tmp_path / "a.txt", f"{text} \n\n"))
    )
    assert all(map(np.array_equal, ours, theirs))
    with pytest.raises(DetbenchError, match="no line P2"):
        read_calibration(one_file(write(tmp_path / "a.txt", text.replace("P2", "P3"))))


def test_boxes_in_a_lidars_axes_meet_the_same_points_and_pixels():
    camera, lidar = (
        root_of(SAMPLES / "kitti", in_lidar_axes=flag).sensors("", "29") for flag in (False, True)
    )
    x, y, z = np.fromfile(SAMPLES / "kitti/velodyne/000029.bin", "<f4").reshape(-1, 4).T[:3]
    assert lidar.points == pytest.approx(np.column_stack([-y, -z, x]))
    assert pixels_of(lidar) == pytest.approx(pixels_of(camera))


@pytest.mark.parametrize("values", [3, 4, 5, 6])
def test_a_scan_may_have_any_usual_number_of_values(values, tmp_path):
    points = np.fromfile(SAMPLES / "kitti/velodyne/000029.bin", "<f4").reshape(-1, 4)[:6000, :3]
    further = np.random.default_rng(0).integers(256, size=(6000, values - 3))
    table = np.hstack([points, further]).astype("<f4")
    np.save(out := io.BytesIO(), table)
    for name, data in (("a.bin", table.tobytes()), ("a.npy", out.getvalue())):
        assert np.array_equal(read_scan(one_file(write(tmp_path / name, data))), points)
        with pytest.raises(DetbenchError, match=name):
            read_scan(one_file(write(tmp_path / name, data[:-3])))


@pytest.mark.parametrize(
    ("files", "sequence", "frame", "expected"),
    [
        ("testing/image_2/000001.png training/image_2/000001.png", "", "000001", 1),
        ("testing/image_2/000001.png", "", "000001", None),
        ("training/image_3/000001.png training/image_2/000001.png", "", "1", 1),
        ("image_02/0001/000001.png image_2/000002.png", "", "000001", None),
        ("image_02/0001/000002.png image_02/0002/000002.png", "0002", "2", 1),
        ("image_02/0001/000002.png", "0002", "2", None),
        ("MOT17-02-DPM/img1/000003.jpg MOT17-04-DPM/img1/000003.jpg", "MOT17-04-SDP", "3", 1),
        ("dancetrack0004/img1/00000003.jpg", "dancetrack0004", "3", 0),
        ("drive/1700000000.0.png drive/1700000000.100.png", "drive", "1700000000100000", 1),
        ("val2014/COCO_val2014_000000000042.jpg", "", "42", 0),
    ],
)
def test_a_frame_gets_its_own_picture_or_none(files, sequence, frame, expected, tmp_path):
    paths = [write(tmp_path / name, "") for name in files.split()]
    image = root_of(tmp_path).sensors(sequence, frame).image
    assert (image and image.where) == (None if expected is None else str(paths[expected]))


def test_of_two_pictures_with_one_name_the_labels_choose_or_none_is_drawn(tmp_path):
    paths = [write(tmp_path / f"images/{split}/1.jpg", "") for split in ("train", "val")]
    assert root_of(tmp_path, labels="labels/val").sensors("", "1").image.where == str(paths[1])
    with pytest.raises(DetbenchError, match=r"train/1\.jpg or .*val/1\.jpg"):
        root_of(tmp_path, labels="gt.json").sensors("", "1")
