"""Writing without state: the output of a bounded run, and what no commit covers."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import IO

from anyio.to_thread import run_sync

from streamkit.api import Results, StreamkitError
from streamkit.connectors.postgres.database import Connection, Database
from streamkit.connectors.postgres.tables import OutputTable, Rows


class Appender:
    """Writes each batch in a transaction of its own, and so at least once."""

    def __init__(self, database: Database, table: OutputTable) -> None:
        self._database, self._table = database, table

    @property
    def ready(self) -> bool:
        return self._database.ready

    async def write(self, results: Results) -> None:
        await self._database.transact(partial(self._table.write, rows=await run_sync(self._table.encode, results)))


class StagedRows:
    """A bounded run's rows, which wait in a temporary file.

    The server thus has no transaction open while the source is read, and the one that replaces the rows can be tried
    again. It is made by the last of `together` to be published, and covers them all.
    """

    def __init__(self, database: Database, table: OutputTable, file: IO[bytes], together: list["StagedRows"]) -> None:
        self._database, self._table, self._file, self._together = database, table, file, together
        self._batches: list[tuple[list[str], int]] = []
        """The columns and the size of each batch in the file."""
        self._published = False

    async def write(self, results: Results) -> None:
        await run_sync(self._keep, results)

    async def complete(self) -> None:
        await self._database.transact(self._table.refuse_an_unbounded_run)

    async def publish(self) -> None:
        def replace(connection: Connection) -> None:
            for staged in self._together:
                staged._replace(connection)

        self._published = True
        if all(staged._published for staged in self._together):
            await self._database.transact(replace)

    def _keep(self, results: Results) -> None:
        rows = self._table.encode(results)
        try:
            self._file.write(rows.data)
            self._file.flush()
        except OSError as error:
            raise StreamkitError(
                f"cannot stage rows in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR"
            ) from None
        self._batches.append((rows.columns, len(rows.data)))

    def _replace(self, connection: Connection) -> None:
        self._table.clear(connection)
        self._file.seek(0)
        for columns, size in self._batches:
            self._table.write(connection, Rows(columns, self._file.read(size), []))


@asynccontextmanager
async def staging(database: Database, table: OutputTable, together: list[StagedRows]) -> AsyncIterator[StagedRows]:
    """Connects first, so that a wrong login or table is reported before the source is read."""
    await database.transact(table.prepare)
    await database.transact(table.refuse_an_unbounded_run)
    with tempfile.TemporaryFile() as file:
        together.append(staged := StagedRows(database, table, file, together))
        try:
            yield staged
        finally:
            together.remove(staged)
