"""The decoder gives each type's value, and takes any bytes."""

import json
import struct
from random import Random

import pytest

from archive_pipeline.payload.attributes import DEEPEST, Decoded, decode
from archive_pipeline.payload.differences import differences, values_of
from archive_pipeline.payload.series import SeriesDecoder, changes_between, json_of
from archive_pipeline_tests.support.payloads import attribute, field, record, varint

DATE = struct.pack(">iBB", 2026, 3, 1)
TIME = struct.pack(">iBBB", 120_000_000, 9, 5, 7)
TIMESTAMP = struct.pack(">iiBBBBB", 2026, 1, 3, 1, 23, 59, 58)
VALUES = [
    (50, [(303, "Анна\n")], "Анна\n"),
    (50, [(303, "")], ""),
    (50, [], None),
    (50, [(303, b"a\xed\xa0\xbd\xed\x9f\xbfb")], "a\ufffd\ud7ffb"),
    (51, [(300, -(2**63))], -(2**63)),
    (51, [(300, 2**63 - 1)], 2**63 - 1),
    (52, [(301, -0.25)], -0.25),
    (52, [(301, float("nan"))], "nan"),
    (53, [(302, 0)], False),
    (53, [(302, 1)], True),
    (
        54,
        [(400, "a1"), (401, "scan.pdf"), (402, 70_000), (403, "application/pdf"), (404, "ACCEPTED")],
        {"id": "a1", "file_name": "scan.pdf", "size": 70_000, "mime_type": "application/pdf"}
        | {"acceptance": "ACCEPTED"},
    ),
    (55, [(400, "a2")], {"id": "a2"}),
    (55, [], None),
    (56, [(306, DATE)], "2026-03-01"),
    (56, [(306, struct.pack(">iBB", 999_999_999, 12, 31))], "999999999-12-31"),
    (57, [(307, TIME)], "09:05:07.120000"),
    (58, [(308, TIMESTAMP)], "2026-03-01T23:59:58.000000001"),
    (59, [(350, "mass"), (351, "kg"), (301, 2.5)], {"amount": 2.5, "unit": "kg", "category": "mass"}),
    (59, [(352, 2.5), (351, "kg")], {"amount": 2.5, "unit": "kg"}),
    (100, [(303, "RU")], "RU"),
    (101, [(300, 643)], 643),
    (150, [(452, "b"), (452, "a")], ["b", "a"]),
    (150, [], []),
    (151, [(450, 1), (450, -1)], [1, -1]),
    (152, [(451, 1.5)], [1.5]),
    (153, [(453, DATE)], ["2026-03-01"]),
    (154, [(454, struct.pack(">iBBB", 0, 0, 0, 0))], ["00:00:00"]),
    (155, [(455, TIMESTAMP)], ["2026-03-01T23:59:58.000000001"]),
    (200, [(1, [record(city="Тверь", floor=3)]), (1, [])], [{"city": "Тверь", "floor": 3}, {}]),
]
EVERY_TYPE = [attribute(kind, f"a{n}", *values) for n, (kind, values, _) in enumerate(VALUES)]


def nested(levels):
    payload = record(leaf=1)
    for _ in range(levels):
        payload = attribute(200, "inner", (1, [payload]))
    return payload


def test_the_platforms_own_example():
    assert decode(bytes.fromhex("9303 d20f 04 6e616d65 fa12 03 416e6e 9403")) == Decoded({"name": "Ann"})
    assert decode(b"") == Decoded({})


def test_every_type_in_any_order():
    expected = {f"a{n}": value for n, (_, _, value) in enumerate(VALUES)}
    for payload in (EVERY_TYPE, EVERY_TYPE[::-1]):
        assert json.dumps(decode(b"".join(payload)).attributes) == json.dumps(dict(sorted(expected.items())))


