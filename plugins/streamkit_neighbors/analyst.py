"""Spanning trees, clusterings and neighbour graphs of a fixed set of points, which they refer to by index."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamkit.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from streamkit.distances.native import Array, entry
from streamkit_neighbors.forest import Known, first_edges, join, linkage, number_by_first, ready_searchers, start_round
from streamkit_neighbors.hierarchy import select_clusters
from streamkit_neighbors.index import Index
from streamkit_neighbors.queries import ABSENT, QueryBatch, counting, nearest
from streamkit_neighbors.space import SHRINK, TINY, Space, exact, reduced, runnable
from streamkit_neighbors.store import embedded
from streamkit_neighbors.tree.layout import Outline, find_representatives, label_subtrees, outline_of, weigh_subtrees

_SLACK = 3.0
_KNOWN, _MOST_KNOWN = 6, 16
"""Each point finds this many nearest, itself among them, before Borůvka's rounds. They settle the first few rounds."""
_SCOUTED = 32
"""One scout serves this many searchers that follow each other in the tree."""
_NORMS = (EUCLIDEAN, MANHATTAN, CHEBYSHEV)
"""The metrics whose rounding errors are relative, so that `SHRINK` covers them in the triangle inequality."""
_ANSWERS_AT_ONCE = 2**22
_NO_CORES = np.empty(0)


class SpanningTree(NamedTuple):
    """A minimum spanning tree. Its edges are in the order of (distance, i, j), with i < j."""

    edges: Array
    distances: Array


class Dendrogram(NamedTuple):
    """The result of single linkage: flat clusters, and all merges."""

    labels: Array
    linkage: Array
    """The merges, in SciPy's format."""


class Density(NamedTuple):
    """The result of DBSCAN."""

    labels: Array
    """The label -1 is noise."""
    core: Array
    """The indexes of the core points, ascending."""


class Hierarchy(NamedTuple):
    """The result of HDBSCAN."""

    labels: Array
    """The label -1 is noise."""
    probabilities: Array
    """How strongly each point belongs to its cluster, from 0 to 1, as in scikit-learn."""


class Pair(NamedTuple):
    """Two points, by index, and their distance."""

    a: int
    b: int
    distance: float


