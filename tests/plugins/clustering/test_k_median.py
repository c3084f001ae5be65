"""`k-median` against every choice of centers."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numba
import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

import streamkit
from streamkit.distances import METRICS
from streamkit_clustering.k_median import KMedian, KMedianSettings, dual, facility_kernels, spaces
from tests.plugins.clustering.places import DISTANCES, KINDS, PLACES
from tests.streamstrap.driving import fed, interrupted, merged, written_parts


def use_tiny_room(monkeypatch, block=9, room=None, table_room=None):
    """Forces the streaming path. With `room` and `table_room`, in multiples of k, it restarts often too."""
    monkeypatch.setattr(KMedian, "block_size", lambda self, records: block)
    if room:
        monkeypatch.setattr(KMedianSettings, "room", lambda self, width: room * self.k + 1)
        monkeypatch.setattr(KMedianSettings, "table_room", lambda self, width: table_room * self.k + 1)


def best_cost(matrix, k):
    """`matrix` has a row for each place and a column for each record."""
    choices = np.array(list(combinations(range(len(matrix)), min(k, len(matrix)))))
    return matrix[choices].min(axis=1).sum(axis=1).min()


def check(summary, points, k, distances, best):
    """Returns the true cost. `distances` gives those from the records at some positions to all."""
    centers, certificate = summary.result["centers"], summary.certificate
    at = [center["position"] for center in centers]
    reach = distances(at)
    assert summary.count == sum(center["count"] for center in centers) == len(points)
    assert min(center["count"] for center in centers) >= 1
    assert len(at) <= k and np.count_nonzero(reach[:, at]) == len(at) * (len(at) - 1)
    assert np.array_equal([center["point"] for center in centers], points[at])
    assert (reach <= [[center["radius"]] for center in centers]).any(axis=0).all()
    cost = math.fsum(reach.min(axis=0))
    assert cost <= certificate.error
    assert 0 <= certificate.lower_bound <= best
    return cost


class Case:
    """A stream over 14 places, which come roughly in order and often again."""

    def __init__(self, rng, metric, places):
        places = PLACES[places](rng)
        self.rows = (np.arange(60) * 14 // 60 - rng.geometric(0.5, 60) + 1).clip(0)
        self.points, self.ids = places[self.rows], np.array([f"r{i}" for i in range(60)])
        self.matrix = np.array([[DISTANCES[metric](a, b) for b in places] for a in places])[:, self.rows]
        self.settings = {"k": int(rng.integers(1, 5)), "metric": metric, "seed": int(rng.integers(99))}
        self.best = best_cost(self.matrix[np.unique(self.rows)], self.settings["k"])

    def check(self, summary):
        assert all(center["record_id"] == f"r{center['position']}" for center in summary.result["centers"])
        return check(summary, self.points, self.settings["k"], lambda at: self.matrix[self.rows[at]], self.best)

    def drive(self, how, *first):
        return how(*first, "k-median", self.settings, self.points, ids=self.ids)


@pytest.mark.parametrize(("metric", "places"), KINDS)
def test_a_short_stream_is_solved_nearly_exactly(rng, metric, places):
    for _ in range(4):
        case = Case(rng, metric, places)
        summary = case.drive(fed).summary()
        assert summary.certificate.error == pytest.approx(case.check(summary), rel=1e-8, abs=0)
        assert summary.certificate.error <= 1.1 * case.best
        assert summary.certificate.ratio <= 1.5


@pytest.mark.parametrize(("metric", "places"), KINDS)
@pytest.mark.parametrize("rooms", [(None, None), (3, 3), (8, 1)])
def test_the_certificate_holds_whatever_the_room_and_the_batches(rng, monkeypatch, metric, places, rooms):
    use_tiny_room(monkeypatch, 13, *rooms)
    for _ in range(2):
        case = Case(rng, metric, places)
        summary = case.drive(fed).summary()
        case.check(summary)
        assert case.drive(interrupted, rng).summary().certificate == summary.certificate


@pytest.mark.parametrize(("metric", "places"), KINDS)
@pytest.mark.parametrize("rooms", [(None, None), (3, 2)])
def test_merged_certificates_are_sound(rng, monkeypatch, metric, places, rooms):
    use_tiny_room(monkeypatch, 9, *rooms)
    case = Case(rng, metric, places)
    case.check(case.drive(merged, rng).summary())
    settings, parts = case.drive(written_parts, rng)
    case.check(KMedian.merge_results(settings, parts))
    case.check(KMedian.merge_results(settings, [KMedian.merge_results(settings, parts[:2]), *parts[2:]]))


def simplex(count):
    return np.eye(count), np.full(count, 1 / count)


HUBS = {
    "euclidean": simplex(24),
    "angular": simplex(24),
    "manhattan": (np.eye(24), np.zeros(24)),
    "chebyshev": (2 * np.eye(24), np.ones(24)),
}
"""Points that lie equally far apart, and the place that serves them better than any of them can."""


@pytest.mark.parametrize("metric", HUBS)
@pytest.mark.parametrize("rooms", [(None, None), (6, 3)])
def test_the_bound_allows_for_a_better_center_that_comes_last(monkeypatch, metric, rooms):
    use_tiny_room(monkeypatch, 24, *rooms)
    spokes, hub = HUBS[metric]
    points = np.vstack([spokes] * 4 + [hub])
    matrix = np.array([[DISTANCES[metric](a, b) for b in points] for a in points])
    streams = [fed("k-median", {"k": 1, "metric": metric}, part) for part in (points, points[:-1], points[-1:])]
    written = KMedian.merge_results(streams[0].settings, [stream.summary() for stream in streams[1:]])
    for summary in (streams[0].summary(), written):
        check(summary, points, 1, matrix.__getitem__, best_cost(matrix, 1))
        if rooms == (None, None):  # near enough that a bound which forgot the hub would break
            assert summary.certificate.lower_bound >= (0.5 if metric == "angular" else 0.6) * best_cost(matrix, 1)


ORDERS = {
    "outwards": lambda rng, x: x[np.argsort(np.hypot(*x.T))],
    "inwards": lambda rng, x: x[np.argsort(-np.hypot(*x.T))],
    "sweep": lambda rng, x: x[np.argsort(x[:, 0])],
    "shuffled": lambda rng, x: x,
}
CLOUDS = {
    "scales": lambda rng: rng.normal(size=(120, 2)) * 10 ** rng.uniform(-6, 6, (120, 1)),
    "outlier": lambda rng: np.r_[rng.normal(size=(119, 2)), [[1e9, 0]]],
    "heavy tails": lambda rng: rng.standard_cauchy((120, 2)),
    "tight and wide": lambda rng: np.r_[rng.normal(size=(100, 2)) * 1e-6 + 9, rng.normal(size=(20, 2))],
}


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("metric", ["euclidean", math.dist])
def test_theorem_5_the_least_room_stays_far_within_34_on_adversarial_orders(rng, monkeypatch, cloud, metric):
    use_tiny_room(monkeypatch, 8)
    points = CLOUDS[cloud](rng)
    best = best_cost(cdist(points, points), 2)
    for order in ORDERS.values():
        ordered = order(rng, points)
        stream = fed("k-median", {"k": 2, "epsilon": 10, "metric": metric}, ordered)
        assert check(stream.summary(), ordered, 2, cdist(ordered, ordered).__getitem__, best) <= 3 * best


def test_a_graph_metric_in_small_blocks_is_within_a_tenth_of_the_best(rng, monkeypatch):
    use_tiny_room(monkeypatch, 8)
    matrix = shortest_path(rng.integers(1, 100, (50, 50)) * (rng.random((50, 50)) < 0.15), directed=False)
    nodes, best = np.arange(50), best_cost(matrix, 3)
    summary = fed("k-median", {"k": 3, "metric": matrix.item}, nodes).summary()
    assert check(summary, nodes, 3, matrix.__getitem__, best) <= 1.1 * best


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "angular", "haversine"])
@pytest.mark.parametrize("order", ["shuffled", "by cluster"])
def test_planted_clusters_are_found_in_a_long_stream(rng, metric, order):
    width = 2 if metric == "haversine" else 6
    means, member = rng.uniform(-70, 70, (6, width)), rng.choice(6, 40_000, p=[0.5, 0.3, 0.1, 0.05, 0.04, 0.01])
    points = means[np.sort(member) if order == "by cluster" else member] + rng.normal(size=(40_000, width)) / 2
    space = METRICS[metric].embed(points)

    def distances(at):
        return METRICS[metric].pairwise(space[at], space)

    planted = distances(cdist(means, points).argmin(axis=1)).min(axis=0).sum()
    summary = fed("k-median", {"k": 6, "metric": metric}, points).summary()
    assert check(summary, points, 6, distances, planted) <= 1.1 * planted
    assert summary.certificate.ratio <= (8 if metric in ("manhattan", "chebyshev") else 6)  # these have no √2 bounds


def test_many_merges_are_about_as_good_as_one_stream(rng):
    means = rng.uniform(-50, 50, (10, 3))
    whole, streamed = (streamkit.summarizer("k-median", k=10) for _ in range(2))
    for _ in range(64):
        points = means[rng.integers(10, size=17_000)] + rng.normal(size=(17_000, 3))
        whole.merge(fed("k-median", {"k": 10}, points))
        streamed.update(points)
    assert whole.summary().certificate.error <= 1.1 * streamed.summary().certificate.error


def test_the_seed_alone_decides_and_not_the_number_of_threads(rng, monkeypatch):
    points = rng.normal(size=(40_000, 8))
    summary = fed("k-median", {"k": 5}, points).summary()
    assert fed("k-median", {"k": 5, "seed": 1}, points).summary() != summary
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    assert interrupted(rng, "k-median", {"k": 5}, points).summary() == summary


def test_a_busy_helper_thread_holds_nothing_up(rng, monkeypatch):
    points, done = rng.normal(size=(40_000, 8)), threading.Event()
    summary = fed("k-median", {"k": 5}, points).summary()
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    with ThreadPoolExecutor(1) as busy:
        monkeypatch.setattr(spaces, "_helper", lambda process: busy)
        waited = busy.submit(done.wait, 60)
        again = fed("k-median", {"k": 5}, points).summary()
        done.set()
    assert again == summary and waited.result()


@pytest.mark.parametrize("k", [2, 2000])
@pytest.mark.parametrize("count", [3, 20_000])
def test_fewer_places_than_centers(k, count):
    assert streamkit.summarizer("k-median", k=k).summary().result == {"centers": []}
    summary = fed("k-median", {"k": k}, np.tile([[0.0], [1.0]], (count, 1))).summary()
    assert ([c["count"] for c in summary.result["centers"]], summary.certificate.error) == ([count, count], 0)


def test_the_smallest_floats_keep_a_sound_certificate(rng, monkeypatch):
    use_tiny_room(monkeypatch, 4, 2, 2)
    for _ in range(10):
        points = rng.integers(6, size=(30, 1)) * 5e-324
        matrix = np.abs(points - points.T)
        check(fed("k-median", {"k": 1}, points).summary(), points, 1, matrix.__getitem__, best_cost(matrix, 1))


def test_any_objects(monkeypatch):
    use_tiny_room(monkeypatch, 4)
    tags = [frozenset(word) for word in ["abc", "abd", "abe", "xyz", "xyw", "abc", "xy"]] * 3
    stream = fed("k-median", {"k": 2, "metric": lambda a, b: len(a ^ b)}, tags)
    assert [(c["point"], c["count"]) for c in stream.summary().result["centers"]] == [({*"abc"}, 12), ({*"xy"}, 9)]


def test_state_does_not_grow(rng):
    stream = streamkit.summarizer("k-median", k=4)
    for power in range(10):
        stream.update(rng.normal(size=(16_384, 3)).cumsum(axis=0) * 10.0**power)
        assert len(stream.dump()) < 100_000


@pytest.mark.parametrize(("metric", "places"), KINDS)
@pytest.mark.parametrize("pairs", [2**24, 300])
def test_the_tight_bound_never_exceeds_the_best(rng, monkeypatch, metric, places, pairs):
    monkeypatch.setattr(dual, "_MOST_PAIRS", pairs)
    case = Case(rng, metric, places)
    case.settings["certify"] = "tight"
    case.check(case.drive(fed).summary())


@pytest.mark.parametrize(("width", "k", "pairs"), [(2, 12, 2**24), (64, 30, 2**24), (3, 2, 2**20)])
def test_tight_certifies_a_tenth_where_the_default_cannot(rng, monkeypatch, width, k, pairs):
    monkeypatch.setattr(dual, "_MOST_PAIRS", pairs)
    points = rng.normal(size=(1500, width))
    plain, tight = (fed("k-median", {"k": k, "certify": how}, points).summary() for how in (None, "tight"))
    assert 1 <= tight.certificate.ratio <= 1.1 < plain.certificate.ratio and tight.result == plain.result


@pytest.mark.parametrize("angles", [[0.1, 0.3], [0.81] * 9 + [math.pi], [0, 0, 0, 0, 0, 0, math.pi], [1.0, 1.2]])
def test_the_mean_squared_chord_bounds_a_sum_of_angles_closely(angles):
    points, center = np.column_stack([np.cos(angles), np.sin(angles)]), np.array([[1.0, 0.0]])
    totals = np.array([[len(points), 0, 0, ((points - points[0]) ** 2).sum()]])
    costs, sums = np.full((1, 1), np.inf), (points - points[0]).sum(axis=0, keepdims=True)
    facility_kernels.tighten(METRICS["angular"].code, totals, sums, points[:1], np.zeros(1, np.int64), center, costs)
    assert sum(angles) <= costs.item() <= (1.12 if min(angles) else 2) * sum(angles)
