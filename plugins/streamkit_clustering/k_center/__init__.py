"""`k-center`: the k records that leave no record far from one of them (Theorem 2 of the paper)."""

from streamkit_clustering.k_center.algorithm import KCenter

__all__ = ["KCenter"]
