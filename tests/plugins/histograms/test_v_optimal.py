"""`v-optimal` against the plain dynamic program, in exact arithmetic where the series is short."""

from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest

import streamkit
from streamkit_histograms import atoms, values_at
from streamkit_histograms.v_optimal import VOptimal
from tests.streamstrap.driving import fed, interrupted, merged, use_tiny_blocks, written_parts

SERIES = {
    "walk": lambda rng, n: rng.normal(size=n).cumsum(),
    "noise": lambda rng, n: rng.normal(size=n),
    "few levels": lambda rng, n: rng.integers(3, size=n).astype(float),
    "sawtooth": lambda rng, n: np.arange(n) % 3.0,
    "late first error": lambda rng, n: np.r_[np.zeros(n - 9), rng.normal(size=9)],
    "far from zero": lambda rng, n: 1e12 + rng.normal(size=n).cumsum(),
    "growing": lambda rng, n: np.geomspace(1e-300, 1e139, n) * rng.choice([-1, 1], n),
    "shrinking": lambda rng, n: np.geomspace(1e139, 1e-120, n) * rng.uniform(-1, 1, n),
    "doubling": lambda rng, n: 2.0 ** np.arange(n) * rng.uniform(-1, 1, n),
    "spikes": lambda rng, n: rng.normal(size=n) * 10.0 ** (rng.integers(130, size=n) * (rng.random(n) < 0.06)),
    "cliff": lambda rng, n: np.r_[rng.normal(size=n - 5) * 1e-100, [1e100] * 5],
}
BEYOND_DOUBLES = {
    "neighbouring floats": lambda rng, n: 2.0**53 + 2 * rng.integers(-2, 3, n).cumsum(),
    "squares underflow": lambda rng, n: rng.normal(size=n) * 10.0 ** rng.uniform(-170, -145),
    "subnormal": lambda rng, n: rng.integers(9, size=n) * 5e-324,
}
"""Here no double is near enough to a mean, or to a square, for a ratio to be promised."""


