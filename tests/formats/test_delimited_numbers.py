"""Numbers in delimited text are read exactly as `float` reads them."""

import numpy as np
import pytest

from detbench.formats.delimited import RowFormat, parse
from detbench.formats.folders import Member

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
