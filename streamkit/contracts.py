"""Contract validation: checks what a plugin offers, and what its types return, against the plugin API."""

import inspect
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, get_args

import msgspec
import numpy as np

from streamkit.api import (
    Buffering,
    Cell,
    Certificate,
    Invalid,
    ItemLists,
    ManySeries,
    Read,
    Row,
    RowColumns,
    Settings,
    State,
    StreamkitError,
    Summaries,
    Summarizer,
    Summary,
    Table,
    ThresholdAlgorithm,
)
from streamkit.api.formats import Cells

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_PIPELINE_KEYS = ("type", "where", "overrides")
_CLASS_METHODS = (
    "validate", "writes_summaries", "errors", "merge_results", "flatten", "flat_columns", "plot",
    "buffering", "summarize_many", "migrate", "migrate_copy", "migrate_shared", "unflatten", "findings",
    "bounds", "unpack", "tuner", "advice", "flatten_many",
)  # fmt: skip
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
"""How MessagePack begins a NaN or an infinity. Other bytes match by chance, which costs only a closer look."""
_CHECKED_AT_ONCE = 64
"""Rows are checked in short runs. Nearly every large batch has a chance match, and then all of it would be walked."""


class ContractError(StreamkitError):
    """A plugin does not keep to the plugin API."""


def validate_name(offer: object) -> None:
    name = getattr(offer, "name", None)
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        label = getattr(offer, "__name__", type(offer).__name__)
        raise ContractError(f"{label} needs a name of letters, digits, dashes, dots and underscores, not {name!r}")


def validate_type(offer: object) -> None:
    if not (isinstance(offer, type) and issubclass(offer, Summarizer | ThresholdAlgorithm)):
        raise ContractError(f"{offer!r} is no type; offer a class that extends Summarizer or ThresholdAlgorithm")
    validate_name(offer)
    for fault in _faults_of_type(offer):
        raise ContractError(f"{offer.__name__} {fault}")


def validate_reads(reads: object) -> None:
    if not (isinstance(reads, dict) and all(isinstance(read, Read) for read in reads.values())):
        raise ContractError("reads() must return a dict with a Read for each column")
    if next(iter(reads), None) != "data":
        raise ContractError("the first column of reads() must be called 'data'")
    if "time" in reads:
        raise ContractError("no column of reads() may be called 'time', which holds the pipeline's times")
    for read in reads.values():
        if read.kind not in ("number", "vector", "text", "record"):
            raise ContractError(f"a Read's kind must be 'number', 'vector', 'text' or 'record', not {read.kind!r}")
        if not (isinstance(read.fields, tuple) and all(isinstance(field, str) for field in read.fields)):
            raise ContractError(f"a Read's fields must be a tuple of names; write named(self.{read.setting})")


def validate_flat_columns(columns: object) -> None:
    if not (isinstance(columns, dict) and all(cell in get_args(Cell) for cell in columns.values())):
        raise ContractError(f"flat_columns() must give each field one of {', '.join(get_args(Cell))}")


def validated_invalid(invalid: object, count: int) -> Invalid:
    """Numbers in place of booleans would index the records, and so rule out the wrong ones."""
    if not isinstance(invalid, Mapping):
        raise ContractError(f"validate() must return a dict of causes and masks, not {_kind_of(invalid)}")
    masks = {cause: np.asarray(mask) for cause, mask in invalid.items()}
    for cause, mask in masks.items():
        if mask.dtype != bool or mask.shape != (count,):
            raise ContractError(f"validate() must give {cause!r} an array of booleans, one for each record")
    return masks


def validated_state(state: object) -> State:
    """State that is no dict could not be restored, and a commit of it would still move the positions on."""
    if not isinstance(state, dict):
        raise ContractError(f"dump() must return a dict, not {_kind_of(state)}")
    return state


def validated_flat(rows: object) -> list[dict[str, Any]]:
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise ContractError("flatten() must return a list of dicts")
    return rows


def validated_table(table: object) -> Table:
    """The table with copies of its lists and NumPy arrays, which its reader may fill again before they are used."""
    if not isinstance(table, Table):
        raise ContractError(f"read() must yield Table objects, and this is {_kind_of(table)}")
    parts: list[Any] = [*table.columns.values(), *(part for part in (table.lines, table.texts) if part is not None)]
    if not all(isinstance(part, Sized) for part in parts) or len(set(map(len, parts))) > 1:
        raise ContractError("a Table's columns, lines and texts must be lists or arrays of one length")
    copies = {name: _copied(getattr(table, name)) for name in ("lines", "texts", "malformed", "indexes")}
    columns = {name: _copied(cells) for name, cells in table.columns.items()}
    return replace(table, columns=columns, cells=table.cells and Cells(*map(_copied, table.cells)), **copies)


def _copied(cells: Any) -> Any:
    return cells.copy() if isinstance(cells, list | np.ndarray) else cells


