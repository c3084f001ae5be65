"""One summary of one key in one window, while it is open."""

from dataclasses import dataclass

from streamkit.engine.host import Handle


@dataclass(slots=True, eq=False)
class Pane:
    window: int
    part: str | None
    handle: Handle
    count: int = 0
    missing: int = 0
    unwritten: bool = True
    """Whether it changed since it was last written to the sink."""
    unstored: bool = True
    """Whether it changed since it was last stored."""
    restarts: int = 0
    """The ladder's restarts that have been counted."""
