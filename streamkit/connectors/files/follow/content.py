"""The content of an open file, whether it is compressed or not."""

import io
import os
from pathlib import Path
from typing import Any, Self

from streamkit.connectors.files.opening import ARCHIVE_ERRORS, MAGIC_BYTES, codec_of, unpacking

Identity = tuple[int, int]
"""A device and an inode."""
Version = tuple[int, int]
"""A size and a time of modification, which change when a file is written to."""

_SKIP_BYTES = 2**22


class CutOffError(Exception):
    """An archive ends too early or is damaged. It may still be being written."""


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def version_of(status: os.stat_result) -> Version:
    return status.st_size, status.st_mtime_ns


class Content:
    """An open file that can be read at any offset of its unpacked bytes. Going backwards in an archive starts over."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self._stream: Any = None
        self._version = (0, 0)
        self._base, self._buffer = 0, b""

    @classmethod
    def at(cls, path: Path, identity: Identity) -> Self | None:
        """Opens the file with this identity, or gives `None` if it no longer has this path."""
        try:
            content = cls(path)
        except FileNotFoundError:
            return None
        if identity_of(content.status()) == identity:
            return content
        content.close()
        return None

    @property
    def codec(self) -> str | None:
        return codec_of(os.pread(self._file.fileno(), MAGIC_BYTES, 0))

    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def read(self, offset: int, size: int) -> bytes:
        """Reads `size` bytes, or fewer at the end of the file."""
        if not (codec := self.codec):
            return os.pread(self._file.fileno(), size, offset)
        try:
            return self._unpack(codec, offset, size)
        except ARCHIVE_ERRORS as error:
            self._stream = None
            raise CutOffError(error) from error

    def size(self) -> int:
        """The number of bytes, once unpacked."""
        if not self.codec:
            return self.status().st_size
        size = 0
        while block := self.read(size, _SKIP_BYTES):
            size += len(block)
        return size

    def close(self) -> None:
        self._stream = None
        self._file.close()

    def _unpack(self, codec: str, offset: int, size: int) -> bytes:
        version = version_of(self.status())
        if self._stream is None or offset < self._base or version != self._version:
            self._stream = None
            self._file.seek(0)
            self._stream = unpacking(self._file, codec, str(self._file.name))
            self._version, self._base, self._buffer = version, 0, b""
        while (gap := offset - self._base - len(self._buffer)) > 0:
            self._base += len(self._buffer)
            self._buffer = self._stream.read(min(gap, _SKIP_BYTES))
            if not self._buffer:
                return b""
        self._base, self._buffer = offset, self._buffer[offset - self._base :]
        self._buffer += self._stream.read(max(0, size - len(self._buffer)))
        return bytes(self._buffer[:size])


class Prefix(io.RawIOBase):
    """The first `length` bytes of a content, as a file."""

    def __init__(self, content: Content, length: int) -> None:
        self._content, self._length, self._offset = content, length, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._content.read(self._offset, min(len(buffer), self._length - self._offset))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
