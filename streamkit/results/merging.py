"""Combines written summaries of one series."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import Any

import msgspec
import numpy as np

from streamkit.api import Certificate, OutputRecord, StreamkitError, Summary, UsageError, format_times, parse_times
from streamkit.config.problems import checked_settings
from streamkit.contracts import ContractError, validated_summary
from streamkit.output.records import Window, summary_id, written_certificate
from streamkit.registry import Kind, Registry
from streamkit.results.order import in_order, time_span
from streamkit.windows import WindowAssigner


def merged(records: list[OutputRecord], registry: Registry, window: Window = None) -> OutputRecord:
    """One summary of the records behind `records`, which hold one version of each summary.

    Its window is `window`, or else the span of theirs.
    """
    _check_alike(records)
    kind = registry.types.find(records[0].type)
    settings = checked_settings(registry, kind, records[0].settings or {}, ("settings",))
    with _explained(kind):
        _check_disjoint(records, kind)
        parts = list(_in_order([record for record in records if record.count], kind))
        first = parts[0] if parts else records[0]
        whole = kind.declared.merge_results(settings, list(map(as_summary, parts))) if parts else as_summary(first)
        validated_summary(whole, "merge_results")
    window = window or _spanned(records)
    return msgspec.structs.replace(
        first,
        id=summary_id(first.pipeline, first.summary, first.key, window, first.part and f"{first.part}+", first.field),
        window=window,
        final=all(record.final for record in records),
        count=whole.count,
        missing=sum(record.missing or 0 for record in records),
        certificate=written_certificate(whole.certificate),
        content=whole.result,
    )


def rolled_up(records: list[OutputRecord], registry: Registry, windows: WindowAssigner) -> list[OutputRecord]:
    """A merged summary for each of `windows` that holds some of `records`, in order."""
    _check_alike(records)
    kind = registry.types.find(records[0].type)
    with _explained(kind):
        placed = [record for record in records if record.count or _is_timed(record.window)]
        spans = np.array([_time_extent(record, kind) for record in placed], np.int64).reshape(-1, 2)
    starts = windows.starts(spans[:, 0])
    for index in np.flatnonzero(spans[:, 1] >= windows.ends(starts))[:1]:
        (edge,) = format_times(windows.ends(starts[index : index + 1]))
        raise UsageError(
            f"the summary of {_in_words(placed[index].window)} reaches across {edge}, where a new window begins, and "
            "a summary cannot be cut; choose a window and a timezone whose edges are edges of the summaries' windows"
        )
    groups: defaultdict[int, list[OutputRecord]] = defaultdict(list)
    for start, record in zip(starts.tolist(), placed, strict=True):
        groups[start].append(record)
    return [merged(groups[start], registry, windows.describe(start)) for start in sorted(groups)]


def as_summary(record: OutputRecord) -> Summary:
    written = record.certificate or None
    certificate = written and Certificate(written["error"], written["lower_bound"], written.get("confidence"))
    return Summary(record.count or 0, record.result, certificate or None)


@contextmanager
def _explained(kind: Kind) -> Iterator[None]:
    """Tells faulty input from a faulty type."""
    try:
        yield
    except ContractError as error:
        raise kind.plugin_error(error, "to merge") from error
    except StreamkitError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"these are not summaries as {kind.name} writes them ({type(error).__name__}: {error}); were they edited?"
        ) from error
    except Exception as error:
        raise kind.plugin_error(error, "to merge") from error


def _check_alike(records: list[OutputRecord]) -> None:
    first = records[0]
    for record in records:
        for name, what in (("summary", "names"), ("key", "keys"), ("field", "fields")):
            if (mine := getattr(first, name)) != (theirs := getattr(record, name)):
                raise UsageError(
                    f"cannot merge summaries with different {what}, {mine!r} and {theirs!r}; "
                    f"choose one with --{name}, or merge each by itself with --each"
                )
        if record.settings is None or first.settings is None:
            raise UsageError("this table does not hold its summaries' settings; name its pipeline file in its place")
        mine, theirs = {"type": first.type} | first.settings, {"type": record.type} | record.settings
        for name in mine | theirs:
            if mine.get(name) != theirs.get(name):
                raise UsageError(
                    f"cannot merge different settings: {name} is {mine.get(name)!r} and {theirs.get(name)!r}"
                )
        if list(record.window or ()) != list(first.window or ()):
            raise UsageError("cannot merge summaries with different kinds of window, which may overlap")


def _check_disjoint(records: list[OutputRecord], kind: Kind) -> None:
    """Refuses summaries that could share records. The parts of one pipeline share none, unless windows hop."""
    if not any(record.window or record.part for record in records):
        spans = sorted(span for record in records if record.count and (span := time_span(kind, record)))
        for earlier, later in pairwise(spans):
            if later[0] < earlier[1]:
                a, b = (" to ".join(format_times(span)) for span in (earlier, later))
                raise UsageError(f"cannot merge overlapping times, which could count records twice: {a} and {b}")
        return
    in_parts = all(record.part and record.pipeline == records[0].pipeline for record in records)
    for one, other in pairwise(sorted(records, key=lambda record: (_extent(record.window), record.part or ""))):
        if in_parts and one.window == other.window and one.part != other.part:
            continue
        if _extent(other.window)[0] < _extent(one.window)[1]:
            a, b = _in_words(one.window), _in_words(other.window)
            which = f"two runs wrote different summaries of {a}" if a == b else f"{a} and {b}"
            raise UsageError(f"cannot merge overlapping windows, which could count records twice: {which}")


def _in_order(records: list[OutputRecord], kind: Kind) -> Iterator[OutputRecord]:
    """Windows of time are in the order of time. Count windows of several parts need not be, since they begin anew."""
    if all(record.part and not _is_timed(record.window) for record in records):
        yield from in_order(records, kind)
        return
    for _, parts in groupby(sorted(records, key=lambda record: _extent(record.window)), lambda record: record.window):
        yield from in_order(list(parts), kind)


def _is_timed(window: Window) -> bool:
    return window is not None and "start" in window


def _extent(window: Window) -> tuple[float, float]:
    if window is None:
        return -float("inf"), float("inf")
    if "first" in window:
        return window["first"], window["last"] + 1
    start, end = parse_times([window["start"], window["end"]]).tolist()
    return start, end


def _time_extent(record: OutputRecord, kind: Kind) -> tuple[float, float]:
    """The earliest and the latest time that a summary's records can have."""
    if _is_timed(record.window):
        start, end = _extent(record.window)
        return start, end - 1
    if span := time_span(kind, record):
        return span
    raise UsageError(
        f"--window needs summaries with times, and {record.summary!r} has none; give its pipeline a window"
    )


def _spanned(records: list[OutputRecord]) -> dict[str, Any] | None:
    if not (windows := [record.window for record in records if record.window]):
        return None
    first, last = min(windows, key=_extent), max(windows, key=lambda window: _extent(window)[1])
    opening, closing = first
    return {opening: first[opening], closing: last[closing]}


def _in_words(window: Window) -> str:
    return " to ".join(map(str, window.values())) if window else "the whole stream"
