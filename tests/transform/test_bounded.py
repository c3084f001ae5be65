"""Merging many splits of a bounded source."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from streamkit.api import SECOND, Table
from streamkit.config.source import Time
from streamkit.config.transform import TransformPlan
from streamkit.transform import sorting
from streamkit.transform.bounded import BoundedReader

PLAN = TransformPlan(time=Time(field=["t"], unit="s"))


def merged(splits, reads):
    """The time and split of each record. Each split is a list of the times of its tables."""

    def read(number, request):
        reads[number] += 1
        return (Table({"t": times}) for times in splits[number])

    batches = BoundedReader(PLAN, list(map(str, range(len(splits)))), read).batches(lambda *_: {}, sort=False)
    return [
        pair for batch in batches for pair in zip((batch.times // SECOND).tolist(), batch.splits.tolist(), strict=True)
    ]


def in_order(splits):
    return sorted((int(time), number) for number, tables in enumerate(splits) for times in tables for time in times)


def test_small_splits_that_overlap_are_each_read_once(rng):
    splits, reads = [[np.sort(rng.integers(50, size=5))] for _ in range(600)], Counter()
    assert merged(splits, reads) == in_order(splits)
    assert reads.total() == 600


def test_small_splits_that_overlap_come_out_in_one_piece(rng):
    """Each piece has a cost for every split that waits, so a piece for each split would take quadratic time."""
    times = np.sort(rng.integers(50, size=(600, 5)))

    def read(split):
        yield pa.table({"time": times[split]})

    (piece,) = sorting.merged(times[:, 0].tolist(), read)
    assert piece["time"].to_pylist() == sorted(times.ravel())


@pytest.mark.parametrize("limit", [("MOST_OPEN", 200), ("MOST_OPEN", 3), ("_MOST_WAITING", 500)])
def test_the_order_is_the_same_if_too_much_overlaps(rng, monkeypatch, limit):
    monkeypatch.setattr(sorting, "_MERGED_BYTES", 100)
    monkeypatch.setattr(sorting, *limit)
    splits = [np.split(np.sort(rng.integers(30, size=24)) + rng.integers(60), rng.choice([1, 6])) for _ in range(20)]
    assert merged(splits, Counter()) == in_order(splits)
