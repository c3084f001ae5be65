"""streamkit's clustering: the types `k-center` and `k-median`."""

from streamkit_clustering.centers import nearest_center

__all__ = ["nearest_center"]
