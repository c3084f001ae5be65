"""`segments` against the fewest pieces that any cut of the series has, in exact arithmetic."""

from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
import pytest

import streamkit
from streamkit_histograms import values_at
from streamkit_histograms.segments import Segments
from tests.streamstrap.driving import cuts

# Each gives values and a tolerance.
SERIES = {
    "walk": lambda rng, n: (rng.normal(size=n).cumsum(), rng.uniform(0.2, 3)),
    "smooth": lambda rng, n: (rng.normal(size=n).cumsum().cumsum(), rng.uniform(0.2, 3)),
    "ties": lambda rng, n: (rng.integers(-1, 2, n).cumsum().astype(float), rng.choice([0, 0.5, 1])),
    "far from zero": lambda rng, n: (1e12 + rng.normal(size=n).cumsum(), rng.uniform(0.2, 3)),
    "neighbouring floats": lambda rng, n: (2.0**53 + 2 * rng.integers(-2, 3, n).cumsum(), rng.choice([1.0, 2, 40])),
    "growing": lambda rng, n: (np.geomspace(1e-300, 1e300, n) * rng.normal(size=n), 10 ** rng.uniform(-300, 300)),
    "tiny": lambda rng, n: (rng.normal(size=n).cumsum() * 1e-300, 1e-300),
    "huge": lambda rng, n: (rng.normal(size=n).cumsum() * 1e305, 1e305),
    "subnormal": lambda rng, n: (rng.integers(-9, 9, n).cumsum() * 5e-324, 5e-323),
    "near overflow": lambda rng, n: (rng.uniform(-1, 1, n) * 1.79e308, 1e308),
}
CLOCKS = {
    "none": lambda rng, n: None,
    "seconds": lambda rng, n: (1_700_000_000 + rng.integers(1, 20, n).cumsum()) * 10**9,
    "nanoseconds": lambda rng, n: 1_700_000_000 * 10**9 + (10 ** rng.uniform(0, 12, n)).astype(np.int64).cumsum(),
    "repeats": lambda rng, n: rng.integers(2, size=n).cumsum() * 10**8,
}


def segments(values, nanos=None, parts=(slice(None),), **settings):
    """With a question and a restore after each part."""
    stream, rows = streamkit.summarizer("segments", **settings), []
    for part in parts:
        rows += stream.update(values[part], times=None if nanos is None else nanos[part].view("M8[ns]"))
        stream.open_rows()
        stream = streamkit.restore(stream.dump())
    return rows + stream.open_rows()


def exact_points(values, nanos):
    places = range(len(values)) if nanos is None else (Fraction(nano, 10**9) for nano in nanos.tolist())
    return list(zip(places, map(Fraction, values), strict=True))


def fits(points, tolerance, shape):
    """A line fits if the ranges of slopes that all pairs allow have one in common."""
    low, high = ([0], [0]) if shape == "constant" else ([], [])
    for (x, y), (later_x, later_y) in combinations(points, 2):
        if later_x > x:
            low.append((later_y - y - 2 * tolerance) / (later_x - x))
            high.append((later_y - y + 2 * tolerance) / (later_x - x))
        elif abs(later_y - y) > 2 * tolerance:
            return False
    return not low or max(low) <= min(high)


def fewest(points, tolerance, shape, longest_gap=np.inf):
    """Any part of a run that fits fits too, so taking the longest run each time is best."""
    count, start = 1, 0
    for stop in range(1, len(points)):
        if points[stop][0] - points[stop - 1][0] > longest_gap or not fits(points[start : stop + 1], tolerance, shape):
            count, start = count + 1, stop
    return count


def check_errors(rows, values, nanos, tolerance):
    points = exact_points(values, nanos)
    assert [row["first"] for row in rows] + [len(values)] == [0] + [row["last"] + 1 for row in rows]
    fitted = values_at(rows, np.arange(len(values)), times=None if nanos is None else nanos.view("M8[ns]"))
    for row in rows:
        part = slice(row["first"], row["last"] + 1)
        value, slope, start = Fraction(row["value"]), Fraction(row.get("slope", 0)), points[part][0][0]
        assert max(abs(y - value - slope * (x - start)) for x, y in points[part]) <= row["error"] <= tolerance
        assert np.abs(values[part] - fitted[part]).max() <= row["error"]
        assert (row["min"], row["max"]) == (values[part].min(), values[part].max())


@pytest.mark.parametrize("shape", ["constant", "linear"])
@pytest.mark.parametrize("series", SERIES)
def test_the_fewest_segments_whatever_the_batches(rng, shape, series):
    for clock in [*CLOCKS.values()] * 2:
        (values, tolerance), nanos = SERIES[series](rng, 30), clock(rng, 30)
        rows = segments(values, nanos, tolerance=tolerance, shape=shape)
        check_errors(rows, values, nanos, tolerance)
        assert segments(values, nanos, cuts(rng, 30, 6), tolerance=tolerance, shape=shape) == rows
        # A line that only just fits may not once it is written in doubles.
        rounding = Fraction(np.abs(values).max()) * Fraction(1e-14) + Fraction(1e-321)
        if series == "growing":
            rounding = Fraction(tolerance) * Fraction(1e-9)
        if shape == "linear" and (series in ("growing", "near overflow") or rounding > tolerance):
            shape_beaten, room = "constant", max(0, Fraction(tolerance) - rounding)
        else:
            shape_beaten, room = shape, max(0, Fraction(tolerance) - rounding)
        assert len(rows) <= fewest(exact_points(values, nanos), room, shape_beaten)