@pytest.mark.parametrize(
    "unknown",
    [
        field(999, 7),
        field(999, 0.5),
        field(999, b"\xff"),
        field(999, [field(1, [])]),
        varint(999 * 8 + 5) + b"1234",
    ],
)
def test_an_unknown_field_is_skipped_and_told_of(unknown):
    inside = field(50, [unknown, field(303, "Ann"), field(250, "name")])
    assert decode(unknown + record(name="Ann")) == decode(inside) == Decoded({"name": "Ann"}, True)
    assert decode(unknown) is None


@pytest.mark.parametrize(
    "payload",
    [
        b"\x00payload",
        b"<xml/>",
        record(name="Ann")[:-1],
        record(name="Ann")[:-2],
        record(name="Ann") * 2,
        record(name="Ann") + varint(50 * 8 + 4),
        record(name="Ann") + varint(9 * 8 + 2) + varint(2**62),
        record(name="Ann") + b"\xff" * 11,
        field(50, [field(303, "no name")]),
        field(50, 1),
        attribute(50, "name", (303, b"\xff")),
        attribute(50, "name", (303, 1)),
        attribute(50, "name", (303, "one"), (303, "two")),
        attribute(56, "born", (306, DATE[:-1])),
        attribute(56, "born", (306, struct.pack(">iBB", 2026, 13, 1))),
        attribute(57, "at", (307, struct.pack(">iBBB", -1, 0, 0, 0))),
    ],
)
def test_what_does_not_parse_gives_no_values(payload):
    assert decode(payload) is None


def test_nesting_has_a_limit():
    levels = DEEPEST // 2 - 1
    [change] = differences({}, decode(nested(levels)).attributes)
    assert change.attribute == "inner[1]." * levels + "leaf"
    assert decode(nested(levels + 1)) is None
    assert decode(varint(200 * 8 + 3) * 1_000_000) is None


def test_a_series_is_decoded_and_compared_as_its_payloads_are_one_by_one():
    # These have the bytes of an end tag inside a value, and an end tag of their own type inside themselves.
    misleading = [attribute(52, "double", (301, struct.unpack("<d", b"\xa4\x03" * 4)[0])), nested(3)]
    random, series, earlier, compared = Random(0), SeriesDecoder(), b"", 0
    for _ in range(1000):
        pieces = random.choices([*EVERY_TYPE, *misleading, field(999, 7), record(a0=1), b"\x93\x03"], k=4)
        payload = b"".join(pieces)[: random.choice([None] * 9 + [-1])]
        whole, snapshot = decode(payload), series.snapshot(payload)
        assert (snapshot and json_of(snapshot)) == (
            whole and json.dumps(whole.attributes, ensure_ascii=False)
        )
        if whole:
            expected = differences(decode(earlier).attributes, whole.attributes)
            assert changes_between(series.snapshot(earlier), snapshot) == expected
            earlier, compared = payload, compared + 1
    assert 500 < compared < 900 and series.met_unknown_fields
    assert series.snapshot(b"\x93\x03" * 1_000_000) is None


def test_damaged_payloads_decode_or_do_not():
    random, decoded, series = Random(0), 0, SeriesDecoder()
    for _ in range(4000):
        payload = bytearray(b"".join(random.sample([*EVERY_TYPE, nested(3)], 3)))
        for _ in range(random.randint(1, 3)):
            at, other = random.randrange(len(payload) + 1), random.choice(EVERY_TYPE)
            patch = random.choice([b"", random.randbytes(1), other[random.randrange(len(other)) :]])
            payload[at : at + random.choice((0, 1, 1, 1, 5))] = patch
        found, snapshot = decode(bytes(payload)), series.snapshot(bytes(payload))
        assert (found is None) == (snapshot is None)
        if found:
            decoded += 1
            assert json.loads(json_of(snapshot).encode()) == found.attributes
            json.dumps(values_of(found.attributes), allow_nan=False, ensure_ascii=False).encode()
    assert 80 < decoded < 2000
