"""The hard inputs of the paper's Theorems 6 to 9. Alice's state reaches Bob through `dump` and `restore`."""

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

import streamkit
from tests.streamstrap.driving import fed, use_tiny_blocks


@pytest.fixture(autouse=True)
def tiny_blocks(monkeypatch):
    use_tiny_blocks(monkeypatch, room=2)


def bob(message, records, **metric):
    stream = streamkit.restore(message, **metric)
    stream.update(records)
    return stream.summary()


def test_theorem_6_the_error_of_two_buckets_reveals_any_hidden_bit(rng):
    n = 24
    bits = rng.random(n) < 0.5
    values = np.r_[0, n + 1 + np.flatnonzero(bits)]
    message = fed("max-error", {"buckets": 2, "epsilon": 1 / (4 * n)}, values).dump()
    read = [bob(message, [2 * (n + j)]).certificate.error >= (n + j) / 2 for j in range(1, n + 1)]
    assert read == bits.tolist()


def test_theorem_7_the_extremes_of_the_buckets_reveal_any_hidden_bit(rng):
    t, r, primes = 16, 3, [17, 19, 23, 29, 31]
    marks = sorted(mark for prime in primes for mark in range(prime, 2 * r * t, prime))
    gaps = dict(zip(marks, rng.choice([0.25, 0.5], len(marks)), strict=True))
    values = np.array([0.25] + [mark + side * gaps[mark] for mark in marks for side in (-1, 1)])
    message = fed("max-error", {"buckets": 2 * r, "epsilon": 1 / (20 * t)}, values).dump()
    read = {}
    for prime in primes:
        rest = [
            mark + side for mark in range(prime, 2 * r * prime, prime) if mark > marks[-1] for side in (-0.25, 0.25)
        ]
        buckets = bob(message, [*rest, 2 * r * prime - 0.25]).result["buckets"]
        read |= {number * prime: number * prime - bucket["max"] for number, bucket in enumerate(buckets, 1)}
    assert {mark: read[mark] for mark in marks} == gaps


def grid_metric(t, r, j):
    """Theorem 8's grid of t rows and r columns, then a hub for each column and each row past j, then j far points.

    The paper leaves the distances among hubs open. They are the shortest paths, which must shorten no stated one.
    """
    row, column = np.repeat(np.arange(1, t + 1), r), np.tile(np.arange(r), t)
    in_column = 3 / 2 + np.maximum(row, row[:, None]) / (2 * t)
    grid = np.where(row == row[:, None], 3 / 2, np.where(column == column[:, None], in_column, 9 / 4))
    to_own_column = np.where(row <= j, 3 / 4 + j / (4 * t), 3 / 2 + row / (2 * t))
    column_hubs = np.where(column == np.arange(r)[:, None], to_own_column, 9 / 4)
    row_hubs = np.where(row == np.arange(j + 1, t + 1)[:, None], 3 / 4, 9 / 4)
    stated = np.vstack([grid, column_hubs, row_hubs])
    np.fill_diagonal(stated, 0)
    matrix = np.full((len(stated) + j,) * 2, 10.0)
    matrix[: len(stated), : t * r] = stated
    np.fill_diagonal(matrix, 0)
    matrix = shortest_path(matrix, directed=False)
    assert np.array_equal(matrix[: len(stated), : t * r], stated)
    return matrix


@pytest.mark.parametrize("j", [9, 12, 15])
def test_theorem_8_the_certificate_holds_whichever_row_the_adversary_picks(j):
    t, r = 16, 2
    matrix, epsilon = grid_metric(t, r, j), 1 / (8 * t)
    best = 3 / 4 + j / (4 * t)  # with the hubs and the far points as centers
    assert matrix[t * r :].min(axis=0).max() == best

    def metric(a, b):
        return matrix[a, b]

    message = fed("k-center", {"k": t + r, "epsilon": epsilon, "metric": metric}, range(t * r)).dump()
    summary = bob(message, range(t * r, len(matrix)), metric=metric)
    reach = matrix[[center["point"] for center in summary.result["centers"]]]
    assert (reach <= [[center["radius"]] for center in summary.result["centers"]]).any(axis=0).all()
    assert summary.certificate.lower_bound <= best
    assert summary.certificate.ratio <= 2 + epsilon


def test_theorem_9_a_small_state_cannot_beat_two_and_never_claims_to(rng):
    present = np.flatnonzero(rng.random(400) < 0.5).tolist()

    def metric(a, b):
        """Alice's points are 1 apart. Bob's point ~j is 1 from her point j, and 2 from the others."""
        return 0 if a == b else 2 if min(a, b) < 0 and max(a, b) != ~min(a, b) else 1

    message = fed("k-center", {"k": 1, "metric": metric}, present).dump()
    fooled = 0
    for j in range(0, 400, 10):
        summary, best = bob(message, [~j], metric=metric), 1 if j in present else 2
        (center,) = summary.result["centers"]
        error = max(metric(center["point"], point) for point in [*present, ~j])
        assert summary.certificate.lower_bound <= best <= error <= summary.certificate.error
        assert summary.certificate.ratio <= 2.1
        fooled += error == 2 * best
    assert fooled
