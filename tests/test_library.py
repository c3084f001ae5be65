from datetime import datetime, timedelta, timezone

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
    [
        [0, 1.5, 60],
        np.array([0, 1500, 60_000], "M8[ms]"),
        ["1970-01-01", "1970-01-01T00:00:01.5", "1970-01-01T00:01"],
        np.array([0, 1.5, 60], object),
        ["1970-01-01T01:00+01:00", "1970-01-01T00:00:01.5Z", "1970-01-01T00:01Z"],
        [datetime.fromtimestamp(second, timezone(timedelta(hours=2))) for second in (0, 1.5, 60)],
    ],
)
@pytest.mark.filterwarnings("error")
def test_times_come_back_in_results(times):
    first, second = histogram(times=times).summary().result["buckets"]
    assert (first["last_time"], second["first_time"]) == ("1970-01-01T00:00:01.500Z", "1970-01-01T00:01:00Z")


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (None, "came with"),
        ([2], "in order"),
        ([np.nan], "times must"),
        ([1.7e12], "times must"),
        ([5, 6], "length"),
        ([True], "times must"),
        (["noon"], "times must"),
        (np.array([9], "m8[s]"), "times must"),
    ],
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


def test_only_another_summarizer_is_merged():
    stream = histogram()
    for later in (stream, stream.summary()):
        with pytest.raises(ValueError, match="another summarizer"):
            stream.merge(later)


@pytest.fixture(params=["pandas", "polars"])
def frames(request):
    return pytest.importorskip(request.param)


def center(points, metric="euclidean", **columns):
    stream = streamkit.summarizer("k-center", k=1, metric=metric)
    stream.update(points, **columns)
    return stream.summary().result["centers"][0]


def test_a_data_frame_gives_its_rows(frames):
    points = frames.DataFrame({"x": [1.0, 2.0, 4.0], "y": [5, 5, 5]})
    for metric in ("manhattan", lambda a, b: abs(a - b).sum()):
        found = center(points, metric)
        assert (found["count"], list(found["point"])) == (3, [[1, 5], [2, 5], [4, 5]][found["position"]])


def test_an_empty_cell_is_no_id(frames):
    ids = frames.Series([None, "b"])
    for column in (ids, *([ids.astype("string")] if frames.__name__ == "pandas" else [])):
        assert center([[1.0], [1.0]], ids=column)["record_id"] is None


@pytest.mark.parametrize("points", [["a", None], ["a", np.nan], np.array([[1.0], [np.inf]])])
def test_a_gap_among_objects_leaves_no_trace(points):
    stream = streamkit.summarizer("k-center", k=2, metric=lambda a, b: abs(len(a) - len(b)))
    stream.update(["abc"])
    before = stream.dump()
    with pytest.raises(ValueError, match="record 1 of this batch"):
        stream.update(points)
    assert stream.dump() == before


@pytest.mark.filterwarnings("error")
def test_times_with_a_zone_keep_their_nanoseconds():
    pd = pytest.importorskip("pandas")
    times = pd.Series(pd.to_datetime(["2026-03-01 01:00:00.000000001"])).dt.tz_localize("Europe/Paris")
    (bucket,) = histogram([1], times=times).summary().result["buckets"]
    assert bucket["first_time"] == "2026-03-01T00:00:00.000000001Z"
