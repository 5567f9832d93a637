"""A saved run whose tables do not fit together is refused, since kernels would trust them."""

import io
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT

import detbench

STORED = ROOT / "tests/release/stored"


def narrowed(column):
    width = column.type.list_size
    return pa.FixedSizeListArray.from_arrays(column.flatten()[: len(column) * 2], 2 % width or 1)


DAMAGE = {
    "narrow": narrowed,
    "past the end": lambda column: pa.array(column.to_numpy() + 100_000),
    "negative": lambda column: pa.array(column.to_numpy() - 100_000),
    "reversed": lambda column: column[::-1],
    "text": lambda column: column.cast(pa.string()),
    "shifted": lambda column: pa.FixedSizeListArray.from_arrays(
        pa.array(column.flatten().to_numpy() + np.int32(100_000)), column.type.list_size
    ),
    "absent": None,
}


@pytest.mark.parametrize(
    ("run", "table", "column", "damage"),
    [
        ("kitti", "gt", "box2d", "narrow"),
        ("kitti", "results", "box3d", "narrow"),
        ("kitti", "results", "score", "text"),
        ("kitti", "results", "label", "past the end"),
        ("kitti", "gt", "frame", "reversed"),
        ("kitti", "ledgers/0/units", "name", "reversed"),
        ("kitti", "ledgers/0/entries", "steps", "narrow"),
        ("kitti", "ledgers/0/entries", "frame", "negative"),
        ("kitti", "ledgers/0/entries", "class", "reversed"),
        ("kitti", "ledgers/0/entries", "box", "past the end"),
        ("kitti", "ledgers/0/entries", "partner", "shifted"),
        ("kitti", "ledgers/0/entries", "score", "absent"),
        ("kitti", "ledgers/0/labels", "class", "past the end"),
        ("kitti", "ledgers/0/labels", "box", "negative"),
        ("masks", "overlaps/segm", "second", "past the end"),
        ("mot", "ledgers/0/counts", "IDSW", "absent"),
        ("mot", "objects", "gt_id", "text"),
    ],
)
def test_damage_to_one_column_is_refused(run, table, column, damage, tmp_path):
    with (
        zipfile.ZipFile(STORED / f"format-1-{run}.run") as source,
        zipfile.ZipFile(tmp_path / "a.run", "w") as target,
    ):
        for name in source.namelist():
            data = source.read(name)
            if name == f"{table}.parquet":
                rows, data = pq.read_table(io.BytesIO(data)), io.BytesIO()
                values, rows = rows[column].combine_chunks(), rows.drop_columns(column)
                if DAMAGE[damage]:
                    rows = rows.append_column(column, DAMAGE[damage](values))
                pq.write_table(rows, data)
                data = data.getvalue()
            target.writestr(name, data)
    with pytest.raises(detbench.DetbenchError, match="is not a saved run"):
        detbench.load_run(tmp_path / "a.run")
