"""The local store. It makes writes to sinks part of its commits by means of an undo journal.

A commit first stores a note of each write, then performs the writes, and then stores the state and deletes the notes in
one transaction. A note that is still there when the store is opened belongs to a commit that never ended, and its write
is undone.
"""

import sqlite3
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from anyio.to_thread import run_sync
from msgspec import msgpack

from streamkit.api import Commit, JournaledWriter, Role, Sink, StateTransaction, Store, StreamkitError, UsageError

SinkTypes = Mapping[str, type[Sink[Any]]]
"""The installed sinks by name. They undo their own writes, even if the pipeline no longer uses them."""

_BOUNDED_RUN = "plain-run"
DATABASE = "state.sqlite"
VERSION = 2
_ENTRIES = "entries (task INTEGER NOT NULL, name TEXT NOT NULL, content BLOB NOT NULL, PRIMARY KEY (task, name))"
_JOURNAL = "journal (sink TEXT NOT NULL, note BLOB NOT NULL)"
_INCREMENTAL = 2
"""The value of SQLite's `auto_vacuum` under which free pages can be given back on request."""
_SPARE_PAGES = 256
_LOCK_SECONDS = 2
"""A process that was just killed takes a moment to let go of the lock."""


class _UnreadableError(UsageError):
    """The database is damaged or too new, so that it can only be deleted."""


