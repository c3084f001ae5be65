"""Neighbours, deduplication and clusters against the best peers, and the cost of a batch as the window grows."""

import io
import json
import time
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

import streamkit
from benchmarks.embeddings import embeddings
from benchmarks.harness import Figure, best_of, speed
from streamkit.api import Records
from streamkit.engine.executor import LocalProxy, awaited
from streamkit.output import OutputPlan, RecordBuilder, ResultBatch
from streamkit.registry import installed
from streamkit_neighbors import CoverTree, Deduplicator

Points = NDArray[np.float64]
STEP, K = 1000, 10


def clustered(count: int, width: int) -> Points:
    """Fifty Gaussian clusters of different spreads, in random order."""
    rng = np.random.default_rng(1)
    centers, spreads, which = rng.uniform(0, 100, (50, width)), rng.uniform(0.3, 2, 50), rng.integers(50, size=count)
    return centers[which] + rng.normal(size=(count, width)) * spreads[which, None]


def manifold(count: int) -> Points:
    """A four-dimensional cube, bent into 64 dimensions."""
    rng = np.random.default_rng(2)
    weights, phases = rng.normal(size=(4, 64)), rng.uniform(0, 2 * np.pi, 64)
    return np.sin(rng.uniform(-1, 1, (count, 4)) @ weights + phases)


def noise(count: int) -> Points:
    return np.random.default_rng(3).normal(size=(count, 128))


def slide_tree(points: Points, keep: int) -> tuple[float, Points]:
    """The mean time of a step, and all distances. Each step asks for its new points' neighbours."""
    tree, found = CoverTree(), []
    tree.insert(points[:keep])
    start = time.perf_counter()
    for at in range(keep, len(points), STEP):
        found.append(tree.query(points[at : at + STEP], K)[0])
        tree.insert(points[at : at + STEP])
        tree.delete(np.arange(at - keep, at - keep + STEP))
    return (time.perf_counter() - start) / len(found), np.array(found)


def faiss_step(held: NDArray[np.float32], queries: NDArray[np.float32]) -> Points:
    """The flat search on a view of the window, which spares FAISS all adding and removing."""
    import faiss

    faiss.cvar.distance_compute_blas_threshold = 20  # by default, 1,000 queries of 64 numbers are too few for BLAS
    return np.sqrt(faiss.knn(queries, held, K)[0])


