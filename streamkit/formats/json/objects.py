"""Writes what a binary decoder gives as JSON, so that every kind of message goes on by one path."""

import json
import math
from typing import Any

import msgspec

encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode
"""Writes any value as JSON, with null for NaN and the infinities."""


def to_json(value: Any) -> bytes:
    """The value as JSON, in which NaN is null. An infinity stays one, since it must not pass for a missing value."""
    text = encode(value)
    return encode(_with_infinities(value)) if b"null" in text else text


def _with_infinities(value: Any) -> Any:
    if type(value) is dict:
        return {name: _with_infinities(inner) for name, inner in value.items()}
    if type(value) is list:
        return list(map(_with_infinities, value))
    return msgspec.Raw(json.dumps(value)) if type(value) is float and math.isinf(value) else value
