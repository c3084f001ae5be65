"""Followed files as one task, whose reader merges them by time."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from anyio.to_thread import run_sync

from streamkit.api import Context, Coordinator, StreamkitError, UsageError
from streamkit.api.transactions import PollResult, Positions, SplitReader
from streamkit.batch import Batch
from streamkit.config.pipeline import ConnectorPlan
from streamkit.connectors.files.follow.decoding import Decoding
from streamkit.connectors.files.follow.registry import FileRegistry
from streamkit.connectors.files.follow.tail import Tail, TailContext
from streamkit.connectors.files.listing import STDIN, list_files
from streamkit.formats.choice import FormatChoice
from streamkit.transform.alignment import Aligner
from streamkit.transform.rows import NO_TIME, to_batch

log = logging.getLogger(__name__)

BATCH_BYTES = 8 * 2**20
GLANCE_BYTES = 16 * 2**10
"""What is decoded of a file whose turn has not come."""
MOST_OPEN = 100
_LOOKING_SHARE = 0.1
_POSTPONED_SECONDS = 0.1


class FollowedFiles(Coordinator):
    """A source of files that grow, rotate and appear. A drain reads what they hold when it begins."""

    def __init__(self, context: Context) -> None:
        for path in list_files(context):
            if path == STDIN or not path.is_file():
                what = "standard input" if path == STDIN else f"{path} is a pipe or a device, and"
                advice = "follow a file, or run without --follow and --drain"
                raise UsageError(f"{what} cannot be read again after a stop; {advice}")
        self._context = context

    @asynccontextmanager
    async def open(self, task: int, positions: Positions | None) -> AsyncIterator[SplitReader]:
        reader = FollowedFilesReader(self._context, positions)
        try:
            if not await run_sync(list_files, self._context):
                source = self._context.source
                if self._context.mode == "drain" and not reader.start["next"]:
                    raise UsageError(f"the source {source} matches no file; paths are relative to the pipeline file")
                log.warning("the source %s matches no file at present", source)
            yield reader
        finally:
            reader.close()


class FollowedFilesReader:
    """Polls the followed files. Each is a split, and the aligner decides whose records go next."""

    def __init__(self, context: Context, positions: Positions | None) -> None:
        plan: ConnectorPlan = context.plan
        self._plan, self._drain, self._aligner = plan.transform, context.mode == "drain", Aligner(live=True)
        decoding = Decoding(plan.transform, FormatChoice(plan.formats, plan.format, plan.transform.encoding))
        entries = [context.folder / entry for entry in context.source.settings]
        tails = TailContext(context.folder, decoding, self._aligner)
        self._registry = FileRegistry(entries, partial(list_files, context), tails, positions, drain=self._drain)
        self.start = self._registry.positions()
        self._next_look = 0.0
        self._most = BATCH_BYTES
        self._active: set[Tail] = set()
        """The files that gave records to the last batch."""
        self._bytes = self._records = 0

    async def read(self, most: int) -> PollResult:
        self._most = min(most, BATCH_BYTES)
        return await run_sync(self.read_now)

    async def committed(self, positions: Positions) -> None:
        """Files keep no copy of the positions."""

    def close(self) -> None:
        for tail in self._registry.tails:
            tail.close()

    def read_now(self) -> PollResult:
        try:
            self._look()
            if self._registry.postponed:
                time.sleep(_POSTPONED_SECONDS)
                return PollResult(None, self._registry.positions())
            size, steady = self._decode()
        except OSError as error:
            raise StreamkitError(f"cannot read {error.filename or 'the source'}: {error.strerror}") from error
        batch = self._take() if steady else None
        tails = self._registry.tails
        done = steady and not self._registry.unsure and not any(tail.behind or tail.waiting for tail in tails)
        return PollResult(batch, self._registry.positions(), size, self._lag(), done, done and self._drain)

    def _look(self) -> None:
        if (start := time.monotonic()) >= self._next_look or self._registry.unsure:
            self._registry.look()
            self._next_look = start + (time.monotonic() - start) / _LOOKING_SHARE

    def _decode(self) -> tuple[int, bool]:
        """The bytes that were decoded, and whether every file was where the last look had found it."""
        behind = [tail for tail in self._registry.tails if tail.behind]
        total, now = 0, time.time_ns()
        for tail in behind:
            while tail.behind and (size := self._portion(tail, len(behind), total)):
                consumed = tail.decode(size, now)
                if consumed is None:
                    tail.version, self._next_look = None, 0.0
                    return total, False
                total += consumed
                if size > GLANCE_BYTES or total > self._most:
                    break
            if len(behind) > MOST_OPEN and tail not in self._active:
                tail.close()
        opened = [tail for tail in self._registry.tails if tail.content and not tail.behind]
        for tail in sorted(opened, key=lambda tail: tail.version[1] if tail.version else 0)[:-MOST_OPEN]:
            tail.close()
        self._bytes += total
        return total, True

    def _portion(self, tail: Tail, behind: int, decoded: int) -> int:
        """How many bytes of a file to decode now, when so many files are `behind` and so many bytes were `decoded`."""
        if not self._aligner.wants(tail.number):
            return 0
        if not self._plan.time:
            return self._most if decoded < self._most and not tail.waiting else 0
        if tail not in self._active and behind > 1:
            return GLANCE_BYTES if self._aligner.reach(tail.number) == NO_TIME else 0
        return max(GLANCE_BYTES, self._most // max(1, len(self._active)))

    def _take(self) -> Batch | None:
        """All records that are sure to come before whatever is still to be decoded."""
        tails = self._registry.tails
        before = {tail: tail.waiting for tail in tails if tail.chunks}
        rows = self._aligner.take({tail.number for tail in tails if tail.behind})
        for tail in before:
            tail.advance()
        if rows is None:
            return None
        taken = [tail for tail, waiting in before.items() if tail.waiting < waiting]
        self._active = {tail for tail in taken if tail.behind}
        self._records += len(rows)
        names = {tail.number: str(tail.path) for tail in taken}

        def place(number: int, line: int) -> dict[str, Any]:
            return {"file": names[number], "line": line}

        return to_batch(rows, self._plan, place)

    def _lag(self) -> int:
        """Bytes count as records of the size seen so far."""
        tails = self._registry.tails
        decoded = sum(tail.waiting for tail in tails)
        unread = sum(max(1, tail.version[0] - tail.cursor.offset) for tail in tails if tail.version and tail.behind)
        return decoded + -(-unread * max(1, self._records + decoded) // max(1, self._bytes))
