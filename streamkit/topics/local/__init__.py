"""State in a local SQLite database, and the files that change together with it."""

from streamkit.topics.local.appends import SinkFile, SinkStream
from streamkit.topics.local.store import LocalStore, forget

__all__ = ["LocalStore", "SinkFile", "SinkStream", "forget"]
