"""`max-error` against a table of every bucket's error in exact arithmetic."""

from fractions import Fraction
from functools import cache

import numpy as np
import pytest

import streamkit
from streamkit.api import Records
from streamkit_histograms.max_error import MaxError
from tests.streamstrap.driving import fed, interrupted, merged, use_tiny_blocks, written_parts

SERIES = {
    "walk": lambda rng, n: rng.normal(size=n).cumsum(),
    "few levels": lambda rng, n: rng.integers(3, size=n).astype(float),
    "late first error": lambda rng, n: np.r_[np.zeros(n - 9), rng.normal(size=9)],
    "far from zero": lambda rng, n: 1e12 + rng.normal(size=n).cumsum(),
    "neighbouring floats": lambda rng, n: 2.0**53 + 2 * rng.integers(-2, 3, n).cumsum(),
    "growing": lambda rng, n: np.geomspace(1e-300, 1e300, n) * rng.choice([-1, 1], n),
    "doubling": lambda rng, n: 2.0 ** np.arange(n) * rng.uniform(-1, 1, n),
    "shrinking": lambda rng, n: np.geomspace(1e200, 1e-200, n) * rng.normal(size=n),
    "near overflow": lambda rng, n: rng.uniform(-1, 1, n) * 1.79e308,
}


def distance(low, high, value):
    return max(Fraction(high) - Fraction(value), Fraction(value) - Fraction(low))


def best_error(values, buckets):
    """Among histograms whose values are floats."""

    @cache
    def error(start, stop):
        low, high = values[start:stop].min(), values[start:stop].max()
        return distance(low, high, float((Fraction(low) + Fraction(high)) / 2))

    @cache
    def best(start, left):
        if left == 1 or start == len(values) - 1:
            return error(start, len(values))
        return min(max(error(start, stop), best(stop, left - 1)) for stop in range(start + 1, len(values)))

    return min(best(0, left) for left in range(1, buckets + 1))


def true_error(summary, values, buckets):
    found = summary.result["buckets"]
    assert summary.count == len(values) and len(found) <= buckets
    assert [b["first"] for b in found] + [len(values)] == [0] + [b["last"] + 1 for b in found]
    for b in found:
        assert (b["min"], b["max"]) == (min(part := values[b["first"] : b["last"] + 1]), max(part))
    return max(distance(b["min"], b["max"], b["value"]) for b in found)


def check(summary, values, buckets, ratio=None):
    error, best = true_error(summary, values, buckets), best_error(values, buckets)
    assert error <= summary.certificate.error <= float(error) * (1 + 1e-15)
    assert summary.certificate.lower_bound <= best
    assert ratio is None or summary.certificate.ratio <= ratio
    return error, best


def cases(rng, series, count):
    for _ in range(count):
        settings = {"buckets": int(rng.integers(1, 6)), "epsilon": float(rng.choice([0.1, 0.5, 3]))}
        yield SERIES[series](rng, int(rng.integers(10, 45))), settings


@pytest.mark.parametrize("series", SERIES)
def test_a_short_stream_gets_the_best_histogram(rng, series):
    for values, settings in cases(rng, series, 8):
        error, best = check(fed("max-error", settings, values).summary(), values, settings["buckets"], 1 + 1e-15)
        assert float(error) == float(best)


@pytest.mark.parametrize("series", SERIES)
def test_theorem_3_the_ladder_keeps_its_promise_whatever_the_batches(rng, monkeypatch, series):
    use_tiny_blocks(monkeypatch)
    for values, settings in cases(rng, series, 8):
        summary = fed("max-error", settings, values).summary()
        check(summary, values, settings["buckets"], 1 + settings["epsilon"])
        assert interrupted(rng, "max-error", settings, values).summary() == summary


@pytest.mark.parametrize("series", SERIES)
def test_merging_keeps_the_error_exact_and_the_bound_sound(rng, monkeypatch, series):
    use_tiny_blocks(monkeypatch)
    for values, settings in cases(rng, series, 6):
        check(merged(rng, "max-error", settings, values).summary(), values, settings["buckets"])
        check(MaxError.merge_results(*written_parts(rng, "max-error", settings, values)), values, settings["buckets"])


