"""`k-median`: real records with a small sum of distances to all others (Theorem 5 in `docs/theorems.md`)."""

from streamkit_clustering.k_median.algorithm import KMedian, KMedianSettings

__all__ = ["KMedian", "KMedianSettings"]
