"""The k-d tree of a low-dimensional sliding window: its answers, its work, and when a cover tree takes over."""

import numpy as np
import pytest

import streamkit
from streamkit_neighbors.summarizers.window import index_of, slide
from tests.plugins.neighbors.scans import SHAPES, blobs, distances, nearest
from tests.plugins.neighbors.test_index import STREAMS


def window(**settings):
    index = index_of(streamkit.summarizer("neighbors", **settings).settings, None, np.arange(0))
    index.planner.wants_tree = True
    return index


def slid(rng, index, points, keep, k):
    """The distances and positions that the points find, when they come in batches of very different sizes."""
    found, at = [], index.store.next_id
    for part in np.split(points, np.unique(rng.integers(1, len(points), 12) // rng.choice([1, 1, 9], 12) + 1)[:-1]):
        found.append(slide(index, part, at, np.arange(at, at + len(part)) - keep, k))
        at += len(part)
        index.expire(at - keep)
    return tuple(map(np.concatenate, zip(*found, strict=True)))


@pytest.mark.parametrize("shape", sorted(SHAPES.keys() - {"manifold"}))
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("k", [1, 16, 17, 40])
def test_each_point_finds_what_brute_force_does(rng, shape, metric, k):
    points, keep, index = SHAPES[shape](rng, 5000), 1200, window(metric=metric)
    found, positions = slid(rng, index, points, keep, k)
    assert index.planner.kd_tree or shape == "duplicates"
    for at in range(k, len(points), 23):
        oldest = max(0, at - keep)
        expected, columns = nearest(distances(points[at : at + 1], points[oldest:at], metric), k)
        assert positions[at].tolist() == (oldest + columns[0]).tolist()
        np.testing.assert_allclose(found[at], expected[0], 1e-12)


@pytest.mark.parametrize("k", [5, 20])
@pytest.mark.parametrize(
    ("metric", "make"),
    [
        ("haversine", lambda rng, n: (rng.uniform(-1, 1, (n, 2)) * [90, 180]).round(-1)),
        ("haversine", lambda rng, n: [52.5, 13.4] + rng.normal(size=(n, 2)) * 1e-9),
        ("angular", lambda rng, n: rng.normal(size=(n, 3))),
        ("cosine", lambda rng, n: rng.integers(1, 40, (n, 2)) * rng.choice([-1.0, 1.0], (n, 2))),
        ("cosine", lambda rng, n: np.c_[np.ones(n), rng.normal(size=n) * 10.0 ** rng.integers(-170, -140, n)]),
        ("euclidean", lambda rng, n: rng.normal(size=(n, 2)) * 10.0 ** rng.integers(-320, -140, (n, 1))),
        ("manhattan", lambda rng, n: rng.normal(size=(n, 3)) * 1e99),
    ],
)
def test_near_ties_and_extreme_scales_come_out_as_in_a_scan(rng, metric, make, k):
    points = make(rng, 3000)
    ours, scanned = (
        slid(rng, window(metric=metric, algorithm=algorithm), points, 1000, k) for algorithm in ("auto", "scan")
    )
    np.testing.assert_array_equal(ours, scanned)


@pytest.mark.parametrize("stream", STREAMS)
def test_the_work_for_a_point_hardly_grows_with_the_window(rng, stream):
    def work(keep):
        index = window()
        slid(rng, index, STREAMS[stream](rng, 3 * keep), keep, 5)
        assert index.planner.kd_tree
        return index.planner.computed / keep

    assert work(64_000) < 2 * work(4000)


def test_a_cover_tree_takes_over_among_equal_points(rng):
    index = window()
    slid(rng, index, blobs(rng, 10_000), 40_000, 3)
    assert index.planner.kd_tree and not index.planner.tree
    _, positions = slid(rng, index, np.full((30_000, 2), 99.0), 40_000, 3)
    assert index.planner.tree and not index.planner.kd_tree
    assert positions[-1].tolist() == [10_000, 10_001, 10_002] and index.planner.computed < 400 * 40_000


def test_restored_equal_points_are_not_read_by_a_whole_batch(rng):
    index = index_of(streamkit.summarizer("neighbors").settings, np.ones((50_000, 2)), np.arange(50_000))
    index.planner.wants_tree = True
    _, positions = slide(index, np.ones((4000, 2)), 50_000, np.zeros(4000, int), 2)
    assert (positions == [0, 1]).all() and index.planner.computed < 100 * 50_000


def test_the_k_d_tree_returns_once_the_equal_points_have_left(rng):
    points, index = np.r_[blobs(rng, 6000), np.ones((6000, 2)), blobs(rng, 40_000)], window()
    slid(rng, index, points[:12_000], 5000, 3)
    assert index.planner.tree
    _, positions = slid(rng, index, points[12_000:], 5000, 3)
    assert index.planner.kd_tree and not index.planner.tree
    for at in range(12_000, len(points), 97):
        _, columns = nearest(distances(points[at : at + 1], points[at - 5000 : at]), 3)
        assert positions[at - 12_000].tolist() == (at - 5000 + columns[0]).tolist()


def test_a_silence_that_empties_the_window_costs_no_search_of_the_expired_points(rng):
    points, index, at = rng.random((30_000, 2)), window(), np.arange(30_000)
    oldest = np.where(at < 25_000, 0, 25_000)
    _, positions = slide(index, points, 0, oldest, 3)
    assert index.planner.kd_tree and index.planner.computed < 100 * len(points)
    np.testing.assert_array_equal(positions, slide(window(algorithm="scan"), points, 0, oldest, 3)[1])


def test_a_far_query_of_a_snapshot_leaves_the_k_d_tree_in_place(rng):
    track, index = np.arange(60_000.0)[:, None] * [1, 1], window()
    slid(rng, index, track[:50_000], 50_000, 3)
    for _ in range(300):
        assert index.snapshot().nearest(np.array([[-1e6, 1e6 + 100]]), 1)[1].item() == 50
    slide(index, track[50_000:], 50_000, np.zeros(10_000, int), 3)
    assert index.planner.kd_tree