def validated_summary(summary: object, method: str = "summary") -> Summary:
    if not isinstance(summary, Summary):
        raise ContractError(f"{method}() must return a Summary, not {_kind_of(summary)}")
    if not isinstance(summary.count, int | Integral):
        raise ContractError(f"a Summary begins with its count, a whole number, not {_kind_of(summary.count)}")
    if summary.certificate is not None:
        _validate_certificate(summary.certificate)
    _validate_results([summary.result])
    return summary


def validated_summaries(summaries: object, count: int) -> Summaries:
    """Compiled code indexes these arrays without checking their bounds, so their shapes are checked here."""
    if not isinstance(summaries, Summaries):
        raise ContractError(f"the summaries of many series must be a Summaries, not {_kind_of(summaries)}")
    offsets, errors, bounds = summaries.offsets, summaries.errors, summaries.lower_bounds
    _validate_array("counts", summaries.counts, count, "int64")
    _validate_array("offsets", offsets, count + 1, "int64")
    if offsets[0] < 0 or (np.diff(offsets) < 0).any() or not summaries.columns:
        raise ContractError("a Summaries needs at least one column, and offsets that never fall")
    if np.ma.is_masked(next(iter(summaries.columns.values()))):
        raise ContractError("the first column of a Summaries must have a value for every item")
    for name, column in summaries.columns.items():
        _validate_array(f"column {name!r}", column, offsets[-1], "int64", "float64", "datetime64[ns]")
    for name, figures in (("errors", errors), ("lower_bounds", bounds)):
        if figures is not None:
            _validate_array(name, figures, count, "float64")
    if errors is not None and ((errors < 0).any() or (bounds is not None and (bounds / (1 + 1e-9) > errors).any())):
        raise ContractError("each error of a Summaries must be at least 0, and at least its lower bound")
    return summaries


def validated_many(summaries: object, series: ManySeries) -> Summaries | list[Summary]:
    validated: Summaries | list[Summary]
    if isinstance(summaries, Sequence):
        validated = [validated_summary(summary, "summarize_many") for summary in summaries]
        counts = np.array([summary.count for summary in validated])
    else:
        validated = validated_summaries(summaries, len(series))
        counts = validated.counts
    if not np.array_equal(counts, np.diff(series.offsets)):
        raise ContractError("summarize_many() must give a summary for each series, with the count of its records")
    return validated


def validated_buffering(buffering: object, *, bulk: bool) -> Buffering:
    if not isinstance(buffering, Buffering):
        raise ContractError(f"buffering() must return a Buffering, not {_kind_of(buffering)}")
    if any(limit is not None and not _within(limit, 1, 2**59) for limit in (buffering.records, buffering.span)):
        raise ContractError("the records and the span of a Buffering must be at least 1")
    if not _within(buffering.row_items, 1, 2**24):
        raise ContractError("the row_items of a Buffering must be from 1 to 2**24")
    if (buffering.independent and not bulk) or (buffering.span and not buffering.independent):
        raise ContractError("a span needs independent blocks, and those need summarize_many()")
    return buffering


def validated_row_columns(rows: RowColumns) -> RowColumns:
    positions = rows.positions
    if not _is_array(positions, np.size(positions), "int64") or (positions[1:] <= positions[:-1]).any():
        raise ContractError("the positions of a RowColumns must be an ascending array of int64")
    _validate_columns(rows.columns, len(positions))
    return rows


def validated_flat_lists(lists: object, count: int) -> ItemLists:
    if not isinstance(lists, ItemLists):
        raise ContractError(f"flatten_many() must return an ItemLists or None, not {_kind_of(lists)}")
    _validate_columns({"flat rows": lists}, count)
    if not np.diff(lists.offsets).all():
        raise ContractError("flatten_many() must give at least one flat row for each row")
    return lists


def validated_rows(rows: Iterable[Row]) -> list[Row]:
    if isinstance(rows, Row):
        raise ContractError("a single Row must be put in a list")
    if not isinstance(rows, Iterable):
        raise ContractError(f"update() must return rows or None, and open_rows() rows, not {_kind_of(rows)}")
    listed = list(rows)
    if strangers := set(map(type, listed)) - {Row}:
        raise ContractError(f"each row must be a Row, not {strangers.pop().__name__}")
    if listed:
        positions, results = zip(*listed, strict=True)
        if not all(issubclass(kind, int | Integral) for kind in set(map(type, positions))):
            raise ContractError("a Row begins with its position, a whole number")
        if len(set(positions)) < len(positions):
            raise ContractError("two rows have the same position, and so would get the same id")
        for start in range(0, len(results), _CHECKED_AT_ONCE):
            _validate_results(results[start : start + _CHECKED_AT_ONCE])
    return listed


