"""Opens a file, and unpacks it if it is compressed."""

import io
import lzma
import os
import re
import select
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import pyarrow as pa

from streamkit.api import StreamkitError, UsageError

ARCHIVE_ERRORS = (OSError, EOFError, ValueError, pa.ArrowException, lzma.LZMAError, zlib.error, zipfile.BadZipFile)
"""What the libraries raise for an archive that is cut off or damaged."""
MAGIC_BYTES = 10
_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": "zstd",
    rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)": "bzip2",
    rb"\xfd7zXZ\x00": "xz",
    rb"PK(?:\x03\x04|\x05\x06)": "zip",
}
_START = 4096
_PIPED = 2**16


class _Resumed(io.RawIOBase):
    """A stream that cannot seek, with the bytes put back that were taken from its start."""

    def __init__(self, start: bytes, read: Callable[[int], bytes]) -> None:
        self._start, self._read = start, read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._start = self._start[: len(buffer)] or self._read(len(buffer)), self._start[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


class _XzStreams:
    """Unpacks xz streams that follow each other. `LZMAFile` would take a damaged later one for the end of the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._stream = file, lzma.LZMADecompressor()

    def read(self, size: int) -> bytes:
        while True:
            if self._stream.eof:
                packed = self._stream.unused_data.lstrip(b"\0")  # Streams may be padded.
                while not packed:
                    if not (more := self._file.read(_PIPED)):
                        return b""
                    packed = more.lstrip(b"\0")
                self._stream = lzma.LZMADecompressor()
            elif not self._stream.needs_input:
                packed = b""
            elif not (packed := self._file.read(_PIPED)):
                raise EOFError("it ends in the middle of a stream")
            if data := self._stream.decompress(packed, size):
                return data


def interruptible(file: BinaryIO, pause: Callable[[], None]) -> BinaryIO:
    """The file, made to call `pause` while it waits for a pipe, which may be silent for ever."""
    if file.seekable() or os.name != "posix":
        return file

    def read(size: int) -> bytes:
        pause()
        while not select.select([file], [], [], 0.1)[0]:
            pause()
        return os.read(file.fileno(), min(size, _PIPED))

    return stream_of(read)


def codec_of(start: bytes) -> str | None:
    """The compression of a file that begins with these `MAGIC_BYTES` or more, whatever its name."""
    return next((codec for magic, codec in _CODECS.items() if re.match(magic, start)), None)


def unpacking(file: BinaryIO, codec: str, name: str) -> Any:
    """A stream of an archive's content, whose `read` may raise `ARCHIVE_ERRORS`. A workbook is its own content."""
    if codec == "zip":
        return _only_member(file, name)
    if codec == "xz":
        return stream_of(_XzStreams(file).read)
    own = stream_of(file.read)  # Arrow closes what it is given.
    return pa.CompressedInputStream(own, "bz2" if codec == "bzip2" else codec)


def unpacked(file: BinaryIO, name: str) -> tuple[BinaryIO, bytes]:
    """The file's content, and its first bytes."""
    start = file.read(_START)
    if file.seekable():
        file.seek(-len(start), io.SEEK_CUR)
    else:
        file = stream_of(file.read, start)
    if not (codec := codec_of(start)):
        return file, start
    stream = None

    def read(size: int) -> bytes:
        nonlocal stream
        try:
            stream = stream or unpacking(file, codec, name)
            return bytes(stream.read(size))
        except ARCHIVE_ERRORS as error:
            problem = f"{name}: the {codec} archive is cut off or damaged; fetch it again ({error})"
            raise StreamkitError(problem) from None

    start = read(_START)
    return stream_of(read, start), start


def _only_member(file: BinaryIO, name: str) -> Any:
    if not file.seekable():  # The index is at the end.
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the stream)
        shutil.copyfileobj(file, copy)
        file = copy
    archive = zipfile.ZipFile(file)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        file.seek(0)
        return file
    paths = {PurePosixPath(member.filename): member for member in archive.infolist() if not member.is_dir()}
    members = [member for path, member in paths.items() if not path.name.startswith(".")]  # macOS adds those.
    if len(members) != 1:
        raise UsageError(f"{name}: the zip archive holds {len(members)} files, not one; unpack it, and name the folder")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # It has a password, or a compression that Python lacks.
        raise UsageError(f"{name}: cannot read the zip archive; unpack it first ({error})") from None


def stream_of(read: Callable[[int], bytes], start: bytes = b"") -> BinaryIO:
    """A file that cannot seek, which holds `start` and then whatever `read` gives."""
    return io.BufferedReader(_Resumed(start, read))
