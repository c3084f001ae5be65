"""Spanning trees, clusterings and neighbour graphs of a fixed set of points, which they refer to by index."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamkit_neighbors import asks
from streamkit_neighbors.asks import ABSENT
from streamkit_neighbors.forest import first_edges, join, linkage, number_by_first
from streamkit_neighbors.index import Index
from streamkit_neighbors.native import Array, entry
from streamkit_neighbors.space import Space, exact, gap, runnable
from streamkit_neighbors.tree.layout import Outline, find_hosts, label_subtrees, outline_of, weigh_subtrees

_SLACK = 3.0
_KNOWN = 6
"""The nearest points, itself among them, that each finds before Borůvka's rounds. They settle the first few."""
_NOTHING_KNOWN = np.empty((0, 0)), np.empty((0, 0), np.int64)


class SpanningTree(NamedTuple):
    """Edges in the order of (distance, i, j), with i < j."""

    edges: Array
    distances: Array


class Dendrogram(NamedTuple):
    labels: Array
    linkage: Array
    """In SciPy's format."""


class Density(NamedTuple):
    labels: Array
    """-1 is noise."""
    core: Array
    """Ascending indexes."""


class Pair(NamedTuple):
    a: int
    b: int
    distance: float


class Analyst:
    """The applications, on the points that an index holds now, in the order of their ids."""

    def __init__(self, index: Index) -> None:
        self.index = index.settled()
        self.count = count = self.index.count
        self.points = self.index.rows.points[:count]
        tree, self._outline = self.index.tree, None
        self._hosts = self._order = np.arange(count)
        """For each point, an equal one that stands for it; and those that stand for others, near ones together."""
        if tree:
            self._outline = outline = outline_of(tree)
            self._hosts, self._order = np.empty(count, np.int64), outline.rows[outline.is_node]
            find_hosts(tree.links, self._hosts)
        self._subtrees = np.zeros(tree.nodes.size if tree else 0)
        """A weight or a label for each slot, for the search at hand."""

    def knn_graph(self, k: int) -> tuple[Array, Array]:
        """The distances to each point's `k` nearest others, and their indexes, padded with infinity and -1."""
        distances, rows = (found[self._hosts] for found in self._nearest(k + 1))
        others = rows != np.arange(self.count)[:, None]
        others[others.all(axis=1), k] = False
        return distances[others].reshape(self.count, k), rows[others].reshape(self.count, k)

    @cached_property
    def spanning_tree(self) -> SpanningTree:
        twins = np.flatnonzero(self._hosts != np.arange(self.count))
        rounds = [(np.column_stack([self._hosts[twins], twins]), np.zeros(len(twins)))]
        rounds += self._boruvka(self._hosts.copy(), self._order, math.inf, self._nearest(_KNOWN))
        edges, distances = (np.concatenate(parts) for parts in zip(*rounds, strict=True))
        order = np.argsort(distances)
        if (np.diff(distances[order]) == 0).any():
            order = np.argsort(edges[:, 0] * self.count + edges[:, 1])
            order = order[np.argsort(distances[order], kind="stable")]
        return SpanningTree(edges.take(order, axis=0), distances[order])

    def single_linkage(self, clusters: int | None, distance: float | None) -> Dendrogram:
        edges, distances = self.spanning_tree
        merges = max(0, self.count - clusters) if clusters else np.count_nonzero(distances <= (distance or 0))
        labels = np.arange(self.count)
        join(labels, edges[:merges])
        return Dendrogram(number_by_first(labels), linkage(edges, distances))

    def dbscan(self, radius: float, min_points: int) -> Density:
        ask, self._subtrees[:] = asks.counting(self.points, radius, min_points), 0
        if self._outline:
            weigh_subtrees(self._outline, np.bincount(self._hosts), self._subtrees)
        self.index.answer(ask, self._order, self._subtrees, first_row=0)
        is_core = ask.rows[self._hosts] >= min_points
        labels = np.where(is_core, self._hosts, ABSENT)
        if self._outline:
            self._join_families(self._outline, labels, radius)
            # One point of each family joins most of them. The others then have little to look at.
            self._boruvka(labels, self._order[labels[self._order] == self._order], radius)
        self._boruvka(labels, self._order[is_core[self._order]], radius)
        others = self._order[~is_core[self._order]]
        border = asks.nearest(self.points, 1, radius)._replace(labels=labels, own=labels)
        self._answer_labelled(border, others)
        labels = number_by_first(labels)
        labels[others] = np.where(border.rows[others] < 0, -1, labels[border.rows[others]])
        return Density(labels[self._hosts], np.flatnonzero(is_core))

    def closest_pair(self, labels: Array) -> Pair | None:
        """The nearest two points with different labels, which count from 0."""
        if len(differing := np.flatnonzero(labels != labels[self._hosts])):
            b = differing[self._hosts[differing].argmin()]
            return Pair(int(self._hosts[b]), int(b), 0.0)
        ask = asks.nearest(self.points, 1)._replace(labels=labels, own=labels)
        ask = ask._replace(best=np.full(labels.max(initial=0) + 1, math.inf), floors=np.zeros(self.count))
        self._answer_labelled(ask, self._order)
        if not self.count or ask.distances.min() == math.inf:
            return None
        a = int(ask.distances.argmin())
        return Pair(a, int(ask.rows[a]), float(ask.distances[a]))

    def centers(self, labels: Array) -> tuple[Array, Array]:
        """For each cluster, a member near its middle, and the distance from that to the farthest member.

        Of vectors it is the one nearest to their mean; of other objects, the one most evenly between two far ones.
        """
        members = np.flatnonzero(labels >= 0)
        members = members[np.argsort(labels[members], kind="stable")]
        owners = labels[members]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))

        def distances_to(points: Array, chosen: Array) -> Array:
            found = np.empty(len(members))
            runnable(_measure, self.index.space)(self.index.space, self.points, members, points, chosen[owners], found)
            return found

        def least(values: Array) -> Array:
            best = np.flatnonzero(values == np.minimum.reduceat(values, starts)[owners])
            chosen: Array = members[best[np.searchsorted(best, starts)]]
            return chosen

        if not len(members):
            return members, np.empty(0)
        if callable(self.index.space):
            to_one_end = distances_to(self.points, least(-distances_to(self.points, members[starts])))
            centers = least(np.maximum(to_one_end, distances_to(self.points, least(-to_one_end))))
        else:
            means = np.add.reduceat(self.points[members], starts) / np.bincount(owners)[:, None]
            centers = least(distances_to(means, np.arange(len(starts))))
        return centers, np.maximum.reduceat(distances_to(self.points, centers), starts)

    def _nearest(self, k: int) -> tuple[Array, Array]:
        """Only the points that stand for others get their answer."""
        ask = asks.nearest(self.points, k)
        self.index.answer(ask, self._order, first_row=0)
        return ask.distances.reshape(-1, k), ask.rows.reshape(-1, k)

    def _answer_labelled(self, ask: asks.Ask, order: Array) -> None:
        if not len(order):
            return
        if outline := self._outline:
            label_subtrees(outline, ask.labels, np.empty((len(outline.rows), 2), np.int32), self._subtrees)
        self.index.answer(ask, order, self._subtrees, first_row=0)

    def _join_families(self, outline: Outline, labels: Array, radius: float) -> None:
        """Joins core points to their parents where that is near enough, which spares most rounds."""
        children, parents = self._order, outline.rows[outline.parents[outline.is_node]]
        found = np.empty(len(children))
        runnable(_measure, self.index.space)(self.index.space, self.points, children, self.points, parents, found)
        near = (found <= radius) & (labels[children] != ABSENT) & (labels[parents] != ABSENT)
        join(labels, np.column_stack([children[near], parents[near]]))

    def _boruvka(
        self, labels: Array, active: Array, radius: float, known: tuple[Array, Array] = _NOTHING_KNOWN
    ) -> list[tuple[Array, Array]]:
        """Joins components, in `labels`, by their shortest edges from `active` points. Gives the edges of each round.

        A point searches again only when its nearest outsider, and all its `known` nearest, have joined it, and what it
        has learnt leaves it a chance.
        """
        ask = asks.nearest(self.points, 1)._replace(labels=labels, own=labels)
        ask = ask._replace(best=np.empty(self.count), floors=np.zeros(self.count), slack=_SLACK)
        ask.rows[:] = -1
        rounds = []
        searchers, edges, lengths = np.empty_like(active), np.empty((self.count, 2), np.int64), np.empty(self.count)
        ascending = np.sort(active)  # which reads the arrays in runs
        while len(active):
            _recall(ask, ascending, float(radius), *known)
            count = _list_searchers(ask, active, float(radius), searchers)
            self._answer_labelled(ask, searchers[:count])
            count = first_edges(ask, ascending, edges, lengths)
            joined = join(labels, edges[:count])
            rounds.append((edges[:count][joined], lengths[:count][joined]))
            if radius < math.inf:
                active, ascending = (rows[ask.floors[rows] <= radius] for rows in (active, ascending))
            if not count or (labels[ascending] == labels[ascending[0]]).all():
                break
        return rounds


