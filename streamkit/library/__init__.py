"""Summaries without a pipeline."""

from streamkit.library.stream import Stream, restore, summarizer

__all__ = ["Stream", "restore", "summarizer"]
