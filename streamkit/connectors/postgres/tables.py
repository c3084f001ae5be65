"""The table of one sink: its columns and indexes, and how rows enter and leave it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from psycopg.sql import SQL, Identifier

from streamkit.api import Cell, Results, UsageError
from streamkit.connectors.postgres import cells
from streamkit.connectors.postgres.cells import NANOS, NANOS_TYPE, SQL_TYPES
from streamkit.connectors.postgres.database import Connection, lock_key
from streamkit.connectors.postgres.settings import LONGEST_NAME, STATE

_CELLS = {sql_type: cell for cell, sql_type in SQL_TYPES.items()}
_SYSTEM_COLUMNS = {"tableoid", "xmin", "xmax", "cmin", "cmax", "ctid"}
_INDEXES = {"key": SQL("spgist"), "window_start": SQL("btree"), "first_time": SQL("btree")}
"""A B-tree refuses a value of over 2,704 bytes, so one long key would stop the pipeline. SP-GiST takes any."""
_ORIGIN: dict[str, Cell] = {"pipeline": "text", "live": "boolean"}
"""The columns that tell whose rejected records or metrics a row holds. A result has `pipeline` and `part`."""


def identifier(table: str) -> Identifier:
    return Identifier(*table.split("."))


def columns_of(connection: Connection, table: str) -> dict[str, str]:
    """The type of each column, or nothing if there is no such table. Columns that fill themselves are left out."""
    query = """
        SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND NOT atthasdef AND attidentity = ''
        ORDER BY attnum"""
    return dict(connection.execute(query, [identifier(table).as_string(connection)]).fetchall())


def lock_definitions(connection: Connection) -> None:
    """Lets one process at a time create or alter tables, with time limits for a frozen replica and a slow reader."""
    connection.execute("SET LOCAL idle_in_transaction_session_timeout = '20s'")
    connection.execute("SELECT pg_advisory_xact_lock($1)", [lock_key("definitions")])
    connection.execute("SET LOCAL lock_timeout = '5s'")


class Rows(NamedTuple):
    """A batch that is ready for COPY."""

    columns: list[str]
    data: bytes | memoryview
    ids: list[str]
    """The results whose earlier versions these rows replace."""


class OutputTable:
    """A table of results, rejected records or metrics, as one run of one pipeline writes it."""

    def __init__(self, table: str, pipeline: str, empty: Results, *, live: bool) -> None:
        self.table, self.pipeline, self._live = table, pipeline, live
        self._identifier, self._of_results = identifier(table), empty.role == "results"
        self._was_live = SQL("part IS NOT NULL" if self._of_results else "live")
        self._wanted: dict[str, str] = {}
        for name, cell in (empty.columns if self._of_results else _ORIGIN | empty.columns).items():
            has_nanos = cell == "time" and not name.startswith("window_")  # Windows are whole milliseconds long.
            own = {name: SQL_TYPES[cell]} | ({name + NANOS: NANOS_TYPE} if has_nanos else {})
            if name not in _SYSTEM_COLUMNS and all(len(each.encode()) <= LONGEST_NAME for each in own):
                self._wanted |= own  # A field whose name no column can have goes into `other`.
        self._found: dict[str, str] = {}

    def prepare(self, connection: Connection) -> None:
        """Creates the table, or adds the columns that it lacks. If it has all, that needs no right to alter it."""
        found = self._checked(columns_of(connection, self.table))
        if self._wanted.keys() - found.keys():
            lock_definitions(connection)
            self._extend(connection, self._checked(columns_of(connection, self.table)))
        self._found = found | self._wanted

    def encode(self, results: Results) -> Rows:
        """It uses every column that the table has, since a summary that was removed still writes its last results."""
        known = {name: _CELLS[kind] for name, kind in self._found.items() if kind in _CELLS}
        table = results.table(known)
        columns: dict[str, Any] = {}
        if self._of_results:
            table = _last_versions(table)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count < len(table):
                columns[name] = column.combine_chunks()
                if known[name] == "time" and self._found.get(name + NANOS) == NANOS_TYPE:
                    columns[name + NANOS] = cells.nanos_of(columns[name])
        if not self._of_results:
            columns |= {"pipeline": pa.repeat(self.pipeline, len(table)), "live": pa.repeat(self._live, len(table))}
        ids = columns["id"].unique().to_pylist() if self._of_results and self._live else []
        return Rows(list(columns), cells.copy_rows(list(columns.values())), ids)

    def write(self, connection: Connection, rows: Rows) -> None:
        if rows.ids:
            connection.execute(SQL("DELETE FROM {} WHERE id = ANY($1::text[])").format(self._identifier), [rows.ids])
        names = SQL(", ").join(map(Identifier, rows.columns))
        statement = SQL("COPY {} ({}) FROM STDIN (FORMAT binary)").format(self._identifier, names)
        with connection.cursor().copy(statement) as copy:
            for data in (cells.COPY_START, rows.data, cells.COPY_END):
                copy.write(data)

    def refuse_an_unbounded_run(self, connection: Connection) -> None:
        """Its results cannot be made again. Even before it has any, its state holds records that would count twice."""
        if not self._of_results:
            return
        traces = [(self.table, self._was_live, "results", "give this run another name or table")]
        if columns_of(connection, self.table + STATE):
            traces.append((self.table + STATE, SQL("true"), "state", "forget that with `streamkit reset`"))
        for table, condition, what, remedy in traces:
            query = SQL("SELECT FROM {} WHERE pipeline = $1 AND {} LIMIT 1").format(identifier(table), condition)
            if connection.execute(query, [self.pipeline]).rowcount:
                raise UsageError(
                    f"the table {table} holds {what} that {self.pipeline} wrote under --follow or --drain, whose "
                    f"records a plain run would count a second time; go on with --drain, or {remedy}"
                )

    def clear(self, connection: Connection) -> None:
        """Deletes what the pipeline's last bounded run wrote. Another such run waits until this transaction ends."""
        connection.execute("SELECT pg_advisory_xact_lock($1)", [lock_key(self.table, self.pipeline)])
        self.refuse_an_unbounded_run(connection)
        statement = SQL("DELETE FROM {} WHERE pipeline = $1 AND NOT ({})").format(self._identifier, self._was_live)
        connection.execute(statement, [self.pipeline])

    def _checked(self, found: dict[str, str]) -> dict[str, str]:
        marks = ("pipeline", "id", "item") if self._of_results else (*_ORIGIN, "kind")
        if found and (lacking := [name for name in marks if name not in found]):
            raise UsageError(
                f"the table {self.table} was made for something else, since it lacks the column {lacking[0]}; "
                "name a new table, which will be created"
            )
        for name, wanted in self._wanted.items():
            if found.get(name, wanted) != wanted:
                raise UsageError(
                    f"the column {name} of the table {self.table} has the type {found[name]}, and this pipeline "
                    f"writes {wanted}; alter the column, or name another table"
                )
        return found

    def _extend(self, connection: Connection, found: Mapping[str, str]) -> None:
        new = {name: kind for name, kind in self._wanted.items() if name not in found}
        columns = [SQL("{} {}").format(Identifier(name), SQL(kind)) for name, kind in new.items()]
        if not found:
            last = "PRIMARY KEY (id, item)" if self._of_results else "written_at timestamptz NOT NULL DEFAULT now()"
            connection.execute(
                SQL("CREATE TABLE {} ({})").format(self._identifier, SQL(", ").join([*columns, SQL(last)]))
            )
        elif new:
            additions = SQL(", ").join(SQL("ADD COLUMN {}").format(column) for column in columns)
            connection.execute(SQL("ALTER TABLE {} {}").format(self._identifier, additions))
        for name in sorted(_INDEXES.keys() & new.keys()):
            connection.execute(
                SQL("CREATE INDEX ON {} USING {} ({})").format(self._identifier, _INDEXES[name], Identifier(name))
            )


def _last_versions(table: Any) -> Any:
    """One commit may hold several versions of a result."""
    starts = np.flatnonzero(table["item"].to_numpy() == 0)
    codes = table["id"].take(starts).combine_chunks().dictionary_encode().indices.to_numpy()
    kept = np.zeros(len(starts), bool)
    kept[len(starts) - 1 - np.unique(codes[::-1], return_index=True)[1]] = True
    return table if kept.all() else table.filter(kept.repeat(np.diff(starts, append=len(table))))
