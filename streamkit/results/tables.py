"""Operations on flat Arrow tables of results, whichever file or sink they came from."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import UsageError
from streamkit.api.bounds import Integers
from streamkit.output.flat import OUTER_CELLS, arrow_types
from streamkit.output.versions import result_starts


def check_columns(name: str, columns: Collection[str]) -> None:
    """Refuses a table that no sink wrote."""
    if not {"id", "item"} <= set(columns):
        raise UsageError(f"{name} is no table of results, since it lacks the columns id and item")


def with_columns(table: Any, names: Sequence[str]) -> Any:
    """A table of exactly these columns. One that `table` lacks is all null."""

    def absent(name: str) -> Any:
        return pa.nulls(len(table), arrow_types()[OUTER_CELLS[name]] if name in OUTER_CELLS else pa.null())

    return pa.table({name: table[name] if name in table.column_names else absent(name) for name in names})


def grouped_by(table: Any, names: Sequence[str]) -> tuple[list[tuple[Any, ...]], Integers]:
    """The distinct texts in some columns, and for each row the index of its own among them.

    The texts of a single column are in the order of their first appearance.
    """
    table, codes = with_columns(table, names), np.zeros(len(table), np.int64)
    for column in table.columns:
        coded = column.cast(pa.string()).combine_chunks().dictionary_encode(null_encoding="encode")
        codes = codes * len(coded.dictionary) + coded.indices.to_numpy()
    _, firsts, groups = np.unique(codes, return_index=True, return_inverse=True)
    return list(zip(*(column.take(firsts).to_pylist() for column in table.columns), strict=True)), groups


def whole_results(tables: Iterable[Any], name: str) -> Iterator[Any]:
    """Cuts a sequence of flat tables anew, so that no result lies in two of them."""
    rest = None
    for table in filter(len, tables):
        table = table if rest is None else pa.concat_tables([rest, table], promote_options="permissive")
        items, ids = table["item"].to_numpy(), table["id"]
        follows = (np.diff(items) == 1) & pc.equal(ids[1:], ids[:-1]).to_numpy()
        if items[0] or not (follows | (items[1:] == 0)).all():
            raise UsageError(f"{name}: the rows of a result are not together and in the order of `item`")
        last = result_starts(table)[-1]
        rest = table.slice(last)
        yield table.slice(0, last)
    if rest is not None:
        yield rest
