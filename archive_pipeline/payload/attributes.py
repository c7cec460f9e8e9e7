"""Decodes a revision's payload into its attributes, for display only.

The platform writes Protocol Buffers' wire format with groups. Each attribute is a group whose field number
is its type, and its name is inside, so no data model is needed.
"""

import math
import re
import struct
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, NamedTuple

# Values are what JSON can hold. Dates and times are ISO text, and a complex attribute is a list of records.
Attributes = dict[str, Any]

# The deepest nesting of groups. A complex attribute uses two for each level, so it can have 31 levels.
DEEPEST = 64

_VARINT, _DOUBLE, _SIZED, _START, _END, _FIXED32 = range(6)
_WIDTHS = {_DOUBLE: 8, _FIXED32: 4}
_NAME, _NESTED_RECORD = 250, 1
_SINGLE_TYPES = {50, 51, 52, 53, 56, 57, 58, 100, 101}
_LARGE_OBJECT_TYPES = {54, 55}
_MEASURED_TYPE, _COMPLEX_TYPE = 59, 200
_ARRAY_TYPES = range(150, 156)
ATTRIBUTE_TYPES = {*_SINGLE_TYPES, *_LARGE_OBJECT_TYPES, _MEASURED_TYPE, _COMPLEX_TYPE, *_ARRAY_TYPES}
# The tags of a string attribute, of its name and of its value, each with a length of one byte. Then its end.
_SHORT_STRING = re.compile(
    rb"\x93\x03\xd2\x0f([\0-\x7f])([^\xfa]*+)\xfa\x12([\0-\x7f])(.*)\x94\x03", re.DOTALL
)
# Java writes half of a surrogate pair, as in a string that was cut in the middle of an emoji, in three bytes.
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")


@dataclass(frozen=True)
class Decoded:
    attributes: Attributes
    # Whether the payload also has fields that we don't know. A later release of the platform may add some.
    has_unknown_fields: bool = False


def decode(payload: bytes) -> Decoded | None:
    """Returns the attributes, or None for an unknown format. Time and memory are linear in the size."""
    reader = _Reader()
    try:
        attributes = reader.record(_fields(payload))
    except (ValueError, IndexError, struct.error):
        return None
    # Many short strings of bytes are valid as unknown fields, and they must not pass for an empty record.
    return Decoded(attributes, reader.skipped) if attributes or not payload else None


def short_string(payload: bytes) -> tuple[str, str] | None:
    """Returns the name and the value if the payload is only one short string, which most attributes are.

    It is several times faster than `decode`. It raises `ValueError` for any text that is not plain UTF-8.
    """
    if match := _SHORT_STRING.fullmatch(payload):
        name_length, name, value_length, value = match.groups()
        if len(name) == name_length[0] and len(value) == value_length[0]:
            return name.decode(), value.decode()
    return None


class _Field(NamedTuple):
    number: int
    wire_type: int
    # A number, bytes, or the fields of a group.
    content: Any


def _fields(payload: bytes) -> list[_Field]:
    """Parses the wire format into a tree of fields, without recursion."""
    top = _Field(0, _START, [])
    open_groups, at = [top], 0
    while at < len(payload):
        tag, at = _varint(payload, at)
        number, wire_type = divmod(tag, 8)
        content: Any
        if number == 0 or wire_type > _FIXED32:
            raise ValueError("not a field")
        if wire_type == _END:
            if open_groups.pop().number != number:
                raise ValueError("the end of another group")
            continue
        if wire_type == _START:
            content = []
        elif wire_type == _VARINT:
            content, at = _varint(payload, at)
        else:
            length, at = _varint(payload, at) if wire_type == _SIZED else (_WIDTHS[wire_type], at)
            content, at = payload[at : at + length], at + length
        field = _Field(number, wire_type, content)
        open_groups[-1].content.append(field)
        if wire_type == _START:
            open_groups.append(field)
            if len(open_groups) > DEEPEST:
                raise ValueError("nested too deeply")
    if at > len(payload) or len(open_groups) > 1:
        raise ValueError("cut short")
    return list(top.content)


def _varint(payload: bytes, at: int) -> tuple[int, int]:
    """Reads an unsigned number at `at`. Returns it and the position after it."""
    number = 0
    for shift in range(0, 64, 7):
        byte, at = payload[at], at + 1
        number |= (byte & 127) << shift
        if byte < 128 and number < 2**64:
            return number, at
    raise ValueError("over 64 bits")


def _content(field: _Field, wire_type: int) -> Any:
    if field.wire_type != wire_type:
        raise ValueError("a known field of another type")
    return field.content


