"""Inserting the points that were just queried."""

import math

import numpy as np
import pytest

from streamkit_neighbors import index
from tests.plugins.neighbors.scans import SHAPES, assert_answers, built


@pytest.fixture(autouse=True)
def verdicts(monkeypatch):
    """For each batch that was recalled, whether it went in as one group."""
    seen, recall = [], index.recall

    def watched(*arguments):
        found = recall(*arguments)
        seen.append(found[0])
        return found

    monkeypatch.setattr(index, "recall", watched)
    monkeypatch.setattr(index, "FEW_GAPS", math.inf)  # keeps the tree where a scan would be quicker
    return seen


def slide(rng, points, metric="euclidean", keep=600):
    tree, at = built(points[:keep], metric), keep
    while at < len(points):
        batch = points[at : at + rng.choice([1, 20, 60, 250])]
        tree.query(batch, int(rng.choice([2, 3, 10, 40])))
        tree.insert(batch)
        tree.check()
        tree.delete(np.arange(at - keep, at - keep + len(batch)))
        at += len(batch)
        assert_answers(tree, points, np.arange(at - keep, at), points[::100], metric=metric)


@pytest.mark.parametrize("shape", SHAPES)
def test_invariants_hold_while_a_window_slides(rng, shape, verdicts):
    points = SHAPES[shape](rng, 2000)
    slide(rng, points)
    assert any(verdicts) == (points.shape[1] <= 3)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "angular", "cosine", "haversine"])
def test_invariants_hold_in_other_metrics_with_ties(rng, metric, verdicts):
    places = rng.uniform(1, 60, (2000, 2))
    if metric in ("manhattan", "chebyshev"):  # on a sphere, rounding would decide between a grid's equal distances
        places = places.round()
    slide(rng, places[rng.integers(2000, size=2000)], metric)
    assert any(verdicts)


def test_answers_spare_most_of_the_search(rng):
    points, costs = rng.random((20_500, 3)), []
    for k in (1, 10):
        tree = built(points[:20_000])
        tree.query(points[20_000:], k)
        before = tree.distance_count
        tree.insert(points[20_000:])
        costs.append(tree.distance_count - before)
    assert costs[1] < 0.7 * costs[0]


def test_a_crowded_batch_still_goes_in_by_groups(rng, verdicts):
    points = np.r_[rng.random((3000, 2)), 0.5 + 1e-6 * rng.random((700, 2))]
    tree = built(points[:3000])
    tree.query(points[3000:], 10)
    before = tree.distance_count
    tree.insert(points[3000:])
    assert verdicts == [False]
    assert tree.distance_count - before < 200 * 700
    tree.check()


@pytest.mark.parametrize("between", ["overwrite", "delete", "insert"])
def test_answers_are_not_used_once_they_may_be_out_of_date(rng, between, verdicts):
    tree, batch = built(rng.random((1000, 2))), rng.random((50, 2))
    tree.insert(batch[:1] / 2)  # leaves room, so that no row moves from here on
    nearest = tree.query(batch, 10)[1]
    if between == "overwrite":
        batch[:] = rng.random((50, 2))
    elif between == "delete":
        tree.delete(np.unique(nearest[:, 0]))
    else:
        tree.insert(batch + 1e-9)
    tree.insert(batch)
    assert not verdicts
    tree.check()
