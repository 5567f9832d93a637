import numpy as np
import pytest
import shapely
from pycocotools import mask
from support import MOT, MOTS, assert_has, codes, followed, refusal, rewritten, run, scored, write

import detbench
from detbench.data import masks
from detbench.kernels.masks import decode_masks
from detbench.report.judged import KINDS
from detbench.report.judging import judged
from detbench.report.shots import mask_outlines, shots_of

SIZE = (12, 20)


def counts(pixels):
    return mask.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()


def block(left, right, size=SIZE):
    pixels = np.zeros(size, bool)
    pixels[2:8, left:right] = True
    return f"{size[0]} {size[1]} {counts(pixels)}"


def files(folder, labels, results):
    return write(folder / "gt/0000.txt", labels).parent, write(
        folder / "found/0000.txt", results
    ).parent


def random_pixels(random, size):
    """A box with holes, which may fill whole columns or be empty."""
    rows, columns = (slice(*np.sort(random.integers(-3, side + 4, 2)).clip(0)) for side in size)
    pixels = np.zeros(size, bool)
    pixels[rows, columns] = True
    return pixels & (random.random(size) < random.choice([0.5, 0.95, 1]))


def table(stack):
    texts, sizes = list(map(counts, stack)), [each.shape for each in stack]
    return detbench.Boxes.from_arrays(0, "a", mask=texts, mask_size=sizes)


@pytest.mark.parametrize("size", [(1, 9), (7, 1), (9, 13), (150, 90)])
def test_run_lengths_measure_as_the_pixels_do(size):
    random = np.random.default_rng(size)
    a, b = np.array([random_pixels(random, size) for _ in range(60)]).reshape(2, 30, *size)
    found, areas = masks.mask_ious(table(a), table(b), "a", "b")
    matrix, shared = np.zeros((30, 30)), (a[:, None] & b).sum(axis=(2, 3))
    matrix[found.first, found.second] = found.value
    assert (matrix == shared / (a[:, None] | b).sum(axis=(2, 3)).clip(1)).all()
    assert (areas == a.sum(axis=(1, 2))).all()
    first, second = masks.masks_of(table(a), "a"), masks.masks_of(table(b), "b")
    for box, (rows, columns) in zip(first.box.tolist(), map(np.nonzero, a), strict=True):
        ends = [min(columns), min(rows), max(columns) + 1, max(rows) + 1] if len(rows) else [0] * 4
        assert box == ends
    group = np.arange(30) // 3
    unions = b.reshape(10, 3, *size).any(axis=1)[group]
    assert (first.covered(group, second, group, 10) == (a & unions).sum(axis=(1, 2))).all()


def test_a_damaged_string_is_refused_or_is_a_whole_mask():
    """Uncompiled, the kernel would raise at any index past its arrays."""
    random, refused = np.random.default_rng(0), 0
    for _ in range(300):
        text = bytearray(counts(random_pixels(random, SIZE)).encode())
        at = random.integers(len(text))
        text[at : at + random.integers(3)] = random.integers(48, 112, random.integers(9)).tolist()
        given = np.frombuffer(text, np.uint8), np.array([[0, len(text)]]), np.array([SIZE])
        _, _, _, area, damaged = decode_masks(*given)
        assert decode_masks.__wrapped__(*given)[-1] == damaged
        refused += damaged == 0
        assert damaged == 0 or area[0] == mask.area({"size": SIZE, "counts": bytes(text)})
    assert 200 < refused < 300


