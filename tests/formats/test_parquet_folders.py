"""Which files of a Parquet data set are read, and how other writers spell things."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import as_is, refusal, scored, write

BOX = {"x1": 0.0, "y1": 0.0, "x2": 50.0, "y2": 50.0, "score": 1.0}


def part(path, frames, text="string", **columns):
    table = {name: [value] * len(frames) for name, value in (BOX | columns).items()}
    table["frame"] = frames
    arrays = {k: pa.array(v, text if isinstance(v[0], str) else None) for k, v in table.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(arrays), path)
    return path


@pytest.fixture
def labels(tmp_path):
    return part(tmp_path / "gt.parquet", ["a", "b"], **{"class": "car"})


@pytest.mark.parametrize("others", [["a.txt"], ["data/a.txt"], ["a.json"], range(300)])
def test_parquet_beside_text_is_refused(others, labels, tmp_path):
    part(tmp_path / "r/old.parquet", ["a"], **{"class": "car"})
    names = [name if isinstance(name, str) else f"{name}.txt" for name in others]
    for name in names:
        write(tmp_path / "r" / name, "")
    message = refusal("voc", labels, tmp_path / "r")
    assert "old.parquet" in message
    assert names[0] in message


def test_unfinished_and_hidden_files_are_skipped(labels, tmp_path):
    part(tmp_path / "r/part.parquet", ["a"], **{"class": "car"})
    for name in ("_temporary/0/part.parquet", "_part.parquet", ".part.parquet"):
        part(tmp_path / "r" / name, ["b"], **{"class": "car"})
    write(tmp_path / "r/_log/0.json", "{}")
    # One of two labels is found, at full precision.
    assert as_is("voc", labels, tmp_path / "r")["metrics"]["car/AP_all"] == 0.5


def test_string_views(labels, tmp_path):
    views = part(tmp_path / "r.parquet", ["a"], "string_view", **{"class": "car"})
    assert as_is("voc", labels, views)["metrics"]["car/AP_all"] == 0.5
    # The split has only one of these frames, so the rows are filtered.
    wider = part(tmp_path / "wider.parquet", ["a", "b"], "string_view", **{"class": "car"})
    split = "--split", write(tmp_path / "val.txt", "a")
    assert scored("voc", labels, wider, *split)["metrics"]["car/AP_all"] == 1


def test_hives_null_partition_marks_frames_without_boxes(labels, tmp_path):
    part(tmp_path / "r/class=car/0.parquet", ["a"])
    part(tmp_path / "r/class=__HIVE_DEFAULT_PARTITION__/0.parquet", ["b"], **dict.fromkeys(BOX))
    result = scored("voc", labels, tmp_path / "r")
    assert result["metrics"]["car/AP_all"] == 0.5
    assert "HIVE" not in str([result, scored("voc", tmp_path / "r", labels)])


def test_a_partition_is_text_as_written(tmp_path):
    labels = part(tmp_path / "gt.parquet", ["007", "a b"], **{"class": "car"})
    for folder in ("frame=007", "frame=a%20b"):
        path = part(tmp_path / "r" / folder / "0.parquet", ["x"], **{"class": "car"})
        pq.write_table(pq.ParquetFile(path).read().drop_columns("frame"), path)
    assert scored("voc", labels, tmp_path / "r")["metrics"]["car/AP_all"] == 1
