"""Keeps each slot's bound true of all that lies below it: a reach, or in a box tree a box."""

import math

import numpy as np

from streamkit.distances.native import inlined, int64
from streamkit.distances.simd import above, larger, least, most, smaller, where
from streamkit_neighbors.space import Space, reduced
from streamkit_neighbors.tree.blocks import (
    AXIS,
    EMPTY,
    HIGH,
    LOW,
    PASSAGE,
    PLACE,
    Tree,
    by_tree,
    column,
    has_third_axis,
    node_at,
    up_from,
    words_at,
)


@inlined
def _lane(slot: int, word: int) -> tuple[np.uint64, np.uint64]:
    """The index in `Tree.blocks` of a slot's own word, among the four that begin at `word`."""
    return np.uint64(slot >> 2), np.uint64(word + (slot & 3))


def _keep_distance(tree: Tree, slot: int, apart: float) -> None:
    node_at(tree.blocks, slot)["distance"] = apart


def _keep_nothing(tree: Tree, slot: int, apart: float) -> None:
    pass


set_distance = by_tree(_keep_distance, _keep_nothing)
"""Notes a slot's distance to a new parent."""


def _keep_coordinates(tree: Tree, slot: int, apart: float) -> None:
    row, width = node_at(tree.blocks, slot)["row"], tree.points.shape[1]
    for axis in range(max(2, width)):
        tree.blocks[_lane(slot, PLACE + AXIS * axis)] = tree.points[row, axis] if axis < width else 0.0


place = by_tree(_keep_distance, _keep_coordinates)
"""Puts a slot where its row's point is, which is `apart` from its parent."""


def _empty_ball(tree: Tree, slot: int) -> None:
    node_at(tree.blocks, slot)["reach"] = 0


def _empty_box(tree: Tree, slot: int) -> None:
    for axis in range(0, AXIS * (2 + has_third_axis(tree)), AXIS):
        tree.blocks[_lane(slot, LOW + axis)], tree.blocks[_lane(slot, HIGH + axis)] = math.inf, -math.inf


bound_nothing = by_tree(_empty_ball, _empty_box)


@inlined
def _lift(tree: Tree, up: int, level: int) -> bool:
    """Raises a passage's level to this, and says whether it was lower."""
    node = node_at(tree.blocks, up)
    was_lower, node["level"] = node["level"] < level, max(node["level"], level)
    return bool(was_lower)


def _raise_balls(space: Space, tree: Tree, slot: int, steps: int) -> int:
    start = node_at(tree.blocks, slot)
    apart, is_known, measured = start["distance"], True, 0
    while slot >> 2 and steps:
        slot, steps = up_from(tree, slot >> 2), steps - 1
        node = node_at(tree.blocks, slot)
        if not is_known:
            apart = reduced(space, tree.points, int64(start["row"]), tree.points, int64(node["row"]))
        measured, is_known = measured + (not is_known), node["state"] == PASSAGE
        node["reach"] = max(node["reach"], apart + start["reach"])
        _lift(tree, slot, start["level"] + 1)
    return measured


@inlined
def _widen(tree: Tree, up: int, slot: int, axis: int) -> bool:
    blocks = tree.blocks
    at, low, high = blocks[_lane(slot, PLACE + axis)], blocks[_lane(slot, LOW + axis)], blocks[_lane(slot, HIGH + axis)]
    low, old_low = min(at, low), blocks[_lane(up, LOW + axis)]
    high, old_high = max(at, high), blocks[_lane(up, HIGH + axis)]
    blocks[_lane(up, LOW + axis)], blocks[_lane(up, HIGH + axis)] = min(low, old_low), max(high, old_high)
    return bool((low < old_low) | (high > old_high))


def _raise_boxes(space: Space, tree: Tree, slot: int, steps: int) -> int:
    """Boxes are nested, so the first that holds the subtree ends the climb."""
    up, level, grew = slot, node_at(tree.blocks, slot)["level"] + 1, True
    while grew and up >> 2 and steps:
        up, steps = up_from(tree, up >> 2), steps - 1
        grew = _widen(tree, up, slot, 0) | _widen(tree, up, slot, AXIS) | _lift(tree, up, level)
        if has_third_axis(tree):
            grew |= _widen(tree, up, slot, 2 * AXIS)
    return 0


raise_bounds = by_tree(_raise_balls, _raise_boxes)
"""Makes the bounds hold for a slot's subtree, so many steps up, or up to the root for -1."""


def _tighten_balls(tree: Tree, block: int) -> None:
    while block:
        farthest = column(tree.blocks, block, "distance") + column(tree.blocks, block, "reach")
        reach = most(where(above(column(tree.blocks, block, "state"), EMPTY), farthest, 0.0))
        up = up_from(tree, block)
        if node_at(tree.blocks, up)["reach"] <= reach:
            break
        node_at(tree.blocks, up)["reach"], block = reach, up >> 2


@inlined
def _fit(tree: Tree, up: int, block: int, nodes: int, ways: int, axis: int) -> bool:
    blocks, places = tree.blocks, words_at(tree.blocks, block, PLACE + axis)
    low = least(smaller(where(nodes, places, math.inf), where(ways, words_at(blocks, block, LOW + axis), math.inf)))
    high = most(larger(where(nodes, places, -math.inf), where(ways, words_at(blocks, block, HIGH + axis), -math.inf)))
    shrinks = (low > blocks[_lane(up, LOW + axis)]) | (high < blocks[_lane(up, HIGH + axis)])
    blocks[_lane(up, LOW + axis)], blocks[_lane(up, HIGH + axis)] = low, high
    return bool(shrinks)


def _tighten_boxes(tree: Tree, block: int) -> None:
    shrank = True
    while shrank and block:
        up = up_from(tree, block)
        nodes = above(column(tree.blocks, block, "state"), PASSAGE)
        ways = above(column(tree.blocks, block, "below"), 0.0)
        shrank = _fit(tree, up, block, nodes, ways, 0) | _fit(tree, up, block, nodes, ways, AXIS)
        if has_third_axis(tree):
            shrank |= _fit(tree, up, block, nodes, ways, 2 * AXIS)
        block = up >> 2


tighten = by_tree(_tighten_balls, _tighten_boxes)
"""Lowers the bounds above a block, as far as what is stored proves it."""
