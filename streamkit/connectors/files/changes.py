"""Changes to files that can be taken back after a crash. Each can tell its own bytes from anybody else's."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from streamkit.api import Prepared, StreamkitError
from streamkit.output.staging import StagedFile, sync_folder

log = logging.getLogger(__name__)

_HEAD_BYTES = 4096


class Append(NamedTuple):
    """Bytes that are added to the end of a file, known by where they start, their length and their beginning."""

    path: Path
    start: int
    size: int
    head: bytes

    @classmethod
    def of(cls, path: Path, start: int, content: bytes) -> Self:
        return cls(path, start, len(content), content[:_HEAD_BYTES])

    def perform(self, content: bytes) -> None:
        if not content:
            return
        with self.path.open("ab") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not self.start:
            sync_folder(self.path.parent)

    def undo(self) -> None:
        if not self.path.is_file():
            return
        with self.path.open("r+b") as file:
            written = file.seek(0, os.SEEK_END) - self.start
            file.seek(self.start)
            found = file.read(len(self.head)).rstrip(b"\0")  # A power cut leaves zeros.
            if not 0 < written <= self.size or not self.head.startswith(found):
                if written > 0:
                    log.warning("%s has changed since the crash and is left alone; lines may repeat", self.path)
                return
            if not self.head.startswith(b"PAR1"):
                file.truncate(self.start)
                os.fsync(file.fileno())
                return
        replace_file(self.path, b"")  # Version 0.1 noted each new file of a Parquet folder as an append.


class Replacement(NamedTuple):
    """New content for a whole file, which appears at once. No content stands for no file."""

    path: Path
    earlier: bytes
    digest: bytes
    """The hash of the new content."""

    @classmethod
    def of(cls, path: Path, earlier: bytes, content: bytes) -> Self:
        return cls(path, earlier, hashlib.sha256(content).digest())

    def undo(self) -> None:
        if self.path.parent.is_dir() and hashlib.sha256(content_of(self.path)).digest() == self.digest:
            replace_file(self.path, self.earlier)


Plan = list[tuple[Append | Replacement, bytes]]
"""The changes of one commit, each with the bytes to write. Replacements come last, in their order."""


def prepared(plan: Plan, state_folder: Path) -> Prepared:
    """A plan as a part of a commit. Its note names each file relative to the state, so both can be moved together."""

    def perform() -> None:
        for change, content in plan:
            if isinstance(change, Append):
                with writing(change.path):
                    change.perform(content)
        if replaced := {change.path: content for change, content in plan if isinstance(change, Replacement)}:
            with writing(" and ".join(map(str, replaced))):
                replace_files(replaced)

    folder = state_folder.resolve()
    notes = [[os.fsencode(os.path.relpath(change.path.resolve(), folder)), *change[1:]] for change, _ in plan]
    return Prepared(notes, perform)


def undo(notes: list[Any], state_folder: Path) -> None:
    """Takes back the changes of a note. Version 0.1 noted one append by itself, and not in a list."""
    for name, *described in reversed([notes] if notes and isinstance(notes[0], bytes) else notes):
        path = (state_folder / os.fsdecode(name)).resolve()
        with writing(path):
            (Append if isinstance(described[0], int) else Replacement)(path, *described).undo()


def content_of(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def replace_file(path: Path, content: bytes) -> None:
    replace_files({path: content})


def replace_files(contents: dict[Path, bytes]) -> None:
    """Changes all names in a row, with no wait for the disk between them, so that a reader hardly ever sees a mix."""
    with ExitStack() as stack:
        staged = {path: stack.enter_context(closing(StagedFile(path))) for path in contents if contents[path]}
        for path, file in staged.items():
            file.write(contents[path])
            file.complete()
        for path in contents:
            if path in staged:
                staged[path].publish(sync=False)
            else:
                path.unlink(missing_ok=True)
    for folder in {path.resolve().parent for path in contents}:
        sync_folder(folder)


@contextmanager
def writing(place: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # This happens after `| head`, and needs no message.
    except OSError as error:
        raise StreamkitError(f"cannot write {place}: {error.strerror}; a later run goes on from here") from error
