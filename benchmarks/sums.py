"""`v-optimal`, `k-median` and `segments`: their speed, and their quality on public data."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

import streamkit
from benchmarks.harness import DATA, Figure, best_of, speed
from benchmarks.ladder import BATCH, Floats, check, columns, point_sets, quality, small_blocks, summarize
from streamkit.api import Summary
from streamkit_histograms import values_at

PEER_BATCH = 16_384
TOLERANCE = 0.05
"""Of a series' range."""


def true_sse(summary: Summary, values: Floats) -> float:
    sse = float(((values - values_at(summary, np.arange(len(values)))) ** 2).sum())
    check(summary, sse, 1.1)
    return sse


def v_optimal_speed(name: str, values: Floats) -> Figure:
    from ruptures import KernelCPD

    ours, summary = best_of(lambda: summarize("v-optimal", values, buckets=16), 4)  # the first loads the kernels
    theirs, ends = best_of(lambda: KernelCPD("linear", min_size=1).fit(values).predict(n_bkps=15))
    best = sum(part.var() * len(part) for part in np.split(values, ends[:-1]))
    assert summary.certificate and summary.certificate.lower_bound <= best <= true_sse(summary, values) * (1 + 1e-9)
    return speed(f"`v-optimal`, 20,000 values of {name}, 16 buckets", "ruptures' `KernelCPD`", ours, theirs, 50, 1000)


def true_cost(summary: Summary, points: Floats) -> float:
    cost = float(cdist([center["point"] for center in summary.result["centers"]], points).min(axis=0).sum())
    assert summary.certificate and summary.certificate.lower_bound <= cost <= summary.certificate.error
    return cost


def k_median_speed(rng: np.random.Generator) -> Iterator[Figure]:
    from sklearn.cluster import MiniBatchKMeans

    means = rng.uniform(-10, 10, (20, 16))
    points = means[rng.integers(20, size=1_000_000)] + rng.normal(size=(1_000_000, 16))

    def one_pass() -> None:
        """`partial_fit` on large batches is several times quicker than `fit`, or than the default batch size."""
        peer = MiniBatchKMeans(20, batch_size=PEER_BATCH, n_init=1, compute_labels=False, random_state=0)
        for start in range(0, len(points), PEER_BATCH):
            peer.partial_fit(points[start : start + PEER_BATCH])

    summarize("k-median", points[:BATCH], k=20)
    ours, summary = best_of(lambda: summarize("k-median", points, k=20))
    theirs, _ = best_of(one_pass)
    work = "`k-median`, 1 M × 16 in 20 clusters, k = 20"
    yield speed(work, "scikit-learn's `MiniBatchKMeans`, one pass", ours, theirs, 1, 5)
    planted = cdist(points[cdist(means, points).argmin(axis=1)], points).min(axis=0).sum()
    cost = true_cost(summary, points)
    yield quality(f"True cost of {work}", "the records nearest to the planted means", cost, planted, 1.1, 1.02)


def v_optimal_quality(data: Path) -> Figure:
    with (data / "exact.csv").open(newline="") as file:
        cases = [row for row in csv.DictReader(file) if row["problem"] == "v-optimal"]
    found = {}
    for case in cases:
        values = columns(data / case["file"], case["column"]).ravel()
        sse = true_sse(summarize("v-optimal", values, buckets=int(case["buckets"])), values)
        found[f"{Path(case['file']).stem}, {case['buckets']} buckets"] = sse / float(case["optimum"])
    return worst("True error of `v-optimal` on public series", "exact optima", found, None)


def worst(work: str, peer: str, ratios: dict[str, float], goal: float | None) -> Figure:
    case = max(ratios, key=ratios.__getitem__)
    detail = f"worst of {len(ratios)}: {case}; mean {np.mean(list(ratios.values())):.3f}"
    return Figure(work, peer, ratios[case], 1.1, goal, detail, True, "quality")


def road_distances(path: Path) -> Floats:
    """An OR-Library graph. Of a repeated edge, the last length holds."""
    (nodes, _, _), *edges = np.loadtxt(path, int)
    lengths = np.zeros((nodes, nodes))
    for i, j, length in edges:
        lengths[i - 1, j - 1] = lengths[j - 1, i - 1] = length
    return np.asarray(shortest_path(lengths))


def published_case(data: Path, instance: str, k: int, optimum: float) -> float:
    if instance.startswith("pmed"):
        matrix = road_distances(data / f"orlib/{instance}.txt")
        summary = summarize("k-median", np.arange(len(matrix)), k=k, metric=matrix.item)
        cost = matrix[[center["point"] for center in summary.result["centers"]]].min(axis=0).sum()
    else:
        points = columns(data / f"tsplib/{instance}.csv", "x", "y")
        cost = true_cost(summary := summarize("k-median", points, k=k), points)
    assert summary.certificate and summary.certificate.lower_bound <= optimum * (1 + 1e-5)
    assert cost <= summary.certificate.error
    return float(cost / optimum)


