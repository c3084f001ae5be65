"""One followed file: how far it is decoded, and how far its records have been emitted."""

import io
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from streamkit.api import Format, StreamkitError
from streamkit.connectors.files.follow.content import Content, CutOffError, Identity, Prefix, Version, version_of
from streamkit.connectors.files.follow.decoding import Decoding, LineDecoder
from streamkit.connectors.files.follow.fingerprint import HASHED_BYTES, Fingerprint, digest
from streamkit.transform.alignment import Aligner
from streamkit.transform.rows import Rows, column_of

log = logging.getLogger(__name__)

_LAST_LINE_BYTES = 2**20


class TailContext(NamedTuple):
    """What all tails of one source use."""

    folder: Path
    """Stored paths are relative to it, so that the folder can be moved."""
    decoding: Decoding
    aligner: Aligner


class Position(NamedTuple):
    """A place from which decoding can go on."""

    offset: int = 0
    line: int = 1
    decoder: dict[str, Any] | None = None
    skip: int = 0
    """The records on lines before this one have been emitted, from this file or from one that it is a copy of."""
    fingerprint: Fingerprint = Fingerprint()
    """The fingerprint covers every record that has been emitted from this file."""
    whole: Version | None = None
    """The file's version, if nothing of it is left."""
    known: Sequence[int] = ()
    """The first line and the line after the last that an earlier version gave, if there are new records above them."""

    @property
    def next_line(self) -> int:
        return max(self.line, self.skip, *self.known)


class _Chunk(NamedTuple):
    """The records of one read, which wait in the aligner, and the positions on either side of them."""

    lines: range
    before: Position
    after: Position


