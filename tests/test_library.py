import numpy as np
import pyarrow as pa
import pytest

import streamkit
from streamkit.codec import seal


def histogram(values=(1.0, 2.0, 10.0), **columns):
    stream = streamkit.summarizer("max-error", buckets=2)
    stream.update(values, **columns)
    return stream


@pytest.mark.parametrize(
    "form", [list, tuple, iter, pa.array, np.float32, lambda v: np.repeat(v, 2)[::2], lambda v: np.array(v, object)]
)
def test_any_column_of_numbers_is_taken(form):
    assert histogram(form([1, 2, 10])).summary() == histogram().summary()


@pytest.mark.parametrize(
    "values",
    [[1, np.nan], [np.inf], [[1, 2]], [1, None], ["a"], 5, "12", [1j], [[1], [1, 2]], np.ma.array([1, 2], mask=[0, 1])],
)
def test_a_bad_batch_leaves_no_trace(values):
    stream = histogram()
    before = stream.dump()
    with pytest.raises(ValueError):
        stream.update(values)
    assert stream.dump() == before


def test_empty_batches_and_empty_summarizers():
    for stream in (histogram([]), streamkit.summarizer("k-center", k=2)):
        assert stream.update([]) == []
        assert streamkit.restore(stream.dump()).summary().count == 0


@pytest.mark.parametrize(
    "times",
    [[0, 1.5, 60], np.array([0, 1500, 60_000], "M8[ms]"), ["1970-01-01", "1970-01-01T00:00:01.5", "1970-01-01T00:01"]],
)
def test_times_come_back_in_results(times):
    first, second = histogram(times=times).summary().result["buckets"]
    assert (first["last_time"], second["first_time"]) == ("1970-01-01T00:00:01.500Z", "1970-01-01T00:01:00Z")


@pytest.mark.parametrize(
    ("times", "cause"),
    [(None, "came with"), ([2], "in order"), ([np.nan], "times must"), ([1.7e12], "times must"), ([5, 6], "length")],
)
def test_times_must_go_on_as_they_began(times, cause):
    with pytest.raises(ValueError, match=cause):
        histogram(times=[1, 2, 3]).update([1], times=times)


def test_points_keep_their_length_and_suit_their_metric():
    stream = streamkit.summarizer("k-center", k=2, metric="angular")
    stream.update([[1, 0]])
    for points, cause in (
        ([[1, 2, 3]], "coordinates"),
        ([[1, 1], [0, 0]], "record 1 .* zero vector"),
        ([1, 2], "shape"),
    ):
        with pytest.raises(ValueError, match=cause):
            streamkit.restore(stream.dump()).update(points)


@pytest.mark.parametrize(
    ("kind", "settings", "hint"),
    [
        ("max-eror", {"buckets": 2}, "did you mean 'max-error'"),
        ("max-error", {"bukets": 2}, "did you mean 'buckets'"),
        ("max-error", {"buckets": True}, "buckets"),
        ("k-center", {"k": 2, "metric": "cosine"}, "angular"),
    ],
)
def test_settings_are_checked_as_in_a_pipeline(kind, settings, hint):
    with pytest.raises(ValueError, match=hint):
        streamkit.summarizer(kind, **settings)


def test_a_python_metric_is_given_again_on_restore():
    def differing(a, b):
        return len(a ^ b)

    stream = streamkit.summarizer("k-center", k=2, metric=differing)
    stream.update([frozenset("ab"), frozenset("abc"), frozenset("xyz")])
    with pytest.raises(ValueError, match="metric="):
        streamkit.restore(stream.dump())
    assert streamkit.restore(stream.dump(), metric=differing).summary() == stream.summary()


def test_other_bytes_are_not_restored():
    for data in (b"", b"\x80\x04N.", seal([1]), histogram().dump()[:-1]):
        with pytest.raises(ValueError):
            streamkit.restore(data)


def test_merging_names_the_setting_that_differs():
    with pytest.raises(ValueError, match="buckets 2 and 3"):
        histogram().merge(streamkit.summarizer("max-error", buckets=3))
