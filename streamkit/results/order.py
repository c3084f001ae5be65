"""The order of a series' results: that of their times, wherever they have any."""

import re
from collections.abc import Sequence

from streamkit.api import OutputRecord, Result, parse_times
from streamkit.registry import Kind

Span = tuple[int, int]
"""The times of a first and a last record, in nanoseconds."""


def time_span(kind: Kind, record: OutputRecord) -> Span | None:
    return item_span(record.result) if record.kind == "row" else kind.declared.time_span(record.result)


def item_span(item: Result) -> Span | None:
    """The span of a row or a bucket that has `first_time` and `last_time`."""
    if not (item.get("first_time") and item.get("last_time")):
        return None
    first, last = parse_times([item["first_time"], item["last_time"]]).tolist()
    return first, last


def origin(record: OutputRecord) -> tuple[int, ...]:
    """The split, offset and index of the first record of a part."""
    return tuple(map(int, re.findall(r"\d+", record.part or "")))


def in_order(records: Sequence[OutputRecord], kind: Kind) -> list[OutputRecord]:
    """Sorts results that hold records by their times. Those without times stay in the order of their arrival.

    Within one file or partition that is the order of offsets. Across several it is the order of writing.
    """
    spans = [span for record in records if (span := time_span(kind, record))]
    if len(spans) == len(records):
        return [records[index] for index in sorted(range(len(records)), key=spans.__getitem__)]
    return sorted(records, key=origin) if len({origin(record)[:1] for record in records}) == 1 else list(records)
