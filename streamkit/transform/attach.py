"""Arrays in `.npy` files as further fields of a source's records, row by row."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamkit.api import Table, UsageError
from streamkit.formats.arrow import from_numpy
from streamkit.transform.fields import count_of


class Attachments:
    """Hands out the arrays' rows to the records of one pass, in their order. A malformed record uses up a row too."""

    def __init__(self, files: Iterable[tuple[str, Path]]) -> None:
        self._arrays = {field: (path, _mapped(path)) for field, path in files}
        self._used = 0

    def added_to(self, table: Table) -> Table:
        if not self._arrays:
            return table
        count = count_of(table)
        rows = self._used + np.arange(count)
        if table.malformed and table.lines is not None:
            rows += np.searchsorted(sorted(bad.line for bad in table.malformed), np.asarray(table.lines))
        self._used += count + len(table.malformed)
        columns = dict(table.columns)
        for field, (path, array) in self._arrays.items():
            if self._used > len(array):
                raise _misfit(path, array, "more")
            columns[field] = from_numpy(array[rows])
        return replace(table, columns=columns)

    def require_all_used(self) -> None:
        for path, array in self._arrays.values():
            if self._used < len(array):
                raise _misfit(path, array, f"{self._used:,}")


def _mapped(path: Path) -> Any:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise UsageError(f"{path}: cannot read the attached file: {error.strerror or error}") from None
    except ValueError as error:
        raise UsageError(f"{path}: an attached file must be a whole array, as numpy.save writes it ({error})") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufU" or 0 in array.shape[1:]:
        raise UsageError(
            f"{path}: an attached array has a number, text or vector for each record, "
            f"and this one is {array.dtype} of the shape {array.shape}"
        )
    return array


def _misfit(path: Path, array: Any, records: str) -> UsageError:
    return UsageError(
        f"{path}: the attached array has {len(array):,} rows, and the source has {records} records; "
        "it needs one row for each record, in their order"
    )
