"""From results to figures and words, without a browser."""

import json

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from streamkit.api import Ball, Balls, Bars, Plot
from streamkit.output import to_json
from streamkit.registry import installed
from streamkit.results.reader import ResultReader
from streamkit.web.page import windows
from streamkit.web.page.figures import MAX_BARS, drawn
from streamkit.web.page.words import certificate_in_words, span_in_words
from streamkit_histograms.plots import plot_segments, plot_v_optimal
from tests.web.serving import row, summary

BEST = "No summary of this size can get that below"


def balls(points, metric="euclidean", radius=1.0, axes=()):
    return json.loads(to_json(drawn(Balls([Ball(list(point), 1, radius) for point in points], metric, axes))))


@pytest.mark.parametrize(
    ("error", "lower_bound", "unit", "words"),
    [
        (0.42001, 0.40009, "", f"0.4201. {BEST} 0.4, so this one is at most 5% above the best."),
        (20_001.0, 9_999.9, "m", f"20.01 km. {BEST} 9,999 m, so this one is at most 2.01 times the best."),
        (1.23401e20, None, "", "1.235e+20. How close that is to the best summary of this size is not proven."),
        (2 + 1e-10, 2.0, "", f"2.001. {BEST} 2, so this one is at most 0.1% above the best."),
        (3.0, 3.0, "rad", "3 rad. No summary of this size can do better."),
        (0.0, 0.0, "", "0. The summary is exact."),
    ],
)
def test_certificates_are_rounded_to_the_safe_side(error, lower_bound, unit, words):
    certificate = {"error": error, "lower_bound": lower_bound, "ratio": lower_bound and error / lower_bound}
    assert " ".join(certificate_in_words(certificate, Plot([], "Within {error}.", unit))) == f"Within {words}"


def test_confidence_is_never_rounded_up_to_certainty():
    certificate = {"error": 1.0, "lower_bound": None, "ratio": None, "confidence": 1 - 1e-12}
    assert "99.999999%" in certificate_in_words(certificate, Plot([]))[1]


def test_windows_in_words():
    hour, last = summary()["window"], summary(window=47)["window"]
    assert span_in_words(hour, hour) == "2026-01-01 00:00 to 01:00 UTC"
    assert span_in_words(hour, last) == "2026-01-01 to 2026-01-03 UTC"
    assert span_in_words({"first": 0, "last": 9}, {"first": 990, "last": 1000}) == "records 0 to 1,000"


def test_a_projection_keeps_the_distances_of_flat_data_and_says_what_it_is(rng):
    points = rng.normal(size=(20, 2)) @ rng.normal(size=(2, 50))
    figure = balls(points)
    assert pdist(np.column_stack([figure["columns"][axis] for axis in "xy"])) == pytest.approx(pdist(points))
    assert "Projected from 50 dimensions" in figure["note"] and figure["shape"] == "circle"
    assert balls(points[:1])["columns"]["x"] == [0]
    assert balls(points, "chebyshev")["shape"] is None  # a cube's corners reach beyond the circle


def test_a_plugins_metric_has_no_outline_and_angles_become_chords():
    assert balls([(1, 2)], "a plugin's")["shape"] is None
    assert balls([(1, 2)], axes=["place"])["axes"] == ["place[0]", "place[1]"]
    directions = balls([(3e200, 4e200)], "angular", radius=np.pi / 3)["columns"]
    assert directions["x"] + directions["y"] + directions["reach"] == pytest.approx([0.6, 0.8, 1])


def test_longitude_goes_across_and_the_date_line_parts_no_neighbours():
    cities = balls([(51.5, -0.1), (48.9, 2.4)], "haversine")
    assert cities["axes"] == ["longitude", "latitude"]
    assert cities["columns"]["x"] + cities["columns"]["y"] == pytest.approx([-0.1, 2.4, 51.5, 48.9])
    assert balls([(-17, 179), (-16, -179)], "haversine")["columns"]["x"] == [179, 181]


def test_text_points_become_bars_and_a_cut_is_declared():
    figure = drawn(Balls([Ball(f"word{n}", n, 2) for n in range(100)], "edit"))
    assert figure["columns"]["name"][0] == "word99 (radius 2)"
    assert len(figure["columns"]["value"]) == MAX_BARS and "of 100" in figure["note"]
    assert drawn(Bars([], [], "records")) is None


def test_slopes_are_per_second_with_times_and_otherwise_per_position():
    segment = {"first": 10, "last": 14, "value": 1.0, "slope": 0.5, "error": 0.25}
    times = {"first_time": "2026-01-01T00:00:00Z", "last_time": "2026-01-01T00:01:00Z"}
    pieces = plot_segments({}, [segment, segment | times]).figures[0].pieces
    assert [(piece.rise, piece.low, piece.high) for piece in pieces] == [(2, 0.75, 1.25), (30, 0.75, 1.25)]


def test_the_band_of_a_mean_is_its_standard_deviation():
    (piece,) = plot_v_optimal({}, [{"buckets": [{"first": 0, "last": 3, "value": 5, "sse": 16}]}]).figures[0].pieces
    assert (piece.low, piece.high) == (3, 7)


def described(folder, lines):
    with ResultReader([folder.path / folder.jsonl("out.jsonl", lines)]) as reader:
        found = windows.Windows(reader, installed())
        return [found.described(records) for records in found.read(list(found.of.values())).values()]


def test_every_window_and_row_is_in_order(folder, rng, monkeypatch):
    monkeypatch.setattr(windows, "ROWS_IN_A_WINDOW", 50)
    found = described(folder, [summary(window=n, value=n) for n in rng.permutation(450).tolist()])
    assert [window["figures"][0]["columns"]["value"][0] for window in found] == list(range(450))
    rows = described(folder, [row(n) for n in rng.permutation(120).tolist()])
    assert [first for window in rows for first in window["figures"][0]["columns"]["first"]] == list(range(120))
    assert [window["count"] for window in rows] == [50, 50, 20]
    assert [one["label"].partition("UTC")[2] for one in rows] == ["", ", from position 50", ", from position 100"]


def test_a_late_part_follows_its_window(folder):
    lines = [summary(id="a", part="1@9"), summary(window=1, part="0@80"), summary(id="b", part="0@70.2")]
    assert [window["part"] for window in described(folder, lines)] == ["1@9", "0@70.2", "0@80"]


@pytest.mark.parametrize("fields", [{"type": "uninstalled"}, {"result": {"buckets": [{}]}}])
def test_what_cannot_be_plotted_is_shown_as_json_with_its_certificate(folder, fields):
    (window,) = described(folder, [summary(**fields)])
    assert json.loads(window["raw"]) == summary(**fields)["result"]
    assert window["words"][0] == "The error is at most 1."