class Analyst:
    """Analyses the points that an index holds now, from the id `first_id` on, in the order of their ids."""

    def __init__(self, index: Index, first_id: int = 0) -> None:
        self.index = index.settled(first_id)
        self.count = count = len(self.index)
        backend, self._outline = self.index.planner.tree, None
        tree = backend.tree if backend else None
        self.points = tree.points[:count] if tree else embedded(self.index.space, self.index.store.points[:count])
        self._rows = np.arange(count)
        self._representatives = self._order = self._rows
        """For each point, an equal one that represents it; and all representatives, with near ones together."""
        if tree:
            self._outline = outline = outline_of(tree)
            self._representatives, self._order = np.empty(count, np.int64), outline.rows[outline.is_node]
            find_representatives(tree.links, self._representatives)
        self._subtrees = np.zeros(tree.nodes.size if tree else 0)
        """A weight or a label for each slot, for the search at hand."""

    def knn_graph(self, k: int) -> tuple[Array, Array]:
        """The distances to each point's `k` nearest others, and their indexes, padded with infinity and -1."""
        distances, rows = (found[self._representatives] for found in self._nearest(k + 1, k + 1)[:2])
        others = rows != np.arange(self.count)[:, None]
        others[others.all(axis=1), k] = False
        return distances[others].reshape(self.count, k), rows[others].reshape(self.count, k)

    @cached_property
    def spanning_tree(self) -> SpanningTree:
        edges, distances = self._spanning_edges(Known.of(*self._nearest(_KNOWN, _KNOWN)[:2]), _NO_CORES)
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

    def hdbscan(self, min_cluster_size: int, min_points: int) -> Hierarchy:
        if self.count < max(min_points, 2 * min_cluster_size):
            return Hierarchy(np.full(self.count, -1), np.zeros(self.count))
        distances, rows, cores = self._nearest(min(max(min_points, _KNOWN), _MOST_KNOWN), min_points)
        edges, lengths = self._spanning_edges(Known.of(distances, rows), cores[self._representatives])
        order = np.argsort(lengths)
        return Hierarchy(*select_clusters(linkage(edges.take(order, axis=0), lengths[order]), min_cluster_size))

    def dbscan(self, radius: float, min_points: int) -> Density:
        batch, self._subtrees[:] = counting(self.points, radius, min_points), 0
        if self._outline:
            weigh_subtrees(self._outline, np.bincount(self._representatives), self._subtrees)
        self._search(batch._replace(subtrees=self._subtrees), self._order)
        is_core = batch.rows[self._representatives] >= min_points
        labels = np.where(is_core, self._representatives, ABSENT)
        if self._outline:
            self._join_families(self._outline, labels, radius)
            # One point of each family joins most of them. The others then have little to look at.
            self._boruvka(labels, self._order[labels[self._order] == self._order], radius)
        self._boruvka(labels, self._order[is_core[self._order]], radius)
        others = self._order[~is_core[self._order]]
        border = nearest(self.points, 1, radius)._replace(labels=labels, own=labels)
        self._answer_labelled(border, others)
        labels = number_by_first(labels)
        labels[others] = np.where(border.rows[others] < 0, -1, labels[border.rows[others]])
        return Density(labels[self._representatives], np.flatnonzero(is_core))

    def closest_pair(self, labels: Array) -> Pair | None:
        """The nearest two points with different labels, which count from 0."""
        if len(differing := np.flatnonzero(labels != labels[self._representatives])):
            b = differing[self._representatives[differing].argmin()]
            return Pair(int(self._representatives[b]), int(b), 0.0)
        batch = nearest(self.points, 1)._replace(labels=labels, own=labels)
        batch = batch._replace(best=np.full(labels.max(initial=0) + 1, math.inf), floors=np.zeros(self.count))
        self._answer_labelled(batch, self._order)
        if not self.count or batch.distances.min() == math.inf:
            return None
        a = int(batch.distances.argmin())
        return Pair(a, int(batch.rows[a]), float(batch.distances[a]))

    def centers(self, labels: Array) -> tuple[Array, Array]:
        """For each cluster, a member near its middle, and the distance from that to the farthest member.

        Among vectors it is the nearest to their mean. Among other objects it lies most evenly between two far ones.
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

    def _nearest(self, k: int, rank: int) -> tuple[Array, Array, Array]:
        """For each representative: the distances and rows of its `k` nearest, and the distance of its `rank`-th."""
        if rank <= k:
            self._search(batch := nearest(self.points, k), self._order)
            distances = batch.distances.reshape(-1, k)
            return distances, batch.rows.reshape(-1, k), distances[:, rank - 1]
        distances, rows, ranked = np.empty((self.count, k)), np.empty((self.count, k), np.int64), np.empty(self.count)
        for part in np.array_split(self._order, math.ceil(len(self._order) * rank / _ANSWERS_AT_ONCE)):
            self.index.search(batch := nearest(self.points[part], rank)._replace(stored_at=part, is_presorted=True))
            found = batch.distances.reshape(-1, rank)
            distances[part], rows[part], ranked[part] = found[:, :k], batch.rows.reshape(-1, rank)[:, :k], found[:, -1]
        return distances, rows, ranked

    def _search(self, batch: QueryBatch, order: Array) -> None:
        """Answers a batch whose queries are the points themselves."""
        self.index.search(batch._replace(stored_at=self._rows, is_presorted=True), order)

    def _spanning_edges(self, known: Known, cores: Array) -> tuple[Array, Array]:
        """The edges of a minimum spanning tree and their lengths: under mutual reachability, if there are `cores`."""
        duplicates = np.flatnonzero(self._representatives != self._rows)
        lengths = cores[duplicates] if len(cores) else np.zeros(len(duplicates))
        rounds = [(np.column_stack([self._representatives[duplicates], duplicates]), lengths)]
        rounds += self._boruvka(self._representatives.copy(), self._order, math.inf, known, cores)
        edges, lengths = (np.concatenate(parts) for parts in zip(*rounds, strict=True))
        return edges, lengths

    def _answer_labelled(self, batch: QueryBatch, order: Array) -> None:
        if not len(order):
            return
        if outline := self._outline:
            label_subtrees(outline, batch.labels, np.empty((len(outline.rows), 2), np.int32), self._subtrees)
        self._search(batch._replace(subtrees=self._subtrees), order)

    def _join_families(self, outline: Outline, labels: Array, radius: float) -> None:
        """Joins core points to their parents where that is near enough, which spares most rounds."""
        children, parents = self._order, outline.rows[outline.parents[outline.is_node]]
        found = np.empty(len(children))
        runnable(_measure, self.index.space)(self.index.space, self.points, children, self.points, parents, found)
        near = (found <= radius) & (labels[children] != ABSENT) & (labels[parents] != ABSENT)
        join(labels, np.column_stack([children[near], parents[near]]))

    def _boruvka(
        self,
        labels: Array,
        active: Array,
        radius: float,
        known: Known | None = None,
        cores: Array = _NO_CORES,
    ) -> list[tuple[Array, Array]]:
        """Joins components, in `labels`, by their shortest edges from `active` points. Returns each round's edges.

        A point searches again only when its nearest outsider, and all its `known` nearest, have joined it, and what it
        has learnt leaves it a chance.
        """
        batch = nearest(self.points, 1)._replace(labels=labels, own=labels)
        floors = cores.copy() if len(cores) else np.zeros(self.count)
        batch = batch._replace(best=np.empty(self.count), floors=floors, slack=_SLACK, cores=cores)
        batch.rows[:] = -1
        rounds = []
        known = known or Known.of(np.empty((self.count, 0)), np.empty((self.count, 0), np.int64))
        edges, lengths = np.empty((self.count, 2), np.int64), np.empty(self.count)
        ascending = np.sort(active)  # This order reads the arrays in runs.
        while len(active):
            start_round(batch, ascending, float(radius), known)
            ready_searchers(batch, ascending, float(radius), is_searcher := np.zeros(self.count, bool))
            searchers = active.compress(is_searcher.take(active))
            if radius == math.inf and len(searchers) > self.count // 4 and self.index.space in _NORMS:
                self._raise_floors(batch, searchers)
            self._answer_labelled(batch, searchers)
            count = first_edges(batch, ascending, edges, lengths)
            joined = join(labels, edges[:count])
            rounds.append((edges[:count].compress(joined, axis=0), lengths[:count].compress(joined)))
            if radius < math.inf:
                active, ascending = (rows[batch.floors[rows] <= radius] for rows in (active, ascending))
            if not count or (labels[ascending] == labels[ascending[0]]).all():
                break
        return rounds

    def _raise_floors(self, batch: QueryBatch, searchers: Array) -> None:
        """Lets a few scouts find their nearest outsiders, which spares most searches from deep within a component.

        By the triangle inequality, an outsider is nearer to a scout's neighbour by at most their distance.
        """
        labels, scouted = batch.labels, nearest(self.points, 1)._replace(labels=batch.labels, own=batch.labels)
        self._answer_labelled(scouted, searchers[::_SCOUTED].copy())
        scouts, apart = searchers[::_SCOUTED].repeat(_SCOUTED)[: len(searchers)], np.empty(len(searchers))
        _measure(self.index.space, self.points, searchers, self.points, scouts, apart)
        floors = np.where(labels[scouts] == labels[searchers], scouted.distances[scouts] * SHRINK - apart - TINY, 0)
        batch.floors[searchers] = np.maximum(batch.floors[searchers], floors)


@entry
def _measure(space: Space, a: Array, these: Array, b: Array, those: Array, found: Array) -> None:
    for at in range(len(found)):
        found[at] = exact(space, a, these[at], b, those[at], reduced(space, a, these[at], b, those[at]))
