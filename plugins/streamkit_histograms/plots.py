"""Pictures of histograms and segments."""

import math
from collections.abc import Sequence
from typing import Any

from streamkit.api import SECOND, Piece, Pieces, Plot, Result, parse_times


def plot_max_error(settings: dict[str, Any], results: Sequence[Result]) -> Plot:
    pieces = [_piece(bucket, bucket["min"], bucket["max"]) for bucket in results[0]["buckets"]]
    return Plot(
        [Pieces(pieces, settings.get("value", "value"), "bucket value")],
        claim="No value is further than {error} from its bucket's value.",
    )


def plot_v_optimal(settings: dict[str, Any], results: Sequence[Result]) -> Plot:
    pieces = []
    for bucket in results[0]["buckets"]:
        deviation = math.sqrt(bucket["sse"] / (bucket["last"] - bucket["first"] + 1))
        pieces.append(_piece(bucket, bucket["value"] - deviation, bucket["value"] + deviation))
    return Plot(
        [Pieces(pieces, settings.get("value", "value"), "bucket mean", "± standard deviation")],
        claim="The squared distances of the values from their buckets' means add up to at most {error}.",
    )


def plot_segments(settings: dict[str, Any], results: Sequence[Result]) -> Plot:
    linear = any("slope" in row for row in results)
    pieces = [_sloped(row) if linear else _piece(row, row["min"], row["max"]) for row in results]
    return Plot(
        [Pieces(pieces, settings.get("value", "value"), "segment", "± error" if linear else "min to max")],
        claim="No value is further than {error} from its segment.",
        error=max(row["error"] for row in results),
    )


def _piece(bucket: Result, low: float, high: float) -> Piece:
    times = bucket.get("first_time"), bucket.get("last_time")
    return Piece(bucket["first"], bucket["last"], bucket["value"], low, high, *times)


def _sloped(row: Result) -> Piece:
    length = row["last"] - row["first"]
    if row.get("first_time"):
        start, end = parse_times([row["first_time"], row["last_time"]]).tolist()
        length = (end - start) / SECOND
    piece = _piece(row, row["value"] - row["error"], row["value"] + row["error"])
    return piece._replace(rise=row.get("slope", 0) * length)