@pytest.mark.parametrize("shape", ["constant", "linear"])
def test_a_silence_longer_than_max_gap_ends_a_segment(rng, shape):
    for _ in range(10):
        values, nanos = rng.normal(size=40).cumsum(), rng.choice([0, 1, 5, 6], 40).cumsum() * 10**9
        rows = segments(values, nanos, cuts(rng, 40, 4), tolerance=2, shape=shape, max_gap="5s")
        check_errors(rows, values, nanos, 2)
        assert {row["first"] for row in rows} >= set(np.flatnonzero(np.diff(nanos) > 5 * 10**9) + 1)
        assert len(rows) == fewest(exact_points(values, nanos), 2, shape, 5)


def test_a_flat_segment_may_use_all_of_its_tolerance(rng):
    values = rng.integers(-1, 2, 300).cumsum().astype(float)
    for tolerance in (0, Fraction(1, 2), 1):
        assert len(segments(values, tolerance=tolerance)) == fewest(exact_points(values, None), tolerance, "constant")


@pytest.mark.parametrize(("tolerance", "allowed"), [(0, 1e-9), (Fraction(1, 2), 0.500001)])
def test_a_little_more_tolerance_wins_back_the_lines_that_no_double_has(rng, tolerance, allowed):
    values, nanos = rng.integers(-1, 2, 300).cumsum().astype(float), np.arange(300) * 300 * 10**9
    rows = segments(values, nanos, tolerance=allowed, shape="linear")
    assert len(rows) == fewest(exact_points(values, nanos), tolerance, "linear")


def test_exact_ramps_need_no_tolerance():
    values = np.r_[np.arange(5000) * 0.25, 7 - np.arange(5000) * 3.0]
    rows = segments(values, np.arange(10_000) * 2 * 10**9, tolerance=0, shape="linear")
    assert [(row["value"], row["slope"], row["error"]) for row in rows] == [(0, 0.125, 0), (7, -1.5, 0)]
    assert rows[1]["first_time"] == "1970-01-01T02:46:40Z" and rows[1]["last_time"] == "1970-01-01T05:33:18Z"


def test_a_line_may_last_for_centuries():
    nanos = np.array(["1700-01-02", "1950-01-01", "2199-01-01"], "M8[ns]").view(np.int64)
    values = nanos / 1e18
    (row,) = segments(values, nanos, tolerance=1e-6, shape="linear")
    check_errors([row], values, nanos, 1e-6)


@pytest.mark.parametrize("room", [8, 32])
def test_a_thinned_hull_keeps_the_tolerance(rng, monkeypatch, room):
    values = np.sin(np.arange(3000) / 200)
    best = len(segments(values, tolerance=0.05, shape="linear"))
    monkeypatch.setattr(Segments, "hull_room", room)
    rows = segments(values, None, cuts(rng, 3000, 9), tolerance=0.05, shape="linear")
    check_errors(rows, values, None, 0.05)
    assert rows == segments(values, tolerance=0.05, shape="linear")
    assert best <= len(rows) <= 2 * best


def test_state_stays_small_on_a_curve_whose_every_record_is_on_the_hull():
    stream, values = streamkit.summarizer("segments", tolerance=0.126, shape="linear"), np.linspace(0, 1, 200_000) ** 2
    for start, stop in pairwise(range(0, 200_001, 50_000)):
        assert not stream.update(values[start:stop])
        assert len(stream.dump()) < 30_000
    (row,) = stream.open_rows()
    assert np.abs(values - values_at(row, np.arange(len(values)))).max() <= row["error"] <= 0.126


def test_segments_are_returned_as_they_end():
    stream = streamkit.summarizer("segments", tolerance=1)
    assert stream.open_rows() == stream.update([1, 3]) == []
    assert stream.update([9]) == [{"first": 0, "last": 1, "value": 2, "min": 1, "max": 3, "error": 1}]
    assert stream.open_rows() == [{"first": 2, "last": 2, "value": 9, "min": 9, "max": 9, "error": 0}]


def test_what_makes_no_sense_names_the_cause():
    with pytest.raises(ValueError, match=r"-0\.5 is below 0"):
        streamkit.summarizer("segments", tolerance=-0.5)
    with pytest.raises(ValueError, match="max_gap needs times"):
        streamkit.summarizer("segments", tolerance=1, max_gap="1m").update([1])
    first, later = (streamkit.summarizer("segments", tolerance=1) for _ in range(2))
    later.update([1])
    with pytest.raises(streamkit.api.UnsupportedError, match="cannot be merged"):
        first.merge(later)
