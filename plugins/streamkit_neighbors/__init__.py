"""Exact neighbours on a moving stream: the `neighbors` summary type, and `CoverTree` for use on its own."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamkit_neighbors.cover_tree import CoverTree, Snapshot

__all__ = ["CoverTree", "Snapshot"]


def __getattr__(name: str) -> Any:
    """Every command imports this package to list its types, and must not wait for numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from streamkit_neighbors import cover_tree

    return getattr(cover_tree, name)