@pytest.mark.parametrize("seed", range(3))
def test_random_sequences_score_as_in_trackeval(seed, tmp_path):
    import trackeval

    random = np.random.default_rng(seed)
    for name in ("0000", "0001"):
        labels, results = "", ""
        for frame in range(8):
            # Every pixel has one owner, in blocks that the tracker's copy shifts and spoils.
            truth = random.integers(8, size=(3, 4)).repeat(4, axis=0).repeat(5, axis=1)
            guess = np.roll(truth, random.integers(3), axis=1) * (random.random(SIZE) < 0.9)
            for owner in range(1, 8):
                kind, track = (1, 1, 1, 2, 2, 10, 10)[owner - 1], owner + 10 * random.integers(2)
                labels += f"{frame} {owner} {kind} 12 20 {counts(truth == owner)}\n"
                results += f"{frame} {track} {min(kind, 2)} 12 20 {counts(guess == owner)}\n"
        write(tmp_path / f"gt/label_02/{name}.txt", labels)
        write(tmp_path / f"found/{name}.txt", results)
    write(tmp_path / "gt/evaluate_mots.seqmap.val", "0000 empty 0 7\n0001 empty 0 9\n")
    config = {"GT_FOLDER": str(tmp_path / "gt"), "TRACKERS_FOLDER": str(tmp_path)}
    config |= {"TRACKERS_TO_EVAL": ["found"], "TRACKER_SUB_FOLDER": "", "PRINT_CONFIG": False}
    data, expected = trackeval.datasets.KittiMOTS(config), {}
    for name in data.seq_list:
        for kind in data.class_list:
            sequence = data.get_preprocessed_seq_data(data.get_raw_seq_data("found", name), kind)
            for family in ("HOTA", "CLEAR", "Identity"):
                figures = getattr(trackeval.metrics, family)().eval_sequence(sequence)
                expected |= {f"{kind}/{name}/{k}": np.mean(v) for k, v in figures.items()}
    found = scored("mots", tmp_path / "gt", tmp_path / "found")
    assert_has(found["metrics"], expected)
    assert found["rows"]["results"]["left_out"]["ignored region"]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (
            f"0 1 1 {block(0, 5)}\n1 1 1 {block(0, 5)}\n0 2 2 {block(4, 9)}",
            "lines 1 and 3: these masks of frame 0 share 6 pixels",
        ),
        (
            f"0 1 1 12 20 {block(0, 5).split()[2].encode()}",
            "line 1: the mask is written as Python's b'...'",
        ),
        (f"\n0 1 1 {block(0, 5)[:-2]}", "line 2: the mask has run lengths that do not add up"),
        (f"0 1 1 {block(0, 5)}\u00e9", "holds '\u00e9'"),
        (
            "0 1 1 12 20 " + counts(np.arange(240).reshape(20, 12).T >= 44).replace("\\", "\\\\"),
            "backslashes are doubled",
        ),
        (f"0 1 1 {block(0, 5, (20, 12))}", "Height comes before width"),
        (f"5 1 1 {block(0, 5, (24, 40))}", "24 high and 40 wide, but the first label"),
        ("0 1 1 60000 1 0", "1 to 50,000"),
        (f"0 1 1 {block(0, 5)}\n0 1 1 {block(5, 9)}", "lines 1 and 2: id 1 is in frame 0 twice"),
        (f"0 1.5 1 {block(0, 5)}", "field 2 (id) is '1.5'"),
        (f"-1 1 1 {block(0, 5)}", "frames count from 0"),
        (f"2000000000 1 1 {block(0, 5)}", "above the limit"),
        ("0 1 1 12 20", "has 5 fields"),
    ],
)
def test_bad_results_are_refused_with_their_lines(results, message, tmp_path):
    error = refusal("mots", *files(tmp_path, f"0 1001 1 {block(0, 5)}", results))
    assert message in error and "found/0000.txt" in error


def test_overlapping_labels_are_blamed_on_the_labels(tmp_path):
    labels = f"0 1001 1 {block(0, 5)}\n0 10000 10 {block(3, 9)}"
    assert "gt/0000.txt, lines 1 and 2" in refusal("mots", *files(tmp_path, labels, ""))


def test_other_files_are_told_what_they_are(tmp_path):
    assert "`detbench mot` scores those" in refusal("mots", *MOT)
    write(tmp_path / "0002/000000.png", b"\x89PNG")
    assert "instances_txt" in refusal("mots", tmp_path, MOTS[1])


def test_regions_that_overlap_count_each_pixel_once(tmp_path):
    """Of the mask's 10 columns, 5 are in the regions, though the two hold 4 of them each."""
    labels = f"0 10000 10 {block(0, 4)}\n0 10000 10 {block(1, 5)}"
    for right, false in ((10, 1), (9, 0)):
        found = scored("mots", *files(tmp_path, labels, f"0 1 1 {block(0, right)}"))
        assert found["metrics"]["car/COMBINED/CLR_FP"] == false


def test_each_class_may_number_its_own_tracks(tmp_path):
    rows = f"0 1 1 {block(0, 5)}\n0 1 2 {block(5, 9)}"
    found = scored("mots", *files(tmp_path, rows, rows))["metrics"]
    assert found["car/COMBINED/sMOTSA"] == found["pedestrian/COMBINED/sMOTSA"] == 1


@pytest.mark.parametrize("separator", [" ", "  ", "\t", ",", ", ", ";"])
def test_separators_never_reach_into_a_mask(separator, tmp_path):
    assert ";" in (MOTS[1] / "0000.txt").read_text()
    for path in MOTS[1].iterdir():
        rows = [["frame", "id", "class", "h", "w", "rle"], []]
        rows += [[f"{row.split()[0]}.0", *row.split()[1:]] for row in path.read_text().splitlines()]
        write(tmp_path / path.name, "\ufeff" + "\r\n".join(map(separator.join, rows)))
    assert scored("mots", MOTS[0], tmp_path)["metrics"] == scored("mots", *MOTS)["metrics"]


