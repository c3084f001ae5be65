"""Reads the arrays that `numpy.save` writes. Each row is a record with the field `vector`. Nothing is unpickled."""

from collections.abc import Iterator
from math import prod
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from streamkit.api import MAX_DIMENSIONS, ReadRequest, Table, UsageError
from streamkit.formats.arrow import from_numpy
from streamkit.formats.columnar import damaged, rows_per_table, seekable, wanted_columns

FIELD = "vector"


def read(file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
    try:
        first = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = header(file)
        _check(shape, dtype, request)
        names = wanted_columns(dtype.names or [FIELD], request)
        step, line = rows_per_table(prod(shape[1:]) * dtype.itemsize, request), 1
        for rows in (_by_column if by_column and len(shape) == 2 else _by_row)(file, shape, dtype, step):
            columns = {name: from_numpy(rows[name] if dtype.names else rows) for name in names}
            yield Table(columns, np.arange(len(rows)) + line)
            line += len(rows)
    except (ValueError, TokenError) as error:
        raise damaged(request, "NumPy", error) from None


def _check(shape: tuple[int, ...], dtype: Any, request: ReadRequest) -> None:
    if dtype.hasobject:
        problem = "holds pickled Python objects, which could run code; save np.stack(rows).astype('float32')"
    elif any(dtype[name].base.kind not in "biufUSM" for name in dtype.names or ()) or dtype.kind not in "biufUV":
        problem = f"holds {dtype}; save real numbers"
    elif not 0 < len(shape) <= (1 if dtype.names else 2) or 0 in shape[1:]:
        problem = f"has the shape {shape}; save one row for each record, as with reshape(len(a), -1)"
    elif prod(shape[1:]) > MAX_DIMENSIONS:
        problem = f"has rows of more than the limit of {MAX_DIMENSIONS:,} dimensions; is it transposed?"
    else:
        return
    raise UsageError(f"{request.name}: the array {problem}")


def _by_row(file: BinaryIO, shape: tuple[int, ...], dtype: Any, step: int) -> Iterator[Any]:
    for start in range(0, shape[0], step):
        yield _values(file, (min(step, shape[0] - start), *shape[1:]), dtype)
    if file.read(1):
        raise ValueError("more follows the array; save one array in a file")


def _by_column(file: BinaryIO, shape: tuple[int, ...], dtype: Any, step: int) -> Iterator[Any]:
    """Reads an array in Fortran's order, as a transposed one or a data frame's is."""
    with seekable(file) as source:
        base = source.tell()
        for start in range(0, shape[0], step):
            rows = np.empty((min(step, shape[0] - start), shape[1]), dtype)
            for column in range(shape[1]):
                source.seek(base + (column * shape[0] + start) * dtype.itemsize)
                rows[:, column] = _values(source, (len(rows),), dtype)
            yield rows


def _values(file: BinaryIO, shape: tuple[int, ...], dtype: Any) -> Any:
    size = prod(shape) * dtype.itemsize
    if len(data := file.read(size)) < size:
        raise ValueError("it ends before its last row")
    return np.frombuffer(data, dtype).reshape(shape)
