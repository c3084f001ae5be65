import math

import numpy as np
import pytest

from streamkit_clustering import centers, nearest_center
from tests.plugins.clustering.places import DISTANCES
from tests.streamstrap.driving import fed

RESULT = {"centers": [{"point": [0, 1]}, {"point": [2, 1]}]}


@pytest.mark.parametrize("metric", DISTANCES)
@pytest.mark.parametrize("kind", ["k-center", "k-median"])
def test_new_points_get_their_nearest_center(rng, monkeypatch, kind, metric):
    monkeypatch.setattr(centers, "_CELLS", 50)
    old, new = rng.uniform(-80, 80, (2, 40, 2))
    summary = fed(kind, {"k": 4, "metric": metric}, old).summary()
    table = np.array([[DISTANCES[metric](p, np.array(c["point"])) for c in summary.result["centers"]] for p in new])
    indexes, distances = nearest_center(summary, new, metric)
    assert indexes.tolist() == table.argmin(axis=1).tolist()
    assert distances == pytest.approx(table.min(axis=1))


def test_a_written_line_names_its_metric_and_ties_go_to_the_lower_index():
    indexes, distances = nearest_center({"settings": {"metric": "manhattan"}, "result": RESULT}, [[1, 3], [3, 3]])
    assert (indexes.tolist(), distances.tolist()) == ([0, 1], [3, 3])


def test_no_points():
    assert [len(found) for found in nearest_center(RESULT, [], "euclidean")] == [0, 0]


@pytest.mark.parametrize(
    ("result", "points", "metric", "cause"),
    [
        (RESULT, [[0, 0]], None, "does not name its metric"),
        (RESULT, [[0, 0]], "euclid", "euclidean"),
        (RESULT, [0, 0], "euclidean", r"shape \(records, coordinates\)"),
        (RESULT, [[0, 0, 0]], "euclidean", r"the centers have the shape \(2, 2\)"),
        (RESULT, [[0, math.nan]], "euclidean", "NaN"),
        (RESULT, [[1, 1], [0, 0]], "angular", "point 1 is invalid: a zero vector"),
        (RESULT, "word", math.dist, "put it in a list"),
        (RESULT, [[1, 1]], "cosine", "use angular"),
        ({"centers": [{"point": [0, 0]}]}, [[1, 1]], "angular", "center 0 is invalid: a zero vector"),
        ({"buckets": []}, [[0, 0]], "euclidean", "not a result with buckets"),
        ('{"result": {}}', [[0, 0]], "euclidean", "parsed from JSON, not str"),
        ({"centers": []}, [[0, 0]], "euclidean", "no centers"),
    ],
)
def test_a_question_without_an_answer_names_the_cause(result, points, metric, cause):
    with pytest.raises(ValueError, match=cause):
        nearest_center(result, points, metric)