def faults_of_json(value: object, place: str = "result") -> Iterator[str]:
    """Each part of a value that JSON cannot hold. NumPy's numbers and arrays count as Python's, bytes as text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str | int):
                yield f"{place} has a key that is {_kind_of(key)}"
            yield from faults_of_json(item, f"{place}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from faults_of_json(item, f"{place}[{index}]")
    elif isinstance(value, float):
        if not math.isfinite(value):
            yield f"{place} is {value}"
    elif not isinstance(value, str | int | bytes | None):
        yield f"{place} is {_kind_of(value)}"


def _faults_of_type(declared: type[Summarizer[Any] | ThresholdAlgorithm[Any]]) -> Iterator[str]:
    model = getattr(declared, "settings_model", None)
    if inspect.isabstract(declared):
        yield f"lacks {', '.join(sorted(declared.__abstractmethods__))}"
    if not (isinstance(model, type) and issubclass(model, Settings)):
        yield "needs a settings_model, a class that extends Settings"
        return
    if model.reads is Settings.reads:
        yield f"reads nothing; let {model.__name__} extend ValueSettings or PointSettings, or define reads()"
    for name in _PIPELINE_KEYS:
        if name in model.model_fields:
            yield f"has a setting called {name}, which pipelines use for something else; rename it"
    for name in _CLASS_METHODS:
        if inspect.isfunction(inspect.getattr_static(declared, name, None)):
            yield f"needs @classmethod above {name}, which is called without an object"
    if not (isinstance(declared.state_version, int) and declared.state_version >= 1):
        yield "needs a state_version that is a whole number from 1 on"
    if declared.error_is not in ("max", "sum"):
        yield "needs an error_is that is 'max' or 'sum'"
    if issubclass(declared, ThresholdAlgorithm):
        if "epsilon" not in model.model_fields:
            yield f"needs the setting epsilon; add `epsilon: Epsilon = 0.1` to {model.__name__}"
        if not _within(declared.alpha, 1, math.inf):
            yield "needs an alpha of at least 1"


def _is_array(array: object, length: int, *types: str) -> bool:
    return isinstance(array, np.ndarray) and array.shape == (length,) and any(array.dtype == each for each in types)


def _validate_columns(columns: Mapping[str, Any], length: int) -> None:
    """Checks the columns of a `RowColumns` or of an `ItemLists`."""
    if not columns:
        raise ContractError("a RowColumns and an ItemLists each need at least one column")
    for name, column in columns.items():
        if isinstance(column, ItemLists):
            offsets = column.offsets
            if not _is_array(offsets, length + 1, "int64") or offsets[0] or (offsets[1:] < offsets[:-1]).any():
                raise ContractError(f"the offsets of {name!r} must be {length + 1} of int64 from 0 on that never fall")
            _validate_columns(column.columns, offsets[-1])
        elif not _is_array(column, length, "int64", "float64", "object"):
            raise ContractError(f"the column {name!r} must be an array of {length} of int64, float64 or object")
        elif column.dtype == object:
            _validate_results([{name: column.tolist()}])
        elif not np.ma.filled(np.isfinite(column), True).all():
            raise ContractError(f"the column {name!r} must be finite")


def _validate_array(name: str, array: Any, length: int, *types: str) -> None:
    if not _is_array(array, length, *types):
        raise ContractError(f"the {name} of a Summaries must be an array of {length} of {' or '.join(types)}")
    if not np.ma.filled(np.isfinite(array), True).all():
        raise ContractError(f"the {name} of a Summaries must be finite")


def _validate_certificate(certificate: object) -> None:
    if not isinstance(certificate, Certificate):
        raise ContractError(f"a summary's certificate must be a Certificate or None, not {_kind_of(certificate)}")
    error, lower_bound, confidence = certificate.error, certificate.lower_bound, certificate.confidence
    if not _within(error, 0, math.inf):
        raise ContractError(f"a certificate's error must be a finite number of at least 0, not {error!r}")
    if lower_bound is not None and not _within(lower_bound, -math.inf, error * (1 + 1e-9)):
        raise ContractError(f"a certificate's lower bound cannot be {lower_bound!r} when its error is {error!r}")
    if confidence is not None and not _within(confidence, 0, 1):
        raise ContractError(f"a certificate's confidence must be from 0 to 1, not {confidence!r}")


def _validate_results(results: Sequence[Any]) -> None:
    """This runs on every result, so the compiled encoders check first. Python walks it only if they suspect a fault."""
    for result in results:
        if not isinstance(result, dict):
            raise ContractError(f"a result must be a dict, not {_kind_of(result)}")
    try:
        if b"null" not in _json(results) or not _NOT_FINITE.search(_msgpack(results)):  # JSON spells NaN as null
            return
    except (TypeError, ValueError, OverflowError):
        pass
    for result in results:
        for fault in faults_of_json(result):
            raise ContractError(f"{fault}, which JSON cannot hold")


def _within(number: Any, low: float, high: float) -> bool:
    return isinstance(number, float | Real) and math.isfinite(number) and low <= float(number) <= high


def _kind_of(value: object) -> str:
    return "None" if value is None else f"of the type {type(value).__name__}"


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError


_json = msgspec.json.Encoder(enc_hook=_plain).encode
_msgpack = msgspec.msgpack.Encoder(enc_hook=_plain).encode
