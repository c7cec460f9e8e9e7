"""COPY's rows gain our columns and are sorted by origin, and each key is checked."""

import struct
from itertools import count
from uuid import UUID
from zlib import crc32

import numpy as np
import pytest

from archive_pipeline.operations.run.copy_rows import as_archived
from archive_pipeline.postgres import arrays
from archive_pipeline.store.parts import NARROW, Etalons, Origins
from archive_pipeline.store.writes import Leaving
from archive_pipeline_tests.support import writes
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import in_archive

HEADER, TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
# NumPy's strings would drop the zero bytes at the end.
ORIGINS = [bytes(16), b"\x01" + bytes(15)]
ETALONS = [b"\x07" + bytes(15), b"\xff" * 16]
NAMES = ("", "физлицо")
# Origin, revision and payload. Each origin is an etalon of its own.
ROWS = [(0, 1, None), (1, 256, TRAILER), (0, 2**31 - 1, HEADER)]


def message(*fields):
    values = (struct.pack(">i", -1) if f is None else struct.pack(">i", len(f)) + f for f in fields)
    return struct.pack(">h", len(fields)) + b"".join(values)


def live_fields(origin, revision, payload):
    return ORIGINS[origin], struct.pack(">i", revision), payload


def sent(rows):
    first, *rest = [*(message(*live_fields(*row)) for row in rows), TRAILER]
    return [memoryview(each) for each in (HEADER + first, *rest)]


def checksum(*row):
    return struct.pack(">q", 7 << 32 | crc32(message(*live_fields(*row))))


def stamped(rows):
    ours = [
        (b"night", ETALONS[origin], NAMES[origin].encode(), checksum(origin, *rest)) for origin, *rest in rows
    ]
    body = b"".join(message(*live_fields(*row), *more) for row, more in zip(rows, ours, strict=True))
    return HEADER + body + TRAILER


def stamp(came, rows):
    records = np.zeros(len(rows), NARROW)
    records["origin"], records["revision"] = ([row[n] for row in rows] for n in (0, 1))
    leaving = Leaving(
        Etalons(np.frombuffer(b"".join(ETALONS), arrays.UUID), np.arange(2), np.ones(2), NAMES),
        Origins(
            np.frombuffer(b"".join(ORIGINS), arrays.UUID), np.arange(2), np.arange(2), np.zeros(2, np.bool_)
        ),
        records,
    )
    return as_archived(sent(came), leaving, 3, "night", 7)


@pytest.mark.parametrize("rows", [ROWS[:1], ROWS], ids=["one row", "three rows"])
def test_the_rows_gain_our_columns_and_are_sorted_by_origin(rows):
    assert b"".join(stamp(rows, rows)) == stamped(sorted(rows))


@pytest.mark.parametrize(
    "came",
    [[], ROWS[:2], ROWS[1:], ROWS[::-1], [*ROWS[:2], (1, *ROWS[2][1:])], [(0, 2, None), *ROWS[1:]]],
    ids=["no row", "the last is gone", "the first is gone", "reversed", "another origin", "another revision"],
)
def test_other_rows_than_were_loaded_are_noticed(came):
    assert stamp(came, ROWS) is None


def test_ids_that_end_in_zero_bytes_are_archived_whole(empty_store, monkeypatch):
    store, numbers = empty_store, count()
    monkeypatch.setattr(writes, "uuid4", lambda: UUID(int=next(numbers) << 120))
    etalons = [store.add_etalon(3), store.add_etalon(2)]
    original = store.snapshot()
    store.configure("other")

    assert archive(store).totals.moved == 3

    store.assert_conserved(original)
    found = in_archive(store, "SELECT DISTINCT origin_id, etalon_id FROM {schema}.record_vistory ORDER BY 1")
    assert found == [(etalon.origins[0], etalon.id) for etalon in etalons]
