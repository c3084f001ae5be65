import numpy as np

from streamkit.rounding import down, up


def test_a_rounded_bound_stays_on_its_side():
    rng = np.random.default_rng(0)
    for value in (rng.random(500) * 10.0 ** rng.integers(-300, 300, 500)).tolist():
        low, high = (float(side(value, 4).replace(",", "")) for side in (down, up))
        assert value * 0.999 <= low <= value <= high <= value * 1.001


def test_a_short_number_is_left_as_it_is():
    assert (up(0.1, 4), down(0.3, 4), up(1200.0, 4)) == ("0.1", "0.3", "1,200")
