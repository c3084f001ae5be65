"""The stored form of state: a mark, a version, a checksum and MessagePack. `docs/state-format.md` describes it."""

import struct
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec.msgpack import Ext

from streamkit.api import Chunk, UsageError

FORMAT_VERSION = 1
_MARK = b"SKIT"
_HEADER = struct.Struct("<4sHI")
_ARRAY, _OBJECTS, _CHUNK, _CHUNK_NAME, _TUPLE, _SET, _FROZENSET = range(1, 8)
_CONTAINERS: dict[type, int] = {tuple: _TUPLE, set: _SET, frozenset: _FROZENSET}
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})

SetAside = Callable[[Chunk], None]
Fetch = Callable[[str], bytes]


class DamagedStateError(ValueError):
    """The bytes are not state that this release can read."""


def unreadable_state(cause: object) -> UsageError:
    """What the operator of a pipeline is told."""
    return UsageError(f"cannot read the stored state: {cause}; `streamkit reset` starts anew")


def seal(state: Any, set_aside: SetAside | None = None) -> bytes:
    """Encodes state. With `set_aside`, each chunk goes to that function, and only its name is written."""
    body = _encode(set_aside, state)
    return _HEADER.pack(_MARK, FORMAT_VERSION, zlib.crc32(body)) + body


def _encode(set_aside: SetAside | None, value: Any) -> bytes:
    # Closures that called each other would form a cycle, and hold a commit's chunks until the next collection.
    return msgspec.msgpack.encode(value, enc_hook=partial(_to_extension, set_aside))


def _to_extension(set_aside: SetAside | None, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return Ext(_OBJECTS, _encode(set_aside, [_exact(item) for item in value]))
        if value.dtype.kind in "biuf":
            return Ext(_ARRAY, msgspec.msgpack.encode([value.dtype.str, value.shape, value.tobytes()]))
    elif isinstance(value, np.generic):
        return value.item()
    elif isinstance(value, Chunk):
        if set_aside is None:
            return Ext(_CHUNK, _encode(None, [value.name, value.content]))
        set_aside(value)
        return Ext(_CHUNK_NAME, value.name.encode())
    raise TypeError(f"state cannot hold a {type(value).__name__}")


def _exact(item: Any) -> Any:
    """A user's object must return as the type that it was, or a metric might tell the difference."""
    kind = type(item)
    if kind in _SCALARS or isinstance(item, np.ndarray | np.generic):
        return item
    if kind is list:
        return [_exact(part) for part in item]
    if kind is dict:
        return {_exact(name): _exact(part) for name, part in item.items()}
    if kind in _CONTAINERS:
        return Ext(_CONTAINERS[kind], _encode(None, [_exact(part) for part in item]))
    raise TypeError(f"state cannot hold a {kind.__name__}; use text, numbers, arrays and built-in containers")


def unseal(data: bytes, fetch: Fetch | None = None) -> Any:
    """Decodes what `seal` wrote. `fetch` gives the sealed content of a chunk that was set aside."""
    if len(data) < _HEADER.size or data[: len(_MARK)] != _MARK:
        raise DamagedStateError("these bytes are not streamkit state")
    _, version, checksum = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise DamagedStateError(f"the state has format version {version}; this streamkit reads {FORMAT_VERSION}")
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise DamagedStateError("the state is damaged: its checksum does not match")
    try:
        return _decode(fetch, body)
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, SyntaxError, RecursionError) as error:
        raise DamagedStateError(f"the state is damaged: {error!r}") from error


def _decode(fetch: Fetch | None, payload: memoryview) -> Any:
    return msgspec.msgpack.decode(payload, ext_hook=partial(_from_extension, fetch))


def _from_extension(fetch: Fetch | None, code: int, payload: memoryview) -> Any:
    if code == _CHUNK_NAME and fetch:
        name = str(payload, "utf-8")
        return Chunk(name, unseal(fetch(name)))
    value = _decode(fetch, payload)
    if code == _ARRAY:
        dtype, shape, raw = value
        if dtype[1] in "biuf":
            return np.frombuffer(raw, dtype).reshape(shape).copy()
    if code == _OBJECTS:
        return np.fromiter(value, object, len(value))
    if code == _CHUNK:
        return Chunk(*value)
    return {number: kind for kind, number in _CONTAINERS.items()}[code](value)