def k_median_quality(data: Path) -> Iterator[Figure]:
    from kmedoids import fasterpam

    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    with (data / "optima.csv").open(newline="") as file, small_blocks():
        for row in csv.DictReader(file):
            if row["problem"] == "k-median":
                instance, k = row["instance"], int(row["k"])
                family = "OR-Library graphs, by a Python metric" if instance.startswith("pmed") else instance
                ratios[family][f"{instance}, k = {k}"] = published_case(data, instance, k, float(row["value"]))
    for family, found in ratios.items():
        yield worst(f"True cost of `k-median` in blocks of 32, {family}", "published optima", found, 1.02)
    for name, points in point_sets(data).items():
        matrix = cdist(points, points).astype(np.float32)
        for k in (10, 50):
            with small_blocks(512):
                ours = true_cost(summarize("k-median", points, k=k), points)
            theirs = fasterpam(matrix, k, random_state=0, n_cpu=1).loss
            yield quality(f"True cost of `k-median`, {name}, k = {k}", "FasterPAM", ours, theirs, 1.1, 1.02)


def dead_band(seconds: Floats, values: Floats, tolerance: float) -> int:
    """The values kept where each holds until one differs from it by more than the tolerance."""
    kept, held = 1, values[0]
    for value in values.tolist():
        if abs(value - held) > tolerance:
            kept, held = kept + 1, value
    return kept


def swinging_door(seconds: Floats, values: Floats, tolerance: float) -> int:
    """The joined lines of swinging-door compression.

    Each ends on the line midway between the doors. Ending at the record itself, as historians do, would let the true
    error reach twice the tolerance.
    """
    lines, start, level, low, high, before = 1, seconds[0], values[0], -np.inf, np.inf, seconds[0]
    for time, value in zip(seconds[1:].tolist(), values[1:].tolist(), strict=True):
        slopes = (value - tolerance - level) / (time - start), (value + tolerance - level) / (time - start)
        if slopes[0] > high or slopes[1] < low:
            lines, start, level = lines + 1, before, level + (low + high) / 2 * (before - start)
            low, high = (value - tolerance - level) / (time - start), (value + tolerance - level) / (time - start)
        else:
            low, high = max(low, slopes[0]), min(high, slopes[1])
        before = time
    return lines


def series(path: Path) -> tuple[NDArray[np.int64], Floats]:
    """Seconds and values in order. Of a time that occurs twice, which no joined line could follow, the first counts."""
    times = np.loadtxt(path, "M8[s]", delimiter=",", skiprows=1, usecols=0)
    seconds, first = np.unique(times.view(np.int64), return_index=True)
    return seconds, columns(path, "value").ravel()[first]


def segments_quality(data: Path) -> Iterator[Figure]:
    """A flat piece or a joined line stores a time and a value. A line of ours stores a slope too."""
    peers = {"constant": ("dead band", dead_band, 2), "linear": ("swinging door", swinging_door, 3)}
    for path in sorted(data.glob("timeseries/*.csv")):
        seconds, values = series(path)
        tolerance = TOLERANCE * np.ptp(values)
        for shape, (name, peer, numbers) in peers.items():
            stream = streamkit.summarizer("segments", tolerance=tolerance, shape=shape)
            rows = stream.update(values, times=seconds) + stream.open_rows()
            assert np.abs(values - values_at(rows, times=seconds)).max() <= tolerance
            ours, theirs = len(rows), peer(seconds.astype(np.float64), values, tolerance)
            work = f"`segments`, {shape}, within {TOLERANCE:.0%} of the range, {path.stem}"
            detail = f"{ours:,} against {theirs:,}; stored numbers {ours * numbers:,} against {theirs * 2:,}"
            yield Figure(work, name, ours / theirs, 1, None, detail, True, "quality")


def run() -> Iterator[Figure]:
    rng = np.random.default_rng(3)
    yield v_optimal_speed("a random walk", rng.normal(size=20_000).cumsum())
    yield v_optimal_speed("white noise", rng.normal(size=20_000))
    yield from k_median_speed(rng)
    if DATA is None:
        print("STREAMKIT_DATA is unset, so the quality of v-optimal, k-median and segments on public data is left out")
        return
    yield v_optimal_quality(DATA)
    yield from segments_quality(DATA)
    yield from k_median_quality(DATA)
