"""The loops of `segments`.

The open segment always holds a line, as the two doubles that would be written, with a proven bound on its error. A
record that the line misses calls for the best line through the segment's convex hulls; if that misses too, no line
fits, and the segment ends.

A hull is an array of rows `_X`, `_Y`, `_BULGE`. The lower one is stored upside down, so that both are upper hulls.
`_BULGE` is how far forgotten records may rise above the edge that ends at the vertex, through rounding or thinning.
"""

import numpy as np
from numpy.typing import NDArray

from streamkit.api import SECOND, kernel
from streamkit_histograms.silence_kernels import is_silence, length

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

FIRST, LAST, FIRST_TIME, LAST_TIME = range(4)
GAP, GAP_START, GAP_END, ORIGIN, ORIGIN_TIME = range(4, 9)
"""A segment's integers. Its longest gap follows `GAP` of its records. The series has been seen since `ORIGIN`."""
VALUE, SLOPE, ERROR, LOW, HIGH, BLUR = range(6)
"""A segment's floats. `BLUR` is the relative rounding of its records' seconds."""
_X, _Y, _BULGE = range(3)
_ROUNDING = 2.0**-50
_SMALLEST = 2e-323


@kernel(_nrt=False)
def _lost(a: float, b: float) -> float:
    """The true `a - b` less the computed one (Knuth's two-sum)."""
    difference = a - b
    seen = a - difference
    return (a - (difference + seen)) + (seen - b)


@kernel(_nrt=False)
def _exact_product(a: float, b: float) -> bool:
    """Whether `a * b` is not rounded (Dekker's product)."""
    a_high, b_high = a * 134217729.0, b * 134217729.0
    a_high, b_high = a_high - (a_high - a), b_high - (b_high - b)
    a_low, b_low = a - a_high, b - b_high
    lost = a_low * b_low - (((a * b - a_high * b_high) - a_low * b_high) - a_high * b_low)
    return a == 0 or b == 0 or (lost == 0 and abs(a * b) > 1e-270)


@kernel(_nrt=False)
def _above(a: float, b: float) -> float:
    """`a - b`, rounded up."""
    return np.nextafter(a - b, np.inf) if _lost(a, b) > 0 else a - b


@kernel(_nrt=False)
def _miss(x: float, y: float, value: float, slope: float, blur: float) -> float:
    """At least how far `y` lies above the line, both in truth and as doubles compute it."""
    rise = slope * x
    fitted = value + rise
    if not blur and _exact_product(slope, x) and not _lost(value, -rise):
        return _above(y, fitted)
    return (y - fitted) + _ROUNDING * (abs(y) + abs(value) + abs(rise)) + _SMALLEST


@kernel(_nrt=False)
def _bulge(hull: Floats, a: int, b: int, x: float, y: float, bulge: float) -> tuple[float, bool]:
    """The bulge of an edge from vertex `a` to (x, y) that skips vertex `b`, and whether `b` is surely above it."""
    run, rise = hull[b, _X] - hull[a, _X], hull[b, _Y] - hull[a, _Y]
    next_run, next_rise = x - hull[b, _X], y - hull[b, _Y]
    left, right = rise * next_run, next_rise * run
    doubt = _ROUNDING * (abs(left) + abs(right)) + _SMALLEST
    bulge = max(bulge, hull[b, _BULGE])
    if left - right < -doubt:
        return bulge, False
    if left == right and _exact_product(rise, next_run) and _exact_product(next_rise, run):
        across = _lost(hull[b, _X], hull[a, _X]) or _lost(x, hull[b, _X])
        if not (across or _lost(hull[b, _Y], hull[a, _Y]) or _lost(y, hull[b, _Y])):
            return bulge, False
    height = (left - right + doubt) / (run + next_run) + _SMALLEST
    return bulge + height if height < np.inf else np.inf, left - right > doubt


@kernel(_nrt=False)
def _extend(hull: Floats, size: int, x: float, y: float) -> int:
    """Adds a record to the hull of `size` vertices, and returns its new size."""
    bulge = 0.0
    if size and x == hull[size - 1, _X]:
        if y <= hull[size - 1, _Y]:
            return size
        size -= 1
        bulge = hull[size, _BULGE]
    while size > 1:
        skipping, outside = _bulge(hull, size - 2, size - 1, x, y, bulge)
        if outside:
            break
        size, bulge = size - 1, skipping
    hull[size, _X], hull[size, _Y], hull[size, _BULGE] = x, y, bulge
    return size + 1


