"""Makes output records, with their ids, from what summarizers return."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamkit.api import Certificate, OutputRecord, Row, RowColumns, Settings, Summaries, Summary
from streamkit.api.results import RowAt, SummaryAt
from streamkit.output.plan import OutputPlan

Window = dict[str, Any] | None
"""A window as it is written: `{start, end}`, `{first, last}`, or `None` for the whole stream."""

_encode = msgspec.json.Encoder().encode


def summary_id(
    pipeline: str, summary: str, key: str | None, window: Window, part: str | None, field: str | None = None
) -> str:
    """The id that every version of one summary has. A row's id is this, a dash and the row's position.

    Users store ids, so what is hashed must never change. A field is hashed by itself and appended: all tags of a
    device and window then begin alike, and each tag always ends alike, so that a table of their ids compresses well.
    """
    identity = _encode((pipeline, summary, key, window and list(window.values()), part))
    shared = hashlib.blake2b(identity, digest_size=16).hexdigest()
    return shared if field is None else shared + _field_hash(field)


@lru_cache(2**14)
def _field_hash(field: str) -> str:
    return hashlib.blake2b(_encode(field), digest_size=8).hexdigest()


def written_settings(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude_none=True)


def written_certificate(certificate: Certificate | None) -> dict[str, Any] | None:
    if certificate is None:
        return None
    written = {"error": certificate.error, "lower_bound": certificate.lower_bound, "ratio": certificate.ratio}
    return written if certificate.confidence is None else written | {"confidence": certificate.confidence}


class RecordBuilder:
    """Builds the output records of one pipeline. In each method, `name` is the name of a summary."""

    def __init__(self, plan: OutputPlan) -> None:
        self._plan = plan
        self._types = {name: kind.name for name, kind in plan.kinds.items()}
        self._settings: dict[int, tuple[Settings, dict[str, Any]]] = {}

    def summary(
        self,
        name: str,
        key: str | None,
        field: str | None,
        window: Window,
        part: str | None,
        final: bool,
        settings: Settings,
        summary: Summary,
        count: int,
        missing: int,
    ) -> OutputRecord:
        record = self._record(name, key, field, window, part, final, summary.result)
        record.settings, record.count, record.missing = self._written(settings), count, missing
        record.certificate = written_certificate(summary.certificate)
        return record

    def summaries(
        self,
        name: str,
        keys: Sequence[str | None],
        fields: Sequence[str | None] | None,
        windows: Sequence[Window] | None,
        parts: Sequence[str | None] | None,
        final: bool,
        settings: Settings,
        summaries: Summaries,
        missing: NDArray[np.int64],
    ) -> list[OutputRecord]:
        """A record for each of `summaries`, which only points into their columns."""
        nothing, written = [None] * len(keys), self._written(settings)
        records: list[OutputRecord] = []
        places = (nothing if given is None else given for given in (fields, windows, parts))
        figures = summaries.counts.tolist(), missing.tolist(), _certificates(summaries)
        for key, field, window, part, count, absent, certificate in zip(keys, *places, *figures, strict=True):
            record = self._record(name, key, field, window, part, final, SummaryAt(summaries, len(records)))
            record.settings, record.count, record.missing, record.certificate = written, count, absent, certificate
            records.append(record)
        return records

    def rows(
        self,
        name: str,
        key: str | None,
        field: str | None,
        window: Window,
        part: str | None,
        final: bool,
        rows: Sequence[Row] | RowColumns,
    ) -> list[OutputRecord]:
        if not rows:
            return []
        contents: Iterable[tuple[int, Any]] = rows
        if isinstance(rows, RowColumns):
            # Each record only points into the columns. Records that point at one object count as one summarizer's.
            rows = RowColumns(rows.positions, rows.columns)
            contents = zip(rows.positions.tolist(), map(RowAt, repeat(rows), range(len(rows))), strict=True)
        model = self._record(name, key, field, window, part, final, None)
        model.kind, stem, replace = "row", model.id, msgspec.structs.replace
        return [replace(model, id=f"{stem}-{at}", content=content) for at, content in contents]

    def _record(
        self, name: str, key: str | None, field: str | None, window: Window, part: str | None, final: bool, result: Any
    ) -> OutputRecord:
        plan = self._plan
        return OutputRecord(
            version=1,
            kind="summary",
            id=summary_id(plan.pipeline, name, key, window, part, field),
            pipeline=plan.pipeline,
            summary=name,
            type=self._types[name],
            key=key,
            key_fields=_key_fields(plan.key_fields, key) if plan.key_fields and key is not None else None,
            field=field,
            window=window,
            part=part,
            final=final,
            content=result,
        )

    def _written(self, settings: Settings) -> dict[str, Any]:
        """The cache holds the settings themselves too, so that Python cannot give their `id` to another object."""
        if id(settings) not in self._settings:
            self._settings[id(settings)] = settings, written_settings(settings)
        return self._settings[id(settings)][1]


def _key_fields(names: tuple[str, ...], key: str) -> dict[str, str | None]:
    parts = key.split("/")
    return dict(zip(names, map(unquote, parts) if "%" in key else parts, strict=False))


def _certificates(summaries: Summaries) -> list[dict[str, Any] | None]:
    """`written_certificate` of each summary."""
    errors, bounds = summaries.errors, summaries.lower_bounds
    if errors is None:
        return [None] * len(summaries)
    with np.errstate(all="ignore"):
        ratios = np.where(errors == 0, 1.0, errors / (0.0 if bounds is None else np.where(bounds > 0, bounds, 0.0)))
    listed = [None] * len(errors) if bounds is None else bounds.tolist()
    return [
        {"error": error, "lower_bound": bound, "ratio": ratio if ratio < np.inf else None}
        for error, bound, ratio in zip(errors.tolist(), listed, ratios.tolist(), strict=True)
    ]
