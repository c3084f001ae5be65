"""Wide points that vary along few axes: exact answers from sorted leaves, and when they replace the tree."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamkit
from streamkit.distances import EUCLIDEAN
from streamkit.distances.kernels import pairwise
from streamkit_neighbors import CoverTree, asks
from streamkit_neighbors.leaves import sorted_leaves
from streamkit_neighbors.window import Window
from tests.plugins.neighbors.scans import assert_answers, built, distances, nearest


def flat(rng, count, rank=5, width=24):
    """Shadows of these are as far apart as the points, so only the margin keeps a tie from being ruled out."""
    return rng.normal(size=(count, rank)) @ rng.normal(size=(rank, width))


def bent(rng, count):
    return np.sin(rng.uniform(-1, 1, (count, 5)) @ rng.normal(size=(5, 40)))


def lattice(rng, count):
    return (rng.integers(4, size=(count, 5)) @ rng.integers(-3, 4, (5, 24))).astype(float)


WIDE = {
    "bent": bent,
    "many axes": lambda rng, n: flat(rng, n, 30, 300),
    "ties": lattice,
    "ties far from zero": lambda rng, n: lattice(rng, n) + 1e9,
    "ties in two far clouds": lambda rng, n: lattice(rng, n) + (rng.random((n, 1)) < 0.3) * 1e9,
    "duplicates": lambda rng, n: flat(rng, n)[rng.zipf(1.1, n) % 500],
    "near copies": lambda rng, n: flat(rng, n)[rng.integers(100, size=n)] + flat(rng, n) * 1e-9,
    "drifting": lambda rng, n: flat(rng, n).cumsum(axis=0),
    "turning": lambda rng, n: np.r_[flat(rng, n - 400), flat(rng, 400)],
    "tiny": lambda rng, n: bent(rng, n) * 1e-9,
    "huge": lambda rng, n: bent(rng, n) * 1e9,
    "below float32": lambda rng, n: flat(rng, n) * 1e-130,
    "every scale": lambda rng, n: flat(rng, n) * 10.0 ** rng.integers(-9, 10, (n, 1)),
    "beyond float32": lambda rng, n: flat(rng, n) * np.where(np.arange(n) % 20, 1e-130, 1e130)[:, None],
}


@pytest.mark.parametrize("kind", WIDE)
@pytest.mark.parametrize("seed", range(3))
def test_leaves_rule_out_no_neighbour(kind, seed):
    rng = np.random.default_rng(seed)
    points, tree = WIDE[kind](rng, 2400), CoverTree()
    index, alive = tree._index, np.arange(2300) % 29 > 0
    index.wants_tree = False
    tree.insert(points[:2000])
    leaves = sorted_leaves(index.space, index.rows, index.live_rows())
    tree.insert(points[2000:2300])
    tree.delete(np.flatnonzero(~alive))
    queries = points[2250:]
    matrix = pairwise(EUCLIDEAN, queries, points[:2300])  # distances that differ by rounding alone must rank alike
    np.testing.assert_allclose(matrix, distances(queries, points[:2300]), 1e-12)
    matrix[:, ~alive] = math.inf
    spans = np.sort(rng.integers(-200, 2500, (len(queries), 2)))
    spanned = np.where((spans[:, :1] <= np.arange(2300)) & (np.arange(2300) < spans[:, 1:]), matrix, math.inf)
    radius = np.sort(matrix[0])[12]

    def answered(ask):
        leaves.answer(index.rows, ask, np.arange(len(queries)))
        return ask

    for k in (1, 7, 50):
        for ask, seen in (
            (asks.nearest(queries, k), matrix),
            (asks.nearest(queries, k)._replace(spans=spans), spanned),
        ):
            expected, columns = nearest(seen, k)
            np.testing.assert_array_equal(answered(ask).rows.reshape(-1, k), np.where(np.isinf(expected), -1, columns))
            np.testing.assert_array_equal(ask.distances.reshape(-1, k), expected)
        counts = answered(asks.counting(queries, radius, k)).rows
        np.testing.assert_array_equal(counts, np.minimum(k, (matrix <= radius).sum(axis=1)))


def with_leaves(points, metric="euclidean"):
    tree = built(points, metric)
    tree.query(points[:1000], 10)
    assert tree.scanning and tree._index._leaves
    return tree


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "angular"])
def test_snapshots_keep_their_answers_while_the_window_slides(rng, metric):
    points = bent(rng, 20_000)
    tree, checks = with_leaves(points[:8000], metric), []
    with ThreadPoolExecutor(2) as pool:
        for at in range(8000, 19_000, 333):
            tree.delete(tree.insert(points[at : at + 333]) - 8000)
            before = tree.distance_count
            tree.query(points[-600:], 10)
            assert tree.distance_count - before < 600 * 8000 / 2
            checks.append((tree.snapshot(), points, np.arange(at - 7667, at + 333), points[at + 328 : at + 338]))
            checks.append(pool.submit(assert_answers, *checks[-1], metric=metric))
    for arguments, concurrent in zip(checks[::2], checks[1::2], strict=True):
        concurrent.result()
        assert_answers(*arguments, metric=metric)


def test_each_record_finds_its_nearest_before_it(rng):
    points, settings = bent(rng, 16_000), streamkit.summarizer("neighbors", keep=8000, nearest=10).settings
    window = Window(settings, 0, None)
    _, positions = window.slide(points, 10)
    assert window.index._leaves and not window.index.tree
    for at in range(8000, 16_000, 37):
        expected = nearest(distances(points[at : at + 1], points[at - 8000 : at]), 10)[1][0] + at - 8000
        np.testing.assert_array_equal(positions[at], expected)


def test_leaves_give_way_to_a_scan_on_noise_and_return(rng):
    points = np.r_[bent(rng, 8000), rng.normal(size=(12_000, 40)), bent(rng, 24_000)]
    tree, sorting = with_leaves(points[:8000]), []
    for at in range(8000, len(points), 2000):
        tree.delete(tree.insert(points[at : at + 2000]) - 8000)
        tree.query(points[at : at + 1000], 10)
        assert_answers(tree, points, np.arange(at - 6000, at + 2000), points[at - 5 : at + 5])
        sorting.append(bool(tree._index._leaves))
    assert not sorting[5] and sorting[-1]


def test_one_query_sorts_nothing(rng):
    points = bent(rng, 8000)
    tree = built(points)
    tree.query(points[:1], 10)
    assert not tree._index._leaves


def test_analyses_give_the_same_after_leaves_replace_the_tree(rng):
    points = bent(rng, 8000)
    np.testing.assert_array_equal(with_leaves(points).mst().edges, built(points).mst().edges)
