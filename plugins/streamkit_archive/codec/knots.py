"""Finds joined straight lines that stay near all values and take few bits. Their knots lie on a grid of levels.

Fewest lines is not fewest bits, so the search keeps, for each knot that it can reach, the cheapest way there. A full
search would draw lines from every knot. This one goes in rounds, and draws them from a few promising ones.
"""

import numpy as np

from streamkit_archive.codec.fitting import rough_log2
from streamkit_archive.codec.native import Floats, Integers, inner, int64, lean

LEVELS = 3
"""The number of levels within twice the tolerance."""
_REACH = LEVELS / 2
_SLOTS = 4
"""A knot is numbered `position * _SLOTS + slot`, where the slot counts from the lowest level near its value."""
_BANDS = 4
_STARTS = 2 * _BANDS + 1


@lean
def _lowest(height: float) -> int:
    return int64(np.ceil(height - _REACH))


@lean
def _search(heights: Floats, budget: float, costs: Floats, parents: Integers, starts: Integers, scores: Floats) -> int:
    """Returns the cheapest knot at the last position, or -1."""
    count, reached, spent = len(heights), 0, 0.0
    for i in range(len(costs)):
        costs[i] = np.inf
    for i in range(_STARTS):
        starts[i] = i if i < LEVELS else -1
        if i < LEVELS:
            costs[i], parents[i] = 0.0, -1
    cheapest = 0
    while reached < count - 1:
        before = reached
        for start in starts:
            if start >= 0:
                reached = max(reached, _draw(heights, start, before, costs, parents))
        if reached == before:
            return -1
        cheapest = reached * _SLOTS
        for knot in range(cheapest + 1, cheapest + _SLOTS):
            if costs[knot] < costs[cheapest]:
                cheapest = knot
        # The margin lets a busy start pass, and shrinks to nothing at the end.
        if costs[cheapest] > budget * (reached + (count - reached) / 8) / count + 64:
            return -1
        # The next round starts from the furthest knot, and from the best odd and even level in each of some bands.
        # The bands narrow towards the front. A knot is as good as its cost less the worth of its position.
        worth, spent = max(costs[cheapest] - spent, 4.0) / (reached - before), costs[cheapest]
        for i in range(_STARTS):
            starts[i], scores[i] = -1, np.inf
        starts[_STARTS - 1], last = cheapest, reached
        for band in range(_BANDS):
            first = max(before, min(last - 1, reached - ((reached - before) * (band + 1) * (band + 2)) // 30))
            for knot in range((first + 1) * _SLOTS, (last + 1) * _SLOTS):
                if costs[knot] < np.inf and knot != cheapest:
                    i = 2 * band + (_lowest(heights[knot // _SLOTS]) + knot & 1)
                    score = costs[knot] - worth * (knot // _SLOTS)
                    if score < scores[i]:
                        starts[i], scores[i] = knot, score
            last = first
    return cheapest


@lean
def _draw(heights: Floats, start: int, before: int, costs: Floats, parents: Integers) -> int:
    """Draws every line that fits from the knot `start` to a knot beyond `before`. Returns the furthest position."""
    origin, furthest = start // _SLOTS, 0
    level = _lowest(heights[origin]) + start % _SLOTS
    least, most = -np.inf, np.inf
    for at in range(origin + 1, len(heights)):
        run, rise = float(at - origin), heights[at] - level
        inverse = 1 / run
        least, most = max(least, (rise - _REACH) * inverse), min(most, (rise + _REACH) * inverse)
        if least > most:
            break
        step, top = np.ceil(least * run), most * run
        if at > before and step <= top:
            base, lowest = costs[start] + 3 + rough_log2(run), np.ceil(heights[at] - _REACH) - level
            while step <= top:
                slot, cost = int64(step - lowest), base + 1.5 * rough_log2(1 + abs(step))
                if 0 <= slot < _SLOTS and cost < costs[at * _SLOTS + slot]:
                    costs[at * _SLOTS + slot], parents[at * _SLOTS + slot], furthest = cost, start, at
                step += 1
    return furthest


@inner
def find_knots(heights: Floats, budget: float, positions: Integers, levels: Integers) -> int:
    """Fills in the knots for values in units of levels, and returns their number.

    Returns 0 as soon as the lines seem to take more than `budget` bits.
    """
    count = len(heights)
    costs, parents = np.empty(count * _SLOTS), np.empty(count * _SLOTS, np.int64)
    starts, scores = np.empty(_STARTS, np.int64), np.empty(_STARTS)
    knot = _search(heights, budget, costs, parents, starts, scores)
    found = 0
    while knot >= 0:
        positions[found], levels[found] = knot // _SLOTS, _lowest(heights[knot // _SLOTS]) + knot % _SLOTS
        knot, found = parents[knot], found + 1
    for i in range(found // 2):
        j = found - 1 - i
        positions[i], positions[j], levels[i], levels[j] = positions[j], positions[i], levels[j], levels[i]
    return found