class LocalStore(Store):
    """The state of all tasks. As a context manager it holds the lock on the state, and first undoes a broken commit."""

    def __init__(self, folder: Path, sink_types: SinkTypes) -> None:
        self.writers: dict[Role, tuple[str, JournaledWriter]] = {}
        """The name and the writer of each sink that takes part in commits. Sinks are opened after the store."""
        self._folder, self._sink_types = folder, sink_types
        self._lock = threading.Lock()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._database = self._stack.enter_context(_opened(self._folder, self._sink_types))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @asynccontextmanager
    async def take(self, task: int) -> AsyncIterator[StateTransaction]:
        yield _Transaction(self, task)

    def load(self, task: int) -> dict[str, bytes]:
        with self._lock, _explained(self._folder):
            return dict(self._database.execute("SELECT name, content FROM entries WHERE task = ?", [task]))

    def commit(self, task: int, commit: Commit) -> None:
        with self._lock, _explained(self._folder):
            _undo(self._database, self._folder, self._sink_types)  # Another task's commit may just have failed.
            try:
                self._write(commit)
                self._store(task, commit)
            except (StreamkitError, sqlite3.Error):
                with suppress(StreamkitError, sqlite3.Error):  # What cannot be undone now is at the next start.
                    _undo(self._database, self._folder, self._sink_types)
                raise
            self._shrink()

    def _write(self, commit: Commit) -> None:
        writes = [(self.writers[role][0], self.writers[role][1].prepare(new)) for role, new in commit.writes.items()]
        with self._database:
            notes = [(sink, msgpack.encode(write.note)) for sink, write in writes]
            self._database.executemany("INSERT INTO journal VALUES (?, ?)", notes)
        for _, write in writes:
            write.perform()

    def _store(self, task: int, commit: Commit) -> None:
        written = [(task, name, content) for name, content in commit.entries.items() if content is not None]
        deleted = [(task, name) for name, content in commit.entries.items() if content is None]
        with self._database as database:
            database.executemany("DELETE FROM entries WHERE task = ? AND name = ?", deleted)
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", written)
            database.execute("DELETE FROM journal")

    def _shrink(self) -> None:
        """Gives free pages back to the file system once they are most of the file. Fewer will soon be used again."""
        free, pages = (_pragma(self._database, name) for name in ("freelist_count", "page_count"))
        if free > max(_SPARE_PAGES, pages * 2 // 3):
            self._database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")


class _Transaction:
    """One task's view of the store. The lock on the database leaves no earlier owner to fence."""

    def __init__(self, store: LocalStore, task: int) -> None:
        self._store, self._task = store, task

    async def load(self) -> dict[str, bytes]:
        return await run_sync(self._store.load, self._task)

    async def commit(self, commit: Commit) -> None:
        await run_sync(self._store.commit, self._task, commit)


def bounded_run_mark(folder: Path) -> Path | None:
    """The file by which a bounded run tells the next unbounded one to look at the sink. `None` if there is no state."""
    return folder / _BOUNDED_RUN if (folder / DATABASE).exists() else None


def in_use(folder: Path) -> bool:
    """Whether another process holds the lock on the state."""
    if not (folder / DATABASE).exists():
        return False
    try:
        with closing(sqlite3.connect(folder / DATABASE, timeout=_LOCK_SECONDS)) as database:
            _pragma(database, "user_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
    return False


@contextmanager
def forget(folder: Path, sink_types: SinkTypes) -> Iterator[None]:
    """Holds the lock during the block, and then deletes the state, damaged or not. Other files in the folder stay."""
    with ExitStack() as stack:
        if (folder / DATABASE).exists():
            with suppress(_UnreadableError):
                stack.enter_context(_opened(folder, sink_types))
        yield
    for ending in ("-wal", "-shm", "-journal", ""):
        (folder / f"{DATABASE}{ending}").unlink(missing_ok=True)
    (folder / _BOUNDED_RUN).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _opened(folder: Path, sink_types: SinkTypes) -> Iterator[sqlite3.Connection]:
    with ExitStack() as stack:
        with _explained(folder):
            folder.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(folder / DATABASE, timeout=_LOCK_SECONDS, check_same_thread=False)
            stack.enter_context(closing(database))
            database.execute("PRAGMA locking_mode = EXCLUSIVE")  # The lock lasts until the process ends.
            version = _pragma(database, "user_version")
            if version > VERSION:
                raise _UnreadableError(
                    f"the state in {folder} is from a newer streamkit; upgrade, or `streamkit reset`"
                )
            database.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
            for setting in ("journal_mode = WAL", "synchronous = FULL", f"journal_size_limit = {2**26}"):
                database.execute(f"PRAGMA {setting}")
            if version < VERSION:
                _upgrade(database, version)
            if _pragma(database, "auto_vacuum") != _INCREMENTAL:  # A database of version 1 must be rebuilt for it.
                database.execute("VACUUM")
            _undo(database, folder, sink_types)
        yield database


def _upgrade(database: sqlite3.Connection, version: int) -> None:
    with database:
        database.execute("BEGIN")
        database.execute(f"CREATE TABLE IF NOT EXISTS {_ENTRIES}")
        database.execute(f"CREATE TABLE {_JOURNAL}")
        if version == 1:  # Its notes were all of appends to files.
            notes = [[msgpack.encode(row)] for row in database.execute("SELECT path, start, size, head FROM appends")]
            database.executemany("INSERT INTO journal VALUES ('file', ?)", notes)
            database.execute("DROP TABLE appends")
        database.execute(f"PRAGMA user_version = {VERSION}")


def _undo(database: sqlite3.Connection, folder: Path, sink_types: SinkTypes) -> None:
    if notes := database.execute("SELECT sink, note FROM journal").fetchall():
        for sink, note in notes:
            if sink not in sink_types:
                raise _UnreadableError(f"the sink {sink!r} has a write to take back; install its plugin again")
            sink_types[sink].undo(msgpack.decode(note), folder)
        with database:
            database.execute("DELETE FROM journal")


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamkitError(f"cannot keep the state in {folder}: {error.strerror}; set `state` to a folder") from error
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise StreamkitError(f"another streamkit is using the state in {folder}; stop it first") from error
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise _UnreadableError(f"the state in {folder} is damaged; `streamkit reset` starts anew") from error
        raise StreamkitError(f"cannot write the state in {folder}: {error}; a later run goes on from here") from error
