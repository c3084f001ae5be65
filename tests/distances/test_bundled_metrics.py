"""Each metric's `below` and `above` must bracket the distance that 60 digits give."""

import mpmath
import numpy as np
import pytest

from streamkit.distances import EARTH_RADIUS, METRICS

mp = mpmath.mp.clone()
mp.dps = 60


def angle(a, b):
    a, b = a / mp.norm(a), b / mp.norm(b)
    return 2 * mp.atan2(mp.norm(a - b), mp.norm(a + b))


def on_earth(a, b):
    (lat1, lon1), (lat2, lon2) = a / 180, b / 180
    h = mp.sinpi((lat1 - lat2) / 2) ** 2 + mp.cospi(lat1) * mp.cospi(lat2) * mp.sinpi((lon1 - lon2) / 2) ** 2
    return 2 * EARTH_RADIUS * mp.asin(mp.sqrt(min(h, 1)))


TRUE = {
    "euclidean": lambda a, b: mp.norm(a - b),
    "manhattan": lambda a, b: mp.norm(a - b, 1),
    "chebyshev": lambda a, b: mp.norm(a - b, mp.inf),
    "angular": angle,
    "haversine": on_earth,
}


def check(name, a, b):
    metric = METRICS[name]
    found, true = metric.function(a, b), TRUE[name](mp.matrix(a.tolist()), mp.matrix(b.tolist()))
    assert metric.below(found) <= true <= metric.above(found)
    assert found == metric.function(b, a) and metric.function(a, a) == 0


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "chebyshev", "angular"])
@pytest.mark.parametrize("width", [2, 3, 4, 5, 8, 11, 64])
def test_vectors_of_any_size_near_and_far(rng, name, width):
    for scale in (1e-310, 1e-200, 1e-160, 1e-140, 1, 1e12, 1e139):
        a = rng.normal(size=width) * scale
        for apart in (1e-12, 1e-6, 1):
            check(name, a, a + rng.normal(size=width) * scale * apart)
            check(name, a, rng.normal(size=width) * scale * apart - a)


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "angular"])
def test_the_most_dimensions(rng, name):
    a = np.full(16_384, 0.1)
    check(name, a, a * np.r_[1 + 1e-9, np.ones(16_383)])
    check(name, a * 1e141, -a * 1e141)


def test_places_on_earth_near_far_and_opposite(rng):
    for _ in range(60):
        a = rng.uniform([-89, -359], [89, 359])
        for apart in (1e-11, 1e-6, 1):
            step = rng.uniform(-1, 1, 2) * apart
            check("haversine", a, a + step)
            check("haversine", a, np.array([-a[0], a[1] - np.copysign(180, a[1])]) + step)


@pytest.mark.parametrize(("a", "b"), [([90, 0], [90, 77]), ([10, 180], [10, -180]), ([10, 350], [10, -10])])
def test_two_spellings_of_a_place_are_no_distance_apart(a, b):
    assert METRICS["haversine"].function(a, b) == 0


@pytest.mark.parametrize(
    ("name", "point", "cause"),
    [
        ("euclidean", [0, -1e141], "beyond 1e140"),
        ("angular", [0, 0], "zero vector"),
        ("haversine", [90.1, 0], "latitude"),
        ("haversine", [0, 361], "longitude lies"),
    ],
)
def test_points_without_a_distance_are_named(name, point, cause):
    invalid = METRICS[name].invalid(np.array([[1, 1], point], float))
    assert [mask.tolist() for text, mask in invalid.items() if cause in text] == [[False, True]]
