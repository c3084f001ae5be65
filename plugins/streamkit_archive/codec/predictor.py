"""The linear predictor of a sequence of integers, and the layout of its settings.

It predicts the step from the previous item as a weighted sum of features. The first features are the distances from
the previous item to three moving averages and to a fixed centre. The others are differences of two earlier items.
"""

from streamkit_archive.codec.native import Floats, Integers, inlined

MOST_TERMS = 8
AVERAGES = 4
"""The three moving averages and the centre."""
WEIGHT_ONE = 128
"""Weights are stored as whole multiples of one over this."""

REPEATS, SCALE, CENTRE, TERMS, WEIGHTS = range(5)
"""Places in a model: whether repeats are flagged; the bit length of a typical residual; the centre; the number of
differences; and where the weights of the averages begin."""
LAGS = WEIGHTS + AVERAGES
"""Each difference follows as its two lags and its weight."""
MODEL = LAGS + 3 * MOST_TERMS

Model = Integers


@inlined
def averaged(fast: float, medium: float, slow: float, item: float) -> tuple[float, float, float]:
    """The moving averages after one more item."""
    item += 2.0**-30  # An average that decayed towards 0 would become subnormal, which some processors are slow at.
    return fast + (item - fast) * (1 / 4), medium + (item - medium) * (1 / 16), slow + (item - slow) * (1 / 128)


@inlined
def difference(items: Floats, at: int, one: int, other: int) -> float:
    """The item `one` before `at` less the item `other` before it, or 0 until both exist."""
    return float(items[at - one] - items[at - other]) if at >= max(one, other) else 0.0
