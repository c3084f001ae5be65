import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streamkit
from streamkit.api import SECOND, Records
from streamkit_histograms import values_at
from streamkit_histograms.values import deviations

NAN = np.nan
RAMP = {
    "first": 2,
    "last": 4,
    "value": 1.0,
    "slope": 0.5,
    "first_time": "1970-01-01T00:00:10Z",
    "last_time": "1970-01-01T00:00:20Z",
}


@pytest.fixture
def summary():
    stream = streamkit.summarizer("max-error", buckets=2)
    stream.update([1, 3, 10, 12], times=[100, 101, 110, 111.5])
    return stream.summary()


def test_positions_get_their_buckets_value(summary):
    for given in (summary, summary.result, summary.result["buckets"], {"result": summary.result}):
        assert_array_equal(values_at(given, [-1, 0, 1, 2, 3, 4]), [NAN, 2, 2, 11, 11, NAN])
    assert values_at(summary, 2) == 11


def test_a_time_between_buckets_gets_the_earlier_one(summary):
    assert_array_equal(values_at(summary, times=[99, 100, 105, 110, 111.5, 112]), [NAN, 2, 2, 11, 11, NAN])
    assert_array_equal(values_at(summary, times=np.array(["1970-01-01T00:01:50"], "M8[s]")), [11])


@pytest.mark.filterwarnings("error")
def test_times_are_read_as_update_reads_them(summary):
    assert_array_equal(values_at(summary, times=["1970-01-01T00:01:40Z", "1970-01-01T01:01:50+01:00"]), [2, 11])
    assert values_at(summary, times=summary.result["buckets"][1]["first_time"]) == 11
    wrapping = np.array([2**64 // SECOND + 101], "M8[s]")  # its nanoseconds would overflow into the first bucket
    assert np.isnan([*values_at(summary, times=wrapping), *values_at(summary, times=[NAN, 1e30])]).all()


def test_a_line_rises_per_second_and_stops_at_its_last_record():
    later = RAMP | {"first": 5, "last": 5, "first_time": "1970-01-01T00:01:00Z", "last_time": "1970-01-01T00:01:00Z"}
    assert_array_equal(values_at([RAMP, later], times=[10, 14, 20, 40, 60]), [1, 3, 6, 6, 1])
    assert_array_equal(values_at([{"result": RAMP}, {"result": later}], times=[14]), [3])
    records = Records(3, {"data": np.array([3.5, 6, 0]), "time": np.array([14, 20, 21]) * SECOND})
    assert_array_equal(deviations(RAMP, records), [0.5, 0, np.inf])


def test_without_times_a_line_rises_per_position():
    assert_array_equal(values_at({"first": 2, "last": 4, "value": 1.0, "slope": 2.0}, [1, 2, 4]), [NAN, 1, 5])


def test_no_buckets_give_no_values():
    assert np.isnan([values_at({"buckets": []}, [0]), values_at([], times=[0])]).all()


@pytest.mark.parametrize(
    ("buckets", "where", "message"),
    [
        ({"centers": []}, {"positions": [0]}, "not a result with centers"),
        ('{"result": {}}', {"positions": [0]}, "parsed from JSON, not str"),
        (RAMP, {"positions": np.array([2], "M8[s]")}, "give dates as times="),
        (RAMP, {"times": ["noon"]}, "times must be dates"),
        (RAMP, {}, "give positions or times"),
        ([RAMP, RAMP | {"first": 0}], {"positions": [2]}, "positions begin again"),
        ([RAMP, RAMP | {"first_time": "1970-01-01T00:00:05Z"}], {"times": [12]}, "not in the order"),
        (RAMP, {"positions": [2]}, "rise per second"),
        ({"first": 0, "last": 0, "value": 1.0}, {"times": [2]}, "made without times"),
    ],
)
def test_a_question_without_an_answer_names_the_cause(buckets, where, message):
    with pytest.raises(ValueError, match=message):
        values_at(buckets, **where)