def test_one_merge_stays_within_three_and_a_half_times_the_best(rng, monkeypatch):
    use_tiny_blocks(monkeypatch)
    for _ in range(30):
        values, settings = SERIES["walk"](rng, 30), {"buckets": 4}
        first, later = (fed("max-error", settings, half) for half in np.split(values, 2))
        first.merge(later)
        error, best = check(first.summary(), values, 4)
        assert error <= 3.5 * best


def test_the_smallest_floats_keep_a_sound_certificate(rng, monkeypatch):
    use_tiny_blocks(monkeypatch)
    values = rng.integers(-9, 9, 30) * 5e-324
    check(fed("max-error", {"buckets": 3}, values).summary(), values, 3)


def buckets_needed(values, error):
    used, low, high = 1, values[0], values[0]
    for value in values.tolist():
        low, high = min(low, value), max(high, value)
        if high - low > 2 * error:
            used, low, high = used + 1, value, value
    return used


@pytest.mark.parametrize("count", [31, 32, 33, 64, 65, 1000, 1024, 4095, 4096, 4097, 30_000])
def test_the_tree_of_a_long_block_agrees_with_a_plain_scan(rng, count):
    values = rng.integers(-5, 6, count).cumsum().astype(float)
    summary = fed("max-error", {"buckets": 7}, values).summary()
    assert true_error(summary, values, 7) == summary.certificate.error
    assert buckets_needed(values, summary.certificate.lower_bound - 1e-6) > 7
    assert summary.certificate.ratio <= (1 if count < 4096 else 1.1)
    assert interrupted(rng, "max-error", {"buckets": 7}, values).summary() == summary


def test_no_ladder_starts_while_the_records_take_less_room_than_it_would(rng):
    values = rng.normal(size=120_000).cumsum()
    exact, laddered = (fed("max-error", {"buckets": 1000}, part) for part in (values[:-1], values))
    assert exact.summary().certificate.ratio <= 1 + 1e-15 < laddered.summary().certificate.ratio <= 1.1
    assert len(exact.dump()) < len(laddered.dump())


def test_buckets_know_their_times_on_every_path(rng, monkeypatch):
    values, settings = SERIES["doubling"](rng, 60), {"buckets": 3}
    times = np.datetime64("2026-03-01T10:00:00") + rng.integers(3, size=60).cumsum()
    summaries = [fed("max-error", settings, values, times=times).summary()]
    use_tiny_blocks(monkeypatch)
    summaries += [drive(rng, "max-error", settings, values, times=times).summary() for drive in (interrupted, merged)]
    summaries += [MaxError.merge_results(*written_parts(rng, "max-error", settings, values, times=times))]
    for b in (bucket for summary in summaries for bucket in summary.result["buckets"]):
        assert (b["first_time"], b["last_time"]) == (f"{times[b['first']]}Z", f"{times[b['last']]}Z")


def test_errors_are_those_of_any_run_of_the_records():
    stream = fed("max-error", {"buckets": 2}, [1, 2, 10, 14])
    errors = MaxError.errors(stream.settings, stream.summary().result, Records(1, {"data": np.array([2.0, 10, 14, 0])}))
    assert errors.tolist() == [0.5, 2, 2, np.inf]


def test_more_buckets_than_records_cost_nothing():
    summary = fed("max-error", {"buckets": 10**6}, [3, 3, 4]).summary()
    assert [(b["first"], b["last"]) for b in summary.result["buckets"]] == [(0, 1), (2, 2)]


@pytest.mark.parametrize("buckets", [2, 10**6])
def test_no_records(buckets):
    summary = streamkit.summarizer("max-error", buckets=buckets).summary()
    assert (summary.count, summary.result, summary.certificate.ratio) == (0, {"buckets": []}, 1)


def test_state_stays_the_same_size(rng):
    stream, sizes = streamkit.summarizer("max-error", buckets=8), []
    for power in range(30):
        stream.update(rng.normal(size=8192).cumsum() * 1e10**power)
        sizes.append(len(stream.dump()))
    assert max(sizes) < min(sizes) + 100 < 30_000