class Tail:
    """Decodes one file into the aligner, and keeps the position to commit for it."""

    def __init__(self, context: TailContext, number: int, path: Path, identity: Identity, position: Position) -> None:
        self.number, self.path, self.identity = number, path, identity
        self.position = position
        """The place just past what has been emitted. A header alone, which many files share, does not move it."""
        self.cursor = position
        """The place just past what has been decoded."""
        self.chunks: deque[_Chunk] = deque()
        self.version = position.whole
        """The version at which the last listing checked the fingerprint. It is `None` while the file must wait."""
        self.final = False
        """Whether reading ends at the file's present end, so that no record may wait for the lines after it."""
        self.complete = False
        """Whether its writer is taken to be done, so that a last line counts without its line end."""
        self.settled = False
        """Whether it has not changed for some seconds."""
        self.limit: int | None = None
        """Under `--drain`, the size at which reading ends."""
        self.original: int | None = None
        """The number of the file that this one is a copy of."""
        self.copied: Fingerprint | None = None
        """The fingerprint of what this file has in common with its original."""
        self.content: Content | None = None
        self._context = context
        self._decoder: LineDecoder | None = None
        self._pass: Iterator[tuple[Rows | None, Position]] | None = None
        self._exhausted: object = None

    @classmethod
    def restored(cls, context: TailContext, stored: dict[str, Any]) -> Self:
        proof = {name: part for name, part in stored["proof"].items() if name in Fingerprint._fields}
        fingerprint, whole = Fingerprint(**proof), stored["whole"] and tuple(stored["whole"])
        position = Position(stored["offset"], stored["line"], stored["decoder"], stored["skip"], fingerprint, whole)
        position = position._replace(known=stored.get("known", ()))
        path = context.folder / os.fsdecode(stored["path"])
        tail = cls(context, stored["number"], path, (stored["device"], stored["inode"]), position)
        if copy := stored.get("copy"):
            tail.original, tail.copied = copy["of"], Fingerprint(*copy["shared"])
        return tail

    def stored(self) -> dict[str, Any]:
        folder, path, position = self._context.folder, self.path, self.position._asdict()
        place = os.fsencode(path.relative_to(folder) if path.is_relative_to(folder) else path)
        stored = {"number": self.number, "path": place, "device": self.identity[0], "inode": self.identity[1]}
        stored |= {"proof": position.pop("fingerprint")._asdict()} | position
        return stored | ({"copy": {"of": self.original, "shared": list(self.copied)}} if self.copied else {})

    @property
    def behind(self) -> bool:
        """Whether the file may have records that are not decoded yet."""
        if self.version is None or self.version == self.cursor.whole or not self.version[0]:
            return False
        return self._exhausted != self._circumstances

    @property
    def _circumstances(self) -> object:
        """Reading a file again is of no use until one of these has changed."""
        return self.version, self.final, self.final and self.complete, self.settled

    @property
    def timed(self) -> bool:
        """Whether records have times, so that two of them are not equal by chance."""
        return self._context.decoding.plan.time is not None

    @property
    def unread(self) -> bool:
        return not self.cursor.fingerprint.length

    @property
    def waiting(self) -> int:
        """How many of its records are decoded and not yet emitted."""
        return self._context.aligner.waiting(self.number)

    @property
    def fingerprint(self) -> Fingerprint:
        """Recognizes this file in a copy. It covers the emitted records, or if there are none, the first that wait."""
        waiting = (chunk.after.fingerprint for chunk in self.chunks if chunk.lines)
        known = self.position.fingerprint
        return known if known.length else next(waiting, known)

    def open(self) -> Content | None:
        """The file's content, or `None` if its name has gone to another file."""
        self.content = self.content or Content.at(self.path, self.identity)
        return self.content

    def close(self) -> None:
        if self.content:
            self.content.close()
        self.content = self._pass = None

    def rename(self, path: Path) -> None:
        if path != self.path:
            self.path, self._decoder = path, None

    def rewind(self) -> None:
        """Forgets the records that were decoded and not emitted."""
        self.begin_at(self.position)

    def begin_at(self, position: Position) -> None:
        self._context.aligner.remove(self.number)
        self.chunks.clear()
        self.cursor = self.position = position
        self._decoder = self._pass = self._exhausted = None

    def move_to(self, path: Path, identity: Identity) -> None:
        """Goes on in a copy, which need hold no more than what has been emitted."""
        self.close()
        self.begin_at(self.position._replace(fingerprint=self.fingerprint, whole=None))
        self.path, self.identity = path, identity

    def decode(self, size: int, now: int) -> int | None:
        """Decodes about `size` more bytes, and returns how many. `None` if the file has changed under its name."""
        reader = self._context.decoding.whole_file_format(str(self.path))
        try:
            if reader:
                return self._decode_from_start(reader, size, now)
            while (consumed := self._decode_lines(size, now)) == 0 and self.behind:
                size *= 2  # The data did not hold one whole record.
        except CutOffError as error:
            problem = f"{self.path}: the archive is cut off or damaged ({error})"
            if self.limit is not None:
                raise StreamkitError(f"{problem}; fetch it again") from error
            log.warning("%s; waiting for the rest of it", problem)
            self._pass, self._exhausted = None, self._circumstances
            return 0
        return consumed

    def advance(self) -> None:
        """Moves the position past the records that the aligner has emitted."""
        line = self._context.aligner.next_offset(self.number)
        while self.chunks:
            lines, before, after = self.chunks[0]
            if line is not None and line < lines.stop:
                if line > lines.start:
                    self.position = before._replace(skip=line, fingerprint=after.fingerprint, whole=None)
                return
            self.chunks.popleft()
            if lines or after.fingerprint.anchors or self.position.fingerprint.length:
                self.position = after

    def _decode_lines(self, size: int, now: int) -> int | None:
        if not (content := self.open()):
            return None
        before, version = self.cursor, version_of(content.status())
        if self.version and version[0] < self.version[0]:  # It was truncated, and its copy is not listed yet.
            return None
        limit = None if content.codec else self.limit
        wanted = size if limit is None else max(0, min(size, limit - before.offset))
        start = max(0, before.offset - HASHED_BYTES)
        data = content.read(start, before.offset - start + wanted)
        known, fresh, fingerprint = data[: before.offset - start], data[before.offset - start :], before.fingerprint
        if fingerprint.length == before.offset and digest(known) != fingerprint.tail:
            return None
        at_end, grown = len(fresh) < size, limit is not None and version[0] > limit
        final, complete = at_end and self.final and not grown, self.complete or bool(content.codec)
        self._decoder = self._decoder or LineDecoder(self._context.decoding, str(self.path), before.decoder)
        rows, consumed, lines = self._decoder.decode(fresh, self.number, before.line, final, complete)
        offset, line = before.offset + consumed, before.line + lines
        if offset > fingerprint.length:
            fingerprint = fingerprint.extended(data, start, offset, 0 if rows is None else len(rows), line)
            if rows is not None and len(rows):
                fingerprint = fingerprint.with_samples(fresh, before.line, column_of(rows, "offset"))
        whole = version if at_end and consumed == len(fresh) and not grown else None
        if at_end:
            self._exhausted = self._circumstances
        if final and fresh[consumed:].strip():
            log.warning(
                "%s: the last line has no line end, and may be half written; a later run reads it once it has one, "
                "or once the file has not changed for an hour",
                self.path,
            )
        self._add(
            rows, Position(offset, line, self._decoder.state(), before.skip, fingerprint, whole, before.known), now
        )
        return consumed

    def _decode_from_start(self, reader: Format, size: int, now: int) -> int | None:
        """Reads on in a pass over the file. A format may fail on a file that is still being written."""
        if not (content := self.open()):
            return None
        self._pass = self._pass or self._one_pass(reader, content, size)
        try:
            while step := next(self._pass, None):
                if self._add(*step, now):
                    return size
        except StreamkitError as error:
            if self.settled:
                raise
            log.warning("%s; waiting for the rest of the file", error)
            self._exhausted = self._circumstances
        self._pass = None
        return 0

    def _one_pass(self, reader: Format, content: Content, size: int) -> Iterator[tuple[Rows | None, Position]]:
        """The file's rows from its start, each part with the position after it. Text ends with its last whole line."""
        circumstances, version, length = self._circumstances, version_of(content.status()), content.size()
        whole = version if content.codec or self.limit is None or length <= self.limit else None
        length = length if whole else self.limit or 0
        end = content.read(max(0, length - _LAST_LINE_BYTES), min(length, _LAST_LINE_BYTES))
        if not (self.complete or content.codec or b"\0" in end or end.endswith(b"\n")):
            length, whole = length - len(end.rpartition(b"\n")[2]), None
        position = self.cursor._replace(fingerprint=Fingerprint.of(content, length), whole=None)
        file = io.BufferedReader(Prefix(content, length), 2**16)
        parts = self._context.decoding.from_start(reader, file, str(self.path), self.number, size)
        for rows in parts if length else ():
            if len(rows):
                position = position._replace(skip=max(position.skip, rows["offset"][-1].as_py() + 1))
                yield rows, position
        self._exhausted = circumstances
        yield None, position._replace(whole=whole)

    def _add(self, rows: Rows | None, after: Position, now: int) -> int:
        """Queues the rows that were not emitted before, and returns their number."""
        before, lines, count = self.cursor, range(0), 0
        if rows is not None:
            if before.known:
                offsets = column_of(rows, "offset")
                rows = rows.filter((offsets < before.known[0]) | (offsets >= before.known[1]))
            offsets = column_of(rows, "offset")
            first = int(np.searchsorted(offsets, before.skip))
            if count := len(rows) - first:
                lines = range(offsets.item(first), offsets.item(-1) + 1)
                self._context.aligner.add(self.number, rows.slice(first), now)
        self.chunks.append(_Chunk(lines, before, after))
        self.cursor = after
        return count
