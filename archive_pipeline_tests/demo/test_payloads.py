"""The generated payloads, as a reader that shares nothing with the generator sees them."""

import struct
from collections import Counter
from datetime import date, datetime, time
from io import BytesIO
from itertools import groupby, pairwise
from statistics import mean

import pytest

from archive_pipeline.kinds import Kind

RECORDS = {"payloads": "attributes", "kinds": (Kind.RECORD,), "etalons": 60, "shards": 2}
NAME = 250
# The value fields that each type of attribute may have.
FIELDS = {
    50: {303},
    51: {300},
    52: {301},
    53: {302},
    54: {400, 401, 402, 403},
    56: {306},
    57: {307},
    58: {308},
    59: {350, 351, 301},
    100: {303},
    150: {452},
    200: {1},
}


def varint(stream):
    number = shift = 0
    while True:
        (byte,) = stream.read(1)
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            assert number < 1 << 64
            return number - (number >> 63 << 64)


def fields(stream, group=None):
    """(number, value) up to the end of the group or, with none, of the stream."""
    while group or stream.tell() < len(stream.getbuffer()):
        number, wire_type = divmod(varint(stream), 8)
        if wire_type == 4:
            assert number == group
            return
        read = {
            0: lambda _: varint(stream),
            1: lambda _: struct.unpack("<d", stream.read(8))[0],
            2: lambda _: stream.read(varint(stream)),
            3: lambda nested: list(fields(stream, nested)),
        }
        yield number, read[wire_type](number)


def value_of(number, raw):
    match number:
        case 1:
            return record(raw)
        case 302:
            return {0: False, 1: True}[raw]
        case 306:
            return date(*struct.unpack(">iBB", raw))
        case 307:
            nanoseconds, *clock = struct.unpack(">iBBB", raw)
            return time(*clock, nanoseconds // 1000)
        case 308:
            year, nanoseconds, *rest = struct.unpack(">iiBBBBB", raw)
            return datetime.combine(date(year, *rest[:2]), time(*rest[2:], nanoseconds // 1000))
    return raw.decode() if isinstance(raw, bytes) else raw


def record(attributes):
    """Each attribute's values by its name. A null has none."""
    decoded = {}
    for attribute_type, parts in attributes:
        (name,) = (raw.decode() for number, raw in parts if number == NAME)
        assert name not in decoded
        assert {number for number, _ in parts} in ({NAME}, {NAME, *FIELDS[attribute_type]})
        decoded[name] = tuple(value_of(number, raw) for number, raw in parts if number != NAME)
    return decoded


def decode(payload):
    return record(fields(BytesIO(payload)))


@pytest.fixture
def rows(make_store):
    return make_store(**RECORDS).live_rows()


def histories(rows):
    return [[decode(row.data_b) for row in own] for _, own in groupby(rows, lambda row: row.origin_id)]


def test_the_reader_understands_what_the_platform_wrote():
    assert decode(bytes.fromhex("9303 d20f 04 6e616d65 fa12 03 416e6e 9403")) == {"name": ("Ann",)}


def test_a_payload_has_25_attributes_of_many_types_in_about_a_kilobyte(rows):
    records = [decode(row.data_b) for row in rows]
    assert {len(attributes) for attributes in records} == {25}
    assert 950 < mean(len(row.data_b) for row in rows) < 1100
    assert {number for number, _ in fields(BytesIO(rows[0].data_b))} == set(FIELDS)
    assert all(attributes["legal_address"][0][6:11] == ", г. " for attributes in records)
    assert {attributes["vat_payer"] for attributes in records} == {(False,), (True,)}
    assert {len(attributes["website"]) for attributes in records} == {0, 1}
    ratings = [attributes["rating"][0] for attributes in records]
    assert -10 <= min(ratings) < 0 < max(ratings) < 100
    limits = [attributes["credit_limit"][0] for attributes in records]
    assert all(0 <= limit < 1e7 and limit == round(limit, 2) for limit in limits)
    assert 4e6 < mean(limits) < 6e6
    assert set(records[0]["bank_accounts"][0]) == {"bic", "number"}


def test_an_edit_changes_one_to_three_attributes_and_any_may_change(rows):
    edits = [
        [name for name in older if older[name] != newer[name]]
        for history in histories(rows)
        for older, newer in pairwise(history)
    ]
    sizes = Counter(map(len, edits))
    assert set(sizes) == {1, 2, 3}
    assert min(sizes.values()) > len(edits) / 4
    assert len({name for edit in edits for name in edit}) == 25


def test_origins_differ(rows):
    first = [history[0] for history in histories(rows)]
    for name in ("code", "name", "inn", "legal_address", "contact_person", "email", "crm_id", "comment"):
        assert len({attributes[name] for attributes in first}) == len(first) > 60


def test_the_seed_decides_the_payloads_and_they_change_no_other_column(make_store, rows):
    def payloads(**changes):
        return {row.data_b for row in make_store(**RECORDS | changes).live_rows()}

    assert payloads(shards=1) == {row.data_b for row in rows}
    assert not payloads(seed=2) & {row.data_b for row in rows}
    noisy = make_store(**RECORDS | {"payloads": "noise"}).live_rows()
    assert [row._replace(data_b=None) for row in noisy] == [row._replace(data_b=None) for row in rows]
