"""The StreamStrap ladder (Guha, 2009), which runs every threshold algorithm. `docs/theorems.md` has the argument."""

from streamkit.streamstrap.ladder import StreamStrap

__all__ = ["StreamStrap"]