def sliding(points: Points, keep: int) -> tuple[float, float]:
    """The tree slides until every point has been replaced, so that its occasional tidying is timed too.

    The peer's steps all cost the same, so it takes ten of them, spread over the run.
    """
    theirs, ours, converted = [], [], points.astype(np.float32)
    starts = range(keep, len(points), (len(points) - keep) // STEP // 10 * STEP)
    for _ in range(3):
        seconds, found = slide_tree(points, keep)
        ours.append(seconds)
        seconds, expected = best_of(
            lambda: [faiss_step(converted[at - keep : at], converted[at : at + STEP]) for at in starts], 1
        )
        theirs.append(seconds / len(starts))
        np.testing.assert_allclose(found[(np.array(starts) - keep) // STEP], expected, 1e-2)
    return min(ours), min(theirs)


def summarizer_rows(keep: int = 200_000) -> Iterator[Figure]:
    """All slide until every point has been replaced. Ours makes a row for each record, and the peer only arrays."""
    import flannrust

    points = clustered(2 * keep + 10 * STEP, 2)
    starts = range(keep, len(points), STEP)
    kind, settings = (
        installed().types.find("neighbors"),
        streamkit.summarizer("neighbors", keep=keep, nearest=K).settings,
    )
    plan = OutputPlan("benchmark", {"near": kind})

    def in_a_pipeline() -> Callable[[int, int], Any]:
        """The calls that a pipeline makes: the rows are checked, get their ids, and are encoded as JSON Lines."""
        proxy, builder = LocalProxy(kind, settings, kind.start(settings)), RecordBuilder(plan)

        def step(start: int, stop: int) -> Any:
            rows = awaited(proxy.update(Records(start, {"data": points[start:stop]})) or ())
            records = builder.rows("near", None, None, None, None, True, rows)
            lines = ResultBatch(plan, "results", records).json_lines()
            return json.loads(io.BytesIO(lines).readline())["result"]

        return step

    def in_the_library() -> Callable[[int, int], Any]:
        stream = streamkit.summarizer("neighbors", keep=keep, nearest=K)
        return lambda start, stop: stream.update(points[start:stop])[0]

    def ours(step: Callable[[int, int], Any]) -> tuple[float, Any]:
        """`step` takes some records, and returns the first of their rows."""
        for at in range(0, keep, 10 * STEP):
            step(at, at + 10 * STEP)
        start = time.perf_counter()
        firsts = [step(at, at + STEP) for at in starts]
        return time.perf_counter() - start, [[found["distance"] for found in row["neighbors"]] for row in firsts]

    def theirs() -> tuple[float, Any]:
        tree, firsts = flannrust.DynamicKDTree(2, dtype="float64"), []
        tree.add_points(points[:keep])
        start = time.perf_counter()
        for at in starts:
            firsts.append(tree.query(points[at : at + STEP], K, workers=-1)[0][0])
            tree.add_points(points[at : at + STEP])
            for old in range(at - keep, at - keep + STEP):
                tree.remove_point(old)
        return time.perf_counter() - start, np.sqrt(firsts)

    peers, expected = min((theirs() for _ in range(3)), key=itemgetter(0))
    work = f"The `neighbors` summarizer, `keep` {keep:,} in the plane, a step with its rows"
    for name, start in ((f"{work}, as JSON Lines", in_a_pipeline), (f"{work}, as the library's dicts", in_the_library)):
        mine, found = min((ours(start()) for _ in range(3)), key=itemgetter(0))
        np.testing.assert_allclose(found, expected, 1e-12)  # The first record of a step meets the same points in both.
        yield speed(name, "flannrust's `DynamicKDTree`", mine / len(starts), peers / len(starts), 1.5, 5)


def dedup_rows(within: float = 0.1) -> Iterator[Figure]:
    """The peer is timed on its search alone. It is spared scaling the points, and choosing the survivors."""
    import faiss

    faiss.cvar.distance_compute_blas_threshold = 20
    points, name = embeddings()
    units = points / np.linalg.norm(points, axis=1, keepdims=True)

    def search() -> Any:
        index = faiss.IndexFlatIP(units.shape[1])
        index.add(units)
        return index.range_search(units, 1 - within - 1e-4)

    ours, found = best_of(lambda: Deduplicator(within, "cosine").add(points))
    theirs, (starts, _, others) = best_of(search)
    exact, kept = points / np.linalg.norm(points.astype(float), axis=1, keepdims=True), np.zeros(len(points), bool)
    for i, point in enumerate(exact):
        near = others[starts[i] : starts[i + 1]]
        kept[i] = not (1 - exact[near[kept[near]]] @ point <= within).any()
    assert np.array_equal(found.kept, kept)
    yield speed(f"`dedup` of {name}, within {within:g}", "FAISS flat, a range search", ours, theirs, 1.5, 5)


def hdbscan_rows() -> Iterator[Figure]:
    from fast_hdbscan import HDBSCAN
    from sklearn.metrics import adjusted_rand_score

    points = clustered(200_000, 2)
    ours, (labels, _) = best_of(lambda: built(points).hdbscan(100, 10))
    theirs, expected = best_of(lambda: HDBSCAN(min_cluster_size=100, min_samples=9).fit_predict(points))
    assert adjusted_rand_score(labels, expected) > 0.98  # the peer's min_samples does not count the point itself
    yield speed("`hdbscan` of 200,000 × 2", "fast_hdbscan", ours, theirs, 0.5, 1.5)


def sliding_rows() -> Iterator[Figure]:
    times = sliding(manifold(210_000), 100_000)
    yield speed("Sliding 100,000 × 64 on a manifold, a step", "FAISS flat", *times, 2, 10)
    times = sliding(noise(110_000), 50_000)
    yield speed("Sliding 50,000 × 128 of noise, a step", "FAISS flat", *times, 0.7, 1)


def built(points: Points) -> CoverTree:
    tree = CoverTree()
    tree.insert(points)
    return tree


def build_rows() -> Iterator[Figure]:
    import mlpack

    points, work = clustered(100_000, 3), "Build, then 5 neighbours of each of 100,000 × 3"
    ours, (distances, _) = best_of(lambda: built(points).knn_graph(5))
    theirs, found = best_of(lambda: mlpack.knn(reference=points.copy(), k=5, tree_type="cover"))
    np.testing.assert_allclose(distances, found["distances"], 1e-9)
    yield speed(work, "mlpack's cover tree", ours, theirs, 5, 15)
    theirs, found = best_of(lambda: cKDTree(points, balanced_tree=False).query(points, 6, workers=-1))
    np.testing.assert_allclose(distances, found[0][:, 1:], 1e-9)
    yield speed(work, "`cKDTree`", ours, theirs, 0.5, 1)


def mst_rows() -> Iterator[Figure]:
    import mlpack
    import quitefastmst

    points, work = clustered(200_000, 2), "`mst` of 200,000 × 2"
    ours, (_, distances) = best_of(lambda: built(points).mst())
    theirs, found = best_of(lambda: mlpack.emst(input_=points.copy()))
    np.testing.assert_allclose(distances, np.sort(found["output"][:, 2]), 1e-9)
    yield speed(work, "mlpack's `emst`", ours, theirs, 1, 3)
    theirs, found = best_of(lambda: quitefastmst.mst_euclid(points))
    np.testing.assert_allclose(distances, np.sort(found[0]), 1e-9)
    yield speed(work, "quitefastmst", ours, theirs, 0.25, 1)


def dbscan_rows() -> Iterator[Figure]:
    from sklearn.cluster import DBSCAN
    from sklearn.metrics import adjusted_rand_score

    points = clustered(200_000, 2)
    ours, (labels, core) = best_of(lambda: built(points).dbscan(0.2, 10))
    theirs, peer = best_of(lambda: DBSCAN(eps=0.2, min_samples=10, n_jobs=-1).fit(points))
    assert np.array_equal(core, peer.core_sample_indices_) and np.array_equal(labels < 0, peer.labels_ < 0)
    assert adjusted_rand_score(labels[core], peer.labels_[core]) == 1
    yield speed("`dbscan` of 200,000 × 2", "scikit-learn", ours, theirs, 3, 20)


def thread_rows() -> Iterator[Figure]:
    points, before, runs = manifold(100_000), numba.get_num_threads(), []
    if before < 2:
        print("Left out the row for two threads: there is only one.")
        return
    for threads in (2, 1):
        numba.set_num_threads(threads)
        runs.append(best_of(lambda: built(points).query(points, K)[1]))
    numba.set_num_threads(before)
    assert np.array_equal(runs[0][1], runs[1][1])
    yield speed("Insert and query 100,000 × 64 on 2 threads", "the same on 1", runs[0][0], runs[1][0], 1.6, 1.9)


def batch_costs(keep: int, batches: int = 220) -> tuple[float, float]:
    """The mean seconds and committed bytes for a batch of 1,000 records with a full window, as a pipeline works.

    Rows have one neighbour: writing more would cost the same for every `keep`, and hide the tree's growth.
    """
    points, kind = clustered(keep + batches * STEP, 2), installed().types.find("neighbors")
    settings = streamkit.summarizer("neighbors", keep=keep, nearest=1).settings
    handle = LocalProxy(kind, settings, kind.start(settings))
    for at in range(0, keep, 10 * STEP):
        handle.update(Records(at, {"data": points[at : at + 10 * STEP]}))
    stored, written, start = handle.pack(()).chunks, 0, time.perf_counter()
    for at in range(keep, len(points), STEP):
        rows = handle.update(Records(at, {"data": points[at : at + STEP]}))
        state, stored, _ = handle.pack(stored)
        written += len(state) + sum(len(chunk) for chunk in stored.values() if chunk)
    seconds = time.perf_counter() - start
    expected = cKDTree(points[-keep - 1 : -1]).query(points[-1], [1])[0]
    np.testing.assert_allclose([found["distance"] for found in list(rows)[-1].result["neighbors"]], expected, 1e-12)
    return seconds / batches, written / batches


def growth_rows() -> Iterator[Figure]:
    small, large = (min(batch_costs(keep) for _ in range(3)) for keep in (20_000, 200_000))
    details = f"{large[0]:.3g} s against {small[0]:.3g} s", f"{large[1]:,.0f} bytes against {small[1]:,.0f}"
    for what, now, before, detail in zip(("time", "commit size"), large, small, details, strict=True):
        work = f"`keep` from 20,000 to 200,000: {what} for a batch"
        yield Figure(work, "20,000", now / before, 2, None, detail, lower_is_better=True, section="growth")


def run() -> Iterator[Figure]:
    for warm in (built(clustered(20_000, 2)), built(noise(3000))):  # compiles
        warm.delete(np.arange(100))
        warm.mst()
        warm.dbscan(0.2, 10)
    jobs = summarizer_rows, dedup_rows, hdbscan_rows
    for rows in (*jobs, sliding_rows, build_rows, mst_rows, dbscan_rows, thread_rows, growth_rows):
        yield from rows()
