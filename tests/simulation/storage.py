"""Real files, a real SQLite database and a real PostgreSQL server, behind calls that fail."""

import errno
import os
import sqlite3
import stat
from functools import partial

import psycopg

from tests.simulation.machine import current

_KILLS = ["kill", "kill after a write"]
_DISK = [*_KILLS, "full disk"]
_NETWORK = ["kill", "kill after a request", *["lost request", "lost reply"] * 3]


def _on_disk(fault, operation, full):
    """Does an operation, or else what the fault makes of it. `full` is the error of a disk without room."""
    process = current()
    if fault == "full disk":
        process.disk_was_full = True
        raise full
    if fault in ("kill", "torn write"):
        process.kill()
    result = operation()
    if fault:
        process.kill()
    return result


def _no_room():
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def fail_files(patch):
    """Fails the calls that rename, remove or sync a file. A sync that fails may lose the end of what was written."""
    synced = {}

    def change(real, kinds, *arguments, **options):
        operation = partial(real, *arguments, **options)
        return _on_disk(current().draw(kinds, 0.5), operation, _no_room()) if current() else operation()

    def sync(descriptor):
        if not (process := current()):
            return
        status = os.fstat(descriptor)
        unsynced = stat.S_ISREG(status.st_mode) and status.st_size - synced.get(status.st_ino, 0)
        fault = process.draw(_DISK + ["torn write"] * (unsynced > 0))
        if unsynced > 0 and fault in ("torn write", "full disk"):
            os.ftruncate(descriptor, status.st_size - process.machine.chance.randint(1, unsynced))
            if fault == "torn write" and process.machine.chance.random() < 0.5:
                os.ftruncate(descriptor, status.st_size)  # After a power cut, a file may end in zeros.
        _on_disk(fault, lambda: synced.update({status.st_ino: status.st_size}), _no_room())

    patch.setattr(os, "fsync", sync)
    patch.setattr(os, "replace", partial(change, os.replace, _DISK))
    patch.setattr(os, "unlink", partial(change, os.unlink, _KILLS))


class _Sqlite(sqlite3.Connection):
    """A connection whose transactions fail. It does not wait for the disk, since no real power is cut."""

    def execute(self, statement, *values):
        return super().execute(statement.replace("synchronous = FULL", "synchronous = OFF"), *values)

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                _on_disk(current().draw(_DISK), self.commit, sqlite3.OperationalError("database or disk is full"))
        finally:
            self.rollback()


def fail_sqlite(patch):
    patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=_Sqlite))


class _Postgres(psycopg.Connection):
    """A connection that is cut, or whose process is killed, at a statement or a commit."""

    def execute(self, *arguments, **options):
        return self._ask(partial(super().execute, *arguments, **options), 0.15)

    def commit(self):
        return self._ask(super().commit, 0.7)

    def _ask(self, request, weight):
        process = current()
        if not (fault := process.draw(_NETWORK, weight)):
            return request()
        if fault in ("kill after a request", "lost reply"):
            request()
        self.rollback()  # The server would do this a moment after the cut, and that moment would not be seeded.
        self.close()
        if fault.startswith("kill"):
            process.kill()
        raise psycopg.OperationalError("server closed the connection unexpectedly")


def fail_postgres(patch):
    patch.setattr(psycopg, "connect", _Postgres.connect)
