"""Finished files as a source."""

from streamkit.topics.files.source import FileSource
from streamkit.topics.listing import list_files

__all__ = ["FileSource", "list_files"]