def _integer(field: _Field) -> int:
    number: int = _content(field, _VARINT)
    return number - 2**64 if number >= 2**63 else number


def _boolean(field: _Field) -> bool:
    return bool(_integer(field))


def _double(field: _Field) -> float | str:
    """Reads a double. An infinity or a NaN becomes text, since JSON has no number for it."""
    number: float = struct.unpack("<d", _content(field, _DOUBLE))[0]
    return number if math.isfinite(number) else str(number)


def _string(field: _Field) -> str:
    """Reads UTF-8. Half of a surrogate pair becomes U+FFFD, as it does in the platform."""
    return _SURROGATE.sub("\N{REPLACEMENT CHARACTER}".encode(), _content(field, _SIZED)).decode()


def _string_or_integer(field: _Field) -> str | int:
    return _string(field) if field.wire_type == _SIZED else _integer(field)


def _date(field: _Field) -> str:
    return _iso_date(*struct.unpack(">iBB", _content(field, _SIZED)))


def _time(field: _Field) -> str:
    return _iso_time(*struct.unpack(">IBBB", _content(field, _SIZED)))


def _timestamp(field: _Field) -> str:
    year, nanoseconds, month, day, *clock = struct.unpack(">iIBBBBB", _content(field, _SIZED))
    return f"{_iso_date(year, month, day)}T{_iso_time(nanoseconds, *clock)}"


# Python's own dates and times can't hold Java's years beyond 9999, or its nanoseconds.
def _iso_date(year: int, month: int, day: int) -> str:
    if not (1 <= month <= 12 and 1 <= day <= 31):
        raise ValueError("no such date")
    return f"{year:04}-{month:02}-{day:02}"


def _iso_time(nanoseconds: int, hour: int, minute: int, second: int) -> str:
    if nanoseconds >= 10**9 or hour > 23 or minute > 59 or second > 59:
        raise ValueError("no such time")
    fraction = f".{nanoseconds:09}".removesuffix("000") if nanoseconds else ""
    return f"{hour:02}:{minute:02}:{second:02}{fraction}"


_Read = Callable[[_Field], Any]
# These four tables give the reader of each field number, and the last two also the name of that part.
_SINGLE: dict[int, _Read] = {
    300: _integer,
    301: _double,
    302: _boolean,
    303: _string,
    306: _date,
    307: _time,
    308: _timestamp,
}
_ITEMS: dict[int, _Read] = dict(enumerate([_integer, _double, _string, _date, _time, _timestamp], start=450))
_MEASURED: dict[int, tuple[str, _Read]] = {
    301: ("amount", _double),
    352: ("amount", _double),
    351: ("unit", _string),
    350: ("category", _string),
}
_LARGE_OBJECT: dict[int, tuple[str, _Read]] = {
    400: ("id", _string_or_integer),
    401: ("file_name", _string),
    402: ("size", _string_or_integer),
    403: ("mime_type", _string),
    404: ("acceptance", _string_or_integer),
}


class _Reader:
    """Turns fields into attributes, and notes whether it skipped any that it does not know."""

    def __init__(self) -> None:
        self.skipped = False

    def record(self, fields: list[_Field]) -> Attributes:
        """Returns a record's attributes sorted by name, since the platform writes them in no fixed order."""
        attributes: Attributes = {}
        for field in self._known(fields, ATTRIBUTE_TYPES):
            parts: list[_Field] = _content(field, _START)
            [name] = (_string(part) for part in parts if part.number == _NAME)
            if name in attributes:
                raise ValueError("two attributes of one name")
            attributes[name] = self._value(field.number, [part for part in parts if part.number != _NAME])
        return dict(sorted(attributes.items()))

    def _value(self, attribute_type: int, parts: list[_Field]) -> Any:
        if attribute_type == _COMPLEX_TYPE:
            return [self.record(_content(part, _START)) for part in self._known(parts, {_NESTED_RECORD})]
        if attribute_type in _ARRAY_TYPES:
            return [_ITEMS[part.number](part) for part in self._known(parts, _ITEMS)]
        if attribute_type in _SINGLE_TYPES:
            values = [_SINGLE[part.number](part) for part in self._known(parts, _SINGLE)]
            if len(values) > 1:
                raise ValueError("several values of a single attribute")
            return values[0] if values else None
        members = _MEASURED if attribute_type == _MEASURED_TYPE else _LARGE_OBJECT
        given = {part.number: part for part in self._known(parts, members)}
        return {name: read(given[n]) for n, (name, read) in members.items() if n in given} or None

    def _known(self, fields: list[_Field], numbers: Container[int]) -> list[_Field]:
        known = [field for field in fields if field.number in numbers]
        self.skipped |= len(known) < len(fields)
        return known
