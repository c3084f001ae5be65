"""`k-center`: the k records that leave no record far from one of them (Theorem 2 in `docs/theorems.md`)."""

from streamkit_clustering.k_center.algorithm import KCenter

__all__ = ["KCenter"]
