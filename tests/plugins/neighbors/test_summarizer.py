import math
import pickle
from itertools import pairwise

import numpy as np
import pytest

import streamkit
from streamkit.api import Records, UsageError
from streamkit.engine.executor import LocalExecutor, Place
from streamkit.registry import installed
from streamkit_neighbors.summarizers.rows import warn_of_beyond
from streamkit_neighbors.summarizers.window import index_of, slide
from tests.plugins.neighbors.scans import SHAPES, blobs, built, distances

ANALYSES = {
    "mst": {},
    "single_linkage": {"clusters": 5},
    "dbscan": {"radius": 0.8, "min_points": 5},
    "hdbscan": {"min_cluster_size": 30},
    "knn_graph": {"k": 3},
    "closest_pair": {"by": "colour"},
}


def fed(rng, points, **settings):
    """The rows of a summarizer that gets random batches, and now and then is restored from its dump."""
    stream, rows = streamkit.summarizer("neighbors", **settings), []
    for part in np.split(np.arange(len(points)), np.sort(rng.integers(len(points), size=8))):
        rows += stream.update(points[part], ids=[f"r{i}" for i in part])
        if rng.random() < 0.3:
            stream = streamkit.restore(stream.dump(), metric=settings.get("metric"))
    return rows


def assert_rows(rows, points, keep, k):
    assert [(row["position"], row["record_id"]) for row in rows] == [(i, f"r{i}") for i in range(len(points))]
    for i in [*range(20), *range(20, len(points), 1 + len(points) // 400)]:
        oldest = max(0, i - keep)
        gaps = distances(points[i : i + 1], points[oldest:i])[0]
        assert rows[i]["neighbors"] == [
            {"position": oldest + j, "record_id": f"r{oldest + j}", "distance": pytest.approx(gaps[j], 1e-12, 0)}
            for j in gaps.argsort(kind="stable")[:k].tolist()
        ]


@pytest.mark.parametrize("shape", ["blobs", "duplicates", "grid", "drifting", "noise"])
@pytest.mark.parametrize("keep", [1, 300, 2500, None])
def test_each_record_meets_the_kept_records_before_it(rng, shape, keep):
    points = rng.normal(size=(6000, 40)) if shape == "noise" else SHAPES[shape](rng, 6000)
    assert_rows(fed(rng, points, nearest=3, keep=keep), points, keep or 6000, 3)


def test_rows_under_a_python_distance(rng):
    points = SHAPES["grid"](rng, 300)
    assert_rows(fed(rng, points, nearest=2, keep=80, metric=math.dist), points, 80, 2)


def test_float32_is_stored_as_float32_until_float64_comes(rng):
    points = rng.normal(size=(600, 40)).astype(np.float32)
    single, double = (streamkit.summarizer("neighbors", nearest=2, metric="cosine") for _ in range(2))
    assert single.update(points) == double.update(points.astype(float))
    assert len(single.dump()) < points.nbytes + 2000
    later = rng.normal(size=(50, 40))
    assert single.update(later) == double.update(later)
    assert streamkit.restore(single.dump()).update(later) == double.update(later)


def test_beyond_points_to_dedup_when_it_leaves_a_record_out(caplog):
    warn_of_beyond.cache_clear()
    stream = streamkit.summarizer("neighbors", beyond=1)
    assert len(stream.update([[0], [5]])) == 2 and not caplog.text
    assert not stream.update([[5.5]]) and "streamkit dedup" in caplog.text


def test_within_and_beyond_part_the_records(rng):
    points = SHAPES["grid"](rng, 1000)
    is_near = np.array(
        [distances(points[i : i + 1], points[max(0, i - 99) : i]).min(initial=9) <= 1 for i in range(1000)]
    )
    for setting, expected in (("within", is_near), ("beyond", ~is_near)):
        rows = fed(rng, points, keep=99, **{setting: 1})
        assert [row["position"] for row in rows] == np.flatnonzero(expected).tolist()


@pytest.mark.parametrize("nearest", [None, 2])
def test_analyses_cover_the_kept_records_however_they_came(rng, nearest):
    points, colours = blobs(rng, 4000), rng.choice(["red", "blue"], 4000)
    whole, parts, later = (
        streamkit.summarizer("neighbors", keep=2100, nearest=nearest, analyses=ANALYSES) for _ in range(3)
    )
    whole.update(points, by=colours)
    for part in np.array_split(np.arange(3500), 5):
        parts.update(points[part], by=colours[part])
        parts.summary()
    later.update(points[3500:], by=colours[3500:])
    parts.merge(later)
    result = whole.summary().result
    assert result == parts.summary().result == streamkit.restore(parts.dump()).summary().result

    held, tree = points[1900:], built(points[1900:])
    assert whole.summary().count == 4000 and result["positions"] == list(range(1900, 4000))
    assert result["mst"]["edges"] == [[*edge, length] for edge, length in zip(*tree.mst(), strict=True)]
    assert result["mst"]["weight"] == pytest.approx(tree.mst().distances.sum())
    assert result["single_linkage"]["labels"] == tree.single_linkage(clusters=5).labels.tolist()
    assert result["hdbscan"]["labels"] == tree.hdbscan(30).labels.tolist()
    assert result["knn_graph"]["neighbors"] == tree.knn_graph(3)[1].tolist()
    assert result["closest_pair"] == tree.closest_pair(colours[1900:])._asdict()
    labels, clusters = tree.dbscan(0.8, 5).labels, result["dbscan"]["clusters"]
    assert result["dbscan"]["labels"] == labels.tolist()
    assert [cluster["count"] for cluster in clusters] == sorted(np.bincount(labels[labels >= 0]), reverse=True)
    for cluster in clusters:
        apart = distances([cluster["center"]], held[labels == cluster["label"]])
        assert (apart.min(), apart.max(), apart.size) == (0, pytest.approx(cluster["radius"]), cluster["count"])


@pytest.mark.parametrize("count", [0, 1])
def test_analyses_of_no_record_or_one(count):
    stream = streamkit.summarizer("neighbors", analyses=ANALYSES)
    stream.update(np.ones((count, 2)), by=["red"] * count)
    result = stream.summary().result
    assert result["mst"] == {"edges": [], "weight": 0} and result["knn_graph"]["neighbors"] == [[]] * count
    assert result["dbscan"] == {"labels": [-1] * count, "core": [], "clusters": []}
    assert result["closest_pair"] == {"a": None, "b": None, "distance": None}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"within": 1, "beyond": 2}, "not both"),
        ({"analyses": {}}, "at least one of mst"),
        ({"analyses": {"dbscan": {"radius": 1}}}, "min_points"),
        ({"analyses": {"single_linkage": None}}, "either clusters or distance"),
        ({"nearest": 1001}, "nearest"),
        ({"keep": 0}, "keep"),
        ({"keep": "1 day"}, "or a duration such as"),
        ({"every": "1h"}, "name some"),
        ({"every": "0s", "analyses": {"mst": {}}}, "every"),
        ({"every": "1h", "analyses": {"mst": {}}, "nearest": 1}, "two summaries"),
        ({"against": "old.npy", "keep": 5}, "keep has no meaning"),
        ({"algorithm": "kd"}, "algorithm"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(UsageError, match=message):
        streamkit.summarizer("neighbors", **settings)


def test_results_come_back_from_their_flat_rows(rng):
    points, kind = blobs(rng, 300), installed().types["neighbors"].declared
    given = {"ids": range(300), "record": [{"n": i} for i in range(300)], "times": np.arange(300)}
    with_rows = streamkit.summarizer("neighbors", nearest=2, carry="*", analyses=ANALYSES)
    tracked = streamkit.summarizer("neighbors", every="2m", carry="*", analyses={"hdbscan": {"min_cluster_size": 9}})
    rows = with_rows.update(points, by=rng.choice(["red", "blue"], 300), **given)
    summary = with_rows.summary().result
    assert all(c["record"] == {"n": int(c["record_id"])} for c in summary["dbscan"]["clusters"])
    summary["single_linkage"]["linkage"] = []  # no table holds it
    for stream, results in ((with_rows, [*rows[:5], summary]), (tracked, tracked.update(points, **given))):
        for result in results:
            assert kind.unflatten(flat := kind.flatten(result)) == result
            assert {name for row in flat for name in row} <= kind.flat_columns(stream.settings).keys()


def test_a_pickled_summarizer_goes_on_in_the_same_metric(rng):
    points, stream = blobs(rng, 600, 20), streamkit.summarizer("neighbors", nearest=1, metric="cosine")
    stream.update(points[:5])
    assert pickle.loads(pickle.dumps(stream)).update(points[5:]) == stream.update(points[5:])


def hosted(**settings):
    recipe = installed().types["neighbors"], streamkit.summarizer("neighbors", **settings).settings
    return LocalExecutor().start(*recipe, Place("near", None, None)), recipe


def test_analyses_leave_out_the_expired_records_that_the_tree_still_holds(rng):
    points = blobs(rng, 4000)
    with_rows, without = (
        streamkit.summarizer("neighbors", keep=2500, analyses={"mst": {}}, **more) for more in ({"nearest": 1}, {})
    )
    with_rows.update(points), without.update(points)
    assert with_rows.summary() == without.summary()


@pytest.mark.parametrize("shape", ["blobs", "drifting", "one place"])
def test_expired_records_add_little_work_and_memory(rng, shape):
    points = np.ones((24_000, 2)) if shape == "one place" else SHAPES[shape](rng, 24_000)
    index = index_of(streamkit.summarizer("neighbors", keep=8000).settings, None, np.arange(0))
    index.planner.wants_tree = True
    for at in range(0, len(points), 100):
        _, found = slide(index, points[at : at + 100], at, np.arange(at, at + 100) - 8000, 3)
        index.expire(at + 100 - 8000)
        assert len(index) <= (8300 if shape == "one place" else 16_000) and (at < 8000 or found.min() >= at - 8000)
    assert index.planner.computed < 400 * len(points)


@pytest.mark.parametrize(("keep", "nearest"), [(50, None), (3000, None), (3000, 1)])
def test_a_query_sees_the_records_of_its_moment(rng, keep, nearest):
    points, (handle, _), queries = blobs(rng, 9000), hosted(keep=keep, nearest=nearest), {}
    assert handle.snapshot()({"point": [1, 2]}) == {"neighbors": []}
    for at in range(0, 9000, 1500):
        handle.update(Records(at, {"data": points[at : at + 1500]}))
        queries[at + 1500] = handle.snapshot()
    for stop, query in queries.items():
        oldest = max(0, stop - keep)
        expected = oldest + distances([[9, 9]], points[oldest:stop])[0].argsort()[:4]
        assert [found["position"] for found in query({"point": [9, 9], "k": 4})["neighbors"]] == expected.tolist()
    for bad in ({"point": [1]}, {"point": [1, True]}, {"point": [1, 10**400]}, {"point": [1, 2], "k": 0}, {"n": 1}):
        with pytest.raises(ValueError, match=r"must|unknown field"):
            query(bad)


def bytes_per_commit(points, keep, batch):
    """With a full window. The store that the commits leave behind must restore the summarizer."""
    handle, recipe = hosted(keep=keep)
    store, sizes, starts = {}, [], [0, *range(keep, keep + 150 * batch + 1, batch)]
    for start, stop in pairwise(starts):
        handle.update(Records(start, {"data": points[start:stop]}))
        state, chunks, _ = handle.pack(store)
        sizes.append(len(state) + sum(len(chunk or b"") for chunk in chunks.values()))
        store = {name: chunk or store[name] for name, chunk in chunks.items()}
    assert LocalExecutor().restore(*recipe, 1, state, store).pack(()) == handle.pack(())
    assert sum(map(len, store.values())) < 1.6 * points[:keep].nbytes
    return np.mean(sizes[1:])


@pytest.mark.parametrize("batch", [10, 1000])
def test_a_commit_follows_the_batch_and_not_keep(rng, batch):
    points = rng.random((350_000, 2))
    small, large = (bytes_per_commit(points, keep, batch) for keep in (20_000, 200_000))
    assert large < 1.5 * small and large < 4 * points[:batch].nbytes + 2000
