"""Decode the fields of a protobuf message, without its schema.

The libraries of TensorBoard and Weights & Biases would each bring in gRPC or a binary of their own, and the
profiler must also run inside a job's image, for the sake of a few fields.
"""

from collections.abc import Iterator

# These are protobuf's wire types. Any other is read as 4 bytes.
_VARINT = 0
_FIXED_64 = 1
_LENGTH_DELIMITED = 2

Fields = dict[int, int | bytes]


def fields_of(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Yield the number and value of each field. Raise IndexError if the message is cut off."""
    offset = 0
    while offset < len(message):
        key, offset = _varint(message, offset)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            value, offset = _varint(message, offset)
            yield number, value
            continue
        if wire_type == _LENGTH_DELIMITED:
            size, offset = _varint(message, offset)
        else:
            size = 8 if wire_type == _FIXED_64 else 4
        yield number, message[offset : offset + size]
        offset += size


def bytes_in(fields: Fields, number: int) -> bytes:
    """Return a field that holds text, a message or a float, or nothing if it is absent."""
    value = fields.get(number)
    return value if isinstance(value, bytes) else b""


def integer_in(fields: Fields, number: int) -> int:
    """Return a field that holds a whole number, or 0 if it is absent."""
    value = fields.get(number)
    return value if isinstance(value, int) else 0


def _varint(message: bytes, offset: int) -> tuple[int, int]:
    """Return the variable-length integer at this offset, and the offset that follows it."""
    number = 0
    for shift in range(0, 70, 7):
        byte = message[offset]
        offset += 1
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number, offset