@entry
def _recall(ask: asks.Ask, active: Array, radius: float, distances: Array, nearest: Array) -> None:
    """Starts each component's bound from the answers that still hold, and from the points' known nearest."""
    labels = ask.labels
    for row in active:
        ask.best[labels[row]] = radius
    for row in active:
        if ask.rows[row] < 0 or labels[ask.rows[row]] == labels[row]:
            ask.rows[row] = -1
            for at in range(nearest.shape[1]):
                if nearest[row, at] < 0 or distances[row, at] < ask.floors[row]:
                    continue
                ask.floors[row] = distances[row, at]
                if labels[nearest[row, at]] != labels[row]:
                    ask.distances[row], ask.rows[row] = distances[row, at], nearest[row, at]
                    break
        if ask.rows[row] >= 0:
            ask.best[labels[row]] = min(ask.best[labels[row]], ask.distances[row])


@entry
def _list_searchers(ask: asks.Ask, active: Array, radius: float, searchers: Array) -> int:
    count = 0
    for row in active:
        if ask.rows[row] < 0 and ask.floors[row] <= ask.best[ask.labels[row]]:
            ask.distances[row], ask.rows[row] = min(radius, ask.best[ask.labels[row]] * ask.slack), asks.NOBODY
            searchers[count] = row
            count += 1
    return count


@entry
def _measure(space: Space, a: Array, these: Array, b: Array, those: Array, found: Array) -> None:
    for at in range(len(found)):
        found[at] = exact(space, a, these[at], b, those[at], gap(space, a, these[at], b, those[at]))
