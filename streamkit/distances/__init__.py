"""The bundled metrics. Part of the public API, as is `streamkit.distances.kernels` for compiled code."""

from streamkit.distances.bundled import ANGULAR, CHEBYSHEV, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, MANHATTAN, METRICS

__all__ = ["ANGULAR", "CHEBYSHEV", "EARTH_RADIUS", "EUCLIDEAN", "HAVERSINE", "MANHATTAN", "METRICS"]