@kernel(_nrt=False)
def _thin(hull: Floats, size: int, tolerance: float) -> int:
    """Forgets the quarter of the vertices that matter least."""
    wanted, allowed = size - size // 4, max(tolerance * 1e-9, _SMALLEST)
    while size > wanted:
        kept = 1
        for b in range(1, size):
            if b < size - 1:
                bulge = _bulge(hull, kept - 1, b, hull[b + 1, _X], hull[b + 1, _Y], hull[b + 1, _BULGE])[0]
                if bulge <= allowed:
                    hull[b + 1, _BULGE] = bulge
                    continue
            hull[kept, _X], hull[kept, _Y], hull[kept, _BULGE] = hull[b, _X], hull[b, _Y], hull[b, _BULGE]
            kept += 1
        size, allowed = kept, allowed * 2
    return size


@kernel(_nrt=False)
def _highest(hull: Floats, size: int, value: float, slope: float, blur: float) -> float:
    """At least how far any record under the hull lies above the line."""
    highest = 0.0
    for v in range(size):
        miss = _miss(hull[v, _X], hull[v, _Y], value, slope, blur)
        miss = _above(miss, -max(hull[v, _BULGE], hull[min(v + 1, size - 1), _BULGE]))
        highest = max(highest, miss) if miss < np.inf else np.inf
    return highest


@kernel(_nrt=False)
def _best_line(hulls: Floats, sizes: Integers, low: float, high: float, blur: float) -> tuple[float, float, float]:
    """The value, slope and error of the line with the least error. It is flat where that is as good."""
    middle = min(max(low / 2 + high / 2, low), high)
    flat_error = max(_above(high, middle), _above(middle, low))
    # Rotating calipers: the strip narrows as the slope rises, until its two points of contact pass each other.
    u, v, slope = sizes[0] - 1, 0, 0.0
    while u > 0 and v < sizes[1] - 1 and hulls[0, u, _X] > hulls[1, v, _X]:
        upper = (hulls[0, u, _Y] - hulls[0, u - 1, _Y]) / (hulls[0, u, _X] - hulls[0, u - 1, _X])
        lower = (hulls[1, v, _Y] - hulls[1, v + 1, _Y]) / (hulls[1, v + 1, _X] - hulls[1, v, _X])
        if upper < lower:
            u, slope = u - 1, upper
        else:
            v, slope = v + 1, lower
    if slope:
        value = (hulls[0, u, _Y] - slope * hulls[0, u, _X]) / 2 - (hulls[1, v, _Y] + slope * hulls[1, v, _X]) / 2
        error = max(
            _highest(hulls[0], sizes[0], value, slope, blur), _highest(hulls[1], sizes[1], -value, -slope, blur)
        )
        if error < flat_error:
            return value, slope, error
    return middle, 0.0, flat_error


@kernel(_nrt=False)
def settle(floats: Floats, hulls: Floats, sizes: Integers) -> None:
    """Gives a segment its best line."""
    value, slope, error = _best_line(hulls, sizes, floats[LOW], floats[HIGH], floats[BLUR])
    if error <= floats[ERROR]:
        floats[VALUE], floats[SLOPE], floats[ERROR] = value, slope, error


@kernel(_nrt=False)
def _takes(floats: Floats, hulls: Floats, sizes: Integers, x: float, y: float, blur: float, tolerance: float) -> bool:
    """Adds a record to the segment if a line fits all. `hulls` has two more for a trial; `sizes` is 0 without lines."""
    low, high, blur = min(floats[LOW], y), max(floats[HIGH], y), max(floats[BLUR], blur)
    value, slope = floats[VALUE], floats[SLOPE]
    if slope:
        miss = max(_miss(x, y, value, slope, blur), _miss(x, -y, -value, -slope, blur))
    else:
        miss = _above(max(y, value), min(y, value))
    error = max(floats[ERROR], miss)
    if not miss <= tolerance:
        for side in range(2 if sizes[0] else 0):
            for v in range(sizes[side]):
                for field in range(3):
                    hulls[2 + side, v, field] = hulls[side, v, field]
            sizes[2 + side] = _extend(hulls[2 + side], sizes[side], x, -y if side else y)
        value, slope, error = _best_line(hulls[2:], sizes[2:], low, high, blur)
        if not error <= tolerance:
            return False
    floats[VALUE], floats[SLOPE], floats[ERROR] = value, slope, error
    floats[LOW], floats[HIGH], floats[BLUR] = low, high, blur
    return True


