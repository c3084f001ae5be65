"""Files and streams as the writers that the runner uses."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

from anyio.to_thread import run_sync

from streamkit.api import Context, Prepared, Results, Role, Staged, UsageError, Writer
from streamkit.connectors.files.changes import Append, Plan, Replacement, content_of, prepared, writing
from streamkit.connectors.guarantee import repetition
from streamkit.output import Encoder, encoder
from streamkit.output.folder import result_files
from streamkit.output.formats import DELIMITERS, FileFormat
from streamkit.output.geojson import GeoJsonEncoder, holds_bounded_results
from streamkit.output.staging import StagedFile, remove_abandoned

_PART = re.compile(rb'@[\d.]+(?:","final":|[,\t](?:true|false)[,\t\r\n])')
"""The end of a result's `part`, with the `final` that follows it. Only unbounded runs write parts."""
_TAIL_BYTES = 2**24


class Target(Protocol):
    """What the writers need to know of a file sink."""

    settings: Path | None
    path: Path | None
    format: FileFormat
    role: Role
    flat: bool


@contextmanager
def appending(sink: Target, context: Context, empty: Results) -> Iterator[Writer]:
    """The writer of an unbounded run."""
    if sink.path:
        writer = _FileWriter(sink, sink.path.absolute(), context, empty)
        if sink.format == "geojson" and context.source.bounded:  # The runner cannot read a map back to check this.
            with writing(sink.path):
                if holds_bounded_results(content_of(sink.path), context.name, context.plan.transform.start):
                    raise repetition(sink, context)
        if sink.role != "rejected" or sink.path.exists():  # A sink that cannot be written must fail at once.
            writer.write_now(empty)
        yield writer
        return
    with ExitStack() as stack:
        stream = stack.enter_context(sink.settings.open("ab", buffering=0)) if sink.settings else _standard(sink)
        streaming = _StreamWriter(stream, str(sink), encoder(sink.format, empty, flat=sink.flat))
        yield streaming
        streaming.finish()


@contextmanager
def staging(sink: Target, empty: Results) -> Iterator[Staged]:
    """The output of a bounded run."""
    _refuse_to_replace_parts(sink)
    with closing(StagedFile(sink.settings, _standard(sink))) as file:
        yield _StagedOutput(sink, file, encoder(sink.format, empty, flat=sink.flat))


class _StreamWriter:
    """Writes to a standard stream, a pipe or a device."""

    ready = True

    def __init__(self, stream: BinaryIO, name: str, encoder: Encoder) -> None:
        self._stream, self._name, self._encoder = stream, name, encoder

    async def write(self, results: Results) -> None:
        await run_sync(lambda: self._send(self._encoder.encode(results)))

    def finish(self) -> None:
        self._send(self._encoder.finish())

    def _send(self, content: bytes) -> None:
        left = memoryview(content)
        with writing(self._name):
            while left:
                left = left[self._stream.write(left) :]
            self._stream.flush()


class _FileWriter:
    """Adds to a file or a Parquet folder. That is opened for each write, so it may be moved away in between."""

    ready = True

    def __init__(self, sink: Target, path: Path, context: Context, empty: Results) -> None:
        self._path, self._state_folder = path, context.state_folder
        self._is_folder = sink.format == "parquet"
        self._plan: Callable[[Results], Plan]
        if self._is_folder:
            from streamkit.connectors.files.parquet_folder import ParquetFolder

            self._plan = ParquetFolder(path, context.name, empty).plan
        elif path.is_dir():
            raise UsageError(f"{path} is a folder; name a file to write, such as {path / 'summaries.jsonl'}")
        else:
            self._plan = partial(_map_update, path) if sink.format == "geojson" else partial(_append, sink, path, empty)

    async def write(self, results: Results) -> None:
        await run_sync(self.write_now, results)

    def write_now(self, results: Results) -> None:
        with self._turn():
            prepared(self._plan(results), self._state_folder).perform()

    def prepare(self, results: Results) -> Prepared:
        with self._turn():
            note, perform = prepared(self._plan(results), self._state_folder)
        return Prepared(note, self._turn()(perform))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Replicas, or several pipelines, may write to one Parquet folder. They take turns, by a lock on the folder."""
        with writing(self._path), ExitStack() as stack:
            (self._path if self._is_folder else self._path.parent).mkdir(parents=True, exist_ok=True)
            if self._is_folder and sys.platform != "win32":
                import fcntl

                stack.callback(os.close, descriptor := os.open(self._path, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                remove_abandoned(self._path)
            yield


def _append(sink: Target, path: Path, empty: Results, results: Results) -> Plan:
    with path.open("a+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 1))
        unended = file.read(1) not in (b"", b"\n")
        file.seek(0)
        header = file.readline() if sink.format in DELIMITERS else None
    content = encoder(sink.format, empty, flat=sink.flat, header=header).encode(results)
    content = b"\n" + content if unended and content else content
    return [(Append.of(path, size, content), content)]


def _map_update(path: Path, results: Results) -> Plan:
    content = GeoJsonEncoder().updated(earlier := content_of(path), results)
    return [(Replacement.of(path, earlier, content), content)] if content != earlier else []


class _StagedOutput:
    """The output of a bounded run to one file or stream. No file of rejected records is begun without any."""

    def __init__(self, sink: Target, file: StagedFile, encoder: Encoder) -> None:
        self._sink, self._file, self._encoder = sink, file, encoder
        self._wanted = sink.role != "rejected" or bool(sink.settings and sink.settings.exists())

    async def write(self, results: Results) -> None:
        self._wanted |= bool(results)
        await run_sync(lambda: self._file.write(self._encoder.encode(results)))

    async def complete(self) -> None:
        _refuse_to_replace_parts(self._sink)
        if self._wanted:
            await run_sync(lambda: self._file.write(self._encoder.finish()))
            await run_sync(self._file.complete)

    async def publish(self) -> None:
        if self._wanted:
            self._file.publish()


def _standard(sink: Target) -> BinaryIO:
    return (sys.stderr if sink.role == "rejected" else sys.stdout).buffer


def _refuse_to_replace_parts(sink: Target) -> None:
    """Refuses a file whose content shows that an unbounded run wrote it, since that run's input may be gone."""
    if not (path := sink.path) or sink.role != "results":
        return
    if path.is_file() and sink.format != "parquet":
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            appended = bool(_PART.search(file.read()))
    else:
        appended = sink.format == "parquet" and bool(result_files(path))
    if appended:
        raise UsageError(
            f"{path} holds results of --follow or --drain, which a plain run would replace; "
            "go on with --drain, or move it away, or write somewhere else"
        )
