from itertools import combinations

import numpy as np
import pytest

import streamkit
from streamkit.testing import checks


def best_error(records):
    """Of three buckets, by trying every pair of cuts."""
    splits = (np.split(records.data, cuts) for cuts in combinations(range(1, len(records)), 2))
    return min(max(np.ptp(part) / (part.min() + part.max()) for part in parts) for parts in splits)


@pytest.mark.parametrize(
    "check", checks("relative-error", {"buckets": 3, "epsilon": 1}, best_error=best_error), ids=str
)
def test_conforms(check):
    check()


def test_small_values_count_as_much_as_large_ones():
    histogram = streamkit.summarizer("relative-error", buckets=3)
    histogram.update([1, 1.1, 2, 2.2, 1000, 1100])
    summary = histogram.summary()
    assert [bucket["last"] for bucket in summary.result["buckets"]] == [1, 3, 5]
    assert summary.certificate.error == pytest.approx(1 / 21)
    assert summary.certificate.ratio <= 1.1
