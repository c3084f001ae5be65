"""Union-find, and what is built with it."""

import math

import numpy as np

from streamkit_neighbors.asks import ABSENT, Ask
from streamkit_neighbors.native import Array, entry, inlined


@inlined
def _root(parents: Array, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


def join(labels: Array, edges: Array) -> Array:
    """Joins components, each labelled by its lowest member, and says which edges joined two."""
    joined = np.empty(len(edges), bool)
    _join(labels, edges, joined)
    return joined


@entry
def _join(labels: Array, edges: Array, joined: Array) -> None:
    for at in range(len(edges)):
        a, b = _root(labels, edges[at, 0]), _root(labels, edges[at, 1])
        labels[max(a, b)], joined[at] = min(a, b), a != b
    for item in range(len(labels)):
        if labels[item] != ABSENT:
            labels[item] = labels[labels[item]]


def number_by_first(labels: Array) -> Array:
    """Labels from 0, in the order of the components' lowest members."""
    numbers = np.cumsum(labels == np.arange(len(labels))) - 1
    return np.where(labels == ABSENT, ABSENT, numbers[labels])


@entry
def first_edges(ask: Ask, active: Array, edges: Array, lengths: Array) -> int:
    """Lists each component's first edge in the order of (distance, i, j), in which ties can make no cycle.

    It also notes what each point has learnt: no outsider is nearer than its own, or else than its component's.
    """
    for label in range(len(lengths)):
        lengths[label] = math.inf
    for row in active:
        label, other = ask.labels[row], ask.rows[row]
        if other < 0:
            ask.floors[row] = max(ask.floors[row], np.nextafter(ask.best[label], math.inf))
            continue
        ask.floors[row] = ask.distances[row]
        edge = ask.distances[row], min(row, other), max(row, other)
        if edge < (lengths[label], edges[label, 0], edges[label, 1]):
            lengths[label], edges[label, 0], edges[label, 1] = edge
    count = 0
    for label in range(len(lengths)):
        if lengths[label] < math.inf:
            lengths[count], edges[count, 0], edges[count, 1] = lengths[label], edges[label, 0], edges[label, 1]
            count += 1
    return count


def linkage(edges: Array, distances: Array) -> Array:
    """SciPy's linkage matrix, from a spanning tree's sorted edges."""
    merges = np.empty((len(edges), 4))
    _merge(edges, distances, np.arange(2 * len(edges) + 1), merges)
    return merges


@entry
def _merge(edges: Array, distances: Array, parents: Array, merges: Array) -> None:
    leaves = len(edges) + 1
    for at in range(len(edges)):
        a, b = _root(parents, edges[at, 0]), _root(parents, edges[at, 1])
        parents[a] = parents[b] = leaves + at
        size = (1 if a < leaves else merges[a - leaves, 3]) + (1 if b < leaves else merges[b - leaves, 3])
        merges[at, 0], merges[at, 1], merges[at, 2], merges[at, 3] = min(a, b), max(a, b), distances[at], size