def best_sse(values, buckets):
    exact = [Fraction(value) for value in values]
    unit = max(value.denominator for value in exact)
    whole = [int(value * unit) for value in exact]
    sums, squares = [0, *accumulate(whole)], [0, *accumulate(value**2 for value in whole)]
    scale = int(np.lcm.reduce(np.arange(1, len(values) + 1).astype(object)))  # so that every SSE is an integer
    table = [
        [(squares[j] - squares[i]) * scale - (sums[j] - sums[i]) ** 2 * (scale // (j - i)) for i in range(j)]
        for j in range(len(values) + 1)
    ]
    best = [0] + [row[0] for row in table[1:]]
    for _ in range(buckets - 1):
        best = [0] + [min(map(sum, zip(best, row, strict=False))) for row in table[1:]]
    return Fraction(best[-1], scale * unit**2)


def true_sse(summary, values, buckets):
    found = summary.result["buckets"]
    assert summary.count == len(values) and len(found) <= buckets
    assert [b["first"] for b in found] + [len(values)] == [0] + [b["last"] + 1 for b in found]
    fitted = values_at(summary, np.arange(len(values)))
    return sum((Fraction(value) - Fraction(fit)) ** 2 for value, fit in zip(values, fitted, strict=True))


def check(summary, values, buckets, ratio=None):
    assert true_sse(summary, values, buckets) <= summary.certificate.error
    assert 0 <= summary.certificate.lower_bound <= best_sse(values, buckets)
    assert ratio is None or summary.certificate.ratio <= ratio


def cases(rng, series, count):
    for _ in range(count):
        settings = {"buckets": int(rng.integers(1, 9)), "epsilon": float(rng.choice([0.1, 1, 10]))}
        yield (SERIES | BEYOND_DOUBLES)[series](rng, int(rng.integers(10, 70))), settings


@pytest.fixture(params=["table", "prices"])
def search(request, monkeypatch):
    """Short series would never reach the search for a price."""
    if request.param == "prices":
        monkeypatch.setattr(atoms, "_SMALL_TABLE", 0)


@pytest.mark.parametrize("series", SERIES)
def test_a_short_stream_gets_the_best_histogram(rng, search, series):
    for values, settings in cases(rng, series, 6):
        check(fed("v-optimal", settings, values).summary(), values, settings["buckets"], 1 + 1e-6)


@pytest.mark.parametrize("series", SERIES)
def test_theorem_4_the_atoms_keep_their_promise_whatever_the_batches(rng, monkeypatch, search, series):
    use_tiny_blocks(monkeypatch)
    for values, settings in cases(rng, series, 4):
        summary = fed("v-optimal", settings, values).summary()
        check(summary, values, settings["buckets"], 1 + settings["epsilon"])
        assert interrupted(rng, "v-optimal", settings, values).summary() == summary


@pytest.mark.parametrize("series", SERIES)
def test_buckets_that_are_only_near_the_best_say_so(rng, monkeypatch, series):
    monkeypatch.setattr(atoms, "_SMALL_TABLE", 0)
    monkeypatch.setattr(atoms, "_LARGE_TABLE", 0)
    for values, settings in cases(rng, series, 6):
        check(fed("v-optimal", settings, values).summary(), values, settings["buckets"], 1 + settings["epsilon"])


@pytest.mark.parametrize("series", SERIES | BEYOND_DOUBLES)
def test_merged_certificates_are_sound(rng, monkeypatch, search, series):
    use_tiny_blocks(monkeypatch)
    for values, settings in cases(rng, series, 3):
        check(merged(rng, "v-optimal", settings, values).summary(), values, settings["buckets"])
        check(VOptimal.merge_results(*written_parts(rng, "v-optimal", settings, values)), values, settings["buckets"])


@pytest.mark.parametrize("series", BEYOND_DOUBLES)
@pytest.mark.parametrize("block", [4, 99])
def test_the_certificate_is_sound_at_the_limits_of_doubles(rng, monkeypatch, search, series, block):
    use_tiny_blocks(monkeypatch, block)
    for values, settings in cases(rng, series, 4):
        check(fed("v-optimal", settings, values).summary(), values, settings["buckets"])


def test_merging_again_and_again_does_not_lose_the_rounding_of_the_means():
    """Each small part moves the true mean by less than half a float's step, so the written one stays behind."""
    parts = [np.full(1000, 2.0**52), *[np.array([2.0**52 + 400])] * 60, np.full(1000, 2.0**52 - 10_000)]
    streams = [fed("v-optimal", {"buckets": 1}, part) for part in parts]
    whole = streams[0].summary()
    for stream in streams[1:]:
        whole = VOptimal.merge_results(stream.settings, [whole, stream.summary()])
    values = np.concatenate(parts)
    assert true_sse(whole, values, 1) <= whole.certificate.error
    assert whole.certificate.lower_bound <= (values - 2.0**52).var() * len(values)


def table_sse(values, buckets):
    centered = values - values.mean()
    sums, squares = (np.r_[0, (centered**power).cumsum()] for power in (1, 2))
    lengths = np.subtract.outer(*[np.arange(len(sums))] * 2)
    table = np.subtract.outer(squares, squares) - np.subtract.outer(sums, sums) ** 2 / lengths.clip(1)
    table[lengths < 0] = np.inf
    best = table[:, 0]
    for _ in range(buckets - 1):
        best = (table + best).min(axis=1)
    return best[-1]


@pytest.mark.parametrize("series", ["walk", "noise", "few levels", "sawtooth", "far from zero"])
@pytest.mark.parametrize(("buckets", "epsilon"), [(2, 0.1), (5, 0.5), (20, 2)])
def test_a_long_stream_whose_atoms_hold_many_records(rng, monkeypatch, series, buckets, epsilon):
    values, settings = SERIES[series](rng, 700), {"buckets": buckets, "epsilon": epsilon}
    best = table_sse(values, buckets)
    assert fed("v-optimal", settings, values).summary().certificate.error == pytest.approx(best, rel=1e-6)
    use_tiny_blocks(monkeypatch, 16)
    for stream in (fed("v-optimal", settings, values), merged(rng, "v-optimal", settings, values)):
        summary = stream.summary()
        assert summary.certificate.error == pytest.approx(float(true_sse(summary, values, buckets)), rel=1e-8)
        assert summary.certificate.lower_bound <= best * (1 + 1e-9)
        assert summary.certificate.ratio <= 1 + epsilon


def test_buckets_know_their_means_and_times_on_every_path(rng, monkeypatch):
    use_tiny_blocks(monkeypatch)
    values, times = rng.normal(size=90).cumsum().round(), np.arange(90) * 2
    settings, columns = {"buckets": 3, "epsilon": 5}, {"times": times}
    summaries = [how(rng, "v-optimal", settings, values, **columns).summary() for how in (interrupted, merged)]
    for summary in [*summaries, VOptimal.merge_results(*written_parts(rng, "v-optimal", settings, values, **columns))]:
        for b in summary.result["buckets"]:
            part = values[b["first"] : b["last"] + 1]
            assert (b["value"], b["sse"]) == pytest.approx((part.mean(), part.var() * len(part)))
            for end in ("first", "last"):
                assert b[f"{end}_time"] == f"{np.datetime64(int(times[b[end]]), 's')}Z"


@pytest.mark.parametrize("count", [0, 3, 10_000])
def test_equal_values_have_no_error(count):
    summary = fed("v-optimal", {"buckets": 3}, np.full(count, 0.1)).summary()
    assert [b["value"] for b in summary.result["buckets"]] == [0.1] * bool(count)
    assert (summary.certificate.error, summary.certificate.ratio) == (0, 1)


def test_a_value_too_large_to_square_is_refused():
    with pytest.raises(ValueError, match="record 1 of this batch is invalid: the value lies beyond 1e140"):
        fed("v-optimal", {"buckets": 2}, np.array([1e140, -1.1e140]))


@pytest.mark.parametrize("series", ["walk", "noise", "growing"])
def test_state_does_not_grow(rng, series):
    stream = streamkit.summarizer("v-optimal", buckets=4)
    for part in np.split(SERIES[series](rng, 2_000_000), 10):
        stream.update(part)
        assert len(stream.dump()) < 400_000
    assert stream.summary().certificate.ratio <= 1.1
