"""Files as an unbounded source: they grow, rotate, are truncated and appear."""

from streamkit.connectors.files.follow.source import FollowedFiles

__all__ = ["FollowedFiles"]
