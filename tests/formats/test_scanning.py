"""The compiled scan of JSON records gives what Python's `json` gives, or gives up."""

import json
import math
import random

import msgspec
import numpy as np
import pytest

from detbench.formats.json_columns import (
    NAME,
    STRING,
    Scanner,
    decode_json,
    parse_error,
    short_lists,
)

FIELDS = {"id": 1, "box": 2, "name": NAME}


def scanned(text):
    found = Scanner(FIELDS).scan(text)
    return found and [
        [*row[:3], row[3] if math.isinf(row[3]) else found.texts[int(row[3])]]
        for row in found.values.tolist()
    ]


def decoded(text):
    def number(value):
        return math.nan if value is None else float(value)

    return [
        [
            number(r.get("id", math.inf)),
            *map(number, r.get("box", [math.inf] * 2)),
            r.get("name", math.inf),
        ]
        for r in json.loads(text)
    ]


def test_numbers_are_rounded_to_the_last_bit():
    seeded = np.random.default_rng(0)
    values = seeded.normal(size=30_000) * 10.0 ** seeded.integers(-40, 12, 30_000)
    texts = [*map(repr, values.tolist()), *map(repr, values.astype(np.float32).tolist())]
    texts += [f"{value:.{at % 9}f}" for at, value in enumerate(values[np.abs(values) < 1e8])]
    texts += [f"{value:.17E}" for value in values] + ["0", "-0", "-0.0", "1e22", "123456789e20"]
    texts += [f"{value:.{17 + at % 12}e}" for at, value in enumerate(values)]
    texts += ["0.12345678901234567890"]
    found = Scanner({"id": 1}).scan(
        "[{}]".format(",".join(f'{{"id":{t}}}' for t in texts)).encode()
    )
    assert found.values.tobytes() == np.array([float(json.loads(t)) for t in texts]).tobytes()


@pytest.mark.parametrize(
    "number",
    [
        "9007199254740993",
        "1e400",
        "1e-400",
        "1234567890123456789012",
        "01",
        "1.",
        ".5",
        "1e",
        "+1",
        "-",
        "NaN",
        '"1"',
        "true",
        "nul",
        "1 2",
    ],
)
def test_it_gives_up_at_a_number_that_it_is_not_sure_of(number):
    assert scanned(f'[{{"id": {number}}}]'.encode()) is None


@pytest.mark.parametrize("seed", range(3))
def test_damaged_text_is_never_read_differently(seed):
    seeded = random.Random(seed)
    records = [
        {"id": 7, "box": [1.5, -2e-3], "name": 'a"}, {'},
        {"name": 12, "more": {"id": [1, "]"]}, "box": [None, 0]},
        {"box": [3, 4], "name": 'a"}, {', "ids": "é"},
    ]
    text = json.dumps(records, indent=[None, 0, 2][seed]).encode()
    assert repr(scanned(text)) == repr(decoded(text))
    read = 0
    for _ in range(3000):
        at, marks = seeded.randrange(len(text)), b'{}[]",:\\ 0-e.\0'
        damaged = (
            text[:at]
            + bytes(seeded.choices(marks, k=seeded.randrange(2)))
            + text[at + seeded.randrange(3) :]
        )
        try:
            expected = repr(decoded(damaged))
        except (ValueError, TypeError, AttributeError):
            # Damage within a value that is not wanted may pass, but no record may be lost to it.
            assert scanned(damaged) is None or len(scanned(damaged)) == len(records), damaged
            continue
        read += scanned(damaged) is not None
        assert repr(scanned(damaged)) in ("None", expected), damaged
    assert read > 500
    assert all(scanned(text[:end]) is None for end in range(len(text)))


def test_short_lists_hold_the_records_of_the_whole():
    def ids(records):
        text = json.dumps(records).encode()
        lists = short_lists(text[at : at + 50] for at in range(0, len(text), 50))
        parts = [Scanner({"id": 1}).scan(each) for each in lists]
        return None if None in parts else [int(row[0]) for part in parts for row in part.values]

    assert ids([{"id": at, "text": "x" * at} for at in range(40)]) == list(range(40))
    assert ids([{"id": 1, "text": "}, {" * 40}]) is None
    assert ids([{"id": 1, "more": [{"id": 2}] * 40}]) is None
    assert ids([]) == []


def test_a_record_within_a_record_and_its_string():
    scanner = Scanner({"id": 1, "mask": {"size": 2, "counts": STRING}})
    records = [
        {"size": [9, 9], "mask": {"id": 8, "counts": "a\\b\\" * 7, "size": [1, 2]}, "id": 3},
        {"id": 4, "mask": {"size": [5, 6], "counts": ""}},
    ]
    for indent in (None, 1):
        found = scanner.scan(json.dumps(records, indent=indent).encode())
        assert found.values.tolist() == [[3, 1, 2, 0, 28], [4, 5, 6, 28, 28]]
        assert found.strings.tobytes() == b"a\\b\\" * 7
    for mask in ({"counts": "a\n"}, {"counts": 'a"'}, {"counts": [1]}, [[1, 2]], None, {}):
        assert scanner.scan(json.dumps([{"id": 1, "mask": mask}]).encode()) is None


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (b'[{}, {"a": 1}]', {"got": "int", "entry": 1, "field": "[...]", "byte": None}),
        (b"{}", {"cause": "Expected `array`, got `object`", "path": "", "entry": None}),
        (b"[{}, ?]", {"cause": "JSON is malformed: invalid character", "byte": 5}),
    ],
)
def test_msgspecs_messages_are_understood(text, parts):
    with pytest.raises(msgspec.DecodeError) as caught:
        decode_json(text, list[dict[str, str]])
    assert parts.items() <= parse_error(caught.value)._asdict().items()


def test_reading_nan_never_changes_a_string():
    assert decode_json(b'[NaN, -Infinity, "aNaN]"]', list) == [None, True, "aNaN]"]
    with pytest.raises(msgspec.DecodeError):
        decode_json(b'[NaN, "[NaN]"]', list)


LISTED = Scanner({"id": 1, "parts": [{"size": 1, "box": {"x": 1}}]})


def listed_rows(text):
    """The rows that `LISTED` should give, by Python's `json`."""
    rows = []
    for record in json.loads(text):
        outer, absent = len(rows), math.inf
        rows.append([record.get("id", absent), absent, absent, absent])
        for part in record.get("parts", []):
            x = part.get("box", {}).get("x", absent)
            rows.append([absent, outer, part.get("size", absent), x])
    return rows


@pytest.mark.parametrize("indent", [None, 1])
def test_a_list_of_records_takes_a_row_for_each_even_when_damaged(indent):
    records = [
        {"parts": [{"size": 1, "box": {"x": 2}}, {"box": {"x": 3}, "id": 9, "size": 4}], "id": 5},
        {"id": 6, "parts": []},
        {"size": 9, "id": 7, "parts": [{"parts": [{"size": 9}], "size": 8}]},
    ]
    text, seeded = json.dumps(records, indent=indent).encode(), random.Random(indent)
    assert LISTED.scan(text).values.tolist() == listed_rows(text)
    for _ in range(3000):
        at, mark = seeded.randrange(len(text)), bytes(seeded.choices(b'{}[],: 0"', k=1))
        damaged = text[:at] + mark * seeded.randrange(2) + text[at + seeded.randrange(3) :]
        if (found := LISTED.scan(damaged)) is None:
            continue
        try:
            assert found.values.tolist() == listed_rows(damaged), damaged
        except ValueError:
            # Damage within a value that is not wanted may pass, but no record may be lost to it.
            assert len(found.values) == 6, damaged
