"""Writing payloads in the platform's wire format."""

import struct


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """The wire type follows from the value's own. A list is a group of fields that are written already."""
    if isinstance(value, list):
        return varint(number * 8 + 3) + b"".join(value) + varint(number * 8 + 4)
    if isinstance(value, float):
        return varint(number * 8 + 1) + struct.pack("<d", value)
    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number * 8 + 2) + varint(len(content)) + content


def attribute(attribute_type, name, *values):
    """Each value is a field's number and its content."""
    return field(attribute_type, [field(250, name), *(field(*value) for value in values)])


def record(**values):
    """Of strings, integers and nulls."""
    return b"".join(
        attribute(51, name, (300, value))
        if isinstance(value, int)
        else attribute(50, name, *[(303, value)] * (value is not None))
        for name, value in values.items()
    )
