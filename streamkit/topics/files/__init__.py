"""Finished files as a source."""

from streamkit.topics.files.listing import list_files
from streamkit.topics.files.source import FileSource

__all__ = ["FileSource", "list_files"]
