"""Holds what a plugin offers, and what its types return, against the plugin API."""

import inspect
import math
import re
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from streamkit.api import Certificate, Row, Settings, StreamkitError, Summarizer, Summary, ThresholdAlgorithm

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_PIPELINE_KEYS = ("type", "where", "overrides")
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
"""How MessagePack begins a NaN or an infinity. Other bytes match by chance, which costs only a closer look."""


class ContractError(StreamkitError):
    """A plugin does not keep to the plugin API."""


def vet_name(offer: object) -> None:
    name = getattr(offer, "name", None)
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        label = getattr(offer, "__name__", type(offer).__name__)
        raise ContractError(f"{label} needs a name of letters, digits, dashes, dots and underscores, not {name!r}")


def vet_type(offer: object) -> None:
    if not (isinstance(offer, type) and issubclass(offer, Summarizer | ThresholdAlgorithm)):
        raise ContractError(f"{offer!r} is no type; offer a class that extends Summarizer or ThresholdAlgorithm")
    vet_name(offer)
    for fault in _faults_of_type(offer):
        raise ContractError(f"{offer.__name__} {fault}")


def vetted_summary(summary: object) -> Summary:
    if not isinstance(summary, Summary):
        raise ContractError(f"summary() must return a Summary, not {_kind_of(summary)}")
    if summary.certificate is not None:
        _vet_certificate(summary.certificate)
    _vet_results([summary.result])
    return summary


def vetted_rows(rows: Iterable[Row]) -> list[Row]:
    if not isinstance(rows, Iterable):
        raise ContractError(f"update() must return rows or None, and open_rows() rows, not {_kind_of(rows)}")
    listed = list(rows)
    if strangers := set(map(type, listed)) - {Row}:
        raise ContractError(f"each row must be a Row, not {strangers.pop().__name__}")
    if listed:
        _vet_results([row.result for row in listed])
    return listed


def faults_of_json(value: object, place: str = "result") -> Iterator[str]:
    """Each part of a value that JSON cannot hold. NumPy's numbers and arrays count as Python's."""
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
    elif not isinstance(value, str | int | None):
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
    if not (isinstance(declared.state_version, int) and declared.state_version >= 1):
        yield "needs a state_version that is a whole number from 1 on"
    if declared.error_is not in ("max", "sum"):
        yield "needs an error_is that is 'max' or 'sum'"
    if issubclass(declared, ThresholdAlgorithm):
        if "epsilon" not in model.model_fields:
            yield f"needs the setting epsilon; add `epsilon: Epsilon = 0.1` to {model.__name__}"
        if not _within(declared.alpha, 1, math.inf):
            yield "needs an alpha of at least 1"


def _vet_certificate(certificate: object) -> None:
    if not isinstance(certificate, Certificate):
        raise ContractError(f"a summary's certificate must be a Certificate or None, not {_kind_of(certificate)}")
    error, lower_bound, confidence = certificate.error, certificate.lower_bound, certificate.confidence
    if not _within(error, 0, math.inf):
        raise ContractError(f"a certificate's error must be a finite number of at least 0, not {error!r}")
    if lower_bound is not None and not _within(lower_bound, -math.inf, error * (1 + 1e-9)):
        raise ContractError(f"a certificate's lower bound cannot be {lower_bound!r} when its error is {error!r}")
    if confidence is not None and not _within(confidence, 0, 1):
        raise ContractError(f"a certificate's confidence must be from 0 to 1, not {confidence!r}")


def _vet_results(results: list[Any]) -> None:
    """Every result passes through here, so compiled encoders look first, and Python only where they raise a doubt."""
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