@kernel(_nrt=False)
def _take_ordinary(integers: Integers, floats: Floats, values: Floats, times: Integers, start: int) -> int:
    """Extends a flat segment over the records that bring no new extreme and no longer gap. Returns the next index."""
    low, high, last, at = floats[LOW], floats[HIGH], integers[LAST_TIME], start
    longest = np.uint64(integers[GAP_END] - integers[GAP_START])
    while at < len(values) and low <= values[np.uint64(at)] <= high:
        if len(times):
            if np.uint64(times[at] - last) > longest:
                break
            last = times[at]
        at += 1
    integers[LAST], integers[LAST_TIME] = integers[LAST] + at - start, last
    return at


@kernel(_nrt=False)
def advance(
    integers: Integers,
    floats: Floats,
    hulls: Floats,
    sizes: Integers,
    values: Floats,
    times: Integers,
    tolerance: float,
    max_gap: int,
) -> int:
    """Takes records into the open segment, which is row 0 of `integers` and `floats`, and into the rows after it.

    Returns the row that is then open. `times` may be empty, and `hulls` have room for no vertex unless lines may slope.
    """
    row, room, i = 0, hulls.shape[1], 0
    while i < len(values):
        y, position = values[i], integers[row, LAST] + 1
        time = times[i] if len(times) else 0
        x, blur = float(position - integers[row, FIRST]), 0.0
        if room and len(times):
            nanos = np.uint64(time - integers[row, FIRST_TIME])  # five centuries overflow int64
            x = float(nanos) / SECOND
            blur = _ROUNDING if nanos % np.uint64(5**9) or x > 2.0**32 else 0.0
        ended = position == 0 or np.uint64(time - integers[row, LAST_TIME]) > np.uint64(max_gap)
        inside = not room and floats[row, LOW] <= y <= floats[row, HIGH]
        if ended or not (inside or _takes(floats[row], hulls, sizes, x, y, blur, tolerance)):
            if position:
                settle(floats[row], hulls, sizes)
                row += 1
                integers[row, ORIGIN], integers[row, ORIGIN_TIME] = integers[0, ORIGIN], integers[0, ORIGIN_TIME]
            else:
                integers[row, ORIGIN], integers[row, ORIGIN_TIME] = 0, time
            integers[row, GAP] = integers[row, GAP_START] = integers[row, GAP_END] = 0
            integers[row, LAST_TIME] = time
            integers[row, FIRST], integers[row, FIRST_TIME] = position, time
            floats[row, VALUE] = floats[row, LOW] = floats[row, HIGH] = y
            floats[row, SLOPE] = floats[row, ERROR] = floats[row, BLUR] = x = 0.0
            sizes[0] = sizes[1] = 0
        before = integers[row, LAST_TIME]
        if np.uint64(time - before) > np.uint64(integers[row, GAP_END] - integers[row, GAP_START]):
            integers[row, GAP] = position - integers[row, FIRST]
            integers[row, GAP_START], integers[row, GAP_END] = before, time
        integers[row, LAST], integers[row, LAST_TIME] = position, time
        for side in range(2 if room else 0):
            sizes[side] = _extend(hulls[side], sizes[side], x, -y if side else y)
            if sizes[side] == room:
                sizes[side] = _thin(hulls[side], room, tolerance)
        i = i + 1 if room else _take_ordinary(integers[row], floats[row], values, times, i + 1)
    return row


@kernel
def silent(integers: Integers) -> Integers:
    """The segments whose longest gap is a silence, against the gaps of the series up to their end."""
    found, count = np.empty(len(integers), np.int64), 0
    for row in range(len(integers)):
        own = integers[row]
        gap = length(own[GAP_START], own[GAP_END])
        found[count] = row
        count += is_silence(gap, gap, length(own[ORIGIN_TIME], own[LAST_TIME]), own[LAST] - own[ORIGIN] + 1)
    return found[:count]