def test_the_layout_of_the_labels_tells_the_benchmark(tmp_path):
    write(tmp_path / "gt/walk/gt/gt.txt", f"1 2001 2 {block(0, 5)}")
    write(tmp_path / "gt/walk/seqinfo.ini", "seqLength=7")
    results = write(tmp_path / "walk.txt", f"7 1 2 {block(0, 5)}")
    run("convert", "mots", "gt", tmp_path / "gt", tmp_path / "gt.parquet")
    for gt in ("gt", "gt.parquet"):
        found = scored("mots", tmp_path / gt, results)
        assert found["signature"]["benchmark"] == "MOTSChallenge"
        assert found["metrics"]["pedestrian/walk/Frames"] == 7
    assert "frames 1 to 7" in refusal("mots", tmp_path / "gt", results, "--frame-offset", 1)
    assert scored("mots", *MOTS)["signature"]["benchmark"] == "KITTI-MOTS"


def test_the_advice_on_classes_and_frames_works(tmp_path):
    expected = scored("mots", *MOTS)["metrics"]
    from_0 = rewritten(MOTS[1], tmp_path / "a", lambda r: [*r[:2], int(r[2]) - 1, *r[3:]])
    assert followed("unknown-class", "mots", MOTS[0], from_0)["metrics"] == expected
    by_number = ["--rename", "0=1", "--rename", "1=2"]
    assert scored("mots", MOTS[0], from_0, *by_number)["metrics"] == expected
    late = rewritten(MOTS[1], tmp_path / "b", lambda row: [int(row[0]) + 1, *row[1:]])
    assert followed("frame-offset", "mots", MOTS[0], late)["metrics"] == expected


def test_a_saved_baseline_is_scored_again_on_changed_masks(tmp_path):
    """The labels lose one pixel in ten, within the same boxes."""

    def thinned(row):
        runs = masks.Encoded.of([row[5]], [90, 240]).decode(str).spans
        pixels = np.zeros(90 * 240, bool)
        for start, end in runs:
            pixels[start:end] = True
        pixels[np.flatnonzero(pixels)[5:-5:10]] = False
        return [*row[:5], counts(pixels.reshape(240, 90).T)]

    run("mots", *MOTS, "--save", tmp_path / "old.run")
    run(
        "mots",
        rewritten(MOTS[0], tmp_path / "gt", thinned),
        MOTS[1],
        "--save",
        tmp_path / "new.run",
    )
    old, new = (detbench.load_run(tmp_path / name) for name in ("old.run", "new.run"))
    key, comparison = "car/COMBINED/MOTSP", detbench.compare(old, new, resamples=0, rescore=True)
    assert comparison.changes[key].baseline == new.metrics[key] < old.metrics[key]


def test_a_mask_is_drawn_with_its_parts_and_holes():
    pixels = np.zeros((30, 40), bool)
    pixels[2:22, 3:23], pixels[8:12, 9:15], pixels[:, 30:35] = True, False, True
    rings = [shapely.Polygon(each) for each in mask_outlines(counts(pixels), pixels.shape)]
    assert {ring.bounds for ring in rings} == {(3, 2, 23, 22), (9, 8, 15, 12), (30, 0, 35, 30)}
    assert not mask_outlines(counts(pixels & False), pixels.shape)


def test_the_command_for_boxes_points_here():
    assert "`detbench mots`" in run("mot", *MOTS).stderr


def test_the_worst_frame_is_drawn_with_the_fate_of_each_mask(tmp_path):
    labels = f"0 1 1 {block(0, 4)}\n1 1 1 {block(0, 4)}\n1 2 1 {block(5, 8)}\n1 9 10 {block(9, 12)}"
    results = f"0 7 1 {block(0, 4)}\n1 7 1 {block(0, 4)}\n1 8 1 {block(14, 18)}"
    result = detbench.evaluate("mots", *files(tmp_path, labels, results))
    detbench.save_run(result, tmp_path / "kept.run")
    (axes,) = detbench.draw(tmp_path / "kept.run").axes
    assert axes.get_title() == "0000, frame 1: matches 1, misses 1, false positives 1, switches 0"
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 20), (12, 0)) and "rules" in codes(result)
    (shot,) = shots_of([judged(result)], ("0000", "1"), None)
    drawn = {(KINDS[shot.run.kind[row]], shot.in_image(row)[0][:, 0].min()) for row in shot.rows}
    assert drawn == {("label", 0), ("hit", 0), ("miss", 5), ("ignored", 9), ("false", 14)}
