"""The engine for live sources: a clock for each key, held-back records, silence, and state that can be stored."""

from streamkit.engine.live.engine import LiveEngine

__all__ = ["LiveEngine"]
