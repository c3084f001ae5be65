"""Points that vary along few of many axes: exact answers from a projection, and when it replaces the tree."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamkit.distances import EUCLIDEAN, METRICS
from streamkit.distances.kernels import pairwise
from streamkit_neighbors import CoverTree
from streamkit_neighbors import queries as batches
from streamkit_neighbors.backends.projection import Projection
from streamkit_neighbors.index import Index
from streamkit_neighbors.summarizers.window import slide
from tests.plugins.neighbors.scans import assert_answers, built, distances, nearest


def flat(rng, count, rank=5, width=24):
    """Projections of these are as far apart as the points, so only the margin keeps a tie from being ruled out."""
    return rng.normal(size=(count, rank)) @ rng.normal(size=(rank, width))


def bent(rng, count):
    return np.sin(rng.uniform(-1, 1, (count, 5)) @ rng.normal(size=(5, 40)))


def lattice(rng, count):
    return (rng.integers(4, size=(count, 5)) @ rng.integers(-3, 4, (5, 24))).astype(float)


CLOUDS = {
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


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize("seed", range(3))
def test_a_projection_rules_out_no_neighbour(kind, seed):
    rng = np.random.default_rng(seed)
    points, tree = CLOUDS[kind](rng, 2400), CoverTree(algorithm="scan")
    index, alive = tree._index, np.arange(2300) % 29 > 0
    tree.insert(points[:2000])
    projection = Projection.fit(index.space, index.store)
    tree.insert(points[2000:2300])
    tree.delete(np.flatnonzero(~alive))
    queries = points[2250:]
    matrix = pairwise(EUCLIDEAN, queries, points[:2300])  # distances that differ by rounding alone must rank alike
    np.testing.assert_allclose(matrix, distances(queries, points[:2300]), 1e-12)
    matrix[:, ~alive] = math.inf
    spans = np.sort(rng.integers(-200, 2500, (len(queries), 2)))
    spanned = np.where((spans[:, :1] <= np.arange(2300)) & (np.arange(2300) < spans[:, 1:]), matrix, math.inf)
    radius = np.sort(matrix[0])[12]

    def answered(batch):
        projection.search(index.store, batch, np.arange(len(queries)))
        return batch

    for k in (1, 7, 50):
        for batch, seen in (
            (batches.nearest(queries, k), matrix),
            (batches.nearest(queries, k)._replace(spans=spans), spanned),
        ):
            expected, columns = nearest(seen, k)
            np.testing.assert_array_equal(
                answered(batch).rows.reshape(-1, k), np.where(np.isinf(expected), -1, columns)
            )
            np.testing.assert_array_equal(batch.distances.reshape(-1, k), expected)
        counts = answered(batches.counting(queries, radius, k)).rows
        np.testing.assert_array_equal(counts, np.minimum(k, (matrix <= radius).sum(axis=1)))


def is_projected(tree):
    return "searched by projection" in repr(tree)


def projected(points, metric="euclidean"):
    tree = built(points, metric)
    tree.query(points[:1000], 10)
    assert tree.scanning and is_projected(tree)
    return tree


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", float), ("cosine", np.float32), ("angular", float)])
def test_snapshots_keep_their_answers_while_the_window_slides(rng, metric, dtype):
    points = bent(rng, 20_000).astype(dtype)
    tree, checks = projected(points[:8000], metric), []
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
    points, index = bent(rng, 16_000), Index(METRICS["euclidean"])
    _, positions = slide(index, points, 0, np.arange(16_000) - 8000, 10)
    assert index.planner.projection and not index.planner.tree
    for at in range(8000, 16_000, 37):
        expected = nearest(distances(points[at : at + 1], points[at - 8000 : at]), 10)[1][0] + at - 8000
        np.testing.assert_array_equal(positions[at], expected)


def test_a_projection_gives_way_to_a_scan_on_noise_and_returns(rng):
    points = np.r_[bent(rng, 8000), rng.normal(size=(12_000, 40)), bent(rng, 24_000)]
    tree, sorting = projected(points[:8000]), []
    for at in range(8000, len(points), 2000):
        tree.delete(tree.insert(points[at : at + 2000]) - 8000)
        tree.query(points[at : at + 1000], 10)
        assert_answers(tree, points, np.arange(at - 6000, at + 2000), points[at - 5 : at + 5])
        sorting.append(is_projected(tree))
    assert not sorting[5] and sorting[-1]


def test_one_query_sorts_nothing(rng):
    points = bent(rng, 8000)
    tree = built(points)
    tree.query(points[:1], 10)
    assert not is_projected(tree)


def test_analyses_give_the_same_after_a_projection_replaces_the_tree(rng):
    points = bent(rng, 8000)
    np.testing.assert_array_equal(projected(points).mst().edges, built(points).mst().edges)
