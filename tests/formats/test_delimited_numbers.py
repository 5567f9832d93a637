"""Numbers in delimited text are read exactly as `float` reads them."""

import math
import random
from functools import partial

import numpy as np
import pytest

from detbench.formats import kitti, mot
from detbench.formats.delimited import RowFormat, fields_of, parse
from detbench.formats.folders import Member
from detbench.formats.normalise import is_number, normalise_line
from detbench.kernels.text import read_rows

FORM = RowFormat("test", ("first", "name", "value"), 3, 3, text_field=1)


def rows_of(texts, line):
    text = "".join(line.format(each) for each in texts).encode()
    return parse([Member("a", "a", lambda: text)], FORM)


@pytest.mark.parametrize("line", ["1 car {}\n", '1, "car", "{}"\r\n', "1;car;{}; \n"])
def test_every_spelling_to_the_last_bit(line):
    rng = np.random.default_rng(0)
    values = rng.normal(size=4000) * 10.0 ** rng.integers(-80, 40, 4000)
    texts = [*map(repr, values.tolist()), *(f"{value:+.18e}" for value in values)]
    texts += [f"{value:.{at % 30}f}" for at, value in enumerate(values)]
    texts += [".5", "5.", "-.5e1", "007", "-0", "9007199254740993", "1e-400", "5e-324"]
    rows = rows_of(texts, line)
    assert not rows.problems and rows.names == ["car"]
    assert rows.numbers[2].tobytes() == np.array([*map(float, texts)]).tobytes()


@pytest.mark.parametrize("text", ["1e", "e5", ".", "-", "+-1", "1_0", "0x10", "1.5f", "1.2.3"])
def test_what_is_no_number_is_named_and_the_other_rows_stay(text):
    rows = rows_of(["1", text, "3"], "1 car {}\n")
    assert [each.message for each in rows.problems] == [
        f"a, line 2: field 3 (value) is {text!r}, not a number"
    ]
    assert (rows.line.tolist(), rows.numbers[2].tolist()) == ([1, 3], [1, 3])


def tracks(text):
    return mot.parse_tracks(Member("a", "a", lambda: text.encode()), is_result=True)


@pytest.mark.parametrize(
    "line",
    [
        '1,1,"1290,50","0,125",50,"8,25"',
        '1, 1, "1290,50", "0,125", 50, "8,25",',
        '1 1 "1290,50" "0,125" 50 "8,25"',
        '1;1;"1290,50";0,125;50;8,25',
        '"1,1,1290.5,0.125,50,8.25"',
        "\t1\t1\t1290.5\t0.125\t50\t8.25\t\t",
    ],
)
def test_quotes_keep_a_decimal_comma_in_its_field(line):
    boxes, rows = tracks(f"{line}\n")
    assert not rows.problems and boxes["box2d"].tolist() == [[1290.5, 0.125, 50, 8.25]]


def test_a_stray_quote_joins_no_digits_and_a_blank_last_cell_is_harmless():
    assert tracks('1,1,"1"2,2,3,4\n')[1].problems
    assert not tracks('1,1,1,2,3,4,1,-1,-1,-1\n2,1,1,2,3,4,1,-1,-1,""\n')[1].problems


def test_a_comma_that_may_mark_thousands_is_refused():
    _, rows = tracks('1,1,"1,290",2,3,4\n')
    assert rows.problems[0].message == "a, line 1: field 3 (left) is '1,290', not a number"


@pytest.mark.parametrize(("separator", "blank"), [("\t", ""), (" ", '""'), ("\t", '""')])
def test_a_blank_cell_does_not_shift_the_columns(separator, blank):
    lines = [["1", "1", left, "2", "3", "4", "1", "-1", "-1", "-1"] for left in ("9", blank)]
    _, rows = tracks("".join(separator.join(line) + "\n" for line in lines))
    assert rows.problems[0].message == "a, line 2: has an empty field"
    text = separator.join(["Car", "0", "0", blank, *"123456789123"]).encode()
    _, rows = kitti.parse_objects({"0": Member("a", "a", lambda: text)}, is_result=True)
    assert rows.problems[0].message == "a, line 1: has an empty field"


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_and_both_python_readings_know_the_same_numbers(seed):
    rng = random.Random(seed)
    marks = [*"0123456789", *"..++--eE", "", "_", "x", "\u0663", "12345678", "0" * 20]
    for _ in range(1500):
        text = "".join(rng.choices(marks, k=rng.randint(1, 6))) or "0"
        ((_, value),) = read_by_kernel(f"1 {text}\n")
        rows = rows_of([text], "1 car {}\n")
        if is_number(text) and math.isfinite(float(text)):
            # The kernel may leave a number to Python, but never reads it otherwise.
            assert math.isnan(value) or repr(value) == repr(float(text)), text
            assert not rows.problems and rows.numbers[2].tolist() == [float(text)], text
        else:
            assert math.isnan(value) and rows.problems, text


def read_by_kernel(text, width=2):
    """The first fields of each row, with NaN for what the kernel leaves to Python."""
    data = np.frombuffer(text.encode(), np.uint8)
    values, _, size, _, _ = read_rows(data, [len(data)], width, -1, width, width, 10_000, 10)
    return values[:, :size].T.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_and_both_python_readings_split_lines_alike(seed):
    rng, form = random.Random(seed), RowFormat("test", tuple("abcde"), 5, 5)
    # The last two are left to Python, which must find them in the same field.
    numbers = ["1", "-2.5", ".5", "+3e2", "007", "1e-300", "1234567890123456789012"]
    for _ in range(300):
        fields, gap = (
            rng.choices(numbers, k=5),
            rng.choice([" ", "  ", "\t", ",", ", ", ";", " ; "]),
        )
        line = gap.join(rng.choice(["{}", '"{}"']).format(text) for text in fields)
        line = rng.choice(["", " "]) + line + rng.choice(["", " ", gap.strip(" ")])
        expected = list(map(float, fields))
        (by_kernel,) = read_by_kernel(line + "\n", 5)
        assert all(math.isnan(a) or a == b for a, b in zip(by_kernel, expected, strict=True)), line
        assert fields_of(line) == fields, line
        assert normalise_line(line, form)[0] == " ".join(fields), line
        data = (line + rng.choice(["", "\n", "\r", "\r\n"])).encode()
        rows = parse([Member("a", "a", partial(bytes, data))], form)
        assert not rows.problems and rows.block(*range(5)).tolist() == [expected], line
