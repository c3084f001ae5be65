"""Seeded records, and the oracle that holds a pipeline's output against them. It uses no code of the product."""

import itertools
import json
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from tests.simulation.machine import EPOCH

SUMMARIES = {
    "each": {"type": "max-error", "value": "tags.*", "buckets": 4000},  # It has a bucket for every reading.
    "all": {"type": "archive", "value": "v"},
    "trace": {"type": "trace", "value": "v", "rows": 7},
}
_HOUR = 3_600_000


class Record(NamedTuple):
    """One line or message. Times are in milliseconds."""

    written: int
    key: str
    time: int
    value: int | None
    tags: dict[str, int]
    fault: str | None
    """The reason for which it must be rejected."""

    def text(self):
        fields = {"k": self.key, "ts": self.time, "v": self.value, "tags": self.tags}
        return b"{oops" if self.fault == "malformed" else json.dumps(fields).encode()


def bursts(chance, keys, count):
    """Lists of records that are written together.

    They have disorder, uploads of old backlogs, silences, wrong clocks, new tags, missing values and bad records. No
    two values are equal, and sums of them are exact.
    """
    now, values = EPOCH * 1000, (chance.getrandbits(20) << 16 | number for number in itertools.count())
    for number in range(count):
        now += int(chance.choice([1500] * 15 + [12_000]) * chance.random())
        burst = []
        for _ in range(chance.randint(1, 12 + keys // 4)):
            key = f"k{chance.randrange(keys)}"
            delays = [chance.choice([0] * 60 + [1500] * 8 + [40_000] * 3 + [-2 * _HOUR, -1000 * _HOUR])]
            if chance.random() < 0.2 / (12 + keys // 4):
                delays = chance.choice([sorted, list])(chance.sample(range(60_000), 25))
            for delay in delays:
                tags = {f"t{tag}": next(values) for tag in range(1 + 3 * number // count) if chance.random() < 0.8}
                value = next(values) if chance.random() < 0.97 else None
                fault = "malformed" if chance.random() < 0.03 else "future" if delay < -15 * _HOUR else None
                burst.append(Record(now, key, now - delay, value, tags, fault))
        yield burst


def flat(line):
    """The rows that a table would hold of a JSON line, as far as the oracle reads them."""
    head = line | {"summary_count": line.get("count"), "window_start": (line["window"] or {}).get("start")}
    items = line["result"].get("buckets", [line["result"]])
    return [{**head, "result": None, "item": number, **item} for number, item in enumerate(items)]


def _milliseconds(time):
    return time and round((datetime.fromisoformat(time) if isinstance(time, str) else time).timestamp() * 1000)


def _windows(time, window):
    """The starts of the windows of time that cover a record."""
    if not window or "records" in window:
        return [None]
    size, step = (int(window.get(name, window["size"]).removesuffix("s")) * 1000 for name in ("size", "step"))
    return range(time // step * step, time - size, -step)


def check(rows, rejected, records, window, late):
    """Holds flat `rows`, in the order of writing, and `rejected` lines against the `records` at each place."""
    finals = set()
    for row in rows:
        assert (row["id"], row["item"]) not in finals, f"{row} comes after its final version"
        if row["final"]:
            finals.add((row["id"], row["item"]))
    assert {row["id"] for row in rows} == {name for name, _ in finals}, "a result was left open"

    refusals = Counter((line["place"], line["reason"], line["summary"]) for line in rejected)
    too_late = {refusal for refusal in refusals if late == "reject" and refusal[1] in ("late", "future")}
    bad = {(place, record.fault, None) for place, record in records.items() if record.fault}
    assert refusals == Counter(bad | too_late), "each bad record is rejected once, and no other"

    found, expected = _figures(row for row in rows if row["final"]), _expected(records, refusals, window)
    if late == "reject":  # A record may be late for some of its windows or fields only.
        most = _expected(records, bad, window)
        if window and "step" in window:
            found, expected, most = (each["each"] for each in (found, expected, most))
            assert found <= most and {key[:-1] for key in found} >= {key[:-1] for key in expected}
            return
        assert expected["each"] <= found["each"] <= most["each"]
        found["each"] = expected["each"]
    for name in expected:
        assert not (surplus := found[name] - expected[name]), f"{name} has too much: {surplus}"
        assert not (lacking := expected[name] - found[name]), f"{name} has lost {lacking}"


def _expected(records, refusals, window):
    refused, figures = {(place, summary) for place, _, summary in refusals}, defaultdict(Counter)
    for place, (_, key, time, value, tags, _) in records.items():
        for start in _windows(time, window) if (place, None) not in refused else ():
            if (place, "each") not in refused:
                figures["each"].update((key, f"tags.{tag}", time, reading, start) for tag, reading in tags.items())
            if (place, "all") not in refused and value is not None:
                figures["all"].update({(key, start, "count"): 1, (key, start, "sum"): value})
            if (place, "trace") not in refused:
                figures["trace"][key, start, "missing" if value is None else "count"] += 1
    return figures


def _figures(rows):
    figures = defaultdict(Counter)
    for row in rows:
        key, start = row["key"], _milliseconds(row.get("window_start"))
        if row["summary"] == "each" and row.get("value") is not None:
            reading = key, row["field"], _milliseconds(row["first_time"]), row["value"], start
            figures["each"][reading] += 1 + row["last"] - row["first"]
        elif row["summary"] == "all":
            count = 1 + row["last"] - row["first"]
            figures["all"].update({(key, start, "count"): count, (key, start, "sum"): row["sum"]})
        elif row["summary"] == "trace" and row["kind"] == "summary":
            figures["trace"].update(
                {(key, start, "count"): row["summary_count"], (key, start, "missing"): row["missing"]}
            )
    return figures
