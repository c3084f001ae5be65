"""Summaries of a series of values: `max-error`, `v-optimal` and `segments`."""

from streamkit_histograms.values import values_at

__all__ = ["values_at"]
