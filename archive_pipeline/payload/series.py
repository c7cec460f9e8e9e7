"""Decodes and compares a long series of payloads, several times faster than one by one.

An edit changes few attributes, so the bytes of most repeat those of the revision before. We cut a payload
into its attributes, and decode only the pieces that we have not seen. The cuts are a guess, since a value can
contain the bytes of an end tag. But pieces that each parse mean the same as their concatenation, and if one
does not parse we decode the whole payload.
"""

import json
import re
from json.encoder import encode_basestring
from operator import itemgetter
from typing import Any

from archive_pipeline.payload.attributes import ATTRIBUTE_TYPES, decode, short_string
from archive_pipeline.payload.differences import AttributeChange, differences

# An attribute's name, its `"name": value` in JSON, and its value.
_Attribute = tuple[str, str, Any]
# A payload's attributes, each under its JSON, in the order of their names.
Snapshot = dict[str, _Attribute]

_ENCODER = json.JSONEncoder(ensure_ascii=False)
_MOST_REMEMBERED_BYTES = 2**20
_NAME, _JSON = itemgetter(0), itemgetter(1)


def _piece_pattern(attribute_type: int) -> bytes:
    """Matches from the type's start tag up to its end tag, or else to the end, so that the time is linear."""
    high, low = divmod(attribute_type * 8, 128)
    start, end, second = (re.escape(bytes([byte])) for byte in (low + 131, low + 132, high))
    return b"%b%b[^%b]*+(?:%b(?!%b)[^%b]*+)*+(?:%b%b)?" % (start, second, end, end, second, end, end, second)


_PIECES = re.compile(b"|".join([*map(_piece_pattern, sorted(ATTRIBUTE_TYPES)), b".+"]), re.DOTALL)


class SeriesDecoder(dict[bytes, _Attribute]):
    """Remembers the attributes that it has decoded lately, by their bytes."""

    def __init__(self) -> None:
        self._bytes = 0
        self.met_unknown_fields = False

    def snapshot(self, payload: bytes) -> Snapshot | None:
        """Returns what `decode` finds in the payload, or None if that finds an unknown format."""
        try:
            attributes = sorted(map(self.__getitem__, _PIECES.findall(payload)), key=_NAME)
        except ValueError:
            if (whole := self._decoded(payload)) is None:
                return None
            attributes = whole
        if len(set(map(_NAME, attributes))) < len(attributes):
            return None
        return dict(zip(map(_JSON, attributes), attributes, strict=True))

    def __missing__(self, piece: bytes) -> _Attribute:
        if string := short_string(piece):
            attribute = _attribute(*string)
        else:
            [attribute] = self._decoded(piece) or []
        self._bytes += len(piece)
        if self._bytes > _MOST_REMEMBERED_BYTES:
            self.clear()
            self._bytes = len(piece)
        self[piece] = attribute
        return attribute

    def _decoded(self, content: bytes) -> list[_Attribute] | None:
        if (found := decode(content)) is None:
            return None
        self.met_unknown_fields |= found.has_unknown_fields
        return [_attribute(*each) for each in found.attributes.items()]


def as_json(value: Any) -> str:
    """Returns JSON with no letter escaped. The encoder would take microseconds to start for one number."""
    if type(value) is str:
        return encode_basestring(value)
    return repr(value) if type(value) in (int, float) else _ENCODER.encode(value)


def _attribute(name: str, value: Any) -> _Attribute:
    return name, f"{encode_basestring(name)}: {as_json(value)}", value


def json_of(snapshot: Snapshot) -> str:
    return f"{{{', '.join(snapshot)}}}"


def changes_between(before: Snapshot, after: Snapshot) -> list[AttributeChange]:
    """Returns what `differences` does, and looks only at the attributes whose JSON differs."""
    old = {before[text][0]: before[text][2] for text in before.keys() - after.keys()}
    new = {after[text][0]: after[text][2] for text in after.keys() - before.keys()}
    return differences(old, new)
