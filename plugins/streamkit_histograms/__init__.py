"""Summaries of a series of values: `max-error`, `v-optimal` and `segments`."""

from streamkit_histograms.buckets import values_at

__all__ = ["values_at"]
