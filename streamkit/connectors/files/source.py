"""Reads files from their beginning to their end."""

import os
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

from streamkit.api import Context, ReadRequest, StreamkitError, Table, UsageError
from streamkit.batch import Batch
from streamkit.config.pipeline import ConnectorPlan
from streamkit.connectors.files.listing import STDIN, list_files
from streamkit.connectors.files.opening import interruptible, unpacked
from streamkit.formats.choice import FormatChoice, checked_tables
from streamkit.transform.bounded import BLOCK, BoundedReader
from streamkit.transform.fields import lookup
from streamkit.transform.originals import Originals, with_originals

T = TypeVar("T")

_TABLES_AHEAD = 2
"""How far a thread decodes a large file ahead of the transform. Most of that work needs no GIL."""


class FileSource:
    """The files of a bounded run. As a context manager it keeps the copies of pipes that may be read twice."""

    def __init__(self, context: Context) -> None:
        plan = context.plan
        self._plan: ConnectorPlan = plan
        self.paths = list_files(context, required=True)
        """A record's split is an index into these."""
        self.names = [os.fsencode(path).decode(errors="backslashreplace") for path in self.paths]
        """The names that rejected records give. A name on disk need not be UTF-8."""
        self._labels = ["standard input" if name == str(STDIN) else name for name in self.names]
        """The names that messages give."""
        self._sizes = [path.stat().st_size if path != STDIN and path.is_file() else None for path in self.paths]
        self._done = [0] * len(self.paths)
        self._reader: BoundedReader | None = None
        self._copies: dict[int, BinaryIO] = {}
        self._begun = False
        self._pause: Callable[[], None] = lambda: None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def progress(self) -> tuple[int, int | None]:
        """The bytes that are done, and in all. When they are sorted, reading them is the first half of the work."""
        done = sum(self._done)
        total = None if None in self._sizes else sum(filter(None, self._sizes))
        return self._reader.progress(done) if self._reader else done, total

    def batches(self, sort: bool, pause: Callable[[], None] = lambda: None) -> Generator[Batch, None, None]:
        """All records, from the start: as they come, with several files merged by time, or else sorted by time.

        One batch may take long. Meanwhile `pause` is called now and then, and may raise to stop the reading.
        """
        if self._begun and None in self._sizes:
            raise StreamkitError(f"{self._labels[self._sizes.index(None)]} cannot be read again; save it to a file")
        self._begun, self._pause = True, pause
        self._done = [0] * len(self.paths)
        self._reader = BoundedReader(self._plan.transform, self._labels, self._read)
        yield from self._reader.batches(self._place, sort=sort)

    def portable(self) -> "SharedFiles":
        """These files, for the workers of a cluster."""
        if None in self._sizes or self._copies or STDIN in self.paths:
            raise UsageError("the workers of a cluster cannot read standard input or a pipe; save it to a file")
        return SharedFiles([path.absolute() for path in self.paths], self.names, [size or 0 for size in self._sizes])

    def originals(self) -> Iterator[Originals]:
        """All records with all their fields, one file after the other."""
        return with_originals(self._plan.transform, self._labels, self._read, self._place)

    def has_field(self, field: str) -> bool:
        """Whether the first records have a field of this name. Looking into a pipe would use it up, so it has none."""
        if self._sizes[0] is None:
            return False
        request = replace(self._plan.transform.request(self._labels[0], 2**15), fields=(field,), globs=())
        with suppress(StreamkitError):
            table = self._first_table(request)
            if table.delimiter:  # Asked for `x,y`, the reader would choose a delimiter that makes that one column.
                table = self._first_table(replace(request, fields=(), whole=True))
            cells = lookup(table.columns, field)
            return cells is not None and cells.null_count < len(cells)
        return False

    def _first_table(self, request: ReadRequest) -> Table:
        with closing(self._read(0, request)) as tables:
            return next(tables, Table({}))

    def _place(self, number: int, line: int) -> dict[str, Any]:
        return {"file": self.names[number], "line": line}

    def _read(self, number: int, request: ReadRequest) -> Generator[Table, None, None]:
        try:
            with self._opened(number) as file:
                seekable = file.seekable()
                tables = ((table, file.tell() if seekable else 0) for table in _tables(self._plan, file, request))
                # A pipe may block for ever. Smaller tables are asked of files that are read side by side.
                if seekable and (self._sizes[number] or 0) > request.size >= BLOCK:
                    tables = _read_ahead(tables, _TABLES_AHEAD)
                with closing(tables):
                    for table, self._done[number] in tables:
                        self._pause()
                        yield table
        except OSError as error:
            raise StreamkitError(f"{request.name}: cannot read the file: {error.strerror or error}") from None
        self._done[number] = self._sizes[number] or 0

    @contextmanager
    def _opened(self, number: int) -> Iterator[BinaryIO]:
        """Opens a file at its start. A pipe that may have to be read again is first copied to disk."""
        with ExitStack() as stack:
            if number not in self._copies:
                file = interruptible(_open(self.paths[number], stack), self._pause)
                if self._sizes[number] is not None or not self._plan.read_twice:
                    yield file
                    return
                copy = self._copies[number] = self._cleanup.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, copy, 2**20)
                self._sizes[number] = copy.tell()
            self._copies[number].seek(0)
            yield self._copies[number]


@dataclass
class SharedFiles:
    """Files that every worker of a cluster sees under the same path."""

    paths: list[Path]
    names: list[str]
    sizes: list[int]

    def read(self, context: Context, number: int, request: ReadRequest) -> Iterator[Table]:
        path, name = self.paths[number], request.name
        try:
            with path.open("rb") as file:
                if file.seek(0, os.SEEK_END) != self.sizes[number]:
                    raise StreamkitError(f"{name} has changed since the run began, or a worker has another such file")
                file.seek(0)
                yield from _tables(context.plan, file, request)
        except OSError as error:
            hint = "every worker must see it under that path, or else put it on S3"
            raise StreamkitError(f"a worker cannot read {path}: {error.strerror or error}; {hint}") from None

    def place(self, number: int, line: int) -> dict[str, Any]:
        return {"file": self.names[number], "line": line}


def _tables(plan: ConnectorPlan, file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    """Unpacks a file, chooses its format, and decodes it."""
    content, start = unpacked(file, request.name)
    reader = FormatChoice(plan.formats, plan.format, plan.transform.encoding).of(request.name, start)
    yield from checked_tables(reader, content, request)


def _read_ahead(items: Generator[T, None, None], count: int) -> Generator[T, None, None]:
    """The same items and errors in their order, which a thread makes up to `count` items before they are needed."""
    with closing(items), ThreadPoolExecutor(1, "decode") as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(count))
        try:
            while (item := coming.popleft().result()) is not None:
                coming.append(thread.submit(next, items, None))
                yield item
        finally:
            thread.shutdown(cancel_futures=True)


def _open(path: Path, stack: ExitStack) -> BinaryIO:
    if path != STDIN:
        return stack.enter_context(path.open("rb"))
    if sys.stdin is None:
        raise UsageError("standard input is closed; name a file")
    return sys.stdin.buffer
