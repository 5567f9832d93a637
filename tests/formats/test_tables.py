"""Classifier, tag and group tables as spreadsheets and scripts write them."""

import numpy as np
import pytest
from support import codes, refusal, scored, write

import detbench
from detbench.formats.table import read_columns, read_unit_table

GUESSES = "--label", "y", "--predicted", "p"


@pytest.mark.parametrize("mark", [";", "\t"])
def test_decimal_commas(mark, tmp_path):
    text = "y p\n1,0 0,8\n0,0 0,7\n1 0,6\n0 1,5e-2\n".replace(" ", mark)
    result = scored("classify", write(tmp_path / "t.csv", text), "--label", "y", "--score", "p")
    # Three of the four pairs of a positive and a negative are in order.
    assert result["metrics"]["all/roc_auc"] == 0.75


@pytest.mark.parametrize("cells", [("1,234", "987"), ("0,5", "1.234"), ("1.234,5", "2")])
def test_a_mark_that_may_group_thousands_is_refused(cells, tmp_path):
    table = write(tmp_path / "t.csv", "y;p\n1;{}\n0;{}\n".format(*cells))
    with pytest.raises(detbench.DetbenchError, match=r"line 2: .*decimal point"):
        read_columns(table, ["p"])[0].numbers()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('y,p\na,a\na,"b\na,b\nb,a\n', "line 3"),
        ('y,p,note\na,a,"odd\na,b,\nb,a,"fine"\n', "line 2"),
        ('y,p\na,"a\na,b\nb,a"\n', "line 2: a quote"),
        ("y,p\n1,1\n0,1\nTotal,2\n", "line 4: 'Total' looks like a row of totals"),
        ("y,p\na,a\n\x1b[32ma,a\n", "control character"),
        ("y,p\na,a\np,y\na,b\n", "line 3: a second header"),
        *((f"y,p\na,a\n{v},b\n", "line 3: column 'y'") for v in ("NaN", "<NA>", "#N/A")),
    ],
)
def test_rows_are_never_swallowed_or_invented(text, words, tmp_path):
    assert words in refusal("classify", write(tmp_path / "t.csv", text), *GUESSES)


@pytest.mark.parametrize(
    "text",
    [
        "y,p\na,a\ny,p\na,b\n",
        '\ufeff"y","p"\na,a\n\ufeff"Y","P"\na,b\n',
        'y,p,note\na,a,"two\nlines"\na,b,5" wide\n',
    ],
)
def test_joined_files_and_long_notes(text, tmp_path):
    result = scored("classify", write(tmp_path / "t.csv", text), *GUESSES)
    assert (result["signature"]["rows"], result["metrics"]["all/accuracy"]) == (2, 0.5)


def test_numbered_headings_are_not_mistaken_for_rows(tmp_path):
    table = write(tmp_path / "t.csv", "0,1\n0,1\n1,0\n1,1\n")
    assert [each.cells for each in read_columns(table, "01")] == [list("011"), list("101")]


def test_tags_and_groups_are_read_by_the_same_rules(tmp_path):
    table = write(tmp_path / "t.csv", "frame,light\n1,day\nframe,light\n2,night\n")
    assert read_unit_table(table) == (["frame", "light"], [["1", "day"], ["2", "night"]])
    with pytest.raises(detbench.DetbenchError, match="line 2"):
        read_unit_table(write(table, 'frame,light\n1,"day\n2,night\n'))


class PandasNA:
    def __str__(self):
        return "<NA>"


@pytest.mark.parametrize("missing", [None, np.nan, PandasNA(), np.datetime64("NaT", "s")])
def test_a_missing_label_is_no_class(missing):
    with pytest.raises(detbench.DetbenchError, match="missing"):
        detbench.evaluate_classifier(["a", missing], predicted=["a", "a"])


def test_a_class_that_looks_missing_gets_a_note():
    assert "missing-as-class" in codes(detbench.evaluate_classifier(["EU", "NA"], predicted=[1, 1]))
