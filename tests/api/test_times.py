from datetime import UTC, datetime

import pytest

import streamkit
from streamkit.api import SECOND, format_times, parse_times
from streamkit.api.times import EARLIEST, LATEST, format_duration, parse_duration


def test_fractions_appear_only_where_needed():
    times = [0, 10 * SECOND, 1_500_000_000, 1_000, 1, -1]
    texts = [
        "00:00:00Z",
        "00:00:10Z",
        "00:00:01.500Z",
        "00:00:00.000001Z",
        "00:00:00.000000001Z",
        "23:59:59.999999999Z",
    ]
    assert [text.partition("T")[2] for text in format_times(times)] == texts
    assert parse_times(format_times(times)).tolist() == times


def test_times_agree_with_datetime(rng):
    seconds = rng.integers(EARLIEST // SECOND, LATEST // SECOND, 500).tolist()
    expected = [datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") for second in seconds]
    assert format_times([second * SECOND for second in seconds]) == expected


@pytest.mark.parametrize(
    ("inside", "outside"),
    [("1700-01-01T00:00:00Z", "1699-12-31T23:59:59Z"), ("2199-12-31T23:59:59Z", "2200-01-01T00:00:00Z")],
)
def test_times_are_taken_from_the_year_1700_until_2200(inside, outside):
    stream = streamkit.summarizer("max-error", buckets=1)
    with pytest.raises(ValueError, match="times must"):
        stream.update([1], times=[outside])
    stream.update([1], times=[inside])
    assert stream.summary().result["buckets"][0]["first_time"] == inside


@pytest.mark.parametrize(("text", "shortest"), [("500ms", "500ms"), ("1.5h", "90m"), ("24 h", "1d"), (0, "0s")])
def test_durations(text, shortest):
    assert format_duration(parse_duration(text)) == shortest


@pytest.mark.parametrize("text", [5, "5", "-1s", "1 month", "1M", "0.1ms", "99999d", None, True])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)
